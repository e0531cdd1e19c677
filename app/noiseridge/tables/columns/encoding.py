"""Encode parsed blocks as numeric rows: expand categories to indicators, and impute values."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from noiseridge.core.data.dataset import Block, Rows
from noiseridge.core.data.matrix import DenseMatrix, FeatureMatrix
from noiseridge.core.data.split_matrix import SplitMatrix
from noiseridge.core.numerics.arrays import Indices
from noiseridge.refusals import InvalidInputError, format_names, quote_text
from noiseridge.source import Columns
from noiseridge.tables.columns.categories import (
    MISSING_LEVEL,
    sort_levels,
    to_level_key,
)
from noiseridge.tables.columns.cells import ParsedBlock
from noiseridge.tables.columns.labels import LabelColumn
from noiseridge.tables.columns.roles import ColumnRoles
from noiseridge.tables.columns.statistics import ColumnStatistics
from noiseridge.tables.header import NameIndex
from noiseridge.tables.read_options import ReadOptions


def derive_encoding(
    roles: ColumnRoles, read_options: ReadOptions, statistics: ColumnStatistics
) -> Columns:
    """Return the column names, with the levels and imputed values of the training rows."""
    targets = roles.get_names(roles.targets)
    categories = {}
    for name in roles.get_names(roles.categorical):
        levels = statistics.training_levels.get(name, set())
        categories[name] = sort_levels(levels - {MISSING_LEVEL})
        if MISSING_LEVEL in levels:
            categories[name].append(MISSING_LEVEL)
    labels = categories.pop(targets[0], None) if targets else None
    columns = Columns(
        inputs=roles.get_names(roles.features),
        targets=targets,
        categories=categories,
        encoding=read_options.encoding,
        labels=labels,
        fills=_compute_imputed_values(roles, read_options, statistics)
        if read_options.is_imputing
        else None,
        missing_values=read_options.missing_values,
    )
    if not columns.features:
        message = "Every feature is a text column with only one level."
        raise InvalidInputError("no_features", message, columns=columns.inputs)
    if categories and len(set(columns.features)) < len(columns.features):
        name = Counter(columns.features).most_common(1)[0][0]
        message = f"A column and an indicator are both named {quote_text(name)}. Rename the column."
        raise InvalidInputError("duplicate_column", message, column=name)
    return columns


def _compute_imputed_values(
    roles: ColumnRoles, read_options: ReadOptions, statistics: ColumnStatistics
) -> dict[str, float]:
    """Return the weighted mean of each numeric feature that is not a replicate, by name."""
    totals = statistics.imputation_totals
    replicates = {column for columns in roles.replicates for column in columns}
    numeric_feature_count = len(set(roles.features) - roles.text)
    indices = {
        roles.names[column]: index
        for index, column in enumerate(roles.numeric[:numeric_feature_count])
        if column not in replicates
    }
    if empty := [name for name, index in indices.items() if not totals.weight_sums[index]]:
        raise InvalidInputError(
            "missing_values",
            f"No training row has a value in {format_names(empty, 20)}. "
            "An empty column cannot be filled: add it to `exclude`.",
            column=empty[0],
            options=("exclude",),
            columns=empty,
            suggested_options=read_options.suggest_columns(empty),
        )
    with np.errstate(all="ignore"):
        # Clipping removes rounding error, so that a constant column stays exactly constant.
        means = np.clip(totals.weighted_sums / totals.weight_sums, totals.minimums, totals.maximums)
    return {name: float(means[index]) for name, index in indices.items()}


class BlockEncoder:
    """The encoder of parsed blocks. With `is_coded`, indicators are stored sparsely."""

    def __init__(self, columns: Columns, is_coded: bool = False) -> None:
        self._columns, self._is_coded = columns, is_coded
        self._level_indices = {
            name: LevelIndices(columns.categories[name])
            for name in columns.inputs
            if name in columns.categories
        }
        self._class_indices = LevelIndices(columns.labels or ())
        self._group_indices = LevelIndices(columns.groups)
        self._indicator_slices = list(columns.get_indicator_slices().values())
        fills = columns.fills or {}
        self._is_flagged = np.isin(list(fills), columns.flagged_columns)
        self._imputed_values = np.array(
            [fills.get(name, np.nan) for name in columns.inputs if name not in columns.categories]
        )

    def encode_block(self, block: ParsedBlock, row_slice: slice, training_row_offset: int) -> Block:
        """Return the encoded rows in `row_slice`, split into training and held-out rows.

        `training_row_offset` is the number of training rows that precede them in the dataset.
        Without a target, y is a column of zeros.
        """
        columns, values = self._columns, block.values[row_slice]
        numbers = values[:, : len(self._imputed_values)]
        y = values[:, len(self._imputed_values) :][:, : len(columns.targets)]
        if columns.imputer is not None:
            is_missing = np.isnan(numbers[:, self._is_flagged])
            numbers = columns.imputer.fill_missing(numbers)
            numbers = np.hstack([numbers, is_missing]) if columns.flagged_columns else numbers
        elif columns.fills is not None:
            numbers = np.where(np.isnan(numbers), self._imputed_values, numbers)
        x: FeatureMatrix = DenseMatrix(numbers)
        if columns.categories:
            codes = self._encode_categories(block, row_slice)
            x = SplitMatrix.from_codes(numbers, codes, self._indicator_slices)
            x = x if self._is_coded else DenseMatrix(x.to_dense())
        if not columns.targets:
            y = np.zeros((len(values), 1))
        elif columns.labels is not None:
            *_, target = block.labels.values()
            y = self._class_indices.encode_labels(target, row_slice)[:, None].astype(float)
        rows = Rows(
            x=x,
            y=y,
            weights=None if block.weights is None else block.weights[row_slice],
            groups=self._group_indices.encode_labels(block.groups, row_slice)
            if block.groups
            else None,
        )
        return Block.from_masks(
            rows, block.is_training[row_slice], block.is_held_out[row_slice], training_row_offset
        )

    def _encode_categories(self, block: ParsedBlock, row_slice: slice) -> Indices:
        """Return the `codes` of a SplitMatrix, with shape (row_count, category_count)."""
        codes = np.transpose(
            [
                level_indices.encode_labels(block.labels[name], row_slice)
                for name, level_indices in self._level_indices.items()
            ]
        )
        # Under "reference", the first level has no indicator, just as an unknown level has none.
        return np.maximum(codes - 1, -1) if self._columns.encoding == "reference" else codes


class LevelIndices(dict[str, int]):
    """The index of each of `levels`.

    Another spelling, such as "0.50" for "0.5" or "a" for " a", has the index of the one level
    with that value. Any other key has the index -1.
    """

    def __init__(self, levels: Sequence[str]) -> None:
        super().__init__(zip(levels, range(len(levels)), strict=True))
        self._spellings = NameIndex(set(levels), to_level_key)

    def __missing__(self, level: str) -> int:
        match = self._spellings.find_name(level)
        return -1 if match is None else self[match]

    def encode_labels(
        self, labels: LabelColumn, row_slice: slice = slice(None), missing_code: int | None = None
    ) -> Indices:
        """Return the index of each of `labels` in `row_slice`.

        A missing label gets `missing_code`, which defaults to the index of `MISSING_LEVEL`.
        """
        if missing_code is None:
            missing_code = self.get(MISSING_LEVEL, -1)
        index_by_code = [missing_code if level is None else self[level] for level in labels.levels]
        return np.array(index_by_code, np.int32).take(labels.codes[row_slice])
