"""The defaults of `train` that depend on the data, resolved once for both engines."""

import numpy as np
from pydantic import ConfigDict

from noiseridge.core.data.dataset import Rows
from noiseridge.core.data.design import Design
from noiseridge.core.data.scaling import ScaledFeatures, Scaling
from noiseridge.core.training import Regularization
from noiseridge.core.validation.counts import is_proportion_or_rate
from noiseridge.operations.fold_planning import can_cross_validate
from noiseridge.operations.schemas.stored_model import FamilyName
from noiseridge.operations.train.schemas import TrainOptions
from noiseridge.operations.tuning import TuningParameter
from noiseridge.refusals import InvalidInputError, Note
from noiseridge.source import Source

# Below this mean, the default alpha of a non-integer target is its mean instead of 1.
_SMALL_MEAN_RATE = 0.1


class TrainSettings(TrainOptions):
    """The options after their defaults are resolved, with `notes` on the result.

    `parameter` stands for `tune` and `levels`, and is None if nothing is tuned.
    `can_equalize_magnitudes` is true if the features are unscaled by default and the request chose
    no regularization, so that the ridge penalty may differ by feature.
    """

    model_config = ConfigDict(defer_build=True)  # It is never validated.

    family: FamilyName
    scaling: Scaling
    parameter: TuningParameter | None
    can_equalize_magnitudes: bool
    notes: list[Note]


def resolve_family(source: Source, options: TrainOptions) -> FamilyName:
    """Return the requested family, or the one that suits the target of `source`."""
    has_classes = bool(source.columns.labels) or options.positive_label is not None
    return options.family or ("binomial" if has_classes else "gaussian")


def resolve_settings(source: Source, options: TrainOptions) -> TrainSettings:
    """Return `options` with the family, the scaling and the tuning that suit `source`."""
    family = resolve_family(source, options)
    scaling = _resolve_scaling(options, source.is_sparse)
    tune, notes = options.tune, []
    is_default = not (options.tune or options.noise or options.penalty)
    is_unscaled_by_default = options.scaling is None and scaling == "none"
    if is_default and can_cross_validate(source):
        # Unlike a ridge penalty, dropout does not depend on the units of the features. On dense
        # features, it does not improve on ridge enough to pay for its iterative fits.
        tune = "dropout" if family == "gaussian" or is_unscaled_by_default else "ridge"
    elif is_default:
        message = (
            "There are too few rows or groups to cross-validate, so the default `alpha` "
            "of 1 was used. Set `penalty` to choose another value."
        )
        notes.append(Note("not_tuned", message, options=("penalty",)))
    return TrainSettings.model_construct(
        **vars(options)
        | {
            "family": family,
            "scaling": scaling,
            "parameter": TuningParameter.from_options(tune, options.levels) if tune else None,
            "can_equalize_magnitudes": is_default and is_unscaled_by_default and bool(tune),
            "notes": notes,
        }
    )


def _resolve_scaling(options: TrainOptions, is_sparse: bool) -> Scaling:
    if not is_sparse:
        # Centered features without an intercept would force the mean linear predictor to be 0.
        # A given `tune`, `noise` or `penalty` refers to standardized features in either case.
        is_unscaled = not (options.intercept or options.tune or options.noise or options.penalty)
        return options.scaling or ("none" if is_unscaled else "standardize")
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
    if settings.penalty and isinstance(scaled, Design):
        ridge = float(settings.penalty.to_penalty(scaled, "/penalty").diagonal[0])
    elif settings.penalty:
        ridge = settings.penalty.compute_lambda(scaled.row_count, "/penalty")
    elif not (settings.parameter or (noise and settings.family == "gaussian")):
        ridge, notes = _compute_default_lambda(source, settings, scaled, rows)
    return Regularization(1.0, noise if is_effective else None, ridge), notes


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
