"""The options that control how an uploaded file is parsed and which columns are used."""

import codecs
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field

from noiseridge.operations.schemas.base import Integer, MissingValueMarkers, Names, RequestModel
from noiseridge.tables.read_options import MissingValuePolicy, ReadOptions

# These codecs are for domain names, mail and Python literals. Some take quadratic time.
_UNSUPPORTED_CODECS = {"idna", "punycode", "utf-7", "unicode-escape", "raw-unicode-escape"}


def _normalize_codec_name(name: str) -> str:
    """Return the canonical name of the text codec `name`, or raise ValueError if there is none."""
    with suppress(LookupError, ValueError):
        if (codec_name := codecs.lookup(name).name) not in _UNSUPPORTED_CODECS and "a".encode(name):
            return codec_name
    raise ValueError('This must name the encoding of a text file, such as "cp1250" or "shift_jis".')


class Holdout(RequestModel):
    """The rows to exclude from the fit and the scaling, and to use only for scoring."""

    column: str
    """The column that identifies the held-out rows."""
    value: str | float | bool
    """The value of that column in the held-out rows."""


class CellOptions(RequestModel):
    """The options for parsing the cells of a file or of records."""

    decimal: Literal[".", ","] | None = None
    """The decimal separator. It is required only if the numbers in the text are ambiguous."""
    missing_values: MissingValueMarkers | None = None
    """Additional numbers or strings that denote a missing value, such as -999."""
    not_missing: Names | None = None
    """Strings such as "NA" that are levels, not missing values, in a categorical column."""

    def to_file_read_options(self) -> ReadOptions:
        """Return the read options that are set by the fields of `FileOptions` in this request."""
        fields, names = vars(self), FileOptions.model_fields
        return ReadOptions(**{name: fields[name] for name in names if fields.get(name) is not None})


class FileOptions(CellOptions):
    """The options for parsing a file."""

    text_encoding: (
        Annotated[str, Field(max_length=40), AfterValidator(_normalize_codec_name)] | None
    ) = None
    """The Python codec of a text file, such as "cp1250". The default is UTF-8, or UTF-16 with a
    byte-order mark, or else Windows-1252."""
    sheet: str | None = None
    """The sheet of a workbook. The default is the first that has a table with the named columns."""
    header_row: Integer | None = Field(default=None, ge=0, le=10_000)
    """The line or row number of the header, starting at 1. With 0 there is no header, and the
    columns are named x1, x2, ... By default it is detected."""
    first_index: Integer | None = Field(default=None, ge=0, le=1)
    """The index of the first feature in an svmlight file. The default is 0 if the file contains
    that index, and otherwise 1. For `predict`, it is that of the model's training file."""


class ColumnOptions(FileOptions):
    fits_target: ClassVar[bool] = False

    target: str | Names | None = None
    """A column to exclude from the features, so that the options of a fit can be reused here."""
    features: Names | None = None
    """The feature columns, in order. The default is every column with no other role."""
    exclude: Names | None = None
    """The columns to exclude from the features."""
    categorical: Names | None = None
    """The columns to encode as indicators, even if they are numeric or have many levels."""
    weights: str | None = None
    """The column of row weights. See `weight_kind`."""
    groups: str | None = None
    """The column that identifies each row's group, such as a subject, school or year. `path` and
    `train` never split a group between cross-validation folds, and `correction` allows for
    dependence within a group."""
    holdout: Holdout | None = None
    """The rows to exclude from the fit and the scaling, and to use only for scoring."""
    missing: MissingValuePolicy = "error"
    """The handling of missing values. `error` rejects the file, and `drop` omits the row. `fill`
    imputes a number by its conditional mean given the row's other numbers, and `mean` by its
    column's mean. Both give a missing category a separate level."""

    def to_read_options(self) -> ReadOptions:
        """Return the read options. An operation without a target excludes the `target` columns."""
        target_names = [self.target] if isinstance(self.target, str) else self.target or []
        exclude = list(self.exclude or ())
        if not self.fits_target:
            exclude += target_names
        return replace(
            self.to_file_read_options(),
            targets=target_names if self.fits_target else (),
            needs_target=self.fits_target,
            features=self.features,
            exclude=exclude,
            categorical=self.categorical or (),
            weights=self.weights,
            groups=self.groups,
            holdout=(self.holdout.column, self.holdout.value) if self.holdout else None,
            missing=self.missing,
        )


class SingleTargetOptions(ColumnOptions):
    fits_target = True

    target: str | None = None
    """The target column. It is required, except for an svmlight file."""


class MultiTargetOptions(ColumnOptions):
    fits_target = True

    target: str | Annotated[Names, Field(min_length=1)] | None = None
    """The target column, or a list of them. It is required, except for an svmlight file."""
