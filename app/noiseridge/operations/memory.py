"""The estimate of a request's peak memory, from the shape of its data and from its options.

The counts are of float64 values. Their factors are measured by `python -m benchmarks memory`, which
must be run again when a solver changes. The buffers of the file readers and of the response are
not counted: each is sized as a small fraction of the limit.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from noiseridge.core.costs import FLOAT_BYTES
from noiseridge.core.data.dataset import compute_block_row_count
from noiseridge.core.imputation.estimation import get_sample_size
from noiseridge.limits import check_memory_limit, get_limits
from noiseridge.refusals import LimitExceededError
from noiseridge.source import Source
from noiseridge.system_resources import THREAD_COUNT

DISABLE_SIMULATION_HINT = "Set `simulation.enabled` to false."
_RANDOM_VALUES_PER_SECOND = 1e8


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

    @classmethod
    def from_source(cls, source: Source) -> _Shape:
        if dataset := source.dataset:
            stored_count = dataset.stored_column_count + dataset.target_count
            return cls(dataset.row_count, dataset.feature_count, stored_count, dataset.target_count)
        feature_count = len(source.columns.features)
        row_count = sum(len(summary.factor) for summary in source.folds)
        return cls(row_count, feature_count, feature_count + 1, 1)

    def count_summary_values(self, summary_count: int = 1) -> int:
        """A summary keeps its rows until it has four for each feature, and is then factorized."""
        row_count = min(self.row_count, 4 * self.feature_count * summary_count)
        return row_count * (self.feature_count + self.target_count)


def check_request_limits(operation: str, request: Any, source: Source) -> None:
    """Reject the `request` for `operation` on `source` if it would exceed the memory limit.

    A request that fits only on one thread is run on one thread.
    """
    limits = get_limits()
    if limits.memory_bytes == math.inf:
        return
    terms = list(iter_memory_terms(operation, request, source))
    largest = max(terms, key=lambda term: term.compute_bytes(1))
    required_bytes = sum(term.compute_bytes(1) for term in terms)
    check_memory_limit(required_bytes, "The request", largest.hint, options=largest.options)
    parallel_bytes = sum(term.compute_bytes(THREAD_COUNT) for term in terms)
    limits.is_serial |= parallel_bytes > limits.memory_bytes
    _check_copy_count(operation, request, _Shape.from_source(source))


def check_simulation_memory(feature_count: int) -> None:
    """Reject a simulation that exceeds the limit. Unlike the request, it may be skipped."""
    required_bytes = FLOAT_BYTES * 32 * feature_count**2
    check_memory_limit(
        required_bytes, "The simulation", DISABLE_SIMULATION_HINT, options=("simulation.enabled",)
    )


def iter_memory_terms(operation: str, request: Any, source: Source) -> Iterator[MemoryTerm]:
    """Yield the terms whose sum is the estimate. Options that `request` lacks count as unset."""
    shape, options = _Shape.from_source(source), vars(request)
    row_count, feature_count, stored_count, target_count = shape
    rank = min(row_count, feature_count)
    if "data" in options:
        yield MemoryTerm(row_count * stored_count)
    if options.get("missing") == "fill":
        sample_row_count = min(row_count, get_sample_size(stored_count))
        hint = 'Send fewer features, or set `missing` to "mean".'
        yield MemoryTerm(8 * sample_row_count * stored_count, 0, hint, ("missing",))
    if options.get("include_u") or options.get("include_contributions"):
        number_count = row_count * min(rank, options.get("components") or rank)
        number_count = min(number_count, get_limits().max_response_number_count)
        hint = "Send fewer rows, or set `include_u` to false."
        yield MemoryTerm(3 * number_count, 0, hint, ("include_u",))
    if operation in ("attenuation", "correction", "glm"):
        square_count = feature_count * (feature_count + len(source.columns.groups))
        yield MemoryTerm(8 * square_count, 0, "Send fewer features or category levels.")

    is_gaussian = (options.get("family") or "gaussian") == "gaussian" and not source.columns.labels
    if source.is_sparse or not is_gaussian:
        yield _estimate_iterative_fits(shape, options, source)
        return
    block_count = min(row_count, compute_block_row_count(stored_count)) * stored_count
    yield MemoryTerm(2 * shape.count_summary_values(), 2 * block_count)
    if operation == "summary":
        return
    factorization_count = 4 * rank * (feature_count + target_count) + 6 * rank**2
    yield MemoryTerm(factorization_count, 0, "Send fewer features or category levels.")
    if fold_count := _count_linear_folds(options, source):
        merged_count = (1 + math.log2(fold_count)) * shape.count_summary_values()
        shared_count = 2 * shape.count_summary_values(fold_count) + merged_count + 4 * row_count
        hint = "Send fewer features, or lower `cv.folds`."
        yield MemoryTerm(shared_count, factorization_count, hint, ("cv.folds",))


def _count_linear_folds(options: dict[str, Any], source: Source) -> int:
    """Return the number of folds of least squares, or 0 for leave-one-out or no validation."""
    if "cv" not in options:
        return 0
    cv = options["cv"]
    if (cv and cv.uses_folds) or source.columns.groups or source.weight_kind == "counts":
        return (cv and cv.folds) or 10
    return 0


def _estimate_iterative_fits(shape: _Shape, options: dict[str, Any], source: Source) -> MemoryTerm:
    """Return the term of fits that hold all rows. Each thread fits one fold, or one class."""
    row_count, feature_count, stored_count, target_count = shape
    fit_count = max(len(source.columns.labels or ()), target_count)
    has_noise = options.get("noise") or options.get("tune") not in (None, "ridge")
    data_count = row_count * stored_count
    vector_count = fit_count * (row_count + feature_count)
    per_thread_count = (8 if has_noise else 2) * data_count + 8 * vector_count
    hint = "Send fewer rows, features or classes."
    return MemoryTerm(4 * data_count + 8 * vector_count, per_thread_count, hint)


def _check_copy_count(operation: str, request: Any, shape: _Shape) -> None:
    """Reject `simulation.copies` beyond the timeout. All other work is bounded by the input."""
    simulation = getattr(request, "simulation", None)
    if not (simulation and simulation.enabled and simulation.copies):
        return
    check_simulation_memory(shape.feature_count)
    is_gaussian = request.noise.kind not in ("dropout", "sequence")
    if operation == "equivalence" and is_gaussian and simulation.sampler == "auto":
        return  # Sufficient statistics are sampled, at the same cost for any number of copies.
    values_per_copy = shape.row_count * shape.feature_count
    max_copy_count = get_limits().seconds * _RANDOM_VALUES_PER_SECOND // values_per_copy
    if simulation.copies > max_copy_count:
        raise LimitExceededError(
            "too_much_work",
            f"`simulation.copies` is {simulation.copies:,}, but the time limit allows at most "
            f"{max_copy_count:,.0f} for this data. Lower it, or send fewer rows.",
            options=("simulation.copies",),
        )
