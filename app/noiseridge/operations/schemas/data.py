"""The `data` field of a JSON request, which holds rows or summaries of rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field
lazy from scipy import sparse

from noiseridge.core.data.dataset import Dataset, Rows, compute_split_masks
from noiseridge.core.data.matrix import FeatureMatrix
from noiseridge.core.data.reduction import is_invalid_weight
from noiseridge.core.data.split_matrix import to_feature_matrix
from noiseridge.core.numerics.arrays import CsrMatrix, Indices, Mask
from noiseridge.limits import check_sparse_feature_limit
from noiseridge.operations.schemas.arrays import (
    Booleans,
    GroupLabels,
    Integers,
    NumberRows,
    Numbers,
    Outcomes,
    OutcomesOrRows,
)
from noiseridge.operations.schemas.base import Integer, Names, RequestModel
from noiseridge.operations.schemas.stored_summary import StoredSummary, merge_stored_summaries
from noiseridge.refusals import InvalidInputError, quote_text
from noiseridge.source import Columns, Encoding, Source, make_no_rows_error
from noiseridge.tables.columns.categories import normalize_label, sort_levels
from noiseridge.tables.columns.group_order import sort_groups
from noiseridge.tables.formats.svmlight import find_duplicate_entry
from noiseridge.tables.header import generate_column_names


class SparseMatrix(RequestModel):
    """A feature matrix in compressed sparse row (CSR) format, as in scipy. Indices start at 0."""

    columns: Integer = Field(ge=1, le=2**31 - 1)
    """The number of features."""
    indptr: Integers
    """Row i consists of the stored entries from indptr[i] up to, but excluding, indptr[i + 1]."""
    indices: Integers
    """The feature index of each stored entry."""
    values: Numbers
    """The value of each stored entry."""

    def to_csr_array(self) -> sparse.csr_array:
        """Validate the fields, and return the matrix that they describe."""
        check_sparse_feature_limit(self.columns)
        self._validate_structure()
        index_type = np.int32 if len(self.indices) < 2**31 else np.int64
        indices, indptr = self.indices.astype(index_type), self.indptr.astype(index_type)
        elements: Any = self.values.copy(), indices, indptr
        x: CsrMatrix = sparse.csr_array(elements, (len(indptr) - 1, self.columns))
        if (entry_index := find_duplicate_entry(x)) is not None:
            row_index = np.searchsorted(self.indptr, entry_index, side="right") - 1
            message = f"Row {row_index} contains the index {x.indices[entry_index]} twice."
            raise make_data_error("sparse/indices", message)
        return x

    def _validate_structure(self) -> None:
        indptr, indices, entry_count = self.indptr, self.indices, len(self.indices)
        if len(self.values) != entry_count:
            message = (
                f"`values` has length {len(self.values):,}, but `indices` has {entry_count:,}."
            )
            raise make_data_error("sparse/values", message)
        if len(indptr) < 2:
            message = "`indptr` must have one entry more than the row count, and at least 2."
            raise make_data_error("sparse/indptr", message)
        is_invalid = (np.diff(indptr, prepend=0) < 0) | (indptr % 1 != 0)
        is_invalid[[0, -1]] |= indptr[[0, -1]] != [0, entry_count]
        message = f"`indptr` must be nondecreasing integers from 0 to {entry_count:,}."
        reject_invalid_elements(is_invalid, "sparse/indptr", message)
        is_invalid = (indices < 0) | (indices >= self.columns) | (indices % 1 != 0)
        message = f"Each of `indices` must be an integer from 0 to {self.columns - 1:,}."
        reject_invalid_elements(is_invalid, "sparse/indices", message)


class FeatureData(RequestModel):
    """A feature matrix, given as either `x` or `sparse`."""

    x: NumberRows | None = None
    """The feature matrix, as a list of rows."""
    sparse: SparseMatrix | None = None
    """A sparse alternative to `x`. `train` and `predict` never convert it to a dense matrix."""
    feature_names: Names | None = None
    """One name for each feature. The default is x1, x2, ..."""

    def to_matrix(self) -> Any:
        """Return the features as a dense or a CSR array."""
        if (self.x is None) == (self.sparse is None):
            raise make_data_error("x", "Send the rows as exactly one of `x` and `sparse`.")
        return self.sparse.to_csr_array() if self.sparse else self.x

    def reject_other_fields(self, field: str, reason: str) -> None:
        """Raise an error if any field but `field` is set, with "`field` `reason`" as the cause."""
        for name, value in vars(self).items():
            if value is not None and name != field:
                raise make_data_error(name, f"`{field}` {reason}. Remove `{name}`.")

    def resolve_feature_names(self, feature_count: int) -> list[str]:
        """Return the validated `feature_names`, or the default names."""
        names = self.feature_names
        if names is None:
            return generate_column_names(feature_count)
        if len(names) != feature_count:
            message = (
                f"`feature_names` has length {len(names):,}, "
                f"but the feature count is {feature_count:,}."
            )
            raise make_data_error("feature_names", message)
        if len(set(names)) < feature_count:
            duplicate = Counter(names).most_common(1)[0][0]
            message = f"Two features are named {quote_text(duplicate)}. Rename one."
            raise make_data_error("feature_names", message, columns=(duplicate,))
        return names


class Data(FeatureData):
    """Either rows, as `x` or `sparse` with `y`, or `summaries` of rows."""

    y: Numbers | None = None
    """The target, with one value for each row. `svd` does not require it."""
    weights: Numbers | None = None
    """One weight for each row. Rows of weight 0 are excluded. See `weight_kind`."""
    groups: GroupLabels | None = None
    """A number or a string for each row that identifies its group. `path` and `train` never split a
    group between cross-validation folds, and `correction` allows for dependence within a group."""
    holdout: Booleans | None = None
    """True for each row that is excluded from the fit and the scaling, and used only for
    scoring."""
    summaries: list[StoredSummary] | None = Field(None, min_length=1, fail_fast=True)
    """The `summary` fields of earlier responses, to be merged. They replace all other fields."""

    def to_source(self, needs_target: bool, encoding: Encoding, has_classes: bool) -> Source:
        """Validate the fields, and return the rows or the merged summaries.

        With `has_classes`, integers in `y` that float64 would round are labels, not numbers.
        """
        if self.summaries is not None:
            self.reject_other_fields("summaries", "replace the rows")
            return merge_stored_summaries(self.summaries, encoding)
        x = self.to_matrix()
        y = self.y
        if y is None and needs_target:
            raise make_data_error("y", "Send the target as `y`, with one value for each row.")
        if y is not None and len(y) and isinstance(y[0], int) and not has_classes:
            y = y.astype(float)
        return self.build_source(
            to_feature_matrix(x), y, Columns(self.resolve_feature_names(x.shape[1]))
        )

    def build_source(self, x: FeatureMatrix, y: np.ndarray | None, columns: Columns) -> Source:
        """Return the rows `x` and `y`, with the `weights`, `groups` and `holdout` of this data."""
        row_count = x.shape[0]
        self._validate_lengths(row_count)
        is_training, is_held_out = self._compute_split_masks(row_count)
        rows = Rows(x, np.zeros((row_count, 1)), self.weights)
        if y is not None and y.dtype.kind == "f":
            rows = replace(rows, y=y.reshape(row_count, -1))
            if y.ndim > 1:
                columns = replace(columns, targets=[f"y{index + 1}" for index in range(y.shape[1])])
        elif y is not None:
            classes = _LabelArray.from_values(y)
            labels = sort_levels(classes.collect_labels(is_training | is_held_out))
            rows = replace(rows, y=classes.encode_rows(labels)[:, None].astype(float))
            columns = replace(columns, labels=labels)
        if self.groups is not None:
            groups = _LabelArray.from_values(self.groups)
            labels, is_chronological = sort_groups(groups.collect_labels(is_training))
            rows = replace(rows, groups=groups.encode_rows(labels))
            columns = replace(columns, groups=labels, has_chronological_groups=is_chronological)
        dataset, has_weights = Dataset.from_arrays(rows, self.holdout), self.weights is not None
        return Source(columns, dataset, int(is_held_out.sum()), has_weights=has_weights)

    def _validate_lengths(self, row_count: int) -> None:
        for name in ("y", "weights", "groups", "holdout"):
            if (values := getattr(self, name)) is not None and len(values) != row_count:
                message = (
                    f"`{name}` has length {len(values):,}, but the row count is {row_count:,}."
                )
                raise make_data_error(name, message)

    def _compute_split_masks(self, row_count: int) -> tuple[Mask, Mask]:
        """Validate `weights` and `holdout`, and return the training and the held-out mask."""
        if self.weights is not None:
            message = "A weight must be 0, or from 1e-60 to 1e60."
            reject_invalid_elements(is_invalid_weight(self.weights), "weights", message)
            if not self.weights.any():
                raise make_data_error("weights", "All `weights` are zero, so no row can be fitted.")
        if self.holdout is not None and self.holdout.all():
            raise make_data_error("holdout", "Every row is held out, so no row can be fitted.")
        is_complete = np.ones(row_count, bool)
        is_training, is_held_out = compute_split_masks(is_complete, self.weights, self.holdout)
        if not is_training.any():
            raise make_no_rows_error()
        return is_training, is_held_out


class LabelledData(Data):
    """Rows whose target may consist of class labels."""

    y: Outcomes | None = None
    """One value for each row: numbers or, for `binomial`, also booleans or text labels."""


class TrainingData(Data):
    """Rows with one or more targets."""

    y: OutcomesOrRows | None = None
    """One value for each row: numbers or, for `binomial`, also booleans or text labels. For
    multiple targets, give a list of numbers for each row."""


class _LabelArray(NamedTuple):
    """The distinct `labels` of an array, and each row's index into them."""

    labels: list[str]
    indices: Indices

    @classmethod
    def from_values(cls, values: np.ndarray) -> _LabelArray:
        distinct_values, indices = np.unique(values, return_inverse=True)
        return cls(list(map(normalize_label, distinct_values.tolist())), indices)

    def collect_labels(self, row_mask: Mask) -> list[str]:
        """Return the distinct labels of the rows in `row_mask`."""
        return [self.labels[index] for index in np.unique(self.indices[row_mask])]

    def encode_rows(self, ordered_labels: list[str]) -> Indices:
        """Return each row's index into `ordered_labels`, or -1 if its label is not among them."""
        code_by_label = {label: code for code, label in enumerate(ordered_labels)}
        codes = np.array([code_by_label.get(label, -1) for label in self.labels])
        return codes.take(self.indices)


def reject_invalid_elements(is_invalid: Mask, field: str, message: str) -> None:
    """Raise an error at the first element of `field` for which `is_invalid` is true, if any."""
    if is_invalid.any():
        raise make_data_error(f"{field}/{np.argmax(is_invalid)}", message)


def make_data_error(field: str, message: str, *, columns: Sequence[str] = ()) -> InvalidInputError:
    """Return an error about `field`, which is a JSON pointer relative to `data`."""
    return InvalidInputError("invalid_data", message, f"/data/{field}", columns=columns)
