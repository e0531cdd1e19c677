"""The description of a target by the `columns` operation."""

import numpy as np
import pandas as pd
import pytest

from tests.service import post_file

RNG = np.random.default_rng(0)
COUNTS = np.sort(RNG.poisson(12, 3000))
TARGETS = {
    "codes 1 and 2": ([1, 2] * 20, "binomial", ["1", "2"]),
    "signs": ([-1, 1] * 20, "binomial", ["-1", "1"]),
    "zero and one": ([0, 0, 1] * 20, "binomial", ["0", "1"]),
    "digits": ([*range(10)] * 9, "binomial", list("0123456789")),
    "booleans": ([True, False] * 20, "binomial", ["false", "true"]),
    "text": (["b", "a", "c"] * 20, "binomial", ["a", "b", "c"]),
    "codes with a marker": ([1, 2, -999] * 20, "binomial", ["1", "2"]),
    "sorted counts": (COUNTS, "poisson", None),
    "rare events": (RNG.poisson(0.4, 500), "poisson", None),
    "heights": (RNG.normal(170, 9, 200).round(), "gaussian", None),
    "late fraction": ([0, 1] * 1000 + [0.5], "gaussian", None),
}


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("format_name", ["csv", "parquet"])
def test_target_is_described_from_all_rows(name, format_name):
    values, family, labels = TARGETS[name]
    frame = pd.DataFrame({"a": 0.5, "y": values})
    content = frame.to_csv(index=False).encode() if format_name == "csv" else frame.to_parquet()
    actual = post_file("columns", content, target="Y", missing_values=[-999])["target"]
    distinct_count = len(set(values) - {-999})
    assert actual == {
        "name": "y",
        "family": family,
        "labels": labels,
        "distinct_count": distinct_count,
    }


def test_distinct_count_is_null_above_the_limit():
    content = pd.DataFrame({"y": np.arange(1500) / 7}).to_parquet()
    assert post_file("columns", content, target="y")["target"]["distinct_count"] is None


def test_preview_applies_numeric_markers_to_typed_cells():
    content = pd.DataFrame({"a": [1.0, -999.0]}).to_parquet()
    (column,) = post_file("columns", content, missing_values=[-999])["columns"]
    assert column["values"] == [1, None]
