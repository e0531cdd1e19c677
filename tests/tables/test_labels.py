"""Labels of categories, classes and groups: normalized in files, and verbatim in memory."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import noiseridge
from tests.service import assert_problem, call_library, post_file, send_file
from tests.tables.sheets import (
    FRAME,
    assert_file_rejected,
    fit_file,
    write_to_bytes,
)


@pytest.mark.parametrize("file_format", ["csv", "xlsx"])
def test_text_codes_remain_distinct(file_format):
    def write_file(*codes):
        frame = FRAME.assign(code=codes * 2)
        return frame.to_csv() if file_format == "csv" else write_to_bytes(frame.to_excel)

    actual = fit_file(write_file("1.1", "1.10", "007", "07"), categorical=["code"])
    assert actual["dataset"]["feature_names"][2:] == [
        "code=1.1",
        "code=1.10",
        "code=007",
        "code=07",
    ]
    assert (
        "two spellings"
        in assert_file_rejected(write_file("250", "250.0", "a", "b"), categorical=["code"])[
            "detail"
        ]
    )


@pytest.mark.parametrize("writer", ["to_csv", "to_parquet", "to_excel"])
def test_labels_are_normalized_in_every_format(writer):
    days = pd.to_datetime(["2026-01-01 00:00", "2026-01-02 09:30"] * 4)
    frame = FRAME.assign(day=days, flag=[True, False] * 4, dose=[1e-5, 2.5] * 4)
    content = write_to_bytes(getattr(frame, writer))
    names = fit_file(content, categorical=["day", "flag", "dose"])["dataset"]["feature_names"]
    assert names[2:] == [
        "day=2026-01-01",
        "day=2026-01-02 09:30:00",
        "flag=false",
        "flag=true",
        "dose=1e-05",
        "dose=2.5",
    ]


LABELS = {
    "doses": [0.5, 1.0, 12.0, 2.5],
    "times": [datetime.time(8), datetime.time(12, 30), datetime.time(0), datetime.time(9, 0, 1)],
    "zoned": pd.date_range("2020-03-28", periods=4, freq="18h", tz="Europe/Paris"),
}


@pytest.mark.parametrize("name", LABELS)
def test_levels_are_equal_across_formats(name):
    frame = FRAME.assign(label=pd.Series(LABELS[name]).repeat(2).reset_index(drop=True))
    files = [
        write_to_bytes(frame.to_parquet),
        frame.to_csv(index=False),
        frame.to_csv(index=False, sep=";", decimal=","),
        pl.from_pandas(frame).write_csv(),
    ]
    first, *others = (fit_file(file, categorical=["label"]) for file in files)
    assert len(first["dataset"]["feature_names"]) == 6
    for other in others:
        assert other["dataset"]["feature_names"] == first["dataset"]["feature_names"]


def test_decimal_comma_applies_to_groups_and_holdout_when_numbers_are_integers():
    frame = FRAME.round().astype(int).assign(year=[1.0, 2, 9, 10, 11, 12, 12, 20])
    options = {
        "groups": "year",
        "cv": {"method": "forward"},
        "holdout": {"column": "year", "value": 20},
    }
    actual, expected = (
        post_file("path", text, target="price", kind="dropout", levels=[0.1, 0.5], **options)
        for text in (frame.to_csv(index=False, sep=";", decimal=","), frame.to_csv(index=False))
    )
    assert actual == expected
    assert actual["dataset"]["rows_held_out"] == 1


def test_r_exponents_are_normalized_and_comma_separated_codes_are_unchanged():
    text = 'code,picks,price\n1e+05,"1,2",1\n7,"1,0",2\n1E5,"1,2",4\n'
    names = fit_file(text, categorical=["code", "picks"])["dataset"]["feature_names"]
    assert set(names) == {"code=7", "code=100000", "code=1E5", "picks=1,0", "picks=1,2"}


@pytest.mark.parametrize("writer", ["to_csv", "to_parquet", "to_excel"])
def test_boolean_target_has_the_same_labels_in_every_format(writer):
    content = write_to_bytes(getattr(FRAME.assign(price=FRAME.price > 1500), writer), index=False)
    actual = post_file("train", content, target="price", family="binomial", positive_label="False")
    assert actual["model"]["labels"] == ["true", "false"]


def test_error_for_class_target_names_the_option_to_set():
    text, mixed = "a,y\n1,cat\n2,dog\n3,cat\n4,dog\n", "a,y\n1,4\n2,4\n3,4\n4,rotary\n"
    assert (
        "`family`"
        in assert_problem(send_file("train", text, target="y", family="gaussian"))["detail"]
    )
    options = {"target": "y", "family": "binomial"}
    assert "`categorical`" in assert_problem(send_file("train", mixed, **options))["detail"]
    assert post_file("train", mixed, categorical=["y"], **options)["model"]["labels"] == [
        "4",
        "rotary",
    ]


X = np.random.default_rng(0).normal(size=(24, 2))
TRAIN_OPTIONS = {"family": "binomial", "penalty": {"alpha": 1}}
# In a file, the reader would rewrite, merge or reject each of these pairs.
VERBATIM_LABELS = [
    ["EU", "NA"],
    ["FALSE", "TRUE"],
    ["1", "1.0"],
    ["A", "a"],
    [" a", "a"],
    ["#REF!", "null"],
]


@pytest.mark.parametrize("labels", VERBATIM_LABELS)
def test_default_missing_option_does_not_change_result_for_arrays(labels):
    y, groups = labels * 12, np.repeat(["NA", "EU", "TRUE"], 8)
    expected = call_library("train", X, y, groups=groups, **TRAIN_OPTIONS)
    actual = call_library("train", X, y, groups=groups, missing="error", **TRAIN_OPTIONS)
    assert actual == expected
    assert actual["model"]["labels"] == labels


@pytest.mark.parametrize("labels", VERBATIM_LABELS)
@pytest.mark.parametrize("x", [X, pd.DataFrame(X, columns=["a", "b"])], ids=["array", "frame"])
def test_table_reader_keeps_in_memory_labels_verbatim(x, labels):
    groups = np.repeat(["NA", "EU", "TRUE"], 8)
    actual = call_library("train", x, labels * 12, groups=groups, missing="drop", **TRAIN_OPTIONS)
    assert actual["model"]["labels"] == labels
    assert actual["dataset"]["rows_dropped"] == 0


def test_nulls_and_explicit_markers_are_missing_in_memory():
    frame = FRAME.assign(zone=["NA", "NA", 1.0, 1, None, np.nan, pd.NA, "?"])
    options = {"categorical": ["zone"], "missing": "drop", "missing_values": ["?"]}
    actual = call_library("ridge", frame, target="price", penalty={"alpha": 1}, **options)
    assert actual["dataset"]["feature_names"][2:] == ["zone=1", "zone=NA"]
    assert actual["dataset"]["rows_dropped"] == 4


@pytest.mark.parametrize("is_trained_on_file", [False, True])
def test_model_finds_its_levels_in_files_and_data_frames(tmp_path, is_trained_on_file):
    frame, path = FRAME.assign(zone=["TRUE", "EU", "2.0", "EU"] * 2), tmp_path / "zones.csv"
    frame.to_csv(path, index=False)
    options = {"target": "price", "categorical": ["zone"], "penalty": {"alpha": 1}}
    model = noiseridge.train(path if is_trained_on_file else frame, **options).model
    from_file, from_frame = (noiseridge.predict(rows, model=model) for rows in (path, frame))
    assert from_file.model_dump_json() == from_frame.model_dump_json()
    assert not from_file.notes
