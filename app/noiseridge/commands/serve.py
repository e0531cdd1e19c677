"""`noiseridge serve`: run the HTTP service."""

import signal
import sys
from argparse import Namespace
from functools import partial
from typing import Any

import uvicorn
from pydantic import ValidationError
from uvicorn.supervisors import Multiprocess

from noiseridge.api.allocators import configure_allocators, release_freed_memory
from noiseridge.api.connection import KEEP_ALIVE_SECONDS, HttpConnection
from noiseridge.api.metrics import Metrics
from noiseridge.limits import MB
from noiseridge.refusals import InvalidInputError
from noiseridge.settings import Settings, choose_worker_count, estimate_available_mb
from noiseridge.system_resources import read_resident_bytes
lazy from noiseridge.api.app import create_worker_app
lazy from noiseridge.operations.predict.served import load_models
lazy from noiseridge.operations.schemas.stored_model import Model

_LOG_CONFIG = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"line": {"format": "%(asctime)s %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "line"}},
    "loggers": {
        name: {"handlers": ["stderr"], "level": "INFO"} for name in ("noiseridge", "uvicorn")
    },
}


def run_command(arguments: Namespace) -> None:
    """Serve requests until the process receives SIGINT or SIGTERM."""
    configure_allocators()
    estimate_available_mb(worker_count=1)  # This reports a low `ulimit` before an import fails.
    settings = _load_settings()
    # Workers receive copies, so even a restarted one serves the models that were checked here.
    models, model_mb = _load_served_models(arguments.model or settings.models)
    worker_count = arguments.workers or choose_worker_count(model_mb)
    settings = settings.limit_to_memory(estimate_available_mb(worker_count, model_mb))
    # uvicorn raises the signal again after its shutdown. SystemExit lets the exit handlers run.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    protocol_factory: Any = partial(HttpConnection, settings.stall_seconds)
    config = uvicorn.Config(
        partial(_load_worker_app, settings, Metrics(), models),
        factory=True,
        host=arguments.host,
        port=arguments.port,
        workers=worker_count,
        http=protocol_factory,
        ws="none",
        access_log=False,
        server_header=False,
        log_config=_LOG_CONFIG,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_worker_healthcheck=60,
    )
    if worker_count > 1:
        Multiprocess(config, sockets=[config.bind_socket()]).run()
    else:
        uvicorn.Server(config).run()


def _load_settings() -> Settings:
    """Return the settings from the environment, or raise an error that names the variable."""
    try:
        return Settings()
    except ValidationError as error:
        first_error = error.errors()[0]
        variable = f"NOISERIDGE_{str(first_error['loc'][0]).upper()}"
        raise InvalidInputError("invalid_setting", f"{variable}: {first_error['msg']}.") from None


def _load_served_models(definitions: list[str]) -> tuple[dict[str, Model], float]:
    """Return the models by name, and the resident MB that they add to this process."""
    if not definitions:
        return {}, 0  # A supervisor then never imports the operations.
    load_models([])  # This resolves the lazy import, whose memory is not that of the models.
    start_bytes = read_resident_bytes()
    models = load_models(definitions)
    release_freed_memory()
    return models, max(read_resident_bytes() - start_bytes, 0) / MB


def _load_worker_app(settings: Settings, metrics: Metrics, models: dict[str, Model]) -> Any:
    """Return the application. This wrapper keeps the lazy import unresolved in the supervisor."""
    return create_worker_app(settings, metrics, models)
