"""The defaults of `train` that depend on the data, resolved once for both engines."""

from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import ConfigDict

from noiseridge.core.data.dataset import Rows
from noiseridge.core.data.design import Design
from noiseridge.core.data.scaling import ScaledFeatures, Scaling
from noiseridge.core.training import Regularization
from noiseridge.core.validation.counts import is_proportion_or_rate
from noiseridge.limits import check_response_limit
from noiseridge.operations.fold_planning import can_cross_validate
from noiseridge.operations.memory import check_request_limits
from noiseridge.operations.schemas.noise import EmpiricalNoise, Noise, check_declared_units
from noiseridge.operations.schemas.stored_model import FamilyName
from noiseridge.operations.schemas.validation import Cv
from noiseridge.operations.train.schemas import TrainOptions
from noiseridge.operations.tuning import TuningParameter
from noiseridge.operations.weight_kinds import settle_weight_kind
from noiseridge.refusals import InvalidInputError, Note
from noiseridge.source import Source

# Below this mean, the default alpha of a non-integer target is its mean instead of 1.
_SMALL_MEAN_RATE = 0.1


class TrainSettings(TrainOptions):
    """The options after their defaults are resolved.

    `tune` is None only if nothing is tuned. `is_automatic` is true if the request left the
    regularization to cross-validation. `has_default_alpha` is true if nothing else sets the ridge.
    """

    model_config = ConfigDict(defer_build=True)  # It is never validated.

    family: FamilyName
    scaling: Scaling
    is_automatic: bool
    has_default_alpha: bool
    can_equalize_magnitudes: bool


def resolve_settings(source: Source, options: TrainOptions) -> tuple[Source, TrainSettings]:
    """Return `options` with the defaults that suit `source`, and `source` with its weight kind."""
    family = options.family or ("binomial" if _has_classes(source, options) else "gaussian")
    scaling = _resolve_scaling(options, source.is_sparse)
    if options.noise and options.scaling is None and scaling != "none":
        check_declared_units(options.noise)
    is_unscaled_by_default = options.scaling is None and scaling == "none"
    # Measured errors span few directions, and leave the fit unpenalized in all the others.
    needs_tuning = not (options.tune or options.penalty) and (
        options.noise is None or get_empirical_step(options.noise) is not None
    )
    tune, is_automatic = options.tune, needs_tuning and can_cross_validate(source)
    if is_automatic:
        # Unlike a ridge penalty, dropout does not depend on the units of the features. On dense
        # features, it does not improve on ridge enough to pay for its iterative fits.
        prefers_dropout = not options.noise and (family == "gaussian" or is_unscaled_by_default)
        tune = "dropout" if prefers_dropout else "ridge"
    elif needs_tuning:
        message = (
            "There are too few rows or groups to cross-validate, so the default `alpha` "
            "of 1 was used. Set `penalty` to choose another value."
        )
        note = Note("not_tuned", message, options=("penalty",))
        source = replace(source, notes=[*source.notes, note])
    has_default_alpha = not (tune or options.penalty) and (needs_tuning or family != "gaussian")
    cv = options.cv
    if options.include_out_of_fold:
        dataset = source.require_dataset("`include_out_of_fold`", options=("include_out_of_fold",))
        column_count = len(source.columns.labels or ()) + dataset.target_count
        hint = "Remove `include_out_of_fold`."
        check_response_limit(
            2 * dataset.row_count * column_count, hint, options=("include_out_of_fold",)
        )
        cv = cv or Cv()
    if tune or cv or has_default_alpha:
        source = settle_weight_kind(source, family, is_cross_validated=bool(tune or cv))
    resolved = {
        "family": family,
        "scaling": scaling,
        "tune": tune,
        "cv": cv,
        "is_automatic": is_automatic,
        "has_default_alpha": has_default_alpha,
        "can_equalize_magnitudes": is_automatic and is_unscaled_by_default and not options.noise,
    }
    fields: dict[str, Any] = vars(options) | resolved
    check_request_limits("train", fields, source)  # The defaults can raise the estimate.
    return source, TrainSettings.model_construct(**fields)


def resolve_parameter(settings: TrainSettings, scaled: ScaledFeatures) -> TuningParameter | None:
    """Return what is tuned for the `scaled` features, or None if nothing is."""
    tune, levels = settings.tune, settings.levels
    # Dropout would penalize a rare level as little as standardizing its indicator does.
    has_indicators = scaled.scaling != "none" and (scaled.active & ~scaled.is_centered).any()
    if settings.is_automatic and has_indicators:
        tune = "ridge"
    # An iterative fit tunes a noise together with the ridge, so no noise is a candidate too.
    is_tuned_with_ridge = tune != "ridge" and not (settings.penalty or isinstance(scaled, Design))
    if is_tuned_with_ridge and levels and 0 not in levels:
        levels = [*levels, 0.0]
    return TuningParameter.from_options(tune, levels) if tune else None


def get_empirical_step(noise: Noise) -> EmpiricalNoise | None:
    """Return `noise`, or the last step of a sequence, if that is empirical."""
    step = noise.steps[-1] if noise.kind == "sequence" else noise
    return step if step.kind == "empirical" else None


def _has_classes(source: Source, options: TrainOptions) -> bool:
    """Return whether the target has labels, or every target has both 0 and 1, and no other value.

    Summaries support only squared error, so their targets are always numbers.
    """
    if source.columns.labels or options.positive_label is not None:
        return True
    if source.dataset is None:
        return False
    positive_counts = np.zeros(source.dataset.target_count)
    # The first block usually has another number, and the others are then never read.
    for load_block in source.dataset.iter_loaders():
        block = load_block()
        if any(((rows.y != 0) & (rows.y != 1)).any() for rows in (block.training, block.held_out)):
            return False
        positive_counts += block.training.y.sum(axis=0)
    return bool((positive_counts % source.dataset.row_count).all())


def _resolve_scaling(options: TrainOptions, is_sparse: bool) -> Scaling:
    if not is_sparse:
        # Centered features would give a model without an intercept an offset.
        return options.scaling or ("standardize_continuous" if options.intercept else "none")
    if options.scaling not in (None, "none"):
        message = (
            f'`scaling` is "{options.scaling}", but centering would make the sparse data dense. '
            "Remove `scaling`, also from any `noise`."
        )
        raise InvalidInputError("invalid_request", message, "/scaling", options=("scaling",))
    return "none"


def resolve_regularization(
    source: Source, settings: TrainSettings, scaled: ScaledFeatures, rows: Rows | None = None
) -> tuple[Regularization, list[Note]]:
    """Return the noise and the ridge that are not tuned, and a note if the default was rescaled.

    An iterative fit passes its training `rows`. Otherwise `scaled` is a Design.
    """
    noise = settings.noise.to_core(source.columns) if settings.noise else None
    is_effective = noise and noise.compute_penalty(scaled).diagonal.any()
    ridge, notes = 0.0, list[Note]()
    if settings.penalty:
        ridge = settings.penalty.compute_lambda(scaled, "/penalty")
    elif settings.has_default_alpha:
        ridge, notes = _compute_default_lambda(source, settings, scaled, rows)
    return Regularization(noise if is_effective else None, ridge), notes


def _compute_default_lambda(
    source: Source, settings: TrainSettings, scaled: ScaledFeatures, rows: Rows | None
) -> tuple[float, list[Note]]:
    """Return the lambda of the default alpha, and a note if that is not 1."""
    row_count, family = scaled.row_count, settings.family
    has_means = rows is not None and is_proportion_or_rate(rows.y, family)
    # If the weights count observations, trials or exposure, alpha is relative to their sum.
    is_counted = source.weight_kind == "counts" or (has_means and not settings.weight_kind)
    total_weight = scaled.summary.total_weight if isinstance(scaled, Design) else 0
    if rows is not None and rows.weights is not None:
        total_weight = float(rows.weights.sum())
    default_lambda = 1 / max(row_count, is_counted * total_weight)
    if rows is None or not has_means:
        return default_lambda, []
    # A rate has the units of its exposure. For a tiny rate, an alpha of 1 would dominate the loss.
    min_mean = float(np.average(rows.y, axis=0, weights=rows.weights).min())
    if family == "binomial":
        min_mean = min(min_mean, 1 - min_mean)
    if min_mean >= _SMALL_MEAN_RATE or min_mean / row_count >= default_lambda:
        return default_lambda, []
    message = (
        f"The target is a small rate or proportion, so the default alpha is {min_mean:.3g}, not 1."
    )
    return min_mean / row_count, [Note("penalty_rescaled", message)]
