"""Limit BLAS to one thread during a computation, and restore the host's limit afterwards.

BLAS's own threads would oversubscribe the cores, and rounding varies with their count.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

from noiseridge.core.numerics import lapack

_ACCELERATE_PATH = "/System/Library/Frameworks/Accelerate.framework/Accelerate"
_OPENBLAS_SETTER_NAMES = [
    f"{prefix}openblas_set_num_threads{suffix}"
    for prefix in ("", "scipy_")
    for suffix in ("", "64_", "_64")
]


class _ThreadSetting(NamedTuple):
    """The accessors of one library's setting, in which the value 1 means a single thread."""

    get_value: Callable[[], int]
    set_value: Callable[[int], object]
    is_thread_local: bool


class _BlasThreadLimiter:
    """A factory of context managers that limit BLAS to one thread.

    A process-wide limit is reference counted, so that the last context to exit restores it. A
    thread-local limit is restored by the context that set it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._process_wide_values: dict[int, int] = {}

    @contextmanager
    def __call__(self) -> Iterator[None]:
        thread_local_values = limit_libraries(is_thread_local=True)
        with self._lock:
            # Every context sets the limit, since the host may have changed it after the first.
            self._process_wide_values |= limit_libraries(is_thread_local=False)
            self._reference_count += 1
        try:
            yield
        finally:
            _restore_values(thread_local_values)
            with self._lock:
                self._reference_count -= 1
                if self._reference_count == 0:
                    _restore_values(self._process_wide_values)


single_threaded_blas = _BlasThreadLimiter()


def limit_libraries(*, is_thread_local: bool) -> dict[int, int]:
    """Set the thread-local, or the process-wide, settings to 1.

    Return the previous value of each that changed, by its index in `_find_settings`.
    """
    previous_values = {}
    for index, setting in enumerate(_find_settings()):
        if setting.is_thread_local == is_thread_local and (value := setting.get_value()) != 1:
            previous_values[index] = value
            setting.set_value(1)
    return previous_values


def _restore_values(values: dict[int, int]) -> None:
    """Apply and remove each of `values`, which `limit_libraries` returned."""
    while values:
        index, value = values.popitem()
        _find_settings()[index].set_value(value)


@cache
def _find_settings() -> list[_ThreadSetting]:
    """Return the thread setting of each loaded BLAS library."""
    # The controller finds only loaded libraries. With this variable, which the commands set,
    # scipy's own OpenBLAS starts with one thread, so its slow import can wait until it is needed.
    if os.environ.get("OPENBLAS_NUM_THREADS") != "1":
        lapack.load_library()
    controllers = ThreadpoolController().select(user_api="blas").lib_controllers
    settings = list(map(_to_setting, controllers))
    if sys.platform == "darwin":
        # threadpoolctl does not control Accelerate. These functions exist from macOS 15 on.
        with suppress(OSError, AttributeError):
            library = ctypes.CDLL(_ACCELERATE_PATH)
            settings.append(
                _ThreadSetting(library.BLASGetThreading, library.BLASSetThreading, True)
            )
    return settings


def _to_setting(controller: Any) -> _ThreadSetting:
    is_openblas = controller.internal_api == "openblas"
    if is_openblas and controller.threading_layer != "openmp":
        # The controller's setter does nothing while another live thread has set a limit.
        library = controller.dynlib
        name = next(filter(partial(hasattr, library), _OPENBLAS_SETTER_NAMES))
        return _ThreadSetting(controller.get_num_threads, getattr(library, name), False)
    is_thread_local = is_openblas or controller.internal_api == "mkl"
    return _ThreadSetting(controller.get_num_threads, controller.set_num_threads, is_thread_local)
