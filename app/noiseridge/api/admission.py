"""Admission control for one worker: its buffered bytes, queued requests and computations."""

import asyncio
import errno
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, override

from noiseridge.api.problems import ServiceUnavailableError
from noiseridge.core.costs import Budget, ComputationCancelledError, active_budget
from noiseridge.limits import MB, ReserveBytes
from noiseridge.refusals import LimitExceededError
from noiseridge.settings import Settings

# A request up to this size is exempt from a quota, so that large requests cannot starve it.
_QUOTA_EXEMPT_BYTES = 2**18
# The temporary directory is full, read-only or deleted.
_DISK_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.ENOENT)


def make_busy_error() -> ServiceUnavailableError:
    return ServiceUnavailableError(
        "busy", "The service is busy. Retry after the number of seconds in Retry-After."
    )


def make_disk_error() -> ServiceUnavailableError:
    return ServiceUnavailableError(
        "no_disk_space", "The server cannot write to its temporary directory. Retry later."
    )


class ByteQuota:
    """A capacity that all requests draw on, from the event loop and from compute threads."""

    def __init__(self, capacity_bytes: float) -> None:
        self._capacity_bytes = capacity_bytes
        self._used_bytes = 0
        self._lock = threading.Lock()

    @contextmanager
    def open_lease(self) -> Iterator[ReserveBytes]:
        """Yield a function that reserves a number of bytes until the context exits."""
        leased_bytes = 0

        def reserve_bytes(byte_count: int) -> None:
            nonlocal leased_bytes
            with self._lock:
                self._check_capacity(leased_bytes + byte_count, self._used_bytes - leased_bytes)
                leased_bytes += byte_count
                self._used_bytes += byte_count

        try:
            yield reserve_bytes
        finally:
            with self._lock:
                self._used_bytes -= leased_bytes

    def _check_capacity(self, lease_bytes: int, other_bytes: int) -> None:
        """Raise ServiceUnavailableError if a large lease does not fit beside the other leases."""
        exceeds_capacity = lease_bytes + other_bytes > self._capacity_bytes
        if exceeds_capacity and other_bytes > 0 and lease_bytes > _QUOTA_EXEMPT_BYTES:
            raise make_busy_error()


class DiskQuota(ByteQuota):
    """The capacity of the temporary directory, which even a single request cannot exceed."""

    @override
    def _check_capacity(self, lease_bytes: int, other_bytes: int) -> None:
        if lease_bytes > max(self._capacity_bytes, _QUOTA_EXEMPT_BYTES):
            raise LimitExceededError(
                "too_much_disk",
                "The upload, its decompressed content and the response need over "
                f"{self._capacity_bytes / MB:,g} MB of temporary disk space, which is the limit. "
                "Send fewer rows.",
            )
        super()._check_capacity(lease_bytes, other_bytes)


class AdmissionController:
    """The quotas, the queue and the compute threads of one worker."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.memory_quota = ByteQuota(settings.buffer_mb * MB)
        self.disk_quota = DiskQuota(settings.spool_mb * MB)
        self._executor = ThreadPoolExecutor(settings.compute_slots, thread_name_prefix="compute")
        self._job_count = 0  # Queued and running.

    def check_queue_capacity(self) -> None:
        """Raise ServiceUnavailableError if all compute slots are in use and the queue is full."""
        if self._job_count >= self.settings.compute_slots + self.settings.queue_length:
            raise make_busy_error()

    async def run_job[T](
        self, job: Callable[[], T], reserve_disk: ReserveBytes, client_disconnect: Awaitable[object]
    ) -> T:
        """Run `job` on a compute thread with a new budget, and return its result.

        Raise ComputationCancelledError if `client_disconnect` completes first, and
        ServiceUnavailableError if the queue is full or the job waits longer than `queue_seconds`.
        """
        disconnect_task = asyncio.ensure_future(client_disconnect)
        try:
            self.check_queue_capacity()
        except ServiceUnavailableError:
            disconnect_task.cancel()
            raise
        budget = self.settings.create_limits()
        budget.reserve_disk = reserve_disk
        future = self._executor.submit(_run_with_budget, budget, job)
        disconnect_task.add_done_callback(partial(_cancel_job, budget, future))
        loop = asyncio.get_running_loop()
        queue_timeout = loop.call_later(self.settings.queue_seconds, future.cancel)
        self._job_count += 1
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            if not future.cancelled():
                raise
            if budget.cancelled:
                raise ComputationCancelledError from None
            raise make_busy_error() from None
        finally:
            self._job_count -= 1
            queue_timeout.cancel()
            disconnect_task.cancel()
            # These refer to the job's exception, whose traceback refers to this frame. The cycle
            # would keep the request's data alive until a full garbage collection.
            del future, queue_timeout, disconnect_task


def _cancel_job(budget: Budget, future: Future[Any], _disconnect_task: object) -> None:
    budget.cancelled = True  # Stops a running job at its next cancellation check.
    future.cancel()  # Removes a queued job, and has no effect on a running one.


def _run_with_budget[T](budget: Budget, job: Callable[[], T]) -> T:
    """Return the result of `job`, and translate exhaustion of memory or disk into a Refusal."""
    budget.start_time = time.monotonic()  # Time spent in the queue does not count.
    token = active_budget.set(budget)
    try:
        return job()
    except MemoryError:
        message = "The server ran out of memory. Send fewer rows or features."
        raise LimitExceededError("too_much_memory", message) from None
    except OSError as error:
        if error.errno in _DISK_ERRNOS:
            raise make_disk_error() from None
        raise
    finally:
        active_budget.reset(token)
