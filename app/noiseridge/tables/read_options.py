"""The options that say which columns of a table to read, and how."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from noiseridge.refusals import SuggestedOptions
from noiseridge.source import Encoding

# In a file, these texts mark a missing value in any column.
DEFAULT_MISSING_MARKERS = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>")


MissingValuePolicy = Literal["error", "drop", "fill", "mean"]


@dataclass(frozen=True)
class ReadOptions:
    """The column roles, by name, and the parsing options of one request.

    Most attributes are the upload options of the same name. These are the others.

    Attributes:
        holdout: The column, and the value in it, that mark the held-out rows.
        needs_target: Whether an empty `targets` is an error.
        needs_features: Whether it is an error that no column is a feature.
        labeled_target: Whether the target may hold class labels.
        has_classes: Whether the target is known to hold classes, even if they are numbers.
        is_training_model: Whether `fill` adds an indicator where a number's absence is informative.
        replicates: Lists of columns that measure one quantity. A row needs one value in each list.
        is_prediction: Whether a model fixes the column roles, and a row of empty cells is a row.
        expects_svmlight: Whether a file of new rows with one number on each line is svmlight.
        verbatim_labels: Whether strings are labels as they are, without the heuristics for files.
    """

    targets: Sequence[str] = ()
    features: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    categorical: Sequence[str] = ()
    weights: str | None = None
    groups: str | None = None
    holdout: tuple[str, str | float | bool] | None = None
    missing: MissingValuePolicy = "error"
    missing_values: Sequence[str | float] = ()
    not_missing: Sequence[str] = ()
    encoding: Encoding = "one_hot"
    decimal: str | None = None
    text_encoding: str | None = None
    sheet: str | None = None
    header_row: int | None = None
    first_index: int | None = None
    needs_target: bool = False
    needs_features: bool = True
    labeled_target: bool = False
    has_classes: bool = False
    is_training_model: bool = False
    replicates: Sequence[Sequence[str]] = ()
    is_prediction: bool = False
    expects_svmlight: bool = False
    verbatim_labels: bool = False

    @property
    def is_imputing(self) -> bool:
        return self.missing in ("fill", "mean")

    def get_column_names(self) -> list[str]:
        """Return every column name that the options mention."""
        others = filter(None, [self.weights, self.groups, self.holdout and self.holdout[0]])
        return [*self.targets, *others, *(self.features or ()), *self.exclude, *self.categorical]

    def suggest_columns(
        self, exclude: Sequence[str], categorical: Sequence[str] = ()
    ) -> SuggestedOptions | None:
        """Return the options with these names added, or None if a model fixes the column roles."""
        if self.is_prediction:
            return None
        added = {"exclude": exclude, "categorical": categorical}
        return {
            option: list(dict.fromkeys([*getattr(self, option), *names]))
            for option, names in added.items()
            if names
        }

    def get_missing_markers(self) -> list[str]:
        """Return the texts that mark a missing value in any column of a file."""
        defaults = [
            text for text in DEFAULT_MISSING_MARKERS if not text or text not in self.not_missing
        ]
        return [*defaults, *(str(marker).strip() for marker in self.missing_values)]
