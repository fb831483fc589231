"""How many threads a network uses when the user does not say."""

import math
import os
from collections.abc import Collection
from pathlib import Path

MOST_THREADS = 4


def default_threads(sysfs: Path = Path("/sys")) -> int:
    """The fast cores that this process may use, by its affinity and its quota, up to 4."""
    everywhere = range(os.cpu_count() or 1)
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else everywhere
    # Slow cores and a part of a core are left unused, as a slow thread holds the others up.
    fast = _fast_cores(cores, sysfs / "devices/system/cpu")
    return max(1, int(min(fast, _quota(sysfs / "fs/cgroup"), MOST_THREADS)))


def _fast_cores(cores: Collection[int], folder: Path) -> int:
    """How many of the cores are big ones. Big cores that differ a little in clock count alike."""
    try:
        speeds = [int((folder / f"cpu{core}/cpu_capacity").read_text()) for core in cores]
    except (OSError, ValueError):
        return len(cores)
    threshold = 0.75 * max(speeds)
    return sum(speed >= threshold for speed in speeds)


def _quota(cgroup: Path) -> float:
    """The cores' worth of time that the control group allows, in its version 2 or 1."""
    for files in ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]:
        try:
            quota, period = " ".join((cgroup / name).read_text() for name in files).split()
            return math.inf if quota in ("max", "-1") else int(quota) / int(period)
        except (OSError, ValueError):
            continue
    return math.inf
