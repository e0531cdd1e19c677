"""Tests of softmax models and of tuned iterative fits, against scikit-learn and real refits."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss

import noiseridge
from tests.reference import assert_close, make_noise
from tests.service import assert_rejected

IRIS_X, IRIS_Y = load_iris(return_X_y=True)


def make_classes(row_count, feature_count, class_count, seed=0):
    """Return features of which half are 0, and labels sampled from a softmax model."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, feature_count)) * (rng.random((row_count, feature_count)) < 0.5)
    logits = 3 * x @ rng.normal(size=(feature_count, class_count)) / np.sqrt(feature_count)
    return x, np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)


def fit_reference(x, y, alpha, weights=None, **options):
    reference = LogisticRegression(alpha=alpha, tol=1e-12, solver="newton-cholesky", **options)
    return reference.fit(x, y, weights)


def predict_out_of_fold(x, y, groups, level):
    """Return each group's probabilities under a reference fit to the others, at lambda `level`."""
    probabilities = np.empty((len(y), y.max() + 1))
    for is_scored in (groups == group for group in np.unique(groups)):
        reference = fit_reference(x[~is_scored], y[~is_scored], (~is_scored).sum() * level)
        probabilities[is_scored] = reference.predict_proba(x[is_scored])
    return probabilities


def train_classifier(x, y, **options):
    return noiseridge.train(x, y, family="binomial", **options)


def predict_probabilities(x, response):
    return noiseridge.predict(x, model=response.model).predictions


@pytest.mark.parametrize("to_matrix", [np.array, sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("feature_count", [4, 50], ids=["factorized", "conjugate gradients"])
def test_weighted_softmax_matches_scikit_learn(to_matrix, intercept, feature_count):
    x, y = make_classes(200, feature_count, 4)
    x, weights = x * np.geomspace(0.1, 100, feature_count), np.linspace(0.2, 1.8, 200)
    options = {"penalty": {"alpha": 0.5}, "scaling": "none", "intercept": intercept}
    actual = train_classifier(to_matrix(x), y, weights=weights, **options)
    reference = fit_reference(x, y, 0.5, weights, fit_intercept=intercept)
    assert_close(actual.model.coefficients, reference.coef_, 1e-7)
    assert_close(predict_probabilities(x, actual), reference.predict_proba(x), 1e-7)


def test_unpenalized_softmax_splits_duplicate_columns_equally():
    x, y = make_classes(300, 3, 3)
    actual = train_classifier(np.c_[x, x[:, 0]], y, penalty={"lambda": 0})
    expected = fit_reference(x, y, 0).coef_[:, [0, 1, 2, 0]] * [0.5, 1, 1, 0.5]
    assert_close(actual.model.coefficients, expected - expected.mean(axis=0), 1e-7)


@pytest.mark.parametrize("to_matrix", [np.array, sparse.csr_array])
def test_unpenalized_softmax_is_rejected_if_one_class_is_separable(to_matrix):
    options = {"family": "binomial", "penalty": {"lambda": 0}}
    assert assert_rejected("train", to_matrix(IRIS_X), IRIS_Y, **options).code == "no_model"


@pytest.mark.parametrize("feature_count", [4, 50])
def test_softmax_has_zero_gradient_with_an_outlier(feature_count):
    x, y = make_classes(200, feature_count, 4)
    x[7, 1] = 999_999
    model = train_classifier(x, y, penalty={"alpha": 1}, scaling="none").model
    residuals = softmax(x @ model.coefficients.T + model.intercepts, axis=1) - np.eye(4)[y]
    assert_close(-residuals.T @ x, model.coefficients, 1e-4)


@pytest.mark.parametrize("feature_count", [4, 50])
def test_softmax_scores_and_metrics_match_refits(feature_count):
    x, y = make_classes(240, feature_count, 4)
    groups = np.arange(240) % 3
    actual = train_classifier(x, y, groups=groups, scaling="none")
    expected = [
        2 * log_loss(y, predict_out_of_fold(x, y, groups, level)) for level in actual.levels
    ]
    for target in actual.targets:
        np.testing.assert_allclose(target.validation.errors, expected, rtol=0.005)
    (metrics,) = actual.metrics
    probabilities = predict_out_of_fold(x, y, groups, actual.targets[0].level)
    assert metrics.cross_validation.log_loss == pytest.approx(min(expected) / 2, rel=0.005)
    accuracy = np.mean(probabilities.argmax(axis=1) == y)
    assert metrics.cross_validation.accuracy == pytest.approx(accuracy, abs=0.01)
    proportions = np.bincount(y) / 240
    assert metrics.baseline.log_loss == pytest.approx(log_loss(y, np.tile(proportions, (240, 1))))
    assert metrics.baseline.accuracy == pytest.approx(proportions.max())


@pytest.mark.parametrize("class_count", [2, 3])
def test_scores_match_refits_on_a_fine_grid_whose_fits_reuse_the_hessian(class_count):
    x, y = make_classes(240, 6, class_count)
    groups, levels = np.arange(240) % 3, np.geomspace(1e-7, 10, 40).tolist()
    actual = train_classifier(x, y, groups=groups, scaling="none", tune="ridge", levels=levels)
    expected = [2 * log_loss(y, predict_out_of_fold(x, y, groups, level)) for level in levels]
    np.testing.assert_allclose(actual.targets[0].validation.errors, expected, rtol=0.005)


def test_class_absent_from_training_rows_is_not_in_the_standard_error():
    groups = np.arange(150) % 3
    options = {"tune": "ridge", "levels": [0.01], "scaling": "none"}
    x, y = np.vstack([IRIS_X, IRIS_X[:1]]), np.r_[IRIS_Y, 7]
    validation = train_classifier(x, y, groups=np.r_[groups, 0], **options).targets[0].validation
    fold_means = []
    for group in range(3):
        is_training, is_scored = np.r_[groups, 0] != group, groups == group
        reference = fit_reference(x[is_training], y[is_training], 0.01 * is_training.sum())
        probabilities = reference.predict_proba(IRIS_X[is_scored])
        fold_means.append(-2 * np.log(probabilities[np.arange(50), IRIS_Y[is_scored]]).mean())
    assert_close(validation.errors, [(50 * sum(fold_means) - 2 * np.log(0.5 / 101)) / 151], 0.005)
    assert_close(validation.standard_errors, [np.std(fold_means, ddof=1) / np.sqrt(3)], 0.05)


def test_no_noise_with_softmax_is_a_candidate_among_requested_levels():
    actual = train_classifier(IRIS_X, IRIS_Y, tune="dropout", levels=[0.2, 0.5])
    expected = train_classifier(IRIS_X, IRIS_Y, tune="ridge")
    assert actual.levels.tolist() == [0.2, 0.5, 0] and actual.targets[0].level == 0
    assert actual.model.link == "softmax"
    assert_close(actual.model.coefficients, expected.model.coefficients)
    assert "best_at_edge" not in [note.code for note in actual.notes]


def test_selected_dropout_and_ridge_have_the_score_of_their_refits():
    """Rows have enough nonzeros for the normal approximation to screen the levels."""
    rng = np.random.default_rng(0)
    y, groups = np.arange(180) % 2, np.arange(180) % 3
    word_rates = 0.1 * np.exp(0.3 * np.outer(2 * y - 1, rng.normal(size=400)))
    x = sparse.csr_array(0.01 * rng.poisson(word_rates * rng.lognormal(size=(180, 1))))
    actual = train_classifier(x, y, groups=groups, tune="dropout")
    (target,) = actual.targets
    assert target.level > 0 and target.penalty.alpha < 0.01
    options = {
        "noise": make_noise("dropout", target.level),
        "penalty": {"lambda": target.penalty.alpha / 180},
    }
    refits = [train_classifier(x, y, holdout=groups == group, **options) for group in range(3)]
    expected = np.mean([refit.metrics[0].holdout.deviance for refit in refits])
    assert actual.metrics[0].cross_validation.deviance == pytest.approx(expected, rel=0.005)
    assert_close(
        actual.model.coefficients, train_classifier(x, y, **options).model.coefficients, 1e-6
    )


def test_ridge_is_tuned_under_a_fixed_noise():
    x, y = make_classes(120, 4, 2)
    groups, levels = np.arange(120) % 3, [0.3, 0.003]
    options = {"noise": make_noise("dropout", 0.3)}
    actual = train_classifier(x, y, groups=groups, tune="ridge", levels=levels, **options)

    def score_refit(level, group):
        refit = train_classifier(
            x, y, holdout=groups == group, penalty={"lambda": level}, **options
        )
        return refit.targets[0].holdout_deviance

    expected = [np.mean([score_refit(level, group) for group in range(3)]) for level in levels]
    np.testing.assert_allclose(actual.targets[0].validation.errors, expected, rtol=0.005)
    assert "best_at_edge" in [note.code for note in actual.notes]


def test_default_grid_extends_for_each_target():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 3))
    x[:, 1] = x[:, 0] + 0.001 * x[:, 1]
    y = 1.0 * rng.poisson(np.exp(np.c_[3 + 500 * (x[:, 1] - x[:, 0]), 1 + x[:, 2] / 5]))
    actual = noiseridge.train(x, y, family="poisson")
    assert_close(actual.model.coefficients[0, :2], [-500, 500], 0.1)
    assert "best_at_edge" not in [note.code for note in actual.notes]
    for index, target in enumerate(actual.targets):
        alone = noiseridge.train(x, y[:, index], family="poisson")
        assert target.level == alone.targets[0].level


def test_default_alpha_counts_exposure():
    rng = np.random.default_rng(0)
    x, exposure = rng.normal(size=(30, 2)), rng.integers(50, 500, 30)
    rates = rng.poisson(exposure * expit(x[:, 0])) / exposure
    options = {"family": "poisson", "noise": make_noise("additive", 1e-6), "scaling": "none"}
    actual = noiseridge.train(x, rates, weights=exposure, **options)
    reference = PoissonRegressor(alpha=1 / exposure.sum(), tol=1e-12, solver="newton-cholesky")
    assert_close(actual.model.coefficients[0], reference.fit(x, rates, exposure).coef_, 1e-7)


def test_final_fit_converges_if_an_outlier_makes_the_fold_models_a_bad_start():
    x = np.array([[1e8, 0.72, 0.1], [0.48, 0.11, -0.27], [0.77, 1.08, 0.27]])
    y, weights = np.array(["a", "b", "a"]), np.array([1.05, 1.39, 1.74])

    actual = noiseridge.train(x, y, weights=weights, tune="additive")

    selected = actual.targets[0]
    expected = noiseridge.train(
        x,
        y,
        weights=weights,
        noise={"kind": "additive", "sigma": selected.level, "units": "scaled"},
        penalty={"lambda": selected.penalty.lambda_},
    )
    np.testing.assert_allclose(actual.model.coefficients, expected.model.coefficients, rtol=1e-6)
