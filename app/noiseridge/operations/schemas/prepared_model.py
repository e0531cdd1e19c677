"""A stored model in the form that prediction uses, with the rules that all new rows follow."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from noiseridge.core.data.typical_range import TypicalRange
from noiseridge.core.model import LinearModel
from noiseridge.core.numerics.arrays import CsrMatrix, Indices, Mask, Matrix, Vector, is_sparse
from noiseridge.refusals import InvalidInputError
from noiseridge.source import Columns
from noiseridge.tables.columns.categories import MISSING_LEVEL
from noiseridge.tables.columns.encoding import LevelIndices
from noiseridge.tables.header import NameIndex, generate_column_names
from noiseridge.tables.row_source import MISSING_CODE, UNSEEN_CODE, DecodedRows, RowError


class EncodedRows(NamedTuple):
    """Consecutive rows after `PreparedModel.encode_rows`.

    Attributes:
        predictors: The linear predictors, with shape (row_count, fit_count).
        incomplete_rows: The row index of each missing value that cannot be imputed.
        first_missing: The row index and the column name of the first of them, or None.
        cell_counts: For each note code, the number of cells that it concerns, by column name.
    """

    predictors: Matrix
    incomplete_rows: Indices
    first_missing: tuple[int, str] | None
    cell_counts: dict[str, Counter[str]]


class Layout(NamedTuple):
    """The columns of one form of `DecodedRows`. `names` has those of `numbers`, then of `codes`."""

    names: Sequence[str]
    fits: LinearModel
    typical_range: TypicalRange
    is_boolean: Mask
    can_impute: Mask


@dataclass(frozen=True)
class PreparedModel:
    """A model's fits and columns, with caches that spare later calls a pass over the features.

    `means` and `standard_deviations` have shape (feature_count,).
    `missing_effects` has a number for each fit, by input column.
    """

    fits: LinearModel
    columns: Columns
    means: Vector
    standard_deviations: Vector
    missing_effects: Mapping[str, Sequence[float]]

    @np.errstate(all="ignore")  # The caller rejects a predictor that is not finite.
    def encode_rows(self, decoded: DecodedRows, markers: Sequence[float]) -> EncodedRows:
        """Check and impute the rows, in which a number that is one of `markers` is missing."""
        x, codes = decoded
        is_numeric: Mask | slice = slice(None)
        if codes is None:
            layout = self.sparse_layout if is_sparse(x) else self.dense_layout
            is_numeric = self.is_numeric
        else:
            layout = self.input_layout
        if markers:
            x = _replace_markers(x, markers, is_numeric)
        rows, columns, values = layout.typical_range.find_atypical_cells(x)
        if not len(values) and (codes is None or codes.min(initial=0) >= 0):
            return EncodedRows(self._compute_predictors(layout, x, codes), rows, None, {})

        _check_values(layout, rows, columns, values)
        is_missing = np.isnan(values)
        noted_columns = {"extrapolation": columns[~is_missing]}
        rows, columns = rows[is_missing], columns[is_missing]
        effects = np.zeros(1)
        if layout.can_impute[columns].any():
            x, numbers = x.copy(), x[:, is_numeric]
            x[:, is_numeric] = self._impute_numbers(numbers)
            if self.missing_effects:
                effects = np.isnan(numbers) @ self._number_effects
        if codes is not None:
            noted_columns["unseen_levels"] = x.shape[1] + np.nonzero(codes == UNSEEN_CODE)[1]
            label_rows, categories = np.nonzero(codes == MISSING_CODE)
            rows, columns = np.append(rows, label_rows), np.append(columns, x.shape[1] + categories)
        is_imputed = layout.can_impute[columns]
        noted_columns["values_filled"] = columns[is_imputed]
        rows, columns = rows[~is_imputed], columns[~is_imputed]
        noted_columns["rows_dropped"] = columns
        first = (int(rows.min()), layout.names[columns[rows.argmin()]]) if len(rows) else None
        counts = {
            code: _count_names(layout.names, indices)
            for code, indices in noted_columns.items()
            if len(indices)
        }
        return EncodedRows(
            self._compute_predictors(layout, x, codes) + effects, rows, first, counts
        )

    def fill_caches(self) -> None:
        """Do now the work on all features that the first request would otherwise do."""
        self.input_index.find_name("")
        _ = self.sparse_layout, self.numeric_names, self._level_effects
        if self.columns.categories:  # Otherwise only a row with every feature needs it.
            _ = self.input_layout

    @cached_property
    def is_numeric(self) -> Mask:
        """The mask of the features that are not indicators."""
        return self.columns.find_numeric_features()

    @cached_property
    def numeric_names(self) -> list[str]:
        """The inputs that are not categorical, in order."""
        return [name for name in self.columns.inputs if name not in self.columns.categories]

    @cached_property
    def level_indices(self) -> dict[str, LevelIndices]:
        """The code of each level, for each categorical input in order."""
        categories = self.columns.categories
        return {
            name: LevelIndices(categories[name]) for name in self.columns.get_indicator_slices()
        }

    @cached_property
    def input_names(self) -> frozenset[str]:
        return frozenset(self.columns.inputs)

    @cached_property
    def input_index(self) -> NameIndex:
        return NameIndex(self.input_names)

    @cached_property
    def has_reordered_default_names(self) -> bool:
        """Whether the inputs are x1, x2, ... in another order, as `features` can leave a matrix."""
        inputs = list(self.columns.inputs)
        default_names = generate_column_names(len(inputs))
        return inputs != default_names and set(inputs) == set(default_names)

    @cached_property
    def dense_layout(self) -> Layout:
        return self._build_feature_layout(is_sparse=False)

    @cached_property
    def sparse_layout(self) -> Layout:
        return self._build_feature_layout(is_sparse=True)

    @cached_property
    def input_layout(self) -> Layout:
        layout, is_numeric = self.dense_layout, self.is_numeric
        if not self.columns.categories:
            return layout
        return Layout(
            names=[*self.numeric_names, *self.level_indices],
            fits=replace(self.fits, coefficients=self.fits.coefficients[:, is_numeric]),
            typical_range=layout.typical_range.select_features(is_numeric),
            is_boolean=layout.is_boolean[is_numeric],
            can_impute=np.full(len(self.columns.inputs), self.columns.fills is not None),
        )

    def _build_feature_layout(self, is_sparse: bool) -> Layout:
        features = self.columns.features
        is_boolean = np.zeros(len(features), bool)
        if boolean_names := set(self.columns.boolean_columns):
            is_boolean[:] = [name in boolean_names for name in features]
        typical = TypicalRange.from_statistics(self.means, self.standard_deviations, is_sparse)
        typical.lower[is_boolean], typical.upper[is_boolean] = 0, 1
        can_impute = self.is_numeric & (self.columns.fills is not None and not is_sparse)
        return Layout(features, self.fits, typical, is_boolean, can_impute)

    def _compute_predictors(
        self, layout: Layout, x: Matrix | CsrMatrix, codes: Indices | None
    ) -> Matrix:
        predictors = layout.fits.compute_predictors(x)
        if codes is not None:
            for level_effects, column_codes in zip(self._level_effects, codes.T, strict=True):
                predictors += level_effects.take(column_codes, axis=0)
        return predictors

    def _impute_numbers(self, numbers: Matrix) -> Matrix:
        if self.columns.imputer is None:
            return np.where(np.isnan(numbers), self._fills, numbers)
        try:
            return self.columns.imputer.fill_missing(numbers)
        except np.linalg.LinAlgError:
            message = "The model is malformed: the covariance of its `imputation` is singular."
            raise InvalidInputError("invalid_request", message, "/model") from None

    @cached_property
    def _fills(self) -> Vector:
        return np.array(list(map((self.columns.fills or {}).get, self.numeric_names)))

    @cached_property
    def _number_effects(self) -> Matrix:
        """The effect of each missing number, with shape (numeric_count, fit_count)."""
        zeros = np.zeros(len(self.fits.intercepts))
        return np.array([self.missing_effects.get(name, zeros) for name in self.numeric_names])

    @cached_property
    def _level_effects(self) -> list[Matrix]:
        """For each categorical input, a row of effects for each code, and a column for each fit."""
        tables: list[Matrix] = []
        for name, features in self.columns.get_indicator_slices().items():
            levels, coefficients = (
                self.columns.categories[name],
                self.fits.coefficients[:, features],
            )
            # The last two rows are those of the negative codes. A reference level has no indicator.
            table = np.zeros((len(levels) + 2, len(coefficients)))
            table[len(levels) - coefficients.shape[1] : len(levels)] = coefficients.T
            missing_level_effects = table[self.level_indices[name].get(MISSING_LEVEL, UNSEEN_CODE)]
            table[MISSING_CODE] = missing_level_effects + self.missing_effects.get(name, 0)
            tables.append(table)
        return tables


def _replace_markers(
    x: Matrix | CsrMatrix, markers: Sequence[float], is_numeric: Mask | slice
) -> Any:
    """Return a copy of the dense or CSR matrix `x` with NaN for `markers` in numeric columns."""
    is_marked = np.zeros(x.shape[1], bool)
    is_marked[is_numeric] = True
    x = x.copy()
    values, columns = (x, slice(None)) if isinstance(x, np.ndarray) else (x.data, x.indices)
    values[np.isin(values, markers) & is_marked[columns]] = np.nan
    return x


def _check_values(layout: Layout, rows: Indices, columns: Indices, values: Vector) -> None:
    """Reject an infinite value, and a code such as 2 for "no" in a column of booleans."""
    is_invalid = np.isinf(values) | (layout.is_boolean[columns] & ~np.isnan(values))
    if not is_invalid.any():
        return
    index = is_invalid.argmax()
    code, reason = "invalid_data", "The value must be a finite number, or missing."
    if np.isfinite(values[index]):
        code = "unit_differs"
        reason = (
            f"The value is {values[index]:g}, but in training it was true or false. "
            "Write it as true or false, or as 1 or 0."
        )
    raise RowError(int(rows[index]), code, reason, layout.names[columns[index]])


def _count_names(names: Sequence[str], indices: Indices) -> Counter[str]:
    distinct, counts = np.unique_counts(indices)
    return Counter(
        dict(zip(map(names.__getitem__, distinct.tolist()), counts.tolist(), strict=True))
    )
