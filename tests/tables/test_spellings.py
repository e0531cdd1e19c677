"""The same data gives the same model in any text encoding, number format or stored type."""

import gzip

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import noiseridge
from noiseridge.tables.columns.categories import sort_levels
from noiseridge.tables.formats.table import translate_decoder_errors
from tests.reference import assert_close
from tests.service import assert_problem, get_note_codes, post_file, send_file
from tests.tables.sheets import (
    FRAME,
    REFERENCE_CSV,
    assert_file_rejected,
    assert_fits,
    fit_file,
    make_workbook,
    write_to_bytes,
)

UNPENALIZED = {"target": "price", "penalty": {"lambda": 0}}


def make_city_csv(name, levels):
    return pd.DataFrame({name: levels * 4, "price": range(4 * len(levels))}).to_csv(index=False)


@pytest.mark.parametrize("text", ["Año", "Tromsø", "m²", "£", "€€€€", "Þórshöfn"])
def test_windows_1252_is_the_default_and_its_note_quotes_the_text(text):
    for name, level in ((text, "b"), ("city", text)):
        actual = fit_file(make_city_csv(name, ["a", level]).encode("cp1252"))
        assert f"{name}={level}" in actual["dataset"]["feature_names"]
        (note,) = (note for note in actual["notes"] if note["code"] == "encoding_guessed")
        assert f'"{text}"' in note["message"]


@pytest.mark.parametrize("encoding", ["cp932", "GBK", "utf_16_le", "utf-32", "UTF8", "utf-8-sig"])
def test_text_encoding_names_any_codec(encoding):
    content = gzip.compress(make_city_csv("都市", ["北海道", "大阪"]).encode(encoding))
    actual = fit_file(content, text_encoding=encoding)
    assert actual["dataset"]["feature_names"] == ["都市=北海道", "都市=大阪"]
    assert "encoding_guessed" not in get_note_codes(actual)


@pytest.mark.parametrize("encoding", ["klingon", "hex", "rot13", "punycode", "undefined", "\0", ""])
def test_codec_that_is_not_a_file_encoding_is_rejected(encoding):
    problem = assert_file_rejected(REFERENCE_CSV, text_encoding=encoding)
    assert problem["errors"][0]["pointer"] == "/text_encoding"


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (make_city_csv("city", ["Омск", "a"]).encode("cp1251"), {}),
        (make_city_csv("город", ["a", "b"]).encode("cp1251"), {}),
        (make_city_csv("цена", [1, 2]).encode("cp1251"), {"target": "цена"}),
        (REFERENCE_CSV.encode() + b"1,2,3\xa0\n", {}),
        (REFERENCE_CSV.encode("utf-16-le"), {}),
        (REFERENCE_CSV.encode(), {"text_encoding": "ascii"}),
    ],
    ids=["level", "name", "target", "mixed", "no byte-order mark", "wrong codec"],
)
def test_text_in_another_encoding_is_rejected(content, options):
    assert assert_file_rejected(content, **options)["options"] == ["text_encoding"]


def test_new_rows_in_another_script_need_text_encoding():
    text = make_city_csv("city", ["Омск", "Казань"])
    model = post_file("train", text, **UNPENALIZED)["model"]
    problem = assert_problem(send_file("predict", text.encode("cp1251"), model=model))
    assert problem["options"] == ["text_encoding"]
    actual = post_file("predict", text.encode("cp1251"), model=model, text_encoding="cp1251")
    assert_close(np.ravel(actual["predictions"])[:2], [3, 4])


@pytest.mark.parametrize(("remark", "encoding"), [("\x01\x02\x1b", "utf-8"), ("Омск", "cp1251")])
def test_unused_column_does_not_affect_decoding(remark, encoding):
    frame = FRAME.rename(columns={"Fläche": "area"})
    content = frame.assign(remark=remark).to_csv().encode(encoding)
    assert_fits(fit_file(content, exclude=["remark"]), frame)


def make_formatted_workbook(values, number_formats):
    """Return a workbook whose table starts in column B, with "rate" in `number_formats`."""
    rows = ([None, value, index**2] for index, value in enumerate(values))
    workbook = make_workbook(s=[[None, "rate", "price"], *rows])
    for row, number_format in enumerate(np.resize(number_formats, len(values)), 2):
        workbook.active.cell(row, 2).number_format = str(number_format)
    return write_to_bytes(workbook.save)


@pytest.mark.parametrize(
    ("number_format", "cells"),
    [
        ("0%", ["7%", "112.5%", "-300%"]),
        ("0.000%;[Red]-0.000%", ["7%", "112.5%", "-300%"]),
        ('0.00"%"', ["0.07%", "1.125%", "-3%"]),
        ("#,##0.00\\ [$€-407]", ["0.07 €", "1.125 €", "-3 €"]),
        ('_("$"* #,##0.00_)', ["$0.07", "$1.125", "-$3"]),
        ("[$-409]#,##0.00\\ _€", ["0.07", "1.125", "-3"]),
    ],
)
def test_workbook_gives_the_model_of_its_csv(number_format, cells):
    text = pd.DataFrame({"rate": cells, "price": [0, 1, 4]}).to_csv()
    workbook = make_formatted_workbook([0.07, 1.125, -3], [number_format])
    actual, expected = (post_file("train", each, **UNPENALIZED) for each in (workbook, text))
    for response in (actual, expected):
        response["model"].pop("decimal", None)
    assert actual["model"] == expected["model"]


@pytest.mark.parametrize("number_formats", [["0%", "0%", "General"], ['"$"0', "[$€-2] 0"]])
def test_workbook_column_of_mixed_units_is_rejected(number_formats):
    problem = assert_file_rejected(make_formatted_workbook([0.1, 0.3, 20], number_formats))
    assert (problem["code"], problem["columns"]) == ("not_a_number", ["rate"])


@pytest.mark.parametrize(("unit", "number_format"), [("", "0%"), ("$", "0 [$€-407]")])
def test_workbook_of_new_rows_in_another_unit_is_rejected(unit, number_format):
    text = "rate,price\n" + "".join(f"{unit}{rate},{rate}\n" for rate in range(5, 61))
    model = post_file("train", text, **UNPENALIZED)["model"]
    response = send_file("predict", make_formatted_workbook([0.15], [number_format]), model=model)
    assert assert_problem(response)["code"] == "unit_differs"


@pytest.mark.parametrize("levels", [("5%", "10%"), ("0.05", "0.1")])
def test_percent_cells_match_levels_by_value(levels):
    model = post_file("train", make_city_csv("rate", levels), categorical=["rate"], **UNPENALIZED)
    content = make_formatted_workbook([0.05, 0.1], ["0%"])
    actual = post_file("predict", content, model=model["model"])
    assert_close(np.ravel(actual["predictions"]), [3, 4])


def test_header_error_names_the_sheet_and_columns_lists_the_sheets():
    rows = FRAME.to_numpy().tolist()
    workbook = make_workbook(draft=[["a", "a", "price"], *rows], final=[list(FRAME), *rows])
    content = write_to_bytes(workbook.save)
    problem = assert_file_rejected(content)
    assert 'the sheet "draft"' in problem["detail"]
    assert problem["options"] == ["sheet"]
    actual = post_file("columns", content)
    assert (actual["sheets"], actual["columns"]) == (["draft", "final"], [])
    assert assert_problem(send_file("columns", content, sheet="draft"))["code"] == problem["code"]
    assert post_file("columns", content, features=["rooms", "absent"])["sheet"] == "final"


def test_columns_reports_an_unnamed_index_and_a_file_without_rows():
    assert post_file("columns", FRAME.to_csv())["has_unnamed_index"]
    assert not post_file("columns", REFERENCE_CSV.replace("\n", ",\n"))["has_unnamed_index"]
    assert assert_problem(send_file("columns", "a,b\n", target="b"))["code"] == "no_rows"


def test_numeric_names_match_by_value():
    text = FRAME.set_axis(["1100.0", "1102.5", "price"], axis=1).to_csv()
    noise = {"kind": "empirical", "samples": [[1, 0]], "feature_names": ["1102,50", "1.1e3"]}
    model = post_file("train", text, noise=noise, **UNPENALIZED)["model"]
    renamed = FRAME.set_axis(["1100", "1102,5", "price"], axis=1).to_csv(sep=";", decimal=",")
    actual, expected = (post_file("predict", each, model=model) for each in (renamed, text))
    assert actual["predictions"] == expected["predictions"]


@pytest.mark.parametrize("chunk_bytes", [1, 2**20])
@pytest.mark.parametrize("tail", [",,\n,,\n", '"","",""\r\n\r\n', " , ,\n,,"])
def test_new_rows_end_at_the_last_filled_row(monkeypatch, chunk_bytes, tail):
    monkeypatch.setattr("noiseridge.tables.formats.delimited._CHUNK_BYTES", chunk_bytes)
    model = post_file("train", REFERENCE_CSV, **UNPENALIZED)["model"]
    content = f'Fläche,rooms,remark\n1,2,a\n,,\n,,\n3,4,"b\n,\n"\n{tail}'
    actual = post_file("predict", content, model=model, missing="drop")["predictions"]
    assert [row in (None, [None]) for row in actual] == [False, True, True, False]


def test_level_order_does_not_depend_on_the_input_order():
    expected = ["1", "10", "2", "nan"]
    assert sort_levels(["nan", "2", "10", "1"]) == sort_levels(["2", "nan", "1", "10"]) == expected


def test_forward_rejects_an_order_that_parquet_has_lost():
    order = [10, 11, 12, 1]
    frame = FRAME.assign(month=pd.Categorical(np.repeat(order, 2), order, ordered=True))
    options = {"target": "price", "groups": "month", "cv": {"method": "forward"}}
    assert (
        assert_problem(send_file("train", frame.to_parquet(), **options))["code"]
        == "unsorted_groups"
    )
    notes = post_file("train", write_to_bytes(frame.to_feather), **options)["notes"]
    assert any('from "10" to "1"' in note["message"] for note in notes)


@pytest.mark.parametrize("frequency", ["Y", "Q", "M", "D"])
def test_periods_in_parquet_are_the_groups_of_the_frame(frequency):
    periods = pd.period_range("1969-11", periods=4, freq=frequency).repeat(2)
    frame = FRAME.assign(period=periods)
    holdout = {"column": "period", "value": str(periods[-1])}
    options = {
        "target": "price",
        "groups": "period",
        "cv": {"method": "forward"},
        "holdout": holdout,
    }
    expected = noiseridge.train(frame, **options).model_dump(mode="json")
    table = pa.table(frame)
    # A process that has not imported pandas reads the periods as integers.
    plain = table.set_column(3, "period", pa.array(periods.asi8))
    for each in (table, plain):
        content = write_to_bytes(lambda buffer, each=each: pq.write_table(each, buffer))
        actual = post_file("train", content, **options)
        assert (actual["notes"], actual["metrics"]) == (expected["notes"], expected["metrics"])
        assert assert_file_rejected(content)["suggested_options"] == {"exclude": ["period"]}


def test_times_in_an_unknown_zone_are_read_as_utc():
    times = pa.array([0, 0, 0, 0, 0, 0, 3600, 3600], pa.timestamp("s", "Mars/Olympus"))
    table = pa.table(FRAME).append_column("time", times)
    content = write_to_bytes(lambda buffer: pq.write_table(table, buffer))
    holdout = {"column": "time", "value": "1970-01-01T01:00:00Z"}
    assert_fits(fit_file(content, holdout=holdout), FRAME[:6])


def test_unsigned_128_bit_integers_are_numbers():
    frame = pl.from_pandas(FRAME).cast({"rooms": pl.UInt128})
    actual = noiseridge.ridge(frame, target="price", penalty={"alpha": 2})
    assert_fits(actual.model_dump(mode="json"))


def test_termination_is_not_reported_as_a_damaged_file():
    with pytest.raises(SystemExit), translate_decoder_errors("a Parquet file"):
        raise SystemExit(143)


@pytest.mark.parametrize("writer", ["to_parquet", "to_feather"])
def test_category_of_integers_is_a_target_of_classes(writer):
    frame = FRAME.assign(grade=pd.Categorical([20, 35, 50, 20, 35, 50, 20, 35]))
    content, options = (
        write_to_bytes(getattr(frame, writer)),
        {"target": "grade", "penalty": {"alpha": 1}},
    )
    model = post_file("train", content, **options)["model"]
    assert (model["family"], model["labels"]) == ("binomial", ["20", "35", "50"])
    assert noiseridge.train(frame, **options).model.labels == model["labels"]
    target = post_file("columns", content, target="grade")["target"]
    assert (target["family"], target["labels"]) == ("binomial", model["labels"])
    assert post_file("train", content, family="poisson", **options)["model"]["family"] == "poisson"


@pytest.mark.parametrize("convert", [pd.Categorical, lambda y: pa.array(y).dictionary_encode()])
def test_category_of_integers_beside_a_matrix_is_a_target_of_classes(convert):
    x, y = FRAME.to_numpy(), convert([20, 5] * 4)
    assert noiseridge.train(x, y, penalty={"alpha": 1}).model.labels == ["5", "20"]
    assert noiseridge.train(x, y, family="gaussian").model.family == "gaussian"


@pytest.mark.parametrize("names", [pd.Index(["a", "b"]), pd.RangeIndex(2)])
def test_feature_names_may_be_a_pandas_index_with_missing(names):
    x = FRAME.to_numpy()[:, :2]
    actual = noiseridge.train(x, FRAME.price, feature_names=names, missing="fill")
    assert actual.model.feature_names == list(map(str, names))
