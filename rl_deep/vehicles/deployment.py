"""A trained traffic policy outside its task: as a controller, and as an ONNX graph."""

import math
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, cast, override

import torch
from torch import Tensor, nn

from rl_deep.algos.policy import Policy
from rl_deep.engine.network import ModuleFactory
from rl_deep.engine.ops import ALL_ROWS
from rl_deep.engine.records import create_reader
from rl_deep.engine.types import Array, Value
from rl_deep.envs.deployment import Deployment, Graph
from rl_deep.errors import UserError, suggest_choice
from rl_deep.runs.storage import load_policy
from rl_deep.vehicles.control import (
    ControlSettings,
    Features,
    Kinematics,
    PreviewFeatures,
    guard_request,
    scale_correction,
    shape_request,
)
from rl_deep.vehicles.controller import STATE_COLUMNS, Controller, PolicyController, decide, observe
from rl_deep.vehicles.memory import Inputs, create_empty_memory, update_memory
from rl_deep.vehicles.traffic_config import CONTROLLER_NAMES, load_default_config

read_kinematics, read_features = create_reader(Kinematics), create_reader(Features)
read_preview = create_reader(PreviewFeatures)

INPUT_DESCRIPTIONS = {
    "dt": "time since the last call, up to 0.5 s",
    "speed": "own speed, m/s",
    "acceleration": "own acceleration, m/s²",
    "gap": "from bumper to bumper, m; +inf if no leader is in range",
    "leader_speed": "m/s; ignored if no leader is in range",
    "set_speed": "m/s",
    "time_gap": "the driver's choice, from 2.5 to 6 s",
    "grade": "radians",
}


class ControllerModule(nn.Module):
    """`Controller.step` as a function of its state. `actor` maps observations to actions."""

    def __init__(self, settings: ControlSettings, actor: nn.Module) -> None:
        super().__init__()
        self.actor, self.params = actor, settings.create_control_params()
        self.observation_size = len(settings.list_observation_names())

    @override
    def forward(self, arguments: list[Tensor]) -> tuple[Tensor, Tensor]:
        count = len(Inputs._fields)
        inputs, (*forecast, state) = arguments[:count], arguments[count:]
        speeds = forecast[0] if forecast else torch.full((1,), math.nan, dtype=torch.float64)
        rows, readings = _Row(list(state.unbind())), _Row([value[0] for value in inputs])
        obs = _Row([speeds[0]] * self.observation_size)
        observe(self.params, cast(Array, rows), cast(Array, readings), speeds, cast(Array, obs))
        action = self.actor([torch.stack(obs.entries).float()[None]])[0, 0].double()
        _, request = decide(self.params, cast(Array, rows), action)
        return cast(Tensor, request)[None], torch.stack(rows.entries)


class _Row:
    """A matrix of one row, as separate tensors: a write to a tensor would be a scatter node."""

    def __init__(self, entries: list[Tensor]) -> None:
        self.entries = entries

    def __getitem__(self, key: tuple[int, int]) -> Tensor:
        return self.entries[key[1]]

    def __setitem__(self, key: tuple[int, int], value: Tensor) -> None:
        self.entries[key[1]] = value.double()


class TrafficDeployment(Deployment):
    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings = ControlSettings.model_validate(settings)

    @override
    def apply_guard(self, obs: Tensor, action: Tensor) -> Tensor:
        """Guard as a controller's first step would, with no set speed."""
        params, obs = self.settings.create_control_params(), obs.double()
        guard, request = params.guard, cast(Value, action[:, 0].double())
        features = None if self.settings.legacy_inputs else read_features(obs, ALL_ROWS)
        seen = read_kinematics(obs, ALL_ROWS)
        zero = 0 * seen.speed
        inputs = Inputs(
            dt=zero,
            speed=seen.speed,
            acceleration=seen.acceleration,
            gap=seen.gap,
            leader_speed=seen.speed + seen.relative_speed,
            set_speed=zero + guard.max_speed,
            time_gap=features.time_gap if features else zero + guard.max_time_gap,
            grade=seen.grade,
        )
        memory = update_memory(guard, create_empty_memory(zero), zero, inputs, zero)
        if features and params.is_residual:
            weight = read_preview(obs, ALL_ROWS).plan.weight if params.has_preview else zero
            correction = scale_correction(
                params, request, seen.mean_abs_leader_acceleration, weight
            )
            request = features.base_request + correction
            request = shape_request(params, memory, request, features.comfort_limit)
        return cast(Tensor, guard_request(guard, memory, request)).float()[:, None]

    @override
    def create_graph(self, actor: nn.Module) -> Graph:
        sizes, descriptions = dict.fromkeys(Inputs._fields, 1), dict(INPUT_DESCRIPTIONS)
        if self.settings.has_preview:
            sizes["forecast"] = self.settings.forecast_size
            descriptions["forecast"] = "the leader's speed now and each second on, m/s; NaN if lost"
        sizes["state"] = len(STATE_COLUMNS)
        descriptions["state"] = "zeros before a drive, and then the last 'next_state'"
        lines = [
            "One step of the whole controller, with its filters and guard. Every array is float64.",
            *(
                f"Input '{name}', shape ({sizes[name]},): {text}."
                for name, text in descriptions.items()
            ),
            "NaN in a reading means that its sensor has failed.",
            "Output 'request', shape (1,): the acceleration to request, m/s².",
            f"Output 'next_state', shape ({len(STATE_COLUMNS)},).",
        ]
        return Graph(
            module=ControllerModule(self.settings, actor),
            inputs={name: torch.zeros(size, dtype=torch.float64) for name, size in sizes.items()},
            is_batched=False,
            entry_names={"state": STATE_COLUMNS},
            output_names=["request", "next_state"],
            description="\n".join(lines),
        )


def create_policy_controller(policy: Policy) -> PolicyController | None:
    """Return `policy` with the settings that it was trained with, if its task was `traffic`."""
    deployment = policy.actions.guard and policy.actions.guard.deployment
    if not isinstance(deployment, TrafficDeployment):
        return None
    if tuple(deployment.settings.list_observation_names()) != policy.observations.names:
        raise UserError("The policy is damaged: its observations do not fit its settings.")
    return PolicyController.from_policy(policy, deployment.settings)


def load_controller(
    source: str | PathLike[str], last: bool, network: ModuleFactory | None
) -> Controller:
    if isinstance(source, str) and source in CONTROLLER_NAMES:
        return load_default_config().create_controller(source)
    if not Path(source).expanduser().is_dir():
        hint = suggest_choice(str(source), CONTROLLER_NAMES)
        raise UserError(
            f"'{source}' is neither a run directory nor one of {', '.join(CONTROLLER_NAMES)}. "
            f"{hint}".strip()
        )
    if (controller := create_policy_controller(load_policy(source, last, network))) is None:
        raise UserError(f"{source} was not trained on env=traffic, so it is no cruise controller.")
    return controller
