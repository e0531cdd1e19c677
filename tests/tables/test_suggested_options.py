"""One rejection lists every unusable column, and suggests options with which the request works."""

import pickle

import numpy as np
import pandas as pd
import pytest

import noiseridge
from tests.service import assert_rejected
from tests.tables.sheets import assert_file_rejected, assert_fits, fit_file

ROW_COUNT = 330
RNG = np.random.default_rng(0)
INDICES = np.arange(ROW_COUNT)
TABLE = pd.DataFrame(
    {
        "name": [f"person {index}" for index in INDICES],
        "day": pd.date_range("2026-01-01", periods=3).repeat(ROW_COUNT // 3),
        "town": [f"town {index % 110}" for index in INDICES],
        "void": np.nan,
        "age": np.where(INDICES % 9, RNG.normal(size=ROW_COUNT), np.nan),
        "code": INDICES % 3,
        "private": RNG.normal(size=ROW_COUNT),
        "price": RNG.normal(size=ROW_COUNT),
    }
)
OWN_OPTIONS = {"exclude": ["private"], "categorical": ["code"]}


def assert_suggestion_is_complete(suggestion):
    assert sorted(suggestion["exclude"]) == ["day", "name", "private", "void"]
    assert (suggestion["categorical"], suggestion["missing"]) == (["code", "town"], "fill")


@pytest.mark.parametrize("format_name", ["csv", "parquet"])
def test_one_rejection_lists_all_columns_and_its_suggestion_succeeds(format_name):
    content = getattr(TABLE, f"to_{format_name}")()
    problem = assert_file_rejected(content, **OWN_OPTIONS)
    for name in ("name", "day", "town", "void", "age"):
        assert f'"{name}"' in problem["detail"]
    assert_suggestion_is_complete(problem["suggested_options"])
    assert len(fit_file(content, **problem["suggested_options"])["ridge"]["coefficients"]) == 114


def test_refusal_keeps_its_suggestion_when_pickled():
    refusal = assert_rejected("train", TABLE, target="price", **OWN_OPTIONS)
    copy = pickle.loads(pickle.dumps(refusal))
    assert str(copy) == str(refusal)
    assert_suggestion_is_complete(copy.suggested_options)
    assert noiseridge.train(TABLE, target="price", **copy.suggested_options).model


def test_problem_after_an_early_stop_of_the_scan_is_reported(monkeypatch):
    monkeypatch.setattr("noiseridge.tables.formats.delimited._CHUNK_BYTES", 2**15)
    frame = pd.DataFrame({"id": [f"row {index}" for index in range(9000)], "a": 1.5, "b": 2.5})
    content = frame.assign(price=1).to_csv(index=False) + "last,oops,,1\nend,1,2,3\n"
    problem = assert_file_rejected(content)
    assert "line 9002" in problem["detail"]
    assert problem["suggested_options"] == {"exclude": ["id", "a"], "missing": "fill"}


@pytest.mark.parametrize("format_name", ["csv", "parquet"])
def test_categorical_is_not_advised_for_dates(format_name):
    frame = TABLE[["day", "code", "price"]]
    content = getattr(frame, f"to_{format_name}")()
    problem = assert_file_rejected(content)
    assert "categorical" not in problem["detail"]
    assert (problem["options"], problem["suggested_options"]) == (["exclude"], {"exclude": ["day"]})
    assert_fits(fit_file(content, exclude=["day"]), frame.drop(columns="day"))


@pytest.mark.parametrize("missing", ["error", "drop", "fill"])
def test_empty_column_is_excluded_and_not_filled(missing):
    problem = assert_file_rejected(TABLE[["void", "code", "price"]].to_csv(), missing=missing)
    assert '"fill"' not in problem["detail"]
    assert problem["suggested_options"] == {"exclude": ["void"]}


def test_rows_without_a_target_are_dropped():
    problem = assert_file_rejected(TABLE[["code", "age"]].to_csv(), target="age")
    assert problem["suggested_options"] == {"missing": "drop"}


@pytest.mark.parametrize(
    "content",
    [
        TABLE.to_csv() + "0,x,2026-01-01,y,1,1,1,1,oops\n",
        TABLE.to_csv() + "1,2\n",
        TABLE[["name", "price"]].to_csv(),
        TABLE.assign(price=np.nan).to_csv(),
    ],
    ids=["invalid target", "short row", "no usable feature", "empty target"],
)
def test_suggestion_is_null_if_the_file_must_be_edited(content):
    assert assert_file_rejected(content)["suggested_options"] is None
