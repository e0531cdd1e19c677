"""Tests of the response formats."""

import io

import numpy as np

from tests.reference import make_regression
from tests.service import assert_problem, post_json, send_json


def test_npz_holds_the_same_numbers_as_json():
    x, y = make_regression(30_000, 10)
    archive = np.load(io.BytesIO(send_json("svd", x, query="?format=npz").content))
    expected = post_json("svd", x)
    for name in ("u", "singular_values", "v", "rank"):
        np.testing.assert_array_equal(archive[name], expected[name])
    assert list(archive["dataset.feature_names"]) == expected["dataset"]["feature_names"]
    archive = np.load(
        io.BytesIO(send_json("decomposition", x[:9], y[:9], query="?format=npz").content)
    )
    assert archive["components.shrinkage"].tolist() == [1] * 8
    assert "hat_matrix" not in archive


def test_unsupported_response_format_is_rejected():
    problem = assert_problem(send_json("summary", [[1]], [1], query="?format=npz"))
    assert problem["code"] == "invalid_query"
