"""Tests that a few extreme feature values do not decide the level that `train` selects."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge, RidgeCV
from sklearn.metrics import log_loss, mean_poisson_deviance
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import noiseridge

X, Y = load_diabetes(return_X_y=True, scaled=False)
X_TRAIN, Y_TRAIN, X_TEST, Y_TEST = X[:300], Y[:300], X[300:], Y[300:]
MISTYPED_X = X_TRAIN.copy()
MISTYPED_X[270, 2] = 9999


def compute_test_error(model, x=X_TEST):
    return np.mean((noiseridge.predict(x, model=model).predictions[:, 0] - Y_TEST) ** 2)


def compute_reference_error(x):
    pipeline = make_pipeline(StandardScaler(), RidgeCV(np.geomspace(1e-3, 1e6, 50)))
    return np.mean((pipeline.fit(x, Y_TRAIN).predict(X_TEST) - Y_TEST) ** 2)


def get_ignored_columns(response):
    return [name for n in response.notes if n.code == "outliers_ignored" for name in n.columns]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tune": "ridge"},
        {"cv": {"folds": 5}},
        {"cv": {"method": "forward"}},
        {"groups": np.arange(300) % 20},
        {"weights": np.random.default_rng(0).uniform(0.5, 2, 300)},
    ],
)
def test_one_mistyped_value_does_not_select_full_shrinkage(options):
    actual = noiseridge.train(MISTYPED_X, Y_TRAIN, **options)
    assert compute_test_error(actual.model) < 1.05 * compute_reference_error(MISTYPED_X)
    assert get_ignored_columns(actual) == [actual.model.feature_names[2]]


@pytest.mark.parametrize("options", [{}, {"tune": "dropout"}, {"groups": np.arange(300) % 20}])
@pytest.mark.parametrize("thresholds", [[140], [100, 200]], ids=["logistic", "softmax"])
def test_mistyped_value_does_not_shrink_a_classifier(thresholds, options):
    labels = np.array(list("abc"))[np.digitize(Y, thresholds)]
    x = X_TRAIN.copy()
    x[np.argmin(Y_TRAIN), 2] = 9999
    actual = noiseridge.train(x, labels[:300], **options)
    reference = make_pipeline(StandardScaler(), LogisticRegression(alpha=10)).fit(x, labels[:300])
    probabilities = noiseridge.predict(X_TEST, model=actual.model).predictions
    expected = log_loss(labels[300:], reference.predict_proba(X_TEST))
    assert log_loss(labels[300:], probabilities) < 1.05 * expected
    assert get_ignored_columns(actual) == [actual.model.feature_names[2]]
    assert actual.metrics[0].cross_validation.log_loss > 1.5 * expected


@pytest.mark.parametrize("value", [9999, 1e12])
def test_mistyped_value_does_not_shrink_a_poisson_fit(value):
    x = np.where(MISTYPED_X == 9999, value, X_TRAIN)
    actual = noiseridge.train(x, Y_TRAIN, family="poisson")
    reference = make_pipeline(StandardScaler(), PoissonRegressor()).fit(x, Y_TRAIN)
    means = noiseridge.predict(X_TEST, model=actual.model).predictions
    expected = mean_poisson_deviance(Y_TEST, reference.predict(X_TEST))
    assert mean_poisson_deviance(Y_TEST, means) < 1.05 * expected
    assert get_ignored_columns(actual) == [actual.model.feature_names[2]]
    assert expected < actual.metrics[0].cross_validation.deviance < np.inf


def test_mistyped_value_does_not_shrink_a_sparse_fit():
    actual = noiseridge.train(sparse.csr_array(MISTYPED_X), Y_TRAIN)
    assert compute_test_error(actual.model) < 1.05 * compute_reference_error(MISTYPED_X)
    assert get_ignored_columns(actual) == [actual.model.feature_names[2]]


def test_reported_score_still_includes_the_outlier():
    actual = noiseridge.train(MISTYPED_X, Y_TRAIN, tune="ridge")
    pipeline = make_pipeline(StandardScaler(), Ridge(actual.targets[0].penalty.alpha))
    predictions = cross_val_predict(pipeline, MISTYPED_X, Y_TRAIN, cv=LeaveOneOut())
    expected = np.mean((predictions - Y_TRAIN) ** 2)
    assert actual.metrics[0].cross_validation.deviance == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_given_levels_select_the_lowest_score(family):
    options = {"family": family, "tune": "ridge", "levels": [0.01, 1, 1000]}
    actual = noiseridge.train(MISTYPED_X, Y_TRAIN, **options)
    assert actual.targets[0].level == actual.levels[np.argmin(actual.targets[0].validation.errors)]
    assert not get_ignored_columns(actual)


def test_outlier_that_the_target_follows_is_not_ignored():
    x = np.random.default_rng(0).normal(size=(200, 3))
    x[5, 0] = 100
    y = x.sum(axis=1) + np.random.default_rng(1).normal(size=200)
    assert not get_ignored_columns(noiseridge.train(x, y))


def test_each_target_is_selected_as_it_is_alone():
    y = np.column_stack([Y_TRAIN, X_TRAIN[:, 2] + X_TRAIN[:, 3], X_TRAIN[:, 0]])
    expected = [noiseridge.train(MISTYPED_X, column).targets[0].level for column in y.T]
    actual = [target.level for target in noiseridge.train(MISTYPED_X, y).targets]
    assert actual == pytest.approx(expected, rel=1e-4, abs=1e-8)


@pytest.mark.parametrize("options", [{}, {"cv": {"folds": 5}}])
def test_missing_value_code_in_several_blocks_of_coded_rows(options):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(30_000, 80))).add_prefix("x")
    y = frame.x0 + frame.x1 + random.normal(size=len(frame))
    frame["shop"] = random.integers(200, size=len(frame))
    frame.loc[29_000, "x0"] = -99_999
    actual = noiseridge.train(frame, y, categorical=["shop"], **options)
    assert get_ignored_columns(actual) == ["x0"]
    assert np.ravel(actual.model.coefficients)[1] == pytest.approx(1, abs=0.05)
