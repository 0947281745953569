"""MultiDiscrete and MultiBinary actions, with one block of outputs for each entry."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import MultiBinary, MultiDiscrete
from helpers import create_test_agent, train
from probes import Bandit

import rl_deep


class Switches(gym.Env):
    """One step. Pays the fraction of switches that copy the observed pattern."""

    def __init__(self, count=20):
        self.observation_space = self.action_space = MultiBinary(count)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pattern = self.np_random.integers(2, size=self.action_space.n, dtype=np.int8)
        return self.pattern, {}

    def step(self, action):
        assert action.dtype == np.int8
        return self.pattern, float(np.mean(action == self.pattern)), True, False, {}


def test_ppo_sets_20_switches():
    result = train("algo=ppo steps=30000 eval.episodes=100", env=Switches)
    assert result["return_mean"] > 0.99
    assert result["parameters"] < 10_000


@pytest.mark.parametrize(
    "overrides",
    [
        "algo=dqn steps=1500 algo.learning_starts=100",
        "algo=ppo steps=4000 algo.rollout_steps=16",
        "algo=reinforce steps=8000 algo.episode_steps=4",
    ],
)
def test_each_entry_finds_its_optimum_and_the_run_resumes(overrides):
    space, optimum = MultiDiscrete([[7, 2], [5, 9]], start=[[-3, 0], [1, 0]]), [[2, 0], [4, 7]]

    def create_env():
        return Bandit(space, lambda action: np.sum(action == optimum))

    result = train(f"{overrides} algo.lr=0.01", env=create_env)
    resumed = rl_deep.train(resume=result["out"], env=create_env, steps=result["steps"] + 64)
    policy = rl_deep.load(resumed["out"])
    assert policy(0, deterministic=True).tolist() == optimum
    assert policy.head.output_count == 7 + 2 + 5 + 9


@pytest.mark.parametrize(
    ("overrides", "count", "expected"),
    [
        ("algo=dqn", 4, 16),
        ("algo=dqn", 5, 10),
        ("algo=dqn algo.joint_actions=true", 5, 32),
        ("algo=ppo", 3, 6),
        ("algo=ppo", 100, 200),
    ],
)
def test_the_output_count(overrides, count, expected):
    assert create_test_agent(overrides, env=lambda: Switches(count)).head.output_count == expected


@pytest.mark.parametrize("overrides", ["algo=q_learning", "algo=ppo algo.joint_actions=true"])
def test_too_many_combinations_are_refused(overrides):
    with pytest.raises(rl_deep.UserError, match=r"joint_actions=false"):
        create_test_agent(overrides, env=lambda: Switches(70))
