"""The cores and memory that are available to this process, within its cgroups' limits."""

import math
import mmap
import os
import sys
from contextlib import suppress
from pathlib import Path
lazy import resource  # Windows has no such module.

# A signal that another thread receives does not interrupt a wait, so waits time out after this.
SIGNAL_POLL_SECONDS = 0.1

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


def count_usable_cores() -> int:
    """Return the number of cores that the CPU affinity and the cgroup's CPU quota allow."""
    core_counts = [os.process_cpu_count() or 1]
    for directory in _list_cgroup_directories("cpu"):
        # cgroup v2 has the quota and the period in one file, and v1 in two.
        match _read_integers(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota > 0:
                core_counts.append(math.ceil(quota / period))
    return min(core_counts)


def get_total_memory_limit() -> float:
    """Return the bytes of memory that all processes of the service can use together."""
    if sys.platform == "win32":
        return math.inf
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = [physical_bytes]
    for directory in _list_cgroup_directories("memory"):
        limits += _read_integers(directory, "memory.max", "memory.high", "memory.limit_in_bytes")
    return min(limits)


def get_process_memory_limits() -> dict[str, int]:
    """Return the bytes that one process can map, by the flag of `ulimit` that limits them."""
    if sys.platform == "win32":
        return {}
    kinds = {"-d": resource.RLIMIT_DATA, "-v": resource.RLIMIT_AS}
    return {
        flag: limit
        for flag, kind in kinds.items()
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY
    }


def read_resident_bytes() -> int:
    """Return the resident memory of this process, or 0 on a system other than Linux."""
    page_counts = _read_integers(Path("/proc/self"), "statm")
    return page_counts[1] * mmap.PAGESIZE if page_counts else 0


def _list_cgroup_directories(controller: str) -> list[Path]:
    """Return the v2 and v1 cgroups of this process and their ancestors, whose limits also apply.

    In a container, only the mount point may exist, and it is the container's own cgroup.
    """
    try:
        memberships = _CGROUP_MEMBERSHIP.read_text().splitlines()
    except OSError:
        return []
    directories = []
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount_point = _CGROUP_ROOT / controller if controllers else _CGROUP_ROOT
            cgroup = Path(path.lstrip("/"))
            directories += [mount_point / ancestor for ancestor in (cgroup, *cgroup.parents)]
    return directories


def _read_integers(directory: Path, *file_names: str) -> list[int]:
    """Return the integers in the named files. A file that is absent or contains "max" has none."""
    integers = []
    for file_name in file_names:
        with suppress(OSError, ValueError):
            integers += [int(token) for token in (directory / file_name).read_text().split()]
    return integers


# Each thread holds a block of rows. Its stacks and BLAS buffers also count toward a `ulimit`.
THREAD_COUNT = min(
    count_usable_cores(),
    8,
    *(max(limit // 600_000_000, 1) for limit in get_process_memory_limits().values()),
)
