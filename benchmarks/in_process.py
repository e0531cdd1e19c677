"""Timings of the Python functions beside scikit-learn in the same process.

The peer runs with one BLAS thread and with all of them, and its faster time is reported.
"""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_digits
from sklearn.impute import IterativeImputer
from sklearn.linear_model import LogisticRegressionCV, Ridge, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

import noiseridge
from benchmarks.report import format_milliseconds, format_speedup, print_heading, print_row

_ALPHAS = np.geomspace(1e-3, 1e6, 20)
_MAX_REPEAT_COUNT = 200
_TIME_BUDGET_SECONDS = 1.5


class Comparison(NamedTuple):
    """Two functions that do the same job."""

    run_noiseridge: Callable
    run_peer: Callable


def make_mixed_table(row_count, numeric_count, level_counts):
    """Return a frame of correlated numbers and text categories, and a numeric target."""
    rng = np.random.default_rng(row_count)
    numbers = rng.normal(size=(row_count, numeric_count)) + rng.normal(size=(row_count, 1))
    frame = pd.DataFrame(numbers).add_prefix("number")
    y = numbers @ rng.normal(size=numeric_count) / numeric_count**0.5 + rng.normal(size=row_count)
    for index, level_count in enumerate(level_counts):
        codes = rng.integers(0, level_count, row_count)
        frame[f"category{index}"] = pd.Series(codes).map("level {}".format)
        y += rng.normal(size=level_count)[codes] / 2
    return frame, y


def make_peer_pipeline(estimator, numeric_step="passthrough"):
    """Return a pipeline that one-hot encodes text columns, sparsely if there are many levels."""
    text_columns = make_column_selector(dtype_exclude="number")
    encoder = OneHotEncoder(handle_unknown="ignore")
    transformer = make_column_transformer((encoder, text_columns), remainder=numeric_step)
    return make_pipeline(transformer, estimator)


def make_logistic_peer():
    return LogisticRegressionCV(l1_ratios=[0], scoring="neg_log_loss", max_iter=1000)


def list_text_columns(frame):
    return list(frame.select_dtypes(exclude="number"))


def compare_ridge(*shape):
    frame, y = make_mixed_table(*shape)
    options = {"categorical": list_text_columns(frame), "penalty": {"alpha": 1}}
    peer = make_peer_pipeline(Ridge(1))
    return Comparison(partial(noiseridge.ridge, frame, y, **options), partial(peer.fit, frame, y))


def compare_training(*shape, is_classifier=False, missing_fraction=0):
    frame, y = make_mixed_table(*shape)
    options, numeric_step = {"categorical": list_text_columns(frame)}, StandardScaler()
    if missing_fraction:
        numbers = frame.select_dtypes("number")
        is_missing = np.random.default_rng(0).random(numbers.shape) < missing_fraction
        frame[numbers.columns] = numbers.mask(is_missing)
        options["missing"], numeric_step = "fill", make_pipeline(IterativeImputer(), numeric_step)
    if is_classifier:
        y = np.where(y > 0, "yes", "no")
    estimator = make_logistic_peer() if is_classifier else RidgeCV(_ALPHAS)
    peer = make_peer_pipeline(estimator, numeric_step)
    return Comparison(partial(noiseridge.train, frame, y, **options), partial(peer.fit, frame, y))


def compare_wide_training(row_count, feature_count):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, feature_count)) + rng.normal(size=(row_count, 1))
    y = x[:, :50].sum(axis=1) + rng.normal(size=row_count)
    peer = make_pipeline(StandardScaler(), RidgeCV(_ALPHAS))
    return Comparison(partial(noiseridge.train, x, y), partial(peer.fit, x, y))


def compare_wide_frame(is_prediction):
    """Return a comparison on a frame of integer columns, like molecular fingerprints."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.binomial(1, 0.2, (165, 1100))).add_prefix("bit")
    y = frame.to_numpy()[:, :50].sum(axis=1) + rng.normal(size=len(frame))
    peer = make_pipeline(StandardScaler(), RidgeCV(_ALPHAS))
    if not is_prediction:
        return Comparison(partial(noiseridge.train, frame, y), partial(peer.fit, frame, y))
    run = partial(noiseridge.predict, frame[:1], model=noiseridge.train(frame, y).model)
    return Comparison(run, partial(peer.fit(frame, y).predict, frame[:1]))


def compare_digits(tune):
    x, y = load_digits(return_X_y=True)
    peer = make_pipeline(StandardScaler(), make_logistic_peer())
    run = partial(noiseridge.train, x, y, family="binomial", tune=tune)
    return Comparison(run, partial(peer.fit, x, y))


def compare_array_prediction(row_count, feature_count):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(100, feature_count)), rng.normal(size=100)
    model = noiseridge.train(x, y, penalty={"alpha": 1}, scaling="none").model
    peer, new_rows = Ridge(1).fit(x, y), rng.normal(size=(row_count, feature_count))
    run = partial(noiseridge.predict, new_rows, model=model)
    np.testing.assert_allclose(run().predictions[:, 0], peer.predict(new_rows), atol=1e-8)
    return Comparison(run, partial(peer.predict, new_rows))


def compare_table_prediction(*shape):
    frame, y = make_mixed_table(*shape)
    options = {"categorical": list_text_columns(frame), "scaling": "none"}
    model = noiseridge.train(frame, y, penalty={"alpha": 1}, **options).model
    peer = make_peer_pipeline(Ridge(1, tol=1e-10)).fit(frame, y)
    run = partial(noiseridge.predict, frame, model=model)
    np.testing.assert_allclose(run().predictions[:, 0], peer.predict(frame), atol=1e-4)
    return Comparison(run, partial(peer.predict, frame))


def list_cases():
    """Return a function that builds each Comparison, by label."""
    cases = {
        "train, digits, tuned ridge": partial(compare_digits, "ridge"),
        "train, digits, tuned dropout": partial(compare_digits, "dropout"),
        "train, 300 x 20,000": partial(compare_wide_training, 300, 20_000),
        "train, frame of 165 x 1,100": partial(compare_wide_frame, is_prediction=False),
        "predict, frame of 1 x 1,100": partial(compare_wide_frame, is_prediction=True),
        "predict, 1 x 20,000": partial(compare_array_prediction, 1, 20_000),
        "predict, 200,000 x 60": partial(compare_array_prediction, 200_000, 60),
    }
    jobs = {
        "ridge": compare_ridge,
        "train": compare_training,
        "train, two classes": partial(compare_training, is_classifier=True),
        "train, 5% missing": partial(compare_training, missing_fraction=0.05),
        "predict": compare_table_prediction,
    }
    for job, compare in jobs.items():
        for numeric_count, level_counts in ((12, (3, 8, 20)), (5, (900,)), (8, (250, 120, 7))):
            for row_count in (20_000, 200_000):
                levels = " + ".join(map(str, level_counts))
                label = f"{job}, {row_count:,} rows, {numeric_count} numbers, {levels} levels"
                cases[label] = partial(compare, row_count, numeric_count, level_counts)
    return cases


def measure_seconds(function):
    """Return the median time of `function`, repeated as often as the time budget allows."""
    samples = []
    while sum(samples) < _TIME_BUDGET_SECONDS and len(samples) < _MAX_REPEAT_COUNT:
        start = time.perf_counter()
        function()
        samples.append(time.perf_counter() - start)
    return float(np.median(samples))


def measure_peer_seconds(function):
    """Return the faster `measure_seconds` of one BLAS thread and of all."""
    with threadpool_limits(1):
        serial_seconds = measure_seconds(function)
    return min(serial_seconds, measure_seconds(function))


def run_in_process(label_filter=""):
    """Print a table of the cases whose label contains `label_filter`."""
    print_heading("python", "Job", "ms", "Peer ms", "Ratio")
    for label, make_comparison in list_cases().items():
        if label_filter not in label:
            continue
        with warnings.catch_warnings(action="ignore"):
            comparison = make_comparison()
            seconds = measure_seconds(comparison.run_noiseridge)
            peer_seconds = measure_peer_seconds(comparison.run_peer)
        times = map(format_milliseconds, (seconds, peer_seconds))
        print_row(label, *times, format_speedup(seconds, peer_seconds))
