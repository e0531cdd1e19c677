"""The search for the ridge lambda and the noise strength of an iterative fit.

A default grid is geometric. It starts with a range that usually contains the minimum, and extends
until the minimum is interior or the score stops changing.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from noiseridge.core.glm.families import BinomialFamily
from noiseridge.core.glm.problem import GlmProblem
from noiseridge.core.noise import Dropout, NoiseKind
from noiseridge.core.numerics.arrays import Vector
from noiseridge.core.training import Regularization, score_baseline
from noiseridge.core.validation.folds import ValidationScores
from noiseridge.core.validation.glm import CrossValidationScore, GlmCrossValidator
from noiseridge.core.validation.glm_grids import GeometricGrid, create_noise_grid, create_ridge_grid
from noiseridge.core.validation.search import SelectionRule, select_strength_indices

# Noise replaces a part of the ridge penalty. It is tried with the best noiseless lambda, and with
# this fraction of it. Neither is better on all data.
_REDUCED_RIDGE_FRACTION = 0.1
# Noise that multiplies the deviance by more than this outweighs the ridge penalty.
_MAX_RECOVERABLE_RATIO = 1.25
_MAX_EXTENSION_COUNT = 40
# A deviance above this multiple of the best one shows overfitting, so it is on no plateau.
_MAX_PLATEAU_RATIO = 1.1
# A grid does not extend past a level that changed the deviance by less than this fraction.
_MIN_RELATIVE_CHANGE = 1e-3
# From this many nonzeros in an average row, dropout makes a linear predictor nearly normal.
_MIN_APPROXIMATED_TERM_COUNT = 32


class Candidate(NamedTuple):
    """A regularization and its score, which may come from the normal approximation of dropout."""

    regularization: Regularization
    score: CrossValidationScore
    is_approximate: bool


type _CandidateScorer = Callable[[Sequence[float]], list[Candidate]]


def collect_scores(candidates: Sequence[Candidate]) -> ValidationScores:
    """Return the scores of `candidates`, with shape (candidate_count, 1)."""
    return ValidationScores(
        errors=np.array([[candidate.score.deviance] for candidate in candidates]),
        standard_errors=np.array([[candidate.score.standard_error] for candidate in candidates]),
    )


def collect_strengths(candidates: Sequence[Candidate]) -> Vector:
    return np.array([candidate.regularization.strength for candidate in candidates])


def select_candidate(candidates: Sequence[Candidate], rule: SelectionRule = "best") -> Candidate:
    """Return the one of `candidates` that `rule` selects."""
    (index,) = select_strength_indices(
        collect_strengths(candidates), collect_scores(candidates), rule
    )
    return candidates[int(index)]


@dataclass
class GlmTuner:
    """The searches for one target. `problem` has all of the rows that `validator` splits.

    A search returns a candidate for each of `strengths`, or for its default grid if that is None.
    """

    problem: GlmProblem
    validator: GlmCrossValidator
    rule: SelectionRule
    _scores: dict[tuple[float, float, bool, bool], CrossValidationScore] = field(
        default_factory=dict
    )

    def score_candidates(
        self, regularizations: Sequence[Regularization], is_approximate: bool = False
    ) -> list[Candidate]:
        """Return the candidate for each of `regularizations`. None is ever scored twice."""
        keys = [(r.strength, r.ridge, r.noise is None, is_approximate) for r in regularizations]
        by_key = dict(zip(keys, regularizations, strict=True))
        if new_keys := sorted(by_key.keys() - self._scores.keys(), reverse=True):
            scores = self.validator.score_path([by_key[key] for key in new_keys], is_approximate)
            self._scores.update(zip(new_keys, scores, strict=True))
        return [Candidate(by_key[key], self._scores[key], is_approximate) for key in keys]

    def search_levels(
        self, kind: type[NoiseKind] | None, fixed: Regularization, strengths: Sequence[float] | None
    ) -> list[Candidate]:
        """Return candidates that add noise of `kind` to `fixed`, or a lambda if `kind` is None."""

        def score_strengths(strengths: Sequence[float]) -> list[Candidate]:
            return self.score_candidates(self._build_path(kind, fixed, strengths))

        if strengths is not None:
            return score_strengths(strengths)
        if kind:
            return self._search_grid(score_strengths, create_noise_grid(self.problem, kind))
        grid = create_ridge_grid(self.problem, self.validator.class_count)
        return self._search_grid(score_strengths, grid)

    def search_noise_and_ridge(
        self, kind: type[NoiseKind], strengths: Sequence[float] | None, is_default_grid: bool
    ) -> list[Candidate]:
        """Return candidates with noise of `kind`, each with the best lambda that was tried.

        The default grid starts with the strength 0. It may be screened by the normal approximation
        of dropout, but the candidate that `rule` selects always has its exact score.
        """
        best = select_candidate(self.search_levels(None, Regularization(), None))
        noiseless = best._replace(regularization=replace(best.regularization, strength=0.0))
        term_count = self.problem.regressors.x.size / len(self.problem.y)
        is_approximate = (
            is_default_grid
            and kind is Dropout
            and isinstance(self.problem.family, BinomialFamily)
            and term_count >= _MIN_APPROXIMATED_TERM_COUNT
        )

        def score_path(strengths: Sequence[float], ridge_fraction: float) -> list[Candidate]:
            fixed = Regularization(ridge=ridge_fraction * noiseless.regularization.ridge)
            return self.score_candidates(self._build_path(kind, fixed, strengths), is_approximate)

        def score_strengths(strengths: Sequence[float]) -> list[Candidate]:
            positive = [strength for strength in strengths if strength]
            full_path = score_path(positive, 1)
            if is_default_grid:
                # A weaker ridge cannot help where the noise is too weak, or far too strong.
                max_deviance = _MAX_RECOVERABLE_RATIO * noiseless.score.deviance
                min_strength = select_candidate(full_path).regularization.strength
                positive = [
                    candidate.regularization.strength
                    for candidate in full_path
                    if candidate.regularization.strength >= min_strength
                    and not candidate.score.deviance > max_deviance
                ]
            by_strength = defaultdict(list, {0.0: [noiseless]})
            for candidate in score_path(positive, _REDUCED_RIDGE_FRACTION) + full_path:
                by_strength[candidate.regularization.strength].append(candidate)
            return [select_candidate(by_strength[strength]) for strength in strengths]

        if strengths is not None:
            candidates = score_strengths(strengths)
        else:
            grid = create_noise_grid(self.problem, kind)
            candidates = [noiseless, *self._search_grid(score_strengths, grid, noiseless)]
        while (selected := select_candidate(candidates, self.rule)).is_approximate:
            (exact,) = self.score_candidates([selected.regularization])
            candidates = [exact if candidate is selected else candidate for candidate in candidates]
        return candidates

    def _search_grid(
        self,
        score_strengths: _CandidateScorer,
        grid: GeometricGrid,
        noiseless: Candidate | None = None,
    ) -> list[Candidate]:
        """Return the candidates of `grid`, after extending it as far as their scores require.

        While the candidate `noiseless` is the best, the grid needs no weaker strength.
        """
        for _ in range(_MAX_EXTENSION_COUNT):
            candidates = score_strengths(grid.strengths)
            best = select_candidate([noiseless, *candidates] if noiseless else candidates)
            selected = select_candidate(candidates, self.rule)
            weakest, strongest = candidates[0], candidates[-1]
            may_be_on_plateau = (
                weakest.regularization.strength > grid.plateau_strength
                and weakest.score.deviance <= _MAX_PLATEAU_RATIO * best.score.deviance
            )
            if may_be_on_plateau or (
                best is weakest and self._has_score_changed(weakest, candidates[1])
            ):
                grid = grid.add_weaker_strength()
            elif selected is strongest and self._has_score_changed(strongest, candidates[-2]):
                grid = grid.add_stronger_strength()
            else:
                break
        return candidates

    def _has_score_changed(self, outer: Candidate, inner: Candidate) -> bool:
        scale = outer.score.deviance
        if self.validator.class_count:
            # The deviance of separable classes tends to zero by a constant factor for each level.
            scale = score_baseline(self.problem, is_classifier=True).deviance
        return abs(outer.score.deviance - inner.score.deviance) > _MIN_RELATIVE_CHANGE * scale

    def _build_path(
        self, kind: type[NoiseKind] | None, fixed: Regularization, strengths: Sequence[float]
    ) -> list[Regularization]:
        if kind is None:
            return [Regularization(fixed.noise, fixed.ridge + value, value) for value in strengths]
        shape = self.problem.scaled.feature_count
        return [
            Regularization(
                kind(np.broadcast_to(level, shape)) if value else None, fixed.ridge, value
            )
            for value, level in zip(strengths, kind.to_level(np.array(strengths)), strict=True)
        ]
