"""Tests of every cross-validation method against explicit refits."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeCV

import noiseridge
from noiseridge.core.validation.folds import FoldAssignment
from tests.reference import (
    assert_close,
    compute_penalty_matrix,
    fit_normal_equations,
    make_noise,
    make_regression,
    scale_features,
)
from tests.service import assert_rejected, call_library, get_note_codes

X, Y = make_regression(48, 5)
GROUPS = np.random.default_rng(0).permutation(np.repeat([2, 10, 11, 30], [6, 12, 14, 16]))
WEIGHTS = np.linspace(0.5, 4, 48)


def score_refit(x, is_training, is_validation, rate, scaling, intercept=True, ridge=0):
    """Return the mean squared error and the total weight of the validation rows."""
    weights = WEIGHTS[is_training] / WEIGHTS[is_training].mean()
    z, centers, scales = scale_features(x[is_training], scaling, weights)
    penalty = compute_penalty_matrix(make_noise("dropout", rate), z, weights) + ridge * np.eye(
        x.shape[1]
    )
    fitted_intercept, *b = fit_normal_equations(
        z, Y[is_training], len(z) * penalty, intercept, weights
    )
    errors = Y[is_validation] - fitted_intercept - (x[is_validation] - centers) / scales @ b
    return np.average(errors**2, weights=WEIGHTS[is_validation]), WEIGHTS[is_validation].sum()


def assert_scores(validation, fold_scores_by_level):
    means, weights = np.transpose(fold_scores_by_level, (2, 0, 1))
    expected = np.average(means, axis=1, weights=weights[0])
    deviations = weights * (means - expected[:, None]) / weights[0].sum()
    fold_count = means.shape[1]
    variances = (deviations**2).sum(axis=1) * fold_count / (fold_count - 1)
    assert_close(validation["errors"], expected)
    assert_close(validation["standard_errors"], np.sqrt(variances))
    assert validation["folds"] == means.shape[1]


RANDOM_FOLDS = FoldAssignment.assign_randomly(48, 5, seed=3).fold_indices
SPLITS = {
    "random": (
        {"folds": 5, "seed": 3},
        None,
        [(fold != RANDOM_FOLDS, fold == RANDOM_FOLDS) for fold in range(5)],
    ),
    "groups": (None, GROUPS, [(g != GROUPS, g == GROUPS) for g in (2, 10, 11, 30)]),
    "forward groups": (
        {"method": "forward"},
        GROUPS.astype(str),
        [(g > GROUPS, g == GROUPS) for g in (10, 11, 30)],
    ),
    "forward rows": (
        {"method": "forward", "folds": 3},
        None,
        [(np.arange(48) < start, np.arange(48) // 12 == start // 12) for start in (12, 24, 36)],
    ),
}


@pytest.mark.parametrize("name", SPLITS)
@pytest.mark.parametrize(
    ("scaling", "intercept"),
    [("none", True), ("none", False), ("standardize", True), ("center", False)],
)
@pytest.mark.parametrize("feature_count", [5, 60])
def test_fold_scores_match_refits_with_small_blocks(
    name, scaling, intercept, feature_count, monkeypatch
):
    monkeypatch.setattr("noiseridge.core.data.dataset.compute_block_row_count", lambda _: 11)
    (cv, groups, splits), x = SPLITS[name], make_regression(48, feature_count)[0]
    options = {
        "cv": cv,
        "groups": groups,
        "weights": WEIGHTS,
        "scaling": scaling,
        "intercept": intercept,
        "levels": [0.5, 0.1],
    }
    for operation, ridge in (("path", 0), ("train", 0.3)):
        penalty_options = (
            {"tune": "dropout", "penalty": {"lambda": ridge}} if ridge else {"kind": "dropout"}
        )
        actual = call_library(operation, x, Y, **options, **penalty_options)
        expected = [
            [score_refit(x, *split, rate, scaling, intercept, ridge) for split in splits]
            for rate in (0.5, 0.1)
        ]
        assert_scores(actual.get("targets", [actual])[0]["validation"], expected)


@pytest.mark.parametrize("scaling", ["none", "standardize"])
@pytest.mark.parametrize("outlier_factor", [1, 1e6])
def test_leave_one_out_with_fixed_ridge_matches_refits(scaling, outlier_factor):
    x = X * np.where(np.arange(240).reshape(48, 5) == 7, outlier_factor, 1)
    z = scale_features(x, scaling)[0]
    penalty = 48 * (compute_penalty_matrix(make_noise("dropout", 0.2), z) + 1e-9 * np.eye(5))
    refits = [
        fit_normal_equations(np.delete(z, row, 0), np.delete(Y, row), penalty) for row in range(48)
    ]
    errors = np.array(
        [
            (y - intercept - row @ b) ** 2
            for row, y, (intercept, *b) in zip(z, Y, refits, strict=True)
        ]
    )
    if scaling == "standardize" and outlier_factor > 1:  # Row 1 is refitted with its own scaling.
        z, centers, scales = scale_features(np.delete(x, 1, 0), scaling)
        intercept, *b = fit_normal_equations(z, np.delete(Y, 1), penalty)
        errors[1] = (Y[1] - intercept - (x[1] - centers) / scales @ b) ** 2
    for options in (
        {"tune": "dropout", "levels": [0.2]},
        {"noise": make_noise("dropout", 0.2), "cv": {}},
    ):
        response = call_library("train", x, Y, penalty={"lambda": 1e-9}, scaling=scaling, **options)
        actual = response["targets"][0]["validation"]
        assert_close(
            [*actual["errors"], *actual["standard_errors"]],
            [errors.mean(), errors.std(ddof=1) / 48**0.5],
            1e-7,
        )


def test_one_standard_error_rule_selects_strongest_level_within_threshold():
    actual = noiseridge.path(X, Y, kind="dropout", cv={"rule": "one_standard_error", "folds": 6})
    errors, standard_errors = actual.validation.errors, actual.validation.standard_errors
    is_within_one_error = errors <= errors.min() + standard_errors[errors.argmin()]
    assert (
        actual.best.level
        == actual.levels[is_within_one_error].max()
        > actual.levels[errors.argmin()]
    )
    assert actual.loo_mse is None


def test_summaries_are_cross_validated_as_groups():
    summaries = [
        noiseridge.summary(X[g == GROUPS], Y[g == GROUPS]).summary for g in (2, 10, 11, 30)
    ]
    for cv in ({"folds": 2}, {"method": "forward", "folds": 2}):
        options = {"tune": "additive", "cv": cv}
        actual = noiseridge.train(summaries=summaries, **options).targets[0]
        expected = noiseridge.train(X, Y, groups=GROUPS, **options).targets[0]
        assert_close(actual.validation.errors, expected.validation.errors, 1e-8)
    assert noiseridge.train(summaries=summaries, tune="ridge").targets[0].validation is None
    assert (
        assert_rejected("path", summaries=summaries[:1], kind="ridge", cv={}).code == "too_few_rows"
    )


@pytest.mark.parametrize("cv", [None, {"folds": 4}])
@pytest.mark.parametrize("target_count", [3, 30])
def test_multi_target_tuning_matches_single_target_tuning(cv, target_count):
    rng = np.random.default_rng(0)
    y = X @ rng.normal(size=(5, target_count)) * np.geomspace(0.2, 5, target_count) + rng.normal(
        size=(48, target_count)
    )
    joint = noiseridge.train(X, y, tune="dropout", cv=cv)
    for index in (0, target_count - 1):
        single = noiseridge.train(X, y[:, index], tune="dropout", cv=cv)
        assert joint.targets[index].level == pytest.approx(single.targets[0].level, rel=1e-4)
        assert_close(joint.model.coefficients[index], single.model.coefficients[0], 1e-5)


def test_many_targets_match_scikit_learn():
    rng, levels = np.random.default_rng(0), np.geomspace(1e-3, 100, 9)
    x = make_regression(3000, 40)[0]
    y = x @ rng.normal(size=(40, 70)) * np.geomspace(1e-3, 1, 70) + rng.normal(size=(3000, 70))
    actual = noiseridge.train(x, y, tune="ridge", levels=levels, scaling="none")
    reference = RidgeCV(3000 * levels, alpha_per_target=True).fit(x, y)
    assert_close([target.penalty.alpha for target in actual.targets], reference.alpha_)
    assert_close(
        noiseridge.predict(x[:9], model=actual.model).predictions, reference.predict(x[:9])
    )


def test_duplicate_rows_get_note_and_grouping_prevents_leakage():
    rng = np.random.default_rng(0)
    x, y = np.repeat(rng.normal(size=(30, 80)), 3, axis=0), np.repeat(rng.normal(size=30), 3)
    ungrouped = call_library("path", x, y, kind="ridge")
    assert "duplicate_rows" in get_note_codes(ungrouped)
    grouped = call_library("path", x, y, kind="ridge", groups=np.arange(90) // 3)
    assert min(ungrouped["loo_mse"]) < 0.01 < 0.7 * y.var() < min(grouped["validation"]["errors"])
    assert "duplicate_rows" not in get_note_codes(grouped)
    binary_x = rng.integers(2, size=(200, 3))
    assert "duplicate_rows" not in get_note_codes(
        call_library("path", binary_x, rng.normal(size=200), kind="ridge")
    )


def test_random_folds_are_stratified_by_class():
    classes = np.repeat([0, 1, 2], [50, 7, 3])
    counts = pd.crosstab(FoldAssignment.assign_randomly(60, 5, 0, classes).fold_indices, classes)
    assert (counts.max() - counts.min() <= 1).all()


def test_invalid_cross_validation_requests_are_rejected():
    assert (
        assert_rejected("path", X, Y, kind="ridge", groups=GROUPS, cv={"method": "loo"}).pointer
        == "/cv/method"
    )
    assert assert_rejected("path", X, Y, kind="ridge", groups=0 * GROUPS).code == "too_few_rows"
    days = np.resize(["1/30/2026", "10/2/2025", "9/1/2025"], 48)
    assert (
        assert_rejected("path", X, Y, kind="ridge", groups=days, cv={"method": "forward"}).code
        == "unsorted_groups"
    )


@pytest.mark.parametrize(
    "date_format",
    ["%m/%Y", "%d%b%Y", "%Y-%b", "%B", "%a", "day %-j", "%d.%m.%y", "Q%m %Y"],
)
def test_forward_validation_rejects_groups_that_do_not_sort_chronologically(date_format):
    days = pd.date_range("2020-01-01", periods=20, freq="31D")
    x, y = make_regression(20, 2)
    options = {"kind": "ridge", "levels": [0.1], "cv": {"method": "forward", "folds": 3}}
    assert (
        assert_rejected("path", x, y, groups=days.strftime(date_format), **options).code
        == "unsorted_groups"
    )
    expected = call_library("path", x, y, **options)["validation"]["errors"]
    for groups in (days.strftime("%Y/%-m/%-d"), days.to_period("W"), days - days[0]):
        assert_close(
            call_library("path", x, y, groups=groups, **options)["validation"]["errors"], expected
        )
