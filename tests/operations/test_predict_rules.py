"""Tests of records, passthrough columns, extrapolation, overflow and the limits of `predict`."""

import io
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import noiseridge
from noiseridge.cli import main
from noiseridge.core.costs import Budget, ComputationCancelledError, active_budget
from noiseridge.operations.predict.predictions import Predictions
from noiseridge.operations.predict.schemas import PredictUploadOptions
from noiseridge.tables.source import InputPartition
from tests.reference import assert_close
from tests.service import (
    EXAMPLE_MODEL,
    assert_problem,
    assert_rejected,
    get_client,
    post_file,
    post_json,
    send_file,
    send_json,
    to_json,
)
from tests.tables.sheets import write_to_bytes

# y = 2 * weight + 10 in zone b.
TABLE = pd.DataFrame({"weight": [1.0, 2, 7, 5, 8, 4], "zone": list("abbaab")})
TABLE["y"] = 2 * TABLE.weight + 10 * (TABLE.zone == "b")
MODEL = noiseridge.train(TABLE, target="y", penalty={"lambda": 0}).model
STORED_MODEL = MODEL.model_dump(mode="json")


def post_records(records, **options):
    return post_json("predict", data={"records": records}, model=STORED_MODEL, **options)


def build_classifier(class_count):
    """Return a model of one feature in which the last class wins for any positive value."""
    labels = [f"c{index}" for index in range(class_count)]
    return EXAMPLE_MODEL | {
        "family": "binomial",
        "names": labels,
        "labels": labels,
        "feature_names": ["x1"],
        "intercepts": [0.0] * class_count,
        "coefficients": np.linspace(0, 1, class_count)[:, None].tolist(),
    }


def test_records_are_read_like_a_file():
    records = [
        {"zone": "b", "weight": 1.125, "remark": {"ignored": [1]}},
        {"zone": " a ", "weight": "2,5", "remark": 10**30},
        {"zone": "a", "weight": "NA"},
        {"weight": 3},
        {"zone": "a", "weight": -999},
    ]
    response = post_records(records, missing="drop", missing_values=[-999])
    expected = [[12.25], [5], [np.nan], [np.nan], [np.nan]]
    np.testing.assert_allclose(np.array(response["predictions"], float), expected)
    assert_close(noiseridge.predict(records[:2], model=MODEL).predictions, expected[:2])
    assert_close(
        post_records([{"zone": "a", "weight": "1.500"}], decimal=",")["predictions"], [[3e3]]
    )


@pytest.mark.parametrize(
    ("data", "expected_text"),
    [
        ({"records": []}, "records"),
        ({"records": [[1, "a"]]}, "records/0"),
        ({"records": [{}]}, "lacks"),
        ({"records": [{"weight": 1}]}, '"zone"'),
        ({"records": [{"weight": 1, "zone": "a"}, {"weight": "12k", "zone": "a"}]}, "row 2"),
        ({"records": [{"weight": {"a": 1}, "zone": "a"}]}, '"weight"'),
        ({"records": [{"weight": [1, 2], "zone": "a"}]}, '"weight"'),
        ({"records": [{"weight": 1, "zone": ["a"]}]}, '"zone"'),
        ({"records": [{"weight": 1, "zone": [1]}]}, '"zone"'),
        ({"records": [{"weight": 1, "zone": "a"}], "x": [[1, 1, 0]]}, "`x`"),
        ({}, "`records`"),
    ],
    ids=str,
)
def test_invalid_records_are_rejected(data, expected_text):
    problem = assert_problem(send_json("predict", data=data, model=STORED_MODEL))
    assert expected_text in problem["detail"]


@pytest.mark.parametrize("writer", ["to_csv", "to_parquet", "to_excel"])
def test_passthrough_cells_are_unchanged(writer):
    identifiers = ["007", "NA", None, "a,b", "1e3", "-5"]
    content = write_to_bytes(getattr(TABLE.assign(id=identifiers, n=range(6)), writer), index=False)
    response = post_file("predict", content, model=STORED_MODEL, passthrough=["n", "id", "zone"])
    expected = {"n": list("012345"), "id": identifiers, "zone": list(TABLE.zone)}
    assert response["passthrough"] == expected
    assert_close(response["predictions"], TABLE[["y"]])
    problem = assert_problem(send_file("predict", content, model=STORED_MODEL, passthrough=["z"]))
    assert problem["errors"][0]["pointer"] == "/passthrough"


@pytest.mark.parametrize(
    ("target", "values", "header"),
    [
        ("y", TABLE.y, "y,y_predicted"),
        ("label", ["no", "yes"] * 3, "label,yes,label_predicted"),
        ("kind", ["item", "label"] * 3, "kind,label,label_predicted"),
    ],
)
def test_csv_column_names_are_unique(target, values, header):
    table = TABLE[["weight"]].assign(**{target: values})
    content = table.to_csv(index=False)
    model = post_file("train", content, target=target, penalty={"alpha": 1})["model"]
    files = {"file": content, "options": (None, to_json({"model": model, "passthrough": [target]}))}
    response = get_client().http.post("/v1/predict/upload/csv", files=files)
    assert response.text.splitlines()[0] == header


@pytest.mark.parametrize(
    "values", [pd.to_datetime(["2020-01-01"] * 2), [{"a": 1}] * 2, [[1.0], [1.0, 2.0]]]
)
def test_only_training_errors_suggest_exclude(values):
    frame = pd.DataFrame({"v": values, "y": [1, 2]})
    valid_values = [[1.0], [2.0]] if isinstance(values[0], list) else [1, 2]
    model = noiseridge.train(frame.assign(v=valid_values), target="y").model
    assert "exclude" in assert_rejected("train", frame, target="y").options
    error = assert_rejected("predict", frame, model=model)
    assert (error.code, error.columns, error.options) == ("not_a_feature", ["v"], [])
    assert "exclude" not in error.message


def test_passthrough_rows_stay_aligned_across_chunks(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("noiseridge.tables.formats.delimited._CHUNK_BYTES", 2**10)
    monkeypatch.setattr("noiseridge.operations.predict.predictions._MAX_PREDICTIONS_PER_CHUNK", 7)
    weights = np.where(np.arange(900) % 11, np.arange(900) / 100, np.nan)
    frame = pd.DataFrame({"id": [f"={index}" for index in range(900)], "weight": weights})
    frame.assign(zone="a").to_csv(tmp_path / "new.csv", index=False)
    (tmp_path / "model.json").write_text(MODEL.model_dump_json())
    paths = [str(tmp_path / name) for name in ("model.json", "new.csv")]
    main(["predict", *paths, "--missing", "drop", "--passthrough", "weight", "id"])
    actual = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert list(actual) == ["weight", "id", "y"]
    assert list(actual.id) == list("'" + frame.id)
    np.testing.assert_allclose(actual[["weight", "y"]], np.c_[weights, 2 * weights])


@pytest.mark.parametrize("encoding", ["one_hot", "reference"])
def test_records_equal_a_data_frame(encoding, monkeypatch):
    table = TABLE.assign(shade=list("xyzxyz"), height=[3, 1, 4, 1, 5, 9], sold=TABLE.y > 12)
    model = noiseridge.train(table, target="y", encoding=encoding, penalty={"alpha": 1}).model
    frame = table.replace(9, 9000)
    options = {"model": model, "passthrough": ["height", "zone"]}
    expected = noiseridge.predict(frame, **options)
    monkeypatch.delattr("noiseridge.operations.predict.predictions.open_table")
    actual = noiseridge.predict(frame.to_dict("records"), **options)
    assert_close(actual.predictions, expected.predictions)
    assert (actual.passthrough, actual.notes) == (expected.passthrough, expected.notes)


def test_missing_values_of_pandas_are_missing_in_records():
    records = [{"weight": pd.NA, "zone": "a"}, {"weight": 1, "zone": np.nan}]
    assert np.isnan(noiseridge.predict(records, model=MODEL, missing="drop").predictions).all()


def test_passthrough_of_a_matrix_selects_by_feature_name():
    data = {"feature_names": ["id", "b", "a"]}
    response = post_json("predict", [[7, 0, 1]], data=data, model=EXAMPLE_MODEL, passthrough=["id"])
    assert response["passthrough"] == {"id": ["7"]}
    assert_problem(send_json("predict", [[0, 1]], model=EXAMPLE_MODEL, passthrough=["id"]))


def test_values_beyond_ten_standard_deviations_are_counted():
    weights = TABLE.weight.mean() + TABLE.weight.std(ddof=0) * np.array([9.9, -9.9, 10.1, -10.1])
    frame = pd.DataFrame({"zone": "a", "weight": weights})
    for rows in (frame, np.c_[weights, np.ones(4), np.zeros(4)]):
        assert not noiseridge.predict(rows[:2], model=MODEL).notes
        response = noiseridge.predict(rows, model=MODEL)
        assert_close(response.predictions[:, 0], 2 * weights)
        (note,) = response.notes
        assert (note.code, note.columns) == ("extrapolation", ["weight"])
        assert '2 in "weight"' in note.message


@pytest.mark.parametrize(("to_matrix", "value"), [(np.asarray, 1), (sparse.csr_array, 0.3)])
def test_training_values_of_a_rare_feature_are_not_distant(to_matrix, value):
    x = np.c_[np.arange(1000.0), value * (np.arange(1000) == 5)]
    model = noiseridge.train(to_matrix(x), x.sum(axis=1), penalty={"alpha": 1}).model
    assert not noiseridge.predict(to_matrix(x), model=model).notes
    (note,) = noiseridge.predict(to_matrix(x * [1, 100]), model=model).notes
    assert (note.code, note.columns) == ("extrapolation", ["x2"])


def test_overflow_is_rejected_with_its_row(monkeypatch):
    monkeypatch.setattr("noiseridge.operations.predict.predictions._MAX_PREDICTIONS_PER_CHUNK", 2)
    model = EXAMPLE_MODEL | {"family": "poisson", "intercepts": [0], "coefficients": [[1, 0]]}
    rows = [[1, 0], [2, 0], [-800, 0], [800, 0]]
    assert_close(
        post_json("predict", rows[:3], model=model)["predictions"], np.exp(rows[:3])[:, :1]
    )
    problem = assert_problem(send_json("predict", rows, model=model))
    assert (problem["code"], problem["errors"][0]["pointer"]) == ("out_of_range", "/data/x/3")
    problem = assert_problem(send_file("predict", "a,b\n1,0\n2,0\n3,0\n705,0\n", model=model))
    assert problem["errors"][0]["line"] == 5
    assert assert_rejected("predict", [[1, 0], [0, np.inf]], model=model).pointer == "/data/x/1"


def test_replaced_field_of_a_model_takes_effect():
    model = noiseridge.Model.model_validate(EXAMPLE_MODEL)
    assert_close(noiseridge.predict([[0, 0]], model=model).predictions, [[0.24]])
    copy = model.model_copy(update={"intercepts": np.array([1.0])})
    model.intercepts = np.array([2.0])
    assert_close(noiseridge.predict([[0, 0]], model=copy).predictions, [[1]])
    assert_close(noiseridge.predict([[0, 0]], model=model).predictions, [[2]])


def test_class_index_beyond_int16_gives_its_label():
    assert post_json("predict", [[1]], model=build_classifier(70_000))["labels"] == ["c69999"]


@pytest.mark.parametrize(("header", "line"), [("x1\n", "1\n"), ("", "0 1:1\n")])
def test_many_classes_are_streamed_and_can_be_cancelled(header, line, tmp_path):
    row_count, class_count = 30_000, 1000
    (tmp_path / "new").write_text(header + line * row_count)
    options = PredictUploadOptions.model_validate({"model": build_classifier(class_count)})

    def iter_means():
        predictions = Predictions(options.model, options, [InputPartition(tmp_path / "new")])
        return predictions.map_chunks(lambda rows: rows.means)

    tracemalloc.start()
    assert sum(map(len, iter_means())) == row_count
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 8 * row_count * class_count / 2

    with active_budget.set(budget := Budget()):
        chunks = iter_means()
        next(chunks)
        budget.cancelled = True
        with pytest.raises(ComputationCancelledError):
            next(chunks)
