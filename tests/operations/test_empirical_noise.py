"""Empirical noise, against explicit covariance matrices and refits, in every interface."""

import json
import tracemalloc

import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import noiseridge
from noiseridge.cli import main

NAMES = ["a", "b", "c", "d"]


def make_problem(row_count, feature_count, sample_count):
    """Return x, y and error samples, with features in different units."""
    rng = np.random.default_rng(feature_count + sample_count)
    units = np.geomspace(0.1, 30, feature_count)
    x = rng.normal(1, 1, (row_count, feature_count))
    y = x @ rng.normal(size=feature_count) + rng.normal(size=row_count)
    return x * units, y, rng.normal(0.3, 0.5, (sample_count, feature_count)) * units


def make_noise(samples, **fields):
    return {"kind": "empirical", "samples": samples, **fields}


def make_dense_noise(samples, scales=1):
    scaled = samples / scales
    return {"kind": "additive", "covariance": scaled.T @ scaled / len(samples), "units": "scaled"}


def fit_stacked_rows(x, y, samples, ridge_lambda):
    """Return the intercept and coefficients under the noise, and ridge on standardized features."""
    row_count, scales = len(x), x.std(axis=0)
    stacked = np.vstack(
        [
            (x - x.mean(axis=0)) / scales,
            np.sqrt(row_count / len(samples)) * samples / scales,
            np.sqrt(row_count * ridge_lambda) * np.eye(x.shape[1]),
        ]
    )
    target = np.pad(y - y.mean(), (0, len(stacked) - row_count))
    coefficients = np.linalg.lstsq(stacked, target, rcond=1e-11)[0] / scales
    return y.mean() - x.mean(axis=0) @ coefficients, coefficients


@pytest.mark.parametrize("shape", [(30, 4, 2), (30, 4, 9), (8, 25, 3), (8, 9, 3), (9, 1, 2)])
@pytest.mark.parametrize("sigma", [None, 0.3, {"x1": 0.5}])
@pytest.mark.parametrize("intercept", [True, False])
def test_linear_fits_equal_those_under_the_dense_covariance(shape, sigma, intercept):
    x, y, samples = make_problem(*shape)
    samples = np.vstack([samples, samples[0], np.zeros(shape[1])])
    options = {"scaling": "standardize", "intercept": intercept, "weights": np.arange(len(x)) + 1}
    scales = noiseridge.ridge(x, y, penalty={"alpha": 1}, **options).dataset.scales
    noises = [make_noise(samples, scale=2), make_dense_noise(2 * samples, scales)]
    if sigma:
        first_step = {"kind": "additive", "sigma": sigma}
        noises = [{"kind": "sequence", "steps": [first_step, noise]} for noise in noises]

    actual, expected = (noiseridge.decomposition(x, y, noise=noise, **options) for noise in noises)
    assert_allclose(actual.leverage, expected.leverage, atol=1e-8)
    solved = noiseridge.equivalence(x, y, noise=noises[0], simulation={"enabled": False}, **options)
    for fit in (actual.fit, solved.ridge):
        assert_allclose(fit.scaled_coefficients, expected.fit.scaled_coefficients, atol=1e-8)
        assert fit.df == pytest.approx(expected.fit.df)


@pytest.mark.parametrize("scale", [1e-40, 1, 1e20])
def test_wide_fit_has_minimum_norm_whatever_the_units(scale):
    x, y, samples = make_problem(4, 12, 3)
    units = np.geomspace(1e-7, 1e7, 12)
    x, samples = x * units, samples * units
    with mpmath.workdps(100):
        stacked = mpmath.matrix(np.vstack([x, samples]))
        dual = mpmath.lu_solve(stacked * stacked.T, mpmath.matrix([*y, 0, 0, 0]))
        expected = np.array(list(stacked.T * dual), float)
    fit = noiseridge.decomposition(x, y, noise=make_noise(samples * scale), intercept=False).fit
    assert_allclose(fit.coefficients * units, expected * units, atol=1e-9)


def test_mixup_and_swap_noise_have_the_documented_fits():
    rng = np.random.default_rng(0)
    x, y, _ = make_problem(30, 4, 3)
    first, second = rng.integers(len(x), size=(2, 200_000))
    table, fractions = np.column_stack([x, y]), rng.beta(0.5, 0.5, (len(first), 1))
    mixed = fractions * table[first] + (1 - fractions) * table[second]
    donors = x[rng.integers(len(x), size=(len(first), 4)), np.arange(4)]
    swapped = np.where(rng.random(donors.shape) < 0.3, donors, x[first])

    def fit_least_squares(rows, target):
        return np.linalg.lstsq(rows - rows.mean(axis=0), target)[0] * x.std(axis=0)

    dropout = {"kind": "dropout", "rate": 1 - 0.7**2}
    result = noiseridge.equivalence(x, y, noise=dropout, scaling="standardize")
    mixup_coefficients = fit_least_squares(mixed[:, :-1], mixed[:, -1])
    assert_allclose(mixup_coefficients, result.ols.scaled_coefficients, atol=0.02)
    swap_coefficients = fit_least_squares(swapped, y[first])
    assert_allclose(swap_coefficients, result.ridge.scaled_coefficients / 0.7, atol=0.02)


@pytest.mark.parametrize("shape", [(12, 4, 2), (12, 30, 3)])
def test_each_fold_scales_the_samples_by_its_own_rows(shape):
    x, y, samples = make_problem(*shape)
    levels, groups = [0.01, 1], np.arange(len(x)) % 3
    result = noiseridge.train(
        x, y, noise=make_noise(samples), tune="ridge", levels=levels, groups=groups
    )
    expected = np.zeros(len(levels))
    for index, level in enumerate(levels):
        for is_held_out in groups == np.arange(3)[:, None]:
            intercept, coefficients = fit_stacked_rows(
                x[~is_held_out], y[~is_held_out], samples, level
            )
            errors = (y - intercept - x @ coefficients)[is_held_out]
            expected[index] += errors @ errors / len(x)
    assert_allclose(result.targets[0].validation.errors, expected, rtol=1e-8)


@pytest.mark.parametrize("shape", [(12, 4, 2), (10, 30, 3)])
@pytest.mark.parametrize(
    "ridge",
    [
        {"penalty": {"lambda": 0}},
        {"penalty": {"lambda": 0.2}},
        {"tune": "ridge", "levels": [0.01, 1]},
    ],
)
def test_leave_one_out_equals_that_under_the_dense_covariance(shape, ridge):
    x, y, samples = make_problem(*shape)
    options = {**ridge, "cv": {"method": "loo"}, "scaling": "none", "weights": 1 + y**2}
    actual, expected = (
        noiseridge.train(x, y, noise=noise, **options).targets[0].validation.errors
        for noise in (make_noise(samples), make_dense_noise(samples))
    )
    assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize("shape", [(60, 4, 2), (20, 150, 3)])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_iterative_fits_equal_those_under_the_dense_covariance(shape, family, is_sparse):
    x, y, samples = make_problem(*shape)
    y = (y > np.median(y)).astype(float)
    scales = 1 if is_sparse else x.std(axis=0)
    x = sparse.csr_array(x) if is_sparse else x
    actual, expected = (
        noiseridge.train(x, y, family=family, noise=noise, penalty={"alpha": 2}).model.coefficients
        for noise in (make_noise(samples), make_dense_noise(samples, scales))
    )
    assert_allclose(actual, expected, atol=1e-6)


def test_glm_and_attenuation_accept_the_noise():
    x, y, samples = make_problem(60, 4, 2)
    noises = make_noise(samples), make_dense_noise(samples, x.std(axis=0))
    actual, expected = (
        noiseridge.attenuation(x, y, noise=noise, scaling="standardize") for noise in noises
    )
    assert_allclose(actual.matrix, expected.matrix, atol=1e-9)
    counts = np.abs(y).round()
    actual, expected = (
        noiseridge.glm(x, counts, family="poisson", noise=noise, scaling="standardize")
        for noise in noises
    )
    assert_allclose(actual.exact.coefficients, expected.exact.coefficients, atol=1e-7)
    assert_allclose(actual.penalty.matrix, expected.penalty.matrix, atol=1e-7)
    deviations = np.abs(actual.noisy.coefficients - actual.exact.coefficients)
    assert (deviations < 5 * actual.noisy.monte_carlo_errors).all()


@pytest.mark.parametrize("sampler", ["rows", None])
def test_agreement_p_values_are_uniform(sampler):
    x, y, samples = make_problem(60, 4, 2)
    simulation = {"copies": 200} | ({"sampler": sampler} if sampler else {})
    p_values = [
        noiseridge.equivalence(
            x, y, noise=make_noise(samples), simulation=simulation | {"seed": seed}
        ).agreement.p_value
        for seed in range(80)
    ]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


@pytest.mark.parametrize(
    "options",
    [
        {"family": "gaussian"},
        {"family": "gaussian", "penalty": {"lambda": 0}, "cv": {"method": "loo"}},
        {"penalty": {"alpha": 1}},
    ],
)
def test_wide_data_allocates_no_square_matrix(options):
    x, y, samples = make_problem(12, 5000, 3)
    tracemalloc.start()
    result = noiseridge.train(x, (y > np.median(y)) * 1.0, noise=make_noise(samples), **options)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 5000**2 * 8 / 4
    assert result.targets[0].penalty.matrix is None


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame])
def test_data_frame_samples_are_matched_by_name(frame_type):
    x, y, samples = make_problem(30, 4, 3)
    columns = dict(zip(NAMES, samples.T, strict=True))
    shuffled = frame_type({"id": ["p", "q", "r"], **dict(reversed(columns.items()))})
    model = noiseridge.train(pd.DataFrame(x, columns=NAMES), y, noise=make_noise(shuffled)).model
    assert_allclose(model.coefficients[0], fit_stacked_rows(x, y, samples, 0)[1])


def test_omitted_indicators_get_no_noise():
    x, y, samples = make_problem(30, 4, 3)
    frame = pd.DataFrame(x, columns=NAMES).assign(site=["u", "v"] * 15)
    noise = make_noise(samples, feature_names=NAMES)
    diagonal = noiseridge.equivalence(frame, y, noise=noise).penalty.diagonal
    assert_allclose(diagonal, [*(samples**2).mean(axis=0), 0, 0])


def test_command_reads_the_samples_from_a_file(tmp_path):
    x, y, samples = make_problem(30, 4, 3)
    names = ["1100", "1102", "1104", "1106"]
    data_path, samples_path, model_path = (tmp_path / name for name in ("a.csv", "b.csv", "m.json"))
    pd.DataFrame(x, columns=names).assign(y=y).to_csv(data_path, index=False)
    errors = pd.DataFrame(samples, columns=names).assign(specimen=["p", "q", "r"])
    errors.iloc[:, ::-1].to_csv(samples_path, index=False)
    flags = ["--noise-samples", str(samples_path), "--noise", '{"scale": 2}']
    main(["train", str(data_path), "--target", "y", *flags, "-o", str(model_path)])
    coefficients = json.loads(model_path.read_text())["coefficients"][0]
    assert_allclose(coefficients, fit_stacked_rows(x, y, 2 * samples, 0)[1])


@pytest.mark.parametrize(
    ("noise", "message"),
    [
        (make_noise(np.ones((2, 3))), "length 3, but it needs 4"),
        (make_noise(np.ones(4)), "shape"),
        (make_noise([[1, 2, 3, 4], [1]]), "length 1"),
        (make_noise([[1, 2, np.nan, 4]]), 'nan for "c"'),
        (make_noise([[1, 2, 3, 1e40]], scale=1e30), "1e60"),
        (make_noise(np.ones((2, 3)), feature_names=NAMES[:3]), 'no numeric column for "d"'),
        (make_noise(np.ones((2, 5)), feature_names=[*NAMES, "a"]), "more than one column"),
        (
            {"kind": "sequence", "steps": [make_noise(np.eye(4)), {"kind": "dropout", "rate": 0}]},
            "Only the last",
        ),
    ],
)
def test_invalid_samples_are_rejected(noise, message):
    x, y, _ = make_problem(30, 4, 3)
    with pytest.raises(noiseridge.Refusal, match=message):
        noiseridge.train(x, y, feature_names=NAMES, noise=noise)


def test_noise_from_a_response_keeps_its_scaling():
    x, y, _ = make_problem(30, 4, 3)
    best = noiseridge.path(x, y, kind="additive", levels=[0.5], scaling="center").best
    assert_allclose(
        noiseridge.train(x, y, noise=best.noise).model.coefficients[0], best.fit.coefficients
    )
    ridge = noiseridge.ridge(x, y, penalty={"alpha": 9}, scaling="standardize")
    noise = {"kind": "sequence", "steps": [ridge.equivalent_noise.dropout]}
    assert_allclose(
        noiseridge.equivalence(x, y, noise=noise).ridge.coefficients, ridge.ridge.coefficients
    )
    with pytest.raises(noiseridge.Refusal, match="different values of `scaling`"):
        noiseridge.equivalence(x, y, noise=noise, scaling="none")
