"""Tests of what `train` does without options, of its metrics, and of the command's report."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.preprocessing import StandardScaler

import noiseridge
from noiseridge.cli import main
from tests.reference import assert_close, make_regression
from tests.service import assert_rejected, call_library, get_note_codes, post_file, post_json

X, Y = make_regression(60, 4)
Z = StandardScaler().fit_transform(X)
LABELS = np.where(np.median(Y) < Y, "high", "low")
IS_HIGH = 1.0 * (LABELS == "high")
# The counts of the admitted and the rejected, by department and by gender (Bickel et al., 1975).
ADMISSIONS = pd.MultiIndex.from_product(
    [list("ABCDEF"), ["male", "female"], ["yes", "no"]], names=["department", "gender", "admitted"]
).to_frame(index=False)
ADMISSIONS["count"] = np.ravel(
    [
        [512, 313, 89, 19, 353, 207, 17, 8, 120, 205, 202, 391],
        [138, 279, 131, 244, 53, 138, 94, 299, 22, 351, 24, 317],
    ]
)


def test_default_regression_is_tuned_as_ridge_cv_is():
    x, y = make_regression(80, 60)
    y += 10 * np.random.default_rng(1).normal(size=80)
    z = StandardScaler().fit_transform(x)
    reference = RidgeCV(np.geomspace(0.01, 1e4, 3000)).fit(z, y)
    actual = noiseridge.train(x, y)
    assert actual.level_name == "rate"
    assert actual.targets[0].penalty.alpha == pytest.approx(reference.alpha_, rel=0.01)
    assert actual.metrics[0].cross_validation.deviance == pytest.approx(
        -reference.best_score_, 1e-5
    )


@pytest.mark.parametrize(
    ("x", "y", "options", "expected"),
    [
        (X, LABELS, {}, ("binomial", "lambda")),
        (X, np.abs(Y).round(), {"family": "poisson"}, ("poisson", "lambda")),
        (sparse.csr_array(X), LABELS, {}, ("binomial", "rate")),
        (X, Y, {"cv": {"folds": 3}}, ("gaussian", "rate")),
        (X, Y, {"penalty": {"lambda": 0}}, ("gaussian", None)),
        (X, Y, {"noise": {"kind": "dropout", "rate": 0.1}}, ("gaussian", None)),
        (X, Y, {"noise": {"kind": "empirical", "samples": X[:2]}}, ("gaussian", "lambda")),
        (np.c_[X, X[:, 0] > X[0, 0]], Y, {}, ("gaussian", "lambda")),
        (np.c_[X, X[:, 0] > X[0, 0]], Y, {"cv": {"folds": 3}}, ("gaussian", "lambda")),
        (np.c_[X, X[:, 0] > X[0, 0]], Y, {"scaling": "standardize"}, ("gaussian", "rate")),
        (X, IS_HIGH, {}, ("binomial", "lambda")),
        (X, IS_HIGH, {"family": "gaussian"}, ("gaussian", "rate")),
        (X, np.c_[IS_HIGH, 1 - IS_HIGH], {}, ("binomial", "lambda")),
        (X, np.c_[IS_HIGH, Y], {}, ("gaussian", "rate")),
        (X, np.ones(60), {}, ("gaussian", "rate")),
        (X, np.r_[IS_HIGH[1:], 0.5], {"holdout": np.arange(60) == 59}, ("gaussian", "rate")),
    ],
)
def test_default_family_and_tuning_follow_the_data(x, y, options, expected):
    actual = noiseridge.train(x, y, **options)
    assert (actual.model.family, actual.level_name) == expected


def test_target_is_binary_only_if_every_block_is():
    x = np.random.default_rng(0).normal(size=(30_000, 100))
    y = np.r_[x[1:, 0] > 0, 2.0]
    assert noiseridge.train(x, y, penalty={"alpha": 1}).model.family == "gaussian"


def test_summary_of_a_zero_one_target_is_a_regression():
    summary = noiseridge.summary(X, IS_HIGH).summary
    assert noiseridge.train(summaries=[summary]).model.family == "gaussian"


@pytest.mark.parametrize("options", [{}, {"tune": "ridge"}, {"penalty": {"alpha": 1}}])
def test_model_without_intercept_is_never_centered_by_default(options):
    assert noiseridge.train(X, Y, intercept=False, **options).model.intercepts == [0]


def test_fixed_noise_notes_that_classes_are_fitted_one_against_the_rest():
    labels = np.array(list("abc"))[np.argsort(np.argsort(Y)) // 20]
    noise = {"kind": "additive", "sigma": 0.1}
    assert "one_vs_rest" in get_note_codes(post_json("train", X, labels, noise=noise))
    assert "one_vs_rest" not in get_note_codes(post_json("train", X, LABELS, noise=noise))


def test_text_target_needs_no_family_over_http():
    content = pd.DataFrame(X).add_prefix("x").assign(y=LABELS).to_csv(index=False).encode()
    for response in (post_json("train", X, LABELS), post_file("train", content, target="y")):
        assert response["model"]["labels"] == ["high", "low"]
    assert assert_rejected("train", X, LABELS, family="gaussian").code == "target_outside_family"


def test_positive_label_selects_a_class_of_a_zero_one_target():
    y = (LABELS == "high").astype(int)
    default, flipped = (
        noiseridge.train(X, y, family="binomial", penalty={"alpha": 1}, positive_label=label).model
        for label in (None, "0")
    )
    assert flipped.labels == ["1", "0"]
    assert_close(flipped.coefficients, -np.array(default.coefficients), 1e-6)


@pytest.mark.parametrize(("row_count", "groups"), [(1, None), (2, None), (9, [0] * 9)])
def test_too_few_rows_to_cross_validate_give_alpha_one(row_count, groups):
    x, y = X[:row_count], Y[:row_count]
    actual = call_library("train", x, y, groups=groups)
    assert "not_tuned" in get_note_codes(actual)
    scaler = StandardScaler().fit(x)
    expected = Ridge(1).fit(scaler.transform(x), y).coef_ / scaler.scale_
    assert_close(actual["model"]["coefficients"][0], expected)


def test_edge_note_is_only_for_requested_levels():
    exact_y = X @ [1, 2, 3, 4]
    assert "best_at_edge" not in get_note_codes(call_library("train", X, exact_y))
    requested = call_library("train", X, exact_y, tune="ridge", levels=[1, 2])
    assert "best_at_edge" in get_note_codes(requested)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("features", [["department", "gender"], ["department"]])
def test_frequency_table_is_not_shrunk_to_a_constant(family, features):
    table = ADMISSIONS.assign(admitted=(ADMISSIONS.admitted == "yes").astype(int))
    model = noiseridge.train(
        table, target="admitted", features=features, weights="count", family=family
    ).model
    predictions = noiseridge.predict(table.iloc[[0, -4]], model=model).predictions
    np.testing.assert_allclose(predictions[:, 0], [601 / 933, 46 / 714], atol=0.01)


def test_ridge_is_tuned_under_a_fixed_noise():
    sigmas, levels = np.array([0.1, 0.5, 0, 1]), [0, 0.01, 1]
    options = {
        "noise": {"kind": "additive", "sigma": sigmas.tolist(), "units": "scaled"},
        "levels": levels,
    }
    path = noiseridge.path(Z, Y, kind="ridge", **options)
    trained = noiseridge.train(Z, Y, tune="ridge", **options)
    design = np.column_stack([np.ones(60), Z])
    for index, level in enumerate(levels):
        penalty = 60 * np.diag([0, *(sigmas**2 + level)])
        solver = np.linalg.solve(design.T @ design + penalty, design.T)
        hat = design @ solver
        assert_close(path.coefficients[index], (solver @ Y)[1:])
        assert_close(path.df[index], np.trace(hat) - 1)
        assert_close(path.loo_mse[index], np.mean(((Y - hat @ Y) / (1 - np.diag(hat))) ** 2))
    assert_close(trained.targets[0].validation.errors, path.loo_mse)
    assert_close(trained.model.coefficients[0], path.best.fit.coefficients)
    assert_close(path.best.fit.df, path.df[levels.index(path.best.level)])
    assert_close(path.best.penalty.diagonal, sigmas**2 + path.best.level)
    assert path.best.noise is None
    assert "kind" in assert_rejected("path", Z, Y, kind="dropout", **options).options
    assert "tune" in assert_rejected("train", Z, Y, tune="dropout", **options).options


def test_regression_metrics_match_direct_computation():
    y, weights, is_held_out = np.column_stack([Y, Y**2]), np.linspace(1, 3, 60), np.arange(60) > 44
    actual = noiseridge.train(
        X, y, weights=weights, holdout=is_held_out, tune="ridge", levels=[0.01, 1]
    )
    squared_errors = (noiseridge.predict(X, model=actual.model).predictions - y) ** 2
    holdout_errors = np.average(squared_errors, axis=0, weights=weights * is_held_out)
    variances = np.diag(np.cov(y.T, aweights=weights * ~is_held_out, ddof=0))
    for index, metrics in enumerate(actual.metrics):
        assert metrics.name == f"y{index + 1}"
        assert_close(metrics.holdout.rmse, np.sqrt(holdout_errors[index]))
        assert_close(metrics.baseline.deviance, variances[index])
        assert metrics.cross_validation.deviance == actual.targets[index].validation.errors.min()
        assert metrics.holdout.log_loss is metrics.holdout.accuracy is None
    (untuned,) = noiseridge.train(X, Y, penalty={"alpha": 1}).metrics
    assert untuned.cross_validation is untuned.holdout is None


def test_command_names_each_metric(tmp_path, capsys):
    frame = pd.DataFrame(X).add_prefix("x")
    arguments = ["train", str(tmp_path / "data.csv"), "--target", "y", "-o", str(tmp_path / "m")]
    frame.assign(y=Y).to_csv(tmp_path / "data.csv", index=False)
    main(arguments)
    assert f"Intercept-only baseline: RMSE {Y.std():.5g}." in capsys.readouterr().out
    frame.assign(y=LABELS).to_csv(tmp_path / "data.csv", index=False)
    main(arguments)
    assert "baseline: log loss 0.6931, accuracy 50.0%, AUC 0.500." in capsys.readouterr().out


def test_missing_cross_validation_score_has_a_note():
    actual = noiseridge.train([[1.0], [2.0], [4.0]], [1.0, 3.0, 2.0], weights=[1e-50, 1, 1e50])

    assert actual.metrics[0].cross_validation is None
    assert "levels_unscored" in {note.code for note in actual.notes}
