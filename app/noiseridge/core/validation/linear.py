"""Selection of a penalty's strength under squared error, by any cross-validation method."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import chdtr

from noiseridge.core.data.design import Design
from noiseridge.core.data.scaling import ScaledFeatures, ScalingRule
from noiseridge.core.data.summary import Summary
from noiseridge.core.linear.path import RegularizationPath
from noiseridge.core.noise.penalty import PenaltyMatrix
from noiseridge.core.numerics.arrays import Mask, Matrix, Vector
from noiseridge.core.training import Regularization
from noiseridge.core.validation.dominant_rows import DominantRowRefitter
from noiseridge.core.validation.folds import ValidationScores
from noiseridge.core.validation.leave_one_out import LeaveOneOutScorer
from noiseridge.core.validation.out_of_fold import OutOfFold
from noiseridge.core.validation.refits import FoldRows, FoldScorer
from noiseridge.core.validation.sample import SampledDataset
from noiseridge.core.validation.search import (
    ALL_TARGETS,
    SelectionRule,
    refine_strength,
    scan_strengths,
    select_strength_indices,
)

# Features count as centered in advance if the chi-square statistic of their means is below this
# fraction of its expectation, and its lower tail probability is below the significance level.
_MAX_CENTERED_STATISTIC_FRACTION = 0.01
_CENTERING_SIGNIFICANCE_LEVEL = 1e-4
# A precise refinement may read the rows again for each target, which is too slow for many targets.
_MAX_PRECISE_TARGET_COUNT = 8
_PRECISE_DIGIT_COUNT = 12
_COARSE_DIGIT_COUNT = 5

# A penalty can depend on the scaling, which differs between folds.
type PenaltyFactory = Callable[[ScaledFeatures], PenaltyMatrix]


@dataclass(frozen=True)
class TuningResult:
    """The grid of `strengths` with its `scores`, and each target's selected strength and error."""

    strengths: Vector
    scores: ValidationScores
    best_strengths: Vector
    best_errors: Vector


@dataclass(frozen=True)
class LinearTuner:
    """The least-squares fits of `design` under the penalty strength * U + F.

    `make_unit_penalty` returns U for a scaling, and `make_fixed_penalty` returns F. The fits are
    scored on `folds` if there are any, otherwise by leave-one-out if there is a `dataset`, and
    otherwise by generalized cross-validation (GCV). With `forward`, each fold is scored by a fit
    to the folds before it. All rows are fitted. If `is_scored` is set, only its rows are scored.
    """

    design: Design
    make_unit_penalty: PenaltyFactory
    make_fixed_penalty: PenaltyFactory
    dataset: SampledDataset | None = None
    folds: Sequence[Summary] = ()
    forward: bool = False
    fold_rows: FoldRows | None = None
    is_scored: Mask | None = None

    def select_strengths(self, strengths: Vector | None, rule: SelectionRule) -> TuningResult:
        """Return each target's selection among `strengths`, or on the whole path if it is None."""
        if strengths is None:
            return self._search_path(rule)
        scores = self._score_strengths(strengths, ALL_TARGETS)
        if self._should_use_minimum_norm(strengths):
            unpenalized = self._make_ridge_tuner()._score_strengths(np.zeros(1), ALL_TARGETS)
            scores.errors[strengths == 0] = unpenalized.errors
            scores.standard_errors[strengths == 0] = unpenalized.standard_errors
        return _select_on_grid(strengths, scores, rule)

    def predict_out_of_fold(self, strengths: Vector, is_complete: bool) -> list[OutOfFold | None]:
        """Return each target's predictions at its entry of `strengths`, or None without rows.

        Unless `is_complete`, they may be those of the dataset's sample.
        """
        scorer, dataset = self._cross_validation_scorer, self.dataset
        if scorer is None or dataset is None:
            return [None] * len(strengths)
        has_parts = self.fold_rows and self.fold_rows.dataset is not dataset
        result = scorer.predict_out_of_fold(
            strengths, None if is_complete or has_parts else dataset
        )
        targets: list[OutOfFold | None] = list(map(result.select_target, range(len(strengths))))
        if not self._should_use_minimum_norm(strengths):
            return targets
        unpenalized = self._make_ridge_tuner().predict_out_of_fold(strengths, is_complete)
        return [(targets if value else unpenalized)[index] for index, value in enumerate(strengths)]

    def compute_penalty(self, strength: float) -> PenaltyMatrix:
        """Return the unit penalty, which must be diagonal, at `strength`, plus the fixed one."""
        tuned_diagonal = strength * self.make_unit_penalty(self.design).diagonal
        return self.make_fixed_penalty(self.design).add_diagonal(tuned_diagonal)

    def compute_coefficients(self, strengths: Vector) -> Matrix:
        """Return the scaled coefficients, with one column for each of `strengths`.

        If there are several targets, `strengths` has one entry for each.
        """
        coefficients = self.path.compute_coefficients(strengths)
        if self._should_use_minimum_norm(strengths):
            minimum_norm = self._make_ridge_tuner().path.compute_coefficients(strengths)
            coefficients = np.where(strengths == 0, minimum_norm, coefficients)
        return coefficients

    def compute_gcv(self, strengths: Vector) -> Matrix:
        """Return the GCV errors, with shape (strength_count, target_count)."""
        summary = self.design.summary
        # With recentering, the scored path has an intercept that the predictions do not include.
        offsets = summary.means[summary.target_slice] if self.needs_recentering else 0.0
        return self._scored_path.compute_gcv(strengths, offsets)

    @cached_property
    def path(self) -> RegularizationPath:
        """The regularization path on all training rows."""
        return self._build_path(self.design)

    @cached_property
    def needs_recentering(self) -> bool:
        """Whether the features are centered and there is no intercept.

        Each row is then minus the sum of the others, so the held-out row would leak into a refit
        that did not center its own rows again.
        """
        design = self.design
        if design.intercept or not design.active.any() or not design.variances[design.active].all():
            return False
        means, variances = design.means[design.active], design.variances[design.active]
        chi_square = design.row_count * float((means**2 / variances).sum())
        return bool(
            chi_square < _MAX_CENTERED_STATISTIC_FRACTION * len(means)
            and chdtr(len(means), chi_square) < _CENTERING_SIGNIFICANCE_LEVEL
        )

    def _build_path(self, design: Design, multiplier: float = 1.0) -> RegularizationPath:
        """Return the path of `design`, with both penalties scaled by `multiplier`."""
        unit_penalty = self.make_unit_penalty(design).scale_by(multiplier)
        fixed_penalty = self.make_fixed_penalty(design).scale_by(multiplier)
        return RegularizationPath.from_design(design, unit_penalty, fixed_penalty)

    def _build_fold_path(
        self, training_summary: Summary, multiplier: float = 1.0
    ) -> RegularizationPath:
        is_uncentered = self.needs_recentering and self.design.scaling == "none"
        rule: ScalingRule = "center" if is_uncentered else self.design
        design = Design.from_summary(training_summary, rule, self.design.intercept)
        return self._build_path(design, multiplier)

    @cached_property
    def _scored_path(self) -> RegularizationPath:
        """The path for leave-one-out and GCV, in which an intercept does any recentering."""
        if not self.needs_recentering:
            return self.path
        design = Design.from_summary(self.design.summary, self.design.scaling, intercept=True)
        return self._build_path(design)

    @cached_property
    def _cross_validation_scorer(self) -> FoldScorer | LeaveOneOutScorer | None:
        # A cached scorer that referred to `self` would keep the rows alive in a reference cycle.
        build_fold_path = copy(self)._build_fold_path
        if self.folds:
            return FoldScorer(
                self.folds, self.forward, build_fold_path, self.fold_rows, self.is_scored
            )
        if self.dataset is None:
            return None
        refitter = None
        if self.design.scaling not in ("none", "center"):
            refitter = DominantRowRefitter(self.design, self.dataset, build_fold_path)
        return LeaveOneOutScorer(
            self._scored_path, self.dataset, self.needs_recentering, refitter, self.is_scored
        )

    def _score_strengths(self, strengths: Vector, targets: slice) -> ValidationScores:
        if scorer := self._cross_validation_scorer:
            return scorer(strengths, targets)
        errors = self.compute_gcv(strengths)[:, targets]
        return ValidationScores(errors, np.full(errors.shape, np.nan))

    def _should_use_minimum_norm(self, strengths: Vector) -> bool:
        """Return whether `strengths` includes an unpenalized fit that `path` does not give.

        An unpenalized fit is the minimum-norm solution. That is the limit of the ridge path at
        strength 0, and can differ from the limit of any other penalty's path.
        """
        if strengths.all() or self.make_fixed_penalty(self.design).diagonal.any():
            return False
        return not self.make_unit_penalty(self.design).get_ridge_strength(self.design.active)

    def _make_ridge_tuner(self) -> LinearTuner:
        """Return a copy of this tuner whose unit penalty is the identity."""
        return replace(self, make_unit_penalty=Regularization(ridge=1.0).compute_penalty)

    def _search_path(self, rule: SelectionRule) -> TuningResult:
        """Return the selection on the default grid. A minimum may lie between grid points."""
        strengths, scores = scan_strengths(
            self.path.half_shrinkage_strengths, self._score_strengths, self.compute_gcv
        )
        if rule != "best":
            return _select_on_grid(strengths, scores, rule)
        target_count = scores.errors.shape[1]
        is_precise = target_count <= _MAX_PRECISE_TARGET_COUNT
        digit_count = _PRECISE_DIGIT_COUNT if is_precise else _COARSE_DIGIT_COUNT

        def refine_target(index: int) -> tuple[float, float]:
            def compute_errors(finer_strengths: Vector) -> Vector:
                return self._score_strengths(finer_strengths, slice(index, index + 1)).errors[:, 0]

            return refine_strength(strengths, scores.errors[:, index], compute_errors, digit_count)

        best_strengths, best_errors = np.array(list(map(refine_target, range(target_count)))).T
        return TuningResult(strengths, scores, best_strengths, best_errors)


def _select_on_grid(
    strengths: Vector, scores: ValidationScores, rule: SelectionRule
) -> TuningResult:
    indices = select_strength_indices(strengths, scores, rule)
    best_errors = scores.errors[indices, np.arange(len(indices))]
    return TuningResult(strengths, scores, strengths[indices], best_errors)
