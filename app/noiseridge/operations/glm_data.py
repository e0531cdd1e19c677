"""The preparation of data for a generalized linear model, for `glm`, `train` and `correction`.

A numeric target must be within the bounds of the family. Labels become class indices.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from noiseridge.core.data.dataset import Dataset, Rows
from noiseridge.core.data.scaling import Scaling
from noiseridge.core.data.split_matrix import SplitMatrix
from noiseridge.core.glm.families import FAMILIES
from noiseridge.core.glm.problem import GlmProblem, check_row_range
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.refusals import InvalidInputError, Note, format_names, quote_text
from noiseridge.source import Columns, Source
from noiseridge.tables.columns.categories import (
    MAX_LEVEL_COUNT,
    normalize_file_label,
    to_category_level,
)

_ACCEPTED_TARGETS = {
    "binomial": "proportions from 0 to 1, or labels",
    "poisson": "counts or rates from 0 to 1e15",
}
# Above this many classes, a target needs an average of two training rows for each class.
_SMALL_CLASS_COUNT = 10
_EXAMPLE_LABEL_COUNT = 4
# Beyond this size, memory bandwidth limits each iteration, so codes pay even for a few levels.
_MIN_CODED_ELEMENT_COUNT = 2**19


@dataclass(frozen=True)
class ClassEncoding:
    """The classes of a target. `values` has the number that the target stores for each label.

    With two classes, the second is the positive one.
    """

    labels: list[str]
    values: Vector

    @property
    def is_binary(self) -> bool:
        return len(self.labels) == 2

    @property
    def fitted_labels(self) -> list[str]:
        """The labels that get a fit: the positive one of two, or else all of them."""
        return self.labels[1:] if self.is_binary else self.labels

    def encode_rows(self, rows: Rows) -> Rows:
        """Return `rows` with each one's index into `labels` as the target, or -1 if it has none."""
        order = np.argsort(self.values)
        positions = np.searchsorted(self.values, rows.y, sorter=order)
        indices = order[np.minimum(positions, len(order) - 1)]
        return replace(rows, y=np.where(self.values[indices] == rows.y, indices, -1.0))


@dataclass(frozen=True)
class GlmData:
    """All rows of a data set in memory, with a target that is valid for `family_name`.

    `training` and `held_out` have labels encoded as class indices.
    `classes` is None if the target is numeric.
    """

    family_name: str
    training: Rows
    held_out: Rows
    classes: ClassEncoding | None

    @cached_property
    def labels(self) -> list[str] | None:
        """The class labels. A binomial target of only 0 and 1 has the classes "0" and "1"."""
        if self.classes:
            return self.classes.labels
        return ["0", "1"] if self.class_count and self.training.y.shape[1] == 1 else None

    @cached_property
    def class_count(self) -> int:
        """The number of classes of each target, which is 0 for numeric targets."""
        if self.classes:
            return len(self.classes.labels)
        return 2 if self.family_name == "binomial" and not (self.training.y % 1).any() else 0

    @property
    def notes(self) -> list[Note]:
        """A note on which of two labels is the positive one, if the target has two."""
        if self.classes is None or not self.classes.is_binary:
            return []
        negative, positive = map(quote_text, self.classes.labels)
        return [Note("target_encoded", f"{positive} is encoded as 1, and {negative} as 0.")]

    def build_problem(self, scaling: Scaling, intercept: bool) -> GlmProblem:
        """Return the scaled training problem, after checking the magnitude of every column."""
        check_row_range(self.training)
        check_row_range(self.held_out)
        return GlmProblem.from_rows(self.training, FAMILIES[self.family_name], scaling, intercept)


def require_glm_dataset(source: Source) -> Dataset:
    """Return the rows of `source`, or raise if it has only summaries."""
    return source.require_dataset("A logistic or Poisson fit")


def restore_codes(dataset: Dataset, columns: Columns) -> Dataset:
    """Return `dataset` with codes in place of dense indicators, if that speeds up a long search."""
    feature_count, slices = dataset.feature_count, list(columns.get_indicator_slices().values())
    is_large = dataset.row_count * feature_count >= _MIN_CODED_ELEMENT_COUNT
    if not (
        slices
        and is_large
        and feature_count == dataset.stored_column_count >= 2 * len(columns.inputs)
    ):
        return dataset

    def encode_rows(rows: Rows) -> Rows:
        x = rows.x.numbers
        levels = [x[:, part] @ np.arange(1, 1 + part.stop - part.start) for part in slices]
        numbers, codes = x[:, columns.find_numeric_features()], np.array(levels, np.int32).T - 1
        return replace(rows, x=SplitMatrix.from_codes(numbers, codes, slices))

    return dataset.transform_rows(encode_rows, feature_count)


def load_glm_data(
    dataset: Dataset,
    columns: Columns,
    family_name: str,
    positive_label: str | None,
    *,
    allow_multiclass: bool = False,
) -> GlmData:
    """Load all rows of `dataset`, validate the target, and encode its labels if it has any."""
    block = dataset.load_all_rows()
    all_targets = np.concatenate([block.training.y, block.held_out.y])
    if not _has_labels(all_targets, columns, family_name, positive_label):
        _check_numeric_target(block.training.y, all_targets, columns, family_name, positive_label)
        return GlmData(family_name, block.training, block.held_out, None)
    classes = _find_classes(block.training.y, all_targets, columns, family_name, allow_multiclass)
    if positive_label is not None:
        classes = _select_positive_class(classes, positive_label)
    training, held_out = map(classes.encode_rows, (block.training, block.held_out))
    return GlmData(family_name, training, held_out, classes)


def build_underdetermined_notes(problem: GlmProblem) -> list[Note]:
    """Return a note if an unpenalized fit to `problem` has more parameters than rows."""
    row_count, feature_count = problem.regressors.x.shape
    if feature_count + int(problem.scaled.intercept) <= row_count:
        return []
    message = (
        f"There are {feature_count:,} features for {row_count:,} rows, so the fit with no noise or "
        "penalty is not unique. This is one of the solutions."
    )
    return [Note("dependent_features", message)]


def _has_labels(
    targets: Matrix, columns: Columns, family_name: str, positive_label: str | None
) -> bool:
    """Return whether the target has text labels or integer class codes.

    0 and 1 are proportions, unless `positive_label` names one of them.
    """
    if columns.labels is not None:
        return True
    if family_name != "binomial" or targets.shape[1] != 1 or (targets % 1).any():
        return False
    return positive_label is not None or len(_find_out_of_bounds(targets, family_name)) > 0


def _find_out_of_bounds(targets: Matrix, family_name: str) -> Vector:
    lower, upper = FAMILIES[family_name].target_bounds
    return targets[(targets < lower) | (targets > upper)]


def _check_numeric_target(
    training_targets: Matrix,
    all_targets: Matrix,
    columns: Columns,
    family_name: str,
    positive_label: str | None,
) -> None:
    out_of_bounds = _find_out_of_bounds(all_targets, family_name)
    if len(out_of_bounds):
        message = (
            f'The target contains {out_of_bounds[0]:g}, but `family` "{family_name}" requires '
            f"{_ACCEPTED_TARGETS[family_name]}."
        )
        raise InvalidInputError(
            "target_outside_family",
            message,
            _get_target_pointer(columns),
            options=("family",),
            columns=columns.targets,
        )
    if positive_label is not None:
        message = (
            f"There is no label {quote_text(positive_label)}: the target has numbers, not labels. "
            "Remove `positive_label`."
        )
        raise InvalidInputError(
            "unknown_label", message, "/positive_label", options=("positive_label",)
        )
    if any(map(FAMILIES[family_name].has_single_outcome, training_targets.T)):
        raise _make_single_outcome_error(columns)


def _find_classes(
    training_targets: Matrix,
    all_targets: Matrix,
    columns: Columns,
    family_name: str,
    allow_multiclass: bool,
) -> ClassEncoding:
    """Return the classes of the training rows in sorted order, after checking their count."""

    def format_labels(values: Vector) -> list[str]:
        if columns.labels:
            return [columns.labels[int(value)] for value in values]
        return [f"{value:.0f}" for value in values]

    values = np.unique(training_targets)
    if family_name != "binomial":
        raise make_label_family_error(format_labels(values[:1])[0], columns)
    if len(values) == 1:
        raise _make_single_outcome_error(columns)

    total_class_count = np.unique(all_targets).size
    if allow_multiclass:
        max_class_count = min(MAX_LEVEL_COUNT, max(len(training_targets) / 2, _SMALL_CLASS_COUNT))
        has_too_many_classes = len(values) > max_class_count
        requirement = f"The limit is {MAX_LEVEL_COUNT:,}, with two rows for each."
    else:
        has_too_many_classes = total_class_count > 2
        requirement = "This operation requires two; `train` accepts more."
    if has_too_many_classes:
        examples = format_names(format_labels(values[:_EXAMPLE_LABEL_COUNT]))
        message = f"The target has {total_class_count:,} labels, such as {examples}. {requirement}"
        raise InvalidInputError(
            "target_outside_family", message, _get_target_pointer(columns), columns=columns.targets
        )
    return ClassEncoding(format_labels(values), values)


def _select_positive_class(classes: ClassEncoding, positive_label: str) -> ClassEncoding:
    """Return the two `classes` in the order that puts `positive_label` second."""
    if positive_label not in classes.labels:
        positive_label = to_category_level(normalize_file_label(positive_label))
    if positive_label not in classes.labels or not classes.is_binary:
        message = (
            f"`positive_label` is {quote_text(positive_label)}, but it must be one of exactly two "
            f"labels. The labels are {format_names(classes.labels)}."
        )
        raise InvalidInputError(
            "unknown_label", message, "/positive_label", options=("positive_label",)
        )
    if positive_label == classes.labels[0]:
        return ClassEncoding(classes.labels[::-1], classes.values[::-1])
    return classes


def make_label_family_error(example_label: object, columns: Columns) -> InvalidInputError:
    """Return the error for a target with labels under a family other than binomial."""
    label = quote_text(example_label)
    message = f'A target with labels such as {label} needs `family` set to "binomial".'
    return InvalidInputError(
        "target_outside_family", message, "/family", options=("family",), columns=columns.targets
    )


def _make_single_outcome_error(columns: Columns) -> InvalidInputError:
    message = "Every training row has the same outcome, so there is nothing to fit."
    return InvalidInputError(
        "one_outcome", message, _get_target_pointer(columns), columns=columns.targets
    )


def _get_target_pointer(columns: Columns) -> str:
    return "/target" if columns.targets else "/data/y"
