"""Timings from a file to predictions: over HTTP, on the command line, and from Python."""

import io
import subprocess
import sys
import timeit
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import orjson
import pandas as pd
from sklearn.linear_model import RidgeCV

import noiseridge
from benchmarks.cases import SMALL
from benchmarks.harness import EXECUTABLE, measure_requests, run_server
from benchmarks.payloads import build_request, build_upload, encode_table, generate_table
from benchmarks.report import (
    format_milliseconds,
    format_shape,
    format_speedup,
    print_heading,
    print_row,
)

LEVELS = np.geomspace(1e-5, 10, 100)
_PREDICT_COMMAND = [EXECUTABLE, "predict", "model.json", "rows.csv", "-o", "predictions.csv"]
PEER_SCRIPT = """
import numpy, pandas, sklearn.linear_model
frame = pandas.read_csv("rows.csv")
y = frame.pop("y")
model = sklearn.linear_model.RidgeCV(len(y) * numpy.geomspace(1e-5, 10, 100)).fit(frame, y)
new_rows = pandas.read_csv("rows.csv").drop(columns="y")
pandas.DataFrame({"y": model.predict(new_rows)}).to_csv("peer_predictions.csv", index=False)
"""


def run_prediction():
    print_heading("predict", "CSV to CSV", "ms", "Peer ms", "Ratio", "MB above idle", "Peer MB")
    for shape in (SMALL, (250_000, 20), (1_000_000, 20)):
        with run_server("noiseridge") as service, run_server("peer") as peer:
            request = _build_prediction_request(service, shape)
            idle_memory = {server: server.read_current_memory() for server in (service, peer)}
            responses = measure_requests((service, request), (peer, request))
            actual, expected = (pd.read_csv(io.BytesIO(response.body)) for response in responses)
            np.testing.assert_allclose(actual, expected, atol=1e-12)
            seconds = [response.seconds for response in responses]
            print_row(
                format_shape(shape),
                *map(format_milliseconds, seconds),
                format_speedup(*seconds),
                *(
                    f"{server.read_peak_memory() - idle:,.0f}"
                    for server, idle in idle_memory.items()
                ),
            )


def _build_prediction_request(service, shape):
    """Return a request that predicts the table of `shape` with a model trained by `service`."""
    training_request = build_request("train", (500, shape[1]), "json", {"tune": "ridge"})
    model = orjson.loads(service.send_request(training_request).body)["model"]
    model["feature_names"] = list(generate_table(*shape).columns[:-1])
    content = encode_table(shape, "csv")
    return build_upload("/v1/predict/upload/csv", "csv", content, {"model": model})


def run_local_workflows():
    """Print the time to tune ridge over 100 levels and then predict, without a server."""
    print_heading("local", "Train and predict", "Shape", "ms", "Peer ms", "Ratio")
    for shape in (SMALL, (150_000, 45)):
        frame = generate_table(*shape)
        x, y = frame.drop(columns="y").to_numpy(), frame.y.to_numpy()
        _compare_workflows(
            "Python", shape, partial(_run_library, x, y), partial(_run_sklearn, x, y)
        )
        with TemporaryDirectory() as directory:
            Path(directory, "rows.csv").write_bytes(encode_table(shape, "csv"))
            run = partial(subprocess.run, cwd=directory, check=True, capture_output=True)
            run_peer_script = partial(run, [sys.executable, "-c", PEER_SCRIPT])
            _compare_workflows("Commands", shape, partial(_run_commands, run), run_peer_script)
            if shape == SMALL:
                import_peers = partial(run, [sys.executable, "-c", "import pandas, sklearn"])
                label = "`predict`, against only importing"
                _compare_workflows(label, shape, partial(run, _PREDICT_COMMAND), import_peers)


def _run_library(x, y):
    model = noiseridge.train(x, y, tune="ridge", levels=LEVELS, scaling="none").model
    return noiseridge.predict(x, model=model)


def _run_sklearn(x, y):
    return RidgeCV(len(y) * LEVELS).fit(x, y).predict(x)


def _run_commands(run):
    run([EXECUTABLE, "train", "rows.csv", "--target", "y", "--tune", "ridge", "-o", "model.json"])
    run(_PREDICT_COMMAND)


def _compare_workflows(interface, shape, *workflows):
    seconds = [min(timeit.repeat(workflow, number=1, repeat=3)) for workflow in workflows]
    times = map(format_milliseconds, seconds)
    print_row(interface, format_shape(shape), *times, format_speedup(*seconds))
