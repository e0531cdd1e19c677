"""Describe a target column from all of its rows, so that a client can propose a model for it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Literal

import numpy as np

from noiseridge.core.numerics.arrays import Vector
from noiseridge.refusals import InvalidInputError
from noiseridge.tables.columns.categories import MAX_LEVEL_COUNT, sort_levels
from noiseridge.tables.formats import TableInput
from noiseridge.tables.formats.table import Table
from noiseridge.tables.read_options import ReadOptions
from noiseridge.tables.reader import TableReader
from noiseridge.tables.source import InputPartition, scan_input

_MAX_CLASS_CODE_COUNT = 10
# Counts have a thin tail: their largest value is this many times rarer than their mode.
_MIN_MODE_TO_TAIL_RATIO = 10
# Whole numbers that never come this close to zero are treated as rounded measurements.
_MAX_SMALLEST_COUNT = 5
# Fewer values are skewed by chance too often to be evidence of counts.
_MIN_POISSON_ROW_COUNT = 10


@dataclass(frozen=True)
class TargetDescription:
    """The family that suits a target. See the response model `Target` for the attributes."""

    name: str
    family: Literal["gaussian", "binomial", "poisson"]
    labels: list[str] | None
    distinct_count: int | None


@dataclass
class _Distribution:
    """A summary of a numeric column. `frequencies` is exact up to `MAX_LEVEL_COUNT` values."""

    frequencies: Counter[float] = field(default_factory=Counter)
    count: int = 0
    total: float = 0
    minimum: float = np.inf
    maximum: float = -np.inf
    is_integral: bool = True

    @np.errstate(over="ignore", invalid="ignore")
    def add_values(self, values: Vector) -> None:
        if len(self.frequencies) <= MAX_LEVEL_COUNT:
            distinct, counts = np.unique_counts(values)
            pairs = zip(map(float, distinct), map(int, counts), strict=True)
            self.frequencies.update(dict(islice(pairs, MAX_LEVEL_COUNT + 1)))
        self.count += len(values)
        self.total += float(values.sum())
        self.minimum = float(values.min(initial=self.minimum))
        self.maximum = float(values.max(initial=self.maximum))
        self.is_integral &= not (values % 1).any()

    @property
    def has_class_codes(self) -> bool:
        """Whether the values are two integers, or a few consecutive ones from -1, 0 or 1."""
        frequencies = self.frequencies
        if not self.is_integral or not 2 <= len(frequencies) <= _MAX_CLASS_CODE_COUNT:
            return False
        if len(frequencies) == 2:
            return True
        is_consecutive = self.maximum - self.minimum + 1 == len(frequencies)
        is_repeated = self.count >= 2 * len(frequencies)
        has_thin_tail = self.minimum == 0 and _has_thin_tail(frequencies)
        return is_consecutive and is_repeated and abs(self.minimum) <= 1 and not has_thin_tail

    @property
    def has_counts(self) -> bool:
        """Whether the values are integers that start near zero and are skewed to the right."""
        return (
            self.is_integral
            and self.count >= _MIN_POISSON_ROW_COUNT
            and 0 <= self.minimum <= _MAX_SMALLEST_COUNT
            and self.total / self.count < (self.minimum + self.maximum) / 2
        )


def describe_target(
    content: TableInput, table: Table, file_options: ReadOptions, target: str
) -> TargetDescription:
    """Return the description of the column `target` of `table`, which was opened from `content`.

    Missing and invalid cells are ignored, since it is for a fit to reject them.
    """
    read_options = replace(
        file_options, targets=[target], features=(), needs_features=False, labeled_target=True
    )
    reader = TableReader(table, read_options, text_columns=None)
    scan = scan_input(reader, [InputPartition(content)], read_options, False, None)
    if not scan.statistics.row_count:
        raise InvalidInputError("no_rows", "The file has a header but no rows.")
    reader = scan.first_reader
    name = reader.roles.names[reader.roles.targets[0]]
    if reader.roles.text:
        labels = sort_levels(scan.statistics.training_levels.get(name, ()))
        if len(labels) > MAX_LEVEL_COUNT:
            return TargetDescription(name, "binomial", None, None)
        return TargetDescription(name, "binomial", labels, len(labels))

    distribution = _Distribution()
    for block in reader.iter_parsed_blocks():
        distribution.add_values(block.values[block.is_training, 0])
    values = sorted(distribution.frequencies)
    if distribution.has_class_codes:
        return TargetDescription(name, "binomial", [str(int(code)) for code in values], len(values))
    distinct_count = len(values) if len(values) <= MAX_LEVEL_COUNT else None
    return TargetDescription(
        name, "poisson" if distribution.has_counts else "gaussian", None, distinct_count
    )


def _has_thin_tail(frequencies: Mapping[float, int]) -> bool:
    return max(frequencies.values()) >= _MIN_MODE_TO_TAIL_RATIO * frequencies[max(frequencies)]
