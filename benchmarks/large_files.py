"""Time and memory for files of 100 MB and 1 GB, by upload and by `noiseridge summarize`."""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.cases import make_case
from benchmarks.harness import EXECUTABLE, run_server
from benchmarks.payloads import MULTIPART_HEADERS, MULTIPART_SUFFIX, Request, build_multipart_prefix
from benchmarks.report import print_heading, print_row

FEATURE_COUNT = 50
ROW_COUNTS_PER_100_MB = {"csv": 207_000, "parquet": 245_000}
OPERATIONS = ["equivalence", "ridge", "path", "correction"]
CHUNK_BYTES = 2**20
PEER_SCRIPT = """
import json, sys, pandas, sklearn.linear_model
frame = getattr(pandas, "read_" + sys.argv[1].rpartition(".")[2])(sys.argv[1])
y = frame.pop("y")
print(json.dumps(sklearn.linear_model.Ridge(1e-6).fit(frame, y).coef_.tolist()))
"""
# A child's peak memory starts at its parent's size, so a small wrapper process runs each command.
PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000)
"""


def run_large_files():
    columns = ["File", *(f"`{operation}` s" for operation in OPERATIONS), "MB above idle"]
    print_heading("large files", *columns, "`summarize` s", "MB", "Peer s", "Peer MB")
    for data_format, row_count in ROW_COUNTS_PER_100_MB.items():
        for multiple in (1, 10):
            with TemporaryDirectory() as directory:
                path = Path(directory) / f"rows.{data_format}"
                _write_table(path, row_count * multiple)
                label = f"{path.stat().st_size / 1e6:,.0f} MB {data_format}"
                print_row(label, *_measure_uploads(path, data_format), *_measure_commands(path))


def _write_table(path, row_count):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(FEATURE_COUNT, row_count)).round(6)
    frame = pl.DataFrame({f"x{index}": column for index, column in enumerate(x)})
    frame = frame.with_columns(y=(x[:5].sum(axis=0) + rng.normal(size=row_count)).round(6))
    if path.suffix == ".csv":
        frame.write_csv(path)
    else:
        frame.write_parquet(path, use_pyarrow=True, compression="snappy")


def _stream_multipart(path, data_format, options):
    yield build_multipart_prefix(data_format, options)
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk
    yield MULTIPART_SUFFIX


def _measure_uploads(path, data_format):
    """Return table cells: the seconds of each operation, then the peak megabytes above idle."""
    cells = []
    with run_server("noiseridge", worker_count=1) as server:
        idle_memory = server.read_current_memory()
        for operation in OPERATIONS:
            case = make_case(operation, (0, FEATURE_COUNT), data_format)
            body = _stream_multipart(path, data_format, {"target": "y"} | case.options)
            request = Request(f"/v1/{operation}/upload", body, MULTIPART_HEADERS)
            response = server.send_request(request)
            assert response.status == 200, response.body
            cells.append(f"{response.seconds:.2f}")
        return [*cells, f"{server.read_peak_memory() - idle_memory:.0f}"]


def _measure_commands(path):
    """Return table cells: the seconds and peak megabytes of `summarize`, then of the peer."""
    summary, cells = _measure_command(EXECUTABLE, "summarize", path, "--target", "y")
    expected, peer_cells = _measure_command(sys.executable, "-c", PEER_SCRIPT, path)
    centered_factor = np.array(summary["factor"])[1:, 1:]
    actual = np.linalg.lstsq(centered_factor[:, :-1], centered_factor[:, -1])[0]
    np.testing.assert_allclose(actual, expected, atol=1e-8)
    return [*cells, *peer_cells]


def _measure_command(*command):
    """Return the JSON that `command` prints, and table cells of its seconds and peak megabytes."""
    start = time.perf_counter()
    stdout = subprocess.check_output([sys.executable, "-c", PEAK_MEMORY_SCRIPT, *command])
    seconds = time.perf_counter() - start
    output, megabytes = stdout.splitlines()
    return json.loads(output), [f"{seconds:.2f}", f"{float(megabytes):,.0f}"]
