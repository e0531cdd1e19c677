"""The noisy fit against explicit noisy copies, and the calibration of the agreement test."""

import tracemalloc

import numpy as np
import pytest
from scipy.stats import ks_2samp

import noiseridge
from noiseridge.core.noise import Dropout, Multiplicative, mask_counts
from noiseridge.core.noise.base import make_generator
from tests.reference import (
    assert_close,
    fit_normal_equations,
    make_noise,
    make_regression,
    normalize_weights,
    sample_noisy_copies,
)
from tests.service import (
    assert_problem,
    call_library,
    get_client,
    get_note_codes,
    get_parameters,
    send_json,
)

X, Y = make_regression(50, 3)
WEIGHTS = np.geomspace(0.2, 5, 50)
CORRELATED = {"kind": "additive", "covariance": [[1, 0.8, 0], [0.8, 1, 0], [0, 0, 0]]}


def simulate_over_seeds(seed_count, x, y, noise, weights=None, intercept=True, **simulation):
    options = {"noise": noise, "weights": weights, "intercept": intercept}
    for seed in range(seed_count):
        yield noiseridge.equivalence(x, y, simulation={"seed": seed, **simulation}, **options)


@pytest.mark.parametrize(
    ("noise", "sampler", "weights", "intercept"),
    [
        (make_noise("additive", 1), "auto", None, True),
        (make_noise("additive", 1), "auto", None, False),
        (make_noise("additive", 1), "rows", None, True),
        (CORRELATED, "auto", None, True),
        (CORRELATED, "auto", WEIGHTS, True),
        (make_noise("multiplicative", 0.5), "auto", None, False),
        (make_noise("multiplicative", 0.5), "auto", WEIGHTS, True),
        (make_noise("dropout", 0.3), "auto", WEIGHTS, True),
    ],
)
def test_fit_distribution_matches_explicit_copies_and_reported_errors(
    noise, sampler, weights, intercept
):
    results = list(
        simulate_over_seeds(150, X, Y, noise, weights, intercept, copies=100, sampler=sampler)
    )
    actual = np.array([result.noisy.coefficients for result in results])
    rng, y, w = (
        np.random.default_rng(0),
        np.tile(Y, 100),
        np.tile(normalize_weights(50, weights), 100),
    )
    expected = np.array(
        [
            fit_normal_equations(sample_noisy_copies(X, noise, 100, rng), y, 0, intercept, w)[1:]
            for _ in range(300)
        ]
    )
    assert (ks_2samp(actual, expected).pvalue > 1e-3).all()
    reported = np.mean([result.noisy.monte_carlo_errors for result in results], axis=0)
    np.testing.assert_allclose(reported, expected.std(axis=0), rtol=0.15)
    p_values = np.array([result.agreement.p_value for result in results])
    assert 0.35 < (p_values < 0.5).mean() < 0.65
    assert (p_values < 0.001).sum() <= 1


@pytest.mark.parametrize(
    ("x", "noise", "copies"),
    [
        (X, make_noise("dropout", 0.001), 20),
        (X, make_noise("dropout", 0.95), 2),
        (X * (np.random.default_rng(1).random(X.shape) < 0.06), make_noise("dropout", 0.1), 5),
        (X, make_noise("additive", 1e-12), 3),
        (make_regression(6, 10)[0], make_noise("multiplicative", 0.3), 4),
    ],
)
def test_rare_events_and_small_noise_cause_no_false_rejections(x, noise, copies):
    results = simulate_over_seeds(150, x, Y[: len(x)], noise, copies=copies)
    assert sum(not result.agreement.consistent for result in results) <= 1


@pytest.mark.parametrize("kind", ["additive", "multiplicative", "dropout"])
def test_incorrect_penalty_is_rejected(kind):
    options = {"noise": make_noise(kind, 0.5), "scaling": "standardize"}
    equivalent_lambda = call_library("equivalence", X, Y, **options)["penalty"]["lambda"]
    for factor, expected in [(1, True), (1.2, False)]:
        simulation = {"copies": 2000, "compare_to": {"lambda": equivalent_lambda * factor}}
        actual = call_library("equivalence", X, Y, **options, simulation=simulation)
        assert actual["agreement"]["consistent"] is expected


def test_distance_decreases_with_square_root_of_copy_count():
    actual = call_library(
        "equivalence", X, Y, noise=make_noise("additive", 1), simulation={"copies": 1e12}
    )
    points = np.log(
        [[point["copies"], point["relative_distance"]] for point in actual["convergence"]]
    )
    assert -0.6 < np.polyfit(*points.T, 1)[0] < -0.4


@pytest.mark.parametrize("copies", [1, 3, 40])
def test_sampled_sums_match_distribution_of_explicit_copies(copies):
    z, w, noise = X[:2], WEIGHTS[:2], Multiplicative(np.array([0.5, 1, 2]))

    def flatten_statistics(sums, squares):
        return [*sums.ravel(), *squares.ravel(), squares[0, 0] - w @ sums[:, 0] ** 2 / (copies + 1)]

    rng = make_generator(0)
    actual = [flatten_statistics(*noise.sample_sums(z, w, copies, rng)) for _ in range(3000)]
    expected = [
        flatten_statistics(errors.sum(axis=0), np.einsum("i,cij,cik->jk", w, errors, errors))
        for errors in rng.normal(size=(3000, copies, 2, 3)) * z * noise.levels
    ]
    assert (ks_2samp(actual, expected).pvalue > 1e-4).all()


@pytest.mark.parametrize("noise", [make_noise("multiplicative", 0.5), CORRELATED], ids=str)
def test_gaussian_noise_supports_billion_copies_of_weighted_rows(noise):
    actual = call_library(
        "equivalence", X, Y, {"weights": WEIGHTS}, noise=noise, simulation={"copies": 1e9}
    )
    assert actual["agreement"]["consistent"]
    assert 0 < actual["agreement"]["relative_distance"] < 1e-4


def test_no_noise_gives_least_squares():
    actual = call_library("equivalence", X, Y, noise=make_noise("dropout", 0))
    assert_close(get_parameters(actual["noisy"]), get_parameters(actual["ols"]))
    assert actual["agreement"]["consistent"]


def test_seed_determines_response():
    x, y = make_regression(3000, 30)
    first, repeated, other = (
        call_library(
            "equivalence",
            x,
            y,
            noise=make_noise("dropout", 0.2),
            simulation={"copies": 30, "seed": seed},
        )
        for seed in (1, 1, 2)
    )
    assert first == repeated
    assert first["noisy"]["coefficients"] != other["noisy"]["coefficients"]


def test_memory_does_not_grow_with_copy_count():
    def measure_peak_bytes(copies):
        tracemalloc.start()
        next(simulate_over_seeds(1, X, Y, make_noise("dropout", 0.3), copies=copies))
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_bytes(5_000_000) < 2 * measure_peak_bytes(500_000)


def test_simulation_over_limits_is_skipped_unless_requested():
    client, noise = get_client(max_features=10), make_noise("dropout", 0.2)
    x, y = make_regression(5, 20)
    actual = client.post_json("equivalence", x, y, noise=noise)
    assert actual["noisy"] is None
    assert "simulation_skipped" in get_note_codes(actual)
    assert_problem(
        client.send_json("equivalence", x, y, noise=noise, simulation={"copies": 5}), 413
    )
    assert_problem(send_json("equivalence", X, Y, noise=noise, simulation={"copies": 10**12}), 413)


@pytest.mark.parametrize("copies", [3, 64, 150])
def test_dropout_bit_counts_match_moments_of_explicit_copies(copies):
    noise = Dropout(np.array([0.3, 0, 0.999]))
    words = mask_counts.sample_dropout_bits(noise.levels, 50, copies, make_generator(0))
    dropped = np.array(
        [words[:, copy // 64].T >> np.uint64(copy % 64) & 1 for copy in range(copies)]
    )
    errors = X * (1 - dropped) / (1 - noise.levels) - X
    sums, squares = mask_counts.sample_dropout_sums(
        noise.levels, X, WEIGHTS, copies, make_generator(0)
    )
    assert_close(sums, errors.sum(axis=0))
    assert_close(squares, np.einsum("i,cij,cik->jk", WEIGHTS, errors, errors))


def test_dropout_frequency_matches_extreme_rates():
    rates = np.array([0, 1e-4, 0.3, 0.5, 0.9999])
    errors = Dropout(rates).make_sampler(np.ones((1, 5)))(10**6, make_generator(0))
    dropped = (errors[:, 0] == -1).mean(axis=0)
    assert (np.abs(dropped - rates) <= 4 * np.sqrt(rates * (1 - rates) / 10**6)).all()
