"""Each error in a request is reported with its JSON Pointer."""

import numpy as np
import pytest

from tests.reference import assert_close, fit_normal_equations, make_regression
from tests.service import assert_problem, get_client, get_parameters, read_json, send_json, to_json

X, Y = [[1, 2], [3, 5], [4, 4]], [1, 2, 4]
VALID_REQUEST = {"data": {"x": X, "y": Y}, "noise": {"kind": "additive", "sigma": 1}}


def get_error_pointers(text, operation="equivalence"):
    problem = assert_problem(get_client().send_text(operation, text))
    return [error["pointer"] for error in problem["errors"]]


@pytest.mark.parametrize(
    ("data", "pointer"),
    [
        ({"x": [[1, 2], [3, "5"], [4, 4]]}, "x/1/1"),
        ({"x": [[1, 2], [3, 5], [None, 4]]}, "x/2/0"),
        ({"x": [[1, 2], [3, True], [4, 4]]}, "x/1/1"),
        ({"x": [[1, 2], [3], [4, 4]]}, "x/1"),
        ({"x": [1, 2, 3]}, "x/0"),
        ({"x": []}, "x"),
        ({"x": "table"}, "x"),
        ({"x": None}, "x"),
        ({"y": [1, 2]}, "y"),
        ({"y": [1, [2], 3]}, "y/1"),
        ({"y": None}, "y"),
        ({"weights": [1, -1, 1]}, "weights/1"),
        ({"weights": [0, 0, 0]}, "weights"),
        ({"holdout": [0, 1, 0]}, "holdout/0"),
        ({"holdout": [True] * 3}, "holdout"),
        ({"feature_names": ["a"]}, "feature_names"),
        ({"feature_names": ["a", "a"]}, "feature_names"),
        ({"feature_names": ["a", 1]}, "feature_names/1"),
        ({"a/b": 1}, "a~1b"),
    ],
    ids=str,
)
def test_invalid_data_error_has_pointer(data, pointer):
    assert get_error_pointers(
        to_json({**VALID_REQUEST, "data": {**VALID_REQUEST["data"], **data}})
    ) == [f"/data/{pointer}"]


@pytest.mark.parametrize(
    ("options", "pointer"),
    [
        ({"noise": {"kind": "salt"}}, "/noise/kind"),
        ({"noise": {"sigma": 1}}, "/noise/kind"),
        ({"noise": 0.2}, "/noise"),
        ({"noise": {"kind": "additive"}}, "/noise"),
        ({"noise": {"kind": "additive", "sigma": "1"}}, "/noise/sigma"),
        ({"noise": {"kind": "additive", "sigma": [1, -1]}}, "/noise/sigma/1"),
        ({"noise": {"kind": "additive", "sigma": [1]}}, "/noise/sigma"),
        ({"noise": {"kind": "additive", "sigma": {"x3": 1}}}, "/noise/sigma"),
        ({"noise": {"kind": "additive", "sigma": 1, "rate": 0}}, "/noise/rate"),
        ({"noise": {"kind": "dropout", "rate": {"x1": 1}}}, "/noise/rate/x1"),
        (
            {"noise": {"kind": "additive", "covariance": [[1, "a"], [0, 1]]}},
            "/noise/covariance/0/1",
        ),
        ({"noise": {"kind": "additive", "covariance": [[1, 0.1], [0, 1]]}}, "/noise/covariance"),
        (
            {"noise": {"kind": "additive", "covariance": [[1e-20, 2], [2, 1e20]]}},
            "/noise/covariance",
        ),
        ({"simulation": {"copies": 1.5}}, "/simulation/copies"),
        ({"simulation": {"compare_to": {"df": 3}}}, "/simulation/compare_to/df"),
        ({"intercept": "yes"}, "/intercept"),
        ({"scale": "center"}, "/scale"),
    ],
    ids=str,
)
def test_invalid_option_error_has_pointer(options, pointer):
    assert get_error_pointers(to_json({**VALID_REQUEST, **options})) == [pointer]


def test_misspelled_field_also_reports_missing_field():
    assert get_error_pointers(to_json({"data": VALID_REQUEST["data"], "nosie": {}})) == [
        "/nosie",
        "/noise",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "{",
        "[]",
        '{"data": {"x": [[NaN]]}}',
        b'{"scaling": "\xff"}',
        '{"scaling":' + "[" * 10**5,
    ],
    ids=len,
)
def test_malformed_body_is_rejected(text):
    problem = assert_problem(get_client().send_text("ridge", text))
    assert problem["code"] in ("invalid_json", "invalid_request")


def test_long_arrays_are_parsed_in_chunks_with_any_whitespace():
    x, y = make_regression(20_000, 3)
    text = to_json({"data": {"x": x, "y": y}, "penalty": {"alpha": 1}}).replace(",", "\n ,\t")
    actual = read_json(get_client().send_text("ridge", text.encode("utf-8-sig")))
    assert_close(get_parameters(actual["ridge"]), fit_normal_equations(x, y, np.eye(3)))
    overflow_in_x = text.replace(repr(float(x[17_001, 2])), "1e999")
    assert get_error_pointers(overflow_in_x, "ridge") == ["/data/x/17001/2"]
    string_in_y = text.replace(repr(float(y[19_999])), '"a,b"')
    assert get_error_pointers(string_in_y, "ridge") == ["/data/y/19999"]


@pytest.mark.parametrize("penalty", [1, {"strength": 1}])
def test_invalid_object_error_lists_valid_fields(penalty):
    actual = assert_problem(send_json("ridge", [[1], [2]], [1, 2], penalty=penalty))
    assert "lambda, alpha, df" in actual["detail"]


def test_body_over_object_count_limit_is_rejected():
    body = b'{"data": {"summaries": [' + b"{}," * 10**6 + b"{}]}}"
    problem = assert_problem(get_client().http.post("/v1/summary", content=body), 413)
    assert problem["code"] == "too_many_objects"


def test_validator_options_include_the_path_of_their_model():
    data = {"x": [[1], [2], [4]], "y": [1, 2, 3]}
    problem = assert_problem(send_json("equivalence", data=data, noise={"kind": "additive"}))
    assert problem["options"] == ["noise.sigma", "noise.covariance"]


@pytest.mark.parametrize(
    ("field", "prefix", "pointer"), [("y", 1, "/data/y/1"), ("x", [1, 2], "/data/x/1")]
)
def test_invalid_element_that_spans_chunks_has_pointer(field, prefix, pointer):
    data = {"x": X, "y": Y, field: [prefix, "[7]," * 100_000, prefix]}
    assert get_error_pointers(to_json({**VALID_REQUEST, "data": data})) == [pointer]


@pytest.mark.parametrize("y", [["no", "yes", "no"], [False, True, False]], ids=str)
def test_labels_are_parsed_after_any_whitespace(y):
    text = to_json({"data": {"x": X, "y": "LABELS"}, "penalty": {"alpha": 1}})
    compact, padded = (
        read_json(get_client().send_text("train", text.replace('"LABELS"', labels)))
        for labels in (to_json(y), to_json(y).replace("[", "[" + " " * 1000))
    )
    assert padded["model"] == compact["model"]
