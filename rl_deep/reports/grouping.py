"""Finding stored runs, and grouping those that are the same experiment."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rl_deep.errors import UserError
from rl_deep.runs import storage
from rl_deep.runs.config import get_experiment_identity
from rl_deep.settings import flatten_mapping

type FlatSettings = dict[str, object]

# These change how often or how precisely a run is measured, and not what is measured.
_MEASUREMENT_KEYS = {
    *("eval.every", "eval.times", "eval.episodes", "eval.quick_episodes", "eval.exact"),
    *("log.every", "log.times"),
}
_HASHED_KEYS = ("inputs", "env.factory")  # too long for a label


def read_experiment(directory: Path) -> FlatSettings:
    """Return the settings, seed included, that determine a run's last policy and its score."""
    data = storage.read_file(directory / storage.CONFIG)
    with storage.explain_read_errors(directory / storage.CONFIG):
        return {
            key: value
            for key, value in sorted(flatten_mapping(get_experiment_identity(data)))
            if value is not None and key not in _MEASUREMENT_KEYS
        }


def find_runs(roots: Iterable[str]) -> tuple[list[Path], list[str]]:
    """Return the finished runs in or under `roots`, and a line for each unfinished one."""
    runs: dict[Path, None] = {}
    for root in roots:
        if not (found := sorted(_walk_runs(Path(root).expanduser()))):
            raise UserError(f"There is no finished run in {root}.")
        runs |= dict.fromkeys(found)
    finished = [run for run in runs if (run / storage.RESULT).exists()]
    omissions = [
        f"{run}: unfinished, as it has no {storage.RESULT}" for run in runs if run not in finished
    ]
    if not finished:
        raise UserError("\n".join(["There is no finished run to compare.", *omissions]))
    return finished, omissions


def _walk_runs(root: Path) -> Iterator[Path]:
    def refuse_unreadable(error: OSError) -> None:
        raise UserError(f"There is no finished run to read in {error.filename}: {error.strerror}.")

    visited = set()
    for parent, children, names in os.walk(root, onerror=refuse_unreadable, followlinks=True):
        if (directory := Path(parent).resolve()) in visited:
            children.clear()
            continue
        visited.add(directory)
        if storage.CONFIG in names:
            # A run that has not started holds its config alone, which begins with the format.
            is_stored = (directory / storage.CONFIG).read_bytes().startswith(b"format:")
            if is_stored or storage.METRICS in names:
                yield directory
        elif storage.METRICS in names and storage.RESULT in names:
            yield directory  # reading it reports the missing config


def group_runs(directories: Sequence[Path]) -> tuple[dict[str, list[Path]], list[str]]:
    """Return the runs that differ only by seed, by label, and a line for each repeated seed."""
    groups: dict[str, tuple[FlatSettings, dict[str, Path]]] = {}
    omissions = []
    for directory in directories:
        settings = read_experiment(directory)
        seed = str(settings.pop("seed", None))
        _, by_seed = groups.setdefault(repr(settings), (settings, {}))
        if by_seed.setdefault(seed, directory) != directory:  # not an independent sample
            omissions.append(
                f"{directory}: repeats the settings and seed {seed} of {by_seed[seed]}"
            )

    experiments = [settings for settings, _ in groups.values()]
    has_several_envs = len({str(settings.get("env.name")) for settings in experiments}) > 1
    name_keys = ["algo.name", "env.name"] if has_several_envs else ["algo.name"]
    runs = (list(by_seed.values()) for _, by_seed in groups.values())
    return dict(zip(create_labels(experiments, name_keys), runs, strict=True)), omissions


def create_labels(experiments: Sequence[FlatSettings], name_keys: Sequence[str]) -> list[str]:
    """Return unique labels: the values of `name_keys`, then what differs within that name."""
    names = [" ".join(str(settings.get(key)) for key in name_keys) for settings in experiments]
    labels: list[str] = []
    for name, settings in zip(names, experiments, strict=True):
        siblings = [other for n, other in zip(names, experiments, strict=True) if n == name]
        differences = [
            f"{key}={_format_setting(key, value)}"
            for key, value in settings.items()
            if any(other.get(key) != value for other in siblings)
        ]
        label = " ".join([name, *differences])
        labels.append(f"{label} ({len(labels) + 1})" if label in labels else label)
    return labels


def _format_setting(key: str, value: object) -> str:
    text = str(value)
    return hashlib.sha256(text.encode()).hexdigest()[:8] if key in _HASHED_KEYS else text
