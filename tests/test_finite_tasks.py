"""Gridworld's variants, cruise, shaping, and the exact scores of learners."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import create_test_task, create_trained_agent, read_curve, train
from probes import OneState

import rl_deep
from rl_deep.engine.base import to_numpy
from rl_deep.engine.random import Seed
from rl_deep.planning import policy_values, solve
from rl_deep.runs.config import create_config
from rl_deep.runs.groups import validate_group

GRID = "env=gridworld"


@pytest.mark.parametrize(
    "text",
    [
        "SF#\nHFG\n",
        "\ufeffsf#\r\n\r\nhfg",
        "My map, version 2\n\nS,F,#\nH,F,G\n,,\n",
        '"S";"F";"#"\n"H";"F";"G"',
        "S\tF\t#\n H F G ",
        "0,1,2,\nS,F,#,\nH,F,G,",
        '["SF#", "HFG"]',
        "[['S', 'F', '#'], ['H', 'F', 'G']]",
    ],
)
def test_map_files_in_common_layouts_are_parsed(text):
    Path("my map.txt").write_text(text, encoding="utf-8", newline="")
    assert create_test_task(GRID, **{"env.map": Path("my map.txt")}).cells.tolist() == [
        [*"SF#"],
        [*"HFG"],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SFF\n\nFG", "map.txt, line 3: this row has 2 cells"),
        ("FFF\nFFG", "has no start"),
        ("SFX\nFFG", "line 1: 'X' is not one of"),
        ("", "has no start"),
        ("S,,\n,H,\n,,G", "line 1: .*Write F"),
        ("S,H\n,\nH,G", "line 2: .*Write F"),
        ("S  #\n#  G", "line 1: .*Write F"),
        ("SF F\nF FG", "line 1: .*Write F"),
        ("..H\nSFG", r"line 1: '\.' is not one of"),
        ("xox\nSFG", "line 1: 'X' is not one of"),
        ("FFH top row\nSFG", "line 1: 'T' is not one of"),
    ],
)
def test_an_invalid_map_is_refused_with_its_line(text, message):
    Path("map.txt").write_text(text)
    with pytest.raises(rl_deep.UserError, match=message):
        create_test_task(f"{GRID} env.map=map.txt")


def test_a_map_in_utf_16():
    Path("map.txt").write_text("S\tF\r\nH\tG\r\n", encoding="utf-16")
    assert create_test_task(f"{GRID} env.map=map.txt").cells.tolist() == [[*"SF"], [*"HG"]]


def test_the_default_gamma_follows_the_shortest_path():
    winding = ["SFFFFFFFFFF", "##########F", "FFFFFFFFFFF", "FHHHHHHHHHH", "GFFFFFFFFFF"]
    gammas = [
        create_config([GRID], settings).run.gamma
        for settings in ({}, {"env.size": 21}, {"env.map": winding}, {"env.size": 21, "gamma": 0.5})
    ]
    assert gammas == [0.95, 1 - 1 / 40, 1 - 1 / 24, 0.5]


@pytest.mark.parametrize("size", [80, 150])
def test_on_a_large_map_missing_the_goal_is_far_from_optimal(size):
    config = create_config([GRID, f"env.size={size}"], {})
    optimum = solve(config.task.create_mdp(config.run.gamma)).start_value
    timeout_value, pit_value = -0.1 / (1 - config.run.gamma), config.task.tables.reward.min()
    assert max(timeout_value, pit_value) < optimum - 0.5 * abs(optimum)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (GRID, {"pit_share", "patrol_length", "map_seed"}),
        (f"{GRID} env.size=5 env.obstacles=1", {"map"}),
        (f"{GRID} env.map=[SF,FG]", {"pit_share", "patrol_length", "map_seed"}),
        ("env=cruise env.resolution=0.5", {"nudge"}),
        ("env=cruise env.resolution=0.5 env.actions=3", set()),
    ],
)
def test_inactive_settings(overrides, expected):
    config = create_config(overrides.split(), {})
    assert set(validate_group(config.data, "env").settings.get_inactive_settings()) == expected


def test_walls_block_moves():
    task = create_test_task(GRID, **{"env.map": ["S#G", "FFF"]})
    assert solve(task.create_mdp(0.9)).start_value == pytest.approx(-0.1 * (1 + 0.9 + 0.81) + 7.29)


@pytest.mark.parametrize("seed", range(5))
def test_a_generated_map_has_a_path_to_the_goal(seed):
    task = create_test_task(f"{GRID} env.size=9 env.pit_share=0.9 env.map_seed={seed}")
    assert solve(task.create_mdp(0.999)).start_value > 8


def test_slipping_matches_frozen_lake():
    rewards = "env.goal_reward=1 env.pit_reward=0 env.step_reward=0"
    task = create_test_task(f"{GRID} env.map=[SFFF,FHFH,FFFH,HFFG] env.slip={2 / 3} {rewards}")
    assert solve(task.create_mdp(0.99)).start_value == pytest.approx(0.542026, abs=1e-6)


def test_an_obstacle_is_a_pit_that_moves():
    env = gym.make("rl_deep/GridWorld-v0", map=["SFFFG"], obstacles=1)  # on cells 1, 2, 3, 2, 1, …
    stay, right = 0, 3

    def run_actions(*actions):
        env.reset()
        return [env.step(action)[1:3] for action in actions][-1]

    assert run_actions(right, right) == (pytest.approx(-0.1), False)
    assert run_actions(right, right, stay) == (-10, True)  # it comes back onto the agent
    assert run_actions(right, right, right) == (-10, True)  # they swap cells
    assert env.observation_space.n == 5 * 4


@pytest.mark.parametrize(
    "overrides",
    [
        f"{GRID} env.size=5 env.slip=0.3 env.obstacles=2 env.observation=coordinates",
        "env=cruise env.resolution=0.5 env.noise=0.4 env.actions=3",
    ],
)
def test_the_simulation_follows_the_model(engine, overrides):
    task, env_count, gamma = create_test_task(overrides), 4000, 0.7
    mdp = task.create_mdp(gamma)
    policy = np.random.default_rng(0).integers(mdp.action_count, size=mdp.state_count)
    envs, step = (
        task.create_envs(engine, env_count, Seed(0)),
        task.allocate_transitions(engine, env_count),
    )
    returns, is_running = np.zeros(env_count), np.ones(env_count, bool)
    for t in range(30):
        step.action[:] = engine.to_array(policy[to_numpy(envs.state)[:, 0]])
        envs.step(step)
        returns += is_running * gamma**t * to_numpy(step.reward)
        is_running &= ~to_numpy(step.terminated)
    exact = mdp.start @ policy_values(mdp, policy)
    assert returns.mean() == pytest.approx(exact, abs=4 * returns.std() / np.sqrt(env_count))


@pytest.mark.parametrize(
    "env", ["env=cruise", f"{GRID} env.observation=coordinates env.obstacles=1"]
)
def test_a_table_has_one_row_for_each_state(env):
    agent = create_trained_agent(f"algo=q_learning {env} steps=1")
    agent.q[:, 0] = np.arange(len(agent.q))
    rows = agent.create_policy().outputs(agent.task.tables.observations)[:, 0]
    np.testing.assert_array_equal(rows, np.arange(len(agent.task.tables.observations)))


def test_cruise_through_gymnasium():
    env = gym.make("rl_deep/Cruise-v0")
    assert env.action_space == gym.spaces.Discrete(76)
    (v, _), _ = env.reset(seed=1)
    assert env.step(40)[0] == pytest.approx([v - 0.5, -0.5])
    policy = rl_deep.load(train("algo=ppo env=cruise steps=1")["out"])
    assert policy(np.float32([20, 0])) in (
        37,
        38,
    )  # the middle of the range, which is the initial mean


def solve_with_shaping(kind):
    """Return the unshaped MDP, and the optimum of the shaped one."""
    config = create_config([GRID, f"shaping.kind={kind}", "shaping.weight=3"], {})
    return config.task.create_mdp(0.95), solve(config.training_task.create_mdp(0.95))


def test_potential_shaping_shifts_the_values_and_keeps_the_optimal_policy():
    mdp, shaped = solve_with_shaping("potential")
    np.testing.assert_allclose(policy_values(mdp, shaped.policy), solve(mdp).values, atol=1e-6)
    assert shaped.start_value == pytest.approx(7.285371 + 3 * 6, abs=1e-5)  # 6 moves from the goal


def test_bonus_shaping_makes_a_cycle_optimal():
    mdp, shaped = solve_with_shaping("bonus")
    assert policy_values(mdp, shaped.policy)[0] == pytest.approx(-0.1 / (1 - 0.95))


def test_scores_exclude_the_shaping():
    result = train("algo=q_learning shaping.kind=bonus shaping.weight=3")
    assert (result["last_return_mean"], result["last_policy_value"]) == pytest.approx((-6, -2))
    assert max(read_curve(result, "train/return").values()) > 50


def test_a_users_potential_shifts_q_by_itself():
    settings = {
        "shaping.kind": "potential",
        "shaping.potential": lambda state: 4.0,
        "env": OneState,
    }
    agent = create_trained_agent(
        "algo=q_learning steps=4000 gamma=0.9 algo.epsilon_end=1", **settings
    )
    assert agent.q[0] == pytest.approx([6, 6], abs=1e-3)


@pytest.mark.parametrize("algo", ["q_learning", "dqn", "reinforce", "ppo"])
def test_every_learner_reaches_zero_regret_on_gridworld(algo):
    result = train(f"algo={algo} {GRID} eval.every=null")
    assert result["optimal_value"] == pytest.approx(7.285371, abs=1e-6)
    assert result["last_regret"] == result["last_regret_pct"] == 0
    assert read_curve(result, "exact/regret").keys() == read_curve(result, "eval/return").keys()
    assert ("q_error" in result) == (algo in ("q_learning", "dqn"))


def test_regret_and_q_error_of_a_table_that_has_learned_nothing():
    result = train("algo=q_learning steps=1 algo.lr=1e-300 algo.initial_value=1")
    assert result["policy_value"] == pytest.approx(-2)  # it moves into the edge forever
    assert result["regret_pct"] == pytest.approx(100 * 9.285371 / 7.285371, abs=1e-4)
    q = np.delete(solve(create_test_task(GRID).create_mdp(0.95)).q, [5, 11, 15], axis=0)
    assert result["q_error"] == pytest.approx(np.sqrt(np.mean((q - 1) ** 2)))


@pytest.mark.parametrize("overrides", ["env=Taxi-v4 +env.kwargs.fickle_passenger=true", "gamma=1"])
def test_no_exact_score_is_given_where_none_holds(overrides):
    result = train(f"algo=q_learning steps=100 {overrides}")
    assert "regret" not in result
    assert result["not_exact_because"]
