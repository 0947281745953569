"""Finding the settings that have no effect, so that one which the user typed can be refused."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rl_deep.algos.base import Agent, describe_time_limit
from rl_deep.envs.base import Task
from rl_deep.errors import UserError
from rl_deep.settings import Settings, flatten_mapping, is_under

type Reasons = Mapping[str, str]  # by dotted key; each completes "KEY has no effect …"


def collect_inactive(
    data: Mapping[str, Any], groups: Mapping[str, Settings], extra: Reasons | None = None
) -> dict[str, str]:
    """Map each inactive leaf of `data` to the reason. `groups` are by key prefix, such as "env.".

    A null or false value is left out: it asks for no effect.
    """
    reasons = dict(extra or {})
    for prefix, settings in groups.items():
        reasons.update(_walk_inactive(settings, prefix))
    return {
        key: reason
        for key, value in flatten_mapping(data)
        for inactive_key, reason in reasons.items()
        if value is not None and value is not False and is_under(key, inactive_key)
    }


def _walk_inactive(settings: Settings, prefix: str) -> Iterator[tuple[str, str]]:
    for name, value in settings:
        if isinstance(value, Settings):
            yield from _walk_inactive(value, f"{prefix}{name}.")
    for name, reason in settings.get_inactive_settings().items():
        yield prefix + name, reason


def get_task_reasons(task: Task, agent_type: type[Agent], algo: Settings) -> dict[str, str]:
    """Return the settings that have no effect with this pair of a task and a learner."""
    reasons = {
        f"algo.{name}": reason for name, reason in agent_type.get_inactive_settings(task).items()
    }
    if task.max_steps is not None:
        reasons["eval.max_steps"] = describe_time_limit(task)
    if not task.observations.mask_size:
        reasons["env.action_mask"] = "on a task that gives no mask of discrete actions"
    if type(task).create_mdp is Task.create_mdp:
        reasons["eval.exact"] = "on a task with continuous states"
    if agent_type.get_reference_name(algo) is None:
        for name in task.reference_settings:
            reasons[f"env.{name}"] = "unless algo.reference names a fixed controller"
    return reasons


def require_active(typed: Iterable[str], runs: Iterable[Reasons]) -> None:
    """Raise `UserError` if a typed key is inactive in every one of `runs`.

    `runs` is consumed only as far as necessary, so it may build each run on demand.
    """
    remaining, reasons = list(typed), None
    for inactive in runs:
        reasons = reasons or inactive
        if not (remaining := [key for key in remaining if key in inactive]):
            return
    if reasons:
        raise UserError(f"{remaining[0]} has no effect {reasons[remaining[0]].rstrip('.')}.")
