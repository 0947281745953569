"""Learning on tasks whose observations, rewards or episodes have unusual scales."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from helpers import (
    assert_states_equal,
    compute_outputs,
    create_test_agent,
    create_trained_agent,
    read_curve,
    train,
)
from probes import OneState
from test_resume import create_crashed_run, read_agent_state

import rl_deep
from rl_deep.engine import base, memory
from rl_deep.equations.reward_scale import MAX_PEAK, MIN_PEAK, RewardScale
from rl_deep.runs import storage

DQN = "algo=dqn steps=2000 algo.learning_starts=200"


class HiddenBit(gym.Env):
    """One step. The observation is `size` times a bit, and repeating the bit earns `reward`."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Discrete(2)

    def __init__(self, size=1.0, reward=1.0):
        self.size, self.reward = size, reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = self.np_random.integers(2)
        return np.float32([self.size * self.bit]), {}

    def step(self, action):
        return np.float32([0]), self.reward * (action == self.bit), True, False, {}


@pytest.mark.parametrize(
    ("size", "reward"), [(1e-12, 1), (1e12, 1), (1, 1e-9), (1, 0.04), (1, 250), (1, 1e4), (1, 1e15)]
)
def test_dqn_learns_values_in_the_tasks_units_at_any_scale(size, reward):
    policy = create_trained_agent(DQN, env=lambda: HiddenBit(size, reward)).create_policy()
    values = [compute_outputs(policy, np.float32([size * bit])) / reward for bit in (0, 1)]
    np.testing.assert_allclose(values, np.eye(2), atol=0.05)


def test_learned_values_survive_a_change_of_the_reward_scale():
    agent = create_trained_agent(DQN, env=lambda: HiddenBit(reward=1e-4))
    before = compute_outputs(agent.create_policy(), np.float32([1]))
    agent.replay.reward_scale.peaks[:] = 1
    agent._update_scaling()
    assert agent.replay.reward_scale.scale[0] == 1
    assert compute_outputs(agent.create_policy(), np.float32([1])) == pytest.approx(
        before, abs=5e-6
    )


@pytest.mark.parametrize("learner", ["algo=ppo", "algo=reinforce algo.episode_steps=50"])
@pytest.mark.parametrize("reward", [1e-12, 1e15])
def test_policy_gradients_learn_at_any_reward_scale(learner, reward):
    agent = create_trained_agent(f"{learner} steps=6000", env=lambda: HiddenBit(1e-9, reward))
    logits = np.array(
        [compute_outputs(agent.create_policy(), np.float32([1e-9 * bit])) for bit in (0, 1)]
    )
    assert logits[0, 0] - logits[0, 1] > 0.3 < logits[1, 1] - logits[1, 0]


def test_the_reward_scale_is_one_within_the_bounds_and_otherwise_reaches_them(engine):
    reward_scale = RewardScale(engine, 2)
    for peak in [0, *10 ** np.random.default_rng(0).uniform(-15, 15, 100)]:
        reward_scale.peaks[1] = peak
        reward_scale.update()
        scale = float(reward_scale.scale[0])
        assert (scale == 1) == (peak == 0 or MIN_PEAK <= peak <= MAX_PEAK)
        assert peak == 0 or MIN_PEAK <= peak * scale <= MAX_PEAK


class NoReward(OneState):
    action_space = Box(-1, 1, (1,))

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 0.0, *rest


@pytest.mark.parametrize("n_step", [1, 5])
def test_soft_returns_include_the_entropy_of_every_later_step(n_step):
    overrides = (
        f"algo=sac steps=1500 gamma=0.9 algo.n_step={n_step} algo.hidden=[16] algo.batch_size=64 "
        "algo.lr=0.02 algo.lr_final_share=0 algo.tau=0.3 algo.learning_starts=10"
    )
    agent = create_test_agent(overrides, env=lambda: NoReward(length=50))
    agent.alpha_optimizer.step = lambda: None  # holds α at 1
    agent.learn(1500)
    # The most entropy on [−1, 1] is log 2, and Q sums it from the next step on.
    assert agent.target.mean() == pytest.approx(0.9 / (1 - 0.9) * np.log(2), rel=0.08)


class DelayedPayoff(gym.Env):
    """Terminates after 30 steps. Action 1 costs 0.1 at once, and earns 1 at the end."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.actions = []
        return 0, {}

    def step(self, action):
        self.actions.append(action)
        is_last = len(self.actions) == 30
        return 0, -0.1 * action + is_last * sum(self.actions), is_last, False, {}


def test_reinforce_lengthens_its_rollouts_until_episodes_end_and_resumes_with_them():
    overrides = "algo=reinforce gamma=1 steps=12000 algo.episode_steps=4 out=run"
    assert train(overrides, env=DelayedPayoff)["return_mean"] == pytest.approx(27)
    assert read_agent_state("run")["horizon_doublings"] == 2
    rl_deep.train(resume="run", env=DelayedPayoff, steps=12500)
    assert read_agent_state("run")["horizon_doublings"] == 2


@pytest.mark.parametrize("algo", ["dqn", "sac"])
def test_a_run_resumed_between_updates_logs_the_same_curves(algo, monkeypatch):
    overrides = f"algo={algo} steps=1000 algo.learning_starts=0 algo.train_every=256 log.every=20"
    uninterrupted = train(f"{overrides} eval.every=null")
    resumed = rl_deep.train(resume=create_crashed_run(monkeypatch, overrides))
    assert read_curve(resumed, "train/value") == read_curve(uninterrupted, "train/value")


@pytest.mark.parametrize(
    "intervals", ["algo.num_envs=3 algo.train_every=2", "algo.num_envs=1 algo.train_every=4"]
)
def test_where_the_caller_pauses_changes_nothing(intervals):
    overrides = f"algo=dqn steps=900 algo.learning_starts=50 algo.target_every=37 {intervals}"
    in_one_call, stepwise = create_test_agent(overrides), create_test_agent(overrides)
    in_one_call.learn(900)
    while stepwise.steps < 900:
        stepwise.learn(stepwise.steps + 1)
    assert_states_equal(in_one_call, stepwise)


def test_the_memory_check_counts_what_an_update_needs(monkeypatch):
    monkeypatch.setattr(base, "get_free_memory", lambda: 4e9)
    with pytest.raises(rl_deep.UserError, match=r"Lower algo\.num_envs"):
        create_test_agent("algo=ppo env=cartpole algo.num_envs=100000")


def test_free_memory_respects_the_address_space_limit():
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_AS)
    used = memory.psutil.Process().memory_info().vms
    resource.setrlimit(resource.RLIMIT_AS, (used + 10**8, limits[1]))
    try:
        free = memory.get_free_memory()
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    assert 0 < free <= 1.1e8


@pytest.mark.parametrize(("idle_count", "expected"), [(0, 1), (2, 2), (4, None)])
def test_a_wide_network_uses_only_idle_cores_and_stores_the_limit(
    idle_count, expected, monkeypatch
):
    monkeypatch.setattr(base, "count_available_cores", lambda: 4)
    monkeypatch.setattr(base, "count_idle_cores", lambda: idle_count)
    train("algo=dqn algo.hidden=[200,200] steps=8 out=run")
    assert storage.read_file(Path("run/config.yaml"))["threads"] == expected
