"""Fitted generalized linear models, and their predictions."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from noiseridge.core.data.matrix import FeatureMatrix
from noiseridge.core.glm.families import Family
from noiseridge.core.numerics.arrays import CsrMatrix, Indices, Matrix, Vector

# A `type` statement would make pydantic add a named schema to the OpenAPI document.
MulticlassLink = Literal["softmax", "one_vs_rest"]


@dataclass(frozen=True)
class LinearModel:
    """One or more fits of a family, in the units of the data.

    Attributes:
        intercepts: The intercepts, with shape (fit_count,).
        coefficients: The coefficients, with shape (fit_count, feature_count).
        link: How the fits of more than two classes give probabilities, or None for any other
            model. With "one_vs_rest", each fit is the log odds of one class against the others.
    """

    family: Family
    intercepts: Vector
    coefficients: Matrix
    link: MulticlassLink | None = None

    def compute_predictors(self, x: Matrix | CsrMatrix | FeatureMatrix) -> Matrix:
        """Return the predictors of `x`, with shape (row_count, fit_count)."""
        predictors: Matrix = x @ self.coefficients.T + self.intercepts
        return predictors

    def compute_means(self, predictors: Matrix) -> Matrix:
        """Return the fitted means. One-vs-rest probabilities are normalized to sum to 1."""
        if self.link:
            return np.exp(self.compute_log_probabilities(predictors))
        return self.family.compute_mean(predictors)

    def compute_deviances(self, predictors: Matrix, y: Vector) -> Vector:
        """Return each row's deviance for one target `y`. With a `link`, it holds class indices."""
        if self.link is None:
            return self.family.compute_deviances(predictors[:, 0], y)
        log_probabilities = self.compute_log_probabilities(predictors)
        deviances: Vector = -2 * log_probabilities[np.arange(len(y)), y.astype(np.intp)]
        return deviances

    def compute_log_probabilities(self, predictors: Matrix) -> Matrix:
        """Return a classifier's log probabilities, with shape (row_count, class_count)."""
        if self.link is None:
            predictors = np.hstack([-predictors, predictors])
        # scipy.special has these functions, but its import would add a third to a command's time.
        logits = predictors if self.link == "softmax" else -np.logaddexp(0, -predictors)
        # In column-major order, numpy reduces over the classes several times faster.
        shifted: Matrix = np.array(logits, order="F")
        shifted -= shifted.max(axis=1, keepdims=True)
        shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True))
        return shifted

    def predict_classes(self, predictors: Matrix) -> Indices:
        """Return the index of each row's most probable class. A single fit is of 1 against 0."""
        if self.link:
            class_indices: Indices = np.argmax(predictors, axis=1)
            return class_indices
        return (predictors[:, 0] > 0).astype(int)
