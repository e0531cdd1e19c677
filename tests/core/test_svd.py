"""The singular value decomposition, against LAPACK, PCA and high-precision references."""

import mpmath
import numpy as np
import pytest
from sklearn.decomposition import PCA

from tests.reference import assert_close, make_matrix_with_spectrum, make_regression
from tests.service import call_library, get_note_codes


def get_factors(result):
    return (np.array(result[name]) for name in ("u", "singular_values", "v"))


@pytest.mark.parametrize("form", ["compact", "full"])
@pytest.mark.parametrize(
    ("n", "p", "rank", "condition"),
    [
        (30, 5, 5, 10),
        (5, 30, 5, 1e9),
        (20, 9, 4, 100),
        (9, 20, 4, 100),
        (200, 12, 12, 1e11),
        (400, 110, 110, 20),
        (400, 110, 110, 3e5),
        (120, 120, 120, 1e4),
        (110, 300, 110, 3e5),
    ],
)
def test_orthonormal_factors_reconstruct_x(n, p, rank, condition, form):
    values = np.geomspace(1, 1 / condition, rank)
    x = make_matrix_with_spectrum(n, p, values)
    result = call_library("svd", x, form=form)
    u, d, v = get_factors(result)
    assert result["rank"] == rank
    assert (u.shape[1], v.shape[1]) == ((rank, rank) if form == "compact" else (n, p))
    assert_close(d[:rank], values, 1e-13)
    assert_close(u[:, :rank] * d[:rank] @ v[:, :rank].T, x, 1e-12)
    for vectors in (u, v):
        assert_close(vectors.T @ vectors, np.eye(vectors.shape[1]), 1e-12)


@pytest.mark.parametrize(("n", "p"), [(150, 150), (130, 260), (500, 120)])
@pytest.mark.parametrize("condition", [300, 1e4, 5e5])
def test_large_ill_conditioned_data_matches_lapack_accuracy(n, p, condition):
    x = make_matrix_with_spectrum(n, p, np.geomspace(1, 1 / condition, min(n, p)))
    y, tolerance = np.random.default_rng(1).normal(size=n), 2e-14 * condition + 2e-12
    u, d, _ = np.linalg.svd(x, full_matrices=False)
    np.testing.assert_allclose(call_library("svd", x)["singular_values"], d, rtol=tolerance)
    decomposition = call_library("decomposition", x, y, intercept=False)
    assert_close(decomposition["leverage"], (u * u).sum(axis=1), tolerance)
    ols = call_library("ridge", x, y, intercept=False, penalty={"lambda": 0})["ridge"]
    for fit in (ols, decomposition["fit"]):
        assert_close(fit["coefficients"], np.linalg.lstsq(x, y)[0], tolerance)


def test_small_singular_values_are_accurate_with_unequal_units():
    x = make_regression(20, 5)[0] * [1, 1e-8, 1e8, 1e-4, 1e4]
    with mpmath.workdps(60):
        expected = np.array(list(mpmath.svd_r(mpmath.matrix(x.tolist()), compute_uv=False)), float)
    np.testing.assert_allclose(call_library("svd", x)["singular_values"], expected, rtol=1e-12)


def test_centered_svd_matches_pca():
    x = make_regression(40, 6)[0]
    result, pca = call_library("svd", x, scaling="center", components=3), PCA(3).fit(x)
    assert_close(np.transpose(result["v"]), pca.components_)
    assert_close(result["explained_variance_ratio"], pca.explained_variance_ratio_)
    assert_close(result["variances"], pca.transform(x).var(axis=0))
    assert "not_centred" in get_note_codes(call_library("svd", x)) - get_note_codes(result)


def test_svd_factors_reproduce_ridge_fit():
    x, y = make_regression(25, 4)
    u, d, v = get_factors(call_library("svd", x, scaling="center"))
    ridge = call_library("ridge", x, y, penalty={"lambda": 0.6})["ridge"]
    assert_close(v @ (d / (d**2 + 25 * 0.6) * (u.T @ y)), ridge["coefficients"])


def test_svd_applies_weights_and_excludes_held_out_rows():
    x, w = make_regression(12, 3)[0], np.linspace(0, 2, 12)
    result = call_library("svd", x, data={"weights": w, "holdout": np.arange(12) == 5})
    u, d, v = get_factors(result)
    row_indices = result["row_indices"]
    assert row_indices == [1, 2, 3, 4, 6, 7, 8, 9, 10, 11]
    assert_close(u * d @ v.T, x[row_indices])
    assert_close(u.T * (w[row_indices] / w[row_indices].mean()) @ u, np.eye(3))


def test_zero_matrix_has_rank_zero():
    result = call_library("svd", np.zeros((3, 2)), form="full")
    assert (result["rank"], result["condition_number"], result["singular_values"]) == (
        0,
        None,
        [0, 0],
    )
