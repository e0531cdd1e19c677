"""A soak test: a worker's memory, threads and file descriptors after thousands of requests."""

import gzip
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.cases import DROPOUT, SMALL, make_operation_cases
from benchmarks.harness import run_server
from benchmarks.payloads import build_request, build_upload, encode_table
from benchmarks.report import print_heading, print_row

CLIENT_COUNT = 3
MAX_PHASE_SECONDS = 60
_LARGE_SHAPE = (20_000, 30, "binomial")
_MAX_CANCEL_DELAY_SECONDS = 0.1
_SETTLE_SECONDS = 5  # A worker returns its freed memory within this time.


def run_soak(phase_request_count=1000, phase_count=3):
    """Print the worker's resources after a warm-up, and after each of `phase_count` phases.

    Two thirds of the requests are valid, a sixth are invalid, and a sixth are cancelled.
    """
    print_heading("soak", "After", "Outcomes", "Resident MB", "Threads", "File descriptors")
    valid, invalid, slow = (
        _build_valid_requests(),
        _build_invalid_requests(),
        _build_slow_requests(),
    )
    rng = random.Random(0)
    with run_server("noiseridge", worker_count=1) as server:
        worker = psutil.Process(server.process.pid)
        for phase_index in range(phase_count + 1):
            schedule = [
                (
                    rng.choice(requests),
                    rng.uniform(0, _MAX_CANCEL_DELAY_SECONDS) if requests is slow else None,
                )
                for requests in rng.choices(
                    [valid, invalid, slow], [4, 1, 1], k=phase_request_count
                )
            ]
            outcomes = _run_phase(server, schedule)
            time.sleep(_SETTLE_SECONDS)
            print_row(
                f"Phase {phase_index}" if phase_index else "Warm-up",
                ", ".join(f"{count} x {outcome}" for outcome, count in sorted(outcomes.items())),
                f"{server.read_current_memory():.0f}",
                worker.num_threads(),
                worker.num_fds(),
            )


def _run_phase(server, schedule):
    """Send each (request, cancel_delay) pair of `schedule`, and return the counts of outcomes."""
    deadline = time.monotonic() + MAX_PHASE_SECONDS

    def send_request(request, cancel_delay):
        if time.monotonic() > deadline:
            return "skipped"
        if cancel_delay is None:
            return str(server.send_request(request).status)
        with server.open_connection() as connection:
            connection.request("POST", request.route, request.body, request.headers)
            time.sleep(cancel_delay)
        return "cancelled"

    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        return Counter(pool.map(send_request, *zip(*schedule, strict=True)))


def _build_valid_requests():
    requests = [case.build_request() for case in make_operation_cases(SMALL)]
    compressed = gzip.compress(encode_table(SMALL, "csv"))
    return [
        *requests,
        build_upload("/v1/train/upload", "csv.gz", compressed, {"target": "y"}),
        build_request("train", (*SMALL, "binomial"), "json", {"family": "binomial"}),
    ]


def _build_invalid_requests():
    """Return requests that are rejected only after a large body has been received."""
    content = encode_table(_LARGE_SHAPE, "csv")
    bad_row = b",".join([b"text"] * (_LARGE_SHAPE[1] + 1))
    return [
        build_upload("/v1/summary/upload", "csv", content + bad_row, {"target": "y"}),
        build_upload("/v1/summary/upload", "csv", content, {"target": "absent"}),
        build_upload("/v1/summary/upload", "gz", gzip.compress(content, 1)[:-99], {"target": "y"}),
        build_request("equivalence", _LARGE_SHAPE, "json", {"noise": {"kind": "additive"}}),
    ]


def _build_slow_requests():
    """Return requests that are still computing when their client disconnects."""
    options_by_operation = {
        "train": {"family": "binomial", "tune": "dropout"},
        "glm": {"family": "binomial", "noise": DROPOUT},
        "equivalence": {"noise": DROPOUT, "simulation": {"copies": 200}},
    }
    return [
        build_request(operation, _LARGE_SHAPE, data_format, options)
        for operation, options in options_by_operation.items()
        for data_format in ("json", "csv")
    ]
