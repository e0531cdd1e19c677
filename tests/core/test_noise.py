"""Noise sequences, and a custom noise kind defined outside the package."""

from itertools import product

import numpy as np
import pytest
import statsmodels.api as sm

import noiseridge
from noiseridge.core.data.dataset import Dataset, Rows
from noiseridge.core.data.design import Design
from noiseridge.core.data.matrix import DenseMatrix
from noiseridge.core.data.summary import summarize_rows
from noiseridge.core.linear.fit import fit_linear_model
from noiseridge.core.noise import Additive, Dropout, Multiplicative, NoiseSequence
from noiseridge.core.noise.base import AdditiveKind, Moments, make_generator
from noiseridge.core.simulation.noisy_fit import SimulationPlan, simulate_noisy_fit
from tests.reference import assert_close, fit_normal_equations, make_noise, make_regression
from tests.service import NO_SIMULATION, assert_rejected, call_library, get_parameters

X, Y = make_regression(40, 3)
ADDITIVE = make_noise("additive", 0.7)
DROPOUT = make_noise("dropout", 0.3)
MULTIPLICATIVE = make_noise("multiplicative", 0.4)
CORRELATED = {"kind": "additive", "covariance": [[1, 0.6, 0], [0.6, 1, 0], [0, 0, 0]]}


def make_sequence(*noises):
    return {"kind": "sequence", "steps": list(noises)}


class Skewed(AdditiveKind):
    """A centered exponential error, implemented as docs/architecture.md describes."""

    kind = "skewed"

    def compute_moments(self):
        return Moments(self.levels**2, 2 * self.levels**3, 9 * self.levels**4)

    def make_sampler(self, z):
        return lambda copy_count, rng: (
            (rng.exponential(size=(copy_count, *z.shape)) - 1) * self.levels
        )


@pytest.mark.parametrize(
    "kinds", [(Additive, Dropout), (Dropout, Skewed, Multiplicative), (Skewed, Dropout, Dropout)]
)
def test_sequence_moments_match_sample_moments(kinds):
    noise = NoiseSequence([kind(np.array([0.3, 0.5])) for kind in kinds])
    z = np.array([[1.5, -0.7]])
    errors = noise.make_sampler(z)(1_000_000, make_generator(0))
    for power, reported in enumerate(noise.propagate_moments(z, None), start=2):
        powers = errors**power
        assert (np.abs(powers.mean(axis=0) - reported) < 5 * powers.std(axis=0) / 1000).all()


def test_custom_kind_with_moments_and_sampler_is_calibrated():
    rows, noise = Rows(DenseMatrix(X), Y[:, None]), Skewed(np.full(3, 4.0))
    design = Design.from_summary(summarize_rows(rows), "none", True)
    closed_form_fit = fit_linear_model(design, noise.compute_penalty(design))
    assert_close(closed_form_fit.coefficients, fit_normal_equations(X, Y, 40 * 16 * np.eye(3))[1:])
    runs = [
        simulate_noisy_fit(
            design,
            Dataset.from_arrays(rows),
            noise,
            closed_form_fit,
            SimulationPlan(300, seed, False),
        )
        for seed in range(200)
    ]
    p_values = np.array([run.p_value for run in runs])
    assert (p_values < 0.001).sum() <= 1
    assert 0.38 < (p_values < 0.5).mean() < 0.62


def test_sequence_penalty_depends_on_step_order():
    def compute_lambda(*noises):
        result = call_library(
            "equivalence",
            X,
            Y,
            noise=make_sequence(*noises),
            scaling="standardize",
            simulation=NO_SIMULATION,
        )
        return result["penalty"]["lambda"]

    assert compute_lambda(ADDITIVE, DROPOUT) == pytest.approx((0.49 + 0.3) / 0.7)
    assert compute_lambda(DROPOUT, ADDITIVE) == pytest.approx(0.49 + 0.3 / 0.7)


@pytest.mark.parametrize(
    "noise",
    [make_sequence(ADDITIVE, MULTIPLICATIVE, DROPOUT), make_sequence(DROPOUT, CORRELATED)],
    ids=["three", "correlated"],
)
def test_sequence_simulation_is_calibrated(noise):
    runs = [
        noiseridge.equivalence(X, Y, noise=noise, simulation={"copies": 150, "seed": seed})
        for seed in range(150)
    ]
    assert sum(not run.agreement.consistent for run in runs) <= 1
    reported = np.mean([run.noisy.monte_carlo_errors for run in runs], axis=0)
    np.testing.assert_allclose(
        reported, np.std([run.noisy.coefficients for run in runs], axis=0), rtol=0.2
    )


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize(
    "order",
    [(ADDITIVE, DROPOUT), (DROPOUT, ADDITIVE), (MULTIPLICATIVE, DROPOUT, ADDITIVE)],
    ids=["additive_first", "dropout_first", "multiplicative_first"],
)
def test_exact_glm_fit_matches_enumerated_masks_and_quadrature_nodes(family, order):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 2))
    y = 1.0 * (x[:, 0] + rng.logistic(size=30) > 0)
    nodes, node_weights = np.polynomial.hermite_e.hermegauss(14)
    copies, weights = [], []
    for mask, node_indices in product(product([0, 1], repeat=2), product(range(14), repeat=2)):
        mean, variance = x, 0 * x
        for step in order:
            if step is DROPOUT:
                factor = np.divide(mask, 0.7)
                mean, variance = mean * factor, variance * factor**2
            elif step is ADDITIVE:
                variance = variance + 0.49
            else:
                variance = variance + 0.16 * mean**2
        copies.append(mean + np.sqrt(variance) * nodes[list(node_indices)])
        weights += [np.where(mask, 0.7, 0.3).prod() * node_weights[list(node_indices)].prod()] * 30
    kind = sm.families.Binomial() if family == "binomial" else sm.families.Poisson()
    reference_model = sm.GLM(
        np.tile(y, len(copies)), sm.add_constant(np.vstack(copies)), kind, var_weights=weights
    )
    result = call_library("glm", x, y, family=family, noise=make_sequence(*order), fits=["exact"])
    assert_close(get_parameters(result["exact"]), reference_model.fit(tol=1e-12).params, 1e-6)


def test_unsupported_sequence_is_rejected_with_its_cause():
    error = assert_rejected("equivalence", X, Y, noise=make_sequence(CORRELATED, DROPOUT))
    assert "`covariance`" in error.message
    error = assert_rejected(
        "glm", X, Y > 2, family="binomial", noise=make_sequence(ADDITIVE, MULTIPLICATIVE)
    )
    assert error.code == "no_formula"
    noise = make_sequence(ADDITIVE, make_noise("dropout", 1))
    assert assert_rejected("equivalence", X, Y, noise=noise).pointer == "/noise/steps/1/rate"
