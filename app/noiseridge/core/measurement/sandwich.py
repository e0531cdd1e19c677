"""Sandwich variances of the coefficients, for independent rows or for groups of rows."""

from typing import NamedTuple

import numpy as np

from noiseridge.core.costs import MAX_REPORTED_MATRIX_SIZE
from noiseridge.core.data.dataset import Rows
from noiseridge.core.measurement.influence import InfluenceFunction
from noiseridge.core.numerics.arrays import Indices, Matrix, Vector
from noiseridge.core.numerics.linalg import compute_column_norms, compute_gram, sum_tuples

# A row or group whose leverage is within this distance of 1 has a residual of zero for any data.
_EXACT_FIT_TOLERANCE = 1e-8
# If one group alone determines a coefficient, its residuals sum to zero and understate the error.
_MIN_EFFECTIVE_GROUP_COUNT = 1.5
# The largest fraction of a coefficient's information that may come from exactly fitted group means.
_MAX_EXACT_FIT_FRACTION = 0.01


class SandwichVariance(NamedTuple):
    """The parts of the variance of each output of an `InfluenceFunction`.

    `replicates` is the part from the covariances that are estimated from replicates, `rows` is the
    rest, and `cross` is the covariance of the two. `df` is NaN if the variance is undefined.
    `covariance` is the whole matrix, which is empty if there are too many features.
    """

    rows: Vector
    cross: Vector
    replicates: Vector
    df: Vector
    covariance: Matrix

    @staticmethod
    def from_products(products: Matrix, df: Vector) -> SandwichVariance:
        """Return the variance whose other fields are stacked as by `_sum_products`."""
        return SandwichVariance(products[0], products[1], products[2], df, products[3:])

    @property
    def standard_errors(self) -> Vector:
        variances = np.maximum(self.rows + 2 * self.cross + self.replicates, 0)
        return np.where(np.isnan(self.df), np.nan, np.sqrt(variances))


def estimate_variance(function: InfluenceFunction) -> SandwichVariance | None:
    """Return the variance of the coefficients, or None if there are too few rows or groups.

    Each residual is divided by 1 - leverage, as in HC3. A coefficient's degrees of freedom are the
    effective number of rows or groups that determine it, by Satterthwaite's approximation. That
    number is small for a rare category level.
    """
    equations, parameter_count = function.equations, len(function.theta)
    row_count, group_count = equations.design.row_count, equations.dataset.group_count
    residual_df = row_count - parameter_count
    if residual_df < 1 or group_count == 1:
        return None
    has_covariance = equations.design.feature_count <= MAX_REPORTED_MATRIX_SIZE
    estimate = _estimate_for_groups if group_count else _estimate_for_rows
    with np.errstate(all="ignore"):
        variance = estimate(function, has_covariance * len(function.output_gradient))
    return variance._replace(df=np.minimum(variance.df, residual_df))


def _sum_products(influence: Matrix, replicate_influence: Matrix | None, size: int) -> Matrix:
    """Return the first three fields of `SandwichVariance`, then `size` rows of `covariance`.

    The rows of the two influences are independent, and `size` is 0 or the number of outputs.
    """
    products = np.zeros((3 + size, influence.shape[1]))
    products[0] = compute_column_norms(influence) ** 2
    if replicate_influence is not None:
        products[1] = np.einsum("ij,ij->j", influence, replicate_influence)
        products[2] = compute_column_norms(replicate_influence) ** 2
        influence = influence + replicate_influence
    if size:
        products[3:] = compute_gram(influence)
    return products


def _invert_complement(leverages: Matrix) -> Matrix:
    """Return 1 / (1 - leverage), or 0 for an exact fit."""
    return np.where(1 - leverages > _EXACT_FIT_TOLERANCE, 1 / (1 - leverages), 0)


def _estimate_for_rows(function: InfluenceFunction, size: int) -> SandwichVariance:
    """Return the HC3 variance. An exactly fitted row has the pooled variance of the other rows."""
    equations = function.equations
    # Dividing the sensitivities by these scales keeps their fourth powers within float64 range.
    scales = np.abs(function.output_gradient).max(axis=1, initial=0)

    def sum_chunk(rows: Rows) -> tuple[Matrix, ...]:
        terms, sensitivity, influence, replicate_influence = function.evaluate_rows(rows)
        counts, residuals = equations.error.specification.get_counts(terms.weights), terms.factors.r
        whitened_norms = compute_column_norms(terms.d.multiply(function.whitening).T)
        inflation = _invert_complement(terms.information_weights / counts * whitened_norms**2)
        # A row's observations are independent, so their squares add up.
        weights, is_exact = (terms.weights / np.sqrt(counts))[:, None], inflation == 0
        sensitivity *= weights
        influence *= weights
        influence += sensitivity * (residuals * inflation)[:, None]
        if replicate_influence is not None:
            replicate_influence *= weights
        exact_products = _sum_products(sensitivity[is_exact], None, size)
        squares = sensitivity  # Updated in place, to avoid large temporary arrays.
        squares /= scales
        squares *= squares
        square_sums = np.ones(len(rows)) @ squares
        squares *= squares
        return (
            square_sums,
            ~is_exact / counts @ squares,
            np.asarray(counts @ residuals**2),
            _sum_products(influence, replicate_influence, size),
            exact_products,
        )

    squares, fourth_powers, residual_squares, products, exact_products = sum_tuples(
        equations.map_rows(sum_chunk, len(scales))
    )
    products += (
        residual_squares / (equations.design.row_count - len(function.theta)) * exact_products
    )
    return SandwichVariance.from_products(products, squares**2 / fourth_powers)


class _GroupTerms(NamedTuple):
    """Terms of each row, or their sums in each group. ω is a row's weight in the information."""

    influence: Matrix
    replicate_influence: Matrix
    residuals: Matrix
    information_weights: Matrix
    regressors: Matrix
    """ω d."""
    information: Matrix
    """The row's part of the information on each coefficient, up to a factor for each."""
    variance: Matrix
    """Its part of each coefficient's variance if the rows are independent, up to that factor."""


def _sum_groups(function: InfluenceFunction) -> _GroupTerms:
    """Return the sums of the terms, with a row for each group that has training rows."""

    def evaluate_chunk(rows: Rows) -> tuple[Indices, _GroupTerms]:
        assert rows.groups is not None
        terms, sensitivity, error_influence, replicate_influence = function.evaluate_rows(rows)
        weights, residuals = terms.weights[:, None], terms.factors.r[:, None]
        information_weights = terms.information_weights[:, None]
        counts = function.equations.error.specification.get_counts(terms.weights)[:, None]
        information = information_weights * sensitivity**2
        return rows.groups, _GroupTerms(
            influence=weights * (sensitivity * residuals + error_influence),
            replicate_influence=weights
            * (0 if replicate_influence is None else replicate_influence),
            residuals=weights * residuals,
            information_weights=information_weights,
            regressors=information_weights * terms.d.to_dense(),
            information=information,
            variance=information * (weights / counts),
        )

    group_count, sums = function.equations.dataset.group_count, list[Matrix]()
    for groups, chunk in function.equations.map_rows(evaluate_chunk, len(function.theta)):
        sums = sums or [np.zeros((group_count, term.shape[1])) for term in chunk]
        for total, term in zip(sums, chunk, strict=True):
            np.add.at(total, groups, term)
    has_rows = _GroupTerms(*sums).information_weights[:, 0] > 0
    return _GroupTerms(*(total[has_rows] for total in sums))


def _estimate_for_groups(function: InfluenceFunction, size: int) -> SandwichVariance:
    """Return an approximation of the variance of the jackknife that omits one group at a time.

    The exact jackknife needs a Jacobian for each group. This one corrects for the two leverages
    that matter: that of the group's mean, and that of its deviations on the coefficient.
    """
    sums = _sum_groups(function)
    mean_regressors = sums.regressors / sums.information_weights
    directions = mean_regressors @ function.inverse_jacobian.T
    mean_leverages = np.vecdot(directions, sums.regressors)[:, None]
    mean_sensitivity = mean_regressors @ function.output_gradient.T
    total_information = sums.information.sum(axis=0)
    mean_fractions = sums.information_weights * mean_sensitivity**2 / total_information
    deviation_leverages = sums.information / total_information - mean_fractions

    mean_inflation = _invert_complement(mean_leverages)
    influence = sums.influence + mean_sensitivity * sums.residuals * (mean_inflation - 1)

    fractions = sums.variance / sums.variance.sum(axis=0)
    concentrations = compute_column_norms(fractions) ** 2  # 1 / the effective number of groups.
    exact_fractions = (mean_inflation[:, 0] == 0) @ mean_fractions
    is_defined = concentrations <= 1 / _MIN_EFFECTIVE_GROUP_COUNT
    is_defined &= exact_fractions <= _MAX_EXACT_FIT_FRACTION
    df = np.where(is_defined, _compute_group_df(fractions), np.nan)
    inflation = _invert_complement(deviation_leverages) * np.sqrt(np.fmax(1 - concentrations, 0))
    products = _sum_products(influence * inflation, sums.replicate_influence * inflation, size)
    return SandwichVariance.from_products(products, df)


def _compute_group_df(fractions: Matrix) -> Vector:
    """Return Satterthwaite's degrees of freedom for a weighted mean of the groups.

    Each column of `fractions` holds the weights. G equal weights give G - 1.
    """
    ratios = fractions**2 / (1 - fractions)
    df: Vector = 1 / ((fractions**2 - ratios**2).sum(axis=0) + ratios.sum(axis=0) ** 2)
    return df
