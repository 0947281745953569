"""A ready-made `VectorEnv`, in each autoreset mode."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers.vector import NormalizeObservation, NormalizeReward
from helpers import create_test_agent, create_test_task, read_curve, train
from probes import Assignment, FarEcho, ShortOrLong
from rollouts import collect_batches

import rl_deep
from rl_deep.engine.base import to_numpy

PPO = "algo=ppo steps=3000 algo.rollout_steps=32 algo.lr=0.003"
# Beneath a wrapper, as in a natively vectorized simulator, no sub-environment resets on its own.
MODES = [(mode, is_wrapped) for mode in AutoresetMode for is_wrapped in (False, True)]


class RandomLength(gym.Env):
    """Observes its step count and last action. The reward is 1 more than the action."""

    observation_space, action_space = Box(0, 9, (2,)), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.length = 0, self.np_random.integers(1, 7)
        return np.float32([0, 0]), {}

    def step(self, action):
        self.t += 1
        info = {"reward": 1.0 + action}
        return np.float32([self.t, action]), 1.0 + action, self.t == self.length, False, info


def create_vector(env, mode=AutoresetMode.NEXT_STEP, is_wrapped=True, size=4):
    vector = SyncVectorEnv([env] * size, autoreset_mode=mode, copy=False)
    return VectorWrapper(vector) if is_wrapped else vector


@pytest.mark.parametrize(("mode", "is_wrapped"), MODES)
def test_every_transition_is_a_step_of_the_environment(mode, is_wrapped):
    task = create_test_task("env.max_steps=4", env=create_vector(RandomLength, mode, is_wrapped))
    for env_count in (1, 3, 4):
        check_transitions(collect_batches(task, 60, env_count))


def check_transitions(steps):
    np.testing.assert_array_equal(steps.next_obs[..., 0], steps.obs[..., 0] + 1)
    np.testing.assert_array_equal(steps.next_obs[..., 1], steps.action)
    np.testing.assert_array_equal(steps.reward, steps.action + 1)
    is_done = steps.terminated | steps.truncated
    np.testing.assert_array_equal(steps.obs[1:][~is_done[:-1]], steps.next_obs[:-1][~is_done[:-1]])
    assert steps.next_obs[..., 0].max() == 4
    assert is_done.sum(0).min() > 10


def test_a_repeated_row_has_the_stack_and_the_action_of_its_source(engine):
    overrides = "algo=dqn env.frame_stack=2 algo.batch_size=400"
    agent = create_test_agent(overrides, on=engine, env=create_vector(RandomLength))
    for _ in range(30):
        agent.collect()
    batch = agent.replay.sample()
    obs, next_obs = to_numpy(batch.obs), to_numpy(batch.next_obs)
    np.testing.assert_array_equal(obs[:, 0], np.maximum(obs[:, 2] - 1, 0))
    is_one_step = next_obs[:, 2] == obs[:, 2] + 1
    actions = to_numpy(batch.action).ravel()
    np.testing.assert_array_equal(next_obs[is_one_step, 3], actions[is_one_step])
    agent.close()


def test_ppo_stores_the_action_that_was_taken():
    agent = create_test_agent("algo=ppo algo.rollout_steps=30", env=create_vector(RandomLength))
    agent.collect()
    next_obs = agent.rollout.transitions.next_obs
    np.testing.assert_array_equal(agent.rollout.sample.ravel(), next_obs[..., 1].ravel())
    assert next_obs.shape[1] == 4  # algo.num_envs follows the VectorEnv
    metrics = agent.envs.episodes.pop_metrics()
    assert 2.5 < metrics["train/length"] < 4.5
    assert 1 < metrics["train/info/reward"] < 3
    agent.close()


def test_evaluation_counts_neither_resets_nor_short_episodes_twice():
    vector = create_vector(ShortOrLong)
    result = train("algo=q_learning steps=50 eval.episodes=40", env=vector)
    assert 25 < result["return_mean"] < 75
    assert (result["return_mean"] - 1) * 40 / 99 == pytest.approx(
        round((result["return_mean"] - 1) * 40 / 99)
    )
    assert not vector.unwrapped.closed


@pytest.mark.parametrize(
    ("learner", "mode", "convention"),
    [
        (PPO, AutoresetMode.NEXT_STEP, "method"),
        (PPO, AutoresetMode.SAME_STEP, "info"),
        ("algo=q_learning steps=1000", AutoresetMode.DISABLED, "observation"),
    ],
)
def test_masks_apply_to_every_sub_environment(learner, mode, convention):
    def create_env():
        return create_vector(lambda: Assignment(convention), mode, size=3)

    assert train(learner, env=create_env)["return_mean"] == 9


def test_the_learner_takes_over_from_vector_normalizers():
    overrides = "algo=dqn steps=800 algo.learning_starts=50 algo.lr=0.01 algo.epsilon_end=0.5"
    vector = NormalizeReward(NormalizeObservation(create_vector(FarEcho, is_wrapped=False)))
    result = train(f"{overrides} algo.scale_observations=false eval.episodes=20", env=vector)
    assert result["return_mean"] == 1
    assert rl_deep.load(result["out"])(FarEcho().show(1)) == 1


def test_a_native_vector_env_is_named_on_the_command_line_and_resumes():
    kwargs = "+env.kwargs.id=CartPole-v1 +env.kwargs.num_envs=8"
    train(f"algo=reinforce env=gymnasium:make_vec {kwargs} env.max_steps=50 steps=800 out=run")
    result = rl_deep.train(resume="run", steps=1600, trust=True)
    assert read_curve(result, "train/return") == read_curve(result, "train/length")
    assert result["steps"] == 1600


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("algo=ppo algo.num_envs=5", "exceeds the VectorEnv's num_envs of 4"),
        ("algo=ppo env.num_workers=2", "env.num_workers has no effect"),
        ("algo=reinforce algo.baseline=none", "algo.baseline=learned"),
    ],
)
def test_what_cannot_work_is_refused(overrides, message):
    with pytest.raises(rl_deep.UserError, match=message):
        train(overrides, env=create_vector(RandomLength))
