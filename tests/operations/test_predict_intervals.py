"""Tests of `interval` in `predict`, through every interface."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import noiseridge
from noiseridge.cli import main
from noiseridge.core.residual_quantiles import COVERAGES
from tests.reference import assert_close
from tests.service import EXAMPLE_MODEL, assert_rejected, post_file, post_json, send_json

# The prediction is a. Up to 5 its bounds are the coverage away, and beyond 5 several times that.
QUANTILES = {
    "row_count": 200,
    "edges": [5],
    "lower": np.outer([-1, -2], COVERAGES).tolist(),
    "upper": np.outer([1, 3], COVERAGES).tolist(),
}
MODEL = EXAMPLE_MODEL | {
    "version": 3,
    "intercepts": [0],
    "coefficients": [[1, 0]],
    "residual_quantiles": [QUANTILES],
}
FRAME = pd.DataFrame({"a": [1, 5, np.nan, 10], "b": 0})
OPTIONS = {"model": MODEL, "interval": 0.75, "missing": "drop"}
EXPECTED = pd.DataFrame(
    {"y": FRAME.a, "lower": [0.25, 4.25, np.nan, 8.5], "upper": [1.75, 5.75, np.nan, 12.25]}
)


@pytest.fixture(autouse=True)
def use_several_chunks(monkeypatch):
    monkeypatch.setattr("noiseridge.operations.predict.predictions._MAX_PREDICTIONS_PER_CHUNK", 2)


def test_json_and_python_give_the_bounds():
    for response in (
        post_file("predict", FRAME.to_csv(index=False), **OPTIONS),
        post_json(
            "predict", data={"records": json.loads(FRAME.to_json(orient="records"))}, **OPTIONS
        ),
        dict(noiseridge.predict(FRAME, **OPTIONS)),
        dict(noiseridge.predict(FRAME.values, **OPTIONS)),
    ):
        actual = [np.array(response[name], float) for name in ("predictions", "lower", "upper")]
        np.testing.assert_allclose(np.hstack(actual), EXPECTED)
    assert_close(noiseridge.predict(sparse.csr_array([[10, 0]]), **OPTIONS).upper, [[12.25]])


def test_tables_have_a_column_for_each_bound(tmp_path, capsys):
    (tmp_path / "model.json").write_text(json.dumps(MODEL))
    FRAME.to_csv(tmp_path / "new.csv", index=False)
    paths = [str(tmp_path / name) for name in ("model.json", "new.csv")]
    main(["predict", *paths, "--interval", "0.75", "--missing", "drop"])
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(capsys.readouterr().out)), EXPECTED)
    actual = noiseridge.predict(FRAME, **OPTIONS).to_pandas()
    pd.testing.assert_frame_equal(actual, EXPECTED, check_names=False)


def test_each_target_has_its_own_bounds():
    model = MODEL | {
        "names": ["u", "v"],
        "intercepts": [0, 0],
        "coefficients": [[1, 0], [10, 0]],
        "residual_quantiles": [QUANTILES, QUANTILES | {"edges": [50]}],
    }
    text = send_json("predict/csv", [[1, 0], [5.5, 0]], model=model, interval=0.5).text
    assert text.splitlines() == [
        "u,v,u_lower,v_lower,u_upper,v_upper",
        "1.0,10.0,0.5,9.5,1.5,10.5",
        "5.5,55.0,4.5,54.0,7.0,56.5",
    ]


def test_bounds_are_null_without_interval_and_empty_without_rows(tmp_path):
    response = post_json("predict", [[1, 0]], model=MODEL)
    assert response["lower"] is response["upper"] is None
    assert post_file("predict", "a,b\n", **OPTIONS)["lower"] == []
    assert noiseridge.predict(FRAME[:0], **OPTIONS).lower.shape == (0, 1)


@pytest.mark.parametrize(
    ("model", "interval", "option"),
    [
        (EXAMPLE_MODEL, 0.9, "cv"),
        (EXAMPLE_MODEL | {"family": "poisson"}, 0.9, "interval"),
        (MODEL, 0.995, "interval"),
    ],
)
def test_interval_that_the_model_cannot_give_is_rejected(model, interval, option):
    error = assert_rejected("predict", [[1, 0]], model=model, interval=interval)
    assert (error.code, error.options) == ("no_interval", [option])
    assert f"`{option}`" in error.message


@pytest.mark.parametrize("interval", [0, 1, 90])
def test_interval_must_be_a_fraction(interval):
    assert (
        assert_rejected("predict", [[1, 0]], model=MODEL, interval=interval).pointer == "/interval"
    )
