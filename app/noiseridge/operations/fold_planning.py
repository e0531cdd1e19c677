"""Selection of the cross-validation method, and assignment of rows or groups to folds."""

from dataclasses import dataclass, replace

import numpy as np

from noiseridge.core.data.dataset import Dataset
from noiseridge.core.data.design import Design
from noiseridge.core.data.reduction import Reduction, merge_reductions
from noiseridge.core.numerics.arrays import Indices
from noiseridge.core.validation.duplicates import (
    estimate_duplicate_fraction,
    find_feature_patterns,
    has_only_indicators,
)
from noiseridge.core.validation.folds import FoldAssignment, ValidationScores
from noiseridge.core.validation.linear import LinearTuner, PenaltyFactory, make_zero_penalty
from noiseridge.core.validation.refits import FoldRows
from noiseridge.operations.schemas.validation import Cv, CvMethod, Validation
from noiseridge.refusals import InvalidInputError, Note, format_names, quote_text
from noiseridge.source import Columns, Source

SQUARED_ERROR_FOLD_COUNT = 10
GLM_FOLD_COUNT = 5

# Leave-one-out is the default method while it needs at most this many multiplications.
_MAX_LEAVE_ONE_OUT_MULTIPLICATIONS = 7e11
# With fewer rows, a fold is fitted to one row, and so has the same score at every level.
_MIN_TUNING_ROW_COUNT = 3
# A frequency table has a row for each outcome of a cell, unless its count is 0.
_MIN_TABLE_ROWS_PER_CELL = 1.5
# A table needs this many cells to be cross-validated, in total and for each indicator.
_MIN_CELL_COUNT = 10
_MIN_CELLS_PER_FEATURE = 5
# A note is added if at least this fraction of the rows duplicate another row.
_MIN_REPORTED_DUPLICATE_FRACTION = 0.1


@dataclass(frozen=True)
class FoldPlan:
    """How a request is cross-validated.

    `method` is None if the source has only summaries and generalized cross-validation (GCV) scores
    the levels. `assignment` is None for GCV and for leave-one-out.
    """

    method: CvMethod | None
    scored_fold_count: int
    assignment: FoldAssignment | None
    notes: list[Note]

    def reduce_source(self, source: Source) -> Source:
        """Return `source` with a reduction that has one summary for each fold."""
        if self.assignment is None:
            return source.ensure_reduction()
        if source.dataset is not None:
            return source.ensure_reduction(self.assignment.fold_indices)
        assert source.reduction is not None
        assigned_summaries = zip(self.assignment.fold_indices.tolist(), source.folds, strict=True)
        merged = merge_reductions(
            Reduction({fold_index: summary}) for fold_index, summary in assigned_summaries
        )
        return replace(source, reduction=replace(merged, held_out=source.reduction.held_out))

    def build_tuner(
        self,
        source: Source,
        design: Design,
        make_unit_penalty: PenaltyFactory,
        make_fixed_penalty: PenaltyFactory = make_zero_penalty,
    ) -> LinearTuner:
        """Return a tuner that scores by this plan. `source` must come from `reduce_source`."""
        fold_summaries = source.folds if self.assignment else ()
        is_forward = self.method == "forward"
        fold_rows = None
        if self.assignment and source.dataset is not None:
            fold_rows = FoldRows(source.dataset, self.assignment.fold_indices)
        return LinearTuner(
            design,
            make_unit_penalty,
            make_fixed_penalty,
            source.dataset,
            fold_summaries,
            is_forward,
            fold_rows,
        )

    def build_validation(self, scores: ValidationScores, target_index: int) -> Validation | None:
        """Return the `validation` response field of one target, or None for GCV."""
        if self.method is None:
            return None
        return Validation(
            method=self.method,
            folds=self.scored_fold_count,
            errors=scores.errors[:, target_index],
            standard_errors=scores.standard_errors[:, target_index],
        )


def can_cross_validate(source: Source) -> bool:
    """Return whether `source` has enough rows or groups for their scores to select a level."""
    dataset = source.dataset
    if dataset is None:
        return sum(summary.row_count for summary in source.folds) >= _MIN_TUNING_ROW_COUNT
    if dataset.row_count < _MIN_TUNING_ROW_COUNT or dataset.group_count == 1:
        return False
    return bool(dataset.group_count) or not _is_small_table(dataset, source.columns)


def _is_small_table(dataset: Dataset, columns: Columns) -> bool:
    """Return whether the rows are the weighted cells of a table with few cells.

    Leaving out a cell then removes much of what determines its parameters, although new rows will
    be in the same cells. Such scores select too much shrinkage, however large the counts are.
    """
    patterns = find_feature_patterns(dataset)
    if patterns is None:
        return False
    cell_count, feature_count = int(patterns.max()) + 1, dataset.feature_count
    if dataset.row_count < _MIN_TABLE_ROWS_PER_CELL * cell_count:
        # The rows can still be proportions or rates, one for each level of a single category.
        return len(columns.inputs) == len(columns.categories) == 1
    is_nearly_saturated = feature_count <= cell_count < _MIN_CELLS_PER_FEATURE * feature_count
    return cell_count < _MIN_CELL_COUNT or (is_nearly_saturated and has_only_indicators(dataset))


def create_linear_plan(source: Source, cv: Cv | None, level_count: int) -> FoldPlan:
    """Return the plan for scoring `level_count` squared-error fits to dense rows or summaries."""
    dataset = source.dataset
    if dataset is None and cv is None:
        message = (
            "Summaries contain no rows, so generalized cross-validation (GCV) selected the level. "
            "Set `cv` to cross-validate with each summary as a group."
        )
        return FoldPlan(None, 0, None, [Note("needs_rows", message, options=("cv",))])
    cv = cv or Cv()
    if cv.method == "loo":
        dataset = source.require_dataset(
            "Leave-one-out", 'Send the rows, or set `cv.method` to "folds".', options=("cv.method",)
        )
        if dataset.group_count or cv.folds:
            cause = "would split the `groups`" if dataset.group_count else "takes no `cv.folds`"
            message = f'Leave-one-out {cause}. Set `cv.method` to "folds".'
            raise InvalidInputError(
                "invalid_request", message, "/cv/method", options=("cv.method",)
            )
    elif dataset is None or cv.uses_folds or not _can_leave_one_out(dataset, level_count):
        return create_fold_plan(source, cv, SQUARED_ERROR_FOLD_COUNT)
    elif (patterns := _find_repeated_patterns(dataset)) is not None:
        return _create_pattern_plan(patterns, SQUARED_ERROR_FOLD_COUNT, cv.seed)
    _check_unit_count(dataset.row_count, "rows")
    return FoldPlan("loo", dataset.row_count, None, _build_duplicate_notes(dataset))


def create_fold_plan(
    source: Source, cv: Cv, default_fold_count: int, strata: Indices | None = None
) -> FoldPlan:
    """Return a k-fold or forward-chaining plan.

    The units that are assigned to folds are summaries, groups or rows. `strata` has the class index
    of each unit, for stratified random folds.
    """
    if cv.method == "loo":
        message = 'Leave-one-out requires squared error on dense rows. Set `cv.method` to "folds".'
        raise InvalidInputError("invalid_request", message, "/cv/method", options=("cv.method",))
    dataset, group_labels = source.dataset, source.columns.groups
    if dataset is None:
        unit_count, unit_name = len(source.folds), "summaries"
    else:
        unit_count = dataset.group_count or dataset.row_count
        unit_name = "groups" if group_labels else "rows"
    _check_unit_count(unit_count, unit_name)

    fold_count = cv.folds or default_fold_count
    if cv.method == "forward":
        notes = [_check_group_order(source.columns)] if group_labels else []
        assignment = FoldAssignment.assign_in_order(unit_count, fold_count)
        return FoldPlan("forward", len(assignment.scored_folds), assignment, notes)
    if dataset is not None and (patterns := _find_repeated_patterns(dataset)) is not None:
        return _create_pattern_plan(patterns, fold_count, cv.seed, strata)
    assignment = FoldAssignment.assign_randomly(unit_count, fold_count, cv.seed, strata)
    notes = _build_duplicate_notes(dataset)
    return FoldPlan("folds", len(assignment.scored_folds), assignment, notes)


def _find_repeated_patterns(dataset: Dataset) -> Indices | None:
    """Return `find_feature_patterns` if some, but not all, ungrouped rows have equal features."""
    patterns = None if dataset.group_count else find_feature_patterns(dataset)
    if patterns is None or patterns.max() + 1 in (1, dataset.row_count):
        return None
    return patterns


def _create_pattern_plan(
    patterns: Indices, fold_count: int, seed: int, strata: Indices | None = None
) -> FoldPlan:
    """Return random folds in which the rows with the same value in `patterns` stay together.

    In a frequency table, such rows have different outcomes by construction. A fit to some of them
    therefore predicts the others worse than a constant does.
    """
    _, first_row_indices = np.unique(patterns, return_index=True)
    pattern_strata = None if strata is None else strata[first_row_indices]
    by_pattern = FoldAssignment.assign_randomly(
        len(first_row_indices), fold_count, seed, pattern_strata
    )
    assignment = replace(by_pattern, fold_indices=by_pattern.fold_indices[patterns])
    return FoldPlan("folds", len(assignment.scored_folds), assignment, [])


def _can_leave_one_out(dataset: Dataset, level_count: int) -> bool:
    """Return whether leave-one-out splits no group and is cheap enough to be the default."""
    if dataset.group_count:
        return False
    rank = min(dataset.row_count, dataset.feature_count)
    column_count = dataset.stored_column_count + level_count * (1 + dataset.target_count)
    return dataset.row_count * rank * column_count <= _MAX_LEAVE_ONE_OUT_MULTIPLICATIONS


def _check_unit_count(unit_count: int, unit_name: str) -> None:
    if unit_count < 2:
        raise InvalidInputError("too_few_rows", f"Cross-validation needs at least two {unit_name}.")


def _check_group_order(columns: Columns) -> Note:
    """Return a note on the order of the groups, or raise if it may not be chronological."""
    group_labels = columns.groups
    if not columns.has_chronological_groups:
        message = (
            f"The groups sort as {format_names(group_labels, 4)}, which may not be chronological. "
            "Write `groups` as numbers, as dates such as 2026-01-31, or as ordered categories."
        )
        raise InvalidInputError("unsorted_groups", message, "/groups", options=("groups",))
    first, last = quote_text(group_labels[0]), quote_text(group_labels[-1])
    return Note("groups_in_order", f"The groups were used in sorted order, from {first} to {last}.")


def _build_duplicate_notes(dataset: Dataset | None) -> list[Note]:
    if dataset is None or dataset.group_count:
        return []
    duplicate_fraction = estimate_duplicate_fraction(dataset)
    if duplicate_fraction < _MIN_REPORTED_DUPLICATE_FRACTION:
        return []
    message = (
        f"About {duplicate_fraction:.0%} of the rows duplicate another row. If they are copies of "
        "one sample, each is scored by a fit that was trained on its duplicate, so the errors and "
        "the selected level are too low. Give such rows the same value in `groups`."
    )
    return [Note("duplicate_rows", message, options=("groups",))]
