"""How many cores a run may use."""

import os

import psutil

MAX_BLAS_THREADS = 4


def _get_allowed_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def count_available_cores() -> int:
    return len(_get_allowed_cores())


def count_idle_cores() -> int:
    """Sample, for a tenth of a second, how much of the available cores other processes leave."""
    usage, allowed = psutil.cpu_percent(0.1, percpu=True), _get_allowed_cores()
    return round(sum(100 - percent for k, percent in enumerate(usage) if k in allowed) / 100)
