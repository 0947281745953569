"""Which policy a run delivers, how it is scored, and what the run says about it."""

import math
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from helpers import (
    assert_states_equal,
    create_test_agent,
    invoke_command,
    load_last_policy,
    read_curve,
    train,
)

import rl_deep
from rl_deep.algos.tabular import QLearning
from rl_deep.engine.random import Seed
from rl_deep.planning import solve
from rl_deep.runs import storage
from rl_deep.runs.config import create_config
from rl_deep.runs.evaluation import evaluate_policy
from rl_deep.runs.exact import try_create_exact_scorer
from rl_deep.runs.selection import Candidate, PolicySelector


class NoisyBandit(gym.Env):
    """One step. Action a yields `means[a]` plus noise that is independent between the actions."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def __init__(self, means=(0, 0)):
        self.means = means

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, float(self.np_random.normal(self.means)[action]), True, False, {}


class RandomStart(gym.Env):
    """The reward is sampled at reset. The action sets how many more random numbers it consumes."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.reward = self.np_random.normal()
        return 0, {}

    def step(self, action):
        self.np_random.normal(size=action)
        return 0, self.reward, True, False, {}


class Alternate(gym.Env):
    """Rewards each change of the unobserved action. Greedy returns 0, and uniform returns 9.5."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.history = []
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.history.append(int(action))
        reward = float(len(set(self.history[-2:])) - 1)
        return np.zeros(1, np.float32), reward, len(self.history) == 20, False, {}


class EndlessChain(gym.Env):
    """Never terminates. Action 1 moves right. The reward is 1 in the last state, else −1."""

    observation_space, action_space = Discrete(20), Discrete(2)
    initial_state_distrib = np.eye(20)[0]

    def __init__(self):
        self.P = {
            s: {a: [(1.0, min(s + a, 19), 1.0 if s == 19 else -1.0, False)] for a in (0, 1)}
            for s in range(20)
        }

    def reset(self, *, seed=None, options=None):
        self.s = 0
        return 0, {}

    def step(self, action):
        ((_, self.s, reward, _),) = self.P[self.s][action]
        return self.s, reward, False, False, {}


def create_table_policy(agent, actions):
    policy = agent.create_policy()
    policy.q[:] = np.eye(policy.actions.count)[actions]
    return policy


def select_step(config, earlier, last):
    selector = PolicySelector(config)
    selector.evaluate_candidate(Candidate(earlier, 1))
    selector.evaluate_candidate(Candidate(last, 2))
    return selector.select_policy(Candidate(last, 2)).delivered.step


@pytest.mark.parametrize(("difference", "low", "high"), [(0, 0, 2), (1, 38, 40)])
def test_an_earlier_policy_is_delivered_for_a_true_difference(difference, low, high):
    def create_env():
        return NoisyBandit((difference, 0))

    agent = create_test_agent("algo=q_learning", env=create_env)
    earlier, last = (create_table_policy(agent, [action]) for action in (0, 1))
    config, steps = create_config(["algo=q_learning"], {"env": create_env}), []
    for seed in range(40):
        seeded = replace(config, run=config.run.model_copy(update={"seed": seed}))
        steps.append(select_step(seeded, earlier, last))
    assert low <= steps.count(1) <= high


def test_a_finite_task_selects_by_discounted_return():
    """The pit's return is 4. The goal's is 9.8 undiscounted, and 2.35 discounted."""
    overrides = "algo=q_learning env.map=[HSFFG] env.pit_reward=4 gamma=0.5"
    agent, config = create_test_agent(overrides), create_config(overrides.split(), {})
    to_pit, to_goal = (create_table_policy(agent, [action] * 5) for action in (2, 3))
    assert select_step(config, to_pit, to_goal) == 1
    assert select_step(config, to_goal, to_pit) == 2


def test_policies_are_compared_on_common_episodes():
    agent = create_test_agent("algo=q_learning", env=RandomStart)
    first, second = (
        evaluate_policy(
            create_table_policy(agent, [a]), agent.task, 35, Seed(0), seed_each_episode=True
        )
        for a in (0, 1)
    )
    assert len(set(first.returns)) == 35
    np.testing.assert_array_equal(first.returns, second.returns)


@pytest.mark.parametrize("exact", ["true", "false"])
def test_a_collapsed_run_delivers_an_earlier_policy(exact, monkeypatch, capsys):
    create_policy = QLearning.create_policy

    def create_collapsing_policy(agent):
        policy = create_policy(agent)
        policy.q *= agent.progress < 1
        return policy

    monkeypatch.setattr(QLearning, "create_policy", create_collapsing_policy)
    result = train(f"algo=q_learning steps=6000 eval.every=2000 eval.exact={exact} quiet=false")
    assert read_curve(result, "eval/return") == pytest.approx({2000: 9.5, 4000: 9.5, 6000: -6})
    assert result["best_step"] == 4000
    assert (result["return_mean"], result["last_return_mean"]) == pytest.approx((9.5, -6))
    assert rl_deep.load(result["out"]).q.any()
    assert not rl_deep.load(result["out"], last=True).q.any()
    assert "Delivered the policy of step 4,000" in capsys.readouterr().out


def test_a_policy_is_sampled_where_that_is_better(capsys):
    result = train("algo=ppo steps=1 eval.episodes=100 quiet=false out=run", env=Alternate)
    assert read_curve(result, "eval/return") == {result["steps"]: 0}
    assert result["action_selection"] == result["last_action_selection"] == "sampled"
    assert result["return_mean"] == pytest.approx(9.5, abs=0.7)
    assert result["return_sem"] == pytest.approx(math.sqrt(19 / 4 / 100), rel=0.2)
    output = capsys.readouterr().out
    assert "with sampled actions" in output
    assert f"± {result['return_sem']:.2f} (standard error of the mean)" in output

    for policy in (rl_deep.load("run"), rl_deep.load("run", last=True)):
        policy.rng, observation = np.random.default_rng(0), np.zeros(1, np.float32)
        assert {policy(observation) for _ in range(30)} == {0, 1}
        assert len({policy(observation, deterministic=True) for _ in range(30)}) == 1

    delivered = rl_deep.load("run").to_data()
    Path("run/result.json").unlink()  # as if killed during the final evaluation
    assert rl_deep.train(resume="run", env=Alternate)["return_mean"] == result["return_mean"]
    assert_states_equal(rl_deep.load("run").to_data(), delivered)
    assert_states_equal(load_last_policy("run"), delivered)


def test_the_exact_score_of_a_sampled_policy_is_that_of_sampling():
    overrides = "algo=ppo env=gridworld env.map=[SG] env.goal_reward=1 env.step_reward=0 gamma=0.5"
    policy = create_test_agent(overrides).create_policy().with_deterministic(False)
    policy.network.flat_parameters[:] = 0  # uniform, so V = 1/4 + 3/4·γ·V
    exact, _ = try_create_exact_scorer(create_config(overrides.split(), {}))
    assert exact.compute_scores(policy)["policy_value"] == pytest.approx(0.4)
    assert exact.compute_scores(policy.with_deterministic(True))["policy_value"] == 0


@pytest.mark.parametrize("env", ["cruise env.resolution=0.5", "lane", "traffic env.leaders=2"])
def test_a_vehicle_controller_is_never_sampled(env, monkeypatch):
    monkeypatch.setattr(PolicySelector, "_is_better", lambda *_: True)
    overrides = f"algo=ppo env={env}"
    selector = PolicySelector(create_config(overrides.split(), {}))
    selection = selector.select_policy(Candidate(create_test_agent(overrides).create_policy(), 1))
    assert selection.delivered.policy.deterministic


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("gridworld", "env.size=20 env.pit_share=0"),
        ("CliffWalking-v1", "env.max_steps=200"),
        (EndlessChain, "env.max_steps=200"),
    ],
)
def test_regret_is_withheld_where_the_discount_hides_the_goal(env, settings):
    overrides = f"algo=q_learning gamma=0.6 {settings}"
    agent, config = (
        create_test_agent(overrides, env=env),
        create_config(overrides.split(), {"env": env}),
    )
    exact, _ = try_create_exact_scorer(config)
    untrained_scores = exact.compute_scores(agent.create_policy())
    assert "regret" not in untrained_scores
    assert "hides the goal" in untrained_scores["not_exact_because"]
    optimal = create_table_policy(agent, solve(config.task.create_mdp(0.99)).policy)
    assert exact.compute_scores(optimal)["regret"] == 0


def test_train_and_evaluate_say_that_the_discount_hides_the_goal(capsys):
    result = train("algo=q_learning env.size=20 env.pit_share=0 gamma=0.7 steps=1 out=run")
    assert not {"regret_pct", "last_regret_pct"} & result.keys()
    invoke_command("evaluate", "run=run", "out=again")
    assert "No exact score: gamma=0.7 hides the goal" in capsys.readouterr().out
    assert "regret" not in storage.read_file(Path("again/result.json"))
