"""The scenarios. Each begins at time 0, from settled following."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from rl_deep.errors import UserError
from rl_deep.vehicles.scenarios import checks

type SpeedProfile = Callable[[NDArray[np.float64]], NDArray[np.float64]]  # of the times from 0

SETTLING_SECONDS, FAILURE_SECONDS = 120.0, 2.0
SET_SPEED_MARGIN = 5.0  # m/s above the leader, so that the set speed does not hold the car back


@dataclass(frozen=True, kw_only=True)
class Scenario:
    name: str
    description: str
    initial_speed: float
    set_speed: float
    duration: float
    leader_speed: SpeedProfile | None  # None if the leader leaves
    new_gap: float | None = None  # to another car, which becomes the leader
    failed_sensors: tuple[str, ...] = ()  # arguments of `step` that are NaN for FAILURE_SECONDS
    loses_forecast: bool = False
    car_count: int = 1
    criteria: tuple[checks.Criterion, ...] = ()


def _create_profile(speeds_by_time: dict[float, float]) -> SpeedProfile:
    return lambda time: np.interp(time, list(speeds_by_time), list(speeds_by_time.values()))


def _create_wave(period: float) -> SpeedProfile:
    return lambda time: 20 + 3 * np.sin(2 * np.pi * time / period)


def _generate_scenarios() -> Iterator[Scenario]:
    for speed in (10, 20, 30):
        for braking in (2, 3.5, 5):
            yield Scenario(
                name=f"brake_{speed}_{braking}",
                description=f"The leader brakes to a stop from {speed} m/s at {braking} m/s²",
                initial_speed=speed,
                set_speed=speed + SET_SPEED_MARGIN,
                duration=60,
                leader_speed=_create_profile({0: speed, speed / braking: 0}),
                criteria=(checks.check_gentle_braking,) if braking == 2 else (),
            )
    for speed, gap in ((20, 100), (30, 180)):
        yield Scenario(
            name=f"stopped_car_{speed}",
            description=f"At {speed} m/s, the leader reveals a stopped car {gap} m ahead",
            initial_speed=speed,
            set_speed=speed + SET_SPEED_MARGIN,
            duration=60,
            leader_speed=np.zeros_like,
            new_gap=gap,
            criteria=(checks.check_speed_gain,),
        )
    yield Scenario(
        name="cut_in",
        description="At 25 m/s, a car at 22 m/s cuts in 20 m ahead",
        initial_speed=25,
        set_speed=25 + SET_SPEED_MARGIN,
        duration=60,
        leader_speed=_create_profile({0: 22}),
        new_gap=20,
        criteria=(checks.check_gap_opens,),
    )
    for name, event, profile in (
        ("leader_leaves", "leaves", None),
        ("leader_outruns", "speeds up to 35 m/s", _create_profile({0: 20, 15: 35})),
    ):
        yield Scenario(
            name=name,
            description=f"At 20 m/s, with a set speed of 28 m/s, the leader {event}",
            initial_speed=20,
            set_speed=28,
            duration=90,
            leader_speed=profile,
            criteria=(checks.check_settles_at_set_speed,),
        )

    following = checks.check_follows_speed, checks.check_keeps_up
    create_fault_scenario = partial(
        Scenario,
        initial_speed=20,
        set_speed=24 + SET_SPEED_MARGIN,
        duration=180,
        # It changes speed afterwards, so that holding the last speed does not count as following.
        leader_speed=_create_profile({10: 20, 18: 12, 40: 12, 64: 24}),
    )
    for name, sensors in (
        ("radar", ("gap", "leader_speed")),
        ("speedometer", ("speed", "acceleration")),
    ):
        yield create_fault_scenario(
            name=f"{name}_failure",
            description=f"The {name} gives NaN for {FAILURE_SECONDS:g} s",
            failed_sensors=sensors,
            criteria=(checks.check_no_acceleration_in_failure, *following),
        )
    yield create_fault_scenario(
        name="forecast_loss",
        description="The forecast is lost",
        loses_forecast=True,
        criteria=following,
    )
    for period in (20, 60, 120):
        yield Scenario(
            name=f"platoon_{period}",
            description=f"Ten cars follow a leader at 20 ± 3 m/s, with a period of {period} s",
            initial_speed=20,
            set_speed=35,  # high enough not to clip an amplified wave
            duration=2 * checks.WAVE_SECONDS,
            leader_speed=_create_wave(period),
            car_count=10,
            criteria=(checks.check_string_stability,),
        )


SCENARIOS = {scenario.name: scenario for scenario in _generate_scenarios()}


def select_scenarios(prefixes: Sequence[str] | None) -> list[Scenario]:
    """Return the scenarios whose names begin with the words of any prefix. None selects all."""
    selected: set[str] = set()
    for prefix in prefixes or SCENARIOS:
        if not (names := [name for name in SCENARIOS if f"{name}_".startswith(f"{prefix}_")]):
            raise UserError(f"only: '{prefix}' names no scenario. Choices: {', '.join(SCENARIOS)}.")
        selected.update(names)
    return [scenario for name, scenario in SCENARIOS.items() if name in selected]
