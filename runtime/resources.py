"""The cores and the memory that this process may use."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from ..dsl import values
from ..dsl.exceptions import DataError

MOST_THREADS = 256
TAPE_MEGABYTES = 128  # by default, the adjoint uses checkpoints once its tape would be larger than this
# Allocations of fewer bytes than this are not checked against the free memory.
_UNCHECKED, _UNCHECKED_UNDER_A_LIMIT = 64 * 2**20, 2**20
_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def threads(wanted: int | None) -> int:
    """The number of threads to use: `wanted`, or else DYNAMOLD_THREADS, but at most one for each available core."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores = min(cores, _cpu_quota())
    if wanted is not None:
        return min(values.whole(wanted, "threads", 1, MOST_THREADS), cores)
    if setting := os.environ.get("DYNAMOLD_THREADS"):
        count = int(setting) if setting.isdecimal() else setting
        return min(values.whole(count, "DYNAMOLD_THREADS", 1, MOST_THREADS), cores)
    return cores


def tape_bytes(megabytes: float | None) -> int:
    """The budget for the adjoint's tape in bytes, given the `memory=` argument."""
    wanted = TAPE_MEGABYTES if megabytes is None else values.number(megabytes, "memory (in MB)", above=0, below=1e9)
    return int(wanted * 1e6)


def require(size: int, what: str, remedy: str) -> None:
    """Raise a DataError if `size` bytes would not fit in memory. Call this before allocating them."""
    if size <= _UNCHECKED_UNDER_A_LIMIT:  # reading the limits costs more than so small an allocation
        return
    # When ulimit restricts the process, even a small allocation may fail.
    if size > (_UNCHECKED_UNDER_A_LIMIT if _limits() else _UNCHECKED) and size > (free := available()):
        limited = " within the limit that ulimit or the job's scheduler sets" * bool(_limits())
        raise DataError(f"{what} needs {_amount(size)} of memory, and {_amount(free)} is free{limited}. {remedy}")


def available() -> int:
    """The number of bytes that this process can still allocate."""
    import psutil

    used = psutil.Process().memory_info()._asdict()
    rooms = [limit - used.get(name, 0) for name, limit in [*_limits().items(), *_cgroup_memory()]]
    return max(min([psutil.virtual_memory().available, *rooms]), 0)


def _limits() -> dict[str, int]:
    """The limits set by `ulimit -v`, `-d` and `-m`, keyed by psutil's name for the memory that each counts."""
    if sys.platform == "win32":
        return {}
    import resource

    # Linux does not enforce RLIMIT_RSS, but SLURM puts a job's limit there.
    kinds = {"vms": resource.RLIMIT_AS, "data": resource.RLIMIT_DATA, "rss": resource.RLIMIT_RSS}
    return {
        name: soft for name, kind in kinds.items() if (soft := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY
    }


@functools.cache
def _cgroup_memory() -> list[tuple[str, int]]:
    return [("rss", limit) for (limit,) in _cgroup_limits("memory", ["memory.limit_in_bytes"], ["memory.max"])]


@functools.cache
def _cpu_quota() -> int:
    quotas = _cgroup_limits("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"])
    return min([MOST_THREADS, *(math.ceil(quota / period) for quota, period in quotas if quota > 0)])


def _cgroup_limits(controller: str, version_1: list[str], version_2: list[str]) -> Iterator[list[int]]:
    """The numbers in these files, for this process's cgroup and each one above it.

    Docker limits the group that appears as the root. SLURM limits one in between, which joblib and Dask do not read.
    """
    for line in _OWN_CGROUPS.read_text().splitlines() if os.access(_OWN_CGROUPS, os.R_OK) else []:
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(",") or not controllers:
            top, names = (_CGROUPS / controller, version_1) if controllers else (_CGROUPS, version_2)
            for folder in (own := Path(group.lstrip("/")), *own.parents):
                with contextlib.suppress(OSError, ValueError):  # with no limit, the file is missing or says "max"
                    yield [int(word) for name in names for word in (top / folder / name).read_text().split()]


def _amount(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"
