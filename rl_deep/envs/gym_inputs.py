"""The input files of a Gymnasium environment: those that `env.kwargs` name."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from rl_deep.envs.gym_probes import RandomStep
from rl_deep.settings import flatten_mapping

MAX_EPISODE_STEPS = 1000


def _list_items(value: Any) -> list[Any]:
    """Return the scalars within nested lists and mappings."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [item for part in value for item in _list_items(part)]
    return [value]


def _resolve_path(value: Any) -> Path | None:
    """Return the existing file or directory that `value` names, if any."""
    if isinstance(value, str | Path):
        with suppress(OSError, RuntimeError, ValueError):  # most text is not a path
            path = Path(value).expanduser().resolve(strict=True)
            if not Path.cwd().is_relative_to(path):  # or it would contain the run's outputs
                return path
    return None


def _stat_files(path: Path) -> dict[Path, tuple[int, int]]:
    """Return the size and modification time of the file at `path`, or of each file below it."""
    files = [file for file in sorted([path, *path.rglob("*")]) if file.is_file()]
    return {file: (file.stat().st_size, file.stat().st_mtime_ns) for file in files}


class InputFiles:
    """Create this before the environment: a path that changes afterwards is one of its outputs."""

    def __init__(self, kwargs: Mapping[str, Any]) -> None:
        self._paths = {
            key: [_resolve_path(item) for item in _list_items(value)]
            for key, value in sorted(flatten_mapping(kwargs, "kwargs."))
        }
        self._stats = {p: _stat_files(p) for paths in self._paths.values() for p in paths if p}

    def trigger_writes(self, steps: Iterator[RandomStep]) -> None:
        """Run an episode and begin the next, since a log may be written only when one ends."""
        with suppress(Exception):  # training reports it, with its step
            if self._drop_outputs():
                next(steps)
            if self._drop_outputs() and any(x.is_done for x in islice(steps, MAX_EPISODE_STEPS)):
                next(steps)

    def _drop_outputs(self) -> bool:
        """Forget the paths that have changed, and return whether any remain."""
        self._stats = {
            p: stats for p, stats in self._stats.items() if _stat_files(p) == stats != {}
        }
        return bool(self._stats)

    def compute_checksum(self) -> tuple[str | None, list[str]]:
        """Return a digest of the inputs, if any, and the keys whose whole value it stands for."""
        if not self._drop_outputs():
            return None, []
        digest = hashlib.sha256()
        for key, paths in self._paths.items():
            for path in filter(None, paths):
                for file_path in self._stats.get(path, ()):
                    digest.update(f"{key}:{file_path.relative_to(path).as_posix()}:".encode())
                    with suppress(PermissionError), file_path.open("rb") as file:  # not an input
                        digest.update(hashlib.file_digest(file, "sha256").digest())
        keys = [key for key, paths in self._paths.items() if paths and set(paths) <= {*self._stats}]
        return digest.hexdigest()[:16], keys
