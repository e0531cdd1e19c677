"""The fit to simulated noisy copies, its Monte Carlo errors, and its test against a reference."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from noiseridge.core.data.dataset import Dataset
from noiseridge.core.data.design import Design
from noiseridge.core.data.scaling import ScaledFeatures
from noiseridge.core.data.summary import Summary
from noiseridge.core.errors import AllFeaturesConstantError, RowsRequiredError
from noiseridge.core.linear.fit import LinearFit, build_linear_fit
from noiseridge.core.noise import Noise
from noiseridge.core.noise.gaussian import GaussianKind
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.basis import Basis, compute_basis
from noiseridge.core.numerics.linalg import compute_gram
from noiseridge.core.simulation.agreement import (
    compute_p_value,
    compute_score_covariance,
    compute_score_scatter,
)
from noiseridge.core.simulation.sampling import (
    NoisySamples,
    ScaledDataset,
    sample_rows,
    sample_wishart,
)

SIGNIFICANCE_LEVEL = 0.001
# With this many independent terms in each sum, the score is approximately Gaussian.
_MIN_EVENT_COUNT = 5000
_DEFAULT_ELEMENT_BUDGET = 600_000
_DEFAULT_COPY_COUNT_RANGE = (2, 1000)
_DEFAULT_WISHART_COPY_COUNT = 10_000
_CHECKPOINT_FLOP_BUDGET = 2e9
_CHECKPOINT_COUNT_RANGE = (2, 8)


@dataclass(frozen=True)
class SimulationPlan:
    """The settings of a simulation.

    If `copy_count` is None, the sampler chooses it. If `is_elementwise` is true, every error is
    sampled, even where the sufficient statistics could be sampled directly.
    """

    copy_count: int | None
    seed: int
    is_elementwise: bool


@dataclass(frozen=True)
class SimulationResult:
    """The fit to the noisy copies, and its comparison with the reference fit.

    `p_value` is None if there were too few copies to test without the rows. `convergence` holds
    the copy count and the relative distance from the reference at each checkpoint.
    """

    fit: LinearFit
    monte_carlo_errors: Vector
    copy_count: int
    is_elementwise: bool
    p_value: float | None
    convergence: list[tuple[int, float | None]]


@dataclass(frozen=True)
class _SampleFit:
    """The unpenalized least squares fit to a noisy sample, in scaled units."""

    design: Design
    basis: Basis
    coefficients: Vector
    intercept: float

    @staticmethod
    def from_sample(clean_design: Design, sample: Summary) -> _SampleFit:
        design = Design.from_summary(sample.compress_factor(), "none", clean_design.intercept)
        tolerance = np.maximum(design.tolerance, clean_design.tolerance[design.active])
        basis = compute_basis(design.matrix, tolerance)
        coefficients = design.expand_to_all_features(basis.solve_minimum_norm(design.response))
        intercept = design.baseline - design.means @ coefficients if design.intercept else 0.0
        return _SampleFit(design, basis, coefficients, float(intercept))

    @property
    def theta(self) -> Vector:
        """The intercept, if there is one, followed by the coefficients."""
        if self.design.intercept:
            return np.concatenate([[self.intercept], self.coefficients])
        return self.coefficients

    def compute_influence(self) -> tuple[Matrix, Matrix]:
        """Return the coefficients' derivative with respect to the score, and a root of (X'X)⁺."""
        inverse_root = self.design.expand_to_all_features(self.basis.compute_directions())
        influence = compute_gram(inverse_root.T)
        if self.design.intercept:
            influence = np.column_stack([-influence @ self.design.means, influence])
        return influence, inverse_root


def choose_default_copy_count(scaled: ScaledFeatures) -> int:
    """Return a copy count within a small fixed budget. It depends only on the data's shape."""
    # The last factor is the cost of the Gram matrix, relative to that of sampling the errors.
    cost_per_copy = scaled.row_count * scaled.feature_count * (1 + scaled.feature_count / 100)
    copy_count = _round_to_one_digit(_DEFAULT_ELEMENT_BUDGET / cost_per_copy)
    return int(np.clip(copy_count, *_DEFAULT_COPY_COUNT_RANGE))


def simulate_noisy_fit(
    design: Design,
    dataset: Dataset | None,
    noise: Noise,
    reference: LinearFit,
    plan: SimulationPlan,
) -> SimulationResult:
    """Fit noisy copies of the data, and test whether the fit converges to `reference`."""
    if not design.active.any():
        raise AllFeaturesConstantError
    noise = noise.select_active_features(design)
    theta = np.r_[np.zeros(int(design.intercept)), reference.scaled_coefficients[design.active]]
    if isinstance(noise, GaussianKind) and _should_sample_wishart(design, dataset, noise, plan):
        return _simulate_from_summary(design, noise, theta, plan)
    if dataset is None:
        raise RowsRequiredError
    return _simulate_from_rows(design, dataset, noise, theta, plan)


def _should_sample_wishart(
    design: Design, dataset: Dataset | None, noise: GaussianKind, plan: SimulationPlan
) -> bool:
    """Return whether to sample all rows at once, which needs identically distributed errors."""
    if plan.is_elementwise or not design.summary.has_equal_weights:
        return False
    if noise.compute_variance().proportional.any():
        return False
    # A smaller sample can be tested only by sampling the rows, so they are used if available.
    copy_count = plan.copy_count or _DEFAULT_WISHART_COPY_COUNT
    return dataset is None or design.row_count * copy_count >= _MIN_EVENT_COUNT


def _simulate_from_summary(
    design: Design, noise: GaussianKind, theta: Vector, plan: SimulationPlan
) -> SimulationResult:
    copy_count = plan.copy_count or _DEFAULT_WISHART_COPY_COUNT
    checkpoints = _choose_checkpoints(design, copy_count, sampled_row_count=0)
    samples = sample_wishart(design, noise, checkpoints, plan.seed)
    covariance = None
    if design.row_count * copy_count >= _MIN_EVENT_COUNT:
        covariance = compute_score_covariance(design, None, noise, theta).matrix
    return _build_result(design, None, noise, theta, samples, covariance, is_elementwise=False)


def _simulate_from_rows(
    design: Design, dataset: Dataset, noise: Noise, theta: Vector, plan: SimulationPlan
) -> SimulationResult:
    copy_count = plan.copy_count or choose_default_copy_count(design)
    scaled = ScaledDataset.from_dataset(design, dataset, noise, copy_count)
    theta[: design.intercept_count] -= scaled.offsets @ theta[design.intercept_count :]
    checkpoints = _choose_checkpoints(design, copy_count, design.row_count)
    exact = compute_score_covariance(design, scaled, noise, theta)
    event_count = copy_count * exact.effective_row_count * noise.get_min_event_probability()
    has_few_events = event_count < _MIN_EVENT_COUNT
    is_gaussian = isinstance(noise, GaussianKind)
    forms_copies = has_few_events or not scaled.is_dense or (plan.is_elementwise and is_gaussian)
    compute_scatter = partial(compute_score_scatter, noise, theta) if has_few_events else None
    samples, score_scatter = sample_rows(
        scaled, checkpoints, plan.seed, forms_copies, compute_scatter
    )

    covariance = exact.matrix
    if has_few_events:
        # One rare large event would cause a false rejection unless it also increased the variance.
        covariance = (2 * exact.matrix + score_scatter / copy_count) / 3
    is_elementwise = forms_copies or not is_gaussian
    return _build_result(design, scaled, noise, theta, samples, covariance, is_elementwise)


def _build_result(
    design: Design,
    scaled: ScaledDataset | None,
    noise: Noise,
    theta: Vector,
    samples: NoisySamples,
    score_covariance: Matrix | None,
    is_elementwise: bool,
) -> SimulationResult:
    """Fit each of `samples`, and compare the fits with the reference parameters `theta`.

    `score_covariance` is that of one copy at `theta`, or None if there are too few copies to test.
    """
    fits = {count: _SampleFit.from_sample(design, sample) for count, sample in samples.items()}
    copy_count = max(samples)
    final_fit = fits[copy_count]
    influence, inverse_root = final_fit.compute_influence()
    covariance = compute_score_covariance(design, scaled, noise, final_fit.theta).matrix
    variances = np.einsum("ij,ij->i", influence @ covariance, influence) / copy_count
    df = np.linalg.norm(design.matrix @ inverse_root) ** 2
    p_value = None
    if score_covariance is not None:
        p_value = compute_p_value(design, samples[copy_count], theta, score_covariance / copy_count)
    reference_coefficients = theta[1:] if design.intercept else theta
    intercept = final_fit.intercept + (scaled.offsets @ final_fit.coefficients if scaled else 0)
    return SimulationResult(
        fit=build_linear_fit(design, final_fit.coefficients, float(df), intercept),
        monte_carlo_errors=design.to_data_units(np.sqrt(np.maximum(variances, 0))),
        copy_count=copy_count,
        is_elementwise=is_elementwise,
        p_value=p_value,
        convergence=[
            (count, _compute_relative_distance(fit.coefficients, reference_coefficients))
            for count, fit in fits.items()
        ],
    )


def _choose_checkpoints(design: Design, copy_count: int, sampled_row_count: int) -> list[int]:
    """Return geometrically spaced copy counts up to `copy_count`.

    Each checkpoint costs one fit, so large problems get fewer of them.
    """
    feature_count = design.feature_count
    flops_per_fit = 8 * feature_count**3 + 4 * sampled_row_count * feature_count**2
    fit_count = int(np.clip(_CHECKPOINT_FLOP_BUDGET / flops_per_fit, *_CHECKPOINT_COUNT_RANGE))
    first = 1 if fit_count > 2 else max(1, copy_count // 4)
    candidates = set(map(_round_to_one_digit, np.geomspace(first, copy_count, fit_count)[:-1]))
    return [*sorted(count for count in candidates if count < copy_count), copy_count]


def _round_to_one_digit(value: float) -> int:
    """Return `value` rounded to one significant digit."""
    return int(float(f"{value:.1g}"))


def _compute_relative_distance(actual: Vector, reference: Vector) -> float | None:
    """Return |actual - reference| / |reference|, or None if only the denominator is zero."""
    distance, norm = np.linalg.norm(actual - reference), np.linalg.norm(reference)
    if not norm:
        return None if distance else 0.0
    return float(distance / norm)
