"""The fast paths for large matrices, each compared with a direct computation."""

import subprocess
import sys
import threading

import numpy as np
import pytest

import noiseridge
from noiseridge.core.data import factor
from noiseridge.core.data.dataset import Dataset, Rows
from noiseridge.core.data.matrix import DenseMatrix
from noiseridge.core.data.summary import merge_summaries, summarize_rows
from noiseridge.core.numerics import accurate_svd, lapack
from noiseridge.core.numerics.linalg import compute_gram, decompose_symmetric, multiply_matrices
from noiseridge.core.numerics.parallel import map_in_parallel
from tests.reference import (
    assert_close,
    fit_normal_equations,
    make_matrix_with_spectrum,
    make_regression,
)

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("shape", [(5000, 300), (700, 800)])
def test_parallel_products_match_numpy(shape):
    a, b = RNG.normal(size=shape), RNG.normal(size=(shape[1], 400))
    assert_close(compute_gram(a), a.T @ a, 1e-13)
    assert_close(multiply_matrices(a, b), a @ b, 1e-13)


def test_cholesky_and_inverse_match_numpy():
    gram = compute_gram(RNG.normal(size=(150, 110)))
    upper = lapack.factorize_cholesky(gram)
    assert_close(upper, np.linalg.cholesky(gram).T, 1e-13)
    assert_close(lapack.invert_upper(upper), np.linalg.inv(upper), 1e-13)
    gram[90, 90] = 0
    assert lapack.factorize_cholesky(gram) is None


def test_lapack_wrappers_convert_float32_and_raw_call_rejects_it():
    a = RNG.normal(size=(40, 6)).astype(np.float32)
    assert_close(
        np.abs(np.triu(lapack.factorize_leading_columns(a, 6)[:6])),
        np.abs(np.linalg.qr(a.astype(float))[1]),
    )
    assert_close(lapack.invert_upper(np.eye(3, dtype=np.float32) * 2), np.eye(3) / 2)
    with pytest.raises(TypeError):
        lapack._call_routine("dtrtri", b"L", b"N", 3, np.eye(3, dtype=np.float32), 3)


@pytest.mark.parametrize(
    ("values", "uses_gram"),
    [
        (np.geomspace(1, 0.1, 120), True),
        (np.geomspace(1, 1e-5, 120), False),  # The shifted Cholesky factorization fails.
        (np.r_[1, np.full(119, 2.5e-3)], False),  # Only the eigenvalue check fails.
    ],
)
def test_svd_avoids_gram_matrix_when_ill_conditioned(values, uses_gram):
    a, tolerance = make_matrix_with_spectrum(400, 120, values), np.full(120, 1e-14)
    assert (accurate_svd._try_gram_svd(a, tolerance) is not None) == uses_gram
    np.testing.assert_allclose(
        accurate_svd.compute_accurate_svd(a, tolerance)[1], values, rtol=1e-10
    )


@pytest.mark.parametrize("shape", [(640, 600), (300, 500)])
@pytest.mark.parametrize("min_singular_value", [1e-3, 3e-6])
def test_refined_gram_svd_is_as_accurate_as_direct_svd(shape, min_singular_value):
    values = np.geomspace(1, min_singular_value, min(shape))
    a = make_matrix_with_spectrum(*shape, values)
    u, d, factored_v = accurate_svd._try_gram_svd(a, np.full(shape[1], 1e-14))
    v = factored_v.dense
    np.testing.assert_allclose(d, values, rtol=1e-10)
    assert_close(u * d @ v.T, a, 1e-11)
    assert_close(u.T @ u, np.eye(len(d)), 1e-10)
    assert_close(v.T @ v, np.eye(len(d)), 1e-10)


@pytest.mark.parametrize("size", [1, 2, 40, 600])
def test_parallel_eigendecomposition_matches_numpy(size):
    gram = compute_gram(RNG.normal(size=(size + 5, size)))
    values, vectors = decompose_symmetric(gram)
    assert_close(values, np.linalg.eigvalsh(gram), 1e-13)
    assert_close(vectors * values @ vectors.T, gram, 1e-13)


@pytest.mark.parametrize(("row_count", "feature_count"), [(6000, 20), (300, 100), (40, 8), (9, 30)])
@pytest.mark.parametrize("noise", [1, 1e-7])
def test_multi_target_summary_preserves_sufficient_statistics(row_count, feature_count, noise):
    x = make_regression(row_count, feature_count)[0]
    y = x @ RNG.normal(size=(feature_count, 5)) + noise * RNG.normal(size=(row_count, 5))
    summaries = [
        summarize_rows(Rows(DenseMatrix(x[row_slice]), y[row_slice]))
        for row_slice in (slice(row_count // 3), slice(row_count // 3, None))
    ]
    centered_factor = merge_summaries(summaries).centered_factor
    centered = np.hstack([x - x.mean(0), y - y.mean(0)])
    assert_close(
        centered_factor[:, :feature_count].T @ centered_factor,
        centered[:, :feature_count].T @ centered,
        1e-12,
    )
    if row_count > feature_count + 1:
        residual_squares = [
            np.linalg.lstsq(m[:, :feature_count], m[:, feature_count:])[1]
            for m in (centered_factor, centered)
        ]
        np.testing.assert_allclose(*residual_squares, rtol=1e-5)


def test_one_hot_features_use_gram_reduction(monkeypatch):
    x = np.hstack([RNG.normal(size=(9000, 3)), np.eye(12)[RNG.integers(11, size=9000)]])
    monkeypatch.delattr(factor, "factorize_householder")
    summary = summarize_rows(Rows(DenseMatrix(x), RNG.normal(size=(9000, 1))), [slice(3, 15)])
    centered_factor = summary.centered_factor[:, :15]
    assert_close(centered_factor.T @ centered_factor, np.cov(x.T, bias=True) * 9000, 1e-12)


@pytest.mark.parametrize("shape", [(330, 300), (200, 500), (1300, 300)])
@pytest.mark.parametrize("alpha", [1e-4, 30])
def test_normal_equations_are_accurate_on_nearly_square_data(shape, alpha):
    x, y = make_regression(*shape)
    u, d, vt = np.linalg.svd(x - x.mean(0), full_matrices=False)
    result = noiseridge.ridge(x, y, penalty={"alpha": alpha}).ridge
    assert_close(result.coefficients, d / (d**2 + alpha) * (u.T @ (y - y.mean())) @ vt, 1e-11)
    assert result.df == pytest.approx((d**2 / (d**2 + alpha)).sum(), abs=1e-7)


def test_chunks_do_not_depend_on_block_size(monkeypatch):
    x, y = make_regression(100, 2)
    monkeypatch.setattr("noiseridge.core.data.dataset.compute_block_row_count", lambda _: 7)
    chunks = list(Dataset.from_arrays(Rows(DenseMatrix(x), y[:, None])).iter_chunks(30))
    assert list(map(len, chunks)) == [30, 30, 30, 10]
    assert (np.vstack([chunk.x.to_dense() for chunk in chunks]) == x).all()
    assert_close(
        noiseridge.ridge(x, y, penalty={"alpha": 1}).ridge.coefficients,
        fit_normal_equations(x, y, np.eye(2))[1:],
    )


def test_nested_parallel_map_runs_on_calling_thread():
    def collect_thread_ids(_):
        return {*map_in_parallel(lambda _: threading.get_ident(), range(4)), threading.get_ident()}

    assert all(len(ids) == 1 for ids in map_in_parallel(collect_thread_ids, range(20)))


def test_library_call_preserves_process_state():
    script = """
import gc, os, sys, numpy, scipy.linalg, threadpoolctl
def get_state():
    threads = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
    return threads, numpy.geterr(), gc.get_threshold()
with threadpoolctl.threadpool_limits(2):
    before = get_state()
    import noiseridge
    noiseridge.ridge([[1], [2], [4]], [1, 2, 3], penalty={"alpha": 1})
    assert get_state() == before
assert not {"fastapi", "starlette", "uvicorn", "sklearn"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
