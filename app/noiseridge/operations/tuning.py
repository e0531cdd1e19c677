"""The tuning that `path` and `train` share.

A level is the value that a user sees: a sigma, a dropout rate or a lambda. A strength is the
multiplier of the unit penalty that has the same effect.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from noiseridge.core.data.design import Design
from noiseridge.core.data.reduction import MAX_MAGNITUDE
from noiseridge.core.data.scaling import ScaledFeatures
from noiseridge.core.noise import NOISE_KINDS, NoiseKind
from noiseridge.core.noise.penalty import PenaltyMatrix
from noiseridge.core.numerics.arrays import Mask, Vector
from noiseridge.core.training import Regularization
from noiseridge.core.validation.linear import LinearTuner, TuningResult
from noiseridge.core.validation.outliers import MIN_GAP_RATIO, find_outliers
from noiseridge.core.validation.sample import SampledDataset
from noiseridge.core.validation.search import DEFAULT_GRID_SIZE, SelectionRule
from noiseridge.operations.fold_planning import FoldPlan
from noiseridge.operations.schemas.noise import Noise, build_uncentered_noise_notes
from noiseridge.operations.schemas.per_feature import Variance
from noiseridge.operations.schemas.rows import load_training_mask
from noiseridge.refusals import InvalidInputError, Note, quote_text
from noiseridge.source import Source

TunableKind = Literal["additive", "multiplicative", "dropout", "ridge"]
LevelName = Literal["sigma", "rate", "lambda"]
Levels = Annotated[list[Variance], Field(min_length=1, max_length=10_000, fail_fast=True)]

_MAX_LISTED_OUTLIER_COUNT = 8
_EXCLUSIVE_MAX_LEVELS = {"rate": 1, "sigma": MAX_MAGNITUDE, "lambda": np.inf}


@dataclass(frozen=True)
class TuningParameter:
    """The hyperparameter that is tuned: the level of `noise_kind`, or ridge's lambda if it is None.

    `requested_levels` is None if the request uses the default grid.
    """

    noise_kind: type[NoiseKind] | None
    requested_levels: Vector | None

    @staticmethod
    def from_options(kind_name: TunableKind, levels: list[float] | None) -> TuningParameter:
        """Return the parameter that a request names, after checking the range of `levels`."""
        requested = None if levels is None else np.array(levels, float)
        parameter = TuningParameter(NOISE_KINDS.get(kind_name), requested)
        limit = _EXCLUSIVE_MAX_LEVELS[parameter.level_name]
        for index, level in enumerate(levels or ()):
            if level >= limit:
                message = f"A {parameter.level_name} must be less than {limit:g}, not {level:g}."
                raise InvalidInputError(
                    "invalid_request", message, f"/levels/{index}", options=("levels",)
                )
        return parameter

    @property
    def level_name(self) -> LevelName:
        return self.noise_kind.level_name if self.noise_kind else "lambda"

    @property
    def level_count(self) -> int:
        return DEFAULT_GRID_SIZE if self.requested_levels is None else len(self.requested_levels)

    @property
    def requested_strengths(self) -> Vector | None:
        if self.requested_levels is None or self.noise_kind is None:
            return self.requested_levels
        return self.noise_kind.to_strength(self.requested_levels)

    def to_levels(self, strengths: Vector) -> Vector:
        """Return the level of each of `strengths`.

        A requested level is looked up instead of computed, so that it has no rounding error.
        """
        requested_strengths = self.requested_strengths
        if requested_strengths is None or self.requested_levels is None:
            return self.noise_kind.to_level(strengths) if self.noise_kind else strengths
        order = np.argsort(requested_strengths)
        return self.requested_levels[order[np.searchsorted(requested_strengths[order], strengths)]]

    def compute_unit_penalty(self, scaled: ScaledFeatures) -> PenaltyMatrix:
        """Return the penalty at strength 1."""
        if self.noise_kind is None:
            return PenaltyMatrix.from_ridge(1, scaled.feature_count)
        return self.noise_kind.compute_unit_penalty(scaled)


def tune_linear_model(
    source: Source,
    plan: FoldPlan,
    design: Design,
    parameter: TuningParameter | None,
    fixed: Regularization,
    rule: SelectionRule,
    tuner_type: type[LinearTuner] = LinearTuner,
) -> tuple[LinearTuner, TuningResult, list[Note]]:
    """Cross-validate the levels of `parameter` under squared error, and select one per target.

    `fixed` is the same at every level. If `parameter` is None, it is scored as the only level.
    """
    if design.row_count < 2:
        raise InvalidInputError("too_few_rows", "Selecting a level needs at least two rows.")
    notes = list(plan.notes)
    if parameter is None:
        # A path needs a penalty to vary, so no penalty is represented as a ridge of strength 0.
        unit = replace(fixed, ridge=1.0) if fixed.is_unpenalized else fixed
        tuner = plan.build_tuner(
            source, design, unit.compute_penalty, Regularization().compute_penalty
        )
        result = tuner.select_strengths(np.array([float(unit is fixed)]), rule)
    else:
        tuner = plan.build_tuner(
            source, design, parameter.compute_unit_penalty, fixed.compute_penalty, tuner_type
        )
        result = tuner.select_strengths(parameter.requested_strengths, rule)
        if parameter.requested_levels is None and tuner.dataset:
            # The search needs a pass over the rows. Made beforehand, it would read a large file
            # once more for an outlier that it rarely has.
            is_scored, outlier_notes = mark_scored_rows(source, tuner.dataset, design, plan)
            if outlier_notes:
                tuner, notes = replace(tuner, is_scored=is_scored), notes + outlier_notes
                result = tuner.select_strengths(None, rule)
        if plan.method and not np.isfinite(result.best_errors).all():
            message = (
                "No level has a finite score, so the selected one is arbitrary. This occurs if one "
                "row has nearly all of the weight. Check `weights`, or set `penalty` in `train`."
            )
            notes.append(Note("levels_unscored", message, options=("weights", "penalty")))
        if parameter.requested_levels is not None:
            notes += build_boundary_notes(result.strengths, result.best_strengths)
        if kind := parameter.noise_kind:
            notes += build_uncentered_noise_notes(
                kind.from_strength(1, design.feature_count), design
            )
    if tuner.needs_recentering and not design.centered:
        message = (
            "The features were already centered and there is no intercept, so the other rows "
            "determine each left-out row. To prevent this leakage, every cross-validation fit "
            "centered its own training rows again."
        )
        notes.append(Note("centred_again", message))
    return tuner, result, notes


def check_fixed_noise(noise: Noise | None, kind_name: TunableKind | None, option: str) -> None:
    """Raise an error if a fixed `noise` is combined with a tuned one, named by `option`."""
    if noise and kind_name not in (None, "ridge"):
        message = (
            f'`{option}` is "{kind_name}", but `noise` already fixes the noise. '
            f'Remove `noise`, or set `{option}` to "ridge"'
        )
        raise InvalidInputError("invalid_request", message, options=(option, "noise"))


def build_boundary_notes(strengths: Vector, selected_strengths: Vector) -> list[Note]:
    """Return a note if any of `selected_strengths` is at an end of the grid `strengths`."""
    bounds = {"lowest": strengths.min(), "highest": strengths.max()}
    selected_bounds = [name for name, bound in bounds.items() if bound in selected_strengths]
    if bounds["lowest"] == bounds["highest"] or not selected_bounds:
        return []
    is_shared = (selected_strengths == selected_strengths[0]).all()
    subject = "The best level" if is_shared else "For some targets the best level"
    message = f"{subject} is the {' or the '.join(selected_bounds)} of those evaluated."
    return [Note("best_at_edge", message)]


def mark_scored_rows(
    source: Source, dataset: SampledDataset, scaled: ScaledFeatures, plan: FoldPlan
) -> tuple[Mask | None, list[Note]]:
    """Return the mask of the training rows without an outlier, and a note that names the others.

    The mask is None if all rows are to be scored. `dataset` must have been read once.
    """
    outliers = find_outliers(dataset, scaled)
    if outliers is None:
        return None, []
    is_scored = np.bincount(outliers.row_indices, minlength=dataset.row_count) == 0
    if plan.method == "forward" and dataset.group_count and plan.assignment:
        groups = dataset.collect_rows(lambda rows: np.asarray(rows.groups, int))
        if not plan.assignment.fold_indices[groups[is_scored]].any():
            return None, []  # Only the first fold would be left, which is never scored.
    row_numbers = np.flatnonzero(load_training_mask(dataset))[outliers.row_indices] + 1
    features, listed = source.columns.features, slice(_MAX_LISTED_OUTLIER_COUNT)
    examples = [
        f"{value:.10g} in row {number:,} of {quote_text(features[feature])}"
        for number, (_, feature, value) in zip(
            row_numbers[listed], zip(*outliers, strict=True), strict=False
        )
    ]
    if unlisted_count := len(row_numbers) - len(examples):
        examples.append(f"and {unlisted_count:,} more")
    message = (
        f"Some values are over {MIN_GAP_RATIO} times as far from their column's median as the "
        f"rest: {', '.join(examples)}. Their rows are fitted, but cross-validation does not score "
        "them. Correct any value that is a typing error or a missing-value code."
    )
    names = [features[index] for index in np.unique(outliers.feature_indices).tolist()]
    return is_scored, [Note("outliers_ignored", message, columns=names)]
