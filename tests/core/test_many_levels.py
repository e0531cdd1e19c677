"""Tuning by separate fits, for a category with many levels, selects the model of the whole path."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import noiseridge
from noiseridge.core.validation.search import search_decades

ROW_COUNT = 500
WEIGHTS = np.random.default_rng(1).lognormal(size=ROW_COUNT)


@pytest.fixture(autouse=True)
def _allow_few_features(monkeypatch):
    for name in ("_MIN_FEATURE_COUNT", "_MIN_FEATURES_PER_COLUMN"):
        monkeypatch.setattr(f"noiseridge.core.validation.many_levels.{name}", 1)


def make_table(noise_scale=1.0):
    """Return a frame with crossed and nested categories, some of one row, and a target."""
    rng = np.random.default_rng(0)
    store, item = rng.integers(0, 120, ROW_COUNT), rng.zipf(1.5, ROW_COUNT) % 30
    frame = pd.DataFrame({"item": item, "store": store, "region": store // 20}).map("{:03}x".format)
    frame.insert(1, "time", 1e6 + rng.normal(size=ROW_COUNT))
    frame["area"] = rng.normal(size=120)[store]
    y = frame.time - 1e6 + np.sin(store) + np.cos(item) + noise_scale * rng.normal(size=ROW_COUNT)
    return frame, y.to_numpy()


def train_both_forms(frame, y, encoding="one_hot", **options):
    """Return the responses for the categories and for their dense indicators, and the latter."""
    options |= {"include_out_of_fold": True}
    categorical = ["item", "store", "region"]
    coded = noiseridge.train(frame, y, categorical=categorical, encoding=encoding, **options)
    x = pd.get_dummies(frame, prefix_sep="=").astype(float)[coded.model.feature_names].to_numpy()
    return coded, noiseridge.train(x, y, **options), x


@pytest.mark.parametrize(
    ("options", "extreme_value"),
    [
        ({}, None),
        ({"weights": WEIGHTS, "weight_kind": "relative"}, None),
        ({"scaling": "standardize", "encoding": "reference"}, None),
        ({"tune": "dropout", "penalty": {"lambda": 1e-4}}, None),
        ({"holdout": np.arange(ROW_COUNT) % 9 == 0, "scaling": "center"}, None),
        ({"scaling": "none", "tune": "ridge"}, 100),
    ],
)
def test_categories_give_the_model_and_scores_of_their_indicators(options, extreme_value):
    frame, y = make_table()
    if extreme_value:
        frame.loc[3, "area"] = extreme_value
    actual, expected, _ = train_both_forms(frame, y, **options)
    assert len(actual.levels) < 20 < len(expected.levels)
    assert ("outliers_ignored" in [note.code for note in actual.notes]) == bool(extreme_value)
    assert actual.targets[0].level == pytest.approx(expected.targets[0].level, rel=1e-5)
    assert_allclose(actual.model.coefficients, expected.model.coefficients, atol=1e-6)
    assert_allclose(actual.out_of_fold, expected.out_of_fold, atol=1e-5)
    assert_allclose(*(r.model.residual_quantiles[0].upper for r in (actual, expected)), atol=1e-5)
    assert_allclose(*(r.metrics[0].cross_validation.deviance for r in (actual, expected)), 1e-10)


def test_predictions_equal_real_refits_and_scores_equal_those_of_the_path():
    frame, y = make_table()
    options = {"weights": WEIGHTS, "weight_kind": "relative", "scaling": "center", "tune": "ridge"}
    actual, _, x = train_both_forms(frame, y, **options)
    alpha, x_centered = actual.targets[0].level * WEIGHTS.sum(), x - x[0]
    for row in range(0, ROW_COUNT, 50):
        weights = WEIGHTS * (np.arange(ROW_COUNT) != row)
        expected = Ridge(alpha).fit(x_centered, y, weights).predict(x_centered[[row]])
        assert_allclose(actual.out_of_fold[row], expected, atol=1e-9)
    expected = noiseridge.train(x, y, levels=actual.levels, **options)
    for name in ("errors", "standard_errors"):
        assert_allclose(*(getattr(r.targets[0].validation, name) for r in (actual, expected)), 1e-8)


@pytest.mark.parametrize(
    ("noise_scale", "extreme_value", "weight_exponent"), [(0, 0, 0), (1, 30, 0), (1, 0, 10)]
)
def test_an_exact_fit_or_a_dominant_row_uses_the_whole_path(
    noise_scale, extreme_value, weight_exponent
):
    frame, y = make_table(noise_scale)
    frame.loc[3, "area"] += extreme_value
    weights = WEIGHTS**weight_exponent
    actual, expected, _ = train_both_forms(frame, y, weights=weights, weight_kind="relative")
    assert len(actual.levels) == len(expected.levels)
    assert_allclose(actual.model.coefficients, expected.model.coefficients, atol=1e-6)


@pytest.mark.parametrize("minimum", [3e-5, 0.5, 1.0001, 7e4])
def test_search_decades_finds_a_minimum_inside_or_outside_the_range(minimum):
    def compute_error(strength):
        return (strength**2 + minimum) / (1 + strength) ** 2  # The risk of a shrunken mean.

    grid, best = search_decades(compute_error, np.array([0.1, 100]))
    assert grid[0] < best[0] < grid[-1]
    assert best[0] == pytest.approx(minimum, rel=1e-4)


@pytest.mark.parametrize("compute_error", [np.log, lambda strength: np.nan])
def test_search_decades_returns_none_without_a_minimum(compute_error):
    assert search_decades(compute_error, np.array([0.1, 100])) is None


@pytest.mark.parametrize("factor", [0, 1e-55, 1e55])
def test_a_constant_or_extreme_target_gives_the_model_of_its_indicators(factor):
    frame, y = make_table()
    actual, expected, _ = train_both_forms(frame, factor * (y + 3))
    assert_allclose(actual.model.coefficients, expected.model.coefficients, atol=1e-6 * factor)
