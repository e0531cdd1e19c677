"""Categories that stay integer codes give the results of their dense indicators."""

import numpy as np
import pandas as pd
import pytest

from noiseridge.core.data.coded_factor import compute_coded_factor
from noiseridge.core.data.split_matrix import SplitMatrix
from tests.reference import assert_close
from tests.service import call_library, get_parameters

ROW_COUNT = 900


def make_frame(design, seed=0):
    """Return a frame with two numeric columns and the categories of `design`."""
    rng = np.random.default_rng(seed)
    store = rng.integers(0, 70, ROW_COUNT)
    categories = {
        "one": {"store": store},
        "crossed": {
            "day": rng.integers(0, 7, ROW_COUNT),
            "store": store,
            "item": rng.zipf(2, ROW_COUNT) % 30,
        },
        "nested": {"region": store // 10, "store": store, "city": store // 2},
        "disconnected": {"store": store, "clerk": store // 10 * 3 + rng.integers(0, 3, ROW_COUNT)},
    }[design]
    frame = pd.DataFrame(categories).map("level {:03}".format)
    frame.insert(1, "time", 1e6 + rng.normal(size=ROW_COUNT))
    frame["area"] = rng.normal(size=70)[store]  # A function of a category, and so dependent.
    frame["y"] = frame.time - 1e6 + np.sin(store) + rng.normal(size=ROW_COUNT)
    return frame, list(categories)


def expand_indicators(frame, feature_names):
    return pd.get_dummies(frame, prefix_sep="=").astype(float)[feature_names].to_numpy()


@pytest.mark.parametrize("weight_exponent", [0, 1, 12])
@pytest.mark.parametrize("encoding", ["one_hot", "reference"])
@pytest.mark.parametrize("design", ["one", "crossed", "nested", "disconnected"])
def test_fits_equal_those_of_dense_indicators(design, encoding, weight_exponent):
    frame, categorical = make_frame(design)
    weights = 10 ** np.random.default_rng(1).uniform(0, weight_exponent, ROW_COUNT)
    for strength in (0, 0.01):
        options = {"penalty": {"lambda": strength}, "weights": weights, "scaling": "standardize"}
        actual = call_library(
            "ridge", frame, target="y", categorical=categorical, encoding=encoding, **options
        )
        x = expand_indicators(frame, actual["dataset"]["feature_names"])
        expected = call_library("ridge", x, frame.y.to_numpy(), **options)
        assert actual["ridge"]["df"] == pytest.approx(expected["ridge"]["df"], rel=1e-9)
        assert_close(actual["ridge"]["coefficients"], expected["ridge"]["coefficients"], 1e-8)
        assert_close(get_parameters(actual["ridge"]), get_parameters(expected["ridge"]), 1e-8)


@pytest.mark.parametrize("cv", [{}, {"folds": 3}, {"method": "forward", "folds": 3}])
def test_scores_equal_those_of_dense_indicators_across_blocks(cv, monkeypatch):
    monkeypatch.setattr("noiseridge.tables.formats.columnar.compute_block_row_count", lambda _: 200)
    monkeypatch.setattr("noiseridge.tables.partitions.compute_coded_block_row_count", lambda _: 400)
    frame, categorical = make_frame("crossed")
    frame.loc[5, "time"] += 1000  # Leave-one-out refits this row.
    options = {"tune": "dropout", "levels": [0.001, 0.3], "cv": cv}
    options["holdout"] = np.arange(ROW_COUNT) % 9 == 0
    actual = call_library("train", frame, target="y", categorical=categorical, **options)
    x = expand_indicators(frame, actual["dataset"]["feature_names"])
    expected = call_library("train", x, frame.y.to_numpy(), **options)
    assert_close(actual["model"]["coefficients"], expected["model"]["coefficients"], 1e-9)
    actual, expected = actual["targets"][0], expected["targets"][0]
    assert_close(actual["validation"]["errors"], expected["validation"]["errors"], 1e-9)
    assert_close(actual["holdout_deviance"], expected["holdout_deviance"], 1e-9)


@pytest.mark.parametrize("scaling", ["none", "standardize"])
@pytest.mark.parametrize("target", ["two classes", "three classes", "counts"])
def test_glm_ridge_equals_that_of_dense_indicators(target, scaling):
    frame, categorical = make_frame("crossed")
    y = np.digitize(frame.pop("y"), [0] if target == "two classes" else [-1, 1])
    options = {"family": "poisson" if target == "counts" else "binomial", "scaling": scaling}
    options |= {"tune": "ridge", "levels": [0.003, 0.1], "groups": np.arange(ROW_COUNT) % 3}
    options["weights"] = np.random.default_rng(0).uniform(0.5, 2, ROW_COUNT)
    actual = call_library("train", frame, y, categorical=categorical, **options)
    x = expand_indicators(frame, actual["dataset"]["feature_names"])
    expected = call_library("train", x, y, **options)
    for field in ("coefficients", "intercepts", "means", "standard_deviations"):
        assert_close(actual["model"][field], expected["model"][field], 1e-6)
    errors = [response["targets"][0]["validation"]["errors"] for response in (actual, expected)]
    assert_close(*errors, 0.01)


@pytest.mark.parametrize("tune", ["ridge", "dropout"])
@pytest.mark.parametrize("encoding", ["one_hot", "reference"])
def test_few_levels_give_the_same_classifier_as_codes(encoding, tune, monkeypatch):
    frame, _ = make_frame("crossed")
    frame = frame.drop(columns="store").assign(y=frame.y > 0, constant="level")
    frame.loc[::7, "area"] = frame.loc[::11, "day"] = None
    options = {"target": "y", "encoding": encoding, "tune": tune, "missing": "fill"}
    options["holdout"] = np.arange(ROW_COUNT) % 9 == 0
    expected = call_library("train", frame, **options)
    monkeypatch.setattr("noiseridge.operations.glm_data._MIN_CODED_ELEMENT_COUNT", 0)
    actual = call_library("train", frame, **options)
    assert actual["targets"][0]["level"] == pytest.approx(expected["targets"][0]["level"])
    assert_close(actual["model"]["coefficients"], expected["model"]["coefficients"], 1e-6)
    assert actual["metrics"][0]["holdout"] == pytest.approx(expected["metrics"][0]["holdout"])


DROPOUT, ADDITIVE = {"kind": "dropout", "rate": 0.3}, {"kind": "additive", "sigma": 0.4}


@pytest.mark.parametrize(
    ("family", "noise", "options"),
    [
        ("binomial", DROPOUT, {"scaling": "standardize_continuous"}),
        ("binomial", ADDITIVE, {"scaling": "standardize", "encoding": "reference"}),
        ("poisson", DROPOUT, {"scaling": "standardize"}),
        ("poisson", DROPOUT, {"scaling": "standardize_continuous", "intercept": False}),
        (
            "poisson",
            {"kind": "sequence", "steps": [ADDITIVE, DROPOUT]},
            {"scaling": "standardize_continuous"},
        ),
        ("poisson", {"kind": "multiplicative", "sigma": 0.3}, {"encoding": "reference"}),
    ],
)
def test_glm_fits_under_noise_equal_those_of_dense_indicators(family, noise, options):
    frame, categorical = make_frame("nested")
    frame["time"] -= 1e6
    y = 1.0 * (frame.pop("y").to_numpy() > 0) + (family == "poisson")
    options = options | {"family": family, "noise": noise, "penalty": {"alpha": 1}}
    options["fits"] = ["exact", "quadratic"] + ["unpenalized"] * (family == "poisson")
    encoding = options.pop("encoding", "one_hot")
    actual = call_library("glm", frame, y, categorical=categorical, encoding=encoding, **options)
    x = expand_indicators(frame, actual["dataset"]["feature_names"])
    expected = call_library("glm", x, y, **options)
    for fit in options["fits"]:
        assert_close(get_parameters(actual[fit]), get_parameters(expected[fit]), 1e-6)
        assert actual[fit]["df"] == pytest.approx(expected[fit]["df"], rel=1e-6)


@pytest.mark.parametrize(
    ("noise", "options"),
    [
        (DROPOUT, {"scaling": "standardize_continuous"}),
        (DROPOUT, {"encoding": "reference", "weights": 1 + np.arange(ROW_COUNT) % 3 / 2}),
        ({"kind": "multiplicative", "sigma": 0.5}, {"intercept": False}),
    ],
)
@pytest.mark.parametrize("operation", ["equivalence", "glm"])
def test_simulation_of_coded_rows_has_the_errors_of_dense_indicators(operation, noise, options):
    frame, categorical = make_frame("crossed")
    frame["time"] -= 1e6 - 1
    y, options = frame.pop("y").to_numpy(), options | {"noise": noise}
    options["simulation"], limit = {"copies": 30}, "ridge"
    if operation == "glm":
        y, limit = np.exp(y / 3), "exact"
        options |= {"family": "poisson", "fits": ["exact", "noisy"], "penalty": {"alpha": 1}}
    table_options = {"categorical": categorical, "encoding": options.pop("encoding", "one_hot")}
    actual = call_library(operation, frame, y, **table_options, **options)
    x = expand_indicators(frame, actual["dataset"]["feature_names"])
    expected = call_library(operation, x, y, **options)
    errors = np.array(actual["noisy"]["monte_carlo_errors"])
    assert np.median(errors / expected["noisy"]["monte_carlo_errors"]) == pytest.approx(1, abs=0.03)
    differences = np.subtract(actual["noisy"]["coefficients"], actual[limit]["coefficients"])
    assert 0.6 < np.sqrt(np.mean((differences / errors) ** 2)) < 1.4
    assert actual["noisy"]["intercept"] == pytest.approx(actual[limit]["intercept"], abs=0.05)
    if operation == "equivalence":
        assert 0.001 < actual["agreement"]["p_value"] < 0.999


@pytest.mark.parametrize("seed", range(5))
def test_factor_reproduces_the_weighted_gram_matrix(seed):
    rng = np.random.default_rng(seed)
    codes = np.column_stack([rng.integers(-1, count, 300) for count in (4, 20, 9)]).astype(np.int32)
    x = SplitMatrix.from_codes(
        rng.normal(size=(300, 2)), codes, [slice(1, 5), slice(5, 25), slice(26, 35)]
    )
    y, weights, shift = rng.normal(size=(300, 1)), rng.random(300), rng.integers(0, 2, 36) * 1.0
    factor = compute_coded_factor(x, y, weights, shift)
    matrix = np.column_stack([np.ones(300), np.hstack([x.to_dense(), y]) - shift])
    assert not factor[1:, 0].any()
    assert_close(factor.T @ factor, matrix.T * weights @ matrix, 1e-14)
    assert_close(x @ shift[:-1], x.to_dense() @ shift[:-1], 1e-14)
    scaled = x.divide_columns(rng.uniform(0.5, 2, 35))
    indices, values = x.to_padded()
    for other in (scaled, x.from_padded(indices, values * rng.normal(1, 0.5, values.shape))):
        factor = compute_coded_factor(other, y, weights, shift)
        matrix[:, 1:-1] = other.to_dense() - shift[:-1]
        assert_close(factor.T @ factor, matrix.T * weights @ matrix, 1e-14)
