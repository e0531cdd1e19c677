"""Selection of the cross-validation method, and assignment of rows or groups to folds."""

from dataclasses import dataclass, replace

from noiseridge.core.data.dataset import Dataset, Rows
from noiseridge.core.data.design import Design
from noiseridge.core.data.reduction import Reduction, merge_reductions, reduce_dataset
from noiseridge.core.numerics.arrays import Indices, Matrix, Vector
from noiseridge.core.validation.counts import CountSplit, load_targets, split_counts
from noiseridge.core.validation.duplicates import estimate_duplicate_fraction
from noiseridge.core.validation.folds import FoldAssignment, ValidationScores
from noiseridge.core.validation.linear import LinearTuner, PenaltyFactory
from noiseridge.core.validation.refits import FoldRows
from noiseridge.core.validation.sample import SampledDataset
from noiseridge.operations.schemas.validation import Cv, CvMethod, Validation
from noiseridge.refusals import InvalidInputError, Note, format_names, quote_text
from noiseridge.source import Columns, Source

SQUARED_ERROR_FOLD_COUNT = 10
GLM_FOLD_COUNT = 5

# Leave-one-out is the default method while it needs at most this many multiplications.
_MAX_LEAVE_ONE_OUT_MULTIPLICATIONS = 7e11
# With fewer rows, a fold is fitted to one row, and so has the same score at every level.
_MIN_TUNING_ROW_COUNT = 3
# A note is added if at least this fraction of the rows duplicate another row.
_MIN_REPORTED_DUPLICATE_FRACTION = 0.1


@dataclass(frozen=True)
class FoldPlan:
    """How a request is cross-validated.

    `method` is None if the source has only summaries and generalized cross-validation (GCV) scores
    the levels. `assignment` is None for GCV and for leave-one-out. `count_seed` is set if the
    weights are counts, which `split_counts` then splits among the folds.
    """

    method: CvMethod | None
    scored_fold_count: int
    assignment: FoldAssignment | None
    notes: list[Note]
    count_seed: int | None = None

    def split_counts(self, y: Matrix, weights: Vector, family_name: str) -> CountSplit:
        """Return the parts of the training rows, which replace them in cross-validation."""
        assert self.assignment is not None and self.count_seed is not None
        row_folds, fold_count = self.assignment.fold_indices, self.scored_fold_count
        return split_counts(y, weights, family_name, row_folds, fold_count, self.count_seed)

    def split_rows(self, rows: Rows, family_name: str) -> tuple[Rows, FoldAssignment]:
        """Return the rows and the folds that cross-validate the `rows` of one target."""
        assert self.assignment is not None
        if self.count_seed is None or rows.weights is None:
            return rows, self.assignment
        split = self.split_counts(rows.y, rows.weights, family_name)
        return split.split_rows(rows), split.assignment

    def reduce_source(self, source: Source) -> Source:
        """Return `source` with a reduction that has one summary for each fold."""
        if source.dataset is not None:
            source = replace(source, dataset=SampledDataset.from_dataset(source.dataset))
        if self.assignment is None or self.count_seed is not None:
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
        make_fixed_penalty: PenaltyFactory,
        tuner_type: type[LinearTuner] = LinearTuner,
    ) -> LinearTuner:
        """Return a tuner that scores by this plan. `source` must come from `reduce_source`."""
        fold_summaries = source.folds if self.assignment else ()
        is_forward = self.method == "forward"
        fold_rows = None
        if self.assignment and source.dataset is not None:
            fold_rows = FoldRows(source.dataset, self.assignment.fold_indices)
            if self.count_seed is not None:
                split = self.split_counts(*load_targets(source.dataset), "gaussian")
                parts, folds = split.split_dataset(source.dataset), split.assignment.fold_indices
                fold_rows = FoldRows(parts, folds)
                fold_summaries = list(reduce_dataset(parts, folds).folds.values())
        return tuner_type(
            design,
            make_unit_penalty,
            make_fixed_penalty,
            SampledDataset.from_dataset(source.dataset) if source.dataset else None,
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
    return dataset.row_count >= _MIN_TUNING_ROW_COUNT and dataset.group_count != 1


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
        conflicts = {
            "would split the `groups`": dataset.group_count,
            "takes no `cv.folds`": cv.folds,
            'needs a `weight_kind` of "relative", not "counts"': _has_counts(source),
        }
        if cause := next((cause for cause, applies in conflicts.items() if applies), None):
            message = f'Leave-one-out {cause}. Set `cv.method` to "folds".'
            raise InvalidInputError(
                "invalid_request", message, "/cv/method", options=("cv.method",)
            )
    elif (
        dataset is None
        or cv.uses_folds
        or _has_counts(source)
        or not _can_leave_one_out(dataset, level_count)
    ):
        return create_fold_plan(source, cv, SQUARED_ERROR_FOLD_COUNT)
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
    assignment = FoldAssignment.assign_randomly(unit_count, fold_count, cv.seed, strata)
    if _has_counts(source):
        return FoldPlan("folds", fold_count, assignment, [], count_seed=cv.seed)
    notes = _build_duplicate_notes(dataset)
    return FoldPlan("folds", len(assignment.scored_folds), assignment, notes)


def _has_counts(source: Source) -> bool:
    """Return whether random folds must split the weight of each row of `source`."""
    return source.has_weights and source.weight_kind == "counts" and not source.columns.groups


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
            "Write `groups` as numbers, as dates such as 2026-01-31, or as ordered categories, "
            "which in Parquet must be of text."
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
