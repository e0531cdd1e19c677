"""Tests of the formats that store types: Parquet, Arrow and xlsx."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.service import assert_problem, get_client, get_note_codes
from tests.tables.sheets import (
    FRAME,
    OPTIONS,
    assert_file_rejected,
    assert_fits,
    fit_file,
    make_workbook,
    write_to_bytes,
)


def write_arrow_stream(buffer):
    table = pa.table(FRAME)
    with pa.ipc.new_stream(buffer, table.schema) as writer:
        writer.write_table(table, max_chunksize=3)


ROWS = [list(FRAME), *FRAME.to_numpy().tolist()]
EQUIVALENT_FILES = {
    "parquet": write_to_bytes(FRAME.to_parquet),
    "row groups": write_to_bytes(FRAME.to_parquet, row_group_size=3),
    "saved index": write_to_bytes(FRAME.set_axis([9, 4, 7, 1, 0, 3, 2, 8]).to_parquet),
    "float32": write_to_bytes(FRAME.astype("float32").to_parquet),
    "decimals": write_to_bytes(FRAME.map(Decimal).to_parquet),
    "numbers as text": write_to_bytes(FRAME.astype(str).to_parquet),
    "arrow": write_to_bytes(FRAME.to_feather),
    "arrow stream": write_to_bytes(write_arrow_stream),
    "xlsx": write_to_bytes(FRAME.to_excel, startrow=3, startcol=2, index=False),
    "xlsx with an index": write_to_bytes(FRAME.to_excel),
    "cover sheet and title": write_to_bytes(
        make_workbook(about=[["Notes"]], flats=[["Flats"], [], *ROWS]).save
    ),
    "a cell typed as text": write_to_bytes(
        make_workbook(s=[*ROWS[:-1], [" 58 ", "1", "870.0"]]).save
    ),
    "decimal commas among stored numbers": write_to_bytes(
        make_workbook(s=[ROWS[0], ["81,5", 3, "1.450,5"], ["120,25", 5, "2.210"], *ROWS[3:]]).save
    ),
    "spaced thousands among stored numbers": write_to_bytes(
        make_workbook(s=[ROWS[0], ["81,5", 3, "1\u00a0450,5"], *ROWS[2:]]).save
    ),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_typed_file_gives_same_fit_as_reference_csv(name):
    assert_fits(fit_file(EQUIVALENT_FILES[name]))


def test_streamed_parquet_gives_same_fit(monkeypatch):
    monkeypatch.setattr("noiseridge.tables.formats.table._MAX_RESIDENT_BYTES", 0)
    assert_fits(fit_file(EQUIVALENT_FILES["row groups"]))


@pytest.mark.parametrize("writer", ["to_parquet", "to_feather", "to_excel", "to_csv"])
def test_booleans_and_categories_are_encoded_in_every_format(writer):
    frame = FRAME.assign(lift=[True, False] * 4, zone=pd.Categorical(list("nsnsnnss")))
    expected = pd.get_dummies(frame, prefix_sep="=")
    assert_fits(fit_file(write_to_bytes(getattr(frame, writer))), expected)


@pytest.mark.parametrize("writer", ["to_parquet", "to_feather"])
def test_named_index_is_excluded_unless_requested(writer):
    frame = FRAME.assign(id=[5, 3, 9, 1, 7, 2, 8, 4])
    content = write_to_bytes(getattr(frame.set_index("id"), writer))
    assert_fits(fit_file(content))
    assert "index_left_out" in get_note_codes(fit_file(content))
    assert_fits(fit_file(content, features=["Fläche", "rooms", "id"]), frame)


@pytest.mark.parametrize("writer", ["to_parquet", "to_feather"])
@pytest.mark.parametrize("levels", [[1, 2], ["1", "2"]])
def test_codes_stored_as_a_category_become_indicators(writer, levels):
    frame = FRAME.assign(code=pd.Categorical(levels * 4))
    expected = pd.get_dummies(frame, prefix_sep="=")
    assert_fits(fit_file(write_to_bytes(getattr(frame, writer))), expected)


@pytest.mark.parametrize("writer", ["to_parquet", "to_excel", "to_csv"])
def test_not_missing_keeps_level_named_na(writer):
    frame = FRAME.assign(region=["NA", "EU"] * 4)
    content = write_to_bytes(getattr(frame, writer))
    assert "`not_missing`" in assert_file_rejected(content)["detail"]
    expected = pd.get_dummies(frame, prefix_sep="=")
    assert_fits(fit_file(content, not_missing=["NA"]), expected)


def test_workbook_numbers_keep_full_precision():
    frame = FRAME.assign(rooms=FRAME.rooms * 1.234567e-13)
    actual = fit_file(write_to_bytes(frame.to_excel), penalty={"lambda": 0})["ridge"][
        "coefficients"
    ]
    expected = fit_file(frame.to_csv(), penalty={"lambda": 0})["ridge"]["coefficients"]
    np.testing.assert_allclose(actual, expected, rtol=1e-10)


def test_sheet_option_selects_sheet():
    content = write_to_bytes(make_workbook(old=ROWS[:5], new=ROWS).save)
    assert_fits(fit_file(content, sheet="New"))
    assert "sheet_read" in get_note_codes(fit_file(content))
    problem = assert_file_rejected(content, sheet="other")
    assert '"old", "new"' in problem["detail"]
    assert problem["options"] == ["sheet"]


@pytest.mark.parametrize("cell", ["#DIV/0!", "#N/A", "two", datetime.date(2026, 3, 4)])
def test_invalid_workbook_cell_is_rejected_even_with_missing_drop(cell):
    content = write_to_bytes(
        make_workbook(s=[["Title"], *ROWS[:3], [], [64, cell, 990], *ROWS[4:]]).save
    )
    error = assert_file_rejected(content, missing="drop")["errors"][0]
    assert (error["column"], error["line"]) == ("rooms", 6)


@pytest.mark.parametrize("writer", ["to_parquet", "to_excel"])
def test_date_column_error_suggests_exclude(writer):
    content = write_to_bytes(getattr(FRAME.assign(sold=pd.date_range("2026", periods=8)), writer))
    assert "`exclude`" in assert_file_rejected(content)["detail"]
    assert_fits(fit_file(content, exclude=["sold"]))


@pytest.mark.parametrize("name", ["parquet", "arrow", "xlsx"])
def test_truncated_file_is_rejected(name):
    assert (
        assert_file_rejected(EQUIVALENT_FILES[name][: len(EQUIVALENT_FILES[name]) // 2])["code"]
        == "damaged_file"
    )


def test_file_over_decompression_limit_is_rejected():
    zeros = pa.table({"a": np.zeros(10**6), "price": np.zeros(10**6)})
    oversized_workbook = make_workbook(s=ROWS)
    oversized_workbook["s"]["XFD1048576"] = 1
    for content in (
        write_to_bytes(lambda buffer: pq.write_table(zeros, buffer)),
        write_to_bytes(zeros.to_pandas().to_feather, compression="zstd"),
        write_to_bytes(oversized_workbook.save),
    ):
        assert len(content) < 10**5
        response = get_client(max_unpacked_mb=5).send_file("ridge", content, **OPTIONS)
        assert assert_problem(response, 413)["code"] == "unpacks_too_large"


def test_shared_string_counts_toward_decompression_limit_for_each_use():
    row_count, text = 3000, "x" * 30_000
    column = pa.DictionaryArray.from_arrays(np.zeros(row_count, np.int32), [text])
    table = pa.table({"a": np.arange(row_count), "remark": column, "price": np.ones(row_count)})
    for content in (
        write_to_bytes(lambda buffer: pq.write_table(table, buffer)),
        write_to_bytes(lambda buffer: pq.write_table(table, buffer, store_schema=False)),
        write_to_bytes(table.to_pandas().to_feather),
        write_to_bytes(table.to_pandas().to_excel, engine="xlsxwriter"),
    ):
        assert len(content) < 2 * 10**5
        response = get_client(max_unpacked_mb=5).send_file("ridge", content, **OPTIONS)
        assert assert_problem(response, 413)["code"] == "unpacks_too_large"
