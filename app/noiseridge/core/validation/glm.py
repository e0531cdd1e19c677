"""Cross-validation by refitting each fold, for the models that have no closed form."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from noiseridge.core import training
from noiseridge.core.data.dataset import Rows
from noiseridge.core.data.scaling import ScalingRule
from noiseridge.core.glm.families import Family
from noiseridge.core.glm.problem import GlmProblem
from noiseridge.core.model import LinearModel
from noiseridge.core.numerics.arrays import Mask, Matrix, Vector
from noiseridge.core.numerics.parallel import map_in_parallel
from noiseridge.core.training import MeanScore, Regularization
from noiseridge.core.validation.extrapolation import Extrapolations, find_extrapolations
from noiseridge.core.validation.folds import FoldAssignment, ValidationScores
from noiseridge.core.validation.glm_path import PathFitter

_EMPTY_SCORE = MeanScore(0.0, 0.0)
_FAILED_SCORE = MeanScore(math.nan, math.nan)


class CrossValidationScore(NamedTuple):
    """The out-of-fold score of one regularization. It is NaN if a fit did not converge."""

    deviance: float
    standard_error: float
    accuracy: float | None


class RowSetPair[Value](NamedTuple):
    """A value for all validation rows, and one for those that are not ignored as extrapolations."""

    all_rows: Value
    typical_rows: Value


class _FoldScores(NamedTuple):
    """The scores of one fold, with shape (regularization_count,), and its total row weight.

    They cover the rows whose class occurs in the fold's training rows. The other rows have the
    total weight `unknown_weight`, and the same deviance under every model.
    """

    deviances: Vector
    accuracies: Vector
    weight: float
    unknown_weight: float
    unknown_deviance: float


class _WarmStart(NamedTuple):
    """The parameters of each fit of a fold's model, and its deviance on the typical rows."""

    deviance: float
    solutions: list[Matrix]


@dataclass(frozen=True)
class GlmCrossValidator:
    """The scores of models of `rows`, which have one target. `class_count` is 0 if it is numeric.

    A fold's best model so far is its warm start in the next call, since a search continues near
    the minimum. There is one with noise and one without, whose shapes can differ. If they do
    not, the first approximate fit starts from the best noiseless one.

    Unless `may_ignore_extrapolations` is true, all rows count as typical.
    """

    rows: Rows
    family: Family
    class_count: int
    scaling: ScalingRule
    intercept: bool
    folds: FoldAssignment
    may_ignore_extrapolations: bool
    _warm_starts: dict[tuple[int, bool], _WarmStart] = field(default_factory=dict)
    _fold_extrapolations: dict[int, tuple[Mask, Extrapolations]] = field(default_factory=dict)

    @property
    def extrapolations(self) -> Extrapolations:
        """The total over the folds, which is known once a path has been scored."""
        return Extrapolations.from_parts(part for _, part in self._fold_extrapolations.values())

    def score_path(
        self, path: Sequence[Regularization], is_approximate: bool = False
    ) -> list[RowSetPair[CrossValidationScore]]:
        """Return the scores of each regularization in `path`, which descends in strength.

        With `is_approximate`, the fits treat each noisy linear predictor as normal.
        """
        fold_scores = list(
            map_in_parallel(
                lambda fold_index: self._score_fold(fold_index, path, is_approximate),
                self.folds.scored_folds,
            )
        )
        scores = typical_scores = self._average_folds([pair.all_rows for pair in fold_scores])
        typical_folds = [pair.typical_rows for pair in fold_scores]
        has_typical_rows = any(fold.weight for fold in typical_folds)
        if has_typical_rows and self.extrapolations.can_be_ignored(len(self.rows)):
            typical_scores = self._average_folds(typical_folds)
        return list(map(RowSetPair, scores, typical_scores, strict=True))

    def _average_folds(self, fold_scores: Sequence[_FoldScores]) -> list[CrossValidationScore]:
        deviances, accuracies, weights, unknown_weights, unknown_deviances = map(
            np.array, zip(*fold_scores, strict=True)
        )
        total_weight = weights.sum() + unknown_weights.sum()
        mean_deviances = (weights @ deviances + unknown_weights @ unknown_deviances) / total_weight
        mean_accuracies = weights @ accuracies / total_weight
        # Unknown classes add the same amount at every level, so they are no noise in a comparison.
        known = ValidationScores.from_folds(deviances[weights > 0], weights[weights > 0])
        return [
            CrossValidationScore(deviance, standard_error, accuracy if self.class_count else None)
            for deviance, standard_error, accuracy in zip(
                mean_deviances, known.standard_errors, mean_accuracies, strict=True
            )
        ]

    def _score_fold(
        self, fold_index: int, path: Sequence[Regularization], is_approximate: bool
    ) -> RowSetPair[_FoldScores]:
        problem, validation_rows, unknown_weight = self._split_rows(fold_index)
        typical_rows = self._select_typical_rows(fold_index, problem, validation_rows)
        row_sets = RowSetPair(validation_rows, typical_rows)
        if not len(validation_rows):
            pairs = [RowSetPair(_EMPTY_SCORE, _EMPTY_SCORE)] * len(path)
        elif problem.family.has_single_outcome(problem.y):
            model = _fit_single_outcome(problem, validation_rows.target)
            pairs = [self._score_model(model, problem, row_sets)] * len(path)
        else:
            pairs = []
            for _, segment in groupby(path, lambda regularization: regularization.noise is None):
                pairs += self._score_segment(
                    fold_index, problem, row_sets, list(segment), is_approximate
                )

        def collect_fold_scores(rows: Rows, scores: Sequence[MeanScore]) -> _FoldScores:
            return _FoldScores(
                deviances=np.array([score.deviance for score in scores]),
                accuracies=np.array([score.accuracy or 0 for score in scores]),
                weight=_sum_weights(rows),
                unknown_weight=unknown_weight,
                unknown_deviance=training.compute_unknown_class_deviance(len(problem.y)),
            )

        return RowSetPair(
            collect_fold_scores(validation_rows, [pair.all_rows for pair in pairs]),
            collect_fold_scores(typical_rows, [pair.typical_rows for pair in pairs]),
        )

    def _select_typical_rows(self, fold_index: int, problem: GlmProblem, rows: Rows) -> Rows:
        """Return a fold's validation `rows` without extrapolations, or `rows` if it has none."""
        if not self.may_ignore_extrapolations:
            return rows
        if fold_index not in self._fold_extrapolations:
            self._fold_extrapolations[fold_index] = find_extrapolations(problem.scaled, rows.x)
        is_extrapolation, _ = self._fold_extrapolations[fold_index]
        return rows[np.flatnonzero(~is_extrapolation)] if is_extrapolation.any() else rows

    def _split_rows(self, fold_index: int) -> tuple[GlmProblem, Rows, float]:
        """Return a fold's training problem, its validation rows, and the weight of those omitted.

        A row is omitted if no training row has its class. The other classes are renumbered.
        """
        rows, folds = self.rows, self.folds
        row_folds = folds.fold_indices if rows.groups is None else folds.fold_indices[rows.groups]
        is_training = row_folds < fold_index if folds.forward else row_folds != fold_index
        is_known = np.ones(len(rows), bool)
        if self.class_count:
            known_classes = np.unique(rows.target[is_training])
            is_known = np.isin(rows.target, known_classes)
            rows = replace(rows, y=np.searchsorted(known_classes, rows.y).astype(float))
        training_rows, validation_rows, unknown_rows = (
            rows[np.flatnonzero(mask)]
            for mask in (
                is_training,
                (row_folds == fold_index) & is_known,
                (row_folds == fold_index) & ~is_known,
            )
        )
        problem = GlmProblem.from_rows(training_rows, self.family, self.scaling, self.intercept)
        return problem, validation_rows, _sum_weights(unknown_rows)

    def _score_segment(
        self,
        fold_index: int,
        problem: GlmProblem,
        row_sets: RowSetPair[Rows],
        path: Sequence[Regularization],
        is_approximate: bool,
    ) -> list[RowSetPair[MeanScore]]:
        """Return one fold's scores along a `path` that has noise everywhere or nowhere."""
        link = training.choose_link(self.class_count, path[0].noise)
        key = fold_index, path[0].noise is None
        warm_start = initial = self._warm_starts.get(key)
        if initial is None and link is None and is_approximate:
            # A noiseless fit can have huge coefficients, at which the exact loss would be slow.
            initial = self._warm_starts.get((fold_index, True))
        fitters = [
            PathFitter(
                problem,
                link,
                fit_index,
                row_sets.all_rows,
                is_approximate,
                start=initial.solutions[fit_index] if initial else None,
            )
            for fit_index in range(training.count_fits(problem, link))
        ]
        scores = []
        for regularization in path:
            results = [fitter.fit_next(regularization) for fitter in fitters]
            solutions = [solution for solution in results if solution is not None]
            if len(solutions) < len(results):
                scores.append(RowSetPair(_FAILED_SCORE, _FAILED_SCORE))
                continue
            model = training.build_model(problem, link, solutions)
            scores.append(self._score_model(model, problem, row_sets))
            deviance = scores[-1].typical_rows.deviance
            if warm_start is None or deviance < warm_start.deviance:
                warm_start = self._warm_starts[key] = _WarmStart(deviance, solutions)
        return scores

    def _score_model(
        self, model: LinearModel, problem: GlmProblem, row_sets: RowSetPair[Rows]
    ) -> RowSetPair[MeanScore]:
        def score_rows(rows: Rows) -> MeanScore:
            if not len(rows):
                return _EMPTY_SCORE
            return training.score_model(model, rows, self.class_count > 0, len(problem.y))

        all_rows, typical_rows = row_sets
        score = score_rows(all_rows)
        return RowSetPair(score, score if typical_rows is all_rows else score_rows(typical_rows))


def _sum_weights(rows: Rows) -> float:
    return float(len(rows) if rows.weights is None else rows.weights.sum())


def _fit_single_outcome(problem: GlmProblem, validation_y: Vector) -> LinearModel:
    """Return an intercept-only model for training rows that all have the same outcome.

    A pseudocount keeps the intercept finite. For rates, one event is the smallest positive value
    in `validation_y`.
    """
    outcome, positive_y = float(problem.y[0]), validation_y[validation_y > 0]
    event_size = float(positive_y.min()) if len(positive_y) and outcome == 0 else 1
    smoothed_mean = abs(outcome - event_size * training.PSEUDOCOUNT / (len(problem.y) + 1))
    parameters = np.zeros(1 + len(problem.regressors.center))
    parameters[0] = problem.family.apply_link(smoothed_mean)
    return training.build_model(problem, None, [parameters])
