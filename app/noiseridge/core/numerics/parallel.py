"""One thread pool per process. Results are returned in order, so they do not depend on load."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cache, partial
from itertools import chain, islice

from noiseridge.core.costs import active_budget, raise_if_cancelled, task_cancellation
from noiseridge.core.numerics.blas_threads import limit_libraries
from noiseridge.system_resources import SIGNAL_POLL_SECONDS, THREAD_COUNT


def map_in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield `function(item)` for each item in order, computed on the thread pool.

    `items` is consumed lazily, with a bounded number in flight. Cancellation is checked before
    each item. If the generator exits early, as on Ctrl-C, it cancels its tasks and waits for them.
    """
    remaining = iter(items)
    first_items = list(islice(remaining, 2))
    # A pool thread that waited for other pool tasks could deadlock.
    is_nested = task_cancellation.get() is not None
    is_serial = len(first_items) < 2 or is_nested or active_budget.get().is_serial
    remaining = chain(iter(first_items), remaining)
    del first_items  # Items may be large, and must be freed once they are consumed.
    pending: deque[Future[Result]] = deque()
    cancellation = threading.Event()
    try:
        for item in remaining:
            raise_if_cancelled()
            if is_serial:
                yield function(item)
                continue
            context = copy_context()
            context.run(task_cancellation.set, cancellation)
            pending.append(_get_pool(os.getpid()).submit(context.run, function, item))
            if len(pending) > THREAD_COUNT + 1:
                yield _pop_result(pending)
        while pending:
            yield _pop_result(pending)
    finally:
        if pending:
            cancellation.set()
            wait([future for future in pending if not future.cancel()])


def _pop_result[Result](pending: deque[Future[Result]]) -> Result:
    """Return the first future's result. It stays in `pending` if the wait is interrupted."""
    # A signal that another thread receives does not wake this one, which must run its handler.
    while not pending[0].done():
        wait([pending[0]], SIGNAL_POLL_SECONDS)
    return pending.popleft().result()


def split_range(count: int, max_length: int) -> list[slice]:
    """Return slices of nearly equal length, at most `max_length`, that partition range(count)."""
    max_length = max(max_length, 1)
    slice_count = (count + max_length - 1) // max_length
    return [
        slice(count * index // slice_count, count * (index + 1) // slice_count)
        for index in range(slice_count)
    ]


@cache
def _get_pool(process_id: int) -> ThreadPoolExecutor:
    """Return the pool of `process_id`. A forked child inherits a pool, but not its threads."""
    limit_blas = partial(limit_libraries, is_thread_local=True)
    return ThreadPoolExecutor(THREAD_COUNT, "noiseridge", initializer=limit_blas)
