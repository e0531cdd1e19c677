"""Warm-started fits along a regularization path, as accurate as their validation scores need."""

import math
from collections import deque
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from noiseridge.core import training
from noiseridge.core.data.dataset import Rows
from noiseridge.core.glm.fits import find_null_space
from noiseridge.core.glm.objectives import make_exact_objective, make_normal_objective
from noiseridge.core.glm.problem import GlmProblem
from noiseridge.core.glm.solver import HessianState, minimize_objective
from noiseridge.core.glm.tolerances import (
    LOOSE_DOUBLE_TOLERANCE,
    LOOSE_SINGLE_TOLERANCE,
    NEWTON_TOLERANCE,
    SCREENING_TOLERANCE,
    STRICT_TOLERANCE,
    SolverTolerance,
)
from noiseridge.core.model import MulticlassLink
from noiseridge.core.numerics.arrays import Matrix
from noiseridge.core.training import Regularization

# At or below this null curvature, the loss is too small for single precision.
_MIN_SINGLE_PRECISION_CURVATURE = 1e-3


class _PathFit(NamedTuple):
    """A converged fit on the regularization path."""

    strength: float
    parameters: Matrix


@dataclass
class PathFitter:
    """One fit of a model, repeated at descending strengths.

    Attributes:
        problem: The training rows. With `link` and `fit_index`, they determine the fit.
        validation_rows: The unscaled rows whose deviance decides when a fit is accurate enough.
        is_approximate: Whether each noisy linear predictor is treated as normal.
        start: The initial parameters of the first fit, or None for the null model.
    """

    problem: GlmProblem
    link: MulticlassLink | None
    fit_index: int
    validation_rows: Rows
    is_approximate: bool
    start: Matrix | None
    _recent_fits: deque[_PathFit] = field(default_factory=lambda: deque(maxlen=2))
    _has_failed: bool = False
    _hessian_state: HessianState | None = None

    def fit_next(self, regularization: Regularization) -> Matrix | None:
        """Return the parameters under `regularization`, or None if the fit does not converge."""
        problem = training.select_fit(self.problem, self.link, self.fit_index)
        noise, ridge = regularization.noise, regularization.ridge
        active_noise = noise.select_active_features(problem.scaled) if noise else None
        null_space = find_null_space(problem, noise, ridge)

        # An outlier row can make the warm start useless, so the second attempt does not use it.
        for tolerance, start in (
            (
                self._choose_tolerance(problem, regularization),
                self._choose_warm_start(problem, regularization),
            ),
            (STRICT_TOLERANCE, problem.get_null_parameters()),
        ):
            if self.is_approximate and active_noise:
                objective = make_normal_objective(problem, active_noise, tolerance)
            else:
                objective = make_exact_objective(problem, active_noise, tolerance)
            is_score_stable = partial(self._is_score_stable, tolerance)
            reused = self._hessian_state if ridge and noise is None else None
            result = minimize_objective(
                problem, objective, start, tolerance, ridge, null_space, is_score_stable, reused
            )
            self._hessian_state = result.hessian_state
            if result.converged:
                self._recent_fits.append(_PathFit(regularization.strength, result.parameters))
                return result.parameters
            self._has_failed = True
        return None

    def _choose_tolerance(
        self, problem: GlmProblem, regularization: Regularization
    ) -> SolverTolerance:
        if self._has_failed or problem.null_curvature <= _MIN_SINGLE_PRECISION_CURVATURE:
            return LOOSE_DOUBLE_TOLERANCE
        if regularization.noise is None and regularization.ridge:
            return NEWTON_TOLERANCE
        return SCREENING_TOLERANCE if self.is_approximate else LOOSE_SINGLE_TOLERANCE

    def _choose_warm_start(self, problem: GlmProblem, regularization: Regularization) -> Matrix:
        if regularization.is_unpenalized:
            # If the minimizer is not unique, the start selects one. The final fit starts here too.
            return problem.get_null_parameters()
        if self._recent_fits:
            return self._extrapolate_parameters(regularization.strength)
        return problem.get_null_parameters() if self.start is None else self.start

    def _extrapolate_parameters(self, strength: float) -> Matrix:
        """Return a warm start for `strength`, by linear extrapolation in log strength.

        The extrapolation is limited to the distance between the two most recent fits.
        """
        previous, last = self._recent_fits[0], self._recent_fits[-1]
        if previous is last or strength == 0:
            return last.parameters
        next_interval = math.log(last.strength) - math.log(strength)
        last_interval = math.log(previous.strength) - math.log(last.strength)
        fraction = next_interval / last_interval if next_interval < last_interval else 1
        return last.parameters + (last.parameters - previous.parameters) * fraction

    def _is_score_stable(self, tolerance: SolverTolerance, before: Matrix, after: Matrix) -> bool:
        rows, link = self.validation_rows, self.link
        if link == "one_vs_rest":
            rows, link = replace(rows, y=(rows.y == self.fit_index).astype(float)), None

        def compute_deviance(parameters: Matrix) -> float:
            model = training.build_model(self.problem, link, [parameters])
            return training.score_model(
                model, rows, is_classifier=False, training_row_count=len(self.problem.y)
            ).deviance

        return math.isclose(
            compute_deviance(before), compute_deviance(after), rel_tol=tolerance.score_change
        )
