"""Limit BLAS to one thread during a computation, and restore the host's limit afterwards.

BLAS's own threads would oversubscribe the cores, and rounding varies with their count.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import OpenBLASController, ThreadpoolController

# This import loads scipy's BLAS, so that ThreadpoolController finds it.
import noiseridge.core.numerics.lapack  # noqa: F401

# Pairs of a threadpoolctl library controller and a thread count.
type _ThreadCounts = list[tuple[Any, int]]


class _BlasThreadLimiter:
    """A factory of context managers that limit BLAS to one thread.

    A process-wide limit is reference counted, so that the last context to exit restores it. A
    thread-local limit is restored by the context that set it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._process_wide_counts: _ThreadCounts = []

    @contextmanager
    def __call__(self) -> Iterator[None]:
        thread_local_counts = _limit_libraries(_find_libraries(is_thread_local=True))
        with self._lock:
            if self._reference_count == 0:
                self._process_wide_counts = _limit_libraries(_find_libraries(is_thread_local=False))
            self._reference_count += 1
        try:
            yield
        finally:
            _set_thread_counts(thread_local_counts)
            with self._lock:
                self._reference_count -= 1
                if self._reference_count == 0:
                    _set_thread_counts(self._process_wide_counts)


single_threaded_blas = _BlasThreadLimiter()


def limit_pool_thread() -> None:
    """Set the thread-local limits of the calling thread, for the rest of its life."""
    _limit_libraries(_find_libraries(is_thread_local=True))


def _limit_libraries(libraries: Iterable[Any]) -> _ThreadCounts:
    """Limit `libraries` to one thread, and return the previous count of each one that changed."""
    previous_counts = [
        (library, count) for library in libraries if (count := library.get_num_threads()) != 1
    ]
    _set_thread_counts([(library, 1) for library, _ in previous_counts])
    return previous_counts


def _set_thread_counts(thread_counts: _ThreadCounts) -> None:
    for library, count in thread_counts:
        library.set_num_threads(count)
        # Otherwise threadpoolctl ignores every later change that another thread makes.
        OpenBLASController.clear_controlling_thread()


@cache
def _find_libraries(*, is_thread_local: bool) -> list[Any]:
    """Return the controllers of the BLAS libraries whose limit is, or is not, thread-local."""
    controllers = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in controllers if _has_local_limit(library) == is_thread_local]


def _has_local_limit(library: Any) -> bool:
    is_openmp_openblas = library.internal_api == "openblas" and library.threading_layer == "openmp"
    return bool(is_openmp_openblas or library.internal_api == "mkl")
