"""Exact leave-one-out cross-validation at every strength, from one fit.

With c = 1 - shrinkage, a row's error is (r + u (c * U'y)) / (1 - h + u² c), where u is its row of
U, and r and h are its residual and its leverage at strength 0. Unlike the usual formula, this has
no cancellation when the fit nearly interpolates.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from noiseridge.core.data.dataset import Rows
from noiseridge.core.linear.path import RegularizationPath
from noiseridge.core.numerics.accurate_svd import MAX_REFINABLE_CONDITION
from noiseridge.core.numerics.arrays import Indices, Mask, Matrix, Vector
from noiseridge.core.numerics.linalg import (
    CACHE_ELEMENT_COUNT,
    MAX_GRAM_CONDITION,
    SMALL_PROBLEM_FLOPS,
    sum_arrays,
)
from noiseridge.core.numerics.parallel import split_range
from noiseridge.core.numerics.rounding import MIN_ONE_MINUS_LEVERAGE
from noiseridge.core.validation.components import Components
from noiseridge.core.validation.dominant_rows import DominantRowRefitter
from noiseridge.core.validation.folds import ValidationScores, sum_row_errors
from noiseridge.core.validation.out_of_fold import OutOfFold
from noiseridge.core.validation.refits import FoldFit
from noiseridge.core.validation.sample import SampledDataset
from noiseridge.core.validation.search import ALL_TARGETS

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
        y: The targets, with the shape of `residuals`.
        indices: The index of each row among the training rows.
        is_scored: Whether the formula scores the row. It does not score an outlier or a refit.
    """

    u: Matrix
    residuals: Matrix
    one_minus_leverage: Vector
    weights: Vector
    y: Matrix
    indices: Indices
    is_scored: Mask

    def has_high_leverage(self) -> Mask:
        return self.one_minus_leverage * self.weights < MIN_ONE_MINUS_LEVERAGE

    def select_rows(self, mask: Mask) -> _RowTerms:
        return (
            self if mask.all() else _RowTerms(*(array[..., mask] for array in vars(self).values()))
        )

    @staticmethod
    def from_chunks(chunks: Sequence[_RowTerms]) -> _RowTerms:
        fields = zip(*(vars(chunk).values() for chunk in chunks), strict=True)
        return _RowTerms(*map(np.hstack, fields))


@dataclass
class LeaveOneOutScorer:
    """A scorer that computes the leave-one-out mean squared error of `path` on `dataset`.

    With `drop_intercept`, each refit's intercept is omitted from its prediction. That equals
    refitting centered features without an intercept, since the coefficients are the same.
    `refitter` is None if the scaling does not depend on the rows. Only the rows that `is_scored`
    marks are scored, unless it is None.
    """

    path: RegularizationPath
    dataset: SampledDataset
    drop_intercept: bool
    refitter: DominantRowRefitter | None
    is_scored: Mask | None
    _refits: list[tuple[FoldFit, Rows]] = field(default_factory=list)
    _sampled_terms: list[_RowTerms] = field(default_factory=list)

    def __call__(self, strengths: Vector, targets: slice) -> ValidationScores:
        design = self.path.design
        complements = self.path.compute_leave_one_out_complement(strengths)
        # The sample's terms spare `predict_out_of_fold` another pass over the rows.
        is_sampling = targets == ALL_TARGETS and not self._sampled_terms

        def score_terms(terms: _RowTerms) -> tuple[Matrix, _RowTerms | None]:
            sample = (
                terms.select_rows(self.dataset.is_sampled(terms.indices)) if is_sampling else None
            )
            return self._sum_errors(terms, complements, targets), sample

        sums: Matrix = np.zeros(())
        with np.errstate(all="ignore"):
            for chunk_sums, sample in self._map_terms(score_terms, targets):
                sums = sums + chunk_sums
                self._sampled_terms += [sample] if sample and len(sample.indices) else []
            for fit, rows in self._refits:
                weights = design.normalize_weights(rows)
                errors = np.concatenate(list(fit.iter_residuals(strengths, targets)), axis=1)
                sums += sum_row_errors(np.moveaxis(errors, 0, -1) * np.sqrt(weights), weights)
            row_count = design.row_count if self.is_scored is None else int(self.is_scored.sum())
            return ValidationScores.from_row_sums(sums, row_count)

    def predict_out_of_fold(self, strengths: Vector, sampled: SampledDataset | None) -> OutOfFold:
        """Return the predictions at each target's strength, for all scored rows or a sample."""
        complements = self.path.compute_leave_one_out_complement(strengths)
        removed_projections = complements * self._components.projections

        def predict_terms(terms: _RowTerms) -> OutOfFold:
            errors = terms.residuals + removed_projections.T @ terms.u
            errors /= (terms.one_minus_leverage + complements.T @ terms.u**2) * terms.weights
            predictions = terms.y - errors - self._compute_dropped_intercepts(terms, ALL_TARGETS)
            return OutOfFold(terms.indices, predictions.T, terms.y.T, terms.weights)

        with np.errstate(all="ignore"):
            if sampled and self._sampled_terms:
                chunks = list(map(predict_terms, self._sampled_terms))
            else:
                chunks = list(self._map_terms(predict_terms, ALL_TARGETS))
        for fit, rows in self._refits:
            weights = self.path.design.normalize_weights(rows)
            chunks.append(fit.predict_rows(rows, strengths)._replace(weights=weights))
        return OutOfFold.from_chunks(chunks)

    def _map_terms[Result](
        self, function: Callable[[_RowTerms], Result], targets: slice
    ) -> Iterator[Result]:
        """Yield `function` of the terms of all scored rows in chunks, and compute the refits."""
        path, refitter = self.path, self.refitter

        def map_chunk(rows: Rows, u: Matrix) -> tuple[Result, list[_RowTerms], list[Rows]]:
            terms, deferred, dominant = self._compute_terms(rows, u, targets), [], []
            # A row with half of a feature's sum of squares has at least that leverage in the data.
            can_dominate = (
                path.ridge_row_count or (terms.one_minus_leverage * terms.weights < 0.5).any()
            )
            if refitter and can_dominate and (mask := refitter.find_dominant_rows(rows)).any():
                dominant.append(rows[mask].to_dense())
                terms.is_scored[mask] = False
            if not path.residual_df:  # The fit at strength 0 interpolates every row.
                terms.one_minus_leverage[:] = 0
                terms.residuals[:] = 0
            elif (is_high := terms.has_high_leverage()).any():
                deferred.append(terms.select_rows(is_high))
                terms = terms.select_rows(~is_high)
            return function(terms.select_rows(terms.is_scored)), deferred, dominant

        all_deferred, all_dominant = [], []
        for result, deferred, dominant in self._components.map_rows(self.dataset, map_chunk):
            all_deferred += deferred
            all_dominant += dominant
            yield result
        if all_deferred:
            terms = self._refine_terms(_RowTerms.from_chunks(all_deferred), targets)
            yield function(terms.select_rows(terms.is_scored))
        if refitter and all_dominant and not self._refits:
            rows = Rows.from_chunks(all_dominant)
            self._refits = refitter.refit_rows(rows, self._mark_scored_rows(rows))

    def _mark_scored_rows(self, rows: Rows) -> Mask:
        return np.ones(len(rows), bool) if self.is_scored is None else self.is_scored[rows.indices]

    @cached_property
    def _components(self) -> Components:
        return Components.from_path(self.path, self.dataset)

    def _compute_terms(self, rows: Rows, u: Matrix, targets: slice) -> _RowTerms:
        design, components = self.path.design, self._components
        weights = design.normalize_weights(rows)
        y = design.center_targets(rows)[:, targets].T
        residuals = y - components.projections[:, targets].T @ u
        one_minus_leverage = 1 / weights - design.intercept_leverage - np.einsum("ij,ij->j", u, u)
        row_fields = rows.y[:, targets].T, rows.get_indices(), self._mark_scored_rows(rows)
        return _RowTerms(u, residuals, one_minus_leverage, weights, *row_fields)

    def _sum_errors(self, terms: _RowTerms, complements: Matrix, targets: slice) -> Matrix:
        """Return `sum_row_errors` of some rows, with shape (5, strength_count, target_count).

        `complements` is c, with shape (rank, strength_count).
        """
        projections = self._components.projections[:, targets].T
        root_weights, strength_count = np.sqrt(terms.weights), complements.shape[1]
        divisors = complements.T @ (terms.u * terms.u)
        divisors += terms.one_minus_leverage
        if not self.path.design.summary.has_equal_weights:
            divisors *= root_weights
        sums = []
        chunk_size = 2 * CACHE_ELEMENT_COUNT // max(terms.residuals.size, 1)
        for chunk in split_range(strength_count, chunk_size):
            removed_projections = complements.T[chunk, None] * projections
            errors = np.tensordot(removed_projections, terms.u, axes=1)
            errors += terms.residuals
            errors /= divisors[chunk, None]
            if self.drop_intercept:
                errors += self._compute_dropped_intercepts(terms, targets) * root_weights
            sums.append(sum_row_errors(errors, terms.weights))
        return np.concatenate(sums, axis=1)

    def _compute_dropped_intercepts(self, terms: _RowTerms, targets: slice) -> Matrix | float:
        """Return the mean target of all other rows, or 0 if the intercepts are not dropped."""
        if not self.drop_intercept:
            return 0.0
        summary, weights = self.path.design.summary, terms.weights
        means = summary.means[summary.target_slice][targets, None]
        return means - (terms.y - means) * (weights / (summary.row_count - weights))

    def _refine_terms(self, terms: _RowTerms, targets: slice) -> _RowTerms:
        """Return the `terms` of all high-leverage rows, recomputed without cancellation.

        This uses the off-diagonal entries in those rows of the hat matrix H. From H H = H, the sum
        of their squares is h (1 - h). From H r = 0, their product with the other residuals is -h r.
        """
        design, components = self.path.design, self._components

        def sum_hat_products(others: _RowTerms, intercept_leverage: float) -> Matrix:
            """Return the contribution of `others` to h (1 - h), stacked on that to -h r."""
            hat = others.u.T @ terms.u + intercept_leverage
            if others is terms:
                np.fill_diagonal(hat, 0)
            return np.vstack([others.weights @ hat**2, (others.residuals * others.weights) @ hat])

        def sum_chunk(rows: Rows, u: Matrix) -> Matrix:
            chunk_terms = self._compute_terms(rows, u, targets)
            low_leverage_terms = chunk_terms.select_rows(~chunk_terms.has_high_leverage())
            return sum_hat_products(low_leverage_terms, design.intercept_leverage)

        sums = sum_arrays(components.map_rows(self.dataset, sum_chunk))
        sums += sum_hat_products(terms, design.intercept_leverage)
        if self.path.ridge_row_count:
            u = components.project_ridge_rows()
            residuals = -components.projections[:, targets].T @ u
            ridge_terms = replace(terms, u=u, residuals=residuals, weights=np.ones(u.shape[1]))
            sums += sum_hat_products(ridge_terms, intercept_leverage=0.0)
        leverages = 1 - terms.one_minus_leverage * terms.weights
        sums /= leverages
        is_interpolated = np.sqrt(sums[0] * terms.weights) <= self._estimate_rounding_error(terms)
        sums[:, is_interpolated] = 0
        return replace(terms, residuals=-sums[1:], one_minus_leverage=sums[0])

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
