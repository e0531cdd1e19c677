"""The Python functions give the same results and errors as the HTTP routes."""

import copy
import inspect
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import noiseridge
from noiseridge.library.functions import DataOptions
from noiseridge.operations.registry import OPERATIONS
from tests.reference import assert_close
from tests.service import EXAMPLES, assert_rejected, call_library, post_file, post_json
from tests.tables.sheets import FRAME

X, Y, RIDGE = FRAME.to_numpy()[:, :2], FRAME.price.to_numpy(), {"penalty": {"alpha": 2}}


@pytest.mark.parametrize("name", OPERATIONS)
def test_function_has_same_options_and_result_as_route(name):
    operation, function = OPERATIONS[name], getattr(noiseridge, name)
    parameter_names = {*inspect.signature(function).parameters, *DataOptions.__annotations__}
    assert parameter_names >= operation.upload_request.model_fields.keys()
    assert function.__doc__
    file, options = EXAMPLES / "tiny.csv", operation.upload_example
    assert call_library(name, file, **options) == post_file(name, file.read_bytes(), **options)
    if operation.json_request:
        options = copy.deepcopy(operation.example)
        data = options.pop("data")
        x, y = data.pop("x"), data.pop("y", None)
        y = None if name == "svd" else y
        assert call_library(name, x, y, data, **options) == post_json(name, x, y, data, **options)


@pytest.mark.parametrize(
    "make_arguments",
    [
        lambda: (X.astype("float32"), list(Y)),
        lambda: (FRAME.drop(columns="price"), FRAME.price),
        lambda: (FRAME, FRAME.price),
        lambda: (pl.from_pandas(FRAME).drop("price"), Y),
        lambda: (FRAME.drop(columns="price").astype(object).set_axis(list("abcdefgh")), Y),
    ],
)
def test_arrays_and_frames_give_the_same_fit(make_arguments):
    actual = noiseridge.ridge(
        *make_arguments(), weights=np.arange(8), holdout=np.arange(8) == 3, **RIDGE
    )
    expected = post_json(
        "ridge", X, Y, {"weights": np.arange(8), "holdout": np.arange(8) == 3}, **RIDGE
    )["ridge"]
    assert_close(
        [*actual.ridge.coefficients, actual.ridge.holdout_mse],
        [*expected["coefficients"], expected["holdout_mse"]],
    )


def test_result_field_is_valid_option_and_input_is_not_modified():
    x = X.copy()
    best = noiseridge.path(x, Y, kind="dropout", levels=np.array([0.1, 0.2])).best
    assert_close(
        noiseridge.equivalence(x, Y, noise=best.noise).ridge.coefficients, best.fit.coefficients
    )
    assert (x == X).all()


def test_missing_array_values_are_rejected_or_imputed():
    x = np.where(np.arange(16).reshape(8, 2) == 5, np.nan, X)
    assert assert_rejected("train", x, Y).pointer == "/data/x/2/1"
    model = noiseridge.train(x, Y, missing="mean").model
    filled = np.nan_to_num(x, nan=np.nanmean(x[:, 1]))
    expected = noiseridge.predict(filled, model=noiseridge.train(filled, Y).model).predictions
    assert_close(noiseridge.predict(x, model=model).predictions, expected)


@pytest.mark.parametrize(
    ("x", "y", "options", "pointer"),
    [
        (X[:, 0], Y, {}, "/data/x"),
        ([[1, 2], [3]], [1, 2], {}, "/data/x"),
        (X * 1j, Y, {}, "/data/x"),
        (X, Y[:3], {}, "/data/y"),
        (X, list("abababab"), {}, "/data/y"),
        (X, Y, {"holdout": [0, 1] * 4}, "/data/holdout"),
        (X, Y, {"scalling": "center"}, "/scalling"),
        (FRAME, None, {"target": "cost"}, "/target"),
        (FRAME, None, {}, "/target"),
        (pd.DataFrame(X), Y[:3], {}, "/data/y"),
    ],
)
def test_refusal_is_picklable_value_error_with_pointer(x, y, options, pointer):
    error = assert_rejected("ridge", x, y, **RIDGE, **options)
    assert isinstance(error, ValueError)
    assert pickle.loads(pickle.dumps(error)).pointer == pointer


def test_frame_and_array_give_same_features_and_labels():
    frame = FRAME.drop(columns="price")
    result = noiseridge.ridge(frame, Y, weights=frame.rooms, **RIDGE)
    assert result.dataset.feature_names == list(frame)
    for y, labels in (
        (["01", "1", "10", "1"] * 2, ["01", "1", "10"]),
        (Y > 1500, ["false", "true"]),
    ):
        for x in (frame, X):
            assert noiseridge.train(x, y, family="binomial").model.labels == labels
    assert assert_rejected("ridge", np.ma.masked_equal(X, 64), Y, **RIDGE).pointer == "/data/x/2/0"
    model = noiseridge.train(X, Y, categorical=["x2"], penalty={"alpha": 1}).model
    assert noiseridge.predict(X, model=model).predictions.shape == (8, 1)


def test_named_index_of_frame_behaves_as_in_file(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"firm": list("abc") * 8, "a": rng.normal(size=24), "y": rng.normal(size=24)}
    )
    frame = frame.set_index("firm")
    frame.to_parquet(path := tmp_path / "rows.parquet")
    for options in ({}, {"groups": "firm"}, {"features": ["a", "firm"]}):
        from_frame, from_file = (
            call_library("train", x, target="y", tune="ridge", **options) for x in (frame, path)
        )
        assert from_frame == from_file
