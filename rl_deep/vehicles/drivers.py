"""The fixed rules that a learned controller is compared with."""

from typing import NamedTuple

from rl_deep.engine.ops import clip, maximum, minimum, where
from rl_deep.engine.types import Value
from rl_deep.settings import NonNegative, Positive, Settings
from rl_deep.vehicles.guard import (
    ACTUATOR_TIME,
    MAX_TIME_GAP,
    MIN_TIME_GAP,
    GuardParams,
    compute_largest_gap,
    compute_safe_gap,
    compute_safe_gap_slope,
)
from rl_deep.vehicles.memory import Memory

TUNED_TIME_GAPS = (MIN_TIME_GAP, 4.0, MAX_TIME_GAP)
MAX_COMFORTABLE_BRAKING = 3.0  # m/s². Only the guard brakes harder
BRAKING_ONSET, BRAKING_GAIN = 1.0, 2.5  # m/s² of required braking, and the response beyond it
COASTING_DRAG = 0.00037  # 1/m: the deceleration by drag, over v²
MARGIN_TIME = 2.5  # s: the time constant with which the gap may approach the guard's limit


class IDMParams(NamedTuple):
    top_speed: float
    standstill_gap: float
    time_gap: float
    acceleration: float
    braking: float


class IDM(Settings):
    top_speed: Positive
    standstill_gap: NonNegative
    time_gap: NonNegative
    acceleration: Positive
    braking: Positive

    def create_params(self) -> IDMParams:
        return IDMParams(**dict(self))


def compute_idm_request(idm: IDMParams, speed: Value, leader_speed: Value, gap: Value) -> Value:
    """The intelligent driver model (Treiber, Hennecke and Helbing 2000)."""
    closing = speed * (speed - leader_speed) / (2 * (idm.acceleration * idm.braking) ** 0.5)
    desired_gap = idm.standstill_gap + maximum(speed * idm.time_gap + closing, 0.0)
    interaction = (desired_gap / maximum(gap, 1e-3)) ** 2
    return idm.acceleration * (1 - (speed / idm.top_speed) ** 4 - interaction)


class LinearParams(NamedTuple):
    speed_gain: float
    gap_gain: float
    standstill_gap: float
    time_gap: float


class Linear(Settings):
    speed_gain: NonNegative
    gap_gain: NonNegative
    standstill_gap: NonNegative
    time_gap: NonNegative

    def create_params(self) -> LinearParams:
        return LinearParams(**dict(self))


def compute_linear_request(
    linear: LinearParams, speed: Value, leader_speed: Value, gap: Value
) -> Value:
    gap_error = gap - linear.standstill_gap - linear.time_gap * speed
    return linear.speed_gain * (leader_speed - speed) + linear.gap_gain * gap_error


def compute_smallest_gap(guard: GuardParams, speed: Value, leader_speed: Value) -> Value:
    """Return the near side of the corridor, where the guard still allows gentle acceleration."""
    return compute_safe_gap(guard, speed, leader_speed) + 2 + 0.1 * speed


def compute_required_braking(guard: GuardParams, memory: Memory) -> Value:
    """Return the constant deceleration that avoids the leader, if it keeps its own deceleration."""
    speed, leader = memory.speed, memory.leader
    closing_speed = maximum(speed - leader.speed, 0.0)
    standstill_gap = compute_smallest_gap(guard, 0.0, 0.0)
    distance = maximum(leader.gap - standstill_gap - ACTUATOR_TIME * closing_speed, 0.5)
    leader_braking = maximum(-leader.acceleration, 0.01)
    return where(
        leader.speed * closing_speed <= 2 * distance * leader_braking,  # the leader stops first
        speed * speed / (leader.speed * leader.speed / leader_braking + 2 * distance),
        leader_braking + closing_speed * closing_speed / (2 * distance),
    )


def compute_comfort_limit(guard: GuardParams, memory: Memory) -> Value:
    """Return the largest request that brakes in time, so that the guard seldom has to."""
    speed, leader = memory.speed, memory.leader
    required = compute_required_braking(guard, memory)
    stopping_limit = maximum(BRAKING_GAIN * (BRAKING_ONSET - required), -1.1 * required)
    # A control barrier function: the margin shrinks no faster than exp(−t / MARGIN_TIME).
    margin = leader.gap - compute_smallest_gap(guard, speed, leader.speed)
    margin_rate = leader.speed * (1 + leader.acceleration / guard.leader_braking) - speed
    barrier_limit = (margin_rate + margin / MARGIN_TIME) / compute_safe_gap_slope(guard, speed)
    limit = minimum(stopping_limit, barrier_limit)
    return clip(limit, -MAX_COMFORTABLE_BRAKING, guard.max_acceleration)


class Schedule(NamedTuple):
    """A gain at each of TUNED_TIME_GAPS."""

    short: float
    medium: float
    long: float


class TunedParams(NamedTuple):
    speed_gain: Schedule
    acceleration_gain: Schedule
    mean_3_gain: Schedule
    mean_10_gain: Schedule
    mean_40_gain: Schedule
    gap_gain: Schedule
    standstill_gap: Schedule
    time_gap: Schedule
    far_gain: Schedule
    far_margin: Schedule
    braking_gain: Schedule
    coasting_braking: Schedule
    coasting_band: Schedule


class Tuned(Settings):
    speed_gain: Schedule
    acceleration_gain: Schedule
    mean_3_gain: Schedule
    mean_10_gain: Schedule
    mean_40_gain: Schedule
    gap_gain: Schedule
    standstill_gap: Schedule
    time_gap: Schedule
    far_gain: Schedule
    far_margin: Schedule
    braking_gain: Schedule
    coasting_braking: Schedule
    coasting_band: Schedule

    def create_params(self) -> TunedParams:
        return TunedParams(**dict(self))


def _interpolate(gain: Schedule, time_gap: Value) -> Value:
    short, medium, long = TUNED_TIME_GAPS
    below = maximum(medium - time_gap, 0.0) / (medium - short)
    above = maximum(time_gap - medium, 0.0) / (long - medium)
    return gain.medium + below * (gain.short - gain.medium) + above * (gain.long - gain.medium)


def compute_tuned_request(tuned: TunedParams, guard: GuardParams, memory: Memory) -> Value:
    """Return the request of `tuned`, before its coasting band and its comfort limit."""
    v, leader, t = memory.speed, memory.leader, memory.time_gap
    far_gap = compute_largest_gap(guard, t, v) - _interpolate(tuned.far_margin, t)
    target_gap = _interpolate(tuned.standstill_gap, t) + _interpolate(tuned.time_gap, t) * v
    required_braking = minimum(compute_required_braking(guard, memory), MAX_COMFORTABLE_BRAKING)
    request = (
        _interpolate(tuned.speed_gain, t) * (leader.speed - v)
        + _interpolate(tuned.acceleration_gain, t) * leader.acceleration
        + _interpolate(tuned.mean_3_gain, t) * (leader.mean_speed_3 - leader.speed)
        + _interpolate(tuned.mean_10_gain, t) * (leader.mean_speed_10 - leader.speed)
        + _interpolate(tuned.mean_40_gain, t) * (leader.mean_speed_40 - leader.speed)
        + _interpolate(tuned.gap_gain, t) * (leader.gap - minimum(target_gap, guard.max_gap))
        + _interpolate(tuned.far_gain, t) * maximum(leader.gap - far_gap, 0.0)
        - _interpolate(tuned.braking_gain, t) * required_braking
    )
    return clip(request, -2 * MAX_COMFORTABLE_BRAKING, guard.max_acceleration)


def apply_coasting_band(tuned: TunedParams, memory: Memory, request: Value) -> Value:
    """Braking discards energy, so a band of requests just beyond coasting only coasts."""
    braking = _interpolate(tuned.coasting_braking, memory.time_gap)
    coasting = -braking - COASTING_DRAG * memory.speed * memory.speed
    return request + clip(
        coasting - request, 0.0, _interpolate(tuned.coasting_band, memory.time_gap)
    )
