"""Leave-one-out tuning without an eigendecomposition, for a category with many levels."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import override

import numpy as np

from noiseridge.core.data.dataset import Rows, compute_coded_block_row_count
from noiseridge.core.linear.elimination import EliminationSolver, LeaveOneOutFit
from noiseridge.core.numerics.arrays import Mask, Matrix, Vector
from noiseridge.core.validation.dominant_rows import DominantRowRefitter
from noiseridge.core.validation.folds import ValidationScores, sum_row_errors
from noiseridge.core.validation.linear import LinearTuner, TuningResult
from noiseridge.core.validation.out_of_fold import OutOfFold
from noiseridge.core.validation.search import SelectionRule, search_decades

# An eigendecomposition is about as fast unless there are this many features, plus the second
# number for each stored column, and the largest category has this fraction of them.
_MIN_FEATURE_COUNT = 400
_MIN_FEATURES_PER_COLUMN = 20
_MIN_LEVEL_FRACTION = 0.4


@dataclass(frozen=True)
class ManyLevelTuner(LinearTuner):
    """A tuner that searches by about a dozen separate fits, if that is faster than the whole path.

    It finds the same minimum as LinearTuner, which it uses if those fits are ill-conditioned.
    """

    _fits: dict[float, LeaveOneOutFit] = field(default_factory=dict, init=False)

    @override
    def compute_coefficients(self, strengths: Vector) -> Matrix:
        fit = self._fits.get(strengths[0])
        return fit.coefficients[:, None] if fit else super().compute_coefficients(strengths)

    @override
    def predict_out_of_fold(self, strengths: Vector, is_complete: bool) -> list[OutOfFold | None]:
        if not (self.dataset and (fit := self._fits.get(strengths[0]))):
            return super().predict_out_of_fold(strengths, is_complete)
        mask = self._scored_mask & (is_complete | self.dataset.is_sampled(self._rows.get_indices()))
        rows = self._rows[mask]
        predictions = rows.y - fit.residuals[mask, None]
        return [
            OutOfFold(rows.get_indices(), predictions, rows.y, self.design.normalize_weights(rows))
        ]

    @override
    def _search_path(self, rule: SelectionRule) -> TuningResult:
        if rule != "best" or (solver := self._build_solver()) is None:
            return super()._search_path(rule)
        design, active = self.design, self.design.active

        def compute_error(strength: float) -> float:
            fit = solver.fit_rows(
                design.row_count * self.compute_penalty(strength).diagonal[active]
            )
            if fit is None:
                return np.nan
            self._fits[strength] = fit
            return float(self._score_fits([strength]).errors.item())

        # Each feature alone would be shrunk by half at its entry.
        scales = design.variances[active] / self.make_unit_penalty(design).diagonal[active]
        if (result := search_decades(compute_error, scales)) is None:
            self._fits.clear()
            return super()._search_path(rule)
        grid, best = result
        return TuningResult(grid, self._score_fits(grid), best, self._score_fits(best).errors[0])

    @cached_property
    def _rows(self) -> Rows:
        assert self.dataset is not None
        return self.dataset.load_all_rows().training

    @cached_property
    def _scored_mask(self) -> Mask:
        return np.ones(len(self._rows), bool) if self.is_scored is None else self.is_scored

    def _build_solver(self) -> EliminationSolver | None:
        """Return the solver, or None if it does not apply or would be slower."""
        design, dataset = self.design, self.dataset
        if (
            dataset is None
            or self.folds
            or dataset.target_count > 1
            or dataset.feature_count
            < _MIN_FEATURE_COUNT + _MIN_FEATURES_PER_COLUMN * dataset.stored_column_count
            or dataset.row_count > compute_coded_block_row_count(dataset.stored_column_count)
            or not (design.intercept and self.make_fixed_penalty(design).is_diagonal)
        ):
            return None
        rows, refitter = self._rows, DominantRowRefitter(design, dataset, self._build_fold_path)
        x = (
            design.center_features(rows.x)[0]
            .divide_columns(design.scales)
            .select_features(design.active)
        )
        is_level = np.zeros(x.shape[1], bool)
        is_level[x.largest_category] = True
        if (
            is_level.sum() <= _MIN_LEVEL_FRACTION * len(is_level)
            or refitter.find_dominant_rows(rows).any()
        ):
            return None
        return EliminationSolver(
            x, design.center_target(rows), design.normalize_weights(rows), is_level
        )

    @np.errstate(all="ignore")
    def _score_fits(self, strengths: Iterable[float]) -> ValidationScores:
        weights = self.design.normalize_weights(self._rows)[self._scored_mask]
        residuals = [[self._fits[strength].residuals[self._scored_mask]] for strength in strengths]
        sums = sum_row_errors(np.sqrt(weights) * residuals, weights)
        return ValidationScores.from_row_sums(sums, len(weights))
