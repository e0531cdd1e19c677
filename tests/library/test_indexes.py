"""A pandas object that gives a value for each row must have the index of the data frame."""

import numpy as np
import pandas as pd
import pytest

import noiseridge
from tests.reference import assert_close
from tests.service import assert_rejected

FRAME = pd.DataFrame({"a": [3.0, 1, 4, 1.5, 5, 9, 2, 6]})
PER_ROW_VALUES = {
    "y": 2 * FRAME.a.rename("y"),
    "weights": pd.Series(np.arange(1, 9)),
    "groups": pd.Series(list("aabbccdd")),
    "holdout": FRAME.a > 8,
}


@pytest.mark.parametrize("name", PER_ROW_VALUES)
def test_series_with_another_index_is_rejected(name):
    x = FRAME.sort_values("a")
    aligned = {option: values.loc[x.index] for option, values in PER_ROW_VALUES.items()}
    model = noiseridge.train(x, **aligned, penalty={"lambda": 0}).model
    assert_close(model.coefficients, [[2]])
    error = assert_rejected("train", x, **aligned | {name: PER_ROW_VALUES[name]})
    assert error.options == [name]
    assert "index" in error.message


def test_target_frame_with_another_index_is_rejected():
    error = assert_rejected("train", FRAME[::-1], PER_ROW_VALUES["y"].to_frame())
    assert error.options == ["y"]


def test_series_must_share_an_index_when_x_is_an_array():
    y, weights = PER_ROW_VALUES["y"], PER_ROW_VALUES["weights"]
    error = assert_rejected("train", FRAME.to_numpy(), y, weights=weights[::-1])
    assert error.options == ["weights"]
