"""New rows are read as the training rows were, or rejected with the cause."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import noiseridge
from tests.reference import assert_close
from tests.service import assert_problem, get_note_codes, post_file, post_json, send_file

VALUES = [1.5, 2, 7, 5, 8, 9, 4]
UNPENALIZED = {"penalty": {"lambda": 0}}
# The target is 5 + 10 * first + 100 * second.
SVMLIGHT = "5\n15 {0}:1\n105 {1}:1\n115 {0}:1 {1}:1\n25 {0}:2\n"


def train_model(text, **options):
    return post_file("train", text, **UNPENALIZED, **options)["model"]


def train_with_format(cell_format):
    rows = "".join(f"{cell_format.format(value)},{value}\n" for value in VALUES)
    return train_model(f"a,y\n{rows}", target="y")


def predict_values(model, text, **options):
    return np.ravel(post_file("predict", text, model=model, **options)["predictions"])


def get_rejection(model, text, **options):
    return assert_problem(send_file("predict", text, model=model, **options))


@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
def test_ambiguous_number_is_rejected_after_training_with_a_decimal_comma(options):
    rows = "".join(f"{index}.100;{10 * index + 1},0\n" for index in range(1, 9))
    model = train_model(f"a;y\n{rows}", target="y", **options)
    assert get_rejection(model, "a\n1.500\n")["code"] == "ambiguous_number"
    assert_close(predict_values(model, "a\n1.500\n", decimal=","), [15])
    assert_close(predict_values(model, "a\n1500.5\n"), [15.005])


@pytest.mark.parametrize(
    ("cell_format", "cell"),
    [("{}%", "5%"), ("{}%", "0.05"), ("${}", "5"), ("{}", "$5"), ("{}e-2", "5%")],
)
def test_compatible_unit_is_accepted(cell_format, cell):
    assert_close(predict_values(train_with_format(cell_format), f"A\n{cell}\n"), [5])


@pytest.mark.parametrize(
    ("cell_format", "cell"), [("{}%", "5"), ("${}", "€5"), ("${}", "5%"), ("{}", "5%")]
)
def test_other_unit_is_rejected(cell_format, cell):
    problem = get_rejection(train_with_format(cell_format), f"A\n{cell}\n")
    assert (problem["code"], problem["errors"][0]["column"]) == ("unit_differs", "A")


@pytest.mark.parametrize(
    ("levels", "cells"),
    [
        (["0.5", "0.00001"], ["0.50", "1e-05"]),
        (["true", "false"], ["1", "0.0"]),
        (["1", "0"], ["TRUE", "False"]),
        (["'low'", "'high'"], ["low", "high"]),
        (["9007199254740993", "9007199254740992"], ["+9007199254740993", "+9007199254740992"]),
    ],
)
def test_level_matches_by_value(levels, cells):
    rows = f"{levels[0]},10\n{levels[1]},20\n" * 4
    model = train_model(f"dose,y\n{rows}", target="y", categorical=["dose"])
    assert_close(predict_values(model, "\n".join(["dose", *cells])), [10, 20])


def test_value_of_two_levels_matches_neither():
    model = train_model("code,y\n" + "07,10\n007,20\n" * 4, target="y", categorical=["code"])
    assert "unseen_levels" in get_note_codes(post_file("predict", "code\n7\n", model=model))


def test_model_records_boolean_columns():
    frame = pd.DataFrame({"a": VALUES, "flag": np.greater(VALUES, 4), "y": VALUES[::-1]})
    for content in (frame.to_csv(index=False), frame.to_parquet()):
        assert train_model(content, target="y")["types"] == ["number", "boolean"]


@pytest.mark.parametrize(
    ("training_indices", "training_options", "text", "options"),
    [
        ((0, 1), {}, "0 1:1\n", {}),
        ((0, 1), {}, "0 2:1\n", {"first_index": 1}),
        ((1, 2), {}, "0 2:1\n", {}),
        ((1, 2), {}, "0 0:1 2:1\n", {"first_index": 0}),
        ((1, 2), {"first_index": 1}, "0 1:1\n", {"first_index": 0}),
    ],
)
def test_svmlight_features_are_aligned(training_indices, training_options, text, options):
    model = train_model(SVMLIGHT.format(*training_indices), **training_options)
    assert_close(predict_values(model, text, **options), [105], 1e-6)


def test_unknown_index_base_is_rejected():
    model = post_json("train", [[0, 0], [1, 0], [0, 1]], [5, 15, 105], **UNPENALIZED)["model"]
    assert "`first_index`" in get_rejection(model, "0 1:1\n")["detail"]
    assert_close(predict_values(model, "0 0:1\n"), [15])
    assert_close(predict_values(model, "0 2:1\n"), [105])
    assert "`first_index`" in get_rejection(train_model(SVMLIGHT.format(1, 2)), "0 0:1")["detail"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1:1\n\n# note\n2:1\n", [15, 5, 105]),
        ("doc-a\ndoc-b 1:1\n7 2:1\n", [5, 15, 105]),
        ("0\n1\n", [5, 5]),
        ("\ufeff0 1:1\n", [15]),
        ("# Ångström\n0 1:1\n", [15]),
    ],
)
def test_svmlight_variants_are_predicted(text, expected):
    model = train_model(SVMLIGHT.format(1, 2))
    assert_close(predict_values(model, text.encode()), expected, 1e-6)


def test_title_with_a_time_is_not_svmlight():
    assert_close(predict_values(train_with_format("{}"), "Exported 12:30\nid,a\n1,5\n"), [5])


@pytest.mark.parametrize("data_type", [pa.list_(pa.float64()), pa.null()])
def test_null_lists_are_missing_values(data_type):
    table = pa.table({"v": [[value, value**2] for value in VALUES], "y": VALUES})
    model = noiseridge.train(table, target="y", **UNPENALIZED).model
    new_rows = pa.table({"v": pa.nulls(2, data_type)})
    actual = noiseridge.predict(new_rows, model=model, missing="drop").predictions
    assert np.isnan(actual).tolist() == [[True], [True]]
