"""Timings on tables with many category levels, and on many classes, each beside its own peer.

The rows beside glum need NOISERIDGE_GLUM_PYTHON, the path of a Python that has glum.
"""

import json
import os
import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import noiseridge
from benchmarks.in_process import (
    list_text_columns,
    make_logistic_peer,
    make_mixed_table,
    make_peer_pipeline,
    measure_peer_seconds,
    measure_seconds,
)
from benchmarks.report import format_milliseconds, format_speedup, print_heading, print_row

_DROPOUT = {"kind": "dropout", "rate": 0.2}


def make_categorical_table(row_count, numeric_count, level_counts):
    """Return `make_mixed_table` with columns of the categorical type, and a centered target."""
    frame, y = make_mixed_table(row_count, numeric_count, level_counts)
    categories = frame.select_dtypes(exclude="number")
    return frame.astype(dict.fromkeys(categories, "category")), y - y.mean()


def time_beside_numbers(operation, shape, is_classifier, **options):
    """Return the times on a table with categories, and on one with as many numeric columns."""
    row_count, numeric_count, level_counts = shape
    times = []
    for table_shape in (shape, (row_count, numeric_count + len(level_counts), ())):
        frame, y = make_categorical_table(*table_shape)
        target = 1.0 * (y > 0) if is_classifier else y
        run = partial(operation, frame, target, categorical=list_text_columns(frame), **options)
        times.append(measure_seconds(run))
    return times


def time_beside_glum(family):
    """Return the times of one ridge fit, after checking that the predictions agree."""
    if not (python := os.environ.get("NOISERIDGE_GLUM_PYTHON")):
        return None
    frame, y = make_categorical_table(100_000, 8, (250, 120, 30))
    counts = np.random.default_rng(0).poisson(np.exp(y / 3))
    y, strength = 1.0 * (counts if family == "poisson" else y > 0), 1e-4
    options = {"family": family, "penalty": {"lambda": strength}, "scaling": "none"}
    run = partial(noiseridge.train, frame, y, categorical=list_text_columns(frame), **options)
    codes = np.column_stack([column.cat.codes for _, column in frame.iloc[:, 8:].items()])
    with tempfile.TemporaryDirectory() as directory:
        path, script = Path(directory, "table.npz"), Path(__file__).with_name("glum_peer.py")
        np.savez(path, numbers=frame.iloc[:, :8], codes=codes, y=y)
        # With -P, the modules of this directory do not shadow those of the standard library.
        command = [python, "-P", script, path, family, str(strength)]
        peer = json.loads(subprocess.check_output(command))
    predictions = noiseridge.predict(frame[:1000], model=run().model).predictions[:, -1]
    np.testing.assert_allclose(predictions, peer["predictions"], rtol=0.02, atol=0.002)
    return measure_seconds(run), peer["seconds"]


def time_beside_grid_search():
    frame, y = make_categorical_table(8000, 5, (750, 650))
    search = GridSearchCV(Ridge(), {"alpha": np.geomspace(1e-3, 1e6, 20)})
    peer = make_peer_pipeline(search, StandardScaler())
    run = partial(noiseridge.train, frame, y, categorical=list_text_columns(frame))
    return measure_seconds(run), measure_peer_seconds(partial(peer.fit, frame, y))


def time_many_classes():
    rng = np.random.default_rng(0)
    y = np.arange(6000) % 300
    x = rng.normal(size=(6000, 20)) + rng.normal(size=(300, 20))[y]
    peer = make_pipeline(StandardScaler(), make_logistic_peer())
    seconds = measure_seconds(partial(noiseridge.train, x, pd.Series(y, dtype="category")))
    return seconds, measure_peer_seconds(partial(peer.fit, x, y))


def list_cases():
    """Return a function for each label. It returns our time and the peer's, or None to skip."""
    train = partial(time_beside_numbers, noiseridge.train, (20_000, 5, (100, 90, 80)), True)
    shape = 20_000, 8, (300, 120, 10)
    return {
        "fixed logistic dropout, 270 levels, beside numbers": partial(train, noise=_DROPOUT),
        "tuned logistic dropout, 270 levels, beside numbers": partial(train, tune="dropout"),
        "Poisson ridge, 400 levels, beside glum": partial(time_beside_glum, "poisson"),
        "logistic ridge, 400 levels, beside glum": partial(time_beside_glum, "binomial"),
        "tuned regression, 1,400 levels, beside GridSearchCV": time_beside_grid_search,
        "equivalence, 430 levels, beside numbers": partial(
            time_beside_numbers, noiseridge.equivalence, shape, False, noise=_DROPOUT
        ),
        "glm, 430 levels, beside numbers": partial(
            time_beside_numbers, noiseridge.glm, shape, True, family="binomial", noise=_DROPOUT
        ),
        "softmax, 300 classes, beside LogisticRegressionCV": time_many_classes,
    }


def run_categories(label_filter=""):
    """Print a table of the cases whose label contains `label_filter`."""
    print_heading("categories", "Job", "ms", "Peer ms", "Ratio")
    for label, measure_times in list_cases().items():
        with warnings.catch_warnings(action="ignore"):
            times = measure_times() if label_filter in label else None
        if times:
            print_row(label, *map(format_milliseconds, times), format_speedup(*times))
