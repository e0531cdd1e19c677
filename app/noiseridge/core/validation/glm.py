"""Cross-validation by refitting each fold, for the models that have no closed form."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from noiseridge.core import training
from noiseridge.core.data.dataset import Rows
from noiseridge.core.data.matrix import FeatureMatrix
from noiseridge.core.data.scaling import ScalingRule
from noiseridge.core.glm.families import Family
from noiseridge.core.glm.problem import GlmProblem
from noiseridge.core.model import LinearModel
from noiseridge.core.numerics.arrays import Indices, Mask, Matrix, Vector
from noiseridge.core.numerics.parallel import map_in_parallel
from noiseridge.core.training import MeanScore, Regularization
from noiseridge.core.validation.folds import FoldAssignment, ValidationScores
from noiseridge.core.validation.glm_path import PathFitter
from noiseridge.core.validation.out_of_fold import OutOfFold

_FAILED_SCORE = MeanScore(math.nan, math.nan)

# This maps a fold's scored rows to their predicted means, with a column for each class if any.
type _FoldPredictor = Callable[[FeatureMatrix], Matrix]


class CrossValidationScore(NamedTuple):
    """The out-of-fold score of one regularization. It is NaN if a fit did not converge.

    `predictors` has an entry for each scored fold, which is None if nothing was kept of its fit.
    """

    deviance: float
    standard_error: float
    accuracy: float | None
    predictors: Sequence[_FoldPredictor | None]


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
    predictors: list[_FoldPredictor | None]


class _WarmStart(NamedTuple):
    """The parameters of each fit of a fold's model, and its validation deviance."""

    deviance: float
    solutions: list[Matrix]


@dataclass(frozen=True)
class GlmCrossValidator:
    """The scores of models of `rows`, which have one target. `class_count` is 0 if it is numeric.

    A fold's best model so far is its warm start in the next call, since a search continues near
    the minimum. There is one with noise and one without, whose shapes can differ. If they do
    not, the first approximate fit starts from the best noiseless one.

    All rows are fitted. `is_scored` marks those that are scored, by their `indices`, unless it is
    None. `predict_out_of_fold` needs `keeps_predictors`.
    """

    rows: Rows
    family: Family
    class_count: int
    scaling: ScalingRule
    intercept: bool
    folds: FoldAssignment
    is_scored: Mask | None
    keeps_predictors: bool
    _warm_starts: dict[tuple[int, bool], _WarmStart] = field(default_factory=dict)

    def score_path(
        self, path: Sequence[Regularization], is_approximate: bool = False
    ) -> list[CrossValidationScore]:
        """Return the scores of each regularization in `path`, which descends in strength.

        With `is_approximate`, the fits treat each noisy linear predictor as normal.
        """
        fold_scores = map_in_parallel(
            lambda fold_index: self._score_fold(fold_index, path, is_approximate),
            self._fold_masks,
        )
        *columns, predictors = zip(*fold_scores, strict=True)
        deviances, accuracies, weights, unknown_weights, unknown_deviances = map(np.array, columns)
        total_weight = weights.sum() + unknown_weights.sum()
        mean_deviances = (weights @ deviances + unknown_weights @ unknown_deviances) / total_weight
        mean_accuracies = weights @ accuracies / total_weight
        # Unknown classes add the same amount at every level, so they are no noise in a comparison.
        known = ValidationScores.from_folds(deviances[weights > 0], weights[weights > 0])
        scores = (
            mean_deviances,
            known.standard_errors,
            mean_accuracies,
            zip(*predictors, strict=True),
        )
        return [
            CrossValidationScore(deviance, error, accuracy if self.class_count else None, folds)
            for deviance, error, accuracy, folds in zip(*scores, strict=True)
        ]

    def predict_out_of_fold(self, score: CrossValidationScore) -> OutOfFold | None:
        """Return the predictions of the fits that gave `score`, or None if none were kept."""
        chunks = []
        for mask, predict_means in zip(self._fold_masks.values(), score.predictors, strict=True):
            if predict_means is None:
                return None
            rows = self.rows[np.flatnonzero(mask)]
            means, observed = predict_means(rows.x), rows.y
            if self.class_count:
                fitted = np.arange(self.class_count)[int(self.class_count == 2) :]
                means, observed = means[:, fitted], (rows.y == fitted).astype(float)
            chunks.append(OutOfFold(rows.get_indices(), means, observed, rows.get_weights()))
        return OutOfFold.from_chunks(chunks)

    @cached_property
    def _row_folds(self) -> Indices:
        groups, fold_indices = self.rows.groups, self.folds.fold_indices
        return fold_indices if groups is None else fold_indices[groups]

    @cached_property
    def _fold_masks(self) -> dict[int, Mask]:
        """The scored rows of each fold that has any."""
        is_scored = True if self.is_scored is None else self.is_scored[self.rows.indices]
        masks = ((fold, (self._row_folds == fold) & is_scored) for fold in self.folds.scored_folds)
        return {fold: mask for fold, mask in masks if mask.any()}

    def _score_fold(
        self, fold_index: int, path: Sequence[Regularization], is_approximate: bool
    ) -> _FoldScores:
        """Return one fold's scores. The classes of its training rows are renumbered from 0."""
        rows, row_folds = self.rows, self._row_folds
        is_training = row_folds < fold_index if self.folds.forward else row_folds != fold_index
        known_classes = (
            np.unique(rows.target[is_training]).astype(int) if self.class_count else None
        )
        is_known = np.ones(len(rows), bool)
        if known_classes is not None:
            is_known = np.isin(rows.target, known_classes)
            rows = replace(rows, y=np.searchsorted(known_classes, rows.y).astype(float))
        problem = GlmProblem.from_rows(
            rows[np.flatnonzero(is_training)], self.family, self.scaling, self.intercept
        )
        scored = rows[indices := np.flatnonzero(self._fold_masks[fold_index])]
        is_known = is_known[indices]
        validation = scored if is_known.all() else scored[np.flatnonzero(is_known)]

        def evaluate_model(model: LinearModel | None) -> tuple[MeanScore, _FoldPredictor | None]:
            if model is None:
                return _FAILED_SCORE, None
            score, predictor = MeanScore(0.0), None
            if len(validation):
                score = training.score_model(
                    model, validation, self.class_count > 0, len(problem.y)
                )
            if self.keeps_predictors:
                predictor = _make_predictor(model, scored.x, known_classes, self.class_count)
            return score, predictor

        if problem.family.has_single_outcome(problem.y):
            results = [evaluate_model(_fit_single_outcome(problem, validation.target))] * len(path)
        else:
            # The deviance of these rows tells the solver when to stop.
            results, monitored = [], validation or rows[np.flatnonzero(is_training)]
            for _, segment in groupby(path, lambda regularization: regularization.noise is None):
                results += self._score_segment(
                    fold_index, problem, monitored, list(segment), is_approximate, evaluate_model
                )
        return _FoldScores(
            deviances=np.array([score.deviance for score, _ in results]),
            accuracies=np.array([score.accuracy or 0 for score, _ in results]),
            weight=float(validation.get_weights().sum()),
            unknown_weight=float(scored.get_weights()[~is_known].sum()),
            unknown_deviance=training.compute_unknown_class_deviance(len(problem.y)),
            predictors=[predictor for _, predictor in results],
        )

    def _score_segment[Extra](
        self,
        fold_index: int,
        problem: GlmProblem,
        validation: Rows,
        path: Sequence[Regularization],
        is_approximate: bool,
        evaluate_model: Callable[[LinearModel | None], tuple[MeanScore, Extra]],
    ) -> Iterator[tuple[MeanScore, Extra]]:
        """Yield one fold's evaluations along a `path` that has noise everywhere or nowhere."""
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
                validation,
                is_approximate,
                start=initial.solutions[fit_index] if initial else None,
            )
            for fit_index in range(training.count_fits(problem, link))
        ]
        for regularization in path:
            results = [fitter.fit_next(regularization) for fitter in fitters]
            solutions = [solution for solution in results if solution is not None]
            is_converged = len(solutions) == len(results)
            model = training.build_model(problem, link, solutions) if is_converged else None
            score, extra = evaluate_model(model)
            if model and (warm_start is None or score.deviance < warm_start.deviance):
                warm_start = self._warm_starts[key] = _WarmStart(score.deviance, solutions)
            yield score, extra


def _make_predictor(
    model: LinearModel, scored_x: FeatureMatrix, known_classes: Indices | None, class_count: int
) -> _FoldPredictor:
    """Return a predictor that keeps `model` or its means for `scored_x`, whichever is smaller."""

    def predict_means(x: FeatureMatrix) -> Matrix:
        predictors = model.compute_predictors(x)
        if known_classes is None:
            with np.errstate(over="ignore"):
                return model.compute_means(predictors)
        log_probabilities = model.compute_log_probabilities(predictors)
        means = np.zeros((len(predictors), class_count))
        means[:, known_classes] = np.exp(log_probabilities[:, : len(known_classes)])
        return means

    if scored_x.shape[1] <= scored_x.shape[0]:
        return predict_means
    means = predict_means(scored_x)
    return lambda _: means


def _fit_single_outcome(problem: GlmProblem, validation_y: Vector) -> LinearModel:
    """Return an intercept-only model for training rows that all have the same outcome.

    A pseudocount keeps the intercept finite. For rates, one event is the smallest positive value
    in `validation_y`.
    """
    outcome, positive_y = float(problem.y[0]), validation_y[validation_y > 0]
    event_size = float(positive_y.min()) if len(positive_y) and outcome == 0 else 1
    smoothed_mean = abs(outcome - event_size * training.PSEUDOCOUNT / (len(problem.y) + 1))
    parameters = np.zeros(1 + len(problem.regressors.center))
    parameters[0] = problem.family.compute_null_predictor(np.array([smoothed_mean]), np.ones(1))
    return training.build_model(problem, None, [parameters])
