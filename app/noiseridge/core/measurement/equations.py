"""One estimating equation for every family and every specification of the error.

θ holds the intercept, if there is one, and the coefficients b. S is a row's error covariance.
With d = [1, x], a = S b, t = d'θ and q = b'S b, the row's score is r d + c a, for two scalars:

    gaussian   r = y - t                          c = 1
    poisson    r = y - c                          c = exp(t - q / 2)
    binomial   r = y - expit(t + (y - 1/2) q)     c = (y - 1/2) r

The score has mean zero at the true θ, for any true features. The second is the corrected score
of Nakamura (1990), and the third the conditional score of Stefanski and Carroll (1987).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from noiseridge.core.data.dataset import Dataset, Rows
from noiseridge.core.data.design import Design
from noiseridge.core.measurement.error import ErrorEstimate, RowErrorTerms, build_symmetric
from noiseridge.core.measurement.regressors import RegressorRows
from noiseridge.core.numerics.arrays import Indices, Matrix, Vector
from noiseridge.core.numerics.linalg import sum_tuples


class ScoreFactors(NamedTuple):
    """The scalars r and c of each row, and their derivatives with respect to t and q."""

    r: Vector
    c: Vector
    dr_dt: Vector
    dc_dt: Vector
    dr_dq: Vector
    dc_dq: Vector


def _compute_gaussian_factors(t: Vector, q: Vector, y: Vector) -> ScoreFactors:
    ones, zeros = np.ones(len(t)), np.zeros(len(t))
    return ScoreFactors(r=y - t, c=ones, dr_dt=-ones, dc_dt=zeros, dr_dq=zeros, dc_dq=zeros)


def _compute_poisson_factors(t: Vector, q: Vector, y: Vector) -> ScoreFactors:
    c = np.exp(t - q / 2)
    return ScoreFactors(r=y - c, c=c, dr_dt=-c, dc_dt=c, dr_dq=c / 2, dc_dq=-c / 2)


def _compute_binomial_factors(t: Vector, q: Vector, y: Vector) -> ScoreFactors:
    centered_y = y - 0.5
    probability = expit(t + centered_y * q)
    r, dr_dt = y - probability, -probability * (1 - probability)
    return ScoreFactors(
        r=r,
        c=centered_y * r,
        dr_dt=dr_dt,
        dc_dt=centered_y * dr_dt,
        dr_dq=centered_y * dr_dt,
        dc_dq=centered_y**2 * dr_dt,
    )


_FACTOR_FUNCTIONS = {
    "gaussian": _compute_gaussian_factors,
    "poisson": _compute_poisson_factors,
    "binomial": _compute_binomial_factors,
}


class Linearization(NamedTuple):
    """The score and its derivatives at one θ, as weighted sums over the rows."""

    score: Vector
    jacobian: Matrix
    """Minus the derivative of the score with respect to θ."""
    information: Matrix
    """The sum of -(dr/dt) d d'."""


class ScoreTerms(NamedTuple):
    """The parts of the score for a chunk. `a` has only the columns `error_parameters` of θ."""

    error_terms: RowErrorTerms
    weights: Vector
    d: RegressorRows
    a: Matrix
    error_parameters: Indices
    factors: ScoreFactors

    @property
    def information_weights(self) -> Vector:
        """The weight of each row's d d' in the information."""
        return -self.weights * self.factors.dr_dt

    def sum_scores(self, r: Vector, c: Vector, multipliers: Matrix) -> Matrix:
        """Return the weighted sum of r d + c a, times each of the k columns of `multipliers`.

        The result has shape (parameter_count, k).
        """
        weighted = multipliers.T * self.weights
        sums = self.d.sum_rows(weighted * r)
        sums[:, self.error_parameters] += (weighted * c) @ self.a
        return sums.T


@dataclass(frozen=True)
class EstimatingEquations:
    """The equations for an error covariance of `error_scale` times the stated one.

    `dataset` holds the raw rows, including replicates and sigma columns. θ is in scaled units.
    """

    design: Design
    dataset: Dataset
    error: ErrorEstimate
    family: str
    error_scale: float = 1.0

    @cached_property
    def parameter_indices(self) -> Indices:
        """The index in θ of the coefficient of each feature, if the feature is active."""
        indices: Indices = self.design.intercept_count + np.cumsum(self.design.active) - 1
        return indices

    @cached_property
    def error_parameters(self) -> Indices:
        """The indices in θ of the features that have an error."""
        return self.parameter_indices[self.error.specification.has_error]

    def map_rows[Result](
        self, function: Callable[[Rows], Result], column_count: int = 0
    ) -> Iterator[Result]:
        """Yield `function(raw_rows)` for each chunk, which it widens to `column_count` columns."""
        column_count = max(column_count, self.dataset.stored_column_count)
        chunk_row_count = self.error.specification.get_chunk_row_count(self.design, column_count)
        return self.dataset.map_rows(function, chunk_row_count)

    def compute_linearization(self, theta: Vector) -> Linearization:
        """Return the score and its derivatives at `theta`, from one pass over the rows."""
        chunk_sums = self.map_rows(lambda rows: self._sum_chunk(theta, rows))
        return Linearization(*sum_tuples(chunk_sums))

    def compute_score_terms(self, theta: Vector, raw_rows: Rows) -> ScoreTerms:
        """Return the parts of the score of each of `raw_rows` at `theta`."""
        design = self.design
        error_terms = self.error.specification.compute_row_terms(design, raw_rows)
        d, indices = RegressorRows.from_features(design, error_terms.rows.x), self.error_parameters
        entries = self.scale_multipliers(error_terms.multipliers) * self.error.covariances
        a = entries @ self.differentiate_error_term(theta)[:, indices]
        a += self._fixed_covariance @ theta[indices]
        y = design.center_target(raw_rows) if self.family == "gaussian" else raw_rows.target
        factors = _FACTOR_FUNCTIONS[self.family](d.multiply(theta), a @ theta[indices], y)
        return ScoreTerms(error_terms, design.normalize_weights(raw_rows), d, a, indices, factors)

    def differentiate_error_term(self, theta: Vector) -> Matrix:
        """Return the derivative of a = S b by each entry of S, (entry_count, parameter_count)."""
        left, right = self._entry_parameters
        derivative, entries = np.zeros((len(left), len(theta))), np.arange(len(left))
        derivative[entries, left], derivative[entries, right] = theta[right], theta[left]
        return derivative

    def scale_multipliers(self, multipliers: Matrix) -> Matrix:
        """Return `multipliers` (..., entry_count) times `error_scale`, in scaled units."""
        left_scales, right_scales = self.design.scales[self.error.specification.entry_features]
        scaled: Matrix = multipliers * (self.error_scale / (left_scales * right_scales))
        return scaled

    def _sum_chunk(self, theta: Vector, raw_rows: Rows) -> Linearization:
        terms = self.compute_score_terms(theta, raw_rows)
        error_terms, weights, d, a, indices, factors = terms
        score = terms.sum_scores(factors.r, factors.c, np.ones((len(weights), 1)))
        information, weighted_c = d.compute_gram(terms.information_weights), weights * factors.c

        # By the chain rule, the score depends on θ through t, through q, and through a = S b.
        derivative = -information
        derivative[indices] += d.sum_rows(a.T * (weights * factors.dc_dt))
        derivative[:, indices] += 2 * terms.sum_scores(factors.dr_dq, factors.dc_dq, a)
        derivative[np.ix_(indices, indices)] += self._fixed_covariance * weighted_c.sum()
        entries = self.scale_multipliers(weighted_c @ error_terms.multipliers)
        left, right = self._entry_parameters
        derivative += build_symmetric(entries * self.error.covariances, left, right, len(theta))
        return Linearization(score[:, 0], -derivative, information)

    @property
    def _entry_parameters(self) -> Indices:
        """The two indices in θ of each entry of S, with shape (2, entry_count)."""
        return self.parameter_indices[self.error.specification.entry_features]

    @cached_property
    def _fixed_covariance(self) -> Matrix:
        """The fixed part of S for `error_parameters`, times `error_scale`, in scaled units."""
        specification = self.error.specification
        scales = self.design.scales[specification.has_error]
        covariance = specification.fixed_covariance.select_features(
            specification.has_error
        ).to_dense()
        return self.error_scale * covariance / scales / scales[:, None]
