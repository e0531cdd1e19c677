"""Encode parsed blocks as numeric rows: expand categories to indicators, and impute values."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np

from noiseridge.core.data.dataset import Block, Rows
from noiseridge.core.data.matrix import DenseMatrix, FeatureMatrix
from noiseridge.core.data.split_matrix import SplitMatrix
from noiseridge.core.numerics.arrays import Indices, Vector
from noiseridge.refusals import InvalidInputError, format_names, quote_text
from noiseridge.source import Columns
from noiseridge.tables.columns.categories import (
    MISSING_LEVEL,
    normalize_file_label,
    parse_level_value,
    sort_levels,
)
from noiseridge.tables.columns.cells import ParsedBlock
from noiseridge.tables.columns.labels import LabelColumn
from noiseridge.tables.columns.roles import ColumnRoles
from noiseridge.tables.columns.statistics import ColumnStatistics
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
    assert totals is not None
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


@dataclass(frozen=True)
class BlockEncoder:
    """The encoder for the blocks of one table.

    `table_names` has the table's names for `columns.inputs` and then for the targets. They can
    differ in case from the names in `columns`. With `is_coded`, the indicators of categories
    are stored sparsely.
    """

    columns: Columns
    table_names: list[str]
    has_weights: bool
    is_coded: bool = False

    def encode_block(self, block: ParsedBlock, row_slice: slice, training_row_offset: int) -> Block:
        """Return the encoded rows in `row_slice`, split into training and held-out rows.

        `training_row_offset` is the number of training rows that precede them in the dataset.
        """
        rows = self.encode_rows(block, row_slice)
        return Block.from_masks(
            rows, block.is_training[row_slice], block.is_held_out[row_slice], training_row_offset
        )

    def encode_rows(self, block: ParsedBlock, row_slice: slice) -> Rows:
        """Return all rows in `row_slice`, encoded. Without a target, y is a column of zeros."""
        columns, values = self.columns, block.values[row_slice]
        weights = groups = None
        if self.has_weights:
            values, weights = values[:, :-1], values[:, -1]
        numeric_feature_count = len(columns.inputs) - len(columns.categories)
        numbers = values[:, :numeric_feature_count]
        y = values[:, numeric_feature_count:]
        if columns.imputer is not None:
            numbers = columns.imputer.fill_missing(numbers)
        elif columns.fills is not None:
            numbers = np.where(np.isnan(numbers), self._imputed_values, numbers)
        x: FeatureMatrix = DenseMatrix(numbers)
        if columns.categories:
            codes = self._encode_categories(block, row_slice)
            x = SplitMatrix.from_codes(numbers, codes, self._indicator_slices)
            x = x if self.is_coded else DenseMatrix(x.to_dense())
        if not columns.targets:
            y = np.zeros((len(values), 1))
        elif columns.labels is not None:
            target = block.labels[self.table_names[-1]]
            y = _encode_labels(target, self._class_indices, row_slice)[:, None].astype(float)
        if block.groups:
            groups = _encode_labels(block.groups, self._group_indices, row_slice)
        return Rows(x=x, y=y, weights=weights, groups=groups)

    def _encode_categories(self, block: ParsedBlock, row_slice: slice) -> Indices:
        """Return the `codes` of a SplitMatrix, with shape (row_count, category_count)."""
        codes = np.column_stack(
            [
                _encode_labels(block.labels[table_name], level_indices, row_slice)
                for _, table_name, level_indices in self._categories
            ]
        )
        # Under "reference", the first level has no indicator, just as an unknown level has none.
        return np.maximum(codes - 1, -1) if self.columns.encoding == "reference" else codes

    @cached_property
    def _categories(self) -> list[tuple[str, str, LevelIndices]]:
        """The name, the name in the table and the level indices of each categorical input."""
        categories = self.columns.categories
        return [
            (name, table_name, LevelIndices(categories[name]))
            for name, table_name in zip(self.columns.inputs, self.table_names, strict=False)
            if name in categories
        ]

    @cached_property
    def _indicator_slices(self) -> list[slice]:
        return list(self.columns.get_indicator_slices().values())

    @cached_property
    def _class_indices(self) -> LevelIndices:
        return LevelIndices(self.columns.labels or ())

    @cached_property
    def _group_indices(self) -> LevelIndices:
        return LevelIndices(self.columns.groups)

    @cached_property
    def _imputed_values(self) -> Vector:
        columns, fills = self.columns, self.columns.fills or {}
        return np.array(
            [fills.get(name, np.nan) for name in columns.inputs if name not in columns.categories]
        )


class LevelIndices(dict[str, int]):
    """The index of each of `levels`.

    Another spelling, such as "0.50" for "0.5" or "a" for " a", has the index of the one level
    with that value. Any other key has the index -1.
    """

    def __init__(self, levels: Sequence[str]) -> None:
        super().__init__(zip(levels, range(len(levels)), strict=True))

    def __missing__(self, level: str) -> int:
        return self._indices_by_value.get(_parse_value(level), -1)

    @cached_property
    def _indices_by_value(self) -> dict[Decimal | str, int]:
        indices: dict[Decimal | str, int] = {}
        for level, index in self.items():
            value = _parse_value(level)
            indices[value] = -1 if value in indices else index
        return indices


def _parse_value(level: str) -> Decimal | str:
    """Return the number that `level` spells, or else the label that it would be in a file."""
    label = normalize_file_label(level)
    number = parse_level_value(label)
    return label if number is None else number


def _encode_labels(labels: LabelColumn, level_indices: LevelIndices, row_slice: slice) -> Indices:
    """Return the level index of each row in `row_slice`, or -1 for an unknown level."""
    index_by_code = [
        level_indices[MISSING_LEVEL if level is None else level] for level in labels.levels
    ]
    indices: Indices = np.array(index_by_code, np.int32)[labels.codes[row_slice]]
    return indices
