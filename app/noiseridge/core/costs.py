"""Time and memory budgets.

Each expensive stage reserves its estimated cost before it starts, so that an oversized request is
rejected before the work is done. Without an active budget, nothing is limited.
"""

import math
import threading
import time
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

from noiseridge.core.errors import ComputationError

type Stage = Literal[
    "read", "decode", "decompress", "reduce", "factorize", "row_pass", "leave_one_out", "folds",
    "simulate", "draw_copies", "glm", "tune_glm", "impute",
]  # fmt: skip

# Conservative rates for one core. They are fixed so that rejection depends on the shape of the
# data and not on the load.
_FLOPS_PER_SECOND = 2e10
_ELEMENTS_PER_SECOND = 1e8
_BYTES_PER_ELEMENT = 8


@dataclass
class BudgetExceededError(ComputationError):
    """The `required` amount of `resource` exceeds its `limit`.

    `stage` is None if the elapsed time, and not an estimate, exceeded the limit.
    """

    stage: Stage | None
    resource: Literal["seconds", "bytes"]
    required: float
    limit: float


class ComputationCancelledError(Exception):
    """The caller set `Budget.cancelled`, for example because the client disconnected."""


@dataclass
class Budget:
    """The limits of one computation, its estimated time so far, and its most recent stage."""

    seconds: float = math.inf
    memory_bytes: float = math.inf
    cancelled: bool = False
    start_time: float = field(default_factory=time.monotonic)
    reserved_seconds: float = 0.0
    stage: Stage | None = None


active_budget: ContextVar[Budget] = ContextVar("budget")
# In a task on the thread pool, an event that is set once its caller no longer needs the result.
task_cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)


def raise_if_cancelled() -> None:
    """Raise an error if the task or the active budget was cancelled, or the time limit elapsed.

    Long loops must call this between iterations, because a thread cannot be interrupted.
    """
    if (cancellation := task_cancellation.get()) and cancellation.is_set():
        raise ComputationCancelledError
    budget = active_budget.get(None)
    if budget is None:
        return
    if budget.cancelled:
        raise ComputationCancelledError
    elapsed_seconds = time.monotonic() - budget.start_time
    if elapsed_seconds > budget.seconds:
        raise BudgetExceededError(None, "seconds", elapsed_seconds, budget.seconds)


def reserve_budget(
    stage: Stage, *, flops: float = 0, element_count: float = 0, peak_element_count: float = 0
) -> None:
    """Add the estimated time of `stage` to the active budget.

    The estimate counts `flops` operations in BLAS and `element_count` elementwise operations.
    Raise BudgetExceededError if the total time, or `peak_element_count` float64 values, exceeds
    its limit.
    """
    raise_if_cancelled()
    budget = active_budget.get(None)
    if budget is None:
        return
    total_seconds = (
        budget.reserved_seconds + flops / _FLOPS_PER_SECOND + element_count / _ELEMENTS_PER_SECOND
    )
    if total_seconds > budget.seconds:
        raise BudgetExceededError(stage, "seconds", total_seconds, budget.seconds)
    peak_bytes = _BYTES_PER_ELEMENT * peak_element_count
    if peak_bytes > budget.memory_bytes:
        raise BudgetExceededError(stage, "bytes", peak_bytes, budget.memory_bytes)
    budget.reserved_seconds = total_seconds
    budget.stage = stage
