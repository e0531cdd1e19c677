"""Tests of column roles, categorical columns and missing values."""

import numpy as np
import pandas as pd
import pytest

from tests.reference import assert_close
from tests.service import NO_SIMULATION, get_note_codes, get_parameters, post_file, post_json
from tests.tables.sheets import FRAME, REFERENCE_CSV, assert_file_rejected, assert_fits, fit_file

CATEGORICAL_FRAME = FRAME.assign(
    zone=["west", "east", "north", "east", "west", "north", "east", "west"]
)


def get_note_message(actual, code):
    return next(note["message"] for note in actual["notes"] if note["code"] == code)


def test_features_keep_requested_order():
    assert_fits(
        fit_file(REFERENCE_CSV, features=["ROOMS", "Fläche"]), FRAME[["rooms", "Fläche", "price"]]
    )


def test_unknown_target_error_lists_columns():
    assert (
        '"Fläche", "rooms", "price"' in assert_file_rejected(REFERENCE_CSV, target="cost")["detail"]
    )


def test_ambiguous_case_insensitive_name_is_rejected():
    content = FRAME.assign(Price=1).to_csv(index=False)
    assert assert_file_rejected(content, target="PRICE")["code"] == "unknown_column"


def test_column_with_two_roles_is_rejected():
    assert (
        assert_file_rejected(REFERENCE_CSV, features=["rooms", "price"])["code"]
        == "column_used_twice"
    )


def test_text_is_one_hot_encoded_with_one_note_and_no_rank_note():
    frame = CATEGORICAL_FRAME.assign(rented=["no", "yes"] * 4)
    assert_fits(fit_file(frame.to_csv(index=False)), pd.get_dummies(frame, prefix_sep="="))
    actual = fit_file(frame.to_csv(index=False), penalty={"lambda": 0})
    assert [note["code"] for note in actual["notes"]] == ["category_encoded"]


def test_reference_encoding_drops_and_reports_first_level():
    actual = fit_file(CATEGORICAL_FRAME.to_csv(index=False), encoding="reference")
    assert_fits(actual, pd.get_dummies(CATEGORICAL_FRAME, prefix_sep="=", drop_first=True))
    assert '"east"' in get_note_message(actual, "category_encoded")


def test_codes_become_indicators_in_numeric_order():
    frame = FRAME.assign(code=[10, 2, 2, 10, 7, 7, 2, 10])
    expected = pd.get_dummies(frame, prefix_sep="=", columns=["code"])
    assert_fits(fit_file(frame.to_csv(index=False), categorical=["code"]), expected)


def test_noise_on_categorical_column_applies_to_its_indicators():
    def get_penalty_diagonal(sigma):
        noise = {"kind": "additive", "sigma": sigma}
        actual = post_file(
            "equivalence",
            CATEGORICAL_FRAME.to_csv(),
            target="price",
            noise=noise,
            simulation=NO_SIMULATION,
        )
        return actual["penalty"]["diagonal"]

    assert get_penalty_diagonal({"zone": 2}) == [0, 0, 4, 4, 4]
    assert get_penalty_diagonal({"zone=west": 1, "zone": 2}) == [0, 0, 4, 4, 1]


@pytest.mark.parametrize(
    "cells",
    [
        ["1kg", "2kg", "3kg", "1kg"] * 2,
        ["x"] * 7 + ["3"],
        ["x" * 1001, "y"] * 4,
        *(["yes", "no", typo, "no"] * 2 for typo in ("Yes", "yes.", "\uff59es")),
    ],
)
def test_mistyped_cells_never_become_categories(cells):
    assert (
        assert_file_rejected(FRAME.assign(extra=cells).to_csv())["errors"][0]["column"] == "extra"
    )


@pytest.mark.parametrize("missing", ["error", "drop"])
def test_empty_column_error_names_column_and_does_not_suggest_drop(missing):
    detail = assert_file_rejected(FRAME.assign(void=np.nan).to_csv(), missing=missing)["detail"]
    assert '8 in "void"' in detail
    assert "drop" not in detail


def test_leading_zeros_get_a_note():
    actual = fit_file(FRAME.assign(zip=["02139", "10001"] * 4).to_csv())
    assert '"zip"' in get_note_message(actual, "leading_zeros")
    assert "leading_zeros" not in get_note_codes(
        fit_file(FRAME.assign(fraction=[0, 0.5] * 4).to_csv())
    )


def test_missing_values_are_counted_by_column():
    frame = CATEGORICAL_FRAME.astype({"rooms": float})
    frame.loc[[1, 4], "rooms"], frame.loc[[4], "zone"] = np.nan, None
    detail = assert_file_rejected(frame.to_csv())["detail"]
    assert '2 in "rooms", 1 in "zone"' in detail
    assert '"drop"' in detail
    actual = fit_file(frame.to_csv(), missing="drop")
    assert_fits(actual, pd.get_dummies(frame.dropna(), prefix_sep="="))
    assert actual["dataset"]["rows_dropped"] == 2
    assert '2 in "rooms", 1 in "zone"' in get_note_message(actual, "rows_dropped")
    assert_fits(fit_file(frame.to_csv(), exclude=["rooms", "zone"]), FRAME.drop(columns="rooms"))


@pytest.mark.parametrize(
    ("split_values", "holdout_value"), [(["a", "b"], "b"), ([0, 1], 1), ([False, True], True)]
)
def test_weights_and_holdout_columns_match_arrays(split_values, holdout_value):
    holdout, weights = np.arange(8) > 5, np.arange(8.0)
    content = FRAME.assign(w=weights, part=np.take(split_values, holdout.astype(int))).to_csv(
        index=False
    )
    actual = fit_file(content, weights="w", holdout={"column": "part", "value": holdout_value})[
        "ridge"
    ]
    data = {"weights": weights, "holdout": holdout}
    x = FRAME.to_numpy()[:, :2]
    expected = post_json("ridge", x, FRAME.price, data, penalty={"alpha": 2})["ridge"]
    assert_close(
        [*get_parameters(actual), actual["holdout_mse"]],
        [*get_parameters(expected), expected["holdout_mse"]],
    )
    assert (
        assert_file_rejected(content, holdout={"column": "part", "value": "z"})["code"]
        == "empty_holdout"
    )


def test_row_number_and_index_columns_get_notes():
    actual = fit_file(FRAME.assign(id=range(1, 9)).to_csv())
    assert '"id"' in get_note_message(actual, "row_number")
    assert "index_left_out" in get_note_codes(actual)


def test_target_is_optional_for_svd_and_header_is_required():
    assert post_file("svd", REFERENCE_CSV)["rank"] == 3
    assert post_file("svd", REFERENCE_CSV, target="price")["rank"] == 2
    assert assert_file_rejected(REFERENCE_CSV.partition("\n")[2])["code"] == "no_header"


def test_columns_operation_returns_names_kinds_and_values():
    content = CATEGORICAL_FRAME.assign(day="2026-01-02").to_csv(sep=";", decimal=",")
    actual = post_file("columns", content)["columns"]
    assert [column["kind"] for column in actual] == ["number"] * 3 + ["text", "date"]
    assert (actual[0]["name"], actual[0]["values"]) == ("Fläche", FRAME["Fläche"].tolist())


@pytest.mark.parametrize("scaling", ["none", "standardize"])
def test_renaming_a_level_changes_no_fitted_value(scaling):
    def get_fitted_values(frame):
        noise = {"kind": "dropout", "rate": 0.4}
        return post_file(
            "decomposition", frame.to_csv(), target="price", noise=noise, scaling=scaling
        )["fitted"]

    assert_close(
        get_fitted_values(CATEGORICAL_FRAME.replace("west", "a")),
        get_fitted_values(CATEGORICAL_FRAME),
    )


def test_level_only_in_holdout_rows_gets_no_indicator():
    frame = CATEGORICAL_FRAME.assign(part=[0] * 7 + [1])
    frame.loc[7, "zone"] = "mars"
    fit = fit_file(frame.to_csv(), holdout={"column": "part", "value": 1})["ridge"]
    error = 870 - fit["intercept"] - np.dot([58, 1], fit["coefficients"][:2])
    assert_close(fit["holdout_mse"], error**2)


def test_mean_imputes_from_training_rows_and_drops_missing_targets():
    frame = CATEGORICAL_FRAME.astype({"rooms": float}).assign(part=[0] * 7 + [1])
    frame.loc[1, "rooms"], frame.loc[2, "zone"], frame.loc[3, "price"] = -999, None, np.nan
    options = {"holdout": {"column": "part", "value": 1}, "missing_values": [-999]}
    actual = fit_file(frame.to_csv(), missing="mean", **options)
    rows = frame[:7].drop(columns="part", index=3).replace(-999, np.nan)
    rows = rows.fillna({"rooms": rows.rooms.mean(), "zone": "~"})
    expected = pd.get_dummies(rows, prefix_sep="=").rename(columns={"zone=~": "zone=(missing)"})
    assert_fits(actual, expected)
    assert actual["dataset"]["rows_dropped"] == 1
    assert '1 in "rooms", 1 in "zone"' in get_note_message(actual, "values_filled")
