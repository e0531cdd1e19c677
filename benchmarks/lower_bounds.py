"""Timings against the lower bounds, or floors, that the hardware and the parsers set."""

import timeit

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.cases import NARROW, SMALL, SQUARE, TALL, WIDE, make_case
from benchmarks.harness import CORE_COUNT, measure_requests, run_server
from benchmarks.payloads import Request, encode_table
from benchmarks.report import format_milliseconds, format_shape, print_heading, print_row
from noiseridge.core.data.dataset import Dataset, Rows
from noiseridge.core.data.matrix import DenseMatrix
from noiseridge.core.data.reduction import reduce_dataset
from noiseridge.core.numerics.blas_threads import single_threaded_blas


def run_lower_bounds():
    print_heading("floors", "Task", "ms", "Floor", "Floor ms", "Times the floor")
    for shape in [(200_000, 100), (50_000, 400), (20_000, 1000)]:
        _compare_with_gram_product(shape)
    with run_server("noiseridge") as service, run_server("peer") as peer:
        for shape in (SMALL, TALL, NARROW, SQUARE, WIDE):
            for data_format in ("csv", "parquet"):
                _compare_with_parsing(service, peer, shape, data_format)
        _compare_with_eigendecomposition(service)


def _compare_with_gram_product(shape):
    x = np.random.default_rng(0).normal(size=shape)
    dataset = Dataset.from_arrays(Rows(DenseMatrix(x), x[:, :1] ** 2))
    with single_threaded_blas():
        seconds = min(timeit.repeat(lambda: reduce_dataset(dataset), number=1, repeat=7))
    with threadpool_limits(CORE_COUNT):
        bound_seconds = min(timeit.repeat(lambda: x.T @ x, number=1, repeat=7))
    _print_result(
        f"reduce {format_shape(shape)}", seconds, "`X.T @ X` on every core", bound_seconds
    )


def _compare_with_parsing(service, peer, shape, data_format):
    case = make_case("ridge", shape, data_format)
    parse_request = Request(f"/floor/{data_format}", encode_table(shape, data_format))
    response, bound = measure_requests((service, case.build_request()), (peer, parse_request))
    _print_result(case.label, response.seconds, "receive and parse", bound.seconds)


def _compare_with_eigendecomposition(service):
    case = make_case("path", SQUARE, "parquet")
    x = np.random.default_rng(0).normal(size=SQUARE)
    [response] = measure_requests((service, case.build_request()))
    with threadpool_limits(CORE_COUNT):
        bound_seconds = min(timeit.repeat(lambda: np.linalg.eigh(x.T @ x), number=1, repeat=3))
    _print_result(case.label, response.seconds, "`eigh(X.T @ X)` on every core", bound_seconds)


def _print_result(task, seconds, bound_name, bound_seconds):
    ratio = f"{seconds / bound_seconds:.2f}"
    print_row(
        task, format_milliseconds(seconds), bound_name, format_milliseconds(bound_seconds), ratio
    )
