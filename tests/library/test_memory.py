"""Tests of the memory that a call uses, and of what it retains afterwards."""

import gc
import io
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import noiseridge

DROPOUT = {"kind": "dropout", "rate": 0.2}
OPTIONS_BY_OPERATION = {
    "equivalence": {"noise": DROPOUT},
    "ridge": {"penalty": {"df": 2}},
    "path": {"kind": "ridge"},
    "train": {"family": "binomial", "tune": "dropout", "levels": [0.1, 0.3]},
    "correction": {"error": {"sigma": {"x0": 0.1}}},
    "glm": {"family": "binomial", "noise": DROPOUT},
    "svd": {"weights": "x0"},  # This is rejected, since some weights are negative.
}

# This prints the peak bytes that Python and numpy allocate while each file is fitted. Resident size
# is unsuitable: about half of it is imported libraries, and it includes freed memory that the
# allocators retain. Each pool thread holds one block, so the thread count is fixed, which requires
# a process whose pool does not exist yet.
PEAK_MEMORY_SCRIPT = """
import sys, tracemalloc
from pathlib import Path
import noiseridge
from noiseridge.core.numerics import parallel

def fit_file(path):
    return noiseridge.ridge(Path(path), target="y", categorical=["code"], penalty={"alpha": 1})

assert parallel.THREAD_COUNT
parallel.THREAD_COUNT = 1
fit_file(sys.argv[1])  # The first call imports modules and builds schemas.
for path in sys.argv[1:]:
    tracemalloc.start()
    result = fit_file(path)
    print(len(result.ridge.coefficients), tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
"""


def find_types_in_cycles(run_operations):
    """Return the types of the objects that `run_operations()` leaves in reference cycles."""
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        run_operations()
        gc.collect()
        return {type(instance) for instance in gc.garbage}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


@pytest.mark.parametrize("file_format", ["csv", "parquet", "feather", "excel"])
def test_call_leaves_no_table_data_in_reference_cycles(file_format, tmp_path):
    """Data in a cycle would accumulate in a busy worker until the garbage collector runs."""
    x = np.random.default_rng(0).normal(size=(200, 4))
    frame = pd.DataFrame(x[:, :3]).add_prefix("x").assign(y=1.0 * (x[:, 3] > 0))
    path, file = tmp_path / "rows", io.BytesIO()
    getattr(frame, f"to_{file_format}")(
        file, **({} if file_format == "feather" else {"index": False})
    )
    path.write_bytes(file.getvalue())

    def run_operations():
        for operation, options in OPTIONS_BY_OPERATION.items():
            with pytest.raises(noiseridge.Refusal) if operation == "svd" else nullcontext():
                getattr(noiseridge, operation)(path, target="y", **options)
        noiseridge.predict(path, model=noiseridge.train(path, target="y", tune="ridge").model)

    run_operations()  # The first calls import modules and build schemas.
    packages = {
        object_type.__module__.partition(".")[0]
        for object_type in find_types_in_cycles(run_operations)
    }
    assert not packages & {"noiseridge", "polars", "pyarrow"}


def test_indicators_are_allocated_one_block_at_a_time(tmp_path):
    level_count, row_counts = 400, [100_000, 350_000]
    rng = np.random.default_rng(0)
    paths = [tmp_path / f"{row_count}.csv" for row_count in row_counts]
    for path, row_count in zip(paths, row_counts, strict=True):
        frame = pd.DataFrame(rng.integers(1000, size=(row_count, 2)), columns=["a", "y"])
        frame["code"] = [f"c{code}" for code in rng.integers(level_count, size=row_count)]
        frame.to_csv(path, index=False)

    output = subprocess.check_output([sys.executable, "-c", PEAK_MEMORY_SCRIPT, *paths], text=True)
    feature_counts, peak_bytes = np.loadtxt(io.StringIO(output), unpack=True)

    assert list(feature_counts) == [level_count + 1] * 2
    # The whole indicator matrix takes 3,200 bytes a row, or 1.1 GB for the larger file.
    dense_row_bytes = 8 * level_count
    assert peak_bytes[1] < 0.1 * dense_row_bytes * row_counts[1]
    bytes_per_added_row = (peak_bytes[1] - peak_bytes[0]) / (row_counts[1] - row_counts[0])
    assert bytes_per_added_row < 0.05 * dense_row_bytes
