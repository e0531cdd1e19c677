"""A worker's memory and latency under the defaults of a small container. This requires Linux."""

import select
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
import orjson

from benchmarks.harness import EXECUTABLE, run_command
from benchmarks.memory_cases import DROPOUT, ERROR, encode_csv, serialize_request
from benchmarks.payloads import Request, build_upload
from benchmarks.report import print_heading, print_row
from noiseridge import settings
from noiseridge.limits import MB
from noiseridge.operations.predict import OPERATION

CONTAINER_MB = {"512 MB": 512 * 2**20 / MB, "2 GB": 2 * 2**30 / MB}
_CONTAINER_PROGRAM = """
from noiseridge import cli, settings
settings.get_total_memory_limit = lambda: 2 * 2**30
cli.main()
"""
_QUIET_SECONDS = 10
_PREDICTION_COUNT = 200
_RECORD = orjson.dumps({"data": {"records": [{"a": 7, "b": 4}]}})


def run_limits(label_filter=""):
    """Print the status, time and added memory of large requests, and then a prediction's time."""
    fill = {"missing": "fill"}
    uploads = {
        "10-fold train, 6,000 x 780": _encode("train", {"cv": {"folds": 10}}, 6000, 780),
        "10-fold train, 6,000 x 400": _encode("train", {"cv": {"folds": 10}}, 6000, 400),
        "fill, 10,000 x 300": _encode("train", fill, 10_000, 300, missing=0.1),
        "fill, 4,000 x 1,000, half missing": _encode("train", fill, 4000, 1000, missing=0.5),
        "correction, 3 x 1,000 levels": _encode(
            "correction", ERROR, 50_000, 3, level_counts=[1000] * 3
        ),
    }
    for container, total_mb in CONTAINER_MB.items():
        if label_filter not in container:
            continue
        limits = _derive_settings(total_mb)
        title = f"{container}: {limits.compute_slots} slot(s) of {limits.max_memory_mb} MB"
        print_heading(title, "Request", "Status", "Seconds", "Added MB")
        with tempfile.TemporaryDirectory() as directory, _start_server(limits, directory) as server:
            idle_mb = server.read_current_memory()
            for label, request in uploads.items():
                _measure_uploads(server, label, [request] * limits.compute_slots, idle_mb)
            _measure_predictions(server, limits.compute_slots)
            time.sleep(_QUIET_SECONDS)
            quiet_mb = server.read_current_memory() - idle_mb
            print_row(
                f"{_QUIET_SECONDS} s after cancelling the training", "", "", f"{quiet_mb:.0f}"
            )


def run_wide_models():
    """Print what two served models of 2,000,000 features cost a worker in a 2 GB container."""
    print_heading("two wide served models", "Request", "Response", "Seconds", "Resident MB")
    feature_count = 2_000_000
    model = {
        **OPERATION.example["model"],
        "feature_names": [f"x{index}" for index in range(feature_count)],
        "coefficients": np.random.default_rng(0).normal(size=(1, feature_count)),
    }
    # The rejection of this request states the derived memory limit.
    too_large = _encode("train", {}, 5000, 1, target=1000, level_counts=[1000] * 100)
    requests = {
        "None": Request("/healthz"),
        "One short record": Request("/v1/models/a/predict", b'{"data": {"records": [{"x1": 1}]}}'),
        "A training above the limit": too_large,
    }
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.json")
        path.write_bytes(serialize_request(model))
        command = [sys.executable, "-c", _CONTAINER_PROGRAM, "serve"]
        with run_command([*command, f"--model=a={path}", f"--model=b={path}"], 1) as server:
            for label, request in requests.items():
                server.reset_peak_memory()
                response = server.send_request(request)
                text = orjson.loads(response.body)["detail"] if response.status >= 400 else ""
                peak_mb = server.read_peak_memory()
                print_row(
                    label, f"{response.status} {text}", f"{response.seconds:.3f}", f"{peak_mb:.0f}"
                )


def _encode(operation, options, *shape, **table_options):
    options, content = encode_csv(options, *shape, **table_options)
    return build_upload(f"/v1/{operation}/upload", "csv", content, options)


def _derive_settings(total_mb):
    """Return the defaults of one worker in a container of `total_mb`."""
    with patch.object(settings, "get_total_memory_limit", return_value=total_mb * MB):
        available_mb = settings.estimate_available_mb(settings.choose_worker_count())
    return settings.Settings().limit_to_memory(available_mb)


def _start_server(limits, directory):
    model_path = Path(directory, "model.json")
    model_path.write_bytes(serialize_request(OPERATION.example["model"]))
    variables = [
        f"NOISERIDGE_{name.upper()}={value}"
        for name, value in limits.model_dump(exclude_defaults=True).items()
    ]
    return run_command(["env", *variables, EXECUTABLE, "serve", f"--model=m={model_path}"], 1)


def _measure_uploads(server, label, requests, idle_mb):
    """Send all `requests` at once, and print the peak above `idle_mb`."""
    server.reset_peak_memory()
    with ThreadPoolExecutor(len(requests)) as pool:
        responses = list(pool.map(server.send_request, requests))
    print_row(
        f"{len(requests)} x {label}",
        ", ".join(str(response.status) for response in responses),
        f"{max(response.seconds for response in responses):.1f}",
        f"{server.read_peak_memory() - idle_mb:.0f}",
    )


def _measure_predictions(server, slot_count):
    """Print the latency of a served prediction while training fills the slots, then cancel that."""
    options = {**DROPOUT, "tune": "ridge", "levels": np.geomspace(1e-4, 1, 5000).tolist()}
    training = _encode("train", options, 10_000, 50, target=2)
    prediction = Request("/v1/models/m/predict", _RECORD)
    with ExitStack() as connections:
        for _ in range(slot_count):
            connection = connections.enter_context(server.open_connection())
            connection.request("POST", training.route, training.body, training.headers)
        time.sleep(2)
        responses = [server.send_request(prediction) for _ in range(_PREDICTION_COUNT)]
        assert not select.select([connection.sock], [], [], 0)[0], "The training ended too early."
    seconds = [response.seconds for response in responses]
    print_row(
        "A served prediction during training: median, maximum",
        max(response.status for response in responses),
        f"{statistics.median(seconds):.3f}, {max(seconds):.3f}",
        "",
    )
