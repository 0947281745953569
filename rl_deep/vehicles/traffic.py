"""An adaptive cruise control that follows a given leader on as little fuel as possible."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property
from typing import Any, override

import numpy as np
from gymnasium.spaces import Box

from rl_deep.engine.base import Engine
from rl_deep.engine.ops import batch_range, clip
from rl_deep.engine.records import create_reader, list_columns
from rl_deep.engine.state import IndexRanges
from rl_deep.engine.types import Array, Function
from rl_deep.envs.actions import Actions
from rl_deep.envs.builtin import BuiltInTask
from rl_deep.envs.deployment import Guard
from rl_deep.envs.observations import Observations
from rl_deep.vehicles.columns import Columns
from rl_deep.vehicles.control import ControlSettings, Features, Kinematics
from rl_deep.vehicles.controller import Actor, PolicyController
from rl_deep.vehicles.drive import compute_saving_pct, drive, drive_baseline
from rl_deep.vehicles.drivers import compute_idm_request, compute_linear_request
from rl_deep.vehicles.holdout import compute_speeds_record, split_drives
from rl_deep.vehicles.leaders import Leader, generate_leaders
from rl_deep.vehicles.motion import DYNAMICS, EXACT, LOST, STATE_COLUMNS, Params
from rl_deep.vehicles.traces import read_traces
from rl_deep.vehicles.traffic_config import GENERATOR_SETTINGS, RULE_NAMES, TrafficConfig
from rl_deep.vehicles.training_data import create_params

SCORED_LEADER_COUNT = 16
BASE_REQUEST_COLUMN = list_columns(Features).index("base_request")
_TRAINING_SETTINGS = (
    *("leaders", "generated_share", "holdout_share", "max_steps", "driver_std", "gap_credit"),
    *("comfort_price", "jerk_price", "guard_price", "braking_price", "excess_gap_price"),
    *("max_request", "residual", "legacy_inputs"),
)
read_kinematics = create_reader(Kinematics)


class Traffic(BuiltInTask):
    Config = TrafficConfig
    presentation = "rl_deep.vehicles.traffic_presentation:TrafficPresentation"
    dynamics = DYNAMICS
    state_size = len(STATE_COLUMNS)
    input_settings = ("leader", "columns", "speed_unit", "time_unit", "grade_unit")
    allows_sampling = False
    reference_hint = f"These fixed rules also serve: {', '.join(RULE_NAMES)}."
    reference_settings = ("driver_std",)

    def __init__(self, config: TrafficConfig) -> None:
        self.config, self.max_steps = config, config.max_steps
        self.drives: list[Leader] = []  # all that env.leader holds
        if config.leader is not None:
            units = {name: getattr(config, f"{name}_unit") for name in Columns.model_fields}
            traces = read_traces(config.leader, config.dt, config.columns, units)
            self.drives, self.notes = traces.leaders, traces.notes
        self.split = split_drives(self.drives, config.holdout_share, config.dt)
        self.inputs = self.split.record or None

        names = config.list_observation_names()
        self.observations = Observations(Box(-np.inf, np.inf, (len(names),)), names)
        meaning = "correction to the base request" if config.residual else "acceleration to request"
        settings = config.model_dump(mode="json", include=set(ControlSettings.model_fields))
        self.actions = Actions(
            Box(-config.max_request, config.max_request, (1,)),
            names=[f"{meaning}, m/s²"],
            guard=Guard("traffic", settings),
        )

    @override
    def matches_inputs(self, recorded: str | None) -> bool:
        if recorded == self.inputs:
            return True
        return bool(self.drives) and recorded == compute_speeds_record(self.drives)

    def _generate_leaders(self, count: int, *, for_training: bool) -> list[Leader]:
        config = self.config
        seed = 2 * config.leader_seed + (not for_training)
        return generate_leaders(count, config.leader_seconds, config.dt, config.hills, seed)

    # Both are lazy, since an evaluation needs no training leaders.
    @cached_property
    def leaders(self) -> Sequence[Leader]:
        """The leaders that episodes follow. In training, the recorded ones come first."""
        count = self.config.leaders if self.config.generated_share or not self.drives else 0
        return [*self.split.training, *self._generate_leaders(count, for_training=True)]

    @cached_property
    @override
    def params(self) -> Params:
        return create_params(self.config, self.leaders, len(self.split.training))

    def _get_scored_drives(self) -> list[Leader]:
        """Return the recorded drives of the final score. If none, it uses generated leaders."""
        return self.split.held_out if self.config.holdout_share else self.drives

    def _describe_scored_leaders(self) -> str:
        if self.split.held_out:
            return self.split.description
        if self._get_scored_drives():
            return "the drives that it was trained on (env.holdout_share=0)"
        reason = " (env.leader has too little driving to hold any out)" if self.drives else ""
        return f"{SCORED_LEADER_COUNT} held-out generated leaders{reason}"

    def evaluates_generated(self, all_drives: bool) -> bool:
        return not (self.drives if all_drives else self._get_scored_drives())

    def get_evaluation_leaders(self, all_drives: bool, generated_count: int) -> list[Leader]:
        """Return all of env.leader if `all_drives`, or else the leaders of the final score."""
        if self.evaluates_generated(all_drives):
            return self._generate_leaders(generated_count, for_training=False)
        return self.drives if all_drives else self._get_scored_drives()

    def get_inactive_evaluation_settings(self, all_drives: bool) -> dict[str, str]:
        """As `Settings.get_inactive_settings`, for drives behind `get_evaluation_leaders`."""
        inactive = dict.fromkeys(_TRAINING_SETTINGS, "on an evaluation, since it concerns training")
        if not self.evaluates_generated(all_drives):
            inactive |= dict.fromkeys(GENERATOR_SETTINGS, "on the recorded drives of env.leader")
        if self.config.forecast != "wrong":
            inactive["wrong_forecast"] = "on an evaluation, unless env.forecast=wrong"
        return inactive

    @override
    def get_evaluation_task(self) -> "Traffic":
        """Return the task behind leaders that training never saw, unless env.holdout_share is 0."""
        task = copy(self)
        task.leaders = self.get_evaluation_leaders(False, SCORED_LEADER_COUNT)
        task.params = create_params(self.config, task.leaders, recorded_count=0)
        return task

    @override
    def compute_task_scores(self, act: Actor, episodes: int, seed: list[int]) -> dict[str, Any]:
        config, controller = self.config, PolicyController(self.config, act)
        savings = [
            compute_saving_pct(drive(config, leader, controller), drive_baseline(config, leader))
            for leader in self.get_evaluation_leaders(False, SCORED_LEADER_COUNT)
        ]
        known = [saving for saving in savings if saving is not None]
        scored_on = self._describe_scored_leaders()
        if 0 < len(known) < len(savings):
            scored_on += f", without {len(savings) - len(known)} on which none is defined"
        return {
            "saving_pct": float(np.mean(known)) if known else None,
            "saving_standard_error_pct": (
                float(np.std(known, ddof=1) / math.sqrt(len(known))) if len(known) > 1 else None
            ),
            "saving_scored_on": scored_on,
        }

    @override
    def get_index_ranges(self, state: Array) -> IndexRanges:
        row, forecast_kind, position = (
            state[:, STATE_COLUMNS.index(name)]
            for name in ("row", "episode.forecast_kind", "follower.car.position")
        )
        return [
            (row, 0, len(self.params.table) - 2),
            (forecast_kind, EXACT, LOST),
            (position, -(10**9), 10**9),
        ]

    @override
    def create_reference(self, name: str, engine: Engine) -> Callable[[Array], Array] | None:
        """Return a fixed rule as a Gaussian policy, in the units of a policy network's outputs."""
        if name not in RULE_NAMES:
            return None
        config = self.config
        rule: Function = compute_linear_request if name == "linear" else compute_idm_request
        is_residual, scale = config.residual, config.max_request
        log_std = math.log(config.driver_std / scale)

        def write_outputs(params: tuple[float, ...], obs: Array, outputs: Array) -> None:
            for i in batch_range(obs):
                seen = read_kinematics(obs, i)
                action = rule(params, seen.speed, seen.speed + seen.relative_speed, seen.gap)
                if is_residual:
                    action = action - obs[i, BASE_REQUEST_COLUMN]
                outputs[i, 0], outputs[i, 1] = clip(action / scale, -1.0, 1.0), log_std

        kernel = engine.create_kernel(write_outputs, getattr(config, name).create_params())

        def compute_outputs(obs: Array) -> Array:
            kernel(obs, outputs := engine.zeros((len(obs), 2)))
            return outputs

        return compute_outputs
