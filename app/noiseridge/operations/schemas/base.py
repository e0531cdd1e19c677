"""The base classes and the fields that all requests and responses share."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from noiseridge.core.data.scaling import ScaledFeatures, Scaling
from noiseridge.operations.schemas.arrays import Numbers
from noiseridge.operations.schemas.methods import Presentable
from noiseridge.refusals import InvalidInputError, format_names, quote_text
from noiseridge.refusals import Note as CoreNote
from noiseridge.source import Encoding, Source, WeightKind

# This also accepts integral floats, such as 1e9.
Integer = Annotated[
    int, BeforeValidator(lambda n: int(n) if isinstance(n, float) and n % 1 == 0 else n)
]
Names = Annotated[list[str], Field(fail_fast=True)]
MissingValueMarkers = Annotated[list[str | float], Field(max_length=100, fail_fast=True)]


def make_optional_field(alias: str | None = None) -> Any:
    """Return a field that defaults to None and is not serialized when it is None."""
    return Field(None, alias=alias, exclude_if=lambda value: value is None)


class RequestModel(BaseModel):
    """The base class of request schemas. Values are not coerced, and unknown fields are errors."""

    model_config = ConfigDict(
        defer_build=True,  # A command uses only a few of the schemas that it imports.
        strict=True,
        extra="forbid",
        allow_inf_nan=False,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
    )


class ResponseModel(BaseModel):
    """The base class of response schemas, which can be built from any object's attributes."""

    model_config = ConfigDict(
        defer_build=True,
        from_attributes=True,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
    )


class VersionedModel(RequestModel):
    """The base class of the formats that users store."""

    version: Literal[1]
    """The version of this format."""

    @field_validator("version", mode="before")
    @classmethod
    def _validate_version(cls, version: object) -> object:
        latest = max(versions := get_args(cls.model_fields["version"].annotation))
        if version not in versions:
            raise ValueError(
                f"The format version is {quote_text(version)}, but the latest known is {latest}"
            )
        return version


class Options(RequestModel):
    intercept: bool = True
    """Whether to fit an intercept. It receives neither noise nor a penalty."""
    scaling: Scaling = "none"
    """The feature scaling, applied before the noise, the penalty and the SVD. `none` leaves the
    values unchanged, and `center` subtracts each mean. `standardize` also scales each feature to a
    mean square of 1, and `unit_norm` to a sum of squares of 1. `standardize_continuous` leaves a
    feature whose values are all 0 or 1 unchanged, and standardizes the others."""
    encoding: Encoding = "one_hot"
    """The encoding of categorical columns. `one_hot` creates an indicator for each level, so that
    the fit does not depend on the names of the levels. `reference` omits the first level, as R
    does."""
    weight_kind: WeightKind | None = None
    """What `weights` are. With `relative`, each row is one observation, and only the ratios matter.
    With `counts`, a row is that many observations, trials or units of exposure. This affects
    cross-validation, standard errors and the default alpha, and never a fit at a given `penalty`.
    The default is `counts` if the rows are the cells of a table, and otherwise `relative`."""

    @model_validator(mode="after")
    def _adopt_noise_scaling(self) -> Self:
        """Set `scaling` to that of the `noise` option, or reject the request if they differ."""
        noise: Any = getattr(self, "noise", None)
        steps = [noise, *getattr(noise, "steps", ())]
        scalings = {step.scaling for step in steps if getattr(step, "scaling", None)}
        if not scalings:
            return self
        if "scaling" in self.model_fields_set and self.scaling:
            scalings.add(self.scaling)
        if len(scalings) > 1:
            message = (
                f"The request and its `noise` have different values of `scaling`: "
                f"{format_names(sorted(scalings))}. The same level is a different noise under "
                "each. Remove `scaling` to adopt that of the noise"
            )
            raise InvalidInputError(
                "invalid_request", message, options=("scaling", "noise.scaling")
            )
        self.scaling = scalings.pop()
        return self

    def get_read_overrides(self) -> dict[str, Any]:
        """Return the fields of a file's `ReadOptions` that these options set."""
        return {}

    def can_reduce_while_reading(self) -> bool:
        """Return whether the rows should be reduced to one summary while they are read.

        That is so under squared error, unless cross-validation needs a summary of each fold.
        """
        fields = vars(self)
        if fields.get("family") not in (None, "gaussian"):
            return False
        if "cv" not in fields:
            return True
        has_groups = getattr(fields.get("data", self), "groups", None) is not None
        return not (has_groups or (fields["cv"] and fields["cv"].uses_folds))


class Note(ResponseModel):
    """A remark on how the request was processed, or on how to interpret the result."""

    code: str
    """A stable identifier of the kind of note."""
    message: str
    """The human-readable text of the note."""
    options: list[str]
    """The request options that the note refers to, such as `cv.method`."""
    columns: list[str]
    """The columns or features that the note concerns."""


class DatasetFacts(ResponseModel):
    """The data as it was fitted. A scaled feature is (x - center) / scale."""

    rows: int
    """The number of rows fitted: those that are complete, not held out, and of positive weight."""
    rows_dropped: int
    """The number of rows dropped because of missing values."""
    rows_held_out: int
    """The number of rows held out for `holdout_mse`."""
    feature_names: list[str]
    """The feature names, in the order of every per-feature list."""
    centers: Numbers
    """The value that scaling subtracted from each feature."""
    scales: Numbers
    """The value by which scaling divided each feature."""
    weight_kind: WeightKind | None
    """The kind of the weights, as declared or inferred. Null if it does not matter."""


class OperationResponse(Presentable, ResponseModel):
    dataset: DatasetFacts
    """The data as it was fitted."""
    notes: list[Note]
    """Remarks on the processing and the result."""


def build_common_fields(
    source: Source, scaled: ScaledFeatures, notes: Iterable[CoreNote] = ()
) -> dict[str, Any]:
    """Return the fields of `OperationResponse`, with the notes of `source` before `notes`."""
    feature_names = source.columns.features
    facts = DatasetFacts(
        rows=scaled.row_count,
        rows_dropped=source.dropped_row_count,
        rows_held_out=source.held_out_row_count,
        feature_names=list(feature_names),
        centers=scaled.centers,
        scales=scaled.scales,
        weight_kind=source.weight_kind,
    )
    all_notes = [*source.notes, *notes]
    if constant_indices := np.flatnonzero(~scaled.active).tolist():
        all_notes.append(_build_constant_note([feature_names[index] for index in constant_indices]))
    return {"dataset": facts, "notes": all_notes}


def _build_constant_note(names: list[str]) -> CoreNote:
    if len(names) == 1:
        message = f"Feature {quote_text(names[0])} is constant, so it is excluded from the fit."
    else:
        message = (
            f"{len(names):,} features are constant, so they are excluded from the fit: "
            f"{format_names(names)}."
        )
    return CoreNote("constant_feature", message, columns=names)


def to_option_name(pointer: str) -> str:
    """Return the dotted option name for a JSON pointer: "noise.sigma" for "/noise/sigma"."""
    return pointer.removeprefix("/").replace("/", ".")


def make_option_error(
    code: str, message: str, pointer: str, columns: Sequence[str] = ()
) -> InvalidInputError:
    """Return an error that the option at the JSON `pointer` both causes and can fix."""
    options = (to_option_name(pointer),)
    return InvalidInputError(code, message, pointer, options=options, columns=columns)
