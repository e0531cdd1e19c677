"""The budget of a computation: its cancellation, timeout and memory limit.

Without an active budget, nothing is limited.
"""

import math
import threading
import time
from contextvars import ContextVar
from dataclasses import dataclass, field

from noiseridge.core.errors import ComputationError

FLOAT_BYTES = 8
# Above this many features, an optional square matrix would dominate the time and the response.
MAX_REPORTED_MATRIX_SIZE = 256


@dataclass
class TimeLimitError(ComputationError):
    """The computation has run for longer than `seconds`."""

    seconds: float


class ComputationCancelledError(Exception):
    """The caller set `Budget.cancelled`, for example because the client disconnected."""


@dataclass
class Budget:
    """The limits of one computation. If `is_serial`, it does not use the thread pool."""

    seconds: float = math.inf
    memory_bytes: float = math.inf
    is_serial: bool = False
    cancelled: bool = False
    start_time: float = field(default_factory=time.monotonic)


active_budget: ContextVar[Budget] = ContextVar("budget", default=Budget())  # noqa: B039
# In a task on the thread pool, an event that is set once its caller no longer needs the result.
task_cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)


def raise_if_cancelled() -> None:
    """Raise an error if the task or the active budget was cancelled, or the time limit elapsed.

    Long loops must call this between iterations, because a thread cannot be interrupted.
    """
    budget, cancellation = active_budget.get(), task_cancellation.get()
    if budget.cancelled or (cancellation and cancellation.is_set()):
        raise ComputationCancelledError
    if time.monotonic() - budget.start_time > budget.seconds:
        raise TimeLimitError(budget.seconds)


def check_allocation(element_count: float) -> None:
    """Raise MemoryError if `element_count` float64 values exceed the memory limit.

    This is for an array whose need depends on the values of the data, so that the request's
    estimate cannot include it.
    """
    if FLOAT_BYTES * element_count > active_budget.get().memory_bytes:
        raise MemoryError
