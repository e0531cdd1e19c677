"""Each row's effect on the coefficients, directly and through the estimate of the error."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from noiseridge.core.data.dataset import Rows
from noiseridge.core.measurement.equations import EstimatingEquations, ScoreTerms
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.linalg import sum_arrays


class RowInfluence(NamedTuple):
    """The effects of a chunk of rows. Matrices are (row_count, active_feature_count)."""

    terms: ScoreTerms
    sensitivity: Matrix
    """The effect that a residual of 1 in the row would have."""
    error_influence: Matrix | float
    """The effect of the score's term c a, and through visit effects and reliabilities."""
    replicate_influence: Matrix | None
    """The effect through the covariances that are estimated from replicates, if there are any."""


@dataclass(frozen=True)
class InfluenceFunction:
    """The first-order dependence of the root `theta` of `equations` on the rows.

    Attributes:
        inverse_jacobian: The inverse of `Linearization.jacobian`.
        whitening: A matrix W such that W W' is the inverse of the information.
        multiplier_sums: The weighted sum of c times each entry's multiplier, in scaled units.
        covariance_gradient: The derivative of the coefficients with respect to the base
            covariances, with shape (active_feature_count, entry_count).
        visit_gradient: Their derivative with respect to the flattened visit effects.
    """

    equations: EstimatingEquations
    theta: Vector
    inverse_jacobian: Matrix
    whitening: Matrix
    multiplier_sums: Vector
    covariance_gradient: Matrix
    visit_gradient: Matrix

    @staticmethod
    def from_root(
        equations: EstimatingEquations, theta: Vector, inverse_jacobian: Matrix, whitening: Matrix
    ) -> InfluenceFunction:
        """Return the influence function at `theta`, after at most one pass over the rows."""
        error, coefficient_rows = equations.error, inverse_jacobian[equations.intercept_count :]
        entry_count = len(error.covariances)
        multiplier_sums = equations.scale_multipliers(error.multiplier_sums)
        dscore_dq: Matrix = np.zeros((len(theta), entry_count))
        dscore_dvisit: Matrix = np.zeros((len(theta), 0))
        # In the gaussian family, c is 1 and the score does not depend on q.
        if error.specification.replicates or (entry_count and equations.family != "gaussian"):
            multiplier_sums, dscore_dq, dscore_dvisit = _sum_derivatives(equations, theta)
        da_dentry = equations.differentiate_error_term(theta)
        dscore_dentry = da_dentry.T * multiplier_sums + dscore_dq * (da_dentry @ theta)
        return InfluenceFunction(
            equations,
            theta,
            inverse_jacobian,
            whitening,
            multiplier_sums,
            covariance_gradient=coefficient_rows @ dscore_dentry,
            visit_gradient=coefficient_rows @ dscore_dvisit,
        )

    @property
    def coefficient_rows(self) -> Matrix:
        """The rows of `inverse_jacobian` without that of the intercept."""
        return self.inverse_jacobian[self.equations.intercept_count :]

    def evaluate_rows(self, raw_rows: Rows) -> RowInfluence:
        """Return the effect of each of `raw_rows` on the coefficients."""
        equations, error = self.equations, self.equations.error
        terms = equations.compute_score_terms(self.theta, raw_rows)
        weights, weighted_c = terms.weights[:, None], terms.weights * terms.factors.c
        sensitivity = terms.d @ self.coefficient_rows.T
        sensitivity *= weights
        if not error.covariances.size:
            # Without varying features, `a` is the same in every row.
            effect = self.coefficient_rows @ terms.a[0]
            error_influence = np.outer(weighted_c, effect) if effect.any() else 0.0
            return RowInfluence(terms, sensitivity, error_influence, None)

        error_terms, specification = terms.error_terms, error.specification
        expected_products = error_terms.degrees_of_freedom * error.covariances
        changes = weights * (error_terms.sums_of_products - expected_products) * error.inverse_df
        boundary = specification.replicate_entries.stop
        error_influence = (terms.a * weighted_c[:, None]) @ self.coefficient_rows.T
        error_influence += changes[:, boundary:] @ self.covariance_gradient[:, boundary:].T
        if not (specification.replicates and error_terms.measurements):
            return RowInfluence(terms, sensitivity, error_influence, None)
        visit_changes = specification.replicates.compute_effect_influence(error_terms.measurements)
        error_influence += (weights * visit_changes) @ self.visit_gradient.T
        replicate_influence = changes[:, :boundary] @ self.covariance_gradient[:, :boundary].T
        return RowInfluence(terms, sensitivity, error_influence, replicate_influence)


def _sum_derivatives(
    equations: EstimatingEquations, theta: Vector
) -> tuple[Vector, Matrix, Matrix]:
    """Return `multiplier_sums`, and two derivatives of the score with a row for each parameter.

    The first is with respect to q, weighted by each entry's multiplier. The second is with respect
    to the visit effects.
    """
    design, specification = equations.design, equations.error.specification
    entry_count, replicated = len(equations.error.covariances), specification.replicated_features

    def sum_chunk(raw_rows: Rows) -> Matrix:
        terms = equations.compute_score_terms(theta, raw_rows)
        multipliers = equations.scale_multipliers(terms.error_terms.multipliers)
        dscore_dt, dscore_dq = terms.differentiate_scores()
        sums: Matrix = np.vstack([terms.weights * terms.factors.c, dscore_dq.T]) @ multipliers
        if (measurements := terms.error_terms.measurements) is None:
            return sums
        # A visit effect lowers its feature x, which enters the score through t and through r d.
        dx_dvisit = -measurements.visit_weights / design.scales[replicated, None]
        indices = equations.parameter_indices[replicated]
        dscore_dvisit = np.tensordot(dscore_dt.T, dx_dvisit, 1) * theta[indices, None]
        dscore_dvisit[indices, np.arange(len(indices))] += np.tensordot(
            terms.weights * terms.factors.r, dx_dvisit, 1
        )
        return np.hstack([sums, np.pad(dscore_dvisit.reshape(len(theta), -1), ((1, 0), (0, 0)))])

    sums = sum_arrays(equations.map_rows(sum_chunk))
    return sums[0, :entry_count], sums[1:, :entry_count], sums[1:, entry_count:]
