"""Reading an environment's action mask, in each of its conventions."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.spaces import MultiDiscrete
from helpers import create_test_task, train
from probes import Assignment, OneState
from rollouts import collect_steps

import rl_deep
from rl_deep.errors import NoModel

DQN = "algo=dqn steps=1500 algo.learning_starts=50 algo.lr=0.01 algo.target_every=20"
PPO = "algo=ppo steps=6000 algo.rollout_steps=16 algo.lr=0.003"


class Masked(OneState):
    """Gives `masks[t]` after t steps."""

    def __init__(self, masks, ends=False):
        super().__init__(ends, length=len(masks) - 1)
        self.masks = masks

    def get_info(self):
        return {} if self.masks[self.t] is None else {"action_mask": self.masks[self.t]}

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], self.get_info()

    def step(self, action):
        return *super().step(action)[:4], self.get_info()


@pytest.mark.parametrize(
    ("learner", "convention"),
    [
        ("algo=q_learning steps=3000", "info"),
        ("algo=sarsa steps=3000 env.frame_stack=2", "observation"),
        (DQN, "method"),
        (PPO, "observation"),
        (f"{PPO} env.wrappers=[gymnasium.wrappers:FlattenObservation]", "observation"),
    ],
)
def test_a_learner_reaches_the_optimum_without_an_illegal_action(learner, convention):
    assert train(learner, env=lambda: Assignment(convention))["return_mean"] == 9


@pytest.mark.parametrize(
    ("last_mask", "ends", "expected"),
    [([1, 0], False, [1, 0]), ([1, 0], True, [1, 1]), ([0, 0], False, [1, 1])],
)
def test_a_truncated_step_keeps_its_mask_for_the_bootstrap(last_mask, ends, expected):
    task = create_test_task(env=lambda: Masked([None, [0, 1], last_mask], ends))
    first, last = collect_steps(task, 2)
    assert [first.obs[1:], last.obs[1:], last.next_obs[1:]] == [[1, 1], [0, 1], expected]


def test_a_mask_may_have_an_array_for_each_entry():
    class Parts(Masked):
        action_space = MultiDiscrete([2, 3])

    task = create_test_task(env=lambda: Parts([(np.int8([0, 1]), np.int8([1, 0, 1]))] * 2))
    assert collect_steps(task, 1)[0].obs == [0, 0, 1, 1, 0, 1]


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ([[1, 1], [0, 0], [1, 1]], "no legal action"),
        ([[0, 0], [1, 1]], "no legal action"),
        ([[1, 1, 1], [1, 1, 1]], r"shape \(2,\).*env.action_mask=false"),
        ([[1, 1], None, [1, 1]], "has no 'action_mask'"),
    ],
)
def test_an_invalid_mask_is_explained_and_can_be_turned_off(masks, message):
    with pytest.raises(rl_deep.UserError, match=message):
        train("algo=q_learning steps=20", env=lambda: Masked(masks))
    task = create_test_task("env.action_mask=false", env=lambda: Masked(masks))
    assert len(collect_steps(task, 3)[0].obs) == 1


def test_taxis_policy_acts_as_it_was_scored_without_being_given_the_mask():
    result = train("algo=q_learning env=Taxi-v4 steps=2000")
    assert result["optimal_value"] == pytest.approx(6.327464)
    assert result["q_error"] < 100
    policy, env = rl_deep.load(result["out"]), gym.make("Taxi-v4").unwrapped
    assert all(env.action_mask(state)[policy(state)] for state in range(500))


@pytest.mark.parametrize(
    ("published_mask", "message"),
    [(None, "no method"), ([1, 1, 1, 1], "differs from"), ([1, 1, 0, 0], "rules out")],
)
def test_no_exact_score_ignores_a_mask(published_mask, message):
    class MaskedLake(FrozenLakeEnv):
        action_mask = published_mask and (lambda self, state: published_mask)

        def action_masks(self):
            return [1, 1, 0, 0]

    with pytest.raises(NoModel, match=message):
        create_test_task(env=MaskedLake).create_mdp(0.9)
