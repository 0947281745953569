"""Driving a controller through a scenario, in the car that the settings of `traffic` describe."""

import math
from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from numpy.typing import NDArray

from rl_deep.vehicles.car import CAR_STEP
from rl_deep.vehicles.guard import compute_largest_gap
from rl_deep.vehicles.scenarios.catalog import FAILURE_SECONDS, SETTLING_SECONDS, Scenario
from rl_deep.vehicles.scenarios.checks import Log
from rl_deep.vehicles.traffic_config import TrafficConfig

STEPS_PER_SECOND = round(1 / CAR_STEP)


@runtime_checkable
class CruiseController(Protocol):
    """What the scenarios call. `step` takes the keywords of `controller.Controller.step`."""

    def reset(self) -> object: ...
    def step(self, *args: Any, **kwargs: Any) -> float: ...


def simulate_scenario(
    config: TrafficConfig, scenario: Scenario, controller: CruiseController, seed: int
) -> list[Log]:
    """Return each car's log, from the front, up to the first that ends early.

    No car reacts to those behind it, so one controller drives them in turn.
    """
    time = np.arange(round(scenario.duration / CAR_STEP) + 1, dtype=np.float64) * CAR_STEP
    speeds = scenario.leader_speed(time) if scenario.leader_speed else np.full_like(time, np.nan)
    initial_speed, logs = float(scenario.initial_speed), []
    for car_seed in np.random.SeedSequence(seed).generate_state(scenario.car_count).tolist():
        logs.append(_drive_car(config, scenario, controller, initial_speed, speeds, car_seed))
        if not logs[-1].is_complete:
            break
        speeds = logs[-1].select_from(0).speed
        initial_speed = float(speeds[0])
    return logs


def _create_forecaster(
    config: TrafficConfig,
    scenario: Scenario,
    leader_speeds: NDArray[np.float64],
    event_step: int,
    seed: int,
) -> Callable[[int], NDArray[np.float64] | None]:
    """Return the function from a step to its forecast. No earlier one predicts the event."""
    if not (scenario.loses_forecast or (config.has_preview and config.forecast != "lost")):
        return lambda step: None
    span = config.forecast_size * STEPS_PER_SECOND
    after = np.pad(leader_speeds[event_step:], (event_step, span), "edge")
    before = np.full_like(after, leader_speeds[0])
    scale = float(config.forecast == "wrong")
    before, after = (  # with the same errors
        config.wrong_forecast.distort(speeds, CAR_STEP, np.random.default_rng([seed, 1]), scale)
        for speeds in (before, after)
    )

    def get_forecast(step: int) -> NDArray[np.float64] | None:
        if step >= event_step and (scenario.loses_forecast or scenario.leader_speed is None):
            return None
        speeds = before if step < event_step else after
        return speeds[step : step + span : STEPS_PER_SECOND].copy()

    return get_forecast


def _drive_car(
    config: TrafficConfig,
    scenario: Scenario,
    controller: CruiseController,
    initial_speed: float,
    event_speeds: NDArray[np.float64],
    seed: int,
) -> Log:
    """Settle behind a leader at `initial_speed`, whose speeds are then `event_speeds`."""
    period = round(config.dt / CAR_STEP)
    event_step = round(SETTLING_SECONDS / CAR_STEP)
    failure_steps = range(event_step, event_step + round(FAILURE_SECONDS / CAR_STEP))
    leader_speeds = np.append(np.full(event_step, initial_speed), event_speeds)
    get_forecast = _create_forecaster(config, scenario, leader_speeds, event_step, seed)
    guard = config.create_guard_params()

    car = config.create_car(initial_speed, seed=seed)
    state, request, has_failure, rows = car.state, 0.0, False, []
    gap = config.start_gap + config.start_time_gap * initial_speed
    controller.reset()
    for step, leader_speed in enumerate(leader_speeds.tolist()):
        if step:
            last_position, state = state.position, car.step(request)
            gap += (leader_speeds.item(step - 1) + leader_speed) / 2 * CAR_STEP
            gap -= state.position - last_position
        if step == event_step and scenario.new_gap is not None:
            gap = scenario.new_gap
        if math.isnan(leader_speed):
            gap = math.inf
        if step % period == 0 and gap > 0:
            readings = dict(
                zip(("gap", "leader_speed"), car.measure(gap, leader_speed), strict=True)
            )
            readings |= {"speed": state.speed, "acceleration": state.acceleration}
            if has_failure := bool(scenario.failed_sensors) and step in failure_steps:
                readings |= dict.fromkeys(scenario.failed_sensors, math.nan)
            request = float(
                controller.step(
                    dt=config.dt,
                    **readings,
                    set_speed=float(scenario.set_speed),
                    time_gap=config.time_gap,
                    grade=0.0,
                    forecast=get_forecast(step),
                )
            )
        rows.append((state.speed, state.acceleration, request, gap, has_failure))
        if gap <= 0 or not math.isfinite(request):
            break

    speeds, accelerations, requests, gaps, failures = np.array(rows).T
    speed_tensor: Any = torch.tensor(speeds)  # kernel functions take no NumPy arrays
    return Log(
        time=(np.arange(len(rows), dtype=np.float64) - event_step) * CAR_STEP,
        speed=speeds,
        acceleration=accelerations,
        request=requests,
        leader_speed=leader_speeds[: len(rows)],
        gap=gaps,
        largest_gap=np.asarray(compute_largest_gap(guard, config.time_gap, speed_tensor)),
        set_speed=np.full(len(rows), float(scenario.set_speed)),
        has_failure=failures,
    )
