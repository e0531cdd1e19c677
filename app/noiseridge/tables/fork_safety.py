"""Detect a forked process in which polars would deadlock.

A child inherits the state of polars' thread pool but not its threads, so it would wait forever.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

_POOL_THREAD_NAME = re.compile(rb"polars-\d|async-executor-")

# The process in which polars started its threads, if it has.
_pool_process_id: int | None = None


def claim_polars_pool() -> None:
    """Record that this process uses polars, or raise RuntimeError if an ancestor already did."""
    global _pool_process_id
    _pool_process_id = _pool_process_id or os.getpid()
    if _pool_process_id != os.getpid():
        raise RuntimeError(
            "This call needs polars, but the process was forked after its parent used polars, "
            'whose threads do not survive the "fork" start method. Use '
            'multiprocessing.get_context("spawn") or "forkserver", or pass numpy arrays without '
            "options such as `missing` and `passthrough`."
        )


def _detect_host_pool() -> None:
    """Record a pool that the host program started itself. Only Linux lists the thread names."""
    if _pool_process_id is not None:
        return
    for name_file in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # The thread may have exited.
            if _POOL_THREAD_NAME.match(name_file.read_bytes()):
                return claim_polars_pool()


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(before=_detect_host_pool)
