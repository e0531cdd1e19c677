"""Fits to a category with hundreds of levels, some of which occur in only one row."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import noiseridge

ROW_COUNT = 900
OPTIONS = {"categorical": ["store"], "scaling": "none"}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(ROW_COUNT, 3)) + rng.normal(size=(ROW_COUNT, 1)))
    frame = frame.add_prefix("number").assign(store=rng.integers(0, 300, ROW_COUNT))
    return frame, frame["number0"].to_numpy() + rng.normal(size=ROW_COUNT)


def expand_levels(frame, drop_first=False):
    return pd.get_dummies(frame, columns=["store"], drop_first=drop_first).to_numpy(float)


@pytest.mark.parametrize("encoding", ["one_hot", "reference"])
def test_unpenalized_leave_one_out_is_the_limit_of_ridge(table, encoding):
    frame, y = table
    x = expand_levels(frame, drop_first=encoding == "reference")
    # The residual projector has no cancellation in this form, even where the leverage is 1.
    contrasts = np.linalg.svd(np.ones((ROW_COUNT, 1)))[0][:, 1:]
    u, d, _ = np.linalg.svd(contrasts.T @ x)
    u, d, alpha = contrasts @ u, np.pad(d, (0, len(u) - len(d))), 1e-10
    projector = u * (alpha / (d**2 + alpha)) @ u.T
    expected = np.mean((projector @ y / np.diag(projector)) ** 2)

    path = noiseridge.path(frame, y, kind="ridge", levels=[0], encoding=encoding, **OPTIONS)

    assert_allclose(path.loo_mse, [expected], rtol=1e-4)


@pytest.mark.parametrize("method", ["folds", "forward"])
def test_fold_errors_equal_those_of_refits(table, method):
    frame, y = table
    x, groups = expand_levels(frame), np.arange(ROW_COUNT) % 4
    weights = 1.0 + np.arange(ROW_COUNT) % 3
    squared_errors = np.full(ROW_COUNT, np.nan)
    for group in range(int(method == "forward"), 4):
        is_training = groups < group if method == "forward" else groups != group
        ridge = Ridge(0.01 * weights[is_training].sum())
        ridge.fit(x[is_training], y[is_training], weights[is_training])
        squared_errors[groups == group] = (y - ridge.predict(x))[groups == group] ** 2
    is_scored = ~np.isnan(squared_errors)
    expected = np.average(squared_errors[is_scored], weights=weights[is_scored])

    options = {"groups": groups, "weights": weights, "cv": {"method": method}, **OPTIONS}
    path = noiseridge.path(frame, y, kind="ridge", levels=[0.01], **options)

    assert_allclose(path.validation.errors, [expected], rtol=1e-9)


def test_decomposition_matches_the_hat_matrix(table):
    frame, y = table
    centered = expand_levels(frame) - expand_levels(frame).mean(axis=0)
    gram = centered.T @ centered + 2 * np.eye(centered.shape[1])
    hat = centered @ np.linalg.solve(gram, centered.T) + 1 / ROW_COUNT

    result = noiseridge.decomposition(
        frame, y, penalty={"alpha": 2}, include_hat_matrix=True, **OPTIONS
    )

    assert_allclose(result.fitted, hat @ y, atol=1e-10)
    assert_allclose(result.leverage, np.diag(hat), atol=1e-10)
    assert_allclose(result.hat_matrix, hat, atol=1e-10)
