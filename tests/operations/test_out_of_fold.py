"""Tests of the out-of-fold predictions of `train`, and of the scores that follow from them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import LeaveOneGroupOut, LeaveOneOut, TimeSeriesSplit

import noiseridge
from noiseridge.core.data.dataset import Dataset
from tests.reference import make_regression
from tests.service import post_json

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(90, 4)) + 1
Y = X @ RANDOM.normal(size=(4, 2)) + RANDOM.normal(size=(90, 2))
WEIGHTS, GROUPS = RANDOM.uniform(0.5, 2, 90), np.arange(90) % 3
CLASSES = np.argsort(np.argsort(Y[:, 0])) // 30
ONE_LEVEL = {"tune": "ridge", "levels": [0.1], "scaling": "none", "include_out_of_fold": True}
SPLITS = {
    "groups": ({"groups": GROUPS}, list(LeaveOneGroupOut().split(X, groups=GROUPS))),
    "forward": ({"cv": {"method": "forward", "folds": 2}}, list(TimeSeriesSplit(2).split(X))),
}


def refit_folds(make_model, x, y, splits, column_count, weights=WEIGHTS):
    """Return the out-of-fold means of `make_model`, which takes the training rows' total weight."""
    predictions = np.full((len(y), column_count), np.nan)
    for training, test in splits:
        model = make_model(weights[training].sum()).fit(x[training], y[training], weights[training])
        means = getattr(model, "predict_proba", model.predict)(x[test])
        predictions[test] = means.reshape(len(test), -1)[:, -column_count:]
    return predictions


@pytest.mark.parametrize("feature_count", [4, 89, 200])
def test_leave_one_out_predictions_equal_refits(feature_count):
    x = np.c_[X, np.random.default_rng(1).normal(size=(90, feature_count - 4))]
    x[1:, 3] = 0  # The first row has a leverage of 1.
    actual = noiseridge.train(x, Y, weights=WEIGHTS, **ONE_LEVEL)
    splits = LeaveOneOut().split(x)
    expected = refit_folds(lambda _: Ridge(0.1 * WEIGHTS.sum()), x, Y, splits, 2)
    assert_allclose(actual.out_of_fold, expected, rtol=1e-7)
    assert_allclose(actual.observed, Y)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize(
    ("y", "family", "make_model", "column_count"),
    [
        (Y, "gaussian", lambda weight: Ridge(0.1 * weight), 2),
        (CLASSES % 2, "binomial", lambda weight: LogisticRegression(alpha=0.1 * weight), 1),
        (CLASSES, "binomial", lambda weight: LogisticRegression(alpha=0.1 * weight), 3),
        (CLASSES, "poisson", lambda _: PoissonRegressor(alpha=0.1), 1),
    ],
    ids=["targets", "logistic", "softmax", "poisson"],
)
def test_fold_predictions_equal_refits(y, family, make_model, column_count, split, convert):
    options, splits = SPLITS[split]
    actual = noiseridge.train(convert(X), y, family=family, weights=WEIGHTS, **options, **ONE_LEVEL)
    expected = refit_folds(make_model, X, y, splits, column_count)
    is_exact = family == "gaussian" and convert is np.asarray
    assert_allclose(actual.out_of_fold, expected, atol=1e-9 if is_exact else 0.05)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cv": {"folds": 4}},
        {"cv": {"rule": "one_standard_error"}},
        {"penalty": {"lambda": 0}},
        {"noise": {"kind": "dropout", "rate": 0.2}},
        {"tune": "dropout", "levels": [0, 0.9], "scaling": "none"},
        {"intercept": False, "scaling": "standardize"},
    ],
)
@pytest.mark.parametrize("feature_count", [4, 120])
def test_each_target_has_the_error_of_its_predictions(feature_count, options):
    x = np.c_[X, np.random.default_rng(1).normal(size=(90, feature_count - 4))]
    x[5, 0] = 14  # This row dominates its feature's scale, and is no outlier.
    actual = noiseridge.train(x, Y, weights=WEIGHTS, include_out_of_fold=True, **options)
    expected = np.average((actual.out_of_fold - Y) ** 2, axis=0, weights=WEIGHTS)
    assert_allclose(
        [metrics.cross_validation.deviance for metrics in actual.metrics], expected, 1e-7
    )


@pytest.mark.parametrize("options", [{}, {"tune": "dropout"}, {"positive_label": "0"}])
@pytest.mark.parametrize("feature_count", [4, 40])
def test_classifier_has_the_scores_of_its_predictions(feature_count, options):
    x = np.c_[X, np.random.default_rng(1).normal(size=(90, feature_count - 4))].round()
    is_held_out = GROUPS == 0
    actual = noiseridge.train(
        x,
        1 * (CLASSES > 0),
        weights=WEIGHTS,
        holdout=is_held_out,
        include_out_of_fold=True,
        **options,
    )
    y, (metrics,) = (CLASSES > 0) != ("positive_label" in options), actual.metrics
    assert_allclose(actual.observed[:, 0], np.where(is_held_out, np.nan, y))
    predictions = noiseridge.predict(x, model=actual.model).predictions
    for score, probabilities, rows in (
        (metrics.cross_validation, actual.out_of_fold, ~is_held_out),
        (metrics.holdout, predictions, is_held_out),
    ):
        arguments, weights = (y[rows], probabilities[rows, 0]), WEIGHTS[rows]
        assert score.auc == pytest.approx(roc_auc_score(*arguments, sample_weight=weights))
        assert score.log_loss == pytest.approx(log_loss(*arguments, sample_weight=weights))
    assert metrics.baseline.auc == 0.5


def test_each_of_several_binary_targets_has_its_auc():
    y = 1.0 * (np.median(Y, axis=0) < Y)
    actual = noiseridge.train(X, y, include_out_of_fold=True)
    expected = roc_auc_score(y, actual.out_of_fold, average=None)
    assert_allclose([metrics.cross_validation.auc for metrics in actual.metrics], expected)


def test_class_that_a_fold_lacks_has_probability_zero():
    labels = np.where(GROUPS == 2, "c", np.where(CLASSES > 0, "a", "b"))
    actual = noiseridge.train(X, labels, groups=GROUPS, include_out_of_fold=True)
    assert_allclose(actual.out_of_fold.sum(axis=1), 1)
    assert_allclose(actual.observed, labels[:, None] == np.array(["a", "b", "c"]))
    assert not actual.out_of_fold[GROUPS == 2, 2].any()
    assert actual.metrics[0].cross_validation.auc is None


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_counts_give_the_results_of_their_rows(family):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"x": random.integers(6, size=3000)})
    rows["y"] = random.binomial(1 if family == "binomial" else 9, (rows.x + 1) / 8)
    table = rows.value_counts().reset_index()
    options = {"target": "y", "family": family, "include_out_of_fold": True}
    actual = noiseridge.train(table, weights="count", weight_kind="counts", **options)
    expected = noiseridge.train(rows, **options)
    means = rows.assign(mean=expected.out_of_fold).groupby("x")["mean"].mean()
    assert_allclose(actual.out_of_fold[:, 0], means[table.x], atol=0.03)
    assert_allclose(actual.observed[:, 0], table.y)
    if family == "binomial":
        aucs = [response.metrics[0].cross_validation.auc for response in (actual, expected)]
        assert_allclose(*aucs, atol=0.01)
    else:
        assert actual.model.residual_quantiles[0].row_count == 3000


def test_rows_that_are_not_fitted_are_null_over_http():
    weights = np.where(np.arange(90) == 3, 0, 1)
    response = post_json("train", X, Y[:, 0], data={"weights": weights}, include_out_of_fold=True)
    assert [index for index, row in enumerate(response["out_of_fold"]) if row == [None]] == [3]


def test_summaries_have_no_out_of_fold_predictions():
    summary = noiseridge.summary(X, Y[:, 0]).summary
    with pytest.raises(noiseridge.Refusal, match="`include_out_of_fold` needs the rows"):
        noiseridge.train(summaries=[summary], include_out_of_fold=True)


@pytest.mark.parametrize(("options", "pass_count"), [({}, 2), ({"cv": {"folds": 5}}, 1)])
def test_quantiles_of_many_rows_come_from_a_sample_and_no_other_pass(
    options, pass_count, monkeypatch
):
    random = np.random.default_rng(0)
    x = np.sort(random.normal(size=(150_000, 8)), axis=0) + random.normal(size=(150_000, 8))
    y = x[:, 0] + random.normal(size=len(x)) * np.where(np.arange(len(x)) % 15, 1, 5)
    passes, map_blocks = [], Dataset.map_blocks
    monkeypatch.setattr(Dataset, "map_blocks", lambda *args: passes.append(1) or map_blocks(*args))
    model = noiseridge.train(x, y, **options).model
    assert len(passes) == pass_count
    assert model.residual_quantiles[0].row_count == pytest.approx(10_000, rel=0.01)
    actual = noiseridge.predict(x, model=model, interval=0.95)
    is_covered = (actual.lower[:, 0] <= y) & (y <= actual.upper[:, 0])
    assert is_covered.mean() == pytest.approx(0.95, abs=0.007)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("options", [{"tune": "ridge"}, {"cv": {"folds": 5}}])
def test_error_under_noise_is_that_on_noisy_rows(options, convert):
    x, y = make_regression(8000, 4)
    noise = {"kind": "dropout", "rate": 0.3}
    actual = noiseridge.train(convert(x[:4000]), y[:4000], noise=noise, scaling="none", **options)
    noisy = x[4000:] * (np.random.default_rng(0).random((4000, 4)) > 0.3) / 0.7
    errors = noiseridge.predict(noisy, model=actual.model).predictions[:, 0] - y[4000:]
    assert actual.metrics[0].under_noise.deviance == pytest.approx(np.mean(errors**2), rel=0.06)


@pytest.mark.parametrize(("feature_count", "sample_count"), [(4, 3), (4, 1), (4, 9), (150, 5)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"penalty": {"lambda": 0.1}, "cv": {"folds": 3}},
        {"penalty": {"lambda": 0.1}, "tune": "ridge"},
    ],
)
def test_error_under_empirical_noise_omits_each_sample(options, feature_count, sample_count):
    random = np.random.default_rng(1)
    x = np.c_[X, random.normal(size=(90, feature_count - 4))] * random.uniform(1, 9, feature_count)
    samples = random.normal(0, 3, (sample_count, feature_count))
    noise = {"kind": "empirical", "samples": samples / 2, "scale": 2}
    actual = noiseridge.train(x, Y, noise=noise, **options)
    z, samples = (x - x.mean(axis=0)) / x.std(axis=0), samples / x.std(axis=0)
    for target, metrics, y in zip(actual.targets, actual.metrics, Y.T, strict=True):
        ridge = (target.level or 0) + options.get("penalty", {}).get("lambda", 0)
        shifts = []
        for index, sample in enumerate(samples):
            others = np.delete(samples, index, axis=0) * np.sqrt(90 / sample_count)
            model = Ridge(90 * ridge, fit_intercept=False, solver="svd")
            model.fit(np.r_[z, others], np.r_[y - y.mean(), np.zeros(len(others))])
            shifts.append(sample @ model.coef_)
        added = metrics.under_noise.deviance - metrics.cross_validation.deviance
        assert added == pytest.approx(np.mean(np.square(shifts)), rel=1e-6, abs=1e-12)


def test_sparse_rows_give_the_dense_error_under_empirical_noise():
    noise = {"kind": "empirical", "samples": X[:3] - 1}
    actual, expected = (
        noiseridge.train(x, Y, noise=noise, groups=GROUPS, **ONE_LEVEL).metrics[1].under_noise.rmse
        for x in (sparse.csr_array(X), X)
    )
    assert actual == pytest.approx(expected, rel=0.01)
