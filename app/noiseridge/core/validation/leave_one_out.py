"""Exact leave-one-out cross-validation at every strength, from one fit.

With c = 1 - shrinkage, a row's error is (r + u (c * U'y)) / (1 - h + u² c), where u is its row of
U, and r and h are its residual and its leverage at strength 0. Unlike the usual formula, this has
no cancellation when the fit nearly interpolates.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from noiseridge.core.data.dataset import Dataset, Rows
from noiseridge.core.linear.path import RegularizationPath
from noiseridge.core.numerics.accurate_svd import MAX_REFINABLE_CONDITION
from noiseridge.core.numerics.arrays import Mask, Matrix, Vector
from noiseridge.core.numerics.linalg import (
    CACHE_ELEMENT_COUNT,
    MAX_GRAM_CONDITION,
    SMALL_PROBLEM_FLOPS,
    sum_arrays,
)
from noiseridge.core.numerics.parallel import split_range
from noiseridge.core.validation.components import Components
from noiseridge.core.validation.extrapolation import Extrapolations
from noiseridge.core.validation.folds import ValidationScores, sum_row_errors
from noiseridge.core.validation.outliers import OutlierScorer

# Below this value, 1 - h has too few correct digits if it is computed by subtraction.
_MIN_ONE_MINUS_LEVERAGE = 1e-5
# At strength 0 an interpolated row gives 0 / 0. This multiple of the smallest half-shrinkage
# strength gives the limit instead.
_MIN_RELATIVE_STRENGTH = 1e-30
# This bounds the rounding error of sqrt(1 - h) for well-conditioned data.
_LEVERAGE_ROUNDING_ERROR = 3e-14
# The error that eigenvectors add for each unit of their condition number, relative to that bound.
_EIGENVECTOR_ERROR_RATIO = 0.1


@dataclass
class _RowTerms:
    """The terms of the leave-one-out formula that do not depend on the strength.

    Attributes:
        u: The rows' coordinates, with shape (rank, row_count).
        residuals: The residuals at strength 0, with shape (target_count, row_count).
        one_minus_leverage: 1 - h, divided by the row's weight.
        weights: The row weights, which have mean 1 over the dataset.
    """

    u: Matrix
    residuals: Matrix
    one_minus_leverage: Vector
    weights: Vector

    def has_high_leverage(self) -> Mask:
        return self.one_minus_leverage * self.weights < _MIN_ONE_MINUS_LEVERAGE

    def select_rows(self, mask: Mask) -> _RowTerms:
        return _RowTerms(*(field[..., mask] for field in vars(self).values()))

    @staticmethod
    def from_chunks(chunks: Sequence[_RowTerms]) -> _RowTerms:
        fields = zip(*(vars(chunk).values() for chunk in chunks), strict=True)
        return _RowTerms(*map(np.hstack, fields))


@dataclass
class _PartialScore:
    """The `sum_row_errors` of some rows, and the rows that it omits.

    `outliers` need a refit. `deferred` has the high-leverage rows, whose terms need refinement.
    """

    sums: Matrix
    outliers: list[Rows]
    deferred: list[tuple[_RowTerms, Rows]]

    def add_score(self, other: _PartialScore) -> _PartialScore:
        self.sums += other.sums
        self.outliers += other.outliers
        self.deferred += other.deferred
        return self


@dataclass(frozen=True)
class LeaveOneOutScorer:
    """A scorer that computes the leave-one-out mean squared error of `path` on `dataset`.

    With `drop_intercept`, each refit's intercept is omitted from its prediction. That equals
    refitting centered features without an intercept, since the coefficients are the same.
    `outlier_scorer` is None if the scaling does not depend on the rows.
    """

    path: RegularizationPath
    dataset: Dataset
    drop_intercept: bool = False
    outlier_scorer: OutlierScorer | None = None

    def __call__(self, strengths: Vector, targets: slice) -> ValidationScores:
        path, design = self.path, self.path.design
        min_strength = _MIN_RELATIVE_STRENGTH * path.half_shrinkage_strengths[0]
        complements = path.compute_shrinkage_complement(np.maximum(strengths, min_strength))

        def score_terms(terms: _RowTerms, rows: Rows) -> _PartialScore:
            outliers = []
            if self.outlier_scorer and (mask := self.outlier_scorer.find_outliers(rows)).any():
                outliers.append(rows[mask].to_dense())
                terms, rows = terms.select_rows(~mask), rows[~mask]
            return _PartialScore(self._sum_errors(terms, rows, complements, targets), outliers, [])

        def score_chunk(rows: Rows, u: Matrix) -> _PartialScore:
            terms = self._compute_terms(rows, u, targets)
            deferred = []
            if not path.residual_df:  # The fit at strength 0 interpolates every row.
                terms.one_minus_leverage[:] = 0
                terms.residuals[:] = 0
            elif (is_high := terms.has_high_leverage()).any():
                deferred.append((terms.select_rows(is_high), rows[is_high]))
                terms, rows = terms.select_rows(~is_high), rows[~is_high]
            return replace(score_terms(terms, rows), deferred=deferred)

        with np.errstate(all="ignore"):
            chunk_scores = self._components.map_rows(self.dataset, score_chunk)
            score = reduce(_PartialScore.add_score, chunk_scores)
            if score.deferred:
                term_chunks, row_chunks = zip(*score.deferred, strict=True)
                terms = self._refine_terms(_RowTerms.from_chunks(term_chunks), targets)
                score.add_score(score_terms(terms, Rows.from_chunks(row_chunks)))
            if self.outlier_scorer and score.outliers:
                outliers = Rows.from_chunks(score.outliers)
                score.sums += self.outlier_scorer.sum_errors(outliers, strengths, targets)
            return ValidationScores.from_row_sums(score.sums, design.row_count)

    def omit_extrapolations(self) -> tuple[LeaveOneOutScorer, Extrapolations]:
        """Return a scorer of the rows that were no extrapolations in an earlier call."""
        if self.outlier_scorer is None:
            return self, Extrapolations()
        outlier_scorer, extrapolations = self.outlier_scorer.omit_extrapolations()
        return replace(self, outlier_scorer=outlier_scorer), extrapolations

    @cached_property
    def _components(self) -> Components:
        return Components.from_path(self.path, self.dataset)

    @property
    def _intercept_leverage(self) -> float:
        """The intercept's contribution to each entry of the hat matrix, for unit weights."""
        design = self.path.design
        return 1 / design.row_count if design.intercept else 0.0

    def _compute_terms(self, rows: Rows, u: Matrix, targets: slice) -> _RowTerms:
        design, components = self.path.design, self._components
        weights = design.normalize_weights(rows)
        y = design.center_targets(rows)[:, targets].T
        residuals = y - components.projections[:, targets].T @ u
        one_minus_leverage = 1 / weights - self._intercept_leverage - np.einsum("ij,ij->j", u, u)
        return _RowTerms(u, residuals, one_minus_leverage, weights)

    def _sum_errors(
        self, terms: _RowTerms, rows: Rows, complements: Matrix, targets: slice
    ) -> Matrix:
        """Return `sum_row_errors` of `rows`, with shape (4, strength_count, target_count).

        `complements` is c, with shape (rank, strength_count).
        """
        projections = self._components.projections[:, targets].T
        root_weights, strength_count = np.sqrt(terms.weights), complements.shape[1]
        divisors = complements.T @ (terms.u * terms.u)
        divisors += terms.one_minus_leverage
        if rows.weights is not None:
            divisors *= root_weights
        intercepts = None
        if self.drop_intercept:
            intercepts = self._compute_refit_intercepts(rows, targets) * root_weights
        sums = []
        chunk_size = 2 * CACHE_ELEMENT_COUNT // max(terms.residuals.size, 1)
        for chunk in split_range(strength_count, chunk_size):
            removed_projections = complements.T[chunk, None] * projections
            errors = np.tensordot(removed_projections, terms.u, axes=1)
            errors += terms.residuals
            errors /= divisors[chunk, None]
            if intercepts is not None:
                errors += intercepts
            sums.append(sum_row_errors(errors, terms.weights))
        return np.concatenate(sums, axis=1)

    def _compute_refit_intercepts(self, rows: Rows, targets: slice) -> Matrix:
        """Return the mean target of all other rows, with shape (target_count, row_count)."""
        design = self.path.design
        weights = design.normalize_weights(rows)
        means = design.summary.means[design.summary.target_slice]
        influence = design.center_targets(rows).T * (weights / (design.row_count - weights))
        intercepts: Matrix = (means[:, None] - influence)[targets]
        return intercepts

    def _refine_terms(self, terms: _RowTerms, targets: slice) -> _RowTerms:
        """Return the `terms` of all high-leverage rows, recomputed without cancellation.

        This uses the off-diagonal entries in those rows of the hat matrix H. From H H = H, the sum
        of their squares is h (1 - h). From H r = 0, their product with the other residuals is -h r.
        """
        components = self._components

        def sum_hat_products(others: _RowTerms, intercept_leverage: float) -> Matrix:
            """Return the contribution of `others` to h (1 - h), stacked on that to -h r."""
            hat = others.u.T @ terms.u + intercept_leverage
            if others is terms:
                np.fill_diagonal(hat, 0)
            return np.vstack([others.weights @ hat**2, (others.residuals * others.weights) @ hat])

        def sum_chunk(rows: Rows, u: Matrix) -> Matrix:
            chunk_terms = self._compute_terms(rows, u, targets)
            low_leverage_terms = chunk_terms.select_rows(~chunk_terms.has_high_leverage())
            return sum_hat_products(low_leverage_terms, self._intercept_leverage)

        sums = sum_arrays(components.map_rows(self.dataset, sum_chunk))
        sums += sum_hat_products(terms, self._intercept_leverage)
        if ridge_row_count := self.path.ridge_row_count:
            u = components.project_ridge_rows()
            residuals = -components.projections[:, targets].T @ u
            ridge_terms = _RowTerms(
                u, residuals, np.zeros(ridge_row_count), np.ones(ridge_row_count)
            )
            sums += sum_hat_products(ridge_terms, intercept_leverage=0.0)
        leverages = 1 - terms.one_minus_leverage * terms.weights
        sums /= leverages
        is_interpolated = np.sqrt(sums[0] * terms.weights) <= self._estimate_rounding_error(terms)
        sums[:, is_interpolated] = 0
        return _RowTerms(terms.u, -sums[1:], sums[0], terms.weights)

    def _estimate_rounding_error(self, terms: _RowTerms) -> Vector:
        """Return the sqrt(1 - h) that rounding error can give each row if its true leverage is 1.

        The error comes from the row's own coordinates, or from a Gram matrix, which is used only
        for large, well-conditioned data.
        """
        design, condition_numbers = self.path.design, self._components.condition_numbers
        amplification: Vector = condition_numbers @ np.abs(terms.u) * np.sqrt(terms.weights)
        flops = design.row_count * design.feature_count * design.summary.factor.shape[1]
        if flops > SMALL_PROBLEM_FLOPS:
            gram_amplification = min(float(condition_numbers.max(initial=1)), 100) ** 2
            amplification = np.maximum(amplification, gram_amplification)
            # The eigenvectors of a Gram matrix also lose digits to columns of unequal norms, such
            # as the indicators of rare levels, which `condition_numbers` does not reflect.
            smallest, largest = self.path.half_shrinkage_strengths
            if largest < MAX_REFINABLE_CONDITION * smallest:
                gram_condition = min(largest / smallest, MAX_GRAM_CONDITION)
                amplification = np.maximum(amplification, _EIGENVECTOR_ERROR_RATIO * gram_condition)
        return _LEVERAGE_ROUNDING_ERROR * np.maximum(amplification, 1)
