"""Tests that a few extreme feature values do not decide the level that `train` selects."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge, RidgeCV
from sklearn.metrics import log_loss, mean_poisson_deviance
from sklearn.model_selection import LeaveOneGroupOut, LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import noiseridge
from noiseridge.core.data.dataset import Dataset, Rows
from noiseridge.core.data.design import Design
from noiseridge.core.data.reduction import reduce_dataset
from noiseridge.core.data.split_matrix import to_feature_matrix
from noiseridge.core.validation.outliers import find_outliers
from noiseridge.core.validation.sample import SampledDataset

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
        {"weights": 1 + 1.0 * (np.arange(300) % 7 == 0), "weight_kind": "counts"},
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
    assert actual.metrics[0].cross_validation.log_loss == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize("value", [9999, 1e12])
def test_mistyped_value_does_not_shrink_a_poisson_fit(value):
    x = np.where(MISTYPED_X == 9999, value, X_TRAIN)
    actual = noiseridge.train(x, Y_TRAIN, family="poisson")
    reference = make_pipeline(StandardScaler(), PoissonRegressor()).fit(x, Y_TRAIN)
    means = noiseridge.predict(X_TEST, model=actual.model).predictions
    expected = mean_poisson_deviance(Y_TEST, reference.predict(X_TEST))
    assert mean_poisson_deviance(Y_TEST, means) < 1.05 * expected
    assert get_ignored_columns(actual) == [actual.model.feature_names[2]]
    assert actual.metrics[0].cross_validation.deviance == pytest.approx(expected, rel=0.2)


def test_mistyped_value_does_not_shrink_a_sparse_fit():
    actual = noiseridge.train(sparse.csr_array(MISTYPED_X), Y_TRAIN)
    assert compute_test_error(actual.model) < 1.05 * compute_reference_error(MISTYPED_X)
    assert get_ignored_columns(actual) == [actual.model.feature_names[2]]


@pytest.mark.parametrize("options", [{}, {"groups": np.arange(300) % 5}])
def test_outlier_is_fitted_but_not_scored(options):
    options = {**options, "tune": "ridge", "include_out_of_fold": True}
    actual = noiseridge.train(MISTYPED_X, Y_TRAIN, **options)
    groups = options.get("groups")
    alpha = actual.targets[0].level * (300 if groups is None else 240)
    splitter = LeaveOneOut() if groups is None else LeaveOneGroupOut()
    pipeline = make_pipeline(StandardScaler(), Ridge(alpha))
    expected = cross_val_predict(pipeline, MISTYPED_X, Y_TRAIN, groups=groups, cv=splitter)
    expected[270] = np.nan
    np.testing.assert_allclose(actual.out_of_fold[:, 0], expected, rtol=0.005)
    deviance = np.nanmean((actual.out_of_fold[:, 0] - Y_TRAIN) ** 2)
    assert actual.metrics[0].cross_validation.deviance == pytest.approx(deviance, rel=1e-9)


def test_path_selects_as_train_does():
    expected = noiseridge.train(MISTYPED_X, Y_TRAIN, tune="ridge").targets[0].level
    actual = noiseridge.path(MISTYPED_X, Y_TRAIN, kind="ridge", scaling="standardize")
    assert actual.best.level == pytest.approx(expected)
    assert get_ignored_columns(actual) == ["x3"]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_note_names_each_value_by_its_input_row(convert):
    x = X_TRAIN.copy()
    x[:, 0] += 2000
    x[[30, 41], 2], x[7, 0] = [9999, -999.5], 0
    (note,) = noiseridge.train(convert(x), Y_TRAIN, holdout=np.arange(300) < 5).notes
    assert note.columns == ["x1", "x3"]
    assert '0 in row 8 of "x1", 9999 in row 31 of "x3", -999.5 in row 42 of "x3".' in note.message


def list_outliers(x):
    """Return the row and the column of each outlier, by the definition."""
    outliers = set()
    for column, values in enumerate(x.T):
        distances = np.abs(values - np.median(values))
        descending = np.sort(distances)[::-1]
        for count in range(1, max(len(x) // 50, 1) + 1):
            is_other = distances <= descending[count]
            if descending[count - 1] > 10 * descending[count] and len(set(values[is_other])) >= 5:
                outliers |= {(row, column) for row in np.flatnonzero(~is_other)}
    return outliers


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("row_count", [40, 300, 3000, 60_000])
def test_search_agrees_with_the_definition(row_count, convert):
    random = np.random.default_rng(row_count)
    x = np.exp(random.normal(0, np.linspace(0.1, 2.5, 24), (row_count, 24)))
    x[:, ::3] *= random.random((row_count, 8)) < np.linspace(0.1, 0.9, 8)
    x[:, 1], x[:, 4] = x[:, 1] > 1, random.integers(3, size=row_count)
    for column, count in zip(
        range(0, 10, 2), [1, 2, 1, row_count // 80, row_count // 30], strict=True
    ):
        x[random.choice(row_count, count, replace=False), column] = 1e7
    rows = Rows(to_feature_matrix(convert(x)), x[:, :1])
    dataset = SampledDataset.from_dataset(Dataset.from_arrays(rows))
    design = Design.from_summary(reduce_dataset(dataset).training, "none", intercept=True)
    actual = find_outliers(dataset, design)
    assert set(zip(actual.row_indices, actual.feature_indices, strict=True)) == list_outliers(x)


def test_rare_sparse_features_have_no_spurious_outliers():
    x = sparse.random_array((2000, 40_000), density=0.003, format="csr", rng=0)
    assert not get_ignored_columns(noiseridge.train(x, x[:, :2000].sum(axis=1), tune="ridge"))


def test_outliers_in_many_rows_are_part_of_the_distribution():
    x = np.random.default_rng(0).normal(size=(40, 30)) + 1000 * np.eye(40, 30)
    assert not get_ignored_columns(noiseridge.train(x, Y_TRAIN[:40]))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_only_scored_row_of_forward_folds_stays_scored(family):
    options = {"groups": 1 * (np.arange(300) == 270), "cv": {"method": "forward"}}
    assert not get_ignored_columns(noiseridge.train(MISTYPED_X, Y_TRAIN, family=family, **options))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_given_levels_select_the_lowest_score(family):
    options = {"family": family, "tune": "ridge", "levels": [0.01, 1, 1000]}
    actual = noiseridge.train(MISTYPED_X, Y_TRAIN, **options)
    assert actual.targets[0].level == actual.levels[np.argmin(actual.targets[0].validation.errors)]
    assert not get_ignored_columns(actual)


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
