"""Tests of the residual quantiles, against order statistics and simulated coverage."""

import numpy as np
import pytest

import noiseridge
from noiseridge.core.residual_quantiles import ResidualQuantiles


def compute_coverage(quantiles, predictions, y, coverage):
    lower, upper = quantiles.compute_bounds(predictions, coverage)
    return np.mean((lower <= y) & (y <= upper))


@pytest.mark.parametrize(
    ("row_count", "coverage", "rank"), [(19, 0.9, 1), (99, 0.9, 5), (150, 0.8, 15), (39, 0.95, 1)]
)
def test_bounds_of_one_bin_are_order_statistics(row_count, coverage, rank):
    predictions, residuals = np.random.default_rng(0).normal(size=(2, row_count))
    quantiles = ResidualQuantiles.from_residuals(predictions, residuals)
    expected = 7 + np.sort(residuals)[[rank - 1, -rank]]
    assert np.ravel(quantiles.compute_bounds(np.array([7.0]), coverage)) == pytest.approx(expected)


@pytest.mark.parametrize(("row_count", "is_supported"), [(18, False), (19, True)])
def test_coverage_needs_enough_rows(row_count, is_supported):
    quantiles = ResidualQuantiles.from_residuals(np.zeros(row_count), np.arange(row_count, 0.0, -1))
    assert (quantiles.max_coverage >= 0.9) == is_supported


def test_counts_equal_repeated_rows():
    rng = np.random.default_rng(0)
    predictions, residuals, counts = *rng.normal(size=(2, 200)), rng.integers(1, 9, 200)
    actual = ResidualQuantiles.from_residuals(predictions, residuals, 1.0 * counts, are_counts=True)
    expected = ResidualQuantiles.from_residuals(
        predictions.repeat(counts), residuals.repeat(counts)
    )
    np.testing.assert_equal(vars(actual), vars(expected))


@pytest.mark.parametrize("scale", [1e-200, 0.1, 1e200])
def test_only_ratios_of_relative_weights_matter(scale):
    predictions, residuals = np.random.default_rng(0).normal(size=(2, 600))
    actual = ResidualQuantiles.from_residuals(predictions, residuals, np.full(600, scale))
    expected = ResidualQuantiles.from_residuals(predictions, residuals)
    np.testing.assert_equal(vars(actual), vars(expected))


def test_bounds_are_ordered_under_unequal_weights():
    for seed in range(100):
        rng = np.random.default_rng(seed)
        predictions, residuals, log_weights = rng.normal(size=(3, rng.integers(2, 1000)))
        quantiles = ResidualQuantiles.from_residuals(predictions, residuals, np.exp(log_weights))
        assert (quantiles.lower <= quantiles.upper).all(), seed


def test_relative_weights_give_weighted_coverage():
    rng = np.random.default_rng(0)
    is_heavy = np.arange(8000) % 2 == 0
    residuals, weights = rng.normal(0, np.where(is_heavy, 1, 5)), np.where(is_heavy, 9.0, 1)
    quantiles = ResidualQuantiles.from_residuals(rng.normal(size=8000), residuals, weights)
    predictions = rng.normal(size=50_000)
    y = predictions + rng.normal(0, rng.choice([1, 5], 50_000, p=[0.9, 0.1]))
    assert compute_coverage(quantiles, predictions, y, 0.8) == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("coverage", [0.3, 0.75, 0.9, 0.93])
def test_coverage_holds_where_the_variance_is_largest(coverage):
    rng = np.random.default_rng(0)
    predictions = rng.uniform(1, 10, 20_000)
    y = predictions * rng.gamma(20, 1 / 20, 20_000)
    quantiles = ResidualQuantiles.from_residuals(predictions[::2], (y - predictions)[::2])
    predictions, y = predictions[1::2], y[1::2]
    for rows in (predictions > 0, predictions > 8.2):
        actual = compute_coverage(quantiles, predictions[rows], y[rows], coverage)
        assert actual == pytest.approx(coverage, abs=0.03)


@pytest.mark.parametrize("level_count", [1, 2, 3, 7])
def test_leave_one_out_means_of_a_category_keep_their_coverage(level_count):
    """Within a level, the leave-one-out predictions are in the reverse order of the targets."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=(2, 700, level_count)) + 3 * np.arange(level_count)
    held_out = ((y[0].sum(axis=0) - y[0]) / 699).ravel()
    quantiles = ResidualQuantiles.from_residuals(held_out, y[0].ravel() - held_out)
    predictions = np.tile(y[0].mean(axis=0), 700)
    actual = compute_coverage(quantiles, predictions, y[1].ravel(), 0.9)
    assert actual == pytest.approx(0.9, abs=0.03)


def test_coverage_too_high_for_a_bin_uses_all_rows():
    rng = np.random.default_rng(0)
    predictions, residuals = 100 * rng.normal(size=500), rng.normal(size=500)
    quantiles = ResidualQuantiles.from_residuals(predictions, residuals)
    assert quantiles.max_coverage >= 0.995
    lower, upper = quantiles.compute_bounds(predictions, 0.995)
    assert lower - predictions == pytest.approx(np.full(500, residuals.min()))
    assert upper - predictions == pytest.approx(np.full(500, residuals.max()))
    assert (np.diff(quantiles.lower) <= 0).all() and (np.diff(quantiles.upper) >= 0).all()


def test_intervals_of_many_targets_keep_their_coverage_on_a_smaller_sample():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(7000, 2))
    y = x @ rng.normal(size=(2, 500)) + rng.normal(size=(7000, 500))
    model = noiseridge.train(x[:6000], y[:6000], tune="ridge", levels=[0.001]).model
    assert model.residual_quantiles[0].row_count == pytest.approx(2100, abs=10)
    assert noiseridge.predict(x[:1], model=model, interval=0.999).lower.shape == (1, 500)
    bounds = noiseridge.predict(x[6000:], model=model, interval=0.9)
    is_covered = (bounds.lower <= y[6000:]) & (y[6000:] <= bounds.upper)
    assert is_covered.mean() == pytest.approx(0.9, abs=0.01)
