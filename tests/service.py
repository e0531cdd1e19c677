"""Clients for the service, which runs in this process or as a real server."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import httpx
import numpy as np
import pytest
from fastapi.testclient import TestClient

import noiseridge
from noiseridge.api.app import create_app
from noiseridge.api.metrics import Metrics
from noiseridge.operations.registry import OPERATIONS
from noiseridge.settings import Settings

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "app" / "noiseridge" / "demo" / "examples"
BIN = Path(sys.executable).parent
# The shared clients serve this model under the name "example".
EXAMPLE_MODEL = OPERATIONS["predict"].example["model"]
NO_SIMULATION = {"enabled": False}


class ServiceClient:
    def __init__(self, http):
        self.http = http

    def send_json(self, operation, x=None, y=None, data=None, query="", **options):
        data = {k: v for k, v in {"x": x, "y": y, **(data or {})}.items() if v is not None}
        return self.send_text(operation + query, to_json({"data": data, **options}))

    def send_text(self, route, text):
        return self.http.post(f"/v1/{route}", content=text)

    def send_file(self, operation, content, **options):
        files = {"file": ("data", content), "options": (None, to_json(options))}
        return self.http.post(f"/v1/{operation}/upload", files=files)

    def post_json(self, *arguments, **options):
        return read_json(self.send_json(*arguments, **options))

    def post_file(self, *arguments, **options):
        return read_json(self.send_file(*arguments, **options))


@cache
def get_client(**settings):
    models = {"example": noiseridge.Model.model_validate(EXAMPLE_MODEL)}
    return ServiceClient(TestClient(create_app(Settings(**settings), Metrics(), models)))


post_json, send_json, post_file, send_file = (
    getattr(get_client(), n) for n in ("post_json", "send_json", "post_file", "send_file")
)


def to_json(value):
    return json.dumps(value, default=lambda array: array.tolist())


def read_json(response):
    assert response.status_code == 200, response.text[:500]
    return response.json()


def assert_problem(response, status=422):
    assert response.status_code == status, response.text[:500]
    assert response.headers["content-type"] == "application/problem+json"
    assert len(response.content) < 4096
    return response.json()


def get_note_codes(response):
    return {note["code"] for note in response["notes"]}


def get_parameters(fit):
    return np.array([fit["intercept"], *fit["coefficients"]])


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "The condition was still false at the timeout."
        time.sleep(0.05)
    return result


@contextmanager
def run_server(directory, workers=1, command=BIN / "noiseridge", ulimit="", **settings):
    """Yield a client of a real server, whose temporary files and `log` are in `directory`."""
    port = find_free_port()
    environment = {f"NOISERIDGE_{name.upper()}": str(value) for name, value in settings.items()}
    ulimit_prefix = ["bash", "-c", f'ulimit {ulimit} && exec "$@"', "bash"] if ulimit else []
    with (directory / "log").open("w") as log:
        process = subprocess.Popen(
            [*ulimit_prefix, command, "serve", "--port", str(port), "--workers", str(workers)],
            env={**os.environ, **environment, "TMPDIR": str(directory)},
            stderr=log,
            cwd=directory,
        )
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as http:

            def is_healthy():
                assert process.poll() is None, (directory / "log").read_text()
                with suppress(httpx.TransportError):
                    return http.get("/healthz").is_success

            wait_until(is_healthy)
            server = ServiceClient(http)
            server.process, server.port = process, port
            server.directory = directory
            server.url = f"http://127.0.0.1:{port}"
            yield server
    finally:
        process.terminate()
        process.wait(60)


def call_library(operation, x=None, y=None, data=None, **options):
    """Call the Python function `operation`, and return its response as parsed JSON."""
    arguments = (x,) if y is None else (x, y)
    result = getattr(noiseridge, operation)(*arguments, **(data or {}), **options)
    return json.loads(result.model_dump_json())


def assert_rejected(*arguments, **options):
    with pytest.raises(noiseridge.Refusal) as raised:
        call_library(*arguments, **options)
    return raised.value


def to_sparse_fields(x):
    return {"columns": x.shape[1], "indptr": x.indptr, "indices": x.indices, "values": x.data}
