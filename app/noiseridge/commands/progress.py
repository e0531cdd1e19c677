"""Run a command's computation so that it shows its progress and can be interrupted."""

from collections.abc import Iterator
from contextlib import contextmanager

from noiseridge.core.costs import Budget, active_budget
from noiseridge.operations.operation import configure_computation
from noiseridge.presentation.progress import show_progress


@contextmanager
def run_with_progress() -> Iterator[None]:
    """Configure a computation, and show its progress while the context is active.

    On exit, by an interrupt too, any threads that are still computing stop at their next block.
    """
    budget = Budget()
    try:
        with active_budget.set(budget), show_progress(), configure_computation():
            yield
    finally:
        budget.cancelled = True
