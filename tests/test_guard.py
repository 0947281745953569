"""The car, and the guard's guarantees for any requests."""

import math

import numpy as np
import pytest
from helpers import create_test_task

from rl_deep import UserError
from rl_deep.vehicles.car import CAR_STEP, CarSettings
from rl_deep.vehicles.controller import RuleController
from rl_deep.vehicles.guard import compute_largest_gap, compute_safe_gap
from rl_deep.vehicles.traffic_config import load_default_config

CONFIG = load_default_config()
GUARD = CONFIG.create_guard_params()
HOSTILE_REQUESTS = [-math.inf, -9, -1, 0, 2, 2, 2, 1e30, math.inf, math.nan]


def create_car(speed, lag=0.0, delay=0.0):
    settings = CarSettings(lag=lag, delay=delay, gap_noise=0, speed_noise=0)
    return CONFIG.create_car(speed, settings=settings)


def create_constant_controller(request):
    return RuleController(CONFIG, lambda *_: request)


def request_once(request, speed, gap, leader_speed, set_speed=40.0, time_gap=4.0):
    controller = create_constant_controller(request)
    return controller.step(0.1, speed, 0.0, gap, leader_speed, set_speed, time_gap)


@pytest.mark.parametrize(("lag", "delay"), [(0.4, 0.1), (0.5, 0.2), (0.2, 0.0)])
def test_the_acceleration_follows_a_step_after_the_delay_with_a_first_order_lag(lag, delay):
    car, time = create_car(10, lag, delay), CAR_STEP * np.arange(1, 21)
    accelerations = [car.step(1.0).acceleration for _ in time]
    np.testing.assert_allclose(accelerations, 1 - np.exp(-(time - delay).clip(0) / lag), atol=1e-9)


def test_the_car_is_limited_by_its_engine_and_brakes_and_never_reverses():
    assert create_car(30).step(9).acceleration == pytest.approx(53.4583 / 30 - 0.00023901 * 900)
    car = create_car(12)
    states = [car.step(-99) for _ in range(30)]
    assert (states[0].acceleration, states[-1].speed) == (-6, 0)
    assert states[-1].position == pytest.approx(12**2 / 12)


def test_the_radar_has_noise_and_a_range():
    car = CONFIG.create_car(0)
    readings = np.array([car.measure(200, 20) for _ in range(3000)])
    np.testing.assert_allclose(readings.std(0), [0.5, 0.2], rtol=0.05)
    assert car.measure(200.1, 20) == (None, None)


def simulate_hostile_drive(rng):
    """Return the smallest gap and the largest excess over the set speed."""
    lag, delay = rng.choice([0, 0.5, 0.5, rng.uniform(0, 0.5)]), rng.choice([0, 0.13, 0.2, 0.2])
    leader_speed = rng.uniform(0, 40)
    car, set_speed = create_car(leader_speed, lag, delay), rng.uniform(leader_speed, 60)
    leader_position = compute_safe_gap(GUARD, leader_speed, leader_speed) + rng.uniform(0, 30)
    requests = HOSTILE_REQUESTS if rng.random() < 0.4 else [99]
    controller = RuleController(CONFIG, lambda *_: requests[rng.integers(len(requests))])
    periods = [[1], [5], [5], [1, 2, 3, 4, 5]][rng.integers(4)]
    leader_accelerations = rng.choice([-5, -5, 0, 1, 3], 12).repeat(rng.integers(5, 90, 12))
    failure_start = rng.integers(5, 2 * len(leader_accelerations))
    state, period, next_decision, gaps, speeds = car.state, 1, 0, [], []
    for step, leader_acceleration in enumerate(leader_accelerations.tolist()):
        if step == next_decision:
            gap = leader_position - state.position
            # The radar errs by four standard deviations, always in the dangerous direction.
            readings = (gap + 2.0, leader_speed + 0.8) if gap <= 200 else (None, None)
            if 0 <= step - failure_start < 30:
                readings = math.nan, math.nan
            request = controller.step(
                period * CAR_STEP, state.speed, state.acceleration, *readings, set_speed, 2.5
            )
            assert -6 <= request <= 2
            period = periods[rng.integers(len(periods))]
            next_decision += period
        state = car.step(request)
        next_speed = min(max(leader_speed + leader_acceleration * CAR_STEP, 0), 45)
        leader_position += (leader_speed + next_speed) / 2 * CAR_STEP
        leader_speed = next_speed
        gaps.append(leader_position - state.position)
        speeds.append(state.speed)
    return min(gaps), max(speeds) - set_speed


def test_no_requests_cause_contact_or_pass_the_set_speed():
    rng = np.random.default_rng(0)
    gaps, excess_speeds = np.transpose([simulate_hostile_drive(rng) for _ in range(200)])
    assert 0.2 < gaps.min() < 1.5  # the derived bound; the upper one shows that the test is hostile
    assert -0.01 < excess_speeds.max() <= 1e-9


def test_the_car_stops_for_a_stopped_car_that_comes_into_range_at_any_set_speed():
    car, controller = create_car(30, 0.5, 0.2), create_constant_controller(99)
    state = car.state
    for _ in range(200):
        readings = car.measure(2000 - state.position, 0.0)
        request = controller.step(0.5, state.speed, state.acceleration, *readings, 70, 4)
        state = [car.step(request) for _ in range(5)][-1]
    assert state.speed == 0
    assert 2 < 2000 - state.position < 4


@pytest.mark.parametrize(
    ("time_gap", "speed", "expected"), [(2.5, 0, 40), (2.5, 30, 75), (4, 10, 70), (6, 35, 180)]
)
def test_the_largest_gap(time_gap, speed, expected):
    assert compute_largest_gap(GUARD, time_gap, speed) == expected
    assert request_once(-3, speed, expected - 1, speed + 3, time_gap=time_gap) == -3
    assert request_once(-3, speed, expected + 1, speed + 3, time_gap=time_gap) == 1


def test_the_car_is_never_pushed_towards_a_slower_leader():
    assert request_once(-1, 20, 150, 19.5) == 0
    assert request_once(-1, 20, 150, 10) == -1


def test_an_empty_road_is_driven_at_the_set_speed():
    assert [request_once(-3, v, None, None, set_speed=30) for v in (20, 30, 40)] == [1, 0, -1.5]


@pytest.mark.parametrize("sensor", ["speed", "acceleration", "gap", "leader_speed", "grade"])
@pytest.mark.parametrize("reading", [math.nan, -math.inf, 1e30])
@pytest.mark.parametrize("good_step_count", [0, 5])
def test_a_failed_sensor_gives_a_finite_request_that_does_not_accelerate(
    sensor, reading, good_step_count
):
    controller = CONFIG.create_controller("tuned")
    good = {"speed": 20, "acceleration": 0, "gap": 100, "leader_speed": 25, "grade": 0}

    def step(readings):
        return controller.step(dt=0.1, set_speed=30, time_gap=4, **readings)

    assert all(step(good) > 0 for _ in range(good_step_count))
    assert -1 < step(good | {sensor: reading}) <= 0
    assert np.isfinite(controller.state).all()
    assert step(good) > 0


@pytest.mark.parametrize(
    "override",
    [
        *("env.car.lag=0.6", "env.car.delay=0.3", "env.car.gap_noise=1", "env.car.speed_noise=1"),
        *("env.dt=1", "env.min_gap=2", "env.planned_braking=6", "env.leader_braking=4"),
        *("env.max_braking=5.1", "env.radar_range=100", "env.time_gap=1"),
    ],
)
def test_settings_that_would_void_the_guarantee_are_refused(override):
    name = "env.min_gap" if "max_braking" in override else override.partition("=")[0]
    with pytest.raises(UserError, match=name):
        create_test_task(f"env=traffic {override}")
