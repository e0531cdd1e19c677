"""The resource limits of one request. The library and the command line have none."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from noiseridge.core.costs import FLOAT_BYTES, Budget, active_budget
from noiseridge.refusals import LimitExceededError

MB = 10**6

# A function that adds a number of bytes to a request's lease on a quota, or raises a Refusal.
type ReserveBytes = Callable[[int], None]


@dataclass
class Limits(Budget):
    """A budget of time and memory, with limits on the size of the data and of the response.

    `max_wide_feature_count` replaces `max_feature_count` for dense data that has no more than
    `max_feature_count` rows.
    """

    max_response_number_count: float = math.inf
    max_response_bytes: float = math.inf
    max_feature_count: float = math.inf
    max_wide_feature_count: float = math.inf
    max_sparse_feature_count: float = math.inf
    max_decompressed_bytes: float = math.inf
    reserve_disk: ReserveBytes | None = None


def get_limits() -> Limits:
    """Return the limits of the current request, which are all infinite outside the service."""
    budget = active_budget.get()
    return budget if isinstance(budget, Limits) else Limits()


def reserve_disk_space(byte_count: int) -> None:
    """Count `byte_count` more bytes of temporary files toward the quota until the request ends."""
    if reserve_disk := get_limits().reserve_disk:
        reserve_disk(byte_count)


def check_response_limit(number_count: float, hint: str, *, options: Sequence[str] = ()) -> None:
    """Reject a response of `number_count` numbers if that exceeds the limit.

    `hint` tells the user what to change, and `options` lists the request options that it names.
    """
    if number_count > (limit := get_limits().max_response_number_count):
        raise LimitExceededError(
            "answer_too_large",
            f"The response would hold {number_count:,.0f} numbers; the limit is {limit:,.0f}. "
            f"{hint}",
            options=options,
        )


def check_response_bytes_limit(byte_count: int) -> None:
    """Reject a response whose encoding has reached `byte_count` bytes if that exceeds the limit."""
    if byte_count > (limit := get_limits().max_response_bytes):
        raise LimitExceededError(
            "answer_too_large",
            f"The response would be larger than the limit of {limit / MB:,g} MB. Send fewer rows.",
        )


def check_shape_limit(row_count: int, feature_count: int) -> None:
    """Reject dense data that has too many features for its number of rows."""
    limits = get_limits()
    limit, wide_limit = limits.max_feature_count, limits.max_wide_feature_count
    if feature_count > wide_limit or min(row_count, feature_count) > limit:
        raise LimitExceededError(
            "too_many_features",
            f"The data has {feature_count:,} features; the limit is {limit:,.0f}, or "
            f"{wide_limit:,.0f} with at most {limit:,.0f} rows. "
            "Send fewer features, or send sparse data to `train`.",
        )


def check_square_matrix_limit(
    feature_count: int, task: str, hint: str, *, options: Sequence[str] = ()
) -> None:
    """Reject too many features for a `task` that needs a square matrix even on wide data.

    `hint` and `options` are as in `check_response_limit`.
    """
    if feature_count > (limit := get_limits().max_feature_count):
        message = f"{task} takes at most {limit:,.0f} features, not {feature_count:,}. {hint}"
        raise LimitExceededError("too_many_features", message, options=options)


def check_sparse_feature_limit(feature_count: int) -> None:
    """Reject sparse data that has too many features."""
    if feature_count > (limit := get_limits().max_sparse_feature_count):
        raise LimitExceededError(
            "too_many_features",
            f"The sparse data has {feature_count:,} features; the limit is {limit:,.0f}. "
            "Remove the rarest features, or use feature hashing.",
        )


def check_memory_limit(
    required_bytes: float, subject: str, hint: str, *, options: Sequence[str] = ()
) -> None:
    """Reject the `subject` of the message if its `required_bytes` exceed the limit.

    `hint` and `options` are as in `check_response_limit`.
    """
    if required_bytes > (limit := get_limits().memory_bytes):
        # The rounding keeps the two numbers apart.
        message = (
            f"{subject} would need about {math.ceil(required_bytes / MB):,} MB of memory; "
            f"the limit is {limit // MB:,.0f} MB. {hint}"
        )
        raise LimitExceededError("too_much_memory", message, options=options)


def check_decoding_limit(element_count: float) -> None:
    """Reject input whose decoding needs the memory of more float64 values than the limit allows."""
    hint = "Send fewer rows or columns in each request."
    check_memory_limit(FLOAT_BYTES * element_count, "Decoding the input", hint)


def check_decompression_limit(total_bytes: float, peak_bytes: float = 0) -> None:
    """Reject a file that decompresses to `total_bytes` if that exceeds the limit.

    `peak_bytes`, the most that is in memory at once, is checked against the memory budget.
    """
    if total_bytes > (limit := get_limits().max_decompressed_bytes):
        raise LimitExceededError(
            "unpacks_too_large",
            f"The file would decompress to {total_bytes / MB:,.0f} MB or more; the limit is "
            f"{limit / MB:,.0f} MB. Send fewer rows or columns.",
        )
    check_memory_limit(
        peak_bytes, "Decompressing the file", "Save it as CSV, or in smaller batches."
    )
