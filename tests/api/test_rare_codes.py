"""A request for each error and note code that the tests of a feature do not produce."""

import sys

import numpy as np
import polars as pl
import pytest

from noiseridge.cli import main
from tests.reference import make_regression
from tests.service import (
    assert_problem,
    assert_rejected,
    get_client,
    get_note_codes,
    post_file,
    post_json,
    send_file,
    send_json,
)

X, Y = make_regression(30, 2)
CSV = "a,b,y\n1,2,3\n2,1,5\n4,4,4\n5,3,9\n"
RIDGE = {"penalty": {"alpha": 1}}
FILE_RIDGE = {"target": "y", **RIDGE}
ADDITIVE = {"kind": "additive", "sigma": 1}


def summarize(x=X, y=Y):
    return post_json("summary", x, y)["summary"]


def train_model(content=CSV, **options):
    return post_file("train", content, **FILE_RIDGE | options)["model"]


def send_summaries(operation, *summaries, **options):
    return send_json(operation, data={"summaries": summaries}, **options)


def send_noise(**noise):
    return send_json("equivalence", X, Y, noise={"kind": "additive", **noise})


ERROR_REQUESTS = {
    "invalid_data": lambda: send_json("ridge", X, Y[1:], **RIDGE),
    "unsupported_encoding": lambda: get_client().http.post(
        "/v1/ridge", content=b"{}", headers={"content-encoding": "br"}
    ),
    "bad_weight": lambda: send_file("ridge", CSV + "1,-1,1\n", weights="b", **FILE_RIDGE),
    "features_differ": lambda: send_file("train", "1 0:1\n2 1:1\n", first_index=1),
    "no_features": lambda: send_file("ridge", CSV, exclude=["a", "b"], **FILE_RIDGE),
    "unknown_sheet": lambda: send_file("ridge", CSV, sheet="first", **FILE_RIDGE),
    "unnamed_column": lambda: send_file("ridge", CSV.replace("b", ""), **FILE_RIDGE),
    "df_out_of_range": lambda: send_json("ridge", X, Y, penalty={"df": 3}),
    "error_too_large": lambda: send_json("correction", X, Y, error={"sigma": [1000, 0]}),
    "invalid_covariance": lambda: send_noise(covariance=[[1, 2], [2, 1]]),
    "unknown_feature": lambda: send_noise(sigma={"absent": 1}),
    "wrong_length": lambda: send_noise(sigma=[1, 1, 1]),
    "malformed_summary": lambda: send_summaries(
        "ridge", summarize() | {"feature_names": ["a"]}, **RIDGE
    ),
    "summaries_differ": lambda: send_summaries("ridge", summarize(), summarize(X[:, :1]), **RIDGE),
    "nothing_to_noise": lambda: send_json(
        "equivalence",
        np.zeros((30, 2)),
        Y,
        noise={"kind": "dropout", "rate": 0.5},
        simulation={"copies": 9},
    ),
    "line_too_long": lambda: send_file("svd", "a" * 2**24 + "\n1\n"),
    "option_too_large": lambda: send_json("ridge", X, Y, scaling="x" * 9 * 10**6),
    "too_many_levels": lambda: send_file(
        "svd", "a\n" + "\n".join(map(str, range(1001))), categorical=["a"]
    ),
}
NOTE_REQUESTS = {
    "all_zero_rows": lambda: post_file("predict", "1\n2\n", model=train_model("1 1:1\n2 2:1\n")),
    "columns_by_position": lambda: post_file(
        "predict", "1,2,3\n", header_row=0, model=train_model(CSV[6:], header_row=0, target="x3")
    ),
    "target_encoded": lambda: post_json("train", X, np.where(np.median(Y) < Y, "a", "b"), **RIDGE),
    "groups_in_order": lambda: post_json(
        "train", X, Y, {"groups": np.arange(30) // 6}, cv={"method": "forward"}, **RIDGE
    ),
    "not_in_summary": lambda: post_json("summary", X, Y, scaling="center"),
    "penalty_rescaled": lambda: post_json(
        "train", X, np.abs(Y) / 1e6, family="poisson", noise={"kind": "dropout", "rate": 0.1}
    ),
    "too_few_copies": lambda: send_summaries(
        "equivalence", summarize(), noise=ADDITIVE, simulation={"copies": 5}
    ).json(),
}


@pytest.mark.parametrize("code", ERROR_REQUESTS)
def test_request_gives_its_error_code(code):
    response = ERROR_REQUESTS[code]()
    assert (
        assert_problem(response, 413 if "too_" in code and code != "error_too_large" else 422)[
            "code"
        ]
        == code
    )


@pytest.mark.parametrize("code", NOTE_REQUESTS)
def test_request_gives_its_note_code(code):
    assert code in get_note_codes(NOTE_REQUESTS[code]())


def test_files_with_different_columns_are_rejected(tmp_path):
    paths = [tmp_path / "first", tmp_path / "second"]
    paths[0].write_text(CSV)
    paths[1].write_text(CSV.replace("a", "c"))
    assert assert_rejected("ridge", paths, **FILE_RIDGE).code == "columns_differ"


def test_list_column_is_too_many_targets_for_ridge():
    frame = pl.DataFrame({"a": Y, "y": X})
    assert (
        assert_rejected("ridge", frame.cast({"y": pl.List(pl.Float64)}), **FILE_RIDGE).code
        == "many_targets"
    )


def test_fit_that_does_not_converge_is_null(monkeypatch):
    monkeypatch.setattr("noiseridge.core.glm.solver._MAX_ITERATION_COUNT_WITHOUT_RIDGE", 1)
    actual = post_json(
        "glm", X, np.arange(30) % 5, family="poisson", noise={"kind": "dropout", "rate": 0.5}
    )
    assert "not_converged" in get_note_codes(actual)


@pytest.mark.parametrize(
    ("code", "arguments"),
    [
        ("file_named_twice", "summarize data.csv data.csv"),
        ("no_folder", "summarize data.csv -o absent/summary.json"),
        ("unshared_input", "summarize /dev/null --scheduler unused"),
        ("needs_dask", "summarize data.csv --target y --scheduler unused"),
        ("closed_output", "summarize data.csv --target y"),
        ("invalid_setting", "serve"),
        ("no_plot", "summary data.csv --target y --plot plot.svg"),
    ],
)
def test_command_gives_its_error_code(code, arguments, tmp_path, monkeypatch):
    def raise_import_error(address):
        raise ImportError

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NOISERIDGE_MAX_FEATURES", "many")
    (tmp_path / "data.csv").write_text(CSV)
    monkeypatch.setattr("noiseridge.commands.summarize.Client", raise_import_error)
    if code == "closed_output":
        monkeypatch.setattr(sys, "__stdout__", None)
    with pytest.raises(SystemExit) as raised:
        main(arguments.split())
    assert raised.value.__context__.code == code
