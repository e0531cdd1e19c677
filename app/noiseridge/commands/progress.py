"""Report the progress of a long computation on standard error."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from noiseridge.core.costs import Budget, active_budget
from noiseridge.operations.error_mapping import STAGE_DESCRIPTIONS
from noiseridge.operations.operation import configure_computation

_INITIAL_DELAY_SECONDS = 2
_REFRESH_SECONDS = 0.5
_CLEAR_LINE = "\r\x1b[K"


@contextmanager
def run_with_progress() -> Iterator[None]:
    """Configure a computation, and report its stage while the context is active.

    On exit, by an interrupt too, any threads that are still computing stop at their next block.
    """
    budget, finished = Budget(), threading.Event()
    reporter = threading.Thread(target=_report_progress, args=(budget, finished), daemon=True)
    reporter.start()
    token = active_budget.set(budget)
    try:
        with configure_computation():
            yield
    finally:
        budget.cancelled = True
        active_budget.reset(token)
        finished.set()
        reporter.join()


def _report_progress(budget: Budget, finished: threading.Event) -> None:
    """Update one line on a terminal, or else print a line for each stage, until `finished`."""
    is_terminal, previous_stage = sys.stderr.isatty(), None
    while not finished.wait(_REFRESH_SECONDS if previous_stage else _INITIAL_DELAY_SECONDS):
        stage = STAGE_DESCRIPTIONS[budget.stage or "read"].activity
        line = f"{stage} ({time.monotonic() - budget.start_time:.0f} s)"
        if is_terminal:
            print(_CLEAR_LINE + line, end="", file=sys.stderr, flush=True)
        elif stage != previous_stage:
            print(line, file=sys.stderr, flush=True)
        previous_stage = stage
    if previous_stage and is_terminal:
        print(_CLEAR_LINE, end="", file=sys.stderr)
