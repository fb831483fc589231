"""How many threads a network uses when the user does not say."""

import math
import os
from pathlib import Path

MOST_THREADS = 4


def default_threads(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may use, by its affinity and its container's quota, up to 4."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # A part of a core is left unused, as a thread that is throttled holds the others up.
    return max(1, int(min(cores or 1, _quota(cgroup), MOST_THREADS)))


def _quota(cgroup: Path) -> float:
    """The cores' worth of time that the control group allows, in its version 2 or 1."""
    for files in ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]:
        try:
            quota, period = " ".join((cgroup / name).read_text() for name in files).split()
        except OSError:
            continue
        return math.inf if quota in ("max", "-1") else int(quota) / int(period)
    return math.inf
