"""Cruise controllers as objects with memory, each behind the guard."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple, Self, override

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rl_deep.algos.policy import Policy
from rl_deep.engine.jit import bind_kernel
from rl_deep.engine.random import Seed
from rl_deep.engine.records import create_reader, create_writer, list_columns
from rl_deep.engine.types import Array, Value
from rl_deep.errors import UserError
from rl_deep.vehicles.control import (
    ControlParams,
    ControlSettings,
    compute_optional_plan,
    guard_request,
    propose_request,
    write_observation,
)
from rl_deep.vehicles.forecast import FORECAST_SECONDS, Forecast, Plan
from rl_deep.vehicles.guard import MAX_PERIOD, MAX_TIME_GAP, MIN_TIME_GAP
from rl_deep.vehicles.memory import Inputs, Memory, is_valid, update_memory

type Actor = Callable[[NDArray[Any]], NDArray[Any]]  # observations → actions


class ControllerState(NamedTuple):
    memory: Memory
    plan: Plan
    request: Value  # the last one returned


STATE_COLUMNS = list_columns(ControllerState)
read_state, write_state = create_reader(ControllerState), create_writer(ControllerState)
read_inputs = create_reader(Inputs)


def observe(params: ControlParams, state: Array, inputs: Array, speeds: Array, obs: Array) -> None:
    """Update the memory in `state`, and write `obs`. Each matrix has one row."""
    memory, _, request = read_state(state, 0)
    memory = update_memory(params.guard, memory, request, read_inputs(inputs, 0), speeds[0])
    forecast = Forecast(speeds, 0, 1)
    plan = compute_optional_plan(params, memory, forecast)
    write_state(state, 0, ControllerState(memory, plan, request))
    write_observation(obs, 0, params, memory, plan, forecast)


def decide(params: ControlParams, state: Array, action: Value) -> tuple[Value, Value]:
    """Return the request that `action` stands for, before and after the guard."""
    memory, plan, _ = read_state(state, 0)
    proposal = propose_request(params, memory, plan, action)
    request = guard_request(params.guard, memory, proposal)
    write_state(state, 0, ControllerState(memory, plan, request))
    return proposal, request


class Controller(ABC):
    """Call `reset()` before a drive, and `step(...)` at least every 0.5 s. One drives one car."""

    def __init__(self, settings: ControlSettings) -> None:
        self.settings, self.params = settings, settings.create_control_params()
        self._observe = bind_kernel(observe, self.params)
        self._decide = bind_kernel(decide, self.params)
        self.state = np.zeros((1, len(STATE_COLUMNS)))
        self.obs = np.zeros((1, len(settings.list_observation_names())), np.float32)
        self.forecast = np.full(settings.forecast_size, math.nan)
        self.proposal = 0.0  # the last request, before the guard

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """Return a controller with its own memory, which shares the weights and kernels."""
        twin = copy(self)
        twin.state, twin.obs = self.state.copy(), self.obs.copy()
        twin.forecast = self.forecast.copy()
        return twin

    def reset(self) -> None:
        self.state[:] = 0

    def step(
        self,
        dt: float,
        speed: float,
        acceleration: float,
        gap: float | None,
        leader_speed: float | None,
        set_speed: float,
        time_gap: float,
        grade: float = 0.0,
        forecast: ArrayLike | None = None,
    ) -> float:
        """Return the acceleration to request, in m/s². All units are SI, and `grade` is in radians.

        `dt` is the time since the last call. `gap` and `leader_speed` are None if no leader is in
        range, and NaN in any reading means that its sensor has failed. `forecast` is the leader's
        expected speed now and at each of the next 60 seconds.
        """
        if not 0 <= dt <= MAX_PERIOD + 1e-6:
            raise UserError(f"dt={dt} must be from 0 to {MAX_PERIOD} s, or the guard is not safe.")
        if not MIN_TIME_GAP <= time_gap <= MAX_TIME_GAP:
            raise UserError(f"time_gap={time_gap} must be from {MIN_TIME_GAP} to {MAX_TIME_GAP} s.")
        if not set_speed >= 0:
            raise UserError(f"set_speed={set_speed} must be at least 0 m/s.")
        self._store_forecast(forecast)
        if gap is None:
            gap = math.nan if leader_speed is not None and math.isnan(leader_speed) else math.inf
        readings = dt, speed, acceleration, gap, leader_speed, set_speed, time_gap, grade
        row = np.array([readings], float)  # any other None becomes NaN
        inputs = Inputs(*row[0].tolist())
        self._observe(self.state, row, self.forecast, self.obs)
        action = float(self.select_action(inputs))
        self.proposal, request = self._decide(self.state, action)
        return float(request)

    def _store_forecast(self, forecast: ArrayLike | None) -> None:
        if forecast is None:
            self.forecast[:] = math.nan
            return
        speeds = np.asarray(forecast, float)
        if speeds.ndim != 1 or len(speeds) <= FORECAST_SECONDS:
            raise UserError(
                f"forecast must hold {FORECAST_SECONDS + 1} speeds, for now and each of the next "
                f"{FORECAST_SECONDS} seconds. Its shape is {speeds.shape}."
            )
        self.forecast[: len(speeds)] = speeds[: len(self.forecast)]
        self.forecast[len(speeds) :] = speeds[-1]

    @abstractmethod
    def select_action(self, inputs: Inputs) -> float:
        """Return an action for `propose_request`. `state` and `obs` already reflect `inputs`."""


def select_settings(settings: ControlSettings, *, residual: bool) -> ControlSettings:
    """Return `settings` for a controller that has no policy, and so observes no preview."""
    return settings.model_copy(update={"residual": residual, "preview": 0, "legacy_inputs": None})


class PolicyController(Controller):
    def __init__(self, settings: ControlSettings, act: Actor) -> None:
        super().__init__(settings)
        self._act = act

    @classmethod
    def from_policy(cls, policy: Policy, settings: ControlSettings) -> Self:
        return cls(settings, policy.create_actor(Seed(0)))

    @override
    def select_action(self, inputs: Inputs) -> float:
        return float(self._act(self.obs)[0, 0])


class TunedController(Controller):
    def __init__(self, settings: ControlSettings) -> None:
        super().__init__(select_settings(settings, residual=True))

    @override
    def select_action(self, inputs: Inputs) -> float:
        return 0.0


class RuleController(Controller):
    """`rule(speed, leader_speed, gap)` on the unfiltered readings, whenever they are valid."""

    def __init__(
        self, settings: ControlSettings, rule: Callable[[float, float, float], float]
    ) -> None:
        super().__init__(select_settings(settings, residual=False))
        self._rule = rule

    @override
    def select_action(self, inputs: Inputs) -> float:
        readings = inputs.speed, inputs.leader_speed, inputs.gap
        return self._rule(*readings) if all(map(is_valid, readings)) else 0.0
