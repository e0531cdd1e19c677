"""The defaults of `train` for features that cannot be centered: sparse, or with no intercept."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.linear_model import LinearRegression, LogisticRegression

import noiseridge


def test_model_without_intercept_passes_through_the_origin():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 3)) + 5
    y = x @ [20, -3, 1] + rng.normal(size=100)

    actual = noiseridge.train(x, y, intercept=False)

    expected = LinearRegression(fit_intercept=False).fit(x, y)
    assert actual.model.intercepts[0] == 0
    np.testing.assert_allclose(actual.model.coefficients[0], expected.coef_, atol=0.05)
    assert actual.notes == []


def test_classifier_without_intercept_passes_through_the_origin():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(300, 2)) + 2
    y = x @ [1.5, -0.5] + rng.logistic(size=300) > 0

    model = noiseridge.train(x, y, intercept=False).model

    expected = LogisticRegression(alpha=0, fit_intercept=False).fit(x, y)
    assert model.intercepts[0] == 0
    np.testing.assert_allclose(model.coefficients[0], expected.coef_[0], atol=0.3)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("is_sparse", [True, False])
def test_default_fit_does_not_depend_on_the_units_of_unscaled_features(family, is_sparse):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(400, 100)) * (rng.random((400, 100)) < 0.2)
    y = 3 * x[:, :10].sum(axis=1) + rng.normal(size=400)
    y = y > 0 if family == "binomial" else y
    units = np.where(np.arange(100) < 10, 1, 1e6)
    convert = scipy.sparse.csr_array if is_sparse else np.asarray
    options = {"family": family, "intercept": is_sparse, "holdout": np.arange(400) >= 300}

    expected = noiseridge.train(convert(x), y, **options)
    actual = noiseridge.train(convert(x * units), y, **options)

    assert actual.metrics[0].holdout.deviance == pytest.approx(
        expected.metrics[0].holdout.deviance, rel=0.1
    )
    predictions = noiseridge.predict(convert(x * units), model=actual.model).predictions
    expected_predictions = noiseridge.predict(convert(x), model=expected.model).predictions
    assert np.abs(predictions - expected_predictions).mean() < 0.1 * expected_predictions.std()


def test_reported_penalty_reproduces_the_fit_to_features_in_different_units():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(60, 20)) * (rng.random((60, 20)) < 0.5)
    y = x[:, 0] + rng.normal(size=60)
    x[:, :2] *= 1e5

    actual = noiseridge.train(scipy.sparse.csr_array(x), y)

    penalty, centered = actual.targets[0].penalty, x - x.mean(axis=0)
    expected = np.linalg.solve(
        centered.T @ centered + 60 * np.diag(penalty.diagonal), centered.T @ y
    )
    assert penalty.lambda_ is None
    np.testing.assert_allclose(actual.model.coefficients[0], expected, rtol=1e-6)
