"""Train one agent, resume a run or, with -m, sweep."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from rl_deep.api import train
from rl_deep.cli.flags import split_command_line
from rl_deep.cli.launch import get_job_overrides, launch_job, require_active_in_job
from rl_deep.errors import RunFailed, UserError
from rl_deep.reports.console import Console
from rl_deep.runs import storage
from rl_deep.runs.config import Config, create_config, get_experiment_identity
from rl_deep.runs.overrides import Composition, get_override_key, get_preset_name
from rl_deep.runs.session import run_session
from rl_deep.runs.shared_gpu import can_share_process, get_gpu, train_on_streams


def run_job(shared_gpu_runs: dict[Path, Config], composed: DictConfig) -> None:
    """Train one run or, if it can share a GPU with the rest of a sweep, add it to the dict."""
    hydra = HydraConfig.get()
    config = _configure_job(composed, get_job_overrides())
    require_active_in_job(
        config.inactive_settings, lambda *job: _configure_job(*job).inactive_settings
    )
    # A resumed run may have overrides, which a thread that reads its config.yaml would not see.
    if hydra.mode == RunMode.MULTIRUN and config.resume_directory is None:
        directory = Path(hydra.runtime.output_dir)
        if _holds_experiment(directory, config):  # Slurm requeued it, or the sweep was restarted
            config = replace(config, resume_directory=directory)
        is_local = all(".basic_" in plugin._target_ for plugin in (hydra.launcher, hydra.sweeper))
        if is_local and can_share_process(config):
            if config.resume_directory is None:
                storage.write_config(storage.create_run_directory(config.run.out, ""), config.data)
            shared_gpu_runs[directory] = config
            return
    run_session(config, Console(config))


def _configure_job(composed: DictConfig, overrides: list[str]) -> Config:
    hydra, keywords = HydraConfig.get(), dict[str, object]()
    typed_keys = set(map(get_override_key, overrides))
    if "resume" not in typed_keys and composed.resume is not None:  # set in a --config-name file
        keywords |= {"resume": composed.resume, "trust": composed.trust}
    has_joblib = hydra.mode == RunMode.MULTIRUN and "joblib" in hydra.launcher._target_
    if has_joblib and "threads" not in typed_keys:
        keywords["threads"] = 1  # its jobs already occupy every core
    composition = Composition(composed, get_preset_name(hydra.runtime.choices))
    return create_config(overrides, keywords, composition=composition, refuse_inactive=False)


def _holds_experiment(directory: Path, config: Config) -> bool:
    path, identity = directory / storage.CONFIG, get_experiment_identity(config.data)
    return path.exists() and get_experiment_identity(storage.read_file(path)) == identity


def _train_on_shared_gpu(runs: dict[Path, Config]) -> None:
    failures = []

    def report_outcome(directory: Path, error: str | None) -> None:
        if error is not None:
            failures.append(f"{directory}: {error}")
        elif not runs[directory].run.quiet:
            result = storage.read_file(directory / storage.RESULT)
            print(f"{directory}: mean return {result['return_mean']:,.2f}", flush=True)

    devices = {path: str(get_gpu(config)) for path, config in runs.items()}
    train_on_streams(train, devices, None, report_outcome)
    if failures:
        raise RunFailed("\n".join(["These runs failed:", *failures]))


def main() -> None:
    shared_gpu_runs: dict[Path, Config] = {}
    try:
        launch_job(partial(run_job, shared_gpu_runs), "config", *split_command_line())
    except (UserError, RunFailed):  # a failed job leaves the rest of a sweep to run
        _train_on_shared_gpu(shared_gpu_runs)
        raise
    _train_on_shared_gpu(shared_gpu_runs)
