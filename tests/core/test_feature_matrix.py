"""Every method of a FeatureMatrix agrees with numpy on the dense array."""

import numpy as np
import pytest
from scipy import sparse

from noiseridge.core.data.matrix import DenseMatrix
from noiseridge.core.data.split_matrix import SplitMatrix
from tests.reference import assert_close

ROW_COUNT = 40


@pytest.fixture(params=["dense", "coded", "sparse", "sparse with a full column"])
def case(request):
    """Return a matrix of nine features, and the array that it represents."""
    rng = np.random.default_rng(0)
    array = rng.normal(size=(ROW_COUNT, 9))
    if request.param == "dense":
        return DenseMatrix(array), array
    if request.param == "coded":
        codes = np.column_stack([rng.integers(-1, count, ROW_COUNT) for count in (4, 3)])
        array[:, 1:5] = codes[:, :1] == np.arange(4)
        array[:, 6:9] = codes[:, 1:] == np.arange(3)
        return SplitMatrix.from_codes(array[:, [0, 5]], codes, [slice(1, 5), slice(6, 9)]), array
    array *= rng.random(array.shape) < 0.3
    if request.param != "sparse":
        array[:, 2] = 5 + rng.random(ROW_COUNT)
    return SplitMatrix.from_csr(sparse.csr_array(array)), array


def test_products_and_statistics_match_numpy(case):
    x, array = case
    rng = np.random.default_rng(1)
    weights = rng.dirichlet(np.ones(ROW_COUNT))
    for shape in ((), (3,)):
        right, left = rng.normal(size=(9, *shape)), rng.normal(size=(*shape, ROW_COUNT))
        assert_close(x @ right, array @ right, 1e-14)
        assert_close(left @ x, left @ array, 1e-14)
    bordered = np.column_stack([np.ones(ROW_COUNT), array])
    assert_close(x.compute_gram(weights), bordered.T * weights @ bordered, 1e-14)
    means, variances = x.compute_moments(weights)
    assert_close(means, weights @ array, 1e-14)
    assert_close(variances, np.diag(np.cov(array.T, aweights=weights, ddof=0)), 1e-14)
    np.testing.assert_array_equal(x.compute_ranges(), [array.min(axis=0), array.max(axis=0)])


def test_sparse_column_without_zeros_in_a_fold_keeps_the_digits_of_its_variance():
    array = np.column_stack([1e9 + np.arange(ROW_COUNT), np.ones(ROW_COUNT)])
    array[0] = 0
    x = SplitMatrix.from_csr(sparse.csr_array(array))[1:]
    _, variances = x.compute_moments(np.full(ROW_COUNT - 1, 1 / (ROW_COUNT - 1)))
    np.testing.assert_allclose(variances, [np.arange(1, ROW_COUNT).var(), 0], 1e-12, 1e-30)


def test_transformations_match_numpy(case):
    x, array = case
    values, mask = np.arange(1.0, 10), np.arange(9) % 3 != 0
    for actual, expected in [
        (x[3:17], array[3:17]),
        (x[np.array([5, 5, 2])], array[[5, 5, 2]]),
        (x[array[:, 0] > 0], array[array[:, 0] > 0]),
        (x[:0], array[:0]),
        (x.select_features(mask), array[:, mask]),
        (x.shift_columns(values), array - values),
        (x.shift_columns(values * x.is_dense), array - values * x.is_dense),
        (x.divide_columns(values), array / values),
        (x.map_elements(np.square), array**2),
        (x[:7].append_rows([x[7:9], x[9:]]), array),
        (x.from_padded(*x.to_padded()), array),
    ]:
        assert actual.shape == expected.shape
        np.testing.assert_array_equal(actual.to_dense(), expected)
        np.testing.assert_array_equal(actual.to_sparse().toarray(), expected)
        np.testing.assert_array_equal(actual.numbers, expected[:, actual.is_dense])


def test_shift_of_dense_columns_stores_no_more_elements(case):
    x, array = case
    assert x.shift_columns(1.0 * x.is_dense).size == x.size == np.count_nonzero(array)
    np.testing.assert_array_equal(x.count_row_elements(), np.count_nonzero(array, axis=1))


@pytest.mark.parametrize("level_count", [3, 40])
def test_gram_matrix_of_few_or_many_levels_matches_numpy(level_count):
    rng = np.random.default_rng(0)
    slices = [slice(1, 1 + level_count), slice(2 + level_count, 2 + 2 * level_count)]
    numbers, codes = rng.normal(size=(200, 2)), rng.integers(-1, level_count, (200, 2))
    x, weights = SplitMatrix.from_codes(numbers, codes, slices), rng.random(200)
    bordered = np.column_stack([np.ones(200), x.to_dense()])
    assert_close(x.compute_gram(weights), bordered.T * weights @ bordered, 1e-14)
