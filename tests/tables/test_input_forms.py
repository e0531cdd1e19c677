"""New rows in another form than the training rows get the same predictions, or are rejected."""

import numpy as np
import pandas as pd
import pytest

import noiseridge
from noiseridge.estimators import NoisyRegressor
from tests.reference import assert_close
from tests.service import assert_rejected

UNPENALIZED = {"penalty": {"lambda": 0}}


def train_model(columns, **options):
    return noiseridge.train(pd.DataFrame(columns), target="y", **UNPENALIZED, **options).model


def predict_values(x, model):
    return noiseridge.predict(x, model=model).predictions[:, 0]


def write_files(directory, *texts):
    paths = [directory / f"{index}.csv" for index in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    return paths


def test_empty_string_level_is_found_in_a_csv(tmp_path):
    frame = pd.DataFrame({"zone": ["x", "NA", "", None] * 3, "y": [1, 2, 7, 9] * 3})
    model = train_model(frame, missing="fill")
    (path,) = write_files(tmp_path, frame.to_csv(index=False))
    assert_close(predict_values(frame, model), [1, 2, 8, 8] * 3)
    assert_close(predict_values(path, model), [1, 2, 8, 8] * 3)
    assert (
        assert_rejected("predict", path, model=train_model(frame.dropna())).code == "missing_values"
    )


def test_level_from_a_data_frame_matches_its_normalized_spelling():
    levels = [" x", "2020-01-01 00:00:00", "q"]
    model = train_model({"zone": levels * 2, "y": [1, 5, 9] * 2}, categorical=["zone"])
    assert_close(predict_values([{"zone": "x"}, {"zone": "2020-01-01"}], model), [1, 5])


def test_several_files_are_not_scored_in_part(tmp_path):
    model = train_model({"a": [1, 2, 4], "y": [1, 2, 4]})
    paths = write_files(tmp_path, "a\n1\n", "a\n2\n")
    assert "one file" in assert_rejected("predict", paths, model=model).message


def test_decimal_comma_of_any_training_file_is_recorded(tmp_path):
    *paths, new_path = write_files(tmp_path, "a;y\n1;1\n2;2\n", "a;y\n3,5;4\n", "a,b\n1.500,1\n")
    model = noiseridge.train(paths, target="y", **UNPENALIZED).model
    assert assert_rejected("predict", new_path, model=model).code == "ambiguous_number"


@pytest.mark.parametrize(
    ("percentages", "new_values"), [([1, 5, 30, 60, 90, 99], [2]), ([-4, 1, 3, -2, 5, 0], [-5, 5])]
)
def test_dropped_percent_sign_is_rejected(percentages, new_values):
    model = train_model({"a": [f"{value}%" for value in percentages], "y": percentages})
    new_rows = pd.DataFrame({"a": new_values})
    assert assert_rejected("predict", new_rows, model=model).code == "unit_differs"
    assert_close(predict_values(new_rows / 100, model), new_values)


def test_code_in_a_boolean_column_is_rejected():
    model = train_model({"a": [True, False, True], "y": [5, 3, 5]})
    assert_close(predict_values([{"a": 1}, {"a": 0}], model), [5, 3])
    error = assert_rejected("predict", [{"a": 1}, {"a": 2}], model=model)
    assert (error.code, error.line, error.columns) == ("unit_differs", 2, ["a"])


def test_passthrough_of_mixed_records():
    model = train_model({"a": [1, 2, 4], "y": [1, 2, 4]})
    records = [{"a": 1, "id": 1.5}, {"a": 2, "id": "k"}]
    response = noiseridge.predict(records, model=model, passthrough=["id"])
    assert response.passthrough == {"id": ["1.5", "k"]}
    error = assert_rejected("predict", [{"a": 1, "id": "\ud800"}], model=model, passthrough=["id"])
    assert error.columns == ["id"]


@pytest.mark.parametrize("scale", [1e149, 1e200, 1e307])
def test_huge_values_are_rejected_under_imputation(scale):
    frame = pd.DataFrame({"a": [1, 2, 4, 3], "b": scale * np.array([1, np.nan, -3, 2])})
    error = assert_rejected("train", frame, [1, 2, 3, 4], missing="fill")
    assert (error.code, error.columns) == ("out_of_range", ["b"])


def test_forward_folds_reject_integers_of_month_and_year():
    groups = np.repeat([112024, 122024, 12025, 22025], 3)
    x = np.arange(12.0)[:, None]
    error = assert_rejected("train", x, x[:, 0] % 5, groups=groups, cv={"method": "forward"})
    assert error.code == "unsorted_groups"


def test_three_integers_are_not_described_as_counts():
    assert (
        noiseridge.columns(pd.DataFrame({"y": [3, 1, 9]}), target="y").target.family == "gaussian"
    )


def test_category_dtype_declares_a_column_in_an_estimator():
    frame, y = pd.DataFrame({"rooms": ["1", "2", "3+"] * 2}), [1, 5, 6] * 2
    estimator = NoisyRegressor(**UNPENALIZED)
    with pytest.raises(noiseridge.Refusal, match="astype"):
        estimator.fit(frame, y)
    assert_close(estimator.fit(frame.astype("category"), y).predict(frame), y)
    with pytest.raises(noiseridge.Refusal, match="no rows"):
        estimator.predict(frame[:0])


def test_float_among_texts_with_a_decimal_comma_keeps_its_value():
    columns = {"a": ["1,5", 1.234, "2,5", 4], "y": [1.5, 1.234, 2.5, 4]}
    model = train_model(columns)
    assert_close(model.coefficients, [[1]])
    assert_close(predict_values(pd.DataFrame(columns), model), columns["y"])


def test_forward_folds_follow_ordered_intervals():
    rng = np.random.default_rng(0)
    frame, days = pd.DataFrame(rng.normal(size=(12, 2)), columns=["a", "y"]), np.arange(1, 13)
    actual, expected = (
        noiseridge.train(frame, target="y", groups=groups, cv={"method": "forward"}).metrics
        for groups in (pd.cut(days, [0, 3, 6, 9, 12]), (days - 1) // 3)
    )
    assert actual == expected


def test_class_labels_beyond_64_bits_stay_distinct():
    labels = [2**64 + 1, 2**64 + 2]
    response = noiseridge.train(np.arange(6.0)[:, None], labels * 3, family="binomial")
    assert response.model.labels == list(map(str, labels))


@pytest.mark.parametrize(
    "options", [{"features": ["x2", "x1"]}, {"categorical": ["x1"], "encoding": "reference"}]
)
def test_ambiguous_matrix_needs_feature_names(options):
    x = np.column_stack([[1, 2] * 3, [3, 1, 4, 1, 5, 9]])
    y = x @ [10, 1]
    model = noiseridge.train(x, y, **options, **UNPENALIZED).model
    assert assert_rejected("predict", x, model=model).options == ["feature_names"]
    response = noiseridge.predict(x, model=model, feature_names=["x1", "x2"])
    assert_close(response.predictions[:, 0], y)
