"""Assemble the application from its routes, static files, error handlers and middleware."""

import gc
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version

import numpy as np
from fastapi import FastAPI, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException

from noiseridge.api.admission import AdmissionController
from noiseridge.api.allocators import release_freed_memory
from noiseridge.api.expect_continue import ExpectContinueMiddleware
from noiseridge.api.metrics import Metrics
from noiseridge.api.models import add_model_routes
from noiseridge.api.openapi import ROUTES, TAGS, add_schemas
from noiseridge.api.problems import handle_http_exception, handle_refusal
from noiseridge.api.request_logging import UNMATCHED_ROUTE, RequestLoggingMiddleware
from noiseridge.api.routes import add_route, handle_request
from noiseridge.api.static import add_static_routes
from noiseridge.core.numerics.blas_threads import single_threaded_blas
from noiseridge.core.numerics.lapack import load_library
from noiseridge.operations.schemas.stored_model import Model
from noiseridge.refusals import Refusal
from noiseridge.settings import Settings

_DESCRIPTION = """\
Training a regression on noisy features is equivalent to penalizing it. Send a data set and a noise
model, and get the noisy fit, the equivalent ridge fit, and their decompositions.

Every operation takes JSON at `/v1/<operation>`, or a file at `/v1/<operation>/upload`.
The service stores nothing."""

_GC_ALLOCATION_THRESHOLD = 50_000
# Just below 32 MiB, the maximum of glibc's dynamic mmap threshold.
_MMAP_THRESHOLD_BYTES = 30 * 2**20


def create_app(
    settings: Settings, metrics: Metrics, models: Mapping[str, Model] = frozendict()
) -> FastAPI:
    """Return the application, which serves `models` by name. It changes no process-wide state."""
    app = FastAPI(
        title="noiseridge",
        version=version("noiseridge"),
        description=_DESCRIPTION,
        license_info={"name": "MIT", "identifier": "MIT"},
        openapi_tags=TAGS,
        docs=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    admission = AdmissionController(settings)
    for route in ROUTES:
        add_route(app.router, route, partial(handle_request, route, admission))
    add_model_routes(app.router, admission, models)

    @app.get("/healthz", operation_id="health", tags=["service"], response_class=PlainTextResponse)
    async def check_health() -> str:
        """Returns `ok` while the service is running, even if every compute slot is in use."""
        return "ok"

    @app.get("/metrics", operation_id="metrics", tags=["service"], response_class=PlainTextResponse)
    async def get_metrics() -> Response:
        """Returns request counts and durations over all workers, in the Prometheus text format."""
        return Response(metrics.render_text(route_labels), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    add_static_routes(app)
    app.add_exception_handler(Refusal, handle_refusal)
    app.add_exception_handler(HTTPException, handle_http_exception)
    route_labels = [UNMATCHED_ROUTE, *(getattr(route, "path", "") for route in app.routes)]
    app.add_middleware(RequestLoggingMiddleware, metrics, route_labels)
    # A later middleware wraps the earlier ones, so CORS also applies to their 500 response.
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],  # Content-Encoding, and any credential that a proxy requires.
            expose_headers=[
                "Retry-After",
                "Server-Timing",
                "Noiseridge-Notes",
                "Noiseridge-Model-Id",
            ],
        )
    app.add_middleware(ExpectContinueMiddleware)
    add_schemas(app)
    return app


def create_worker_app(settings: Settings, metrics: Metrics, models: Mapping[str, Model]) -> FastAPI:
    """Return the application, and tune the garbage collector, BLAS and malloc of this process."""
    app = create_app(settings, metrics, models)
    load_library()  # An incompatible LAPACK then stops start-up, and not a request.
    # Decoding JSON creates millions of short-lived lists, and each collection would scan the heap.
    gc.freeze()
    gc.set_threshold(_GC_ALLOCATION_THRESHOLD)
    release_freed_memory()
    # A small request takes the GIL many times, and can wait this long for it each time.
    sys.setswitchinterval(0.001)
    # The thread limit is set once and never restored, so that no request has to set it.
    app.state.blas_limit = ExitStack()
    app.state.blas_limit.enter_context(single_threaded_blas())
    # Freeing a block raises glibc's mmap threshold to its size. Smaller blocks are then reused
    # from the heap, which avoids page faults.
    np.empty(_MMAP_THRESHOLD_BYTES, np.uint8)
    return app
