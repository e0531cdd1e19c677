"""Wide pandas frames, whose numeric columns are converted together."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import noiseridge
from noiseridge.library.frames import to_arrow_table

ROW_COUNT = 30
DTYPES = ["float64", "float32", "int64", "uint8", "bool"]


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    columns = {
        f"column {index}": rng.integers(0, 4, ROW_COUNT).astype(DTYPES[index % len(DTYPES)])
        for index in range(40)
    }
    return pd.DataFrame(columns)


@pytest.fixture
def y():
    return np.random.default_rng(1).normal(size=ROW_COUNT)


@pytest.fixture
def model(frame, y):
    return noiseridge.train(frame, y, penalty={"alpha": 2}, scaling="none").model


def test_conversion_equals_that_of_pyarrow(frame):
    frame.iloc[3, 0] = frame.iloc[7, 6] = np.nan
    frame.iloc[5, 2] = 2**60 + 1
    frame.insert(4, "text", ["a", "b", None] * 10)
    frame.insert(9, "nullable", pd.array([1, None, 3] * 10, "Int64"))
    frame["category"] = pd.Categorical([1, 2] * 15)
    for rows in (slice(None), slice(None, None, -2), slice(0)):
        expected = pa.Table.from_pandas(frame[rows], preserve_index=False)
        actual = to_arrow_table(frame[rows])
        assert actual.schema.equals(expected.schema)
        pd.testing.assert_frame_equal(actual.to_pandas(), expected.to_pandas(ignore_metadata=True))


def test_prediction_matches_columns_by_name(frame, y, model):
    matrix = frame.to_numpy(float)
    expected = Ridge(2).fit(matrix, y).predict(matrix)
    reordered = frame.iloc[:, ::-1].assign(comment="unused")
    for new_rows in (frame, reordered, reordered[:1], frame.rename(columns=str.upper)):
        predictions = noiseridge.predict(new_rows, model=model).predictions[:, 0]
        assert_allclose(predictions, expected[: len(new_rows)], atol=1e-10)


@pytest.mark.parametrize(("cell", "code"), [(np.nan, "missing_values"), (np.inf, "not_a_number")])
def test_prediction_locates_an_invalid_cell(frame, model, cell, code):
    frame.loc[2, "column 5"] = cell
    with pytest.raises(noiseridge.Refusal, match="row 3") as raised:
        noiseridge.predict(frame, model=model)
    assert (raised.value.code, raised.value.column) == (code, "column 5")


def test_prediction_rejects_a_duplicate_column(frame, model):
    with pytest.raises(noiseridge.Refusal, match="names both"):
        noiseridge.predict(pd.concat([frame, frame["column 0"]], axis=1), model=model)
