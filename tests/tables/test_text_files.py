"""Variants of delimited text give the reference fit, or an error with a column and a line."""

import csv
import gzip

import numpy as np
import pandas as pd
import pytest

from tests.reference import make_regression
from tests.service import get_note_codes, post_file
from tests.tables.sheets import (
    FRAME,
    REFERENCE_CSV,
    assert_file_rejected,
    assert_fits,
    fit_file,
    format_csv,
)

SWAP_SEPARATORS = str.maketrans(".,", ",.")
FRENCH_SEPARATORS = str.maketrans("_.", "\u202f,")
EQUIVALENT_FILES = {
    "reference": REFERENCE_CSV,
    "no last newline": REFERENCE_CSV.rstrip(),
    "byte-order mark": REFERENCE_CSV.encode("utf-8-sig"),
    "utf-16": REFERENCE_CSV.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + REFERENCE_CSV).encode("utf-16-be"),
    "windows-1252": REFERENCE_CSV.encode("cp1252"),
    "decomposed accents": REFERENCE_CSV.replace("ä", "a\u0308"),
    "crlf": REFERENCE_CSV.replace("\n", "\r\n"),
    "cr newlines": REFERENCE_CSV.replace("\n", "\r"),
    "cr cr lf newlines": REFERENCE_CSV.replace("\n", "\r\r\n"),
    "pipes": REFERENCE_CSV.replace(",", "|"),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "thousands": format_csv(lambda value: f'"{value:,.3f}"', ","),
    "european thousands": format_csv(lambda value: f"{value:,.3f}".translate(SWAP_SEPARATORS), ";"),
    "french thousands": format_csv(lambda value: f"{value:_.3f}".translate(FRENCH_SEPARATORS), ";"),
    "swiss thousands": format_csv(lambda value: f"{value:,.4f}".replace(",", "'"), ";"),
    "currency": format_csv(lambda value: f"${value}", ","),
    "exponents": format_csv(lambda value: f"{value:+.8E}", ","),
    "padded": format_csv(lambda value: f" {value:10} ", ","),
    "space before quotes": format_csv(lambda value: f'"{value:,}"', ", "),
    "all quoted": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "title": "Flats, 2026\nprice list\n\n" + REFERENCE_CSV,
    "title with a stray quote": 'Flats with 12" walls\n' + REFERENCE_CSV,
    "excel's separator hint": "sep=;\n" + REFERENCE_CSV.replace(",", ";"),
    "blank rows": "\n" + REFERENCE_CSV.replace("\n64", "\n\n,,\n64") + "\n \n",
    "trailing separator": REFERENCE_CSV.replace("\n", ",\n"),
    "trailing separator below the header": REFERENCE_CSV.replace("\n", ",\n").replace(
        ",\n", "\n", 1
    ),
    "pandas index": FRAME.to_csv(),
    "pandas index saved twice": FRAME.reset_index(names="Unnamed: 0").to_csv(),
    "r row names": FRAME.rename(str).to_csv(quoting=csv.QUOTE_NONNUMERIC).removeprefix('"",'),
    "spaces": FRAME.rename(str).to_csv(sep=" ", quoting=csv.QUOTE_NONNUMERIC)[3:],
    "aligned with spaces": FRAME.to_string(index=False),
    "other letter case": REFERENCE_CSV.replace("price", " PRICE "),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_text_variant_gives_same_fit_as_reference_csv(name):
    assert_fits(fit_file(EQUIVALENT_FILES[name]))


@pytest.mark.parametrize(
    ("cell", "code"),
    [
        ("2o", "not_a_number"),
        ("#DIV/0!", "not_a_number"),
        ("inf", "not_a_number"),
        ("1e999", "not_a_number"),
        ("0x10", "not_a_number"),
        ('"2,5"', "not_a_number"),
        ("2%", "not_a_number"),
        ("", "missing_values"),
        ("NA", "missing_values"),
        ("nan", "missing_values"),
        ("?", "missing_values"),
    ],
)
def test_invalid_cell_error_reports_column_and_line(cell, code):
    actual = assert_file_rejected("Title\n\n" + REFERENCE_CSV.replace("64.0,2,", f"\n64.0,{cell},"))
    error = actual["errors"][0]
    assert (actual["code"], error["column"], error["line"]) == (code, "rooms", 7)


@pytest.mark.parametrize(
    ("content", "code", "line"),
    [
        (REFERENCE_CSV.replace("64.0,2,", "64.0,"), "wrong_row_length", 4),
        (REFERENCE_CSV.replace("1875.0", "1,875.0"), "wrong_row_length", 5),
        (REFERENCE_CSV.replace("64.0", '"64.0'), "unclosed_quote", 4),
        (REFERENCE_CSV.replace("Fläche", "rooms"), "duplicate_column", 1),
        (REFERENCE_CSV + "Total,28,13757\n", "total_row", 10),
        (REFERENCE_CSV + "756.125,28,13757\n", "total_row", 10),
        (REFERENCE_CSV + '1,2,"', "unclosed_quote", 10),
        ("a,price\n$1,1\n2,2\n$3,3\n€4,4\n", "not_a_number", 5),
        (REFERENCE_CSV + REFERENCE_CSV, "not_a_number", 10),
        ("a;price\n1.234;1\n2.500;2\n3.125;4\n", "ambiguous_number", 2),
        ('a,price\n"1,234",1\n"2,500",2\n7,4\n', "ambiguous_number", 2),
        ("day,price\n2026-01-31,1\n2026-02-01,2\n", "not_a_feature", 2),
        ("who,price\n" + "".join(f"{name},1\n" for name in "abcdef"), "not_a_feature", 2),
    ],
)
def test_invalid_row_error_reports_line(content, code, line):
    actual = assert_file_rejected(content)
    assert (actual["code"], actual["errors"][0]["line"]) == (code, line)


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (b"", "empty_file"),
        ("a,price\n", "no_rows"),
        (gzip.compress(REFERENCE_CSV.encode())[:-20], "damaged_file"),
        (FRAME.to_json(orient="records"), "unsupported_format"),
        (bytes(range(256)), "unsupported_format"),
    ],
)
def test_file_without_table_is_rejected(content, code):
    assert assert_file_rejected(content)["code"] == code


def test_extra_cell_is_detected_in_unused_columns():
    content = REFERENCE_CSV.replace("64.0,2,", "64.0,1,002,")
    assert assert_file_rejected(content, features=["Fläche"])["code"] == "wrong_row_length"


def test_decimal_option_resolves_ambiguous_separator():
    content = "a;price\n1.234;1\n2.500;2\n3.125;4\n"
    for decimal, scale in ((".", 1e-3), (",", 1)):
        frame = pd.DataFrame({"a": np.array([1234, 2500, 3125]) * scale, "price": [1, 2, 4]})
        assert_fits(fit_file(content, decimal=decimal), frame)


def test_decimal_separator_after_sample_rows_is_detected():
    frame = pd.DataFrame({"a": [*range(400), 0.5], "price": np.arange(401) % 7})
    content = frame.to_csv(index=False, sep=";", decimal=",", float_format="%g")
    assert_fits(fit_file(content), frame)


def test_percentages_become_fractions_with_note():
    actual = fit_file("a,price\n10%,1\n25%,2\n70%,4\n")
    assert_fits(actual, pd.DataFrame({"a": [0.1, 0.25, 0.7], "price": [1, 2, 4]}))
    assert "percent" in get_note_codes(actual)


@pytest.mark.parametrize("max_cache_bytes", [0, 1e9])
def test_file_of_many_chunks_gives_correct_fit_and_line_numbers(monkeypatch, max_cache_bytes):
    monkeypatch.setattr("noiseridge.tables.formats.table._MAX_RESIDENT_BYTES", max_cache_bytes)
    x, y = make_regression(70_000, 6)
    frame = pd.DataFrame(x).add_prefix("x").assign(price=y)
    content = frame.assign(remark='two\n"lines"').to_csv(index=False)
    assert_fits(fit_file(content, exclude=["remark"]), frame)
    decomposition = post_file("decomposition", content, target="price", exclude=["remark"])
    np.testing.assert_allclose(
        np.add(decomposition["fitted"], decomposition["residuals"]), y, atol=1e-10
    )
    actual = assert_file_rejected(content + "1,2,oops,4,5,6,7,x\n", exclude=["remark"])
    assert (actual["errors"][0]["column"], actual["errors"][0]["line"]) == ("x2", 140_002)
