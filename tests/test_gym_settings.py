"""`env.wrappers`, `env.observation_keys`, and the numbers in `info`."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Dict, Discrete, Text
from helpers import create_test_task, invoke_command, read_curve, train
from probes import Counter, FarEcho, ShortOrLong
from rollouts import collect_steps

import rl_deep

TABLE = "algo=q_learning steps=300"
NORMALIZED = "algo=dqn steps=500 algo.learning_starts=50 algo.lr=0.01 algo.epsilon_end=0.5"


def test_wrappers_apply_in_order_through_resume_and_evaluate():
    clip = "{type:gymnasium.wrappers:ClipReward,"
    entries = f"[{clip}min_reward:3}},{clip}max_reward:2}},gymnasium.wrappers:OrderEnforcing]"
    invoke_command(
        "train", *TABLE.split(), "env=probes:Counter", f"env.wrappers={entries}", "out=a"
    )
    assert rl_deep.train(resume="a", steps=400, trust=True)["return_mean"] == 10
    invoke_command("evaluate", "run=a", "trust=true", "out=b")
    assert json.loads(Path("b/result.json").read_text())["return_mean"] == 10


def test_a_stored_runs_wrappers_need_trust():
    train(f"{TABLE} env=FrozenLake-v1 env.wrappers=[gymnasium.wrappers:OrderEnforcing] out=run")
    with pytest.raises(rl_deep.UserError, match=r"env\.wrappers.*trust=true"):
        rl_deep.train(resume="run", steps=400)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("ClipReward", "should be module:Name"),
        ({"min_reward": 0}, "should be module:Name"),
        ("gymnasium.wrappers:Missing", "cannot be loaded"),
        ({"type": wrappers.ClipReward, "low": 0}, "ClipReward.*'low'.*It takes.*min_reward"),
        (lambda env: None, "returned None"),
    ],
)
def test_an_invalid_wrapper_is_explained(entry, message):
    with pytest.raises(rl_deep.UserError, match=message):
        create_test_task(env=Counter, **{"env.wrappers": [entry]})


def clip_observations(env):
    return wrappers.TransformObservation(env, lambda x: x.clip(-10, 10), env.observation_space)


def test_a_normalizers_statistics_belong_to_the_policy():
    settings = {"env.wrappers": ["gymnasium.wrappers:NormalizeObservation", clip_observations]}
    overrides = f"{NORMALIZED} algo.scale_observations=false eval.episodes=20"
    result = train(overrides, env=FarEcho, **settings)
    assert result["return_mean"] == 1
    policy = rl_deep.load(result["out"])
    assert [policy(FarEcho().show(cue)) for cue in (-1, 0, 1)] == [-1, 0, 1]


@pytest.mark.parametrize(
    "outer",
    [
        lambda env: wrappers.FrameStackObservation(env, 2),
        lambda env: wrappers.TransformObservation(env, np.cos, None),
    ],
)
def test_a_wrapper_that_changes_normalized_observations_is_refused(outer):
    with pytest.raises(rl_deep.UserError, match="outside NormalizeObservation"):
        create_test_task(env=lambda: outer(wrappers.NormalizeObservation(Counter())))


def create_dict_counter():
    space = Dict(time=Counter.observation_space, label=Text(9), constant=Discrete(2))
    return wrappers.TransformObservation(
        Counter(), lambda time: {"time": time, "label": "text", "constant": 1}, space
    )


def test_chosen_keys_are_observed_and_the_policy_takes_the_whole_dict():
    overrides = "env.observation_keys=[time]"
    steps = collect_steps(create_test_task(overrides, env=create_dict_counter), 2)
    assert [step.next_obs for step in steps] == [[1], [2]]
    policy = rl_deep.load(train(f"{TABLE} {overrides}", env=create_dict_counter)["out"])
    assert policy(create_dict_counter().reset()[0]) in (0, 1)
    with pytest.raises(rl_deep.UserError, match="Did you mean 'time'"):
        create_test_task("env.observation_keys=[times]", env=create_dict_counter)


def test_indices_choose_entries_of_a_vector():
    whole, part = (
        collect_steps(create_test_task(f"env=CartPole-v1 env.observation_keys={keys}"), 3)
        for keys in ("null", "[0,2]")
    )
    assert [step.next_obs[::2] for step in whole] == [step.next_obs for step in part]
    with pytest.raises(rl_deep.UserError, match="keys are 0 to 3"):
        create_test_task("env=CartPole-v1 env.observation_keys=[4]")


class Reporting(Counter):
    """Succeeds in every second episode, and says so only then."""

    succeeds = False

    def step(self, action):
        *outcome, info = super().step(action)
        self.succeeds ^= outcome[3]
        info = {"t": self.t, "a,b": {"c": np.float32(7)}, "nan": np.nan, "text": "x", "row": [1]}
        return *outcome, info | ({"is_success": True} if self.succeeds and outcome[3] else {})


@pytest.mark.parametrize(
    "learner",
    [
        "algo=q_learning",
        "algo=sarsa env.frame_stack=2",
        "algo=ppo algo.num_envs=2 algo.rollout_steps=50",
    ],
)
def test_the_numbers_in_info_are_logged_and_scored(learner):
    result = train(f"{learner} steps=200 log.every=100 eval.episodes=20", env=Reporting)
    expected = {"success_rate": 0.5, "info/t": 3, "final_info/t": 5, "info/a_b/c": 7}
    for name, value in expected.items():
        assert result[name] == value
        assert read_curve(result, f"train/{name}") == {100: value, 200: value}
        assert read_curve(result, f"eval/{name}") == {200: value}
    assert not any(key.endswith(("nan", "text", "row")) for key in result)


def test_the_success_rate_does_not_favor_short_episodes():
    class SucceedsIfShort(gym.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:4], {"is_success": self.env.length == 1}

    result = train(f"{TABLE} eval.episodes=30", env=lambda: SucceedsIfShort(ShortOrLong()))
    assert result["success_rate"] == pytest.approx((100 - result["return_mean"]) / 99)
