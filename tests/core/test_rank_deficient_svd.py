"""The SVD of rank-deficient matrices that are large enough for the Gram method."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from noiseridge.core.numerics.accurate_svd import compute_accurate_svd


@pytest.mark.parametrize("shape", [(300, 260), (150, 800)])
@pytest.mark.parametrize("smallest_value", [1e-1, 1e-5, 1e-9])
def test_svd_recovers_the_rank_and_the_singular_values(shape, smallest_value):
    rng, rank = np.random.default_rng(0), min(shape) - 3
    left, right = (np.linalg.qr(rng.normal(size=(size, rank)))[0] for size in shape)
    expected = np.geomspace(1, smallest_value, rank)
    a = left * expected @ right.T

    u, d, v = compute_accurate_svd(a, 1e-13 * np.linalg.norm(a, axis=0))

    assert_allclose(d, expected, rtol=1e-10, atol=1e-15)
    assert_allclose(u * d @ v.dense.T, a, atol=1e-13)
    for vectors in (u, v.dense):
        assert_allclose(vectors.T @ vectors, np.eye(rank), atol=1e-10)
