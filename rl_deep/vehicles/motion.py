"""The dynamics of `traffic`: how a training episode starts, and what a step earns."""

from typing import NamedTuple

from rl_deep.engine.ops import clip, maximum, minimum, to_int, where
from rl_deep.engine.random import RandomStream, sample_integer, sample_normal, sample_uniform
from rl_deep.engine.records import create_reader, create_writer, list_columns
from rl_deep.engine.types import Array, Index, Value
from rl_deep.envs.builtin import Dynamics
from rl_deep.vehicles.car import (
    MAX_DELAY,
    MAX_GAP_NOISE,
    MAX_LAG,
    MAX_SPEED_NOISE,
    Actuator,
    CarState,
    create_actuator,
    measure_gap,
    step_car,
)
from rl_deep.vehicles.control import (
    ControlParams,
    compute_optional_plan,
    correct_base_request,
    guard_request,
    propose_request,
    write_observation,
)
from rl_deep.vehicles.drivers import compute_smallest_gap
from rl_deep.vehicles.forecast import Forecast, Plan, create_empty_plan, get_forecast_speed
from rl_deep.vehicles.fuel import (
    VehicleModel,
    compute_consumption_rate,
    compute_kinetic_consumption,
)
from rl_deep.vehicles.guard import compute_largest_gap
from rl_deep.vehicles.memory import Inputs, Memory, create_empty_memory, update_memory

ROAD_STEP = 2.0  # m between samples of the grade
BASELINE_GAP = 60.0  # m
HARD_BRAKING = 2.0  # m/s²
EXACT, WRONG, LOST = range(3)  # an episode's kind of forecast
EXACT_SHARE, LOST_SHARE = 0.4, 0.15  # of the episodes


class LeaderRow(NamedTuple):
    """A row of the table of leaders, which has one for each step of each leader."""

    speed: Value
    position: Value  # on `Params.road`
    gap_price: Value  # g or Wh per m
    baseline_reward: Value  # 0 if `Params.has_baseline_car`
    forecast_index: Value  # of the exact forecast, in `Params.forecasts`


class Episode(NamedTuple):
    """What is sampled once for each episode."""

    forecast_kind: Value
    time_gap: Value
    gap_noise: Value
    speed_noise: Value
    actuator: Actuator


class Follower(NamedTuple):
    car: CarState  # its position is relative to the leader, and so is minus the gap
    memory: Memory
    plan: Plan


class State(NamedTuple):
    """`baseline` is a second car that drives by the base request, with the same leader and noise.

    Rewards are counted from its reward. No action changes that, so it is a control variate: it
    favors no policy, and removes most of the variance that the leader causes.
    """

    row: Value
    episode: Episode
    follower: Follower
    baseline: Follower


class RadarError(NamedTuple):
    gap: Value
    speed: Value


class Prices(NamedTuple):
    """In units of reward per second. conf/env/traffic.yaml describes each."""

    comfort: float
    jerk: float
    guard: float
    braking: float
    excess_gap: float


class Params(NamedTuple):
    table: Array
    start_rows: Array
    road: Array  # grades, ROAD_STEP apart
    forecasts: Array  # NaN for a lost forecast, the exact speeds, and then the wrong ones
    wrong_forecast_offset: int
    forecast_stride: int  # steps in a second
    dt: float
    car_step_count: int  # in `dt`
    min_time_gap: float
    reward_unit: float  # in g or Wh
    vehicle: VehicleModel
    control: ControlParams
    prices: Prices
    has_baseline_car: bool


STATE_COLUMNS = list_columns(State)
read_state, write_state = create_reader(State), create_writer(State)
read_leader = create_reader(LeaderRow)


def _get_grade(road: Array, position: Value) -> Value:
    index = clip(position / ROAD_STEP, 0.0, len(road) - 1.000001)
    k = to_int(index)
    grade: Value = road[k] + (index - k) * (road[k + 1] - road[k])
    return grade


def get_forecast(params: Params, episode: Episode, leader: LeaderRow) -> Forecast:
    start = leader.forecast_index + episode.forecast_kind * params.wrong_forecast_offset
    start = where(episode.forecast_kind == LOST, 0.0, start)
    return Forecast(params.forecasts, to_int(start), params.forecast_stride)


def _compute_credit(
    vehicle: VehicleModel,
    leader: LeaderRow,
    next_leader: LeaderRow,
    speed: Value,
    next_speed: Value,
    gap: Value,
    next_gap: Value,
) -> Value:
    """Return the value of the speed and distance gained, which is potential-based shaping.

    Without it, discounting would pay the car to postpone every effort.
    """
    kinetic_gain = compute_kinetic_consumption(vehicle, next_speed)
    kinetic_gain = kinetic_gain - compute_kinetic_consumption(vehicle, speed)
    return kinetic_gain + leader.gap_price * gap - next_leader.gap_price * next_gap


def _sense(
    params: Params,
    row: Value,
    episode: Episode,
    car: CarState,
    memory: Memory,
    error: RadarError,
) -> Memory:
    guard, leader = params.control.guard, read_leader(params.table, to_int(row))
    inputs = Inputs(
        0 * car.speed + params.dt,
        car.speed,
        car.acceleration,
        measure_gap(-car.position, error.gap, guard.radar_range),
        leader.speed + error.speed,
        0 * car.speed + guard.max_speed,
        episode.time_gap,
        _get_grade(params.road, leader.position + car.position),
    )
    forecast_speed = get_forecast_speed(get_forecast(params, episode, leader), 0)
    return update_memory(guard, memory, car.last_request, inputs, forecast_speed)


def _sample_up_to(rng: RandomStream, low: float, high: float) -> Value:
    """Sample from [low, high], with a tenth of the probability on each end."""
    return low + (high - low) * clip(1.25 * sample_uniform(rng) - 0.125, 0.0, 1.0)


def reset(i: Index, states: Array, rng: RandomStream, params: Params) -> None:
    """Start anywhere in a trace, at the leader's speed and anywhere in the corridor."""
    guard, row = (
        params.control.guard,
        params.start_rows[sample_integer(rng, len(params.start_rows))],
    )
    speed, draw = read_leader(params.table, row).speed, sample_uniform(rng)
    zero = 0 * speed
    lag, delay = _sample_up_to(rng, 0.0, MAX_LAG), _sample_up_to(rng, 0.0, MAX_DELAY)
    episode = Episode(
        zero + where(draw < EXACT_SHARE, EXACT, where(draw < 1 - LOST_SHARE, WRONG, LOST)),
        _sample_up_to(rng, params.min_time_gap, guard.max_time_gap),
        _sample_up_to(rng, 0.0, MAX_GAP_NOISE),
        _sample_up_to(rng, 0.0, MAX_SPEED_NOISE),
        create_actuator(lag, delay, zero + guard.max_braking),
    )
    near_gap = compute_smallest_gap(guard, speed, speed)
    width = maximum(compute_largest_gap(guard, episode.time_gap, speed) - near_gap, 0.0)
    car = CarState(speed, -near_gap - width * sample_uniform(rng), zero, zero, zero, zero)
    memory = _sense(
        params, zero + row, episode, car, create_empty_memory(zero), RadarError(zero, zero)
    )
    # This runs at every step, in case the episode ends, so the first plan is left to the next one.
    follower = Follower(car, memory, create_empty_plan(zero))
    write_state(states, i, State(zero + row, episode, follower, follower))


def _advance_follower(
    params: Params,
    row: Value,
    episode: Episode,
    follower: Follower,
    proposal: Value,
    error: RadarError,
) -> tuple[Follower, Value]:
    """Return the follower after one decision, and its reward."""
    car, memory, guard, prices = follower.car, follower.memory, params.control.guard, params.prices
    leader = read_leader(params.table, to_int(row))
    next_leader = read_leader(params.table, to_int(row) + 1)
    request = guard_request(guard, memory, proposal)
    moved = car
    for _ in range(params.car_step_count):
        moved = step_car(params.vehicle, episode.actuator, moved, request, memory.grade)
    gap = next_leader.position - leader.position - moved.position
    speed, a = moved.speed, moved.acceleration
    credit = _compute_credit(
        params.vehicle, leader, next_leader, car.speed, speed, -car.position, gap
    )

    intervention = where(abs(request - proposal) < 10, abs(request - proposal), 10.0)
    jerk, hard_braking = a - car.acceleration, maximum(-a - HARD_BRAKING, 0.0)
    excess_gap = gap - compute_largest_gap(guard, episode.time_gap, speed)
    cost = (
        prices.comfort * a * a
        + prices.jerk * jerk * jerk
        + prices.guard * intervention
        + prices.braking * hard_braking * hard_braking
        + prices.excess_gap * clip(excess_gap, 0.0, guard.max_gap)
    )
    reward = (
        credit - moved.consumption - leader.baseline_reward
    ) / params.reward_unit - cost * params.dt

    car = CarState(speed, -gap, a, 0 * speed, moved.last_request, moved.second_last_request)
    memory = _sense(params, row + 1, episode, car, memory, error)
    plan = compute_optional_plan(params.control, memory, get_forecast(params, episode, next_leader))
    return Follower(car, memory, plan), reward


def step(
    i: Index, states: Array, action: Array, rng: RandomStream, params: Params
) -> tuple[Value, bool]:
    row, episode, follower, baseline = read_state(states, i)
    row = minimum(row, len(params.table) - 2.0)  # whatever a checkpoint held
    error = RadarError(
        episode.gap_noise * sample_normal(rng), episode.speed_noise * sample_normal(rng)
    )
    proposal = propose_request(
        params.control, follower.memory, follower.plan, 0 * row + action[i, 0]
    )
    follower, reward = _advance_follower(params, row, episode, follower, proposal, error)
    if params.has_baseline_car:
        proposal = correct_base_request(params.control, baseline.memory, baseline.plan, 0.0)
        baseline, baseline_reward = _advance_follower(
            params, row, episode, baseline, proposal, error
        )
        reward = reward - baseline_reward
    write_state(states, i, State(row + 1, episode, follower, baseline))
    return reward, follower.car.position >= 0


def observe(i: Index, states: Array, obs: Array, params: Params) -> None:
    row, episode, follower, _ = read_state(states, i)
    forecast = get_forecast(params, episode, read_leader(params.table, to_int(row)))
    write_observation(obs, i, params.control, follower.memory, follower.plan, forecast)


def compute_baseline_rewards(
    vehicle: VehicleModel, dt: float, table: Array, speeds: Array, grades: Array, rewards: Array
) -> None:
    """Write what a car that keeps to `speeds` earns at each row of one leader's `table`.

    With a preview, this replaces the baseline car. That car's state would depend on past forecasts,
    so the critic could infer it only from the policy's own car, and would value neither.
    """
    for row in range(len(table) - 1):
        leader, next_leader = read_leader(table, row), read_leader(table, row + 1)
        speed, next_speed = speeds[row], speeds[row + 1]
        mid_speed, a = (speed + next_speed) / 2, (next_speed - speed) / dt
        gap = BASELINE_GAP + next_leader.position - leader.position - mid_speed * dt
        credit = _compute_credit(vehicle, leader, next_leader, speed, next_speed, BASELINE_GAP, gap)
        rewards[row] = credit - compute_consumption_rate(vehicle, mid_speed, a, grades[row]) * dt


DYNAMICS = Dynamics(reset, step, observe)
