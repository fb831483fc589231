"""The cores that this process may use."""

import math
import os
from pathlib import Path

MOST_THREADS = 4
SYSFS = Path("/sys")


def default_threads(sysfs: Path = SYSFS) -> int:
    """The fast cores that this process may use, by its affinity and its quota, up to 4."""
    # Slow cores and a part of a core are left unused, as a slow thread holds the others up.
    return max(1, int(min(len(fast_cores(sysfs)), _quota(sysfs / "fs/cgroup"), MOST_THREADS)))


def fast_cores(sysfs: Path = SYSFS) -> list[int]:
    """The big ones of its cores, the fastest first. Those that differ a little count alike."""
    everywhere = range(os.cpu_count() or 1)
    cores = sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else everywhere)
    try:
        speeds = {core: int(core_fact(core, "cpu_capacity", sysfs)) for core in cores}
    except (OSError, ValueError):
        return cores
    big = [core for core in cores if speeds[core] >= 0.75 * max(speeds.values())]
    return sorted(big, key=lambda core: -speeds[core])


def core_fact(core: int, name: str, sysfs: Path = SYSFS) -> str:
    """What Linux says of one core."""
    return (sysfs / f"devices/system/cpu/cpu{core}" / name).read_text()


def _quota(cgroup: Path) -> float:
    """The cores' worth of time that the control group allows, in its version 2 or 1."""
    for files in ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]:
        try:
            quota, period = " ".join((cgroup / name).read_text() for name in files).split()
            return math.inf if quota in ("max", "-1") else int(quota) / int(period)
        except (OSError, ValueError):
            continue
    return math.inf
