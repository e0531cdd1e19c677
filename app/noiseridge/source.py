"""The input of an operation, in one form for arrays, files and stored summaries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from noiseridge.core.data.dataset import Dataset
from noiseridge.core.data.design import Design
from noiseridge.core.data.reduction import Reduction, check_range, reduce_dataset
from noiseridge.core.data.scaling import Scaling
from noiseridge.core.data.summary import Summary
from noiseridge.core.imputation.imputer import Imputer
from noiseridge.core.numerics.arrays import Indices, Mask
from noiseridge.limits import check_shape_limit
from noiseridge.refusals import InvalidInputError, Note

# This is not a `type` statement, because the request parser reads it with `typing.get_args`.
Encoding = Literal["one_hot", "reference"]
WeightKind = Literal["relative", "counts"]
DecimalSeparator = Literal[".", ","]

# From this magnitude on, different integers can have the same float64 value.
MIN_INEXACT_INTEGER = 2**53
# Below this, dense products are as fast as work on codes.
_MIN_CODED_FEATURE_COUNT = 64


@dataclass(frozen=True)
class Columns:
    """The column names of a dataset, and the encoding that converted its cells to numbers.

    Attributes:
        inputs: The columns from which the features are derived.
        categories: The levels of each categorical input.
        encoding: "one_hot" gives every level an indicator, and "reference" omits the first level.
        labels: The class labels. If set, the only target holds indices into them.
        groups: The group labels, in the order of the group indices.
        has_chronological_groups: Whether the order of `groups` is certainly that of time.
        fills: The mean of each numeric input, or None if nothing is imputed.
        imputer: The model of the numeric inputs whose conditional means replace `fills`.
        missing_values: The user's additional markers for a missing value.
        boolean_columns: The numeric inputs whose cells were all true or false.
        units: The currency or percent sign of each numeric input that had one.
        decimal: The decimal separator of the file, or None if no number needed one.
        first_index: The index of the first feature in a svmlight file, or None for other input.
        first_index_assumed: Whether `first_index` is 1 only because the file had no index 0.
        flagged_columns: The numeric inputs that also have an indicator of a missing value.
        features: The `inputs`, with each categorical one replaced by its indicators, and then the
            indicators of the `flagged_columns`.
    """

    inputs: Sequence[str]
    targets: Sequence[str] = ()
    categories: Mapping[str, Sequence[str]] = field(default_factory=dict)
    encoding: Encoding = "one_hot"
    labels: Sequence[str] | None = None
    groups: Sequence[str] = ()
    has_chronological_groups: bool = False
    fills: Mapping[str, float] | None = None
    imputer: Imputer | None = None
    missing_values: Sequence[str | float] = ()
    boolean_columns: Sequence[str] = ()
    units: Mapping[str, str] = field(default_factory=dict)
    decimal: DecimalSeparator | None = None
    first_index: int | None = None
    first_index_assumed: bool = False
    flagged_columns: Sequence[str] = ()
    features: Sequence[str] = field(init=False)

    def __post_init__(self) -> None:
        features = self.inputs
        if self.categories:
            features = [feature for name in self.inputs for feature in self.get_feature_names(name)]
        if self.flagged_columns:
            features = [*features, *(f"{name}=(missing)" for name in self.flagged_columns)]
        object.__setattr__(self, "features", features)

    @property
    def input_feature_count(self) -> int:
        """The number of features that a request and a response list."""
        return len(self.features) - len(self.flagged_columns)

    @property
    def has_many_levels(self) -> bool:
        """Whether the rows are much cheaper to process as codes than as dense indicators."""
        return len(self.features) >= max(2 * len(self.inputs), _MIN_CODED_FEATURE_COUNT)

    def get_feature_names(self, column: str) -> list[str]:
        """Return the names of the features that are derived from the input `column`."""
        if column not in self.categories:
            return [column]
        levels = self.categories[column]
        if self.encoding == "reference":
            levels = levels[1:]
        return [f"{column}={level}" for level in levels]

    def get_indicator_slices(self) -> dict[str, slice]:
        """Return, for each categorical input, the slice of `features` that holds its indicators."""
        if not self.categories:
            return {}
        slices, start = {}, 0
        for column in self.inputs:
            stop = start + len(self.get_feature_names(column))
            if column in self.categories:
                slices[column] = slice(start, stop)
            start = stop
        return slices

    def find_numeric_features(self) -> Mask:
        """Return the mask of the `features` that are not indicators of a category."""
        mask = np.ones(len(self.features), bool)
        for indicator_slice in self.get_indicator_slices().values():
            mask[indicator_slice] = False
        return mask

    def get_one_hot_slices(self) -> list[slice]:
        """Return the slices of `features` whose values sum to 1 in every row."""
        return list(self.get_indicator_slices().values()) if self.encoding == "one_hot" else []


@dataclass(frozen=True)
class Source:
    """The data of a request, as rows (`dataset`), as summaries (`reduction`), or as both.

    `dataset` is None if only summaries were sent; each summary is then a fold of `reduction`.
    Otherwise `reduction` is None until `ensure_reduction`, unless it was computed during reading.
    `imputed_columns` names the inputs in which a missing value was imputed. `weight_kind` is None
    unless it was declared, or `settle_weight_kind` inferred it.
    """

    columns: Columns
    dataset: Dataset | None
    held_out_row_count: int
    dropped_row_count: int = 0
    notes: Sequence[Note] = ()
    reduction: Reduction | None = None
    imputed_columns: Sequence[str] = ()
    has_weights: bool = False
    weight_kind: WeightKind | None = None

    @property
    def is_sparse(self) -> bool:
        return self.dataset is not None and self.dataset.is_sparse

    @property
    def folds(self) -> list[Summary]:
        return list(self.reduction.folds.values()) if self.reduction else []

    def ensure_reduction(self, fold_indices: Indices | None = None) -> Source:
        """Return a copy that has a `reduction`, split by `fold_indices` if they are given."""
        reduction = self.reduction
        if self.dataset is not None and (reduction is None or fold_indices is not None):
            check_shape_limit(self.dataset.row_count, self.dataset.feature_count)
            reduction = reduce_dataset(self.dataset, fold_indices)
        assert reduction is not None
        return replace(self, reduction=reduction)

    def build_design(self, scaling: Scaling, intercept: bool) -> Design:
        """Return the scaled regression problem of the training rows."""
        reduction = self.ensure_reduction().reduction
        assert reduction is not None
        for summary in filter(None, (reduction.training, reduction.held_out)):
            check_range(summary)
        return Design.from_summary(reduction.training, scaling, intercept, reduction.held_out)

    def require_dataset(
        self, task: str, hint: str = "Send the rows.", options: Sequence[str] = ()
    ) -> Dataset:
        """Return `dataset`, or raise an error that names `task` if only summaries were sent.

        `options` lists the request options that `task` and `hint` name.
        """
        if self.dataset is None:
            message = f"{task} needs the rows, which summaries do not contain. {hint}"
            raise InvalidInputError("needs_rows", message, "/data/summaries", options=options)
        return self.dataset


def make_no_rows_error() -> InvalidInputError:
    """Return the error for a dataset that has no training row."""
    return InvalidInputError(
        "no_rows",
        "No row is left to fit. A training row must be complete, not be held out, "
        "and have a weight above zero.",
    )
