"""Validation and fit are independent of the block size, the row order and the file format."""

import numpy as np
import pandas as pd
import pytest

import noiseridge
from tests.reference import assert_close

ROW_COUNT = 130


def make_random_column(rng):
    """Return text cells of one random kind, with up to two replaced by cells of other kinds."""
    integers = rng.integers(1, 900, ROW_COUNT).astype(str).astype(object)
    cells_by_kind = {
        "numbers": integers,
        "fractions": integers + ".25",
        "dollars": "$" + integers,
        "percents": integers + "%",
        "levels": rng.choice(["fair", "good", "None"], ROW_COUNT).astype(object),
        "flags": rng.choice(["true", "FALSE"], ROW_COUNT).astype(object),
    }
    cells = cells_by_kind[rng.choice(list(cells_by_kind))]
    if rng.random() < 0.4:
        cells[: ROW_COUNT - 20] = rng.choice(["", "NA"])
    outlier_cells = ["", "?", "12", "€5", "7%", "Good", "2o", "#REF!", "2026-01-02", "true"]
    for _ in range(rng.integers(3)):
        cells[rng.choice([0, ROW_COUNT - 1, rng.integers(ROW_COUNT)])] = rng.choice(outlier_cells)
    return cells


def make_random_table(rng):
    frame = pd.DataFrame({"a": rng.integers(1, 99, ROW_COUNT), "y": rng.integers(1, 99, ROW_COUNT)})
    if rng.random() < 0.1:
        return pd.concat([frame, frame.sum().to_frame().T]).astype(str)
    return frame.astype(str).assign(b=make_random_column(rng))


def fit_or_reject(files, missing):
    """Return the outcome and the coefficients. A rejection gives its column, and [0]."""
    try:
        result = noiseridge.ridge(files, target="y", missing=missing, penalty={"alpha": 1})
    except noiseridge.Refusal as error:
        return ("rejected", error.column), [0]
    return (result.dataset.rows, result.dataset.feature_names), result.ridge.coefficients


@pytest.mark.parametrize("seed", range(100))
def test_result_is_independent_of_blocks_row_order_and_format(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    frame, missing = make_random_table(rng), str(rng.choice(["error", "drop", "fill"]))
    shuffled = frame.sample(frac=1, random_state=seed)
    frame.to_csv(tmp_path / "plain.csv", index=False)
    expected_outcome, expected_coefficients = fit_or_reject(tmp_path / "plain.csv", missing)

    monkeypatch.setattr(
        "noiseridge.tables.formats.delimited._CHUNK_BYTES", int(rng.integers(60, 500))
    )
    monkeypatch.setattr("noiseridge.tables.formats.columnar.compute_block_row_count", lambda _: 17)
    monkeypatch.setattr("noiseridge.tables.formats.table._MAX_RESIDENT_BYTES", rng.choice([0, 1e9]))
    frame[::-1].to_csv(tmp_path / "reversed.csv", index=False)
    shuffled.to_parquet(tmp_path / "shuffled.parquet", index=False, row_group_size=50)
    file_sets = [["plain.csv"], ["reversed.csv"], ["shuffled.parquet"]]
    if seed % 4 == 0:
        shuffled.to_excel(tmp_path / "shuffled.xlsx", index=False, engine="xlsxwriter")
        file_sets.append(["shuffled.xlsx"])
    if "b" in frame:  # A table without "b" ends in a total row, which is detected within one file.
        frame[:70].to_csv(tmp_path / "first.csv", index=False)
        frame[70:].iloc[:, ::-1].reset_index(drop=True).to_feather(tmp_path / "second.arrow")
        file_sets.append(["first.csv", "second.arrow"])
    for names in file_sets:
        outcome, coefficients = fit_or_reject([tmp_path / name for name in names], missing)
        assert outcome == expected_outcome, names
        assert_close(coefficients, expected_coefficients, 1e-9)


def test_random_tables_include_both_valid_and_invalid_ones():
    rejection_count = 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        frame, missing = make_random_table(rng), str(rng.choice(["error", "drop", "fill"]))
        outcome, _ = fit_or_reject(frame, missing)
        if outcome[0] == "rejected":
            rejection_count += 1
    assert 25 < rejection_count < 75
