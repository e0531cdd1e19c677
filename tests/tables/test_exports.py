"""Tests on files as R, numpy, polars, spreadsheet programs and archivers write them."""

import datetime
import gzip
import io
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from tests.service import assert_problem, get_client, post_file, send_file
from tests.tables.sheets import (
    FRAME,
    OPTIONS,
    REFERENCE_CSV,
    assert_file_rejected,
    assert_fits,
    fit_file,
    make_workbook,
    write_to_bytes,
)

ROWS = [list(FRAME), *FRAME.to_numpy().tolist()]
HEADERLESS_CSV = REFERENCE_CSV.partition("\n")[2]


def make_zip(**files):
    def write_file(buffer):
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)

    return write_to_bytes(write_file)


def make_parquet(extra_column, **options):
    table = pa.table(FRAME).add_column(1, "other", extra_column)
    return write_to_bytes(lambda buffer: pq.write_table(table, buffer, **options))


def make_csv_with_text_column(*cells):
    lines = (
        f"{cell},{row}\n"
        for cell, row in zip(np.resize(cells, 8), HEADERLESS_CSV.split(), strict=True)
    )
    return "other,Fläche,rooms,price\n" + "".join(lines)


def make_savetxt_file(**options):
    return write_to_bytes(lambda buffer: np.savetxt(buffer, FRAME, encoding="utf-8", **options))


EQUIVALENT_FILES = {
    "gzip": gzip.compress(REFERENCE_CSV.encode()),
    "gzipped parquet": gzip.compress(write_to_bytes(FRAME.to_parquet)),
    "zip from a mac": make_zip(**{"flats.csv": REFERENCE_CSV, "__MACOSX/._flats.csv": "x"}),
    "zipped workbook": make_zip(flats=write_to_bytes(FRAME.to_excel)),
    "savetxt": make_savetxt_file(header="A remark\nFläche rooms price"),
    "savetxt with commas": make_savetxt_file(header="Fläche,rooms,price", delimiter=","),
    "polars' arrow": write_to_bytes(pl.from_pandas(FRAME).write_ipc, compression="zstd"),
    "full-width title": "Flats,,4 January\n" + REFERENCE_CSV,
}
FILES_WITH_EXTRA_COLUMN = {
    "escaped quotes": make_csv_with_text_column(r'"12\""', r'"say \"hi\" twice"', '"plain"'),
    "a path that ends in a backslash": make_csv_with_text_column('"C:\\dir\\"', '"a ""b"""'),
    "bare inch marks": make_csv_with_text_column('12" pipe', "plain"),
    "a very long cell": make_csv_with_text_column('"' + "long, " * 30_000 + '"', "short"),
    "a last firm named total": make_csv_with_text_column(*"abcdefg", "Total"),
    "delta strings": make_parquet(
        pa.array(list("abcdefgh")),
        use_dictionary=False,
        column_encoding={"other": "DELTA_BYTE_ARRAY"},
    ),
    "a half-hour zone": make_parquet(
        pa.array([datetime.datetime(2026, 1, 1)] * 8, pa.timestamp("us", "+05:30"))
    ),
    "decimal256": make_parquet(pa.array([Decimal(1)] * 8, pa.decimal256(50, 2))),
    "nested": make_parquet(pa.array([{"a": [1], "b": "x"}] * 8)),
    "ragged lists": make_parquet(pa.array([[1], [1, 2]] * 4)),
    "non-UTF-8 bytes": make_parquet(pa.array([b"\xff"] * 8)),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_export_gives_same_fit_as_reference_csv(name):
    assert_fits(fit_file(EQUIVALENT_FILES[name]))


@pytest.mark.parametrize("name", FILES_WITH_EXTRA_COLUMN)
def test_excluded_column_does_not_affect_fit(name):
    assert_fits(fit_file(FILES_WITH_EXTRA_COLUMN[name], exclude=["other"]))


def test_decimal256_delta_encoding_and_invalid_metadata_are_read():
    values = [1, 4, 2, 8, 5, 7, 3, 9]
    expected = FRAME.copy()
    expected.insert(1, "other", values)
    assert_fits(
        fit_file(make_parquet(pa.array(map(Decimal, values), pa.decimal256(50, 2)))), expected
    )
    delta = {"use_dictionary": False, "column_encoding": {"other": "DELTA_LENGTH_BYTE_ARRAY"}}
    assert_fits(fit_file(make_parquet(pa.array(map(str, values)), **delta)), expected)
    table = pa.table(FRAME).replace_schema_metadata({"pandas": '{"attributes": {"a": NaN}}'})
    assert_fits(fit_file(write_to_bytes(lambda buffer: pq.write_table(table, buffer))))


@pytest.mark.parametrize("list_type", [pa.list_(pa.float32()), pa.list_(pa.float64(), 2)], ids=str)
def test_list_column_expands_to_features_in_training_and_prediction(list_type):
    table = pa.table(
        {"v": pa.array(FRAME.to_numpy()[:, :2].tolist(), list_type), "price": FRAME.price}
    )
    for content in (
        write_to_bytes(lambda buffer: pq.write_table(table, buffer)),
        write_to_bytes(pl.from_arrow(table).write_ipc),
    ):
        assert_fits(fit_file(content), FRAME.set_axis(["v[0]", "v[1]", "price"], axis=1))
        model = post_file("train", content, target="price", features=["v"])["model"]
        assert len(post_file("predict", content, model=model)["predictions"]) == 8
    assert assert_file_rejected(FILES_WITH_EXTRA_COLUMN["ragged lists"])["errors"][0]["line"] == 2


@pytest.mark.parametrize("name", ["Δt", "µg", "Größe", "É", "año", "温度"])
def test_utf_8_is_not_detected_as_another_encoding(name):
    assert_fits(
        fit_file(REFERENCE_CSV.replace("Fläche", name)), FRAME.rename(columns={"Fläche": name})
    )


@pytest.mark.parametrize("marker", ["..", ":", "n.d."])
def test_row_with_missing_value_marker_is_dropped(marker):
    assert_fits(fit_file(f"{REFERENCE_CSV}{marker},1,5\n", missing="drop", missing_values=["n.d."]))


@pytest.mark.parametrize(
    "content",
    [
        HEADERLESS_CSV,
        make_csv_with_text_column("a", "b").partition("\n")[2],
        "1,2,3\n2,1,5\n4,4,4\n",
        "p,x\ne,x\np,b\ne,x\n",
    ],
)
def test_file_without_header_is_rejected(content):
    actual = assert_file_rejected(content, target="x1")
    assert actual["code"] == "no_header"
    assert "`header_row`" in actual["detail"]


def test_header_row_selects_or_disables_header():
    unnamed = FRAME.set_axis(["x1", "x2", "price"], axis=1)
    for content in (HEADERLESS_CSV, write_to_bytes(make_workbook(s=ROWS[1:]).save)):
        assert_fits(fit_file(content, header_row=0, target="x3"), unnamed)
    for content in (
        "a,b,price\n" + REFERENCE_CSV,
        write_to_bytes(make_workbook(s=[["a", "b", "price"], *ROWS]).save),
    ):
        assert_fits(fit_file(content, header_row=2))
    actual = post_file("svd", "3,1,2\n1,1,2\n", header_row=1)
    assert actual["dataset"]["feature_names"] == ["3", "1", "2"]


@pytest.mark.parametrize("names", [np.arange(400, 420, 2), [2019, 2020, 2021], range(3)], ids=str)
def test_ascending_numbers_are_accepted_as_header(names):
    frame = pd.DataFrame(np.random.default_rng(0).random((5, len(names))), columns=names)
    actual = post_file("svd", frame.to_csv(index=False))
    assert actual["dataset"]["feature_names"] == list(map(str, names))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (REFERENCE_CSV.replace("\n", "\nm²,count,EUR\n", 1), "units"),
        (FRAME.rename("r{}".format).to_csv()[1:], "row names"),
        (write_to_bytes(FRAME.rename(columns={"Fläche": "a"}).to_stata), "Stata"),
        (write_to_bytes(FRAME.rename(columns={"Fläche": "a"}).to_stata, version=118), "Stata"),
        (FRAME.to_json(orient="records", indent=2), "JSON"),
        (FRAME.to_html(), "HTML"),
        (make_zip(a=REFERENCE_CSV, b=REFERENCE_CSV), '"a", "b"'),
        (make_csv_with_text_column('"open', 'shut" here'), "quote"),
    ],
    ids=range(8),
)
def test_error_message_names_cause(content, cause):
    assert cause in assert_file_rejected(content)["detail"]


@pytest.mark.parametrize("label", ["Total", "Mean"])
@pytest.mark.parametrize("writer", ["to_csv", "to_parquet", "to_excel"])
def test_labeled_aggregate_row_is_rejected(label, writer):
    aggregate_row = (FRAME.sum() * [1, 0, 1] if label == "Total" else FRAME.mean()).round(2)
    frame = pd.concat([FRAME, aggregate_row.to_frame().T]).assign(name=[*"abcdefgh", label])
    content = write_to_bytes(getattr(frame, writer), index=False)
    assert f'"{label}"' in assert_file_rejected(content, exclude=["name"])["detail"]


def test_category_named_average_is_not_an_aggregate_row():
    frame = pd.DataFrame(
        {"a": [1, 3, 2, 2], "rating": ["Good", "Average"] * 2, "price": [4, 6, 5, 5]}
    )
    assert_fits(fit_file(frame.to_csv(index=False)), pd.get_dummies(frame, prefix_sep="="))


def make_xlsxwriter_file(modify_sheet):
    """Return `ROWS` at cell C2 of a workbook, after `modify_sheet(sheet, cell_format)`."""

    def write_file(buffer):
        with xlsxwriter.Workbook(buffer) as workbook:
            sheet = workbook.add_worksheet()
            for row_index, row in enumerate(ROWS):
                sheet.write_row(row_index + 1, 2, row)
            modify_sheet(sheet, workbook.add_format())

    return write_to_bytes(write_file)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (make_xlsxwriter_file(lambda sheet, _: sheet.write_formula("D5", "=1+1")), "formula"),
        (
            write_to_bytes(
                make_workbook(s=[["Title"], *ROWS[:3], [64, "=1+1", 990.25], *ROWS[4:]]).save
            ),
            "formula",
        ),
        (
            make_xlsxwriter_file(
                lambda sheet, cell_format: sheet.merge_range("D4:D5", 5, cell_format)
            ),
            "merged",
        ),
    ],
    ids=["zero", "empty", "merged"],
)
def test_uncalculated_or_merged_cell_is_rejected(content, cause):
    actual = assert_file_rejected(content, missing="drop")
    assert cause in actual["detail"]
    assert (actual["errors"][0]["column"], actual["errors"][0]["line"]) == ("rooms", 5)
    assert_fits(fit_file(content, exclude=["rooms"]), FRAME.drop(columns="rooms"))


def test_calculated_formula_and_merged_title_are_accepted():
    def add_formula_and_title(sheet, cell_format):
        sheet.write_formula("D5", "=1+1", cell_format, 2)
        sheet.merge_range("C1:E1", "Flats")

    assert_fits(fit_file(make_xlsxwriter_file(add_formula_and_title)))


def test_columns_operation_finds_table_and_lists_sheets():
    workbook = make_workbook(
        about=[["Source", "A survey"], ["Unit", "Euros"]],
        flats=[["Flats", None, "4 January"], [], *ROWS],
    )
    actual = post_file("columns", write_to_bytes(workbook.save))
    assert [column["name"] for column in actual["columns"]] == list(FRAME)
    assert actual["sheets"] == ["about", "flats"]
    assert (actual["sheet"], actual["header_row"]) == ("flats", 3)


def test_archive_over_decompression_limit_is_rejected():
    member = gzip.compress(b"1,2\n" * 2**22)
    oversized_gzip = gzip.compress(b"a,price\n") + member * 100
    for limit_mb, content in ((300, oversized_gzip), (1, make_zip(a="1\n" * 10**6))):
        actual = assert_problem(
            get_client(max_unpacked_mb=limit_mb).send_file("ridge", content, **OPTIONS), 413
        )
        assert actual["code"] == "unpacks_too_large"


def test_missing_value_marker_matches_float32_and_decimal_comma():
    frame = pd.concat([FRAME, FRAME[:1].assign(rooms=-999.9)], ignore_index=True)
    assert_fits(
        fit_file(
            write_to_bytes(frame.astype("float32").to_parquet),
            missing="drop",
            missing_values=[-999.9],
        )
    )
    assert_fits(
        fit_file(frame.to_csv(sep=";", decimal=","), missing="drop", missing_values=["-999,9"])
    )


@pytest.mark.parametrize("statistics", [["sum", "mean"], ["mean", "std"]], ids=str)
def test_several_trailing_aggregate_rows_are_rejected(statistics):
    frame = pd.concat([FRAME, FRAME.agg(statistics)])
    assert assert_file_rejected(frame.to_csv())["code"] == "total_row"


def test_total_row_after_subtotals_is_rejected():
    top, bottom = FRAME[:4], FRAME[4:]
    frame = pd.concat([top, top.agg(["sum"]), bottom, bottom.agg(["sum"]), FRAME.agg(["sum"])])
    assert assert_file_rejected(frame.to_csv())["code"] == "total_row"


@pytest.mark.parametrize("decimal", [".", ","])
def test_r_write_table_output_with_comma_in_cell_is_read(decimal):
    rows = (
        f'"{row_index}" "Smith, J" {row.replace(",", " ").replace(".", decimal)}\n'
        for row_index, row in enumerate(HEADERLESS_CSV.split())
    )
    assert_fits(fit_file('"who" "Fläche" "rooms" "price"\n' + "".join(rows), exclude=["who"]))


def test_unsupported_arrow_type_is_not_reported_as_corruption():
    file = io.BytesIO()
    pl.DataFrame({"a": pl.Series([1, 2], dtype=pl.Int128), "y": [1, 3]}).write_ipc(file)
    assert "Int128" in assert_problem(send_file("svd", file.getvalue()))["detail"]


def test_nul_byte_error_reports_line():
    content = b"a,b\n" + b"1,2\n" * 40 + b"3,\0 4\n"
    assert "line 42 holds a NUL" in assert_problem(send_file("svd", content))["detail"]


def test_single_column_of_decimal_commas_requires_decimal_option():
    text = "a\n3,0\n0\n4,0\n"
    assert post_file("svd", text, decimal=",")["singular_values"] == [pytest.approx(5)]
    problem = assert_problem(send_file("svd", text, features=["a"]))
    assert "`decimal`" in problem["detail"]
    assert problem["options"] == ["decimal"]
