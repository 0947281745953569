"""Handing the command line to Hydra."""

import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import chain
from pathlib import Path
from typing import cast

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from rl_deep.cli.flags import Flags, check_config_name, split_command_line
from rl_deep.errors import RunFailed, UserError, explain_resource_errors
from rl_deep.runs import storage
from rl_deep.runs.inactive import Reasons, collect_inactive, require_active
from rl_deep.runs.overrides import (
    add_config_directory,
    compose_config,
    describe_hydra_error,
    expand_sweep,
    get_override_key,
    is_hydra_key,
    parse_overrides,
    prepare_override,
    quote_value,
    require_single_values,
    to_data,
)
from rl_deep.runs.schema import RunConfig
from rl_deep.runs.validation import describe_unknown_setting, validate_settings
from rl_deep.settings import CONF, Settings, is_under

RUN_KEYS = {*RunConfig.model_fields, "algo", "env"}
_SWEEP_FILE = "multirun.yaml"  # Hydra writes it before it starts a sweep's jobs
_SWEEP_KEYS = ("hydra/launcher", "hydra.launcher", "hydra/sweeper", "hydra.sweeper", "hydra.sweep")
_VARIANT_KEY = "passed_on_index"

type InactiveFinder = Callable[
    [DictConfig, list[str]], Reasons
]  # from a job's config and overrides


def launch_with_settings[S: Settings](
    job: Callable[[S, list[str]], None],
    primary: str,
    model: type[S],
    passes: Collection[str] | None = RUN_KEYS,
) -> None:
    """For a command with settings of its own, which `passes` other overrides on to a run.

    With `passes=None`, `job` receives every other override, and refuses the unknown ones itself.
    """
    flags, overrides = split_command_line()
    own_keys = [*model.model_fields, "comparison"]
    own: list[str] = []
    passed_on: list[str] = []
    for override in overrides:
        key = get_override_key(override)
        if is_under(key, *own_keys) or (
            is_hydra_key(key) and (flags.is_multirun or passes == () or key == "hydra.mode")
        ):
            own.append(override)
        elif (
            passes is None
            or is_hydra_key(key)
            or is_under(get_override_key(prepare_override(override)), *passes)
        ):
            passed_on.append(override)
        else:
            raise UserError(describe_unknown_setting(key, [*own_keys, *passes]))
    # These keys are not in the command's own config, so Hydra sweeps over an index in their place.
    variants = expand_sweep(passed_on) if flags.is_multirun else [passed_on]
    if len(variants) > 1:
        own.append(f"{_VARIANT_KEY}=range({len(variants)})")

    def find_inactive(composed: DictConfig, _: list[str]) -> Reasons:
        data = to_data(composed)
        data.pop(_VARIANT_KEY, None)
        return collect_inactive(data, {"": validate_settings(model, data, "", data)})

    def run_validated(composed: DictConfig) -> None:
        data = to_data(composed)
        variant = variants[data.pop(_VARIANT_KEY, 0)]
        require_active_in_job(find_inactive(composed, []), find_inactive)
        job(validate_settings(model, data, "", data), variant)

    launch_job(run_validated, primary, flags, own)


def get_job_overrides() -> list[str]:
    """Return the current job's overrides as typed. Reading Hydra's list would interpolate them."""
    return list(to_data(cast(DictConfig, HydraConfig.get().overrides), resolve=False)["task"])


def require_active_in_job(inactive: Reasons, find_inactive: InactiveFinder) -> None:
    """Refuse a typed setting that is in `inactive`, unless it acts in another job of a sweep."""
    typed = parse_overrides(get_job_overrides())
    require_active(typed, chain([inactive], _inspect_sweep(find_inactive)))


def _inspect_sweep(find_inactive: InactiveFinder) -> Iterator[Reasons]:
    config = HydraConfig.get()
    if config.mode != RunMode.MULTIRUN:
        return
    sweep = OmegaConf.load(Path(config.sweep.dir, _SWEEP_FILE))
    for overrides in expand_sweep(to_data(sweep.hydra.overrides, resolve=False)["task"]):
        with suppress(UserError):  # that job reports its own mistake
            yield find_inactive(compose_config(overrides, str(config.job.config_name)), overrides)


def launch_job(
    job: Callable[[DictConfig], None], primary: str, flags: Flags, overrides: list[str]
) -> None:
    """Run `job` on conf/`primary`.yaml and the overrides: once or, with -m, for each choice.

    In a sweep, each job's `out` is a numbered directory under the one that the user named.
    """
    check_config_name(flags, primary)
    prepared = [*map(prepare_override, overrides)]
    sweep_directory = None
    if not flags.is_multirun:
        require_single_values(overrides)
    if flags.is_multirun and not flags.is_inspection:
        prepared, sweep_directory = _prepare_sweep(prepared)
    elif not flags.is_inspection and (keys := _find_keys(prepared, *_SWEEP_KEYS)):
        raise UserError(f"{keys[0]} has no effect without --multirun (-m).")
    if _find_keys(prepared, "hydra.run.dir"):
        raise UserError("hydra.run.dir has no effect. Name the output directory with out=DIR.")
    sys.argv[1:] = [*prepared, *flags.arguments]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises errors instead of printing them
    job_errors: list[Exception] = []
    with explain_resource_errors():
        try:
            hydra.main(str(CONF), primary)(partial(_run_job, job, flags, job_errors))()
        except HydraException as error:
            text = describe_hydra_error(error)
            if "hydra/launcher" in text:
                text += "\nThe launchers are extras: pip install '.[joblib]' or '.[slurm]'."
            raise UserError(text) from None
        finally:
            if sweep_directory is not None:
                _remove_if_unused(sweep_directory)
        if job_errors:
            raise job_errors[0]


def _find_keys(overrides: list[str], *parents: str) -> list[str]:
    return [key for key in map(get_override_key, overrides) if is_under(key, *parents)]


def _prepare_sweep(overrides: list[str]) -> tuple[list[str], Path]:
    """Turn `out` into Hydra's sweep directory. Return the new overrides, and that directory."""
    named = [
        override
        for override in overrides
        if get_override_key(override) in ("out", "hydra.sweep.dir")
    ]
    if len(values := parse_overrides(named)) > 1:
        raise UserError("out has no effect together with hydra.sweep.dir. Give one of them.")
    if len(expand_sweep(named)) > 1:
        raise UserError("out cannot be swept: it names one directory, with one for each job in it.")
    # Fixed here and now, so that a requeued job comes back to the same directory.
    timestamp = f"{datetime.now():%Y%m%d-%H%M%S-%f}"
    out = next(iter(values.values()), None) or f"outputs/{timestamp}_sweep"
    directory = Path(str(out)).expanduser()
    if not str(out).startswith("${"):  # an interpolation may resolve to an absolute path
        directory = directory.absolute()
    storage.require_no_stored_link(directory)
    if directory.exists() and not directory.is_dir():
        raise UserError(f"out={out} is a file. Name a directory.")
    with storage.explain_write_errors(directory):
        (directory / _SWEEP_FILE).unlink(missing_ok=True)  # Hydra would write through a link
    # submitit unpickles the results that it finds in its directory, so it must start with none.
    if os.path.lexists(logs := directory / ".submitit") and _uses_submitit(overrides):
        new_logs = quote_value(f"{logs}-{timestamp}/%j")
        overrides = [f"hydra.launcher.submitit_folder={new_logs}", *overrides]
    others = [override for override in overrides if override not in named]
    return [*others, f"hydra.sweep.dir={quote_value(directory)}"], directory


def _uses_submitit(overrides: list[str]) -> bool:
    launchers = [
        override for override in overrides if get_override_key(override) == "hydra/launcher"
    ]
    return any("slurm" in launcher or "submitit" in launcher for launcher in launchers)


def _run_job(
    job: Callable[[DictConfig], None],
    flags: Flags,
    job_errors: list[Exception],
    composed: DictConfig,
) -> None:
    """At module level, since joblib's multiprocessing backend cannot pickle a closure."""
    if flags.config_directory:
        add_config_directory(flags.config_directory)  # a launcher's worker is a new process
    if HydraConfig.get().mode == RunMode.MULTIRUN:
        _run_sweep_job(job, composed)
        return
    try:
        job(composed)
    except Exception as error:
        job_errors.append(error)  # Hydra would print a preamble before the message


def _run_sweep_job(job: Callable[[DictConfig], None], composed: DictConfig) -> None:
    config = HydraConfig.get()
    composed.out = config.runtime.output_dir
    try:
        with explain_resource_errors():
            job(composed)
    except (UserError, RunFailed) as error:
        # Hydra lets the other jobs finish, and then raises only the first failure.
        print(f"Job {config.job.num} failed: {error}", file=sys.stderr)
        raise
    finally:
        with suppress(OSError):  # Hydra made it, and it is removed only if the job left it empty
            Path(config.runtime.output_dir).rmdir()


def _remove_if_unused(sweep_directory: Path) -> None:
    """Remove a sweep's directory if it holds Hydra's record alone, and `outputs` if it is empty."""
    if [path.name for path in sweep_directory.glob("*")] == [_SWEEP_FILE]:
        (sweep_directory / _SWEEP_FILE).unlink()
        with suppress(OSError):
            sweep_directory.rmdir()
            if sweep_directory.parent == Path("outputs").absolute():
                sweep_directory.parent.rmdir()
