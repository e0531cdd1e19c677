"""Admission control for one worker: its buffered bytes, queued requests and computations."""

import asyncio
import errno
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from starlette.types import Receive

from noiseridge.api.allocators import release_freed_memory
from noiseridge.api.problems import ServiceUnavailableError
from noiseridge.core.costs import Budget, ComputationCancelledError, active_budget
from noiseridge.limits import MB, ReserveBytes
from noiseridge.refusals import LimitExceededError
from noiseridge.settings import Settings

# A request up to this size is exempt from a quota, so that large requests cannot starve it.
SMALL_REQUEST_BYTES = 2**18
# The settings of the slot for small served predictions. A short body can still be costly, for
# example if it is compressed, or if the model has many classes.
_SMALL_JOB_LIMITS = {
    "compute_slots": 1,
    "max_compute_seconds": 1,
    "max_memory_mb": 32,  # This also keeps the job off the thread pool, which may be busy.
    "max_unpacked_mb": 1,
    "max_response_mb": 2,
}
_RELEASE_DELAY_SECONDS = 3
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

    def __init__(self, capacity_bytes: float, *, is_disk: bool = False) -> None:
        self._capacity_bytes, self._is_disk = capacity_bytes, is_disk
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
        """Reject a large lease that does not fit beside the other leases, or on the disk alone."""
        if lease_bytes <= SMALL_REQUEST_BYTES or lease_bytes + other_bytes <= self._capacity_bytes:
            return
        if self._is_disk and lease_bytes > self._capacity_bytes:
            raise LimitExceededError(
                "too_much_disk",
                "The upload, its decompressed content and the response need over "
                f"{self._capacity_bytes / MB:,g} MB of temporary disk space, which is the limit. "
                "Send fewer rows.",
            )
        if other_bytes > 0:
            raise make_busy_error()


class AdmissionController:
    """The quotas and the compute queues of one worker."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.memory_quota = ByteQuota(settings.buffer_mb * MB)
        self.disk_quota = ByteQuota(settings.spool_mb * MB, is_disk=True)
        self.queue = ComputeQueue(settings)
        small_limits = {
            name: min(limit, getattr(settings, name)) for name, limit in _SMALL_JOB_LIMITS.items()
        }
        self._small_queue = ComputeQueue(settings.model_copy(update=small_limits))

    async def run_small_job[T](
        self, job: Callable[[], T], reserve_disk: ReserveBytes, receive: Receive
    ) -> T:
        """Run `job` as `queue` does, but in a slot of its own if all others are in use.

        A job that exceeds the lower limits of that slot is run again in `queue`.
        """
        if self.queue.job_count >= self.settings.compute_slots:
            with suppress(LimitExceededError, ServiceUnavailableError):
                return await self._small_queue.run_job(job, reserve_disk, receive)
        return await self.queue.run_job(job, reserve_disk, receive)


class ComputeQueue:
    """Compute threads, and the jobs that wait for them."""

    def __init__(self, settings: Settings) -> None:
        self.job_count = 0  # Queued and running.
        self._settings = settings
        self._executor = ThreadPoolExecutor(settings.compute_slots, thread_name_prefix="compute")
        self._release_timer: asyncio.TimerHandle | None = None

    def check_capacity(self) -> None:
        """Raise ServiceUnavailableError if all compute slots are in use and the queue is full."""
        if self.job_count >= self._settings.compute_slots + self._settings.queue_length:
            raise make_busy_error()

    async def run_job[T](
        self, job: Callable[[], T], reserve_disk: ReserveBytes, receive: Receive
    ) -> T:
        """Run `job` on a compute thread with a new budget, and return its result.

        Raise ComputationCancelledError if the client disconnects first, and ServiceUnavailableError
        if the queue is full or the job waits longer than `queue_seconds`.
        """
        self.check_capacity()
        budget = self._settings.create_limits()
        budget.reserve_disk = reserve_disk
        future = self._executor.submit(_run_with_budget, budget, job)
        # After the body, the only ASGI message that can arrive is the client's disconnect.
        disconnect_task = asyncio.ensure_future(receive())
        disconnect_task.add_done_callback(partial(_cancel_job, budget, future))
        loop = asyncio.get_running_loop()
        queue_timeout = loop.call_later(self._settings.queue_seconds, future.cancel)
        self.job_count += 1
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            if not future.cancelled():
                raise
            if budget.cancelled:
                raise ComputationCancelledError from None
            raise make_busy_error() from None
        finally:
            self.job_count -= 1
            # One timer serves all jobs that end before it fires, which bounds its cost under load.
            self._release_timer = self._release_timer or loop.call_later(
                _RELEASE_DELAY_SECONDS, self._release_memory
            )
            queue_timeout.cancel()
            disconnect_task.cancel()
            # These refer to the job's exception, whose traceback refers to this frame. The cycle
            # would keep the request's data alive until a full garbage collection.
            del future, queue_timeout, disconnect_task

    def _release_memory(self) -> None:
        self._release_timer = None
        if self.job_count == 0:  # Otherwise the running job sets the timer again.
            release_freed_memory()


def _cancel_job(budget: Budget, future: Future[Any], _disconnect_task: object) -> None:
    budget.cancelled = True  # Stops a running job at its next cancellation check.
    future.cancel()  # Removes a queued job, and has no effect on a running one.


def _run_with_budget[T](budget: Budget, job: Callable[[], T]) -> T:
    """Return the result of `job`, and translate exhaustion of memory or disk into a Refusal."""
    budget.start_time = time.monotonic()  # Time spent in the queue does not count.
    try:
        with active_budget.set(budget):
            return job()
    except MemoryError:
        message = "The request needs more memory than the limit. Send fewer rows or features."
        raise LimitExceededError("too_much_memory", message) from None
    except OSError as error:
        if error.errno in _DISK_ERRNOS:
            raise make_disk_error() from None
        raise
