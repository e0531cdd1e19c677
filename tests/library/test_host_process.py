"""The library's effect on its host process: BLAS threads, the GIL, Ctrl-C, fork and `csv`."""

import csv
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
from threadpoolctl import ThreadpoolController

import noiseridge
from noiseridge.core.costs import (
    Budget,
    ComputationCancelledError,
    active_budget,
    raise_if_cancelled,
)
from noiseridge.core.data.matrix import DenseMatrix
from noiseridge.core.glm.hessian import ApproximateHessian
from noiseridge.core.noise.penalty import PenaltyMatrix
from noiseridge.core.numerics import blas_threads, lapack
from noiseridge.core.numerics.blas_threads import single_threaded_blas
from noiseridge.core.numerics.parallel import map_in_parallel
from tests.service import EXAMPLES, wait_until

FORK_PROGRAM = """
import multiprocessing, sys
import polars as pl
from noiseridge import summary

def count_rows(*data, **options):
    try:
        return summary(*data, **options).dataset.rows
    except RuntimeError as error:
        return str(error)

def print_child_result(*data, **options):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.apply_async(count_rows, data, options).get(30))

path = sys.argv[1]
print_child_result(path, target="y")
{parent_statement}
print_child_result(path, target="y")
print_child_result(pl.DataFrame(dict(a=[1, 2], y=[3, 5])), target="y")
print_child_result([[1], [2]], [3, 5])
"""


def test_blas_threads_are_restored_after_overlapping_calls():
    blas = ThreadpoolController().select(user_api="blas")

    def get_thread_counts():
        return {library["num_threads"] for library in blas.info()}

    original_counts = get_thread_counts()
    first_call, second_call = ExitStack(), ExitStack()
    with ThreadPoolExecutor(1) as first_thread, ThreadPoolExecutor(1) as second_thread:
        first_thread.submit(first_call.enter_context, single_threaded_blas()).result()
        second_thread.submit(second_call.enter_context, single_threaded_blas()).result()
        first_thread.submit(first_call.close).result()
        assert get_thread_counts() == {1}
        second_thread.submit(second_call.close).result()
        assert get_thread_counts() == original_counts


def test_blas_is_limited_while_another_thread_has_set_a_limit():
    blas = ThreadpoolController().select(user_api="blas")
    with ThreadPoolExecutor(1) as host_thread:
        host_limit = host_thread.submit(blas.limit, limits=3).result()
        with single_threaded_blas():
            counts_in_call = {library["num_threads"] for library in blas.info()}
        counts_after_call = {library["num_threads"] for library in blas.info()}
        host_thread.submit(host_limit.__exit__, None, None, None).result()
    assert (counts_in_call, counts_after_call) == ({1}, {3})


def test_accelerate_is_switched_to_one_thread_and_back(monkeypatch):
    modes = [0]  # BLAS_THREADING_MULTI_THREADED
    accelerate = SimpleNamespace(BLASGetThreading=lambda: modes[-1], BLASSetThreading=modes.append)
    monkeypatch.setattr(blas_threads, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(blas_threads, "ctypes", SimpleNamespace(CDLL=lambda _: accelerate))
    monkeypatch.setattr(
        blas_threads, "_find_settings", cache(blas_threads._find_settings.__wrapped__)
    )
    with single_threaded_blas():
        assert modes == [0, 1]
    assert modes == [0, 1, 0]


def test_lapack_with_64_bit_integers_is_rejected(monkeypatch):
    exported = SimpleNamespace(signature="void (char *, int64_t *, double *, int64_t *, int64_t *)")
    monkeypatch.setattr(lapack.LowLevelCallable, "from_cython", lambda *_: exported)
    with pytest.raises(RuntimeError, match=r"dpotrf.*ILP64"):
        lapack._load_routine.__wrapped__("dpotrf")


def test_interrupt_on_any_thread_cancels_running_tasks():
    cancelled_items = []

    def run_until_cancelled(item):
        if item == 0:
            time.sleep(0.2)  # Lets the main thread block on the result.
            signal.raise_signal(signal.SIGINT)
        with pytest.raises(ComputationCancelledError):
            wait_until(raise_if_cancelled, timeout=20)
        cancelled_items.append(item)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        list(map_in_parallel(run_until_cancelled, range(2)))
    signal.signal(signal.SIGINT, previous_handler)
    assert 0 in cancelled_items


def test_conjugate_gradients_can_be_cancelled():
    x = DenseMatrix(np.random.default_rng(0).normal(size=(20, 300)))
    hessian = ApproximateHessian(x, np.ones(20), PenaltyMatrix.from_ridge(0, 300), True)
    solve_system = hessian.build_inverse(1.0, None, residual_tolerance=0.02)
    with active_budget.set(Budget(cancelled=True)), pytest.raises(ComputationCancelledError):
        solve_system(np.ones(301))


def test_long_cell_leaves_the_csv_field_size_limit_unchanged(tmp_path):
    limit = csv.field_size_limit()
    path = tmp_path / "long.csv"
    path.write_text(f'a,comment,y\n1,"{"x" * 200_000}",2\n2,"two\nlines",5\n')
    assert noiseridge.summary(path, target="y", exclude=["comment"]).dataset.rows == 2
    assert csv.field_size_limit() == limit < 200_000


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks safely.")
@pytest.mark.parametrize("statement", ["summary(path, target='y')", "pl.read_csv(path)"])
def test_forked_child_works_or_names_the_start_method(statement):
    program = FORK_PROGRAM.format(parent_statement=statement)
    command = [sys.executable, "-c", program, EXAMPLES / "tiny.csv"]
    output = subprocess.check_output(command, text=True, timeout=100)
    before_polars, from_file, from_frame, from_arrays = output.splitlines()
    assert before_polars.isdigit() and from_arrays == "2"
    assert '"fork" start method' in from_file and from_frame == from_file


@pytest.mark.parametrize("shape", [(70, 40), (40, 70), (1, 1)])
def test_factorizations_without_the_gil_match_scipy(shape):
    matrix = np.random.default_rng(0).normal(size=shape)
    actual = [*lapack.factorize_pivoted_qr(matrix)]
    expected = [*scipy.linalg.qr(matrix, mode="economic", pivoting=True)]
    if shape[0] >= shape[1]:
        actual.append(lapack.compute_row_pivots(matrix))
        expected.append(np.argsort(scipy.linalg.lu(matrix, p_indices=True)[0]))
    for actual_factor, expected_factor in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_factor, expected_factor, atol=1e-12)
