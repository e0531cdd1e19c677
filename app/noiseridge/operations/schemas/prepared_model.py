"""The state that prediction derives from a stored model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from noiseridge.core.data.typical_range import TypicalRange
from noiseridge.core.model import LinearModel
from noiseridge.core.numerics.arrays import Mask, Vector
from noiseridge.source import Columns
from noiseridge.tables.header import generate_column_names


@dataclass(frozen=True)
class PreparedModel:
    """A model's fits and columns, with caches that spare later calls a pass over the features.

    `means` and `standard_deviations` have shape (feature_count,), and are None if unknown.
    """

    fits: LinearModel
    columns: Columns
    means: Vector | None
    standard_deviations: Vector | None

    @cached_property
    def is_numeric(self) -> Mask:
        """The mask of the features that are not indicators."""
        mask = np.ones(len(self.columns.features), bool)
        for indicator_slice in self.columns.get_indicator_slices().values():
            mask[indicator_slice] = False
        return mask

    @cached_property
    def numeric_names(self) -> list[str]:
        """The inputs that are not categorical, in order."""
        return [name for name in self.columns.inputs if name not in self.columns.categories]

    @cached_property
    def has_reordered_default_names(self) -> bool:
        """Whether the inputs are x1, x2, ... in another order, as `features` can leave a matrix."""
        inputs = list(self.columns.inputs)
        default_names = generate_column_names(len(inputs))
        return inputs != default_names and set(inputs) == set(default_names)

    @cached_property
    def indicator_indices(self) -> dict[str, dict[str, int | None]]:
        """The feature index of each level, by column. A reference level has None."""
        indices = {}
        for name, features in self.columns.get_indicator_slices().items():
            reference = [None] if self.columns.encoding == "reference" else []
            level_indices = [*reference, *range(features.start, features.stop)]
            indices[name] = dict(zip(self.columns.categories[name], level_indices, strict=False))
        return indices

    @cached_property
    def dense_range(self) -> TypicalRange:
        return self._compute_range(is_sparse=False)

    @cached_property
    def sparse_range(self) -> TypicalRange:
        return self._compute_range(is_sparse=True)

    @cached_property
    def numeric_range(self) -> TypicalRange:
        """The range of `numeric_names`."""
        return self.dense_range.select_features(self.is_numeric)

    def _compute_range(self, is_sparse: bool) -> TypicalRange:
        if self.means is None or self.standard_deviations is None:
            return TypicalRange.from_all_finite_values(len(self.columns.features))
        return TypicalRange.from_statistics(self.means, self.standard_deviations, is_sparse)
