"""KEY=VALUE overrides and Python keywords, parsed into one form."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike, fspath

import gymnasium

from rl_deep.envs.gym_factory import EnvFactory
from rl_deep.envs.simulator import Simulator
from rl_deep.errors import UserError
from rl_deep.runs.overrides import (
    GROUPS,
    check_choice,
    is_hydra_key,
    parse_overrides,
    require_single_values,
    resolve_interpolations,
)
from rl_deep.runs.schema import Data
from rl_deep.settings import flatten_mapping

type EnvObject = EnvFactory | Simulator


@dataclass(frozen=True)
class UserInput:
    values: Data  # by dotted key
    choices: dict[str, str] = field(default_factory=dict)  # a file of conf/, by group
    deletions: Sequence[str] = ()  # overrides of the form ~KEY
    env_object: EnvObject | None = None
    callback_object: object = None  # a Python value of `callback`, which config.yaml cannot hold
    resume: str | None = None
    trust: bool = False

    @property
    def hydra_overrides(self) -> list[str]:
        """The overrides that determine which files Hydra composes."""
        choices = self.choices
        if self.env_object is not None:
            choices = {"env": "simulator" if isinstance(self.env_object, Simulator) else "gym"}
            choices |= self.choices
        return [*(f"{group}={name}" for group, name in choices.items()), *self.deletions]


def parse_user_input(overrides: Iterable[str], keywords: Mapping[str, object]) -> UserInput:
    require_single_values(overrides := list(overrides))
    values = parse_overrides(overrides) | {
        key: fspath(value) if isinstance(value, PathLike) else value
        for key, value in flatten_mapping(keywords)
    }
    for key in filter(is_hydra_key, values):
        raise UserError(f"{key} has no effect in Python. Use the command line, with -m.")
    env_object = _pop_env_object(values)
    callback_object = None
    if not isinstance(values.get("callback"), str | None):
        callback_object, values["callback"] = values["callback"], None
    choices = {group: str(values.pop(group)) for group in GROUPS if group in values}
    for group, name in choices.items():
        check_choice(group, name)

    stored_run = {"resume": values.pop("resume", None), "trust": values.pop("trust", False)}
    resume, trust = resolve_interpolations(stored_run, values).values()
    if not isinstance(trust, bool):
        raise UserError(f"trust={trust} is not valid. It should be true or false.")
    return UserInput(
        values=values,
        choices=choices,
        deletions=[override for override in overrides if override.startswith("~")],
        env_object=env_object,
        callback_object=callback_object,
        resume=None if resume is None else str(resume),
        trust=trust,
    )


def _pop_env_object(values: Data) -> EnvObject | None:
    env = values.get("env")
    if isinstance(env, gymnasium.Env):
        raise UserError(
            f"env={env} is an instance, and a run creates its own environments. Pass a function "
            "that returns a new gymnasium.Env, as in env=lambda: MyEnv()."
        )
    is_object = callable(env) or isinstance(env, Simulator | gymnasium.vector.VectorEnv)
    return values.pop("env") if is_object else None
