"""Score a run's policy, or a fixed controller, and show what it does."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, redirect_stdout
from io import StringIO

from threadpoolctl import threadpool_limits

from rl_deep.cli.launch import RUN_KEYS, launch_with_settings
from rl_deep.errors import UserError, suggest_choice
from rl_deep.reports.presentation import create_presentation
from rl_deep.reports.request import EvaluateConfig, EvaluationRequest, refuse_inactive
from rl_deep.runs.config import Data, create_config
from rl_deep.runs.overrides import get_override_key, parse_overrides
from rl_deep.runs.validation import describe_unknown_setting, validate_settings
from rl_deep.settings import Settings, assign_values, is_under

# The settings of a run, other than env.*, that an evaluation can depend on.
EVALUATED_KEYS = ("seed", "gamma", "eval.episodes", "eval.max_steps", "eval.exact", "algo.network")
# As in training, these are always accepted. An evaluation runs on the CPU, whatever they say.
HARDWARE_KEYS = ("device", "engine", "cuda")
_KNOWN_KEYS = (*EvaluateConfig.model_fields, *RUN_KEYS)


def run_evaluation(settings: EvaluateConfig, passed_on: list[str]) -> None:
    run_overrides = [
        override for override in passed_on if is_under(get_override_key(override), *RUN_KEYS)
    ]
    task_values = parse_overrides(
        override for override in passed_on if override not in run_overrides
    )
    if (settings.run is None) == (settings.controller is None):
        if task_values and settings.run is None:
            raise UserError(describe_unknown_setting(next(iter(task_values)), _KNOWN_KEYS))
        raise UserError("Give either run=RUN or controller=NAME.")
    request = _create_request(settings, run_overrides, task_values)
    with ExitStack() as stack:
        if "threads" in request.overrides:  # a stored limit or `quiet` concerned training
            stack.enter_context(threadpool_limits(request.config.run.threads))
        if "quiet" in request.overrides and request.config.run.quiet:
            stack.enter_context(redirect_stdout(StringIO()))
        _present(request, task_values)


def _create_request(
    settings: EvaluateConfig, run_overrides: list[str], task_values: Data
) -> EvaluationRequest:
    run_keys, overrides = list(map(get_override_key, run_overrides)), parse_overrides(run_overrides)
    typed = overrides | task_values | dict(settings)
    if typed.get("eval.every") == 0:  # asks for no periodic evaluation
        typed["eval.every"] = None
    accepted = ("env", "threads", "quiet", *EVALUATED_KEYS, *HARDWARE_KEYS)
    refuse_inactive(typed, {k: "on an evaluation" for k in run_keys if not is_under(k, *accepted)})
    if settings.run is None:
        config, policy = create_config([*shlex.split(settings.base), *run_overrides], {}), None
    elif "env" in run_keys:
        raise UserError("A run is evaluated on its own task. Change its settings with env.KEY=…")
    else:
        config, policy = settings.load_run(overrides)
    if policy is None or not policy.has_custom_network:
        refuse_inactive(typed, {"algo.network": "unless the run was trained with one"})
    return EvaluationRequest(settings, config, policy, overrides, typed)


def _present(request: EvaluationRequest, task_values: Data) -> None:
    task, env_name = request.config.task, request.config.env_name
    presentation = create_presentation(task)
    task_settings = _validate_task_settings(presentation.EvaluationConfig, task_values, env_name)
    if (controller := request.settings.controller) is not None:
        _check_controller(controller, presentation.controllers, env_name)
    for note in task.notes:
        print(note)
    directory = presentation.evaluate(request, task_settings)
    file_names = sorted(path.name for path in directory.iterdir())
    print(f"Results are in {directory}: {', '.join(file_names)}")


def _validate_task_settings(
    model: type[Settings], values: Mapping[str, object], env_name: str
) -> Settings:
    for key in values:
        if not is_under(key, *model.model_fields):  # it may be another task's
            hint = suggest_choice(key, [*_KNOWN_KEYS, *model.model_fields])
            message = f"Unknown setting '{key}', which has no effect on env={env_name}. {hint}"
            raise UserError(message.rstrip())
    nested: Data = {}
    assign_values(nested, values)
    settings = validate_settings(model, nested, "", nested)
    refuse_inactive(values, settings.get_inactive_settings())
    return settings


def _check_controller(name: str, choices: Sequence[str], env_name: str) -> None:
    if name in choices:
        return
    hint = f"{suggest_choice(name, choices)} Choices: {', '.join(choices)}." if choices else ""
    raise UserError(
        f"controller={name} is not a controller of env={env_name}. "
        + (hint.lstrip() or "That task has none: give run=RUN.")
    )


def main() -> None:
    launch_with_settings(run_evaluation, "evaluate", EvaluateConfig, passes=None)
