import numpy as np
import pytest
from helpers import create_test_task

from rl_deep.engine.base import CompiledEngine
from rl_deep.engine.random import Seed
from rl_deep.vehicles import road

LANE = "algo=ppo env=lane"
STRAIGHT = f"{LANE} env.min_radius=1e9"
OFFSET, HEADING, SPEED = map(road.EgoState._fields.index, ("offset", "heading", "speed"))
MIDDLE_LANE_CAR = road.CARS_PER_LANE


def compute_mean_return(task, driver):
    scores = task.score_driver(driver, 300, Seed(0))
    return scores["distance_m"] - task.config.penalty * scores["incident_rate"]


def create_env(task, speed, offset=0.0):
    """Return one environment, with all other cars far ahead, and its transitions."""
    envs = task.create_envs(CompiledEngine(), 1, Seed(0))
    envs.state[0, [SPEED, OFFSET]] = speed, offset
    envs.state[0, road.get_distance_column(0) :: 2] = 190
    return envs, task.allocate_transitions(CompiledEngine(), 1)


def test_the_baseline_is_safe_and_smooth():
    task = create_test_task(LANE)
    scores = task.score_driver(task.compute_baseline_actions, 1000, Seed(0))
    assert (scores["incident_rate"], scores["both_pedals_pct"]) == (0, 0)
    assert scores["distance_m"] > 40 * 14  # traffic averages 14 m/s
    assert max(scores["rms_jerk_mps3"], scores["rms_lateral_jerk_mps3"]) < 2


def drive_slowly(envs, steering):
    speed = envs.state[:, SPEED]
    return np.column_stack([np.where(speed < 3, steering, 0), speed < 2, speed > 3])


def hold_controls(*controls):
    return lambda envs: np.tile(np.float32(controls), (len(envs.state), 1))


def test_degenerate_policies_score_below_the_baseline():
    task = create_test_task(f"{LANE} env.lanes=8")  # wide enough for a U-turn

    def reverse(envs):
        return drive_slowly(envs, np.clip(3 * (np.pi - abs(envs.state[:, HEADING])), 0, 1))

    drivers = {
        "parking": hold_controls(0, 0, 1),
        "circling": lambda envs: drive_slowly(envs, 1),
        "reversing": reverse,
        "crashing": hold_controls(0, 1, 0),
        "ramming": lambda envs: task.compute_baseline_actions(envs) * [1, 0, 0] + [0, 1, 0],
    }
    threshold = compute_mean_return(task, task.compute_baseline_actions) / 4
    for name, driver in drivers.items():
        assert compute_mean_return(task, lambda envs, f=driver: np.float32(f(envs))) < threshold, (
            name
        )


def test_lidar_ranges_and_closing_speeds():
    task = create_test_task(LANE)
    envs, _ = create_env(task, speed=20, offset=0.5)
    envs.state[0, road.get_distance_column(MIDDLE_LANE_CAR)] = 30
    envs.state[0, road.get_speed_column(MIDDLE_LANE_CAR)] = 12
    road.observe(0, envs.state, envs.obs, task.params)
    ranges, closing_speeds = (
        dict(zip(road.RAY_ANGLES, envs.obs[0, column:], strict=False))
        for column in (road.RANGE_COLUMN, road.CLOSING_SPEED_COLUMN)
    )
    assert (ranges[0], closing_speeds[0]) == pytest.approx((30 - 2.3, 8))
    assert (ranges[90], ranges[-90], ranges[45], closing_speeds[90]) == pytest.approx(
        (5.05, 6.05, 5.05 * 2**0.5, 0)
    )
    assert (ranges[2], ranges[-2]) == pytest.approx((80, 27.7 / np.cos(np.radians(2))))


@pytest.mark.parametrize(("speed", "yaw_rate"), [(25, 6 / 25), (2, 2 * np.tan(0.5 / 1.08) / 2.7)])
def test_grip_limits_cornering(speed, yaw_rate):
    envs, transitions = create_env(create_test_task(STRAIGHT), speed)
    transitions.action[0] = 1, 0, 0
    envs.step(transitions)
    assert envs.state[0, HEADING] == pytest.approx(yaw_rate * 0.2, rel=1e-5)


@pytest.mark.parametrize(("offset", "distance"), [(4.6, 190), (0.0, 5.0), (np.nan, 190)])
def test_leaving_the_road_or_colliding_ends_the_episode(offset, distance):
    envs, transitions = create_env(create_test_task(STRAIGHT), 25, offset)
    envs.state[0, road.get_distance_column(MIDDLE_LANE_CAR)] = distance
    envs.step(transitions)
    assert (transitions.terminated[0], transitions.reward[0]) == (True, -5000)


def test_the_reward_prices_chatter_and_both_pedals():
    task = create_test_task(f"{STRAIGHT} env.chatter_price=2 env.both_pedals_price=5")
    envs, transitions = create_env(task, speed=20)
    rewards = []
    for action in ([0, 0.7, 0.3], [0, 0.7, 0.3], [0, -1, 0]):  # each leaves the speed unchanged
        transitions.action[0] = action
        envs.step(transitions)
        rewards.append(transitions.reward[0])
    assert rewards == pytest.approx([4 - 2 * 0.58 - 1.5, 4 - 1.5, 4 - 2 * 0.58], abs=1e-5)


def test_comfort_scores_of_an_alternating_driver():
    task = create_test_task(f"{STRAIGHT} env.traffic_speed=[20,20] env.max_steps=9")
    actions = iter(np.float32([[[0.1, 1, 0]], [[-0.1, 0.5, 4.5 / 7]]] * 5))  # ±3 m/s²
    scores = task.score_driver(lambda envs: next(actions), 1, Seed(0))
    lateral_acceleration = 20.3**2 * np.tan(0.05 / (1 + 20.3**2 / 50)) / 2.7
    expected = {
        "incident_rate": 0,
        "distance_m": 9 * 0.2 * 20.3,
        "rms_jerk_mps3": 6 / 0.2,
        "rms_lateral_jerk_mps3": 2 * lateral_acceleration / 0.2,
        "chatter_per_s": (0.2 + 0.5 + 4.5 / 7) / 0.2,
        "both_pedals_pct": 50,
    }
    assert scores == pytest.approx(expected, rel=1e-4)
