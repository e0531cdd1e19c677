"""The defaults of `train` that depend on the data, resolved once for both kinds of fit."""

from dataclasses import dataclass, replace

from noiseridge.core.data.scaling import Scaling
from noiseridge.operations.fold_planning import can_cross_validate
from noiseridge.operations.schemas.noise import Noise
from noiseridge.operations.schemas.penalty import RidgeStrength
from noiseridge.operations.schemas.stored_model import FamilyName
from noiseridge.operations.schemas.validation import Cv
from noiseridge.operations.train.schemas import TrainOptions
from noiseridge.operations.tuning import TunableKind
from noiseridge.refusals import InvalidInputError, Note
from noiseridge.source import Source


@dataclass(frozen=True)
class TrainSettings:
    """The fields of `TrainOptions` after their defaults are resolved, with `notes` on the result.

    `tune` is None only if nothing is tuned. If `noise` is set, `tune` is None or "ridge".
    `can_equalize_magnitudes` is true if the features are unscaled by default and the request chose
    no regularization, so that the ridge penalty may differ by feature.
    """

    family: FamilyName
    scaling: Scaling
    intercept: bool
    tune: TunableKind | None
    levels: list[float] | None
    cv: Cv | None
    noise: Noise | None
    penalty: RidgeStrength | None
    positive_label: str | None
    can_equalize_magnitudes: bool = False
    notes: tuple[Note, ...] = ()


def resolve_settings(source: Source, options: TrainOptions) -> TrainSettings:
    """Return `options` with the family, the scaling and the tuning that suit `source`."""
    has_classes = bool(source.columns.labels) or options.positive_label is not None
    settings = TrainSettings(
        family=options.family or ("binomial" if has_classes else "gaussian"),
        scaling=_resolve_scaling(options, source.is_sparse),
        intercept=options.intercept,
        tune=options.tune,
        levels=options.levels,
        cv=options.cv,
        noise=options.noise,
        penalty=options.penalty,
        positive_label=options.positive_label,
    )
    if options.tune or options.noise or options.penalty:
        return settings
    if not can_cross_validate(source):
        return _apply_default_penalty(source, settings)
    if options.scaling is None and settings.scaling == "none":
        # Unlike a ridge penalty, dropout does not depend on the units of the features.
        return replace(settings, tune="dropout", can_equalize_magnitudes=True)
    # On dense features, dropout does not improve on ridge enough to pay for its iterative fits.
    is_dense_glm = settings.family != "gaussian" and not source.is_sparse
    return replace(settings, tune="ridge" if is_dense_glm else "dropout")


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


def _apply_default_penalty(source: Source, settings: TrainSettings) -> TrainSettings:
    """Return `settings` with an alpha of 1, which counts the weights, in place of tuning."""
    message = (
        "There are too few distinct rows or groups to cross-validate, so the default `alpha` of 1 "
        "was used. Set `penalty` to choose another value."
    )
    penalty = None  # For the other families, this alpha is the default of the iterative fit.
    if settings.family == "gaussian":
        strength = 1 / _count_observations(source)
        penalty = RidgeStrength.model_validate({"lambda": strength})
    note = Note("not_tuned", message, options=("penalty",))
    return replace(settings, penalty=penalty, notes=(note,))


def _count_observations(source: Source) -> float:
    """Return the number of training rows, or the sum of their weights if that is larger."""
    if source.dataset and source.dataset.sparse_block:
        rows = source.dataset.sparse_block.training
        return max(len(rows), 0 if rows.weights is None else float(rows.weights.sum()))
    summary = source.build_design("none", intercept=True).summary
    return max(summary.row_count, summary.total_weight)
