"""What a controller remembers: its validated inputs, and filters of the leader and the forecast."""

import math
from typing import NamedTuple

from rl_deep.engine.ops import clip, maximum, minimum, where
from rl_deep.engine.types import Value
from rl_deep.vehicles.guard import (
    MAX_SPEED_ERROR,
    MIN_TIME_GAP,
    GuardParams,
    RequestPeak,
    update_request_peak,
)

MAX_READING = 1000.0  # in any sensor's unit. A larger reading is a failure
NEW_LEADER_GAP, NEW_LEADER_SPEED = 4.0, 5.0  # m and m/s: larger innovations restart the filters
CALM_LEADER, BUSY_LEADER = 0.12, 0.22  # m/s², of the leader's mean absolute acceleration
GAP_FILTER_TIME, SPEED_FILTER_TIME = 1.5, 0.7  # s
# The prior of a forecast's error: a shift in time and a bias in speed, both Gauss-Markov.
SHIFT_VARIANCE, SHIFT_TIME = 25.0, 120.0  # s² and s
BIAS_VARIANCE, BIAS_TIME = 1.0, 20.0  # (m/s)² and s
ERROR_NOISE_DENSITY = 0.5  # (m/s)²·s, of the error that those two leave unexplained


class Inputs(NamedTuple):
    """The arguments of `Controller.step`. `gap` is infinite if no leader is in range."""

    dt: Value
    speed: Value
    acceleration: Value
    gap: Value
    leader_speed: Value
    set_speed: Value
    time_gap: Value
    grade: Value


class Track(NamedTuple):
    """The filtered leader. The last five are exponential moving averages."""

    gap: Value
    speed: Value
    acceleration: Value
    mean_abs_acceleration: Value  # over 40 s
    mean_speed_3: Value  # over 3 s
    mean_speed_10: Value
    mean_speed_40: Value
    mean_speed_160: Value


class WorstCase(NamedTuple):
    """The radar's last reading, carried forward as if the leader had braked hard ever since."""

    gap: Value
    leader_speed: Value


class ForecastError(NamedTuple):
    """A Kalman filter of: forecast for now − leader's speed = shift · its acceleration + bias."""

    current: Value
    mean_abs: Value
    shift: Value
    bias: Value
    # The prior covariance minus the posterior, so that zeros are the prior.
    shift_reduction: Value
    bias_reduction: Value
    cross_reduction: Value


class Memory(NamedTuple):
    """All zeros is the memory after a reset. Flags are 0 or 1."""

    is_started: Value
    has_leader: Value
    has_failure: Value
    speed: Value
    acceleration: Value
    set_speed: Value
    time_gap: Value
    grade: Value
    last_request: Value
    request_peak: RequestPeak
    worst_case: WorstCase
    leader: Track
    forecast_error: ForecastError


def create_empty_memory(zero: Value) -> Memory:
    """`zero` has the type of the caller's values, which may be a batch."""
    z = zero
    leader, error = Track(z, z, z, z, z, z, z, z), ForecastError(z, z, z, z, z, z, z)
    return Memory(z, z, z, z, z, z, z, z, z, RequestPeak(z, z, z), WorstCase(z, z), leader, error)


def is_valid(reading: Value) -> bool:
    return abs(reading) < MAX_READING  # false for NaN


def compute_activity(mean_abs_acceleration: Value) -> Value:
    """Return 0 for a calm leader, rising to 1 for one whose speed varies much."""
    return clip((mean_abs_acceleration - CALM_LEADER) / (BUSY_LEADER - CALM_LEADER), 0.0, 1.0)


def _compute_gain(dt: Value, time_constant: float) -> Value:
    """Return 1 − exp(−dt / time_constant), by its Padé approximant."""
    return dt / (time_constant + dt / 2)


def _update_ema(mean: Value, value: Value, dt: Value, time_constant: float, is_new: bool) -> Value:
    return where(is_new, value, mean + _compute_gain(dt, time_constant) * (value - mean))


def _update_track(
    track: Track, inputs: Inputs, travel: Value, is_measured: bool, was_tracked: bool
) -> Track:
    """Apply a fading-memory alpha-beta filter. An unmeasured leader holds its speed."""
    dt = inputs.dt
    speed = maximum(track.speed + where(is_measured, track.acceleration * dt, 0.0), 0.0)
    gap = track.gap + (track.speed + speed) / 2 * dt - travel
    gap_error = where(is_measured, inputs.gap - gap, 0.0)
    speed_error = where(is_measured, inputs.leader_speed - speed, 0.0)
    is_jump = (abs(gap_error) > NEW_LEADER_GAP) | (abs(speed_error) > NEW_LEADER_SPEED)
    is_new = is_jump | (where(was_tracked, 0.0, 1.0) > 0)

    gain = _compute_gain(dt, SPEED_FILTER_TIME)
    gap = gap + where(is_new, 1.0, _compute_gain(dt, GAP_FILTER_TIME)) * gap_error
    speed = maximum(speed + where(is_new, 1.0, gain * (2 - gain)) * speed_error, 0.0)
    acceleration = track.acceleration + gain / (SPEED_FILTER_TIME + dt / 2) * speed_error
    # At rest the speed's error is 0, so nothing else would clear the last deceleration.
    acceleration = where(is_new | ((speed <= 0) & (acceleration < 0)), 0.0, acceleration)
    return Track(
        gap,
        speed,
        acceleration,
        _update_ema(track.mean_abs_acceleration, abs(acceleration), dt, 40.0, is_new),
        _update_ema(track.mean_speed_3, speed, dt, 3.0, is_new),
        _update_ema(track.mean_speed_10, speed, dt, 10.0, is_new),
        _update_ema(track.mean_speed_40, speed, dt, 40.0, is_new),
        _update_ema(track.mean_speed_160, speed, dt, 160.0, is_new),
    )


def _update_forecast_error(
    state: ForecastError, leader: Track, forecast_speed: Value, dt: Value
) -> ForecastError:
    keep = where(is_valid(forecast_speed), 1.0, 0.0)  # a lost forecast restores the prior
    error = where(is_valid(forecast_speed), forecast_speed - leader.speed, 0.0)
    shift_decay = keep * (1 - _compute_gain(dt, SHIFT_TIME))
    bias_decay = keep * (1 - _compute_gain(dt, BIAS_TIME))
    shift, bias = shift_decay * state.shift, bias_decay * state.bias
    shift_reduction = shift_decay * shift_decay * state.shift_reduction
    bias_reduction = bias_decay * bias_decay * state.bias_reduction
    cross_reduction = shift_decay * bias_decay * state.cross_reduction

    slope = leader.acceleration
    shift_covariance = (SHIFT_VARIANCE - shift_reduction) * slope - cross_reduction
    bias_covariance = BIAS_VARIANCE - bias_reduction - cross_reduction * slope
    variance = shift_covariance * slope + bias_covariance
    precision = keep * dt / (variance * dt + ERROR_NOISE_DENSITY)
    innovation = precision * (error - shift * slope - bias)
    return ForecastError(
        error,
        keep * (state.mean_abs + _compute_gain(dt, 20.0) * (abs(error) - state.mean_abs)),
        shift + shift_covariance * innovation,
        bias + bias_covariance * innovation,
        shift_reduction + precision * shift_covariance * shift_covariance,
        bias_reduction + precision * bias_covariance * bias_covariance,
        cross_reduction + precision * shift_covariance * bias_covariance,
    )


def update_memory(
    guard: GuardParams, memory: Memory, last_request: Value, inputs: Inputs, forecast_speed: Value
) -> Memory:
    """Take in one set of readings. `forecast_speed` is the forecast for now, or NaN."""
    dt, is_started = inputs.dt, memory.is_started > 0
    acceleration = where(is_valid(inputs.acceleration), inputs.acceleration, last_request)
    speed = where(is_valid(inputs.speed), inputs.speed, memory.speed + acceleration * dt)
    speed = maximum(speed, 0.0)
    travel = (memory.speed + speed) / 2 * dt

    is_clear = inputs.gap == math.inf
    is_measured = is_valid(inputs.gap) & is_valid(inputs.leader_speed)
    are_own_valid = is_valid(inputs.speed) & is_valid(inputs.acceleration) & is_valid(inputs.grade)

    # Where nothing was seen, the worst case is a stopped car at the limit of the radar's range.
    worst = memory.worst_case
    worst_speed = maximum(worst.leader_speed - guard.leader_braking * dt, 0.0)
    lost_energy = worst.leader_speed * worst.leader_speed - worst_speed * worst_speed
    worst_gap = worst.gap + lost_energy / (2 * guard.leader_braking) - travel
    worst_gap = worst_gap - where(worst.leader_speed > 0, MAX_SPEED_ERROR * dt, 0.0)
    worst_gap = where(is_clear, guard.radar_range, where(is_started, worst_gap, guard.radar_range))
    worst = WorstCase(
        where(is_measured, inputs.gap, worst_gap),
        where(is_measured, maximum(inputs.leader_speed, 0.0), where(is_clear, 0.0, worst_speed)),
    )

    leader = _update_track(memory.leader, inputs, travel, is_measured, memory.has_leader > 0)
    return Memory(
        where(is_started, memory.is_started, 1.0),
        where(is_measured, 1.0, where(is_clear, 0.0, memory.has_leader)),
        where((is_measured | is_clear) & are_own_valid, 0.0, 1.0),
        speed,
        acceleration,
        where(inputs.set_speed >= 0, minimum(inputs.set_speed, guard.max_speed), speed),
        clip(
            where(is_valid(inputs.time_gap), inputs.time_gap, 0.0), MIN_TIME_GAP, guard.max_time_gap
        ),
        where(is_valid(inputs.grade), inputs.grade, 0.0),
        last_request,
        update_request_peak(memory.request_peak, last_request, dt),
        worst,
        leader,
        _update_forecast_error(memory.forecast_error, leader, forecast_speed, dt),
    )
