"""Parse one block of a column of labels: category levels, classes or groups."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from noiseridge.core.numerics.arrays import Indices, Mask
from noiseridge.tables.columns.categories import (
    MAX_LEVEL_COUNT,
    normalize_file_label,
    normalize_label,
    to_category_level,
)
from noiseridge.tables.columns.statistics import Occurrence
from noiseridge.tables.read_options import ReadOptions


@dataclass(frozen=True)
class LabelColumn:
    """A dictionary-encoded column.

    Attributes:
        codes: Each row's index into `texts` and `levels`, numbered in order of first appearance.
        first_rows: The index of the first row that has each distinct cell.
        texts: The label of each distinct cell, as error messages quote it.
        levels: The level of each distinct cell, or None if the cell is a missing value.
    """

    codes: Indices
    first_rows: Indices
    texts: list[str]
    levels: list[str | None]

    def match_rows(self, predicate: Callable[[str | None], bool]) -> Mask:
        """Return the mask of the rows whose level satisfies `predicate`."""
        return np.isin(self.codes, np.flatnonzero(list(map(predicate, self.levels))))

    def find_missing_rows(self) -> Mask:
        return self.match_rows(lambda level: level is None)

    def collect_levels(self, row_mask: Mask) -> set[str]:
        """Return the levels that occur in the rows of `row_mask`."""
        used_codes = np.flatnonzero(np.bincount(self.codes[row_mask])).tolist()
        return {level for code in used_codes if (level := self.levels[code]) is not None}

    def count_labels(self) -> dict[str, Occurrence]:
        """Return the occurrence of each label, stopping once `MAX_LEVEL_COUNT` is exceeded."""
        counts = np.bincount(self.codes)
        occurrences: dict[str, Occurrence] = {}
        for text, level, count, row in zip(
            self.texts, self.levels, counts.tolist(), self.first_rows.tolist(), strict=True
        ):
            if level is not None:
                occurrences.setdefault(text, Occurrence(0, row, text)).count += count
            if len(occurrences) > MAX_LEVEL_COUNT:
                break
        return occurrences


def parse_labels(
    cells: pl.Series,
    read_options: ReadOptions,
    get_decimal_separator: Callable[[], str],
    *,
    is_verbatim: bool = False,
    model_levels: Collection[str] = (),
) -> LabelColumn:
    """Return the labels in `cells`.

    The heuristics for files, which are `normalize_file_label` and the default missing-value
    markers, are skipped if `is_verbatim`. They are also skipped for a cell that equals one of
    `model_levels`, so that a model trained in memory finds its levels in a file.
    """
    # Only the distinct cells become text, since numbers hash much faster.
    encoded = cells.rechunk().to_arrow().dictionary_encode(null_encoding="encode")
    codes = np.from_dlpack(encoded.indices)  # `to_numpy` would import pandas, if it is installed.
    # A code first appears where the running maximum first reaches it.
    first_rows = np.maximum.accumulate(codes).searchsorted(
        np.arange(len(encoded.dictionary), dtype=codes.dtype)
    )
    file_markers = set(map(to_category_level, read_options.get_missing_markers()))
    user_markers = {
        to_category_level(str(marker).strip()) for marker in read_options.missing_values
    }
    is_float = cells.dtype.is_float()
    texts: list[str] = []
    levels: list[str | None] = []
    for cell in cells.gather(first_rows).cast(pl.String).to_list():
        if cell is not None and (is_verbatim or cell in model_levels):
            text = level = cell
            is_missing = bool(user_markers) and to_category_level(text.strip()) in user_markers
        else:
            if cell and is_float:
                text = normalize_label(float(cell))
            else:
                text = normalize_file_label(cell, get_decimal_separator)
            level = to_category_level(text)
            is_missing = level in file_markers
        texts.append(text)
        levels.append(None if is_missing else level)
    return LabelColumn(codes, first_rows, texts, levels)
