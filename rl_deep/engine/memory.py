"""Refusing at the start what would run out of memory later."""

import sys
from contextlib import suppress
from pathlib import Path

import psutil

from rl_deep.errors import UserError


def get_free_memory() -> int:
    """Return the bytes that this process can still allocate on the host."""
    candidates = [psutil.virtual_memory().available]
    if sys.platform == "linux":  # `ulimit -v`, and the cgroups of containers and of Slurm
        process = psutil.Process()
        usage = process.memory_info()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            candidates.append(limit - usage.vms)
        candidates += [limit - usage.rss for limit in _read_cgroup_limits()]
    return int(max(min(candidates), 0))


def _read_cgroup_limits() -> list[int]:
    """The memory limits of this process's cgroups and their ancestors, in versions 1 and 2."""
    limits = []
    memberships = Path("/proc/self/cgroup")
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controller, group = line.split(":", 2)
        file_name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
        for directory in (Path(group), *Path(group).parents) if file_name else ():
            with suppress(OSError, ValueError):  # no such file, or "max"
                path = Path(f"/sys/fs/cgroup/{controller}{directory}/{file_name}")
                limits.append(int(path.read_text()))
    return limits


def require_memory(needed: float, purpose: str, hint: str, free: float | None = None) -> None:
    """`free` is in bytes, and by default is what the host has available."""
    free = get_free_memory() if free is None else free
    if needed > free:
        raise UserError(
            f"{purpose} needs {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free. "
            f"{hint}"
        )
