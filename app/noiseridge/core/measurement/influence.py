"""Each row's effect on the outputs, directly and through the estimate of the error.

The outputs are the intercept in the units of the data, and then the scaled active coefficients.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from noiseridge.core.data.dataset import Rows
from noiseridge.core.measurement.equations import EstimatingEquations, ScoreTerms
from noiseridge.core.measurement.error import get_centers
from noiseridge.core.numerics.arrays import Indices, Matrix, Vector
from noiseridge.core.numerics.linalg import sum_tuples


class RowInfluence(NamedTuple):
    """The effects of a chunk of rows, for weights of 1. Matrices are (row_count, output_count)."""

    terms: ScoreTerms
    sensitivity: Matrix
    """The effect that a residual of 1 in the row would have."""
    error_influence: Matrix
    """The effect of the score's term c a, and through visit effects and reliabilities."""
    replicate_influence: Matrix | None
    """The effect through the covariances that are estimated from replicates, if there are any."""


@dataclass(frozen=True)
class InfluenceFunction:
    """The first-order dependence of the root `theta` of `equations` on the rows.

    Attributes:
        inverse_jacobian: The inverse of `Linearization.jacobian`.
        whitening: A matrix W such that W W' is the inverse of the information.
        output_gradient: The derivative of the outputs with respect to the score.
        multiplier_sums: The weighted sum of c times each entry's multiplier, in scaled units.
        covariance_gradient: The derivative of the outputs with respect to the base
            covariances, with shape (output_count, entry_count).
        visit_gradient: Their derivative with respect to the flattened visit effects.
    """

    equations: EstimatingEquations
    theta: Vector
    inverse_jacobian: Matrix
    whitening: Matrix
    output_gradient: Matrix
    multiplier_sums: Vector
    covariance_gradient: Matrix
    visit_gradient: Matrix

    @staticmethod
    def from_root(
        equations: EstimatingEquations, theta: Vector, inverse_jacobian: Matrix, whitening: Matrix
    ) -> InfluenceFunction:
        """Return the influence function at `theta`, after at most one pass over the rows."""
        design, error = equations.design, equations.error
        intercept_rows, coefficient_rows = np.split(inverse_jacobian, [design.intercept_count])
        centers = (get_centers(design) / design.scales)[design.active]
        intercept_row = intercept_rows.sum(axis=0) - centers @ coefficient_rows
        output_gradient = np.asfortranarray(np.vstack([intercept_row, coefficient_rows]))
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
            output_gradient,
            multiplier_sums,
            covariance_gradient=output_gradient @ dscore_dentry,
            visit_gradient=output_gradient @ dscore_dvisit,
        )

    def compute_explained_fractions(self, indices: Indices) -> Vector:
        """Return each coefficient's squared multiple correlation with θ at `indices`.

        There is one for each output. That of the intercept, which has no interval, is 0.
        """
        inverse = self.inverse_jacobian
        slopes = np.linalg.solve(inverse[np.ix_(indices, indices)], inverse[indices])
        fractions = np.vecdot(inverse[:, indices], slopes.T) / np.diag(inverse)
        return np.pad(fractions[self.equations.design.intercept_count :], (1, 0))

    def evaluate_rows(self, raw_rows: Rows) -> RowInfluence:
        """Return the effect of each of `raw_rows` on the outputs."""
        error = self.equations.error
        terms = self.equations.compute_score_terms(self.theta, raw_rows)
        error_terms, replicates = terms.error_terms, error.specification.replicates
        expected_products = error_terms.degrees_of_freedom * error.covariances
        changes = (error_terms.sums_of_products - expected_products) * error.inverse_df
        boundary = error.specification.replicate_entries.stop
        causes = [terms.a * terms.factors.c[:, None], changes[:, boundary:]]
        gradients = [
            self.output_gradient[:, terms.error_parameters],
            self.covariance_gradient[:, boundary:],
            self.visit_gradient,
        ]
        replicate_influence = None
        if replicates and error_terms.measurements:
            causes.append(replicates.compute_effect_influence(error_terms.measurements))
            replicate_influence = changes[:, :boundary] @ self.covariance_gradient[:, :boundary].T
        sensitivity = terms.d.multiply(self.output_gradient.T)
        influence = np.hstack(causes) @ np.hstack(gradients).T
        return RowInfluence(terms, sensitivity, influence, replicate_influence)


def _sum_derivatives(equations: EstimatingEquations, theta: Vector) -> tuple[Matrix, ...]:
    """Return `multiplier_sums`, and two derivatives of the score with a row for each parameter.

    The first is with respect to q, weighted by each entry's multiplier. The second is with respect
    to the visit effects.
    """
    design, replicated = equations.design, equations.error.specification.replicated_features

    def sum_chunk(raw_rows: Rows) -> tuple[Vector, Matrix, Matrix]:
        terms = equations.compute_score_terms(theta, raw_rows)
        factors, measurements = terms.factors, terms.error_terms.measurements
        multipliers = equations.scale_multipliers(terms.error_terms.multipliers)
        multiplier_sums = terms.weights * factors.c @ multipliers
        dscore_dq = terms.sum_scores(factors.dr_dq, factors.dc_dq, multipliers)
        if measurements is None:
            return multiplier_sums, dscore_dq, np.zeros((len(theta), 0))
        # A visit effect lowers its feature x, which enters the score through t and through r d.
        dx_dvisit = -measurements.visit_weights / design.scales[replicated, None]
        indices = equations.parameter_indices[replicated]
        dt_dvisit = (dx_dvisit * theta[indices, None]).reshape(len(raw_rows), -1)
        dscore_dvisit = terms.sum_scores(factors.dr_dt, factors.dc_dt, dt_dvisit)
        dscore_dvisit = dscore_dvisit.reshape(len(theta), len(indices), -1)
        dscore_dvisit[indices, np.arange(len(indices))] += np.tensordot(
            terms.weights * terms.factors.r, dx_dvisit, 1
        )
        return multiplier_sums, dscore_dq, dscore_dvisit.reshape(len(theta), -1)

    return sum_tuples(equations.map_rows(sum_chunk))
