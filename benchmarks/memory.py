"""The calibration of the memory estimate against measured peaks. This requires Linux.

Each request runs at the lowest memory limit that accepts it, and then at the lowest limit at which
it uses all threads. Set PYTHON_CPU_COUNT=8 to measure eight threads on fewer cores.
"""

import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks.report import print_heading, print_row
from noiseridge.api.allocators import configure_allocators, release_freed_memory
from noiseridge.core.costs import active_budget
from noiseridge.limits import MB
from noiseridge.refusals import LimitExceededError
from noiseridge.settings import Settings
from noiseridge.system_resources import THREAD_COUNT
lazy from benchmarks.memory_cases import CASES, encode_csv, encode_parquet, serialize_request
lazy from noiseridge.api import routes
lazy from noiseridge.api.openapi import ROUTES
lazy from noiseridge.operations import memory

_MIN_LIMIT_MB = 100
# jemalloc returns freed pages within this time.
_DECAY_SECONDS = 1.5


def run_memory(label_filter=""):
    """Print the limit and the added resident memory of each case, on one thread and on all."""
    columns = ("limit", "peak", "ratio")
    print_heading(
        "memory",
        "Request",
        *(f"{count} thread(s): {name}" for count in (1, THREAD_COUNT) for name in columns),
    )
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # The requests run in another process, whose heap is unaffected by the generation of the data.
    pool = ProcessPoolExecutor(1, get_context("spawn"), initializer=_configure_process)
    with pool, tempfile.TemporaryDirectory() as directory:

        def measure_request(operation, request, content):
            path = content and Path(directory, "upload")
            if content:
                path.write_bytes(content)
            text = bytearray(serialize_request(request))
            return pool.submit(_measure_request, operation, text, path).result()

        for encode in (encode_csv, encode_parquet):  # This loads the code of the libraries.
            measure_request("train", *encode({}, 30_000, 10))
        for label, (operation, encode) in CASES.items():
            if label_filter in label:
                cells = [
                    cell
                    for limit_mb, peak_mb in measure_request(operation, *encode())
                    for cell in (f"{limit_mb:.0f}", f"{peak_mb:.0f}", f"{peak_mb / limit_mb:.2f}")
                ]
                print_row(label, *cells)


def _configure_process():
    configure_allocators()
    np.empty(30 * 2**20, np.uint8)  # This raises the mmap threshold, as in a worker.


def _measure_request(operation, text, path):
    """Return the limit and the peak in MB, first for one thread and then for all threads."""
    route_path = f"/v1/{operation}{'/upload' if path else ''}"
    route = next(route for route in ROUTES if route.path == route_path)
    iter_terms, estimates = memory.iter_memory_terms, []

    def record_terms(*arguments):
        estimates.append(list(iter_terms(*arguments)))
        return estimates[-1]

    def get_estimate_mb(thread_count):
        totals = [sum(term.compute_bytes(thread_count) for term in terms) for terms in estimates]
        return max(_MIN_LIMIT_MB, max(totals, default=0) / MB + 1)

    def measure_peak(limit_mb):
        release_freed_memory()
        Path("/proc/self/clear_refs").write_text("5")  # The value 5 resets VmHWM.
        start_mb = _read_peak_mb()
        body, timing = routes.RequestBody(text, path), routes.ServerTiming()
        with active_budget.set(Settings(max_memory_mb=limit_mb).create_limits()):
            routes._run_operation(route, body, route.response_format, timing)
        time.sleep(_DECAY_SECONDS)
        return limit_mb, _read_peak_mb() - start_mb

    def measure_lowest_limit(thread_count):
        limit_mb = get_estimate_mb(thread_count)
        while True:
            try:
                return measure_peak(limit_mb)
            except LimitExceededError as error:
                if error.code != "too_much_memory":
                    raise
                limit_mb = max(get_estimate_mb(thread_count), 1.05 * limit_mb)

    memory.iter_memory_terms = record_terms
    try:
        return [measure_lowest_limit(1), measure_lowest_limit(THREAD_COUNT)]
    finally:
        memory.iter_memory_terms = iter_terms


def _read_peak_mb():
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / MB
