"""Tests of the scikit-learn estimators."""

import json
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.pipeline import make_pipeline
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import check_is_fitted

import noiseridge
from noiseridge.estimators import NoisyClassifier, NoisyRegressor, NoteWarning
from tests.reference import assert_close, make_noise, make_regression


# The default levels would pass too, but take six times as long.
@pytest.mark.filterwarnings("ignore::noiseridge.estimators.NoteWarning")
@parametrize_with_checks(
    [NoisyRegressor(), NoisyClassifier(tune="dropout", levels=(0.05, 0.3), cv=2)],
)
def test_estimator_passes_scikit_learn_check(estimator, check):
    check(estimator)


def test_regressor_matches_train():
    x, y = make_regression(40, 4)
    estimator, expected = NoisyRegressor().fit(x, y), noiseridge.train(x, y)
    assert estimator.level_ == expected.targets[0].level
    assert_close(
        estimator.predict(x), noiseridge.predict(x, model=expected.model).predictions[:, 0]
    )


def test_classifier_works_after_vectorizer_in_grid_search():
    rng, words = np.random.default_rng(0), np.array([f"w{k}" for k in range(60)])
    labels = np.array(["art", "sport", "law"])[np.arange(90) % 3]
    texts = [" ".join(words[rng.integers(30, size=12) + 15 * (row % 3)]) for row in range(90)]
    grid = {"noisyclassifier__noise": [make_noise("dropout", rate) for rate in (0.1, 0.6)]}
    search = GridSearchCV(make_pipeline(CountVectorizer(), NoisyClassifier()), grid, cv=3).fit(
        texts, labels
    )
    assert search.best_score_ > 0.9
    assert search.predict_proba(texts).sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("classes", [["10", "2", "b"], [-1, 1], [0, 5, 10], [False, True]])
def test_exported_classifier_model_keeps_class_labels(classes):
    class_indices = np.arange(60) % len(classes)
    x = np.eye(3)[class_indices] + np.random.default_rng(0).normal(0, 0.1, (60, 3))
    estimator = NoisyClassifier(penalty={"alpha": 1}).fit(x, np.array(classes)[class_indices])
    prediction = noiseridge.predict(x, model=json.loads(estimator.model_.model_dump_json()))
    assert prediction.labels == [str(classes[index]).lower() for index in class_indices]


def make_frame(class_count=3):
    """Return features with text, a missing number and a shuffled index, a target and labels."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"size": rng.normal(size=60), "zone": rng.choice(list("abc"), 60), "age": rng.random(60)},
        index=pd.Index(rng.permutation(60), name="id"),
    )
    y = (frame["size"] + (frame.zone == "b")).to_numpy() + rng.normal(0, 0.3, 60)
    frame.iloc[5, 0] = np.nan
    return frame, y, np.array(list("abcdefghijkl"))[y.argsort().argsort() * class_count // 60]


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        pl.from_pandas,
        lambda frame: frame.astype({"zone": "category"}),
        lambda frame: frame.drop(columns="zone"),
        lambda frame: frame.drop(columns="zone").to_numpy(),
    ],
    ids=["pandas", "polars", "category", "numeric", "array"],
)
def test_regressor_on_incomplete_frame_matches_train(convert):
    frame, y, _ = make_frame()
    x = convert(frame)
    with warnings.catch_warnings(action="error"):
        estimator = NoisyRegressor(missing="fill", cv=np.int64(4)).fit(x, pd.Series(y))
        actual = estimator.predict(x)
    model = noiseridge.train(x, y, missing="fill", cv={"folds": 4}).model
    assert estimator.model_.feature_names == model.feature_names
    assert_close(actual, noiseridge.predict(x, model=model).predictions[:, 0])
    assert_close(actual, noiseridge.predict(x, model=estimator.model_).predictions[:, 0])


@pytest.mark.parametrize("class_count", [2, 12])
def test_classifier_on_incomplete_frame_matches_train(class_count):
    frame, _, labels = make_frame(class_count)
    options = {"missing": "mean", "penalty": {"alpha": 1}}
    estimator = NoisyClassifier(**options).fit(frame, labels)
    expected = noiseridge.predict(frame, model=noiseridge.train(frame, labels, **options).model)
    assert list(estimator.predict(frame)) == expected.labels
    actual = estimator.predict_proba(frame)[:, -len(expected.names) :]
    assert_close(actual, expected.predictions)


@pytest.mark.parametrize("missing", ["error", "drop"])
@pytest.mark.parametrize("columns", [["size", "zone"], ["size"]])
def test_missing_value_is_rejected_unless_imputed(missing, columns):
    frame, y, _ = make_frame()
    with pytest.raises(noiseridge.Refusal, match='"fill"'):
        NoisyRegressor(missing=missing).fit(frame[columns], y)


def test_doubtful_notes_are_warnings_at_the_caller():
    frame, y, _ = make_frame()
    with pytest.warns(NoteWarning, match="^best_at_edge") as records:
        estimator = NoisyRegressor(tune="ridge", levels=[10, 20], missing="fill").fit(frame, y)
    assert records[0].filename == __file__
    with pytest.warns(NoteWarning, match="^unseen_levels"):
        estimator.predict(frame.assign(zone="d"))


def test_log_probabilities_do_not_underflow():
    x = np.linspace(-1, 1, 20)[:, None]
    estimator = NoisyClassifier(penalty={"alpha": 1}).fit(x, x[:, 0] > 0)
    with pytest.warns(NoteWarning, match="^extrapolation"):
        actual = estimator.predict_log_proba([[1000]])
    assert_close(actual, [[-1000 * estimator.coef_[0, 0], 0]])


@pytest.mark.parametrize(
    "splitter",
    [
        KFold(4),
        KFold(3, shuffle=True, random_state=0),
        GroupKFold(3),
        TimeSeriesSplit(3),
        LeaveOneOut(),
    ],
    ids=repr,
)
def test_splitter_gives_the_scores_of_its_refits(splitter):
    x, y = make_regression(47, 4)
    groups = np.arange(47) % 7 if isinstance(splitter, GroupKFold) else None
    residuals = [
        y[test] - Ridge(0.1 * len(train)).fit(x[train], y[train]).predict(x[test])
        for train, test in splitter.split(x, y, groups)
    ]
    if isinstance(splitter, LeaveOneOut):  # It keeps the alpha of all rows.
        residuals = [y - cross_val_predict(Ridge(4.7), x, y, cv=splitter)]
    estimator = NoisyRegressor(tune="ridge", levels=[0.1], scaling="none", cv=splitter)
    score = estimator.fit(x, y, groups=groups).answer_.metrics[0].cross_validation
    assert_close(score.deviance, np.mean(np.concatenate(residuals) ** 2))


@pytest.mark.parametrize(
    "splitter",
    [ShuffleSplit(3, random_state=0), RepeatedKFold(random_state=0), TimeSeriesSplit(3, gap=2)],
    ids=repr,
)
def test_splitter_without_equivalent_is_rejected(splitter):
    with pytest.raises(noiseridge.Refusal, match="splitter in `cv`"):
        NoisyRegressor(cv=splitter).fit(*make_regression(40, 4))


def test_feature_names_out_match_coefficients():
    frame = make_frame()[0].dropna()
    y = 2 * frame["size"] + 5 * (frame.zone == "b") - frame.age
    estimator = NoisyRegressor(penalty={"lambda": 0}).fit(frame, y)
    actual = dict(zip(estimator.get_feature_names_out(), estimator.coef_, strict=True))
    assert_close([actual["size"], actual["zone=b"] - actual["zone=a"], actual["age"]], [2, 5, -1])
    assert list(estimator.get_feature_names_out(["u", "v", "w"])) == ["u", "v=a", "v=b", "v=c", "w"]


def test_failed_fit_leaves_estimator_unfitted():
    x, y = make_regression(40, 4)
    estimator = NoisyRegressor().fit(x, y)
    with pytest.raises(noiseridge.Refusal):
        estimator.set_params(family="poisson").fit(x, y - y.max())
    with pytest.raises(NotFittedError):
        check_is_fitted(estimator)
    assert get_tags(estimator).target_tags.positive_only
