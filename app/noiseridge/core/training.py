"""The fits that make up the model of one target, and that model's scores on other rows.

A classifier's target holds class indices, with -1 for a class that no training row has. More than
two classes get one softmax fit if there is no noise, and otherwise a one-vs-rest fit each.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from noiseridge.core.data.dataset import Rows
from noiseridge.core.data.scaling import ScaledFeatures
from noiseridge.core.glm import fits
from noiseridge.core.glm.problem import GlmProblem, SoftmaxProblem
from noiseridge.core.model import LinearModel, MulticlassLink
from noiseridge.core.noise import Noise
from noiseridge.core.noise.penalty import PenaltyMatrix
from noiseridge.core.numerics.arrays import Matrix
from noiseridge.core.numerics.parallel import map_in_parallel

# An outcome that no training row has is scored as if it had occurred this often in one more row.
PSEUDOCOUNT = 0.5


@dataclass(frozen=True)
class Regularization:
    """The noise and the ridge lambda of one model. `strength` is that of whichever is tuned."""

    noise: Noise | None = None
    ridge: float = 0.0
    strength: float = 1.0

    @property
    def is_unpenalized(self) -> bool:
        return not self.ridge and self.noise is None

    def compute_penalty(self, scaled: ScaledFeatures) -> PenaltyMatrix:
        """Return the penalty that is equivalent to both under squared error."""
        if self.noise is None:
            return PenaltyMatrix.from_ridge(self.ridge, scaled.feature_count)
        return self.noise.compute_penalty(scaled).add_diagonal(self.ridge)


class MeanScore(NamedTuple):
    """Weighted means over some rows. `accuracy` is None unless the target has classes, and
    `auc` unless it has two."""

    deviance: float
    accuracy: float | None = None
    auc: float | None = None


def choose_link(class_count: int, noise: Noise | None) -> MulticlassLink | None:
    """Return the link of a model under `noise`. `class_count` is 0 for a numeric target."""
    if class_count <= 2:
        return None
    return "softmax" if noise is None else "one_vs_rest"


def count_fits(problem: GlmProblem, link: MulticlassLink | None) -> int:
    """Return the number of separate minimizations that a model with `link` consists of."""
    return int(problem.y.max()) + 1 if link == "one_vs_rest" else 1


def select_fit(problem: GlmProblem, link: MulticlassLink | None, fit_index: int) -> GlmProblem:
    """Return the problem of one of those minimizations."""
    if link == "softmax":
        return SoftmaxProblem(problem.family, problem.regressors, problem.targets)
    if link == "one_vs_rest":
        return replace(problem, targets=(problem.targets == fit_index).astype(float))
    return problem


def build_model(
    problem: GlmProblem, link: MulticlassLink | None, solutions: Sequence[Matrix]
) -> LinearModel:
    """Return the model, in the units of the data, whose fits have the parameters `solutions`."""
    intercepts, coefficients = problem.to_data_units(np.column_stack(solutions))
    return LinearModel(problem.family, intercepts, np.ascontiguousarray(coefficients.T), link)


def fit_model(
    problem: GlmProblem,
    class_count: int,
    regularization: Regularization,
) -> LinearModel | None:
    """Return the exact model of the only target of `problem`, or None if a fit diverges."""
    noise, ridge = regularization.noise, regularization.ridge
    link = choose_link(class_count, noise)
    # A feature that separates one class from the others makes a softmax fit diverge too.
    binary_link: MulticlassLink | None = "one_vs_rest" if link else None
    if not ridge and any(
        fits.find_divergent_features(select_fit(problem, binary_link, index), noise, ridge).any()
        for index in range(count_fits(problem, binary_link))
    ):
        return None

    results = list(
        map_in_parallel(
            lambda index: fits.fit_exact(select_fit(problem, link, index), noise, ridge),
            range(count_fits(problem, link)),
        )
    )
    if not all(result.converged for result in results):
        return None
    return build_model(problem, link, [result.parameters for result in results])


def score_model(
    model: LinearModel, rows: Rows, is_classifier: bool, training_row_count: int
) -> MeanScore:
    """Return the score of the predictions of `model` for the unscaled `rows`."""
    predictors = model.compute_predictors(rows.x)
    deviances = model.compute_deviances(predictors, rows.target)
    accuracy = None
    if is_classifier:
        # The model gives an unknown class the probability 0, whose deviance would be infinite.
        deviances[rows.target < 0] = compute_unknown_class_deviance(training_row_count)
        accuracy = np.average(
            model.predict_classes(predictors) == rows.target, weights=rows.weights
        )
    return MeanScore(float(np.average(deviances, weights=rows.weights)), accuracy)


def compute_unknown_class_deviance(training_row_count: int) -> float:
    """Return the deviance of a row whose class none of the training rows has."""
    return float(-2 * np.log(PSEUDOCOUNT / (training_row_count + 1)))


def score_baseline(problem: GlmProblem, is_classifier: bool) -> MeanScore:
    """Return the score of the intercept-only model on the training rows of `problem`."""
    family, weights, y = problem.family, problem.regressors.weights, problem.y
    if is_classifier:
        proportions = np.bincount(y.astype(np.intp), weights)
        deviance = -2 * proportions @ np.log(proportions)
        auc = 0.5 if len(proportions) == 2 else None
        return MeanScore(float(deviance), float(proportions.max()), auc)
    predictors = np.full(len(y), family.compute_null_predictor(y, weights))
    return MeanScore(float(weights @ family.compute_deviances(predictors, y)), None)
