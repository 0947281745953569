"""Forecasts of the leader's speed: correcting one, and planning on it."""

from typing import NamedTuple

from rl_deep.engine.ops import clip, maximum, minimum, where
from rl_deep.engine.types import Array, Value
from rl_deep.vehicles.drivers import compute_smallest_gap
from rl_deep.vehicles.guard import GuardParams, compute_largest_gap, compute_safe_gap_slope
from rl_deep.vehicles.memory import BIAS_TIME, SHIFT_TIME, Memory, compute_activity, is_valid

FORECAST_SECONDS = 60
HORIZONS = (3, 6, 10, 15, 20, 25, 30, 37, 45, 52, 60)  # s, for a preview of FORECAST_SECONDS
SMALL_SPEED_CHANGE, LARGE_SPEED_CHANGE = 2.8, 4.0  # m/s, to a mean speed in the forecast
SWEEP_COUNT = 3
SOFTNESS = 150.0  # s⁴: constraints at short horizons, where noise dominates, may be violated
MAX_PLANNED_ACCELERATION = 1.5  # m/s², either way


class Forecast(NamedTuple):
    """The leader's expected speed in k seconds is `speeds[start + k · stride]`, or NaN if lost."""

    speeds: Array
    start: int
    stride: int


class Prediction(NamedTuple):
    travel: Value
    speed: Value


class Constraint(NamedTuple):
    """A ramp is an acceleration that falls linearly to 0 at `horizon`, given by its first value."""

    horizon: float
    low: Value
    high: Value


class Plan(NamedTuple):
    """Bounds on a ramp that keeps to the corridor, and the planned acceleration. Zeros, if lost."""

    weight: Value  # from 0 to 1: how far the plan is followed
    low: Value
    high: Value
    short_low: Value  # over the first quarter of the preview
    short_high: Value
    acceleration: Value


def get_forecast_speed(forecast: Forecast, seconds: int) -> Value:
    speed: Value = forecast.speeds[forecast.start + seconds * forecast.stride]
    return speed


def integrate_forecast(forecast: Forecast, start: int, stop: int) -> Value:
    """Return the distance that the leader is expected to cover between two whole seconds."""
    travel = (get_forecast_speed(forecast, stop) - get_forecast_speed(forecast, start)) / 2
    for seconds in range(start, stop):
        travel = travel + get_forecast_speed(forecast, seconds)
    return travel


def predict_leader(memory: Memory, forecast: Forecast, horizon: int, travel: Value) -> Prediction:
    """Correct the forecast's `travel` up to `horizon`, and its speed there, by the known error."""
    error, leader = memory.forecast_error, memory.leader
    speed = get_forecast_speed(forecast, horizon)
    shift = error.shift / (1 + horizon / (2 * SHIFT_TIME))
    travel = travel - shift * (speed - get_forecast_speed(forecast, 0))
    travel = travel - error.bias * horizon / (1 + horizon / (1.6 * BIAS_TIME))
    speed = speed - error.current / (1 + horizon / BIAS_TIME) ** 2
    # The worse the forecast has been, the longer the radar's extrapolation is preferred to it.
    crossover = 6 * error.mean_abs
    weight = crossover * crossover / (crossover * crossover + horizon * horizon)
    speed_change = leader.acceleration * horizon / (1 + horizon / 6)
    return Prediction(
        travel + weight * (maximum(leader.speed + speed_change / 2, 0.0) * horizon - travel),
        maximum(speed + weight * (leader.speed + speed_change - speed), 0.0),
    )


def create_empty_plan(zero: Value) -> Plan:
    return Plan(zero, zero, zero, zero, zero, zero)


def _compute_bounds(
    guard: GuardParams, memory: Memory, leader: Prediction, h: int
) -> tuple[Value, Value]:
    """Return the least and greatest ramp at which the gap at time `h` is in the corridor."""
    v, time_gap = memory.speed, memory.time_gap
    gap = memory.leader.gap + leader.travel - v * h  # at constant speed
    distance_gain, speed_gain = h * h / 3, h / 2
    slope = compute_safe_gap_slope(guard, leader.speed)
    near_gap = compute_smallest_gap(guard, leader.speed, leader.speed)
    high = (gap - near_gap - slope * (v - leader.speed)) / (distance_gain + slope * speed_gain)
    high = minimum(high, (gap - near_gap / 2) / distance_gain)
    low = minimum(
        (gap - compute_largest_gap(guard, time_gap, 0.0)) / distance_gain,
        (gap - time_gap * v) / (distance_gain + time_gap * speed_gain),
    )
    return maximum(low, (gap - guard.max_gap) / distance_gain), high


def _solve_ramps(constraints: tuple[Constraint, ...], zero: Value) -> Value:
    """Return the first acceleration of least Σa², by coordinate descent on the dual problem.

    The solution is a sum of ramps, one for each constraint, longest first. At horizon h, a ramp y
    of length l > h moves the car as far as its own ramp of y·(3 − h/l)/2 would. With l < h, that is
    y·(l/h)·(3 − l/h)/2. Running sums of both kinds make a sweep linear in the constraints.
    """
    ramps = (zero, zero, zero, zero, zero, zero, zero, zero, zero, zero, zero)
    total = first_moment = second_moment = zero
    for _ in range(SWEEP_COUNT):
        shorter_first, shorter_second = first_moment, second_moment
        total = slope = first_moment = second_moment = zero
        for h, low, high in constraints:
            shorter_first = shorter_first - ramps[0] * h
            shorter_second = shorter_second - ramps[0] * (h * h)
            effect = 1.5 * total - h / 2 * slope
            effect = effect + 1.5 / h * shorter_first - 0.5 / (h * h) * shorter_second
            ramp = (clip(effect, low, high) - effect) * (1 / (1 + SOFTNESS / (h * h * h * h)))
            total, slope = total + ramp, slope + ramp * (1 / h)
            first_moment, second_moment = first_moment + ramp * h, second_moment + ramp * (h * h)
            ramps = ramps[1:] + (ramp,)  # noqa: RUF005  (a queue, since a kernel cannot allocate)
    return clip(total, -MAX_PLANNED_ACCELERATION, MAX_PLANNED_ACCELERATION)


def _compute_weight(memory: Memory, speed_change: Value) -> Value:
    """Behind a calm leader, planning for a small change would only start waves of its own."""
    significance = (speed_change - SMALL_SPEED_CHANGE) / (LARGE_SPEED_CHANGE - SMALL_SPEED_CHANGE)
    activity = compute_activity(memory.leader.mean_abs_acceleration)
    return clip(maximum(significance, 2 * activity - 1), 0.0, 1.0)


def compute_plan(
    guard: GuardParams, horizons: tuple[int, ...], memory: Memory, forecast: Forecast
) -> Plan:
    """Approximate the first step of `mpc`, on the corrected forecast."""
    zero = 0 * memory.speed
    travel, previous, empty = zero, 0, Constraint(1.0, zero, zero)
    constraints = (empty, empty, empty, empty, empty, empty, empty, empty, empty, empty, empty)
    low, high = zero - MAX_PLANNED_ACCELERATION, zero + MAX_PLANNED_ACCELERATION
    short_low, short_high, speed_change = low, high, zero
    for h in horizons:
        travel, previous = travel + integrate_forecast(forecast, previous, h), h
        leader = predict_leader(memory, forecast, h, travel)
        speed_change = maximum(speed_change, abs(leader.travel / h - memory.leader.speed))
        lower, upper = _compute_bounds(guard, memory, leader, h)
        constraints = (Constraint(1.0 * h, lower, upper),) + constraints[:-1]  # noqa: RUF005
        high = clip(upper, low, high)  # where bounds conflict, the earlier horizon has priority
        low = clip(lower, low, high)
        if 4 * h <= horizons[-1]:
            short_low, short_high = low, high
    is_available = is_valid(travel / previous)
    return Plan(
        where(is_available, _compute_weight(memory, speed_change), 0.0),
        where(is_available, low, 0.0),
        where(is_available, high, 0.0),
        where(is_available, short_low, 0.0),
        where(is_available, short_high, 0.0),
        where(is_available, _solve_ramps(constraints, zero), 0.0),
    )
