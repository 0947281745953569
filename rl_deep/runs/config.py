"""The one route from what a user gives to validated settings.

The command line, `rl_deep.train` and a resumed run all call `create_config`. It starts from conf/
or from the stored run, assigns the typed values, and validates the result.
"""

from collections.abc import Collection, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from enum import Enum
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from rl_deep.algos.base import Agent
from rl_deep.engine.network import ModuleFactory
from rl_deep.engine.selection import choose_device
from rl_deep.envs.base import Task
from rl_deep.envs.builtin import BuiltInTask
from rl_deep.envs.view import GymView
from rl_deep.errors import UserError
from rl_deep.runs import fine_tuning, stored_config
from rl_deep.runs.code_references import find_code_references, import_code_references
from rl_deep.runs.fingerprint import compute_fingerprint, get_reference
from rl_deep.runs.groups import Group, load_group_type, validate_group, validate_transforms
from rl_deep.runs.inactive import collect_inactive, get_task_reasons, require_active
from rl_deep.runs.overrides import (
    Composition,
    compose_config,
    compose_with_preset,
    resolve_data,
    resolve_interpolations,
    to_data,
)
from rl_deep.runs.schema import Data as Data
from rl_deep.runs.schema import RunConfig
from rl_deep.runs.stopping import Callback, load_callback
from rl_deep.runs.user_input import EnvObject, UserInput, parse_user_input
from rl_deep.runs.validation import validate_settings
from rl_deep.settings import Settings, assign_values, flatten_mapping, is_under

_RECORDED_KEYS = ("inputs", "input_settings")  # in config.yaml, but derived and not settings


@dataclass(frozen=True)
class Config:
    run: RunConfig
    algo_name: str
    agent_type: type[Agent]
    algo: Settings
    env_name: str
    task: Task
    training_task: Task  # the task with any shaping, which only the learner sees
    data: Data  # all of it as plain data, for config.yaml
    inactive_settings: dict[str, str]  # why each key that has no effect has none
    callback: Callback | None
    notes: list[str]  # about settings that the user neither typed nor would expect
    preset_name: str | None = None  # the file in conf/preset that applied, if known
    resume_directory: Path | None = None  # the stored run that these settings continue

    @property
    def network_factory(self) -> ModuleFactory | None:
        return self.agent_type.get_network_factory(self.algo)

    @property
    def reference_name(self) -> str | None:
        return self.agent_type.get_reference_name(self.algo)


def create_config(
    overrides: Iterable[str],
    keywords: Mapping[str, object],
    *,
    composition: Composition | None = None,
    refuse_inactive: bool = True,
) -> Config:
    """Return the settings of a new or resumed run. `keywords` take precedence over `overrides`.

    `composition` is Hydra's result for `overrides`, if the caller already has it.
    """
    user_input = parse_user_input(overrides, keywords)
    if user_input.resume is None:
        composition = composition or compose_with_preset(user_input.hydra_overrides)
        config = _configure_new_run(user_input, composition)
    else:
        config = _configure_resumed_run(user_input, Path(user_input.resume).expanduser())
    if refuse_inactive:
        require_active(user_input.values, [config.inactive_settings])
    return config


def load_config(
    run_directory: Path, values: Mapping[str, object], *, trust: bool = False
) -> Config:
    """Return a stored run's settings with any of them replaced by `values`, for an evaluation."""
    stored = stored_config.read_stored_config(run_directory) | {"callback": None}  # never called
    user_input = UserInput(dict(values), trust=trust)
    data = _override_stored_data(run_directory, stored, user_input)
    config = _validate_config(data, user_input, is_stored=True)
    require_active(values, [config.inactive_settings])
    return config


def _configure_new_run(user_input: UserInput, composition: Composition) -> Config:
    data = to_data(composition.config, resolve=False)
    assign_values(data, user_input.values)
    # Resolved only now, so that a setting which follows another follows the typed value.
    data = resolve_data(data)
    for unstored_key in ("resume", "trust"):
        data.pop(unstored_key, None)
    for group in ("algo", "env", "cuda"):
        if not isinstance(data.get(group), dict):
            raise UserError(f"{group} must be a group of settings, as in conf/config.yaml.")
    cuda_preset = data["cuda"].pop("preset", {})
    if cuda_preset and choose_device(data["engine"], str(data["device"])).startswith("cuda"):
        _assign_untyped(data, dict(flatten_mapping(cuda_preset)), user_input)
    notes = []
    if data.get("init_from") is not None:
        notes = fine_tuning.apply_defaults(data, user_input.values)
    config = _validate_config(data, user_input, is_stored=False)
    return replace(config, notes=[*config.notes, *notes], preset_name=composition.preset_name)


def _assign_untyped(data: Data, values: Data, user_input: UserInput) -> None:
    assign_values(data, {k: v for k, v in values.items() if k not in user_input.values})


def _configure_resumed_run(user_input: UserInput, run_directory: Path) -> Config:
    if user_input.deletions:
        raise UserError(f"{user_input.deletions[0]} has no effect on a resumed run.")
    stored = stored_config.read_stored_config(run_directory)
    data = _override_stored_data(run_directory, stored, user_input)

    own_keys = [
        f"{group}.{name}"
        for group in ("algo", "env")
        for name in load_group_type(data, group).resumable_settings
    ]
    resumable_keys = stored_config.list_resumable_keys(stored, own_keys)
    typed = _to_plain_data(resolve_interpolations(user_input.values, stored)) | user_input.choices
    if fixed_keys := stored_config.find_fixed_changes(stored, typed, resumable_keys):
        if fixed_keys[0] not in dict(flatten_mapping(stored)) | user_input.choices:
            _validate_config(data, user_input, is_stored=True)  # reports an unknown key as such
        raise UserError(stored_config.describe_fixed_change(fixed_keys[0], stored, resumable_keys))

    config = _validate_config(data, user_input, is_stored=True)
    # Format 1 recorded no checksum of the files in env.kwargs.
    if "inputs" in stored and not config.task.matches_inputs(stored["inputs"]):
        raise UserError(
            f"The input files are not those that {run_directory} began with. Restore them, or give "
            f"their current paths ({', '.join(stored.get('input_settings', ()))})."
        )
    return replace(config, resume_directory=run_directory)


def _override_stored_data(run_directory: Path, stored: Data, user_input: UserInput) -> Data:
    """Return a copy of `stored` with the typed values. The code that it names may be imported."""
    if not user_input.trust:
        stored_config.require_trust(run_directory, stored, user_input.values)
    stored_config.check_env_object(run_directory, stored, user_input.env_object)
    data = {key: deepcopy(value) for key, value in stored.items() if key not in _RECORDED_KEYS}
    assign_values(data, resolve_interpolations(user_input.values, stored))
    return data


def _validate_config(data: Data, user_input: UserInput, *, is_stored: bool) -> Config:
    """Validate `data`, and record in it what the task derives. This imports the code it names."""
    typed_keys, env_object = user_input.values, user_input.env_object
    for key in filter(typed_keys.__contains__, ("env.factory", fine_tuning.CHECKSUM_KEY)):
        raise UserError(f"{key} is recorded by the run, and cannot be set.")
    if env_object is not None:
        if "env.name" not in typed_keys and not is_stored:
            data["env"]["name"] = getattr(env_object, "__name__", "custom").strip("<>")
        data["env"]["factory"] = compute_fingerprint(env_object)
    _choose_budget(data, typed_keys, is_stored)

    task, env = _create_task(data, env_object, is_stored)
    if task.batch_size and "num_envs" in data["algo"] and not is_stored:
        _assign_untyped(data, {"algo.num_envs": task.batch_size}, user_input)
    top_level = _drop_keys(data, ("algo", "env", fine_tuning.CHECKSUM_KEY))
    run = validate_settings(RunConfig, top_level, "", data)
    algo = validate_group(data, "algo", is_stored=is_stored)
    if task.inputs is not None:
        data["inputs"] = task.inputs
        data["input_settings"] = [f"env.{key}" for key in task.input_settings]

    reasons = get_task_reasons(task, algo.type, algo.settings)
    if env_object is not None:
        reasons["env.id"] = "together with a factory or a Simulator as env"
    for name in algo.type.pretrained_settings if run.init_from else ():
        reasons[f"algo.{name}"] = "with init_from, which loads that value"
    groups = {"": run, "algo.": algo.settings, "env.": env.settings}
    is_shaped = run.shaping.kind != "none"
    return Config(
        run=run,
        algo_name=data["algo"]["name"],
        agent_type=algo.type,
        algo=algo.settings,
        env_name=data["env"]["name"],
        task=task,
        training_task=task.with_shaping(run.shaping, run.gamma) if is_shaped else task,
        data=_to_plain_data(data),
        inactive_settings=collect_inactive(data, groups, reasons),
        callback=load_callback(run.callback or user_input.callback_object),
        notes=[*env.notes, *algo.notes],
    )


def _choose_budget(data: Data, typed_keys: Collection[str], is_stored: bool) -> None:
    """A typed budget replaces the other kind. With neither typed, a new run has the learner's."""
    algo, name = data["algo"], load_group_type(data, "algo").budget_setting
    if algo.get(name) is not None:
        is_typed = f"algo.{name}" in typed_keys
        if "steps" not in typed_keys and (is_typed or not is_stored):
            data["steps"] = None
        elif "steps" in typed_keys and data["steps"] is not None and not is_typed:
            algo[name] = None
    if data.get("steps") is None and algo.get(name) is None:
        raise UserError("steps=null leaves the run without a budget. Give steps=N.")


def create_task(data: Data) -> Task:
    return _create_task(data, None, is_stored=False)[0]


def _create_task(data: Data, env_object: EnvObject | None, is_stored: bool) -> tuple[Task, Group]:
    import_code_references(data)
    env = validate_group(data, "env", is_stored=is_stored)
    # What was read from a file or a catalog is kept, so that the run directory stands alone.
    data["env"] |= env.settings.model_dump(exclude={"kwargs"})
    task: Task = env.type(env.settings, *([] if env_object is None else [env_object]))
    if data.get("gamma") is None:
        data["gamma"] = task.default_gamma
    return task.with_frame_stack(validate_transforms(data).frame_stack), env


def create_gym_view(task: str, **settings: object) -> GymView:
    """Gymnasium's entry point for a built-in task. Keywords are its `env` settings."""
    data = to_data(compose_config([f"env={task}", "~preset"]))
    settings.pop("render_mode", None)
    data["env"].update(settings)
    built_in = create_task(data)
    assert isinstance(built_in, BuiltInTask)
    return GymView(built_in)


def get_experiment_identity(data: Data) -> Data:
    """Return the settings that define the experiment. Input files count by checksum, not path."""
    # `compare` trusts a stored config that equals its own, so no code may hide among the paths.
    code_keys = find_code_references(data)
    path_keys = [
        key
        for key in data.get("input_settings", ())
        if not any(is_under(code_key, key) for code_key in code_keys)
    ]
    ignored_keys = {"out", "quiet", "threads", "checkpoint", "input_settings", *path_keys}
    ignored_keys |= {"env.num_workers", "env.worker_timeout"}
    return dict(_normalize_numbers(_drop_keys(data, ignored_keys)))


def _drop_keys(data: Data, keys: Collection[str], prefix: str = "") -> Data:
    return {
        key: _drop_keys(value, keys, f"{prefix}{key}.") if isinstance(value, dict) else value
        for key, value in data.items()
        if f"{prefix}{key}" not in keys
    }


def _normalize_numbers(value: Any) -> Any:
    """1e4 and 10000 are one value, and must be serialized alike."""
    if isinstance(value, dict):
        return {key: _normalize_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_normalize_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _to_plain_data(value: Any) -> Any:
    """Convert what Python callers pass to types that YAML can hold."""
    if isinstance(value, Mapping):
        return {key: _to_plain_data(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_to_plain_data(item) for item in value]
    if isinstance(value, PathLike):
        return fspath(value)
    if isinstance(value, Enum):
        return str(value)
    return value if isinstance(value, str | int | float | None) else get_reference(value)
