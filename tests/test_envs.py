import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import create_test_task
from probes import Counter, NestedEcho

from rl_deep.engine.base import CompiledEngine, to_numpy
from rl_deep.engine.random import Seed
from rl_deep.envs.observations import Observations
from rl_deep.envs.spaces import space_from_data, space_to_data


def test_gridworld_rules():
    env = gym.make("rl_deep/GridWorld-v0")

    def take_actions(*actions):
        assert env.reset()[0] == 0
        return [env.step(action)[:4] for action in actions][-1]

    up, down, left, right = range(4)
    assert take_actions(up) == take_actions(left) == (0, pytest.approx(-0.1), False, False)
    assert take_actions(right, down) == (5, -10, True, False)
    assert take_actions(right, right, right, right, down, down) == (11, -10, True, False)
    assert take_actions(down, down, down, right, right, right) == (15, 10, True, False)
    assert take_actions(*[up] * 59)[2:] == (False, False)
    assert take_actions(*[up] * 60)[2:] == (False, True)
    with pytest.raises(ValueError, match="not in Discrete"):
        take_actions(4)


@pytest.mark.filterwarnings("ignore:.*(symmetric and normalized|infinity)")  # advice on bounds
@pytest.mark.parametrize("name", [name for name in gym.registry if name.startswith("rl_deep/")])
def test_registered_tasks_pass_gymnasiums_checks(name):
    check_env(gym.make(name).unwrapped)


@pytest.mark.parametrize(
    ("name", "env_id"), [("cartpole", "CartPole-v1"), ("pendulum", "Pendulum-v1")]
)
def test_classic_control_matches_gymnasium_step_for_step(engine, name, env_id):
    task, expected_env = create_test_task(env=name), gym.make(env_id)
    assert (task.observations.space, task.actions.space, task.max_steps) == (
        expected_env.observation_space,
        expected_env.action_space,
        expected_env.spec.max_episode_steps,
    )
    envs, step = task.create_envs(engine, 3, Seed(0)), task.allocate_transitions(engine, 3)
    expected_env.action_space.seed(0)
    is_done, episode_count = True, 0
    for _ in range(450):
        if is_done:
            expected_env.reset()
            expected_env.unwrapped.state = to_numpy(envs.state[1]).copy()
        action = expected_env.action_space.sample() * (1 if task.actions.count else 1.5)
        step.action[1] = engine.to_array(np.array([action]))[0]
        envs.step(step)
        obs, reward, terminated, truncated, _ = expected_env.step(action)
        np.testing.assert_allclose(to_numpy(step.next_obs[1]), obs, atol=1e-4)
        assert float(step.reward[1]) == pytest.approx(reward, abs=1e-4)
        assert (bool(step.terminated[1]), bool(step.truncated[1])) == (terminated, truncated)
        is_done = terminated or truncated
        episode_count += is_done
    assert episode_count >= 2


@pytest.mark.parametrize(("name", "high"), [("cartpole", [0.05] * 4), ("pendulum", [np.pi, 1])])
def test_initial_states_cover_gymnasiums_range(name, high):
    initial_states = create_test_task(env=name).create_envs(CompiledEngine(), 5000, Seed(0)).state
    np.testing.assert_allclose(
        [-initial_states.min(0), initial_states.max(0)], [high, high], rtol=0.01
    )


def test_gymnasium_gives_the_true_last_observation_and_no_false_transition():
    task, engine = create_test_task(env=lambda: Counter(length=3)), CompiledEngine()
    envs, step = task.create_envs(engine, 2, Seed(0)), task.allocate_transitions(engine, 2)
    steps = []
    for _ in range(6):
        envs.step(step)
        steps.append((int(step.obs[1, 0]), int(step.next_obs[1, 0]), bool(step.truncated[1])))
    assert steps == [(0, 1, False), (1, 2, False), (2, 3, True)] * 2
    assert envs.episodes.pop_metrics() == {"train/return": 3, "train/length": 3}
    assert envs.episodes.pop_metrics() == {}


@pytest.mark.parametrize("name", ["cartpole", "CartPole-v1"])
def test_neighboring_seeds_share_no_environment(name):
    initial_states = [
        create_test_task(env=name).create_envs(CompiledEngine(), 8, Seed(seed)).obs
        for seed in (0, np.int64(1))
    ]
    assert len(np.unique(np.concatenate(initial_states), axis=0)) == 16


def test_nested_observations_become_short_vectors():
    observations = Observations(NestedEcho.observation_space)
    entries = sorted(
        zip(observations.category_counts, observations.encode(NestedEcho().show(1)), strict=True)
    )
    assert entries == [(0, 0), (0, 0), (2, 1), (3, 2)]


@pytest.mark.parametrize(
    "space",
    [NestedEcho.observation_space, NestedEcho.action_space, gym.spaces.Box(-np.inf, np.inf, (2,))],
)
def test_spaces_round_trip_through_plain_data(space):
    restored = space_from_data(space_to_data(space))
    assert restored == space
    assert Observations(restored).category_counts == Observations(space).category_counts
