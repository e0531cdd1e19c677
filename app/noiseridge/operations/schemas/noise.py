"""The `noise` field of a request, with one schema for each kind."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from noiseridge.core import noise as core
from noiseridge.core.data.reduction import MAX_MAGNITUDE
from noiseridge.core.data.scaling import ScaledFeatures, Scaling
from noiseridge.core.noise.penalty import PenaltyMatrix
from noiseridge.operations.schemas.arrays import NumberRows
from noiseridge.operations.schemas.base import (
    Names,
    RequestModel,
    make_option_error,
    make_optional_field,
    to_option_name,
)
from noiseridge.operations.schemas.per_feature import (
    PerFeature,
    PerFeatureValues,
    Sigma,
    align_samples,
    expand_per_feature,
    validate_covariance,
)
from noiseridge.refusals import InvalidInputError, Note, quote_text
from noiseridge.source import Columns

Rate = Annotated[float, Field(ge=0, lt=1)]

# A feature counts as centered if its mean is within this many standard deviations of zero.
_CENTERING_TOLERANCE = 0.05
# Noise of more standard deviations erases the features, so it was probably meant in other units.
_MAX_IMPLICITLY_SCALED_SIGMA = 3


class _ScaledNoise(RequestModel):
    """The base class of the kinds whose levels refer to the scaled features."""

    scaling: Scaling | None = make_optional_field()
    """The `scaling` that the levels refer to. A request without `scaling` adopts it, and a request
    with another is rejected. A noise in a response always has it."""


class AdditiveNoise(_ScaledNoise):
    """Each feature x becomes x + N(0, sigma²). Give `sigma` or `covariance`."""

    kind: Literal["additive"]
    """The kind of noise."""
    sigma: PerFeature[Sigma] | None = make_optional_field()
    """The standard deviation: one value for all features, a list with one for each, or an object by
    feature name, in which omitted features get no noise."""
    covariance: NumberRows | None = make_optional_field()
    """The covariance matrix of correlated errors."""
    units: Literal["scaled", "data"] | None = make_optional_field()
    """Whether `sigma` or `covariance` refers to the `scaled` features, which is the default, or to
    the `data` as sent. Unless `scaling` is set, `train` requires it for a `covariance`, for a
    `sigma` for each feature, and for a `sigma` above 3."""

    @model_validator(mode="after")
    def _validate_field_count(self) -> Self:
        if (self.sigma is None) == (self.covariance is None):
            message = "Give exactly one of `sigma` and `covariance`"
            raise InvalidInputError("invalid_request", message, options=("sigma", "covariance"))
        return self

    def to_core(self, columns: Columns, pointer: str = "/noise") -> core.Noise:
        if self.covariance is None:
            assert self.sigma is not None
            noise = core.Additive(expand_per_feature(self.sigma, columns, f"{pointer}/sigma"))
        else:
            matrix = validate_covariance(
                self.covariance, columns.input_feature_count, f"{pointer}/covariance"
            )
            matrix = np.pad(matrix, (0, len(columns.flagged_columns)))
            noise = core.Additive.from_covariance(PenaltyMatrix.from_matrix(matrix))
        return core.Empirical.from_additive(noise) if self.units == "data" else noise


class MultiplicativeNoise(_ScaledNoise):
    """Each scaled feature x becomes x times N(1, sigma²)."""

    kind: Literal["multiplicative"]
    """The kind of noise."""
    sigma: PerFeature[Sigma]
    """The standard deviation of the factor: one value for all features, a list with one for each,
    or an object by feature name, in which omitted features get no noise."""

    def to_core(self, columns: Columns, pointer: str = "/noise") -> core.Noise:
        return core.Multiplicative(expand_per_feature(self.sigma, columns, f"{pointer}/sigma"))


class DropoutNoise(_ScaledNoise):
    """Each scaled feature x becomes 0 with probability `rate`, and otherwise x / (1 - rate)."""

    kind: Literal["dropout"]
    """The kind of noise."""
    rate: PerFeature[Rate]
    """The dropout probability: one value for all features, a list with one for each, or an object
    by feature name, in which omitted features get no noise."""

    def to_core(self, columns: Columns, pointer: str = "/noise") -> core.Noise:
        return core.Dropout(expand_per_feature(self.rate, columns, f"{pointer}/rate"))


class EmpiricalNoise(RequestModel):
    """Additive normal noise with the covariance scale² D'D / m, where D holds m measured errors.
    D is not centered, so a constant offset counts."""

    kind: Literal["empirical"]
    """The kind of noise."""
    samples: NumberRows
    """One error vector in each row, such as the difference between two instruments on one specimen.
    The values are in the units of the data as sent, whatever the `scaling`."""
    feature_names: Names | None = make_optional_field()
    """The name of each column of `samples`. Every numeric feature must be named, omitted indicators
    get no noise, and other names are ignored. The default is all features in order."""
    scale: Sigma = 1
    """The factor by which the errors are multiplied."""

    def to_core(self, columns: Columns, pointer: str = "/noise") -> core.Noise:
        samples = align_samples(self.samples, self.feature_names, columns, pointer)
        is_in_range = np.abs(samples) <= MAX_MAGNITUDE / max(self.scale, 1)
        if not is_in_range.all():
            row_index, feature_index = np.argwhere(~is_in_range)[0].tolist()
            message = (
                f"Row {row_index + 1:,} of `samples` has {samples[row_index, feature_index]:g} for "
                f"{quote_text(columns.features[feature_index])}. Each value must be a number of "
                f"magnitude at most 1e60, also after multiplying by `scale` ({self.scale:g})."
            )
            options = [to_option_name(f"{pointer}/{name}") for name in ("samples", "scale")]
            raise InvalidInputError("out_of_range", message, f"{pointer}/samples", options=options)
        return core.Empirical.from_samples(samples * self.scale)


_Step = AdditiveNoise | MultiplicativeNoise | DropoutNoise | EmpiricalNoise
NoiseStep = Annotated[_Step, Field(discriminator="kind")]


class SequenceNoise(_ScaledNoise):
    """Noise steps applied in sequence, as in a pipeline. The penalty is not the sum of theirs."""

    kind: Literal["sequence"]
    """The kind of noise."""
    steps: list[NoiseStep] = Field(min_length=1, max_length=8)
    """The steps, in order of application. Only the last may have a `covariance` or `samples`."""

    @model_validator(mode="after")
    def _validate_covariance_position(self) -> Self:
        for step in self.steps[:-1]:
            if step.kind == "empirical" or getattr(step, "covariance", None) is not None:
                message = "Only the last of the `steps` may have a `covariance` or `samples`"
                raise InvalidInputError("invalid_request", message, options=("steps",))
        return self

    def to_core(self, columns: Columns, pointer: str = "/noise") -> core.Noise:
        steps = [
            step.to_core(columns, f"{pointer}/steps/{index}")
            for index, step in enumerate(self.steps)
        ]
        noise = core.NoiseSequence(steps) if len(steps) > 1 else steps[0]
        with np.errstate(all="ignore"):
            variance = noise.compute_variance()
        largest_terms = np.maximum(variance.constant.diagonal, variance.proportional)
        if not (largest_terms <= 2 * MAX_MAGNITUDE**2).all():
            message = (
                "The combined standard deviation of the `steps` exceeds 1e60. Reduce the noise."
            )
            options = (to_option_name(f"{pointer}/steps"),)
            raise InvalidInputError("out_of_range", message, pointer, options=options)
        return noise


Noise = Annotated[_Step | SequenceNoise, Field(discriminator="kind")]
KIND_NAMES = [*core.NOISE_KINDS, "empirical", "sequence"]


def build_noise_fields(
    kind: type[core.NoiseKind], levels: PerFeatureValues, scaling: Scaling
) -> Any:
    """Return the `noise` field of a request for this `kind` at these `levels` under `scaling`."""
    return {"kind": kind.kind, kind.level_name: levels, "scaling": scaling}


def check_declared_units(noise: Noise, pointer: str = "/noise") -> None:
    """Raise an error if an additive `noise` has no `units`, and may be in those of the data.

    Call it if the features are scaled although the request has no `scaling`.
    """
    if noise.kind == "sequence":
        for index, step in enumerate(noise.steps):
            check_declared_units(step, f"{pointer}/steps/{index}")
    if noise.kind != "additive" or noise.units:
        return
    if not (isinstance(noise.sigma, int | float) and noise.sigma <= _MAX_IMPLICITLY_SCALED_SIGMA):
        message = (
            "`train` standardizes the features, so the size of this additive noise is ambiguous. "
            'Set its `units` to "data" for the units of the data as sent, or to "scaled" for '
            "standard deviations."
        )
        raise make_option_error("ambiguous_units", message, f"{pointer}/units")


def build_uncentered_noise_notes(noise: core.Noise, scaled: ScaledFeatures) -> list[Note]:
    """Return a note if noise whose variance depends on the values acts on an uncentered feature."""
    # The note recommends a `scaling`, whose centering needs an intercept.
    if not scaled.intercept or scaled.scaling != "none":
        return []
    is_uncentered = np.abs(scaled.means) > _CENTERING_TOLERANCE * np.sqrt(scaled.variances)
    if not (is_uncentered & scaled.active & (noise.compute_variance().proportional > 0)).any():
        return []
    message = (
        "The noise multiplies uncentered features, so each feature's penalty grows with its "
        "mean. For noise on centered features, which is a different model, set `scaling`."
    )
    return [Note("uncentred_noise", message, options=("scaling",))]
