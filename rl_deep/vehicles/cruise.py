"""Speed control on an empty road, as a finite MDP: the reward is distance less consumption."""

from typing import override

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from numpy.typing import ArrayLike, NDArray

from rl_deep.engine.types import Function
from rl_deep.envs.actions import Actions
from rl_deep.envs.finite import FiniteTask, Tables
from rl_deep.envs.observations import Observations
from rl_deep.errors import UserError
from rl_deep.planning.mdp import check_model_size
from rl_deep.settings import Count, Fraction, NonNegative, Positive, Settings
from rl_deep.vehicles.fuel import (
    VehicleModel,
    VehicleSetting,
    compute_consumption_rate,
    compute_kinetic_consumption,
    compute_max_acceleration,
)

OBSERVATION_NAMES = "speed, m/s", "last acceleration, m/s²"


class CruiseConfig(Settings):
    vehicle: VehicleSetting
    distance_price: NonNegative
    jerk_price: NonNegative
    max_speed: Positive
    max_braking: Positive
    max_acceleration: Positive
    resolution: Positive
    actions: Count | None
    nudge: Positive
    noise: Fraction
    max_steps: Count

    @override
    def get_inactive_settings(self) -> dict[str, str]:
        return {} if self.actions == 3 else {"nudge": "unless env.actions=3"}


class Cruise(FiniteTask):
    """A state is (speed, last acceleration), in row-major order. A step lasts 1 s, so both lie on
    one grid: `v` and `a` below are integer multiples of `resolution`.
    """

    Config = CruiseConfig
    presentation = "rl_deep.vehicles.cruise_presentation:CruisePresentation"
    allows_sampling = False

    def __init__(self, config: CruiseConfig) -> None:
        self.vehicle, self.unit = config.vehicle.create_model(), config.vehicle.unit
        resolution = config.resolution
        max_v, max_a = _count_cells(config, "max_speed"), _count_cells(config, "max_acceleration")
        min_a = -_count_cells(config, "max_braking")
        speed_count, level_count = self.grid_shape = max_v + 1, max_a - min_a + 1
        if config.actions not in (None, 3, level_count):
            raise UserError(
                f"env.actions={config.actions} is not valid. It should be 3, or null for all "
                f"{level_count} accelerations."
            )
        errors = np.array([0, -1, 1] if config.noise else [0])
        probabilities = np.array([1 - config.noise, config.noise / 2, config.noise / 2])
        state_count, action_count = speed_count * level_count, config.actions or level_count
        check_model_size(state_count, action_count, len(errors), "Raise env.resolution.")

        v, levels = np.arange(speed_count)[:, None, None], np.arange(min_a, max_a + 1)
        requests = levels
        if config.actions == 3:
            requests = np.array([-1, 0, 1]) * _count_cells(config, "nudge")
        self.speeds, self.accelerations = resolution * v.ravel(), resolution * levels

        # Arrays are (speed, action, outcome) until the last acceleration enters, through jerk.
        limit = _apply_kernel(compute_max_acceleration, self.vehicle, resolution * v, 0.0)
        limit = np.floor(limit / resolution + 1e-9).astype(np.int64)
        a = np.minimum((requests[:, None] + errors).clip(min_a, max_a), limit)
        a = a.clip(-v, max_v - v).clip(min_a, max_a)
        distance = resolution * (v + a / 2)
        consumption = _apply_kernel(
            compute_consumption_rate, self.vehicle, distance, resolution * a, 0.0
        )
        jerk_cost = config.jerk_price * (resolution * (levels - levels[:, None])) ** 2
        jerk_cost = jerk_cost.take(a - min_a, axis=1).transpose(1, 0, 2, 3)
        gain = config.distance_price * distance - consumption
        reward = np.subtract(gain[:, None], jerk_cost, order="C")
        next_state = ((v + a) * level_count + a - min_a).astype(np.int32).repeat(level_count, 0)

        points = np.stack(np.meshgrid(self.speeds, self.accelerations, indexing="ij"), -1)
        observations = points.reshape(-1, 2).astype(np.float32)
        tables = Tables(
            next_state,
            reward.reshape(next_state.shape),
            terminated=np.zeros(next_state.shape, bool),
            probabilities=probabilities[: len(errors)],
            initial_states=np.arange(state_count),
            observations=observations,
        )
        super().__init__(tables, config.max_steps)
        self.observations = Observations(Box(observations[0], observations[-1]), OBSERVATION_NAMES)
        self.actions = Actions(Discrete(len(requests)), ordered=True)

    @override
    def compute_potentials(self) -> NDArray[np.float64]:
        """Return the consumption stored in each state's speed, which coasting recovers."""
        potentials = _apply_kernel(compute_kinetic_consumption, self.vehicle, self.speeds)
        return potentials.repeat(len(self.accelerations))


def _apply_kernel(
    function: Function, vehicle: VehicleModel, *arguments: ArrayLike
) -> NDArray[np.float64]:
    """Apply a kernel function elementwise. Its operations take tensors, and not NumPy arrays."""
    tensors = (torch.tensor(argument, dtype=torch.float64) for argument in arguments)
    return np.asarray(function(vehicle, *tensors))


def _count_cells(config: CruiseConfig, key: str) -> int:
    cell_count = float(getattr(config, key) / config.resolution)
    if abs(cell_count - round(cell_count)) > 1e-6 * cell_count:
        raise UserError(
            f"env.{key}={getattr(config, key)} is not a multiple of env.resolution="
            f"{config.resolution}."
        )
    return round(cell_count)
