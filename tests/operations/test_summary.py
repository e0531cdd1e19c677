"""Merged summaries of partitions give the same results as the rows."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.reference import assert_close, fit_expected_loss, make_noise, make_regression
from tests.service import (
    NO_SIMULATION,
    ROOT,
    assert_problem,
    get_note_codes,
    get_parameters,
    post_file,
    post_json,
    send_json,
)

X, Y = make_regression(45, 3)
PARTITIONS = [slice(1), slice(1, 4), slice(4, 30), slice(30, 45)]


def make_summaries(x=X, **columns):
    """Return a summary of each of `PARTITIONS`. `columns` holds per-row data, such as weights."""
    return [
        post_json(
            "summary", x[rows], Y[rows], {name: values[rows] for name, values in columns.items()}
        )["summary"]
        for rows in PARTITIONS
    ]


def test_merge_is_accurate_with_large_offsets_and_uneven_weights():
    x, weights = X + np.array([1.7e9, 0, -3e6]), np.geomspace(1e-3, 1e3, 45)
    noise = make_noise("additive", 0.5)
    actual = post_json(
        "equivalence", data={"summaries": make_summaries(x, weights=weights)}, noise=noise
    )
    np.testing.assert_allclose(
        get_parameters(actual["ridge"]), fit_expected_loss(x, Y, noise, weights=weights), 1e-11
    )


@pytest.mark.parametrize(
    ("operation", "options", "get_value"),
    [
        ("ridge", {"penalty": {"df": 2}}, lambda result: result["ridge"]["holdout_mse"]),
        (
            "equivalence",
            {"noise": make_noise("dropout", 0.2), "simulation": NO_SIMULATION},
            lambda result: get_parameters(result["ridge"]),
        ),
        ("svd", {"include_u": False}, lambda result: result["v"]),
        ("path", {"kind": "dropout", "levels": [0.1, 0.4]}, lambda result: result["gcv"]),
        ("attenuation", {"noise": make_noise("additive", 1)}, lambda result: result["matrix"]),
        (
            "correction",
            {"error": {"sigma": {"x1": 0.1}}},
            lambda result: get_parameters(result["corrected"]),
        ),
        ("summary", {}, lambda result: result["dataset"]["rows_held_out"]),
    ],
)
def test_summaries_give_same_result_as_rows(operation, options, get_value):
    holdout = np.arange(45) % 5 == 2
    merged = post_json(operation, data={"summaries": make_summaries(holdout=holdout)}, **options)
    assert_close(
        get_value(merged), get_value(post_json(operation, X, Y, {"holdout": holdout}, **options))
    )


def test_optional_field_that_needs_rows_is_null_with_note():
    data = {"summaries": make_summaries()}
    path = post_json("path", data=data, kind="ridge")
    assert path["loo_mse"] is None
    log_distances = np.abs(np.log(np.divide(path["levels"], path["best"]["level"])))
    assert np.argmin(path["gcv"]) == np.argmin(log_distances)
    correction = post_json("correction", data=data, error={"sigma": {}})
    assert correction["corrected"]["standard_errors"] is None
    svd = post_json("svd", data=data)
    assert svd["u"] is None
    assert "needs_rows" in get_note_codes(path) & get_note_codes(correction) & get_note_codes(svd)
    dropout = post_json("equivalence", data=data, noise=make_noise("dropout", 0.1))
    assert "simulation_skipped" in get_note_codes(dropout)
    additive = post_json("equivalence", data=data, noise=make_noise("additive", 1))
    assert additive["agreement"]["consistent"]


@pytest.mark.parametrize(
    ("operation", "options"),
    [
        ("decomposition", {}),
        ("svd", {"include_u": True}),
        ("glm", {"family": "poisson", "noise": make_noise("dropout", 0.1)}),
        ("equivalence", {"noise": make_noise("dropout", 0.1), "simulation": {"copies": 9}}),
    ],
)
def test_request_that_needs_rows_is_rejected(operation, options):
    problem = assert_problem(send_json(operation, data={"summaries": make_summaries()}, **options))
    assert problem["code"] == "needs_rows"


@pytest.mark.parametrize(
    ("overrides", "field"),
    [
        ({"version": 2, "novelty": 1}, "version"),
        ({"feature_names": ["x2", "x1", "x3"]}, "feature_names"),
        ({"shift": [0, 0]}, "shift"),
        ({"factor": [[1, 2]]}, "factor"),
        ({"factor": np.ones((2, 5))}, "factor"),
        ({"rows": 1000}, "rows"),
    ],
    ids=str,
)
def test_modified_summary_error_points_to_modified_field(overrides, field):
    first, *_, last = make_summaries()
    actual = assert_problem(send_json("svd", data={"summaries": [first, {**last, **overrides}]}))
    assert f"/data/summaries/1/{field}" in [error["pointer"] for error in actual["errors"]]


def test_different_levels_or_targets_do_not_merge():
    def summarize_csv(text, target="y"):
        return post_file("summary", text, target=target)["summary"]

    first = summarize_csv("g,y\na,1\nc,2\n")
    for other, word in [
        (summarize_csv("g,y\nb,1\nc,2\n"), "levels"),
        (summarize_csv("g,z\na,1\nc,2\n", "z"), "target"),
    ]:
        assert (
            word in assert_problem(send_json("svd", data={"summaries": [first, other]}))["detail"]
        )


@pytest.mark.parametrize("encoding", ["one_hot", "reference"])
def test_version_1_summary_gives_same_result_as_its_rows(encoding):
    """The fixture was made from summary_v1.csv, and must never be regenerated."""
    stored = json.loads((ROOT / "tests/fixtures/summary_v1.json").read_text())
    columns = {
        "target": "y",
        "weights": "w",
        "holdout": {"column": "part", "value": "test"},
        "missing": "drop",
    }
    options = {"noise": make_noise("dropout", {"zone": 0.3, "a": 0.1}), "simulation": NO_SIMULATION}
    options["encoding"] = encoding
    actual = post_json("equivalence", data={"summaries": [stored]}, **options)
    expected = post_file(
        "equivalence", (ROOT / "tests/fixtures/summary_v1.csv").read_bytes(), **columns, **options
    )
    assert actual["dataset"] == expected["dataset"]
    assert_close(get_parameters(actual["ridge"]), get_parameters(expected["ridge"]))
    assert_close(actual["ridge"]["holdout_mse"], expected["ridge"]["holdout_mse"])


@pytest.mark.parametrize("requested_encoding", ["one_hot", "reference"])
def test_summaries_with_different_encodings_merge_under_either_encoding(requested_encoding):
    frame = pd.DataFrame({"g": list("abc") * 15, "x": X[:, 0], "h": list("uuvvu") * 9, "y": Y})
    parts = [
        post_file("summary", rows.to_csv(), target="y", encoding=encoding)["summary"]
        for rows, encoding in ((frame[:20], "one_hot"), (frame[20:], "reference"))
    ]
    options = {"penalty": {"alpha": 3}, "scaling": "standardize", "encoding": requested_encoding}
    actual = post_json("ridge", data={"summaries": parts}, **options)
    expected = post_file("ridge", frame.to_csv(), target="y", **options)
    assert actual["dataset"]["feature_names"] == expected["dataset"]["feature_names"]
    assert_close(get_parameters(actual["ridge"]), get_parameters(expected["ridge"]))
