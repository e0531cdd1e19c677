"""Tests that a record is read on its own, and that every form of rows follows the same rules."""

import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

import noiseridge
from tests.reference import assert_close
from tests.service import EXAMPLE_MODEL, assert_problem, assert_rejected, send_json

UNPENALIZED = {"target": "y", "penalty": {"lambda": 0}}
# The prediction is a + 10 * b + 100 in zone north. The means of a and b are 3 and 4.
STORED_MODEL = EXAMPLE_MODEL | {
    "version": 3,
    "columns": ["a", "zone", "b"],
    "feature_names": ["a", "zone=north", "zone=south", "b"],
    "categories": {"zone": ["north", "south"]},
    "intercepts": [0],
    "coefficients": [[1, 100, 0, 10]],
    "fills": {"a": 3, "b": 4},
}


def predict_values(rows, model=STORED_MODEL, **options):
    return noiseridge.predict(rows, model=model, **options).predictions[:, 0]


def test_record_has_the_same_prediction_alone_and_in_a_batch():
    expected_by_record = [
        ({"a": 1, "b": 2, "zone": "north"}, 121),
        ({"a": 1, "B": 2, "Zone": " north"}, 121),
        ({"a": 1, "b": 2, "B": 7}, 21),
        ({"a": 1}, 41),
        ({"a": None, "b": "NA", "zone": "north"}, 143),
        ({"a": "1.500", "b": 0}, 1.5),
        ({"a": "1.500", "b": "0,2"}, 1502),
        ({"a": np.float32(2), "b": np.True_, "zone": "west"}, 12),
    ]
    records, expected = map(list, zip(*expected_by_record, strict=True))
    assert_close(predict_values(records), expected)
    assert_close([predict_values([record])[0] for record in records], expected)


@pytest.mark.parametrize(
    ("record", "code", "column"),
    [
        ({"other": 1}, "unknown_column", None),
        ({"A": 1, "a ": 2}, "duplicate_column", None),
        ({"a": "1,500"}, "ambiguous_number", "a"),
        ({"a": "0.25", "b": "0,2"}, "not_a_number", "b"),
        ({"b": 10**400}, "invalid_data", "b"),
        ({"b": "\ud800"}, "invalid_data", "b"),
        ({"zone": {"name": "north"}}, "not_a_feature", "zone"),
    ],
    ids=range(7),
)
def test_invalid_record_is_rejected_alone_and_in_a_batch(record, code, column):
    for records in ([record], [{"a": "0,5", "b": 1, "zone": "south"}, record]):
        error = assert_rejected("predict", records, model=STORED_MODEL)
        assert (error.code, error.column) == (code, column)
        assert error.line == len(records) or error.pointer == f"/data/records/{len(records) - 1}"


def test_error_has_the_row_of_a_later_block(monkeypatch):
    monkeypatch.setattr("noiseridge.operations.predict.record_rows._MAX_BLOCK_CELL_COUNT", 9)
    records = [{"a": 1, "b": 1}] * 10
    assert assert_rejected("predict", [*records, {"a": "x"}], model=EXAMPLE_MODEL).line == 11
    error = assert_rejected("predict", [*records, {"a": 1}], model=EXAMPLE_MODEL)
    assert (error.line, error.columns, error.suggested_options) == (11, ["b"], {"missing": "drop"})


def test_unit_of_each_record_is_checked():
    percentages = [1, 5, 30, 60, 90, 99]
    frame = pd.DataFrame({"a": [f"{value}%" for value in percentages], "y": percentages})
    model = noiseridge.train(frame, **UNPENALIZED).model
    response = noiseridge.predict([{"a": "5%"}, {"a": 0.07}], model=model)
    assert_close(response.predictions, [[5], [7]])
    assert [note.code for note in response.notes] == ["percent"]
    for value in (5, "$0.05"):
        error = assert_rejected("predict", [{"a": 0.1}] * 99 + [{"a": value}], model=model)
        assert (error.code, error.line) == ("unit_differs", 100)


def test_names_that_are_numbers_match_by_value():
    model = EXAMPLE_MODEL | {"feature_names": ["1100", "1102.5"]}
    expected = predict_values([[2, 1]], model)
    assert_close(predict_values([{"1102,5": 1, "1100.0": 2}], model), expected)
    assert_close(predict_values([{1102.5: 1, 1100: 2}], model), expected)
    assert_close(predict_values([[1, 2]], model, feature_names=["1102.50", "1.1e3"]), expected)


def test_target_does_not_stand_in_for_a_column():
    model = EXAMPLE_MODEL | {"feature_names": ["a", "Y"]}
    assert assert_rejected("predict", [{"a": 1, "y": 2}], model=model).columns == ["Y"]


def test_list_gives_the_items_of_a_column_of_lists():
    table = pa.table({"v": [[1.0, 0], [0, 1], [2, 5], [3, 3]], "y": [1, 10, 52, 33]})
    model = noiseridge.train(table, **UNPENALIZED).model
    actual = predict_values([{"v": [2, 3]}, {"v": None}], model, missing="drop")
    np.testing.assert_allclose(actual, [32, np.nan])
    for items in ([], [1], [1, 2, 3]):
        assert assert_rejected("predict", [{"v": items}], model=model).code == "not_a_feature"


def test_absent_passthrough_key_is_null():
    records = [{"a": 1, "ID": 7}, {"a": 2}]
    response = noiseridge.predict(records, model=STORED_MODEL, passthrough=["id"])
    assert response.passthrough == {"id": ["7", None]}


def test_every_form_rejects_a_code_in_a_boolean_column():
    frame = pd.DataFrame({"a": [True, False, True], "y": [5, 3, 5]})
    model = noiseridge.train(frame, **UNPENALIZED).model
    frame = pd.DataFrame({"a": [1, 2]})
    forms = (
        frame,
        frame.astype(str),
        frame.to_dict("records"),
        frame.values,
        sparse.csr_array(frame),
    )
    for rows in forms:
        error = assert_rejected("predict", rows, model=model)
        assert (error.code, error.columns) == ("unit_differs", ["a"])


def test_every_form_adds_the_missing_effects():
    model = STORED_MODEL | {"missing_effects": {"b": [1000], "zone": [25]}, "missing_values": [-9]}
    frame = pd.DataFrame({"a": [1, -9, 1, 1], "b": [None, 2, -9, 2]})
    frame["zone"] = ["north", "south", None, "west"]
    expected = [1141, 23, 1066, 21]
    for rows in (frame, frame.to_dict("records")):
        response = noiseridge.predict(rows, model=model)
        assert_close(response.predictions[:, 0], expected)
        assert [note.message.partition(": ")[2] for note in response.notes] == [
            '2 in "b", 1 in "a", 1 in "zone".',
            '1 in "zone".',
        ]
    assert_close(predict_values([[1, 1, 0, None], [-9, 0, 1, 2]], model), expected[:2])


def test_marker_in_a_sparse_row_is_a_missing_value():
    rows, options = sparse.csr_array([[1, 0], [0, -9]]), {"missing_values": [-9]}
    actual = predict_values(rows, EXAMPLE_MODEL | options, missing="drop")
    np.testing.assert_allclose(actual, [2.14, np.nan])
    assert assert_rejected("predict", rows, model=EXAMPLE_MODEL | options).columns == ["b"]


def test_memory_for_a_short_record_does_not_follow_the_model():
    names = [f"x{number}" for number in range(1, 100_001)]
    fields = {"feature_names": names, "coefficients": np.ones((1, len(names)))}
    model = noiseridge.Model.model_validate(EXAMPLE_MODEL | fields)
    model.prepared.fill_caches()
    tracemalloc.start()
    error = assert_rejected("predict", [{"x1": 1, "X2": 1, "id": 7}], model=model)
    dropped = predict_values([{"x5": 1}] * 3, model, missing="drop")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (error.code, error.column) == ("missing_values", "x3")
    assert np.isnan(dropped).all()
    assert peak_bytes < len(names)


def test_null_in_a_record_is_rejected_with_its_row():
    data = {"records": [{"a": 1, "b": 2}, {"a": None, "b": 2}]}
    problem = assert_problem(send_json("predict", data=data, model=EXAMPLE_MODEL))
    assert (problem["code"], problem["errors"][0]["line"]) == ("missing_values", 2)
