"""MiniGrid and MinAtar, by their ids alone."""

import gymnasium as gym
import pytest
from helpers import create_test_task, train

import rl_deep
from rl_deep.runs.config import create_config

DOOR_KEY, BREAKOUT = "MiniGrid-DoorKey-5x5-v0", "MinAtar/Breakout-v1"


@pytest.mark.parametrize(
    ("module", "env_id", "preset_name"),
    [("minigrid", DOOR_KEY, f"ppo_{DOOR_KEY}"), ("minatar", BREAKOUT, "ppo_minatar")],
)
def test_both_forms_of_an_id_get_the_preset(module, env_id, preset_name):
    configs = [create_config(["algo=ppo", f"env={x}"], {}) for x in (f"{module}:{env_id}", env_id)]
    assert [config.preset_name for config in configs] == [preset_name] * 2
    assert configs[0].data["algo"] == configs[1].data["algo"]
    assert configs[0].data["algo"]["rollout_steps"] == 128


@pytest.mark.parametrize("env_id", [DOOR_KEY, BREAKOUT])
def test_the_policy_takes_the_observations_of_the_plain_environment(env_id):
    result = train(f"algo=ppo env={env_id} steps=1 env.max_steps=5")
    env, policy = gym.make(env_id), rl_deep.load(result["out"])
    assert result["engine"] == "compiled"
    assert policy(env.reset(seed=0)[0]) in env.action_space


def test_a_mission_that_changes_is_refused_unless_it_is_left_out():
    overrides = "algo=ppo env=MiniGrid-Fetch-5x5-N2-v0 steps=1 env.max_steps=5"
    with pytest.raises((rl_deep.UserError, rl_deep.RunFailed), match=r"keys=\[direction,image\]"):
        train(overrides)
    task = create_test_task(f"{overrides} env.observation_keys=[direction,image]")
    assert task.observations.size == 1 + 7 * 7 * 3
