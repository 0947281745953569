from itertools import pairwise

import numpy as np
import pytest
from helpers import create_test_agent, create_trained_agent, read_curve, train
from probes import OneState

from rl_deep.engine.jit import compile_kernel
from rl_deep.envs.grid import find_cell
from rl_deep.envs.gym import GymTask
from rl_deep.errors import UserError
from rl_deep.runs.config import create_config

TABLES = ["q_learning", "sarsa"]
V_START = 7.285371


def test_the_textbook_run():
    """A plain implementation reaches the goal in 697 ± 16 of 800 episodes."""
    agents = [create_trained_agent("algo=q_learning", seed=seed) for seed in range(30)]
    goals = [agent.get_results()["goal_reaches"] for agent in agents]
    assert {agent.get_results()["episodes"] for agent in agents} == {800}
    assert np.mean(goals) == pytest.approx(697, abs=3 * 16 / np.sqrt(30))
    assert 10 < np.std(goals) < 22
    assert [agent.q[0].max() for agent in agents] == pytest.approx([V_START] * 30, abs=0.01)


def test_the_run_shows_its_table_and_path(capsys):
    result = train("algo=q_learning quiet=false")
    shown = capsys.readouterr().out
    assert f"Reached the goal in {result['goal_reaches']} of 800" in shown
    for part in ("7.285", "→ G", "6 moves, return 9.5", "device: cpu, engine: compiled"):
        assert part in shown
    changes = list(read_curve(result, "train/policy_changes").values())
    assert sum(changes[:10]) > sum(changes[-10:])
    epsilons = list(read_curve(result, "train/epsilon").values())
    assert epsilons == pytest.approx(np.maximum(0.992 ** np.arange(8, 801, 8), 0.01))


@pytest.mark.parametrize("algo", TABLES)
@pytest.mark.parametrize(("env", "value"), [(OneState, 10), (lambda: OneState(True, 1), 1)])
def test_only_termination_stops_the_bootstrap(algo, env, value):
    agent = create_trained_agent(f"algo={algo} steps=4000 gamma=0.9 algo.epsilon_end=1", env=env)
    assert agent.q[0] == pytest.approx([value, value], abs=1e-3)


def test_sarsa_values_the_exploring_policy_and_q_learning_the_greedy_one():
    common = "steps=2e6 algo.epsilon_end=1 algo.lr=1 algo.lr_schedule=robbins_monro"
    sarsa, q_learning = (create_trained_agent(f"algo={algo} {common}") for algo in reversed(TABLES))
    tables, q = sarsa.task.tables, np.zeros((16, 4))
    for _ in range(500):  # the value of acting at random
        q = (tables.reward + 0.95 * ~tables.terminated * q.mean(1)[tables.next_state])[:, :, 0]
    assert sarsa.q[0] == pytest.approx(q[0], abs=0.2)
    assert q_learning.q[0].max() == pytest.approx(V_START, abs=0.01)


def test_robbins_monro_with_power_one_takes_the_mean():
    class Noisy(OneState):
        def step(self, action):
            rewards_by_action[action].append(self.np_random.normal())
            return 0, rewards_by_action[action][-1], True, False, {}

    rewards_by_action = [[], []]
    agent = create_test_agent(
        "algo=q_learning steps=200 algo.lr=1 algo.lr_schedule=robbins_monro algo.lr_power=1",
        env=Noisy,
    )
    rewards_by_action = [[], []]  # without the steps that probed the environment
    agent.learn(200)
    assert agent.q[0] == pytest.approx([np.mean(rewards) for rewards in rewards_by_action])


def test_the_compiled_loop_and_the_python_loop_learn_the_same_table():
    assert isinstance(create_config(["env=rl_deep/GridWorld-v0"], {}).task, GymTask)
    common = "algo=sarsa gamma=0.95 steps=500 algo.epsilon_decay=0.99"
    actual, expected = (
        create_trained_agent(f"{common} env={env}") for env in ("gridworld", "rl_deep/GridWorld-v0")
    )
    np.testing.assert_allclose(actual.q, expected.q, atol=1e-6)


def test_bins_cover_the_bounds_and_beyond():
    grid = create_test_agent("algo=q_learning env=MountainCar-v0 algo.bins=[3,2]").grid
    obs = np.float32([[-1.2, -0.07], [-0.5, 0.01], [0.6, 0.07], [9, -9], [np.nan, np.inf]])
    assert [compile_kernel(find_cell)(obs, i, grid) for i in range(5)] == [0, 3, 5, 4, 1]


def test_a_table_balances_cartpole_through_bins():
    assert (
        train("algo=q_learning env=cartpole eval.every=null eval.episodes=20")["return_mean"] > 300
    )


@pytest.mark.parametrize(
    ("overrides", "key", "expected"),
    [
        ("steps=12345", "steps", 12345),
        ("algo.episodes=33", "episodes", 33),
        ("env=FrozenLake-v1 algo.episodes=7", "episodes", 7),
    ],
)
def test_the_budget_that_is_typed_wins(overrides, key, expected):
    assert train(f"algo=q_learning {overrides}")[key] == expected


def test_a_budget_of_episodes_that_never_end_is_refused(monkeypatch):
    monkeypatch.setattr("rl_deep.algos.tabular.MAX_EPISODE_STEPS", 500)
    with pytest.raises(UserError, match=r"not ended after 500 steps.*env\.max_steps"):
        train("algo=q_learning algo.episodes=10", env=lambda: OneState(length=501))
    assert (
        train("algo=q_learning algo.episodes=2", env=lambda: OneState(length=500))["steps"] == 1000
    )


@pytest.mark.parametrize(
    "overrides",
    [
        "algo.lr_power=0.6",
        "algo.epsilon_decay=0.9 algo.epsilon_fraction=0.2",
        "algo.epsilon_start=0.1 algo.epsilon_end=0.2",
        "algo.bins=5",
        "shaping.weight=2",
    ],
)
def test_a_setting_without_effect_is_refused(overrides):
    key = overrides.split()[-1].partition("=")[0]
    with pytest.raises(UserError, match=f"{key} has no effect"):
        train(f"algo=q_learning {overrides}")


@pytest.mark.parametrize("algo", TABLES)
def test_the_table_matches_a_naive_update_on_the_steps_taken(algo):
    steps = []

    class Recorded(OneState):
        def step(self, action):
            steps.append((action, self.np_random.normal()))
            return 0, steps[-1][1], False, False, {}

    overrides = f"algo={algo} steps=200 gamma=0.9 algo.lr=0.5 algo.epsilon_end=1"
    agent = create_test_agent(overrides, env=Recorded)
    steps.clear()
    agent.learn(50)
    actual, expected = agent.q[0].copy(), np.zeros(2)
    agent.learn(51)
    for (action, reward), (next_action, _) in pairwise(steps):
        next_value = expected[next_action] if algo == "sarsa" else expected.max()
        expected[action] += 0.5 * (reward + 0.9 * next_value - expected[action])
    np.testing.assert_allclose(actual, expected)
