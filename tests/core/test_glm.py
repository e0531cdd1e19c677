"""Tests of logistic and Poisson fits against enumeration, numerical integration and statsmodels."""

from itertools import product

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.integrate import quad
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import norm

from noiseridge.core.glm import quadrature
from noiseridge.core.glm.predictor import NoisyPredictor
from noiseridge.core.glm.quadrature import compute_expected_logistic_loss
from noiseridge.core.glm.tolerances import LOOSE_SINGLE_TOLERANCE, STRICT_TOLERANCE
from tests.reference import assert_close, make_noise, make_regression, scale_features
from tests.service import (
    NO_SIMULATION,
    assert_problem,
    assert_rejected,
    call_library,
    get_note_codes,
    get_parameters,
    post_file,
    send_json,
)

FAMILIES = {"binomial": sm.families.Binomial(), "poisson": sm.families.Poisson()}
X = make_regression(70, 4)[0]
SIGNAL = scale_features(X, "standardize")[0] @ [0.9, -0.6, 0.3, 0]
RNG = np.random.default_rng(0)
TARGETS = {
    "binomial": 1.0 * (RNG.random(70) < expit(2 * SIGNAL)),
    "poisson": 1.0 * RNG.poisson(np.exp(1 + SIGNAL)),
}
WEIGHTS = np.linspace(0.5, 1.5, 70)


def call_glm(x, y, family, noise, **options):
    return call_library(
        "glm", x, y, family=family, noise=noise, **{"simulation": NO_SIMULATION, **options}
    )


def fit_statsmodels(family, x, y, weights, intercept=True):
    """Return the statsmodels result, and its parameters with the intercept first."""
    design = sm.add_constant(x) if intercept else x
    result = sm.GLM(y, design, FAMILIES[family], var_weights=weights).fit(tol=1e-13)
    return result, result.params if intercept else np.r_[0.0, result.params]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("rates", [[0.5] * 4, [0.05, 0, 0.9, 0.3]], ids=str)
def test_exact_equals_a_fit_to_every_dropout_mask(family, intercept, rates):
    y, rates, masks = TARGETS[family], np.array(rates), np.array(list(product([0, 1], repeat=4)))
    probabilities = np.where(masks, 1 - rates, rates).prod(axis=1)
    masks, probabilities = masks[probabilities > 0], probabilities[probabilities > 0]
    copies = (masks[:, None] * X / (1 - rates)).reshape(-1, 4)
    weights = np.outer(probabilities, WEIGHTS).ravel()
    expected = fit_statsmodels(family, copies, np.tile(y, len(masks)), weights, intercept)[1]
    actual = call_glm(
        X, y, family, make_noise("dropout", rates), data={"weights": WEIGHTS}, intercept=intercept
    )
    assert_close(get_parameters(actual["exact"]), expected, 1e-7)


@pytest.mark.parametrize("family", FAMILIES)
def test_exact_under_correlated_noise_equals_a_fit_to_quadrature_nodes(family):
    direction = np.array([0.5, -0.4, 0, 1])
    nodes, node_weights = np.polynomial.hermite_e.hermegauss(40)
    copies = (X + nodes[:, None, None] * direction).reshape(-1, 4)
    expected = fit_statsmodels(
        family, copies, np.tile(TARGETS[family], 40), node_weights.repeat(70)
    )[1]
    noise = {"kind": "additive", "covariance": np.outer(direction, direction)}
    assert_close(
        get_parameters(call_glm(X, TARGETS[family], family, noise)["exact"]), expected, 1e-7
    )


@pytest.mark.parametrize(("mean", "sd"), [(0.3, 0.01), (-4, 2), (15, 10), (-70, 40), (200, 1)])
def test_expected_loss_matches_numerical_integration_far_from_zero(mean, sd):
    expected = quad(
        lambda t: np.logaddexp(0, t) * norm.pdf(t, mean, sd),
        mean - 12 * sd,
        mean + 12 * sd,
        epsabs=1e-13,
        epsrel=1e-13,
        limit=200,
    )[0]
    predictor = NoisyPredictor.from_normal(np.array([mean], float), np.array([sd**2], float))
    actual = compute_expected_logistic_loss(predictor, np.zeros(1), STRICT_TOLERANCE).loss[0]
    assert abs(actual - expected) < 5e-11


@pytest.mark.parametrize("tolerance", [STRICT_TOLERANCE, LOOSE_SINGLE_TOLERANCE])
def test_kept_residual_is_finite_if_a_characteristic_function_underflows(tolerance):
    # The first term is never dropped, so its factor of φ is only that of its normal noise.
    kept, rates = np.array([[1.0, 1.0], [2.0, 2.0]]), np.array([[0.0, 0.0], [0.5, 0.5]])
    kept_variance = np.array([[1.0, 100.0], [0.0, 0.0]])
    predictor = NoisyPredictor(np.zeros(2), np.zeros(2), kept, rates, kept_variance)
    actual = quadrature._integrate_on_nodes(
        predictor, predictor.compute_mean(), np.zeros(2), 120, tolerance
    )
    expected = [norm(3, sd).expect(expit) / 2 for sd in (1, 10)]
    assert_close(actual.kept_residual, [actual.residual, expected], 1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_unpenalized_and_its_deviances_match_statsmodels(family):
    y, is_held_out = TARGETS[family], np.arange(70) % 5 == 0
    weights = WEIGHTS / WEIGHTS[~is_held_out].mean()
    data = {"weights": WEIGHTS, "holdout": is_held_out}
    response = call_glm(X, y, family, make_noise("additive", 1), data=data, scaling="standardize")
    fit = response["unpenalized"]
    reference, expected = fit_statsmodels(
        family, X[~is_held_out], y[~is_held_out], weights[~is_held_out]
    )
    assert_close(get_parameters(fit), expected)
    assert_close([fit["deviance"], fit["df"]], [reference.deviance, 4])
    holdout_deviance = FAMILIES[family].deviance(
        y[is_held_out], reference.predict(sm.add_constant(X[is_held_out])), weights[is_held_out]
    )
    assert_close(fit["holdout_deviance"], holdout_deviance / weights[is_held_out].sum())


def test_quadratic_fit_minimizes_its_objective_and_reports_its_penalty():
    y, z = TARGETS["binomial"], scale_features(X, "standardize")[0]

    def compute_objective(theta):
        t = theta[0] + z @ theta[1:]
        return np.mean(
            np.logaddexp(0, t) - y * t + expit(t) * expit(-t) * (z**2 @ theta[1:] ** 2) / 2
        )

    theta = minimize(compute_objective, np.zeros(5), jac="3-point", tol=1e-10).x
    actual = call_glm(X, y, "binomial", make_noise("dropout", 0.5), scaling="standardize")
    assert_close(actual["quadratic"]["scaled_coefficients"], theta[1:], 1e-6)
    t = theta[0] + z @ theta[1:]
    assert_close(actual["penalty"]["diagonal"], expit(t) * expit(-t) @ z**2 / 70, 1e-6)


@pytest.mark.parametrize(
    ("family", "kind"), [("binomial", "dropout"), ("poisson", "multiplicative")]
)
def test_monte_carlo_errors_match_variation_over_seeds(family, kind):
    noise, data = make_noise(kind, 0.3), {"weights": WEIGHTS}
    runs = [
        call_glm(X, TARGETS[family], family, noise, data=data, simulation={"copies": 40, "seed": s})
        for s in range(60)
    ]
    differences = [get_parameters(run["noisy"]) - get_parameters(run["exact"]) for run in runs]
    scores = np.array(differences)[:, 1:] / [run["noisy"]["monte_carlo_errors"] for run in runs]
    assert 0.8 < scores.std() < 1.2
    assert np.abs(scores.mean(axis=0)).max() < 0.6


def test_label_and_boolean_targets_give_same_fit_as_numbers():
    y, noise = TARGETS["binomial"], make_noise("dropout", 0.2)
    expected = get_parameters(call_glm(X, y, "binomial", noise)["exact"])
    words = np.where(y, "spam", "ham")
    text = "a,b,c,design,y\n" + "".join(
        f"{','.join(map(str, row))},{word}\n" for row, word in zip(X, words, strict=True)
    )
    for actual, label in [
        (call_glm(X, words, "binomial", noise), "spam"),
        (call_glm(X, y == 1, "binomial", noise), "true"),
        (post_file("glm", text, target="y", family="binomial", noise=noise), "spam"),
    ]:
        assert actual["positive_label"] == label
        assert_close(get_parameters(actual["exact"]), expected)


def test_positive_label_selects_class_encoded_as_one():
    y, options = TARGETS["binomial"], {"family": "binomial", "noise": make_noise("dropout", 0.2)}
    actual = call_library(
        "glm", X, np.where(y, "case", "control"), positive_label="case", **options
    )
    expected = call_library("glm", X, y, **options)
    assert actual["positive_label"] == "case"
    for fit in ("unpenalized", "exact", "quadratic", "noisy"):
        assert_close(get_parameters(actual[fit]), get_parameters(expected[fit]), 1e-7)
        assert_close(actual[fit]["scaled_coefficients"], expected[fit]["scaled_coefficients"], 1e-7)
    assert assert_rejected("glm", X, y, positive_label="case", **options).code == "unknown_label"


@pytest.mark.parametrize(
    ("family", "x", "y"),
    [
        ("binomial", [-2, -1, 1, 2], [0, 0, 1, 1]),
        ("binomial", [0, 0, 0, 0, 1, 1], [0, 1, 0, 1, 1, 1]),
        ("poisson", [0, 0, 0, 1, 1], [2, 1, 4, 0, 0]),
    ],
)
def test_divergent_fit_is_null_with_separable_note(family, x, y):
    x = np.array(x)[:, None]
    with_dropout = call_glm(x, y, family, make_noise("dropout", 0.5), simulation={"copies": 50})
    assert [with_dropout[name] for name in ("unpenalized", "exact", "noisy")] == [None] * 3
    assert "separable" in get_note_codes(with_dropout)
    assert call_glm(x, y, family, make_noise("additive", 0))["exact"] is None
    assert abs(call_glm(x, y, family, make_noise("additive", 1))["exact"]["coefficients"][0]) < 10


def test_wide_data_has_an_exact_fit_with_zero_gradient():
    x, y = make_regression(12, 30)[0], np.arange(12) % 2
    actual = call_glm(x, y, "binomial", make_noise("additive", 2))
    intercept, *b = get_parameters(actual["exact"])
    nodes, node_weights = np.polynomial.hermite_e.hermegauss(100)
    means = expit((intercept + x @ b)[:, None] + 2 * np.linalg.norm(b) * nodes)
    slope, curvature = (
        values @ node_weights / node_weights.sum() for values in (means, means * (1 - means))
    )
    assert actual["unpenalized"] is None
    assert np.abs((slope - y) @ x + 4 * curvature.sum() * np.array(b)).max() < 1e-5


def test_poisson_fit_converges_for_counts_in_the_millions():
    y = np.round(1e7 * np.exp(SIGNAL) + np.arange(70) * 1e4)
    actual = call_glm(X, y, "poisson", make_noise("additive", 0.1))
    assert_close(
        get_parameters(actual["unpenalized"]), fit_statsmodels("poisson", X, y, np.ones(70))[1]
    )
    assert actual["exact"]


@pytest.mark.parametrize(
    ("family", "y"),
    [
        ("binomial", [0, 1, 2]),
        ("binomial", list("abc")),
        ("binomial", [1, 1, 1]),
        ("poisson", [1, -1, 2]),
        ("binomial", [0, 0.5, 2]),
        ("poisson", list("aba")),
    ],
)
def test_target_outside_family_is_rejected(family, y):
    actual = assert_problem(
        send_json("glm", X[:3], y, family=family, noise=make_noise("additive", 1))
    )
    assert actual["code"] in ("target_outside_family", "one_outcome")


def fit_all_masks(x, y, rate, start):
    """Return the logistic fit to all dropout masks, by Newton's method on the enumerated copies."""
    masks = np.array(list(product([0, 1], repeat=x.shape[1])))
    probabilities = np.where(masks, 1 - rate, rate).prod(axis=1).repeat(len(x))
    design = sm.add_constant(
        (masks[:, None] * x / (1 - rate)).reshape(-1, x.shape[1]), has_constant="add"
    )
    theta, y = np.array(start), np.tile(y, len(masks))
    for _ in range(30):
        means = expit(design @ theta)
        curvatures = probabilities * means * expit(-design @ theta)
        theta -= np.linalg.solve(
            design.T * curvatures @ design, probabilities * (means - y) @ design
        )
    return theta


def make_skewed_data(kind, feature_count, seed=0):
    """Return x and y. `kind` is "lognormal", or the value and label of an outlier in row 0."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(300, feature_count))
    x = np.exp(2.5 * x) if kind == "lognormal" else x
    t = x @ np.resize([1, -0.7, 0.4], feature_count)
    y = 1.0 * (rng.random(300) < expit(t - np.median(t)))
    if kind != "lognormal":
        x[0, 0], y[0] = kind
    return x, y


@pytest.mark.parametrize("feature_count", [2, 7])
@pytest.mark.parametrize("kind", ["lognormal", (9999, 1), (9999, 0), (1e9, 1)], ids=str)
def test_dropout_fit_is_exact_with_skewed_features_or_outlier(kind, feature_count):
    x, y = make_skewed_data(kind, feature_count)
    actual = call_glm(x, y, "binomial", make_noise("dropout", 0.2))
    assert actual["unpenalized"], actual["notes"]
    assert_close(
        get_parameters(actual["exact"]),
        fit_all_masks(x, y, 0.2, get_parameters(actual["exact"])),
        1e-7,
    )


def test_dropout_fit_is_exact_with_outlier_in_every_feature():
    x, y = make_skewed_data((1, 1), 10)
    x[0] = 99_999
    actual = get_parameters(
        call_glm(x, y, "binomial", make_noise("dropout", 0.3), fits=["exact"])["exact"]
    )
    assert_close(actual, fit_all_masks(x, y, 0.3, actual), 1e-5)


def test_skewed_features_cost_under_five_times_the_quadrature_of_normal_features(monkeypatch):
    def measure_quadrature_cost(x, y):
        costs, original = [], quadrature._integrate_on_nodes

        def record_cost(predictor, mean, y, period, tolerance):
            costs.append(predictor.kept.size * period)
            return original(predictor, mean, y, period, tolerance)

        with monkeypatch.context() as patch:
            patch.setattr(quadrature, "_integrate_on_nodes", record_cost)
            assert call_glm(x, y, "binomial", make_noise("dropout", 0.2), fits=["exact"])["exact"]
        return sum(costs)

    assert measure_quadrature_cost(
        *make_skewed_data("lognormal", 20)
    ) < 5 * measure_quadrature_cost(*make_skewed_data((1, 1), 20))


def test_recommended_penalty_makes_all_penalized_fits_converge():
    x, y = np.array([[0, 1], [0, 2], [0, 0], [0, 3], [1, 1], [1, 0]]), [0, 1, 0, 1, 1, 1]
    options = {"noise": make_noise("dropout", 0.5), "simulation": {"copies": 50}}
    actual = call_glm(x, y, "binomial", **options)
    assert actual["exact"] is None
    assert all(
        "`penalty`" in note["message"] for note in actual["notes"] if note["code"] == "separable"
    )
    actual = call_glm(x, y, "binomial", penalty={"alpha": 1}, **options)
    assert all(actual[fit] for fit in ("exact", "quadratic", "noisy"))


def test_only_requested_fits_are_computed():
    actual = call_glm(
        X, TARGETS["poisson"], "poisson", make_noise("additive", 1), fits=["quadratic"]
    )
    computed = [name for name in ("unpenalized", "exact", "quadratic", "noisy") if actual[name]]
    assert computed == ["quadratic"]


def test_rates_and_proportions_match_fits_with_exposure_and_trials():
    rng, design = np.random.default_rng(1), sm.add_constant(X)
    trial_counts = rng.integers(3, 30, 70)
    events, successes = (
        rng.poisson(trial_counts * np.exp(SIGNAL / 2)),
        rng.binomial(trial_counts, expit(SIGNAL)),
    )
    for family, y, reference in [
        ("poisson", events, sm.GLM(events, design, FAMILIES["poisson"], exposure=trial_counts)),
        (
            "binomial",
            successes,
            sm.GLM(
                np.column_stack([successes, trial_counts - successes]), design, FAMILIES["binomial"]
            ),
        ),
    ]:
        actual = call_glm(
            X, y / trial_counts, family, make_noise("additive", 0), data={"weights": trial_counts}
        )
        assert_close(get_parameters(actual["exact"]), reference.fit(tol=1e-13).params, 1e-8)


def test_collinear_fit_has_minimum_norm_and_large_offset_preserves_coefficients():
    y, noise = TARGETS["binomial"], make_noise("additive", 0)
    intercept, *b = get_parameters(call_glm(X, y, "binomial", noise)["unpenalized"])
    actual = call_glm(np.column_stack([X, 2 * X[:, 0]]), y, "binomial", noise)["unpenalized"]
    assert_close(get_parameters(actual), [intercept, b[0] / 5, *b[1:], 2 * b[0] / 5], 1e-8)
    assert actual["df"] == 4
    timestamps = np.round(X * 100)
    shifted = call_glm(timestamps + 1.7e12, y, "binomial", noise)["unpenalized"]["coefficients"]
    assert_close(
        shifted, call_glm(timestamps, y, "binomial", noise)["unpenalized"]["coefficients"], 1e-8
    )
