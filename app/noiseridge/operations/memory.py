"""The estimate of a request's peak memory, from the shape of its data and from its options.

The counts are of float64 values. Their factors are measured by `python -m benchmarks memory`, which
must be run again when a solver changes. The buffers of the file readers and of the response are
not counted: each is sized as a small fraction of the limit.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from noiseridge.core.costs import FLOAT_BYTES
from noiseridge.core.data.dataset import compute_block_row_count
from noiseridge.core.imputation.estimation import get_sample_size
from noiseridge.core.validation.sample import SAMPLE_ROW_COUNT
from noiseridge.limits import check_memory_limit, get_limits
from noiseridge.refusals import LimitExceededError
from noiseridge.source import Source
from noiseridge.system_resources import THREAD_COUNT
lazy from noiseridge.operations.fold_planning import GLM_FOLD_COUNT, SQUARED_ERROR_FOLD_COUNT

DISABLE_SIMULATION_HINT = "Set `simulation.enabled` to false."
_FEWER_FEATURES_HINT = "Send fewer features or category levels."
_RANDOM_VALUES_PER_SECOND = 1e8

# The fields of a request, by name. Each operation has only some of the options that matter here.
type RequestFields = Mapping[str, Any]


class MemoryTerm(NamedTuple):
    """The values that one part of a computation holds, and those that each thread adds.

    `hint` says how to lower them, and `options` lists the request options that it names.
    """

    shared_count: float
    per_thread_count: float = 0
    hint: str = "Send fewer rows or features."
    options: tuple[str, ...] = ()

    def compute_bytes(self, thread_count: int) -> float:
        return FLOAT_BYTES * (self.shared_count + thread_count * self.per_thread_count)


class _Shape(NamedTuple):
    """The size of the data. A row stores `stored_count` values for its features and targets."""

    row_count: int
    feature_count: int
    stored_count: int
    target_count: int


def check_request_limits(operation: str, fields: RequestFields, source: Source) -> None:
    """Reject a request for `operation` on `source` if it would exceed the memory limit.

    A request that fits only on one thread is run on one thread.
    """
    limits, terms = get_limits(), list(iter_memory_terms(operation, fields, source))
    largest = max(terms, key=lambda term: term.compute_bytes(1))
    required_bytes = sum(term.compute_bytes(1) for term in terms)
    check_memory_limit(required_bytes, "The request", largest.hint, options=largest.options)
    parallel_bytes = sum(term.compute_bytes(THREAD_COUNT) for term in terms)
    limits.is_serial |= parallel_bytes > limits.memory_bytes
    simulation = fields.get("simulation")
    if simulation and simulation.enabled and simulation.copies:
        check_simulation_memory(len(source.columns.features))
        # For Gaussian noise, `equivalence` samples sufficient statistics at a constant cost.
        is_gaussian = fields["noise"].kind not in ("dropout", "sequence")
        if not (operation == "equivalence" and is_gaussian and simulation.sampler == "auto"):
            _check_copy_count(simulation.copies, _get_shape(source))


def check_simulation_memory(feature_count: int) -> None:
    """Reject a simulation that exceeds the limit. Unlike the request, it may be skipped."""
    block_count = compute_block_row_count(feature_count) * feature_count
    required_bytes = FLOAT_BYTES * (40 * feature_count**2 + 2 * block_count)
    check_memory_limit(
        required_bytes, "The simulation", DISABLE_SIMULATION_HINT, options=("simulation.enabled",)
    )


def iter_memory_terms(
    operation: str, fields: RequestFields, source: Source
) -> Iterator[MemoryTerm]:
    """Yield the terms whose sum is the estimate."""
    row_count, feature_count, stored_count, _ = shape = _get_shape(source)
    if "data" in fields:
        yield MemoryTerm(row_count * stored_count)
    if fields.get("missing") == "fill":
        sample_count = min(row_count, get_sample_size(stored_count)) * stored_count
        hint = 'Send fewer features, or set `missing` to "mean".'
        yield MemoryTerm(6 * sample_count, 0, hint, ("missing",))
    if fields.get("include_u") or fields.get("include_contributions"):
        rank = min(row_count, feature_count, fields.get("components") or feature_count)
        number_count = min(row_count * rank, get_limits().max_response_number_count)
        yield MemoryTerm(3 * number_count, 0, "Send fewer rows, or omit U.", ("include_u",))
    if fields.get("include_out_of_fold"):
        yield MemoryTerm(6 * row_count * _count_fits(shape, source))
    if operation in ("attenuation", "correction", "glm"):
        square_count = feature_count * (feature_count + len(source.columns.groups))
        yield MemoryTerm(6 * square_count, 0, _FEWER_FEATURES_HINT)
    is_gaussian = fields.get("family") in (None, "gaussian") and not source.columns.labels
    if source.is_sparse or not is_gaussian:
        yield _estimate_iterative_fits(shape, fields, source)
    else:
        yield from _iter_closed_form_terms(operation, shape, fields, source)


def _iter_closed_form_terms(
    operation: str, shape: _Shape, fields: RequestFields, source: Source
) -> Iterator[MemoryTerm]:
    """Yield the terms of reducing the rows, factorizing their summary, and cross-validating."""
    row_count, feature_count, stored_count, target_count = shape
    rank, column_count = min(row_count, feature_count), feature_count + target_count

    def count_summary_values(summary_count: int) -> int:
        """A summary keeps its rows until it has four for each feature, and is then factorized."""
        return min(row_count, 4 * feature_count * summary_count) * column_count

    block_count = min(row_count, compute_block_row_count(stored_count)) * stored_count
    yield MemoryTerm(count_summary_values(1), 2 * block_count)
    if operation == "summary":
        return
    factorization_count = 3 * rank * column_count + 8 * rank**2
    # With many levels, each thread may fit another strength in place of a part of that work.
    fit_count = 2 * rank**2 * (operation == "train" and source.columns.has_many_levels)
    yield MemoryTerm(factorization_count - fit_count, fit_count, _FEWER_FEATURES_HINT)
    if "cv" not in fields:
        return
    yield MemoryTerm(2 * min(row_count, SAMPLE_ROW_COUNT) * stored_count)
    cv = fields["cv"]
    if (cv and cv.uses_folds) or source.columns.groups or source.weight_kind == "counts":
        fold_count = (cv and cv.folds) or SQUARED_ERROR_FOLD_COUNT
        merged_count = math.log2(fold_count) * count_summary_values(1)
        held_count = 2 * count_summary_values(fold_count) + fold_count * rank**2 + 4 * row_count
        hint = "Send fewer features, or lower `cv.folds`."
        yield MemoryTerm(merged_count + held_count, factorization_count, hint, ("cv.folds",))


def _estimate_iterative_fits(shape: _Shape, fields: RequestFields, source: Source) -> MemoryTerm:
    """Return the term of fits that hold all rows. Each thread fits one fold, or one class."""
    row_count, feature_count, stored_count, _ = shape
    has_noise = fields.get("noise") or fields.get("tune") not in (None, "ridge")
    if has_noise and fields.get("scaling") in ("center", "standardize", "unit_norm"):
        stored_count = max(stored_count, feature_count)  # Centered indicators are dense.
    if source.weight_kind == "counts":
        row_count *= GLM_FOLD_COUNT  # A row's counts are split into a row for each fold.
    data_count = row_count * stored_count
    vector_count = _count_fits(shape, source) * (row_count + feature_count)
    per_thread_count = (8 if has_noise else 3) * data_count + 8 * vector_count
    hint = "Send fewer rows, features or classes."
    return MemoryTerm(4 * data_count + 10 * vector_count, per_thread_count, hint)


def _get_shape(source: Source) -> _Shape:
    if dataset := source.dataset:
        # A nonzero of a sparse matrix also has an index.
        stored_count = dataset.stored_column_count * (1 + source.is_sparse) + dataset.target_count
        return _Shape(dataset.row_count, dataset.feature_count, stored_count, dataset.target_count)
    feature_count = len(source.columns.features)
    row_count = sum(len(summary.factor) for summary in source.folds)
    return _Shape(row_count, feature_count, feature_count + 1, 1)


def _count_fits(shape: _Shape, source: Source) -> int:
    return max(len(source.columns.labels or ()), shape.target_count)


def _check_copy_count(copy_count: int, shape: _Shape) -> None:
    """Reject more copies than the timeout allows. All other work is bounded by the input."""
    values_per_copy = shape.row_count * shape.feature_count
    max_copy_count = get_limits().seconds * _RANDOM_VALUES_PER_SECOND / values_per_copy
    if copy_count > max_copy_count:
        raise LimitExceededError(
            "too_much_work",
            f"`simulation.copies` is {copy_count:,}, but the time limit allows at most "
            f"{int(max_copy_count):,} for this data. Lower it, or send fewer rows.",
            options=("simulation.copies",),
        )
