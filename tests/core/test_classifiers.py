"""Tests of trained GLMs and sparse models against scikit-learn and enumeration."""

import tracemalloc
from itertools import product

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.datasets import dump_svmlight_file, load_iris, load_wine
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import log_loss

import noiseridge
from tests.reference import assert_close, make_noise
from tests.service import (
    assert_problem,
    assert_rejected,
    call_library,
    post_file,
    post_json,
    send_file,
    send_json,
    to_sparse_fields,
)
from tests.tables.sheets import write_to_bytes

RNG = np.random.default_rng(0)
X = RNG.exponential(size=(150, 5)) * (RNG.random((150, 5)) < 0.5)
Y = 1.0 * (RNG.random(150) < expit(X @ [2, -1.5, 1, 0, -1]))
MASKS = np.array(list(product([0, 1], repeat=5)))


def make_logistic_regression(alpha):
    return LogisticRegression(alpha=alpha, tol=1e-12, solver="newton-cholesky")


def fit_all_masks(x, y, rate, alpha):
    """Return the scikit-learn fit to all dropout masks, weighted by their probabilities."""
    probabilities = np.where(MASKS, 1 - rate, rate).prod(axis=1).repeat(len(x))
    return make_logistic_regression(alpha).fit(
        (MASKS[:, None] * x / (1 - rate)).reshape(-1, 5), np.tile(y, 32), probabilities
    )


def assert_same_parameters(model, reference, tolerance=1e-7):
    expected = np.column_stack([reference.intercept_, np.atleast_2d(reference.coef_)])
    assert_close(np.column_stack([model.intercepts, model.coefficients]), expected, tolerance)


@pytest.mark.parametrize("to_matrix", [np.array, sparse.csr_array, sparse.coo_matrix])
@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_with_the_default_penalty_is_exact_dense_or_sparse(to_matrix, rate):
    actual = noiseridge.train(
        to_matrix(X), Y, family="binomial", noise=make_noise("dropout", rate), scaling="none"
    )
    assert_same_parameters(actual.model, fit_all_masks(X, Y, rate, alpha=1))


@pytest.mark.parametrize("to_matrix", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("tune", "levels"), [("dropout", [0.6, 0.05, 0.9]), ("ridge", [1e-4, 0.3, 0.01])]
)
def test_cross_validation_scores_match_explicit_refits(to_matrix, tune, levels):
    groups = np.arange(150) % 3

    def compute_deviance(level):
        probabilities = np.empty(150)
        for is_held_out in (groups == group for group in range(3)):
            rate, strength = (level, 1 / 150) if tune == "dropout" else (0, level)
            reference = fit_all_masks(X[~is_held_out], Y[~is_held_out], rate, 100 * strength)
            probabilities[is_held_out] = reference.predict_proba(X[is_held_out])[:, 1]
        return 2 * log_loss(Y, probabilities)

    options = {"tune": tune, "levels": levels, "penalty": {"alpha": 1 if tune == "dropout" else 0}}
    actual = noiseridge.train(
        to_matrix(X), Y, groups=groups, family="binomial", scaling="none", **options
    )
    expected = list(map(compute_deviance, levels))
    np.testing.assert_allclose(actual.targets[0].validation.errors, expected, rtol=0.005)
    assert actual.targets[0].level == levels[np.argmin(expected)]


@pytest.mark.parametrize(
    ("tune", "to_level"), [("additive", np.sqrt), ("dropout", lambda s: s / (1 + s))]
)
def test_scores_are_within_one_percent_for_nearly_separable_classes(tune, to_level):
    x, species = load_iris(return_X_y=True)
    y, groups = 1.0 * (species == 0), np.arange(150) % 3
    levels = to_level(np.geomspace(0.01, 19, 12)).tolist()
    options = {"family": "binomial", "penalty": {"lambda": 1 / 150}, "scaling": "standardize"}
    actual = noiseridge.train(x, y, groups=groups, tune=tune, levels=levels, **options)

    def score_refit(level, fold):
        noise = make_noise(tune, level)
        trained = noiseridge.train(x, y, holdout=groups == fold, noise=noise, **options)
        return trained.targets[0].holdout_deviance

    expected = [np.mean([score_refit(level, fold) for fold in range(3)]) for level in levels]
    np.testing.assert_allclose(actual.targets[0].validation.errors, expected, rtol=0.01)


def test_fit_has_zero_gradient_for_rows_with_many_nonzeros():
    """Rows have too many nonzeros to enumerate masks, so the mean sampled gradient is tested."""
    rng = np.random.default_rng(1)
    x = sparse.random_array((60, 900), density=0.3, rng=rng, format="csr")
    y = np.arange(60) % 2
    model = noiseridge.train(x, y, family="binomial", noise=make_noise("dropout", 0.5)).model
    (b,), dense, gradients = model.coefficients, x.toarray(), []
    for _ in range(1500):
        noisy = 2 * dense * (rng.random(dense.shape) < 0.5)
        gradients.append((expit(model.intercepts[0] + noisy @ b) - y) @ noisy + b)
    scores = np.mean(gradients, axis=0) / np.std(gradients, axis=0) * np.sqrt(1500)
    assert 0.85 < scores.std() < 1.2


def test_multiclass_fit_under_noise_is_one_vs_rest():
    x, y = load_wine(return_X_y=True)
    x, y, is_held_out = x[:, :5] / x[:, :5].std(0), 10 - 4 * y, np.arange(178) % 4 == 0
    options = {"family": "binomial", "noise": make_noise("dropout", 0.1), "scaling": "none"}
    actual = noiseridge.train(x, y, holdout=is_held_out, **options)
    labels = np.array([2, 6, 10])
    references = [
        fit_all_masks(x[~is_held_out], y[~is_held_out] == label, 0.1, 1) for label in labels
    ]
    expected = np.column_stack([reference.predict_proba(x)[:, 1] for reference in references])
    expected /= expected.sum(axis=1, keepdims=True)
    predicted = noiseridge.predict(x, model=actual.model)
    assert predicted.names == ["2", "6", "10"]
    assert_close(predicted.predictions, expected, 1e-7)
    assert predicted.labels == list(labels[expected.argmax(axis=1)].astype(str))
    assert actual.holdout_accuracy == np.mean((labels[expected.argmax(axis=1)] == y)[is_held_out])
    expected_deviance = 2 * log_loss(y[is_held_out], expected[is_held_out])
    assert_close(
        [target.holdout_deviance for target in actual.targets], [expected_deviance] * 3, 1e-7
    )


def test_default_penalty_fits_separable_data_with_singleton_class():
    x, y = np.arange(24.0)[:, None] * [1, 1e6], ["low"] * 12 + ["high"] * 11 + ["top"]
    for options in ({}, {"tune": "dropout"}, {"tune": "ridge"}, {"scaling": "none"}):
        model = noiseridge.train(x, y, family="binomial", **options).model
        assert noiseridge.predict(x[[0, 17]], model=model).labels == ["low", "high"]
    assert (
        assert_rejected("train", x, y, family="binomial", penalty={"alpha": 0}).code == "no_model"
    )


@pytest.mark.parametrize("to_matrix", [np.array, sparse.csr_array])
def test_poisson_rate_model_matches_scikit_learn(to_matrix):
    exposure = np.linspace(0.5, 1.5, 150)
    rates = np.random.default_rng(0).poisson(exposure * np.exp(X[:, 0] / 2)) / exposure
    model = noiseridge.train(
        to_matrix(X),
        rates,
        weights=exposure,
        family="poisson",
        scaling="none",
        penalty={"alpha": 1},
    ).model
    reference = PoissonRegressor(alpha=1 / 150, tol=1e-12, solver="newton-cholesky").fit(
        X, rates, exposure
    )
    assert_same_parameters(model, reference)
    assert_close(noiseridge.predict(X, model=model).predictions[:, 0], reference.predict(X), 1e-7)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_sparse_squared_error_equals_dense(unit):
    y = unit * (X @ [1, 2, 0, 0, -1] + np.sin(np.arange(150)) + 40)
    options = {"tune": "dropout", "levels": [0.01, 0.3], "cv": {"folds": 4}, "scaling": "none"}
    actual, dense = (
        noiseridge.train(x, y, penalty={"alpha": 0}, **options) for x in (sparse.csr_array(X), X)
    )
    assert_close(actual.model.coefficients, dense.model.coefficients, 1e-7)
    np.testing.assert_allclose(
        actual.targets[0].validation.errors, dense.targets[0].validation.errors, rtol=0.01
    )


def test_sparse_memory_scales_with_nonzero_count():
    x = sparse.random_array(
        (3000, 400_000), density=5e-5, rng=np.random.default_rng(0), format="csr"
    )
    y = np.sin(np.arange(3000))
    tracemalloc.start()
    linear = noiseridge.train(x, y, penalty={"alpha": 1}).model
    model = noiseridge.train(x, y > 0, family="binomial", noise=make_noise("dropout", 0.5)).model
    assert noiseridge.predict(x, model=model).predictions.shape == (3000, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 250e6
    assert_same_parameters(linear, Ridge(1, solver="lsqr", tol=1e-13).fit(x, y), 1e-6)


@pytest.mark.parametrize("is_zero_based", [False, True])
def test_json_and_svmlight_give_the_same_model_and_predictions(is_zero_based):
    options = {"family": "binomial", "noise": make_noise("dropout", 0.3)}
    text = write_to_bytes(
        lambda file: dump_svmlight_file(
            X, 2 * Y - 1, file, zero_based=is_zero_based, comment="A note", query_id=[1] * 150
        )
    )
    json_model = post_json(
        "train", y=Y, data={"sparse": to_sparse_fields(sparse.csr_array(X))}, **options
    )["model"]
    model = post_file("train", text, **options)["model"]
    assert model["labels"] == ["-1", "1"]
    assert_close(model["coefficients"], json_model["coefficients"], 1e-7)
    actual = post_file("predict", text + b"1 77:3\n", model=model)
    assert_close(
        actual["predictions"][:-1], post_json("predict", X, model=json_model)["predictions"], 1e-7
    )
    assert actual["notes"][-1]["code"] == "unseen_features"
    if is_zero_based:
        with_first_index = post_file("predict", text, model=json_model, first_index=0)
        assert_close(with_first_index["predictions"], actual["predictions"][:-1], 1e-7)


def test_ridge_standardizes_sparse_rows_and_train_rejects_scaling():
    options = {"penalty": {"alpha": 1}, "scaling": "standardize"}
    assert call_library("ridge", sparse.csr_array(X), Y, **options) == call_library(
        "ridge", X, Y, **options
    )
    assert assert_rejected("train", sparse.csr_array(X), Y, **options).pointer == "/scaling"


@pytest.mark.parametrize(
    ("invalid_fields", "json_path"),
    [
        ({"indices": [0, 3, 1]}, "indices/1"),
        ({"indices": [0, 0.5, 1]}, "indices/1"),
        ({"indices": [2, 2, 1]}, "indices"),
        ({"indptr": [1, 2, 3]}, "indptr/0"),
        ({"indptr": [0, 4, 3]}, "indptr/2"),
        ({"indptr": []}, "indptr"),
        ({"values": [1]}, "values"),
    ],
    ids=str,
)
def test_malformed_sparse_matrix_is_rejected_with_pointer(invalid_fields, json_path):
    matrix = {"columns": 3, "indptr": [0, 2, 3], "indices": [0, 2, 1], "values": [1, 2, 3]}
    actual = assert_problem(send_json("train", y=[0, 1], data={"sparse": matrix | invalid_fields}))
    assert actual["errors"][0]["pointer"] == f"/data/sparse/{json_path}"


@pytest.mark.parametrize(
    "invalid_line", ["1 2:x", "1 2:1 2:3", "1,2 3:1", "1 -2:1", "1 4:1e999", "1 5"]
)
def test_malformed_svmlight_line_is_rejected_with_line_number(invalid_line):
    actual = assert_problem(send_file("train", f"# note\n0 1:2\n\n{invalid_line}\n1 2:1\n"))
    assert (actual["code"], actual["errors"][0]["line"]) == ("malformed_line", 4)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_default_penalty_does_not_overshrink_small_rates(family):
    rng = np.random.default_rng(0)
    x, exposure = rng.normal(size=(300, 1)), np.full(300, 2e6)
    rates = rng.poisson(exposure * 1e-5 * np.exp(x[:, 0] / 2)) / exposure
    for options in ({}, {"tune": "dropout"}):
        actual = noiseridge.train(x, rates, weights=exposure, family=family, **options)
        assert actual.model.coefficients[0, 0] == pytest.approx(0.5, abs=0.04)
    assert np.isfinite(actual.targets[0].validation.errors).all()


@pytest.mark.parametrize("case", ["outlier", "large counts"])
def test_scores_match_exact_refits_where_loose_tolerance_fails(case):
    rng, groups = np.random.default_rng(1), np.arange(200) % 4
    x = rng.normal(size=(200, 3))
    family, y = "poisson", 1.0 * rng.poisson(1e6 * np.exp(x[:, 0] / 2))
    if case == "outlier":
        family, y = "binomial", 1.0 * (rng.random(200) < expit(2 * x[:, 0]))
        x[5, 1], y[5] = 999_999, 1
    options = {"family": family, "scaling": "none", "penalty": {"lambda": 0.005}}
    levels = [1e-9, 0.05, 0.6]
    actual = noiseridge.train(x, y, groups=groups, tune="dropout", levels=levels, **options)

    def score_refit(rate, fold):
        trained = noiseridge.train(
            x, y, holdout=groups == fold, noise=make_noise("dropout", rate), **options
        )
        return trained.targets[0].holdout_deviance

    expected = [np.mean([score_refit(rate, fold) for fold in range(4)]) for rate in levels]
    np.testing.assert_allclose(actual.targets[0].validation.errors, expected, rtol=0.01)


def test_sparse_ridge_converges_with_two_outliers_in_one_row():
    rng = np.random.default_rng(0)
    x, y = rng.random((60, 40)) * (rng.random((60, 40)) < 0.1), rng.normal(size=60)
    x[9, [3, 20]] = 999_999_999
    actual, expected = (
        noiseridge.train(rows, y, penalty={"alpha": 1}, scaling="none").model.coefficients
        for rows in (sparse.csr_array(x), x)
    )
    assert_close(actual, expected, 1e-5)


@pytest.mark.parametrize("sentinel", [999, -9999])
def test_poisson_scores_are_finite_with_row_of_sentinel_values(sentinel):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(300, 40))
        y = rng.poisson(np.exp(4 + 0.4 * x[:, :8].sum(axis=1)))
        x[5], y[5] = sentinel, 0
        actual = noiseridge.train(
            x, y, family="poisson", tune="multiplicative", levels=[0.1, 0.3, 1]
        )
        assert np.isfinite(actual.targets[0].validation.errors).all()


def test_wide_unpenalized_sparse_fit_has_note_and_score_independent_of_grid():
    rng = np.random.default_rng(0)
    x = sparse.csr_array(rng.poisson(0.1, (30, 120)) * rng.lognormal(size=120))
    y, options = rng.normal(size=30), {"tune": "additive", "groups": np.arange(30) % 3}
    single_level, two_levels = (
        noiseridge.train(x, y, levels=levels, penalty={"alpha": 0}, **options)
        for levels in ([0], [0, 0.1])
    )
    assert (
        two_levels.targets[0].validation.errors[0] == single_level.targets[0].validation.errors[0]
    )
    assert "dependent_features" in [note.code for note in single_level.notes]
