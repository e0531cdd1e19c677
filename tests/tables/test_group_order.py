"""Forward cross-validation uses groups in chronological order, or rejects them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import noiseridge
from noiseridge.tables.columns.group_order import sort_groups
from tests.reference import assert_close

OPTIONS = {"kind": "ridge", "levels": [0.1], "cv": {"method": "forward", "folds": 3}}
SEASONS = ["spring", "summer", "autumn", "winter"]


@pytest.mark.parametrize(
    "labels",
    [
        ["-2", "-1", "0.5", "9", "10"],
        ["-2", "-1"],
        ["08", "09", "10"],
        ["month01", "month02", "month10"],
        ["2025-12", "2026-1", "2026-02", "2026-10"],
        ["2025Q4", "2026Q1"],
        ["2025.11", "2025.12", "2026.01"],
        ["2026/9/30", "2026/10/1", "2026/10/1 8:00"],
        ["2026-01-01 12:30 AM", "2026-01-01 11:00 AM", "2026-01-01 01:00 PM"],
        ["11:00 AM", "12:00 PM", "01:00 PM"],
        ["2025-10-26 02:30:00+02:00", "2025-10-26 02:00:00+01:00"],
    ],
    ids=str,
)
def test_certain_order_is_found(labels):
    assert sort_groups(labels[::-1]) == (labels, True)


@pytest.mark.parametrize(
    "labels",
    [
        ["06.2025", "03.2026"],
        ["12.2025", "3.2026"],
        ["122025", "012026"],
        ["2026.9", "2026.10"],
        ["2026-13-01", "2026-01-02"],
        ["2026-01-01 08:00:00Z", "2026-01-01 09:00:00"],
        ["W9", "W10"],
        SEASONS,
    ],
    ids=str,
)
def test_uncertain_order_is_reported(labels):
    assert not sort_groups(labels).is_chronological


@pytest.mark.parametrize(
    "periods",
    [
        pd.Categorical(SEASONS, ["unused", *SEASONS], ordered=True),
        pd.date_range("2025-10-26 00:15", periods=4, freq="30min", tz="UTC").tz_convert("CET"),
    ],
)
def test_typed_groups_keep_their_order_in_each_interface(periods, tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "rows.parquet"
    x, y, ranks = rng.normal(size=(24, 1)), rng.normal(size=24), rng.permutation(24) % 4
    frame = pd.DataFrame({"a": x[:, 0], "y": y, "period": periods[ranks]})
    frame.to_parquet(path, row_group_size=5)
    polars_frame = pl.from_pandas(frame)
    if isinstance(periods, pd.Categorical):
        polars_frame = polars_frame.cast({"period": pl.String}).cast({"period": pl.Enum(SEASONS)})
    results = [noiseridge.path(x, y, groups=frame.period, **OPTIONS)]
    for table in (frame, path, polars_frame):
        results.append(noiseridge.path(table, target="y", groups="period", **OPTIONS))
    expected = noiseridge.path(x, y, groups=ranks, **OPTIONS).validation.errors
    for result in results:
        assert_close(result.validation.errors, expected)
