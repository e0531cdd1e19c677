"""Describe a target column from all of its rows, so that a client can propose a model for it."""

from dataclasses import replace

import numpy as np

from noiseridge.core.numerics.arrays import Indices, Vector
from noiseridge.limits import check_decoding_limit
from noiseridge.operations.columns.schemas import Target
from noiseridge.operations.schemas.stored_model import FamilyName
from noiseridge.refusals import InvalidInputError
from noiseridge.tables.columns.categories import MAX_LEVEL_COUNT, sort_levels
from noiseridge.tables.formats import TableInput
from noiseridge.tables.formats.table import Table
from noiseridge.tables.partitions import InputPartition
from noiseridge.tables.read_options import ReadOptions
from noiseridge.tables.reader import TableReader
from noiseridge.tables.scan import scan_input

# Ten allows the digits as classes. A longer run of integers is more likely a count or a score.
_MAX_CLASS_CODE_COUNT = 10
# Counts have a thin tail: their largest value is this many times rarer than their mode.
_MIN_MODE_TO_TAIL_RATIO = 10
# Whole numbers that never come this close to zero are treated as rounded measurements.
_MAX_SMALLEST_COUNT = 5
# Fewer values are skewed by chance too often to be evidence of counts.
_MIN_POISSON_ROW_COUNT = 10


def describe_target(content: TableInput, table: Table, file_options: ReadOptions) -> Target:
    """Return the description of the one target of `table`, which was opened from `content`.

    Missing and invalid cells are ignored, since it is for a fit to reject them.
    """
    read_options = replace(file_options, features=(), needs_features=False, labeled_target=True)
    scan = scan_input(TableReader(table, read_options), [InputPartition(content)])
    reader, statistics = scan.first_reader, scan.statistics
    if not statistics.row_count:
        raise InvalidInputError("no_rows", "The file has a header but no rows.")
    name = reader.roles.names[reader.roles.targets[0]]
    labels = None
    if reader.roles.text:
        labels = sort_levels(statistics.training_levels[name])
        family: FamilyName = "binomial"
        distinct_count = len(labels)
    else:
        check_decoding_limit(4 * statistics.row_count)  # The values, and the arrays of a sort.
        blocks = [block.values[block.is_training, 0] for block in reader.iter_parsed_blocks()]
        values, counts = np.unique(np.concatenate(blocks), return_counts=True)
        family, distinct_count = _propose_family(values, counts), len(values)
        if family == "binomial":
            labels = [str(int(code)) for code in values]
    if distinct_count > MAX_LEVEL_COUNT:
        return Target(name=name, family=family, labels=None, distinct_count=None)
    return Target(name=name, family=family, labels=labels, distinct_count=distinct_count)


@np.errstate(over="ignore", invalid="ignore")
def _propose_family(values: Vector, counts: Indices) -> FamilyName:
    """Return the family that suits the ascending distinct `values`, which occur `counts` times."""
    if len(values) < 2 or (values % 1).any():
        return "gaussian"
    minimum, maximum, row_count = values[0], values[-1], counts.sum()
    has_class_codes = (
        maximum - minimum + 1 == len(values) <= min(_MAX_CLASS_CODE_COUNT, row_count / 2)
        and abs(minimum) <= 1
        and not (minimum == 0 and counts.max() >= _MIN_MODE_TO_TAIL_RATIO * counts[-1])
    )
    if has_class_codes or len(values) == 2:
        return "binomial"
    has_counts = (
        row_count >= _MIN_POISSON_ROW_COUNT
        and 0 <= minimum <= _MAX_SMALLEST_COUNT
        and values @ counts / row_count < (minimum + maximum) / 2
    )
    return "poisson" if has_counts else "gaussian"
