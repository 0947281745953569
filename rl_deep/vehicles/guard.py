"""The guard, which limits every controller's request. docs/guard.md derives its guarantee."""

import math
from typing import Annotated, NamedTuple, Self

from pydantic import Field, model_validator

from rl_deep.engine.ops import clip, maximum, minimum, sqrt, where
from rl_deep.engine.types import Value
from rl_deep.settings import NonNegative, Positive, Settings
from rl_deep.vehicles.car import MAX_DELAY, MAX_GAP_NOISE, MAX_LAG, MAX_SPEED_NOISE

MAX_PERIOD = 0.5  # s between decisions
ACTUATOR_TIME = MAX_DELAY + MAX_LAG
REACTION_TIME = MAX_PERIOD + ACTUATOR_TIME
MAX_GAP_ERROR, MAX_SPEED_ERROR = 4 * MAX_GAP_NOISE, 4 * MAX_SPEED_NOISE  # that it allows for
MIN_TIME_GAP, MAX_TIME_GAP = 2.5, 6.0  # s
SPEED_RESPONSE_TIME = 2.0  # s, of the approach to the set speed and to a distant leader's speed
MAX_SET_SPEED_BRAKING = 1.5  # m/s², after the driver lowers the set speed
MAX_CLOSING_SPEED, CLOSING_TIME = 2.0, 5.0  # m/s and s, of catching up

TimeGap = Annotated[float, Field(ge=MIN_TIME_GAP, le=MAX_TIME_GAP)]


class GuardParams(NamedTuple):
    min_gap: float
    max_gap: float
    max_time_gap: float
    catch_up: float
    max_acceleration: float
    max_braking: float
    planned_braking: float
    leader_braking: float
    radar_range: float
    max_speed: float  # from which the car can stop within radar range


class GuardSettings(Settings):
    min_gap: Positive
    max_gap: Positive
    max_time_gap: TimeGap
    catch_up: NonNegative
    max_acceleration: Positive
    max_braking: Positive
    planned_braking: Positive
    leader_braking: Positive
    radar_range: Positive

    @model_validator(mode="after")
    def _check_guarantee(self) -> Self:
        reserve = self.max_braking - self.planned_braking
        if reserve <= 0 or self.planned_braking > self.leader_braking:
            raise ValueError(
                f"the guard needs env.planned_braking={self.planned_braking:g} to be below "
                f"env.max_braking={self.max_braking:g}, and at most "
                f"env.leader_braking={self.leader_braking:g}"
            )
        required_gap = MAX_GAP_ERROR + MAX_SPEED_ERROR * (
            REACTION_TIME + MAX_SPEED_ERROR / reserve / 2
        )
        if self.min_gap <= required_gap:
            raise ValueError(
                f"the guard needs env.min_gap={self.min_gap:g} to exceed {required_gap:.2f} m, "
                f"which radar noise can cost with {reserve:g} m/s² of braking in reserve"
            )
        if not self.min_gap < self.max_gap <= self.radar_range:
            raise ValueError(
                f"the guard needs env.max_gap={self.max_gap:g} to be above "
                f"env.min_gap={self.min_gap:g}, and at most env.radar_range={self.radar_range:g}"
            )
        return self

    def create_guard_params(self) -> GuardParams:
        reaction_speed = self.max_braking * REACTION_TIME
        distance = self.radar_range - self.min_gap
        max_speed = math.sqrt(reaction_speed**2 + 2 * self.max_braking * distance) - reaction_speed
        values = {name: getattr(self, name) for name in GuardSettings.model_fields}
        return GuardParams(**values, max_speed=max_speed)


class RequestPeak(NamedTuple):
    """The largest request held in each of two consecutive intervals of at least MAX_DELAY."""

    current: Value
    previous: Value
    age: Value  # s, of the current interval


def update_request_peak(peak: RequestPeak, request: Value, dt: Value) -> RequestPeak:
    """Record that `request` was held for `dt`."""
    current, age = maximum(peak.current, request), peak.age + dt
    is_complete = age > MAX_DELAY - 1e-6
    return RequestPeak(
        where(is_complete, 0.0, current),
        where(is_complete, current, peak.previous),
        where(is_complete, 0.0, age),
    )


def compute_largest_gap(guard: GuardParams, time_gap: Value, speed: Value) -> Value:
    return minimum(maximum(time_gap * speed, 20 * time_gap - 10), guard.max_gap)


def compute_safe_gap(guard: GuardParams, speed: Value, leader_speed: Value) -> Value:
    """Return the smallest gap at which the guard lets the car hold its speed."""
    stopping_distance = speed * REACTION_TIME + speed * speed / (2 * guard.planned_braking)
    leader_distance = leader_speed * leader_speed / (2 * guard.leader_braking)
    return guard.min_gap + maximum(stopping_distance - leader_distance, 0.0)


def compute_safe_gap_slope(guard: GuardParams, speed: Value) -> Value:
    """Return the derivative of the stopping distance by the car's speed, in s."""
    return REACTION_TIME + speed / guard.planned_braking


def _solve_acceleration(guard: GuardParams, speed: Value, distance: Value, time: float) -> Value:
    """Return the acceleration for `time` after which planned braking stops within `distance`."""
    offset = guard.planned_braking * time / 2
    spare = distance - speed * time / 2
    end_speed = sqrt(offset * offset + 2 * guard.planned_braking * maximum(spare, 0.0)) - offset
    return where(spare < 0, -guard.max_braking, (end_speed - speed) / time)


def compute_collision_limit(
    guard: GuardParams, speed: Value, pending: Value, gap: Value, leader_speed: Value
) -> Value:
    """Return the largest safe request. `pending` ≥ 0 bounds the acceleration already under way."""
    distance = gap - guard.min_gap + leader_speed * leader_speed / (2 * guard.leader_braking)
    speed_gain = pending * ACTUATOR_TIME
    remaining = distance - (speed + speed_gain / 2) * ACTUATOR_TIME
    limit = minimum(
        _solve_acceleration(guard, speed + speed_gain, remaining, MAX_PERIOD),
        _solve_acceleration(guard, speed, distance, REACTION_TIME),
    )
    is_emergency = (limit < -guard.planned_braking) | (gap < guard.min_gap)
    return where(is_emergency, -guard.max_braking, limit)


def compute_speed_limit(
    guard: GuardParams, speed: Value, pending: Value, set_speed: Value
) -> Value:
    """Return the largest request that does not take the car past `set_speed`."""
    spare_speed = minimum(set_speed, guard.max_speed) - speed - pending * ACTUATOR_TIME
    return clip(spare_speed / SPEED_RESPONSE_TIME, -MAX_SET_SPEED_BRAKING, guard.max_acceleration)


def compute_catch_up_floor(
    guard: GuardParams, time_gap: Value, speed: Value, gap: Value, leader_speed: Value
) -> Value:
    """Return the smallest request that keeps up. It is never positive behind a slower leader."""
    excess_gap = gap - compute_largest_gap(guard, time_gap, speed)
    closing_speed = minimum(excess_gap / CLOSING_TIME, MAX_CLOSING_SPEED)
    floor = (leader_speed + closing_speed - speed) / SPEED_RESPONSE_TIME
    floor = minimum(floor, where(leader_speed < speed, 0.0, guard.catch_up))
    return where(excess_gap > 0, floor, -guard.max_braking)
