"""The settings of a worker's memory allocators, and the return of freed memory to the system."""

import ctypes
import os
import sys

from noiseridge.system_resources import THREAD_COUNT, get_process_memory_limits

_M_ARENA_MAX = -8  # The parameter of `mallopt`, from glibc's malloc.h.
_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None


def configure_allocators() -> None:
    """Configure this process and its children. It must precede the import of polars and pyarrow.

    A variable that is already set is kept.
    """
    # With an arena for each thread, glibc reserves 64 MB of addresses for each, cannot reuse a
    # block that another thread freed, and `malloc_trim` leaves the top of each arena resident.
    arena_count = int(os.environ.setdefault("MALLOC_ARENA_MAX", "1"))
    _call_glibc("mallopt", _M_ARENA_MAX, arena_count)
    # pyarrow's own allocator reserves 1 GB of addresses.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Without its background thread, polars' jemalloc releases memory only while it is in use.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "background_thread:true")
    if get_process_memory_limits():  # Each thread's stack counts toward these.
        for name in ("POLARS_MAX_THREADS", "OMP_NUM_THREADS"):  # pyarrow reads the second.
            os.environ.setdefault(name, str(THREAD_COUNT))


def release_freed_memory() -> None:
    """Return the free pages of the heap to the system. glibc would keep them for reuse."""
    _call_glibc("malloc_trim", 0)


def _call_glibc(name: str, *arguments: int) -> None:
    """Call the function `name`, unless the C library has none."""
    if function := getattr(_LIBC, name, None):
        function(*arguments)
