"""Training many runs at once. Each gets its directory and config first, and is then resumed."""

import hashlib
import json
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from rl_deep.engine.threads import count_available_cores
from rl_deep.errors import UserError
from rl_deep.runs import storage
from rl_deep.runs.config import Config, Data, create_config, get_experiment_identity
from rl_deep.runs.inactive import require_active
from rl_deep.runs.overrides import get_override_key, quote_value
from rl_deep.runs.session import check_trainable
from rl_deep.runs.shared_gpu import TrainFunction, can_share_process, get_gpu, train_on_streams
from rl_deep.runs.workers import run_command, run_in_workers

_RESERVED_KEYS = {
    "seed": "Did you mean 'seeds' or 'first_seed'?",
    "out": "Give compare's own out=DIR.",
    "resume": "Give the earlier comparison's out=DIR, which resumes its runs.",
}


class PlannedRun(NamedTuple):
    data: Data  # its config
    gpu: str | None
    can_share_process: bool


type Plan = dict[str, list[PlannedRun]]  # by label, a run for each seed


def plan_runs(
    learners: Mapping[str, str],
    common: str,
    typed: Sequence[str],
    seeds: range,
    *,
    base: str = "",
    is_common_typed: bool = False,
) -> Plan:
    """Each learner takes the overrides in `base`, `common` and `typed`, and then its own."""
    if not learners:
        raise UserError("There is nothing to compare. Give algos=[NAME,NAME].")
    typed_overrides = _index_overrides(typed)
    if "algo" in typed_overrides:
        raise UserError("compare sets 'algo' itself. Did you mean 'algos'?")
    common_overrides = _split_overrides(common, "common")
    shared = common_overrides | typed_overrides
    configs: dict[str, Config] = {}
    inactive_by_learner = []
    for label, text in learners.items():
        learner_overrides = _split_overrides(text, f"learners.{label}")
        overrides = _split_overrides(base, "base") | shared | learner_overrides
        config = configs[label] = create_config(overrides.values(), {}, refuse_inactive=False)
        require_active(learner_overrides, [config.inactive_settings])
        replaced = [
            key
            for key in learner_overrides.keys() & shared.keys()
            if learner_overrides[key] != shared[key]
        ]
        reasons = {
            key: f"on the learner '{label}', which sets {learner_overrides[key]}"
            for key in replaced
        }
        inactive_by_learner.append(config.inactive_settings | reasons)
        # Whatever a run would refuse is refused now, before any of them starts.
        check_trainable(config)
    require_active(shared if is_common_typed else typed_overrides, inactive_by_learner)
    return {
        label: [
            PlannedRun(config.data | {"seed": seed}, get_gpu(config), can_share_process(config))
            for seed in seeds
        ]
        for label, config in configs.items()
    }


def _split_overrides(text: str, setting: str) -> dict[str, str]:
    try:
        arguments = shlex.split(text)
    except ValueError as error:
        raise UserError(f"{setting}={text} is not valid: {error}.") from None
    return _index_overrides(arguments)


def _index_overrides(overrides: Sequence[str]) -> dict[str, str]:
    by_key = {get_override_key(override): override for override in overrides}
    for key in by_key.keys() & _RESERVED_KEYS.keys():
        raise UserError(f"compare sets each run's '{key}' itself. {_RESERVED_KEYS[key]}")
    return by_key


def train_all(
    train: TrainFunction,
    plan: Plan,
    output_directory: Path,
    jobs: int | None,
    launcher: Sequence[str],
) -> tuple[dict[str, list[Path]], list[str]]:
    """Return the finished runs by label, and a line for each that failed. Reuses finished runs."""
    groups = {
        label: {_prepare_run(output_directory, label, run.data): run for run in runs}
        for label, runs in plan.items()
    }
    runs = {directory: run for group in groups.values() for directory, run in group.items()}
    pending = {directory: run for directory, run in runs.items() if not _is_finished(directory)}
    print(f"{len(pending)} runs to train, {len(runs) - len(pending)} reused.", flush=True)
    errors: dict[Path, str | None] = {}
    if pending and launcher:
        _train_with_launcher(list(pending), output_directory, launcher)
    elif pending:
        errors = _train_locally(train, pending, jobs)

    finished = {label: list(filter(_is_finished, group)) for label, group in groups.items()}
    failures = [
        f"{directory}: {errors.get(directory) or 'see the output above'}"
        for directory in pending
        if not _is_finished(directory)
    ]
    return {label: group for label, group in finished.items() if group}, failures


def _is_finished(directory: Path) -> bool:
    return (directory / storage.RESULT).exists()


def _prepare_run(output_directory: Path, label: str, data: Data) -> Path:
    """Return the run's directory, whose name has a digest of the settings and input files."""
    settings = json.dumps(get_experiment_identity(data | {"seed": None}), sort_keys=True)
    digest = hashlib.sha256(settings.encode()).hexdigest()[:8]
    name = re.sub(r"\W+", "-", label).strip("-")[:60]
    directory = output_directory / "runs" / f"{name}_{digest}" / f"seed{data['seed']}"
    _check_contained(directory, output_directory)
    config_path = directory / storage.CONFIG
    stored = storage.read_file(config_path) if config_path.exists() else data
    if get_experiment_identity(stored) != get_experiment_identity(data):
        raise UserError(
            f"{directory} was changed since compare made it. Move it, or name a new out."
        )
    if not _is_finished(directory):  # written again, since input files may have moved
        with storage.explain_write_errors(directory):
            directory.mkdir(parents=True, exist_ok=True)
        with storage.lock_directory(directory):
            storage.write_config(directory, data | {"out": str(directory)})
    return directory


def _check_contained(path: Path, output_directory: Path) -> None:
    if not path.resolve().is_relative_to(output_directory.resolve()):
        raise UserError(f"{path} leads out of {output_directory} through a symbolic link.")


def _train_locally(
    train: TrainFunction, runs: Mapping[Path, PlannedRun], jobs: int | None
) -> dict[Path, str | None]:
    """Train the CPU's runs on every core, and then the GPU's. Return the errors."""
    cpu_runs = [directory for directory, run in runs.items() if not run.gpu]
    shared = {path: run.gpu for path, run in runs.items() if run.gpu and run.can_share_process}
    gpu_runs = [directory for directory, run in runs.items() if run.gpu and directory not in shared]
    errors: dict[Path, str | None] = {}
    resume_run = partial(_resume_run, train)
    with tqdm(total=len(runs), unit="run", disable=None) as progress:

        def record_outcome(directory: Path, error: str | None) -> None:
            errors[directory] = error
            progress.update()

        run_in_workers(resume_run, cpu_runs, jobs or count_available_cores(), record_outcome)
        train_on_streams(train, shared, jobs, record_outcome)
        run_in_workers(resume_run, gpu_runs, jobs or 1, record_outcome)
    return errors


def _resume_run(train: TrainFunction, directory: Path) -> None:
    train(resume=directory, trust=True)


def _train_with_launcher(runs: list[Path], output_directory: Path, launcher: Sequence[str]) -> None:
    sweep_directory = output_directory / "sweep"
    for path in (sweep_directory, *sweep_directory.rglob("*")):  # Hydra writes through links
        _check_contained(path, output_directory)
    command = [
        *(sys.executable, "-m", "rl_deep", "train", "-m", "trust=true"),
        f"resume={','.join(quote_value(directory.absolute()) for directory in runs)}",
        f"hydra.sweep.dir={quote_value(sweep_directory)}",
        *launcher,
    ]
    run_in_workers(run_command, [command], 1, lambda *_: None)
