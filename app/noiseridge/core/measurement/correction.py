"""Regression coefficients corrected for classical measurement error in the features."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import fdtri

from noiseridge.core.data.dataset import Dataset
from noiseridge.core.data.design import Design
from noiseridge.core.errors import (
    ConstantFeatureError,
    ConvergenceError,
    ExcessiveErrorVarianceError,
    RankDeficientError,
)
from noiseridge.core.glm.families import FAMILIES
from noiseridge.core.glm.fits import fit_exact
from noiseridge.core.glm.problem import GlmProblem
from noiseridge.core.linear.fit import LinearFit, build_linear_fit
from noiseridge.core.measurement.assumptions import SIGNIFICANCE_LEVEL
from noiseridge.core.measurement.continuation import invert_jacobian, solve_by_continuation
from noiseridge.core.measurement.equations import EstimatingEquations
from noiseridge.core.measurement.error import ErrorEstimate
from noiseridge.core.measurement.influence import InfluenceFunction
from noiseridge.core.measurement.intervals import compute_interval_offsets
from noiseridge.core.measurement.regressors import RegressorRows
from noiseridge.core.measurement.sandwich import estimate_variance
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.basis import compute_basis
from noiseridge.core.numerics.linalg import compute_gram, multiply_matrices
from noiseridge.core.numerics.rounding import CANCELLATION_TOLERANCE, TIE_TOLERANCE

# A lower bound on the eigenvalues of the equilibrated information matrix.
_MIN_EIGENVALUE = 1e-15

# The constants of the test in `_is_error_above_residual`.
_MIN_WEIGHT_EFFICIENCY = 0.25
_KNOWN_VARIANCE_DF = 1e9


@dataclass(frozen=True)
class FitWithUncertainty:
    """A fit, with its standard errors and confidence intervals if they can be estimated.

    `intervals` has shape (feature_count, 2), and an unbounded side is infinite. `covariance` has
    the intercept first.
    """

    fit: LinearFit
    standard_errors: Vector | None = None
    intervals: Matrix | None = None
    covariance: Matrix | None = None


@dataclass(frozen=True)
class CorrectionResult:
    """The fits without and with the correction.

    `exceeds_residual` is true if the stated error is significantly more than the residuals allow.
    """

    naive: FitWithUncertainty
    corrected: FitWithUncertainty
    exceeds_residual: bool = False


@dataclass(frozen=True)
class _DiagonalizedSystem:
    """The system (X'X - error_scale (n - 1) S) b = X'y, where S is the mean error covariance.

    In the basis of the columns of `whitening`, X'X is the identity and X'y is `projections`. The
    orthonormal columns of `eigenvectors` and the `error_fractions` decompose (n - 1) S in that
    basis. There are only as many as there are features with an error.
    """

    whitening: Matrix
    eigenvectors: Matrix
    error_fractions: Vector
    projections: Vector

    def solve_coefficients(self, error_scale: float) -> Vector:
        increments = self._compute_gains(error_scale) * (self.projections @ self.eigenvectors)
        coefficients: Vector = self.whitening @ (self.projections + self.eigenvectors @ increments)
        return coefficients

    def compute_explained_squares(self, error_scale: float) -> float:
        """Return the part of the target's sum of squares that the true features explain."""
        increment = self._compute_gains(error_scale) @ (self.projections @ self.eigenvectors) ** 2
        return float(self.projections @ self.projections + increment)

    def invert_matrix(self, error_scale: float) -> Matrix:
        directions = self.whitening @ self.eigenvectors
        inverse: Matrix = directions * self._compute_gains(error_scale) @ directions.T
        inverse += self._naive_inverse
        return inverse

    @cached_property
    def _naive_inverse(self) -> Matrix:
        return compute_gram(self.whitening.T)

    def _compute_gains(self, error_scale: float) -> Vector:
        """Return the relative increase of the solution along each eigenvector."""
        return error_scale * self.error_fractions / (1 - error_scale * self.error_fractions)


def correct_measurement_error(
    design: Design,
    dataset: Dataset | None,
    error: ErrorEstimate,
    family: str,
    confidence_level: float,
) -> CorrectionResult:
    """Return the naive and the corrected fit.

    `dataset` holds the raw columns, including replicates and sigma columns, and `design` holds the
    features derived from them. Only the gaussian family can be fitted without `dataset`.
    """
    system, error_scale = _build_system(design, error), _compute_small_sample_scale(design)
    # The lower bound keeps the reciprocal finite if no feature has an error.
    max_error_fraction = float(system.error_fractions.max(initial=CANCELLATION_TOLERANCE))
    largest_fraction = error_scale * max_error_fraction
    if largest_fraction >= 1 - CANCELLATION_TOLERANCE:
        raise ExcessiveErrorVarianceError(1 / largest_fraction)
    if family == "gaussian":
        return CorrectionResult(
            naive=_fit_gaussian(design, dataset, error, system, 0, confidence_level),
            corrected=_fit_gaussian(design, dataset, error, system, error_scale, confidence_level),
            exceeds_residual=_is_error_above_residual(design, error, system),
        )
    assert dataset is not None
    equations = EstimatingEquations(design, dataset, error, family, error_scale=0.0)
    naive_theta = _fit_naive_glm(equations)
    theta = solve_by_continuation(equations, naive_theta, max_error_scale=1 / largest_fraction)
    return CorrectionResult(
        naive=_build_glm_fit(equations, naive_theta, confidence_level),
        corrected=_build_glm_fit(replace(equations, error_scale=1.0), theta, confidence_level),
    )


def _compute_small_sample_scale(design: Design) -> float:
    """Return the fraction of (n - 1) S to subtract from X'X.

    Each other feature has already absorbed one degree of freedom of the error. A few features are
    ignored, as in the textbooks and in other software, so that small models match those results.
    """
    other_feature_count = design.matrix.shape[1] - 1
    ignored_count = max(2, design.total_df / 100)
    return 1 - max(other_feature_count - ignored_count, 0) / max(design.total_df, 1)


def _build_system(design: Design, error: ErrorEstimate) -> _DiagonalizedSystem:
    """Return the diagonalized system, or raise if the features cannot be corrected."""
    has_error = error.specification.has_error
    if has_error[~design.active].any():
        raise ConstantFeatureError
    feature_count = design.matrix.shape[1]
    basis = compute_basis(design.matrix, design.tolerance)
    if basis.rank < feature_count:
        raise RankDeficientError(feature_count, basis.rank)
    covariance = error.compute_mean_covariance(design.row_count)[np.ix_(has_error, has_error)]
    scales, whitening = design.scales[has_error], basis.compute_directions()
    error_scatter = covariance / scales / scales[:, None] * design.total_df
    subspace, factor = np.linalg.qr(whitening[has_error[design.active]].T)
    error_fractions, rotation = np.linalg.eigh(
        multiply_matrices(factor, multiply_matrices(error_scatter, factor.T))
    )
    eigenvectors = multiply_matrices(subspace, rotation)
    projections = basis.left.T @ design.response
    return _DiagonalizedSystem(whitening, eigenvectors, error_fractions, projections)


def _fit_gaussian(
    design: Design,
    dataset: Dataset | None,
    error: ErrorEstimate,
    system: _DiagonalizedSystem,
    error_scale: float,
    confidence_level: float,
) -> FitWithUncertainty:
    """Return the fit at `error_scale`. The equations are linear, so `system` gives the Jacobian."""
    coefficients = system.solve_coefficients(error_scale)
    r_squared = None
    if total_squares := float(design.response @ design.response):
        r_squared = min(system.compute_explained_squares(error_scale) / total_squares, 1.0)
    fit = replace(build_linear_fit(design, coefficients, len(coefficients)), r_squared=r_squared)
    if dataset is None:
        return FitWithUncertainty(fit)

    theta = np.r_[np.zeros(design.intercept_count), coefficients]
    # The scores sum to n S b. This factor gives the (n - 1) S b that accounts for centering.
    centering_factor = 1 - design.intercept_leverage
    equations = EstimatingEquations(
        design, dataset, error, "gaussian", error_scale * centering_factor
    )
    inverse_jacobian = np.pad(system.invert_matrix(error_scale), (design.intercept_count, 0))
    whitening = np.pad(np.ascontiguousarray(system.whitening), (design.intercept_count, 0))
    if design.intercept:
        inverse_jacobian[0, 0], whitening[0, 0] = 1 / design.row_count, design.row_count**-0.5
    function = InfluenceFunction.from_root(equations, theta, inverse_jacobian, whitening)
    return _add_uncertainty(fit, function, confidence_level)


def _is_error_above_residual(
    design: Design, error: ErrorEstimate, system: _DiagonalizedSystem
) -> bool:
    """Return whether the stated error implies a significantly negative residual variance.

    If the error is correct and the true model has no residual, the error scale at which the
    residual variance reaches zero has an F distribution. The test uses its lower quantile.
    Unequal weights and an estimated error variance both reduce its degrees of freedom.
    """
    min_weight, max_weight = design.summary.weight_range
    weight_efficiency = 4 / (2 + min_weight / max_weight + max_weight / min_weight)
    residual_df = design.total_df - len(system.projections)
    effective_df = (
        residual_df * max(weight_efficiency, _MIN_WEIGHT_EFFICIENCY) * error.effective_row_fraction
    )
    if effective_df < 1:
        return False
    error_df = float(error.effective_df.min(initial=_KNOWN_VARIANCE_DF))
    quantile = float(fdtri(effective_df, error_df, SIGNIFICANCE_LEVEL))
    explained_squares = system.compute_explained_squares(quantile * residual_df / design.total_df)
    return bool(explained_squares > (1 + TIE_TOLERANCE) * design.response @ design.response)


def _fit_naive_glm(equations: EstimatingEquations) -> Vector:
    """Return θ of the unpenalized logistic or Poisson fit that ignores the error."""
    design, raw_rows = equations.design, equations.dataset.load_all_rows().training
    rows = equations.error.specification.extract_features(raw_rows)
    regressors = RegressorRows.from_features(design, rows.x)
    x = regressors.x if design.intercept else regressors.x.shift_columns(regressors.center)
    rows = replace(rows, x=x)
    problem = GlmProblem.from_rows(rows, FAMILIES[equations.family], "none", design.intercept)
    solution = fit_exact(problem, None, 0.0)
    if not solution.converged:
        raise ConvergenceError
    intercept, coefficients = problem.to_data_units(solution.parameters)
    intercept += regressors.center @ coefficients
    return np.concatenate([[intercept], coefficients]) if design.intercept else coefficients


def _build_glm_fit(
    equations: EstimatingEquations, theta: Vector, confidence_level: float
) -> FitWithUncertainty:
    """Return the logistic or Poisson fit at `theta`, which is a root of `equations`."""
    design = equations.design
    linearization = equations.compute_linearization(theta)
    intercept = float(theta[0]) if design.intercept else 0.0
    coefficients = theta[design.intercept_count :]
    fit = build_linear_fit(design, coefficients, len(coefficients), intercept - design.baseline)
    fit = replace(fit, r_squared=None, holdout_mse=None)
    inverse_jacobian = invert_jacobian(linearization)
    if inverse_jacobian is None:
        raise ConvergenceError
    scales = np.sqrt(np.diag(linearization.information))
    eigenvalues, eigenvectors = np.linalg.eigh(linearization.information / scales / scales[:, None])
    whitening = eigenvectors / np.sqrt(np.maximum(eigenvalues, _MIN_EIGENVALUE)) / scales[:, None]
    function = InfluenceFunction.from_root(equations, theta, inverse_jacobian, whitening)
    return _add_uncertainty(fit, function, confidence_level)


def _add_uncertainty(
    fit: LinearFit, function: InfluenceFunction, confidence_level: float
) -> FitWithUncertainty:
    """Return `fit` with its standard errors, intervals and covariance, in the units of the data."""
    variance = estimate_variance(function)
    if variance is None:
        return FitWithUncertainty(fit)
    design = function.equations.design
    offsets = compute_interval_offsets(function, variance, confidence_level)
    intervals = fit.coefficients[:, None] + design.to_data_units(offsets[1:])
    standard_errors = design.to_data_units(variance.standard_errors[1:])
    if not variance.covariance.size:
        return FitWithUncertainty(fit, standard_errors, intervals)
    # An intercept that is fixed at 0 has no degrees of freedom, but its variance is known.
    is_undefined = np.isnan(variance.df) & function.output_gradient.any(axis=1)
    covariance = np.where(is_undefined | is_undefined[:, None], np.nan, variance.covariance)
    with np.errstate(over="ignore"):
        for _ in range(2):  # The rows, and then the columns.
            covariance = np.vstack([covariance[:1], design.to_data_units(covariance[1:])]).T
    return FitWithUncertainty(fit, standard_errors, intervals, covariance)
