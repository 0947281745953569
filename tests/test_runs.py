import json
from pathlib import Path

import numba
import numpy as np
import pytest
import torch
import yaml
from helpers import (
    assert_states_equal,
    create_test_agent,
    invoke_command,
    load_last_policy,
    read_curve,
    train,
)
from probes import ShortOrLong
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rl_deep
from rl_deep.engine.random import Seed
from rl_deep.runs import session, storage, training
from rl_deep.runs.evaluation import evaluate_policy
from rl_deep.runs.migrations import FORMAT

SHORT_RUNS = [
    "algo=q_learning steps=3000",
    "algo=dqn steps=1500",
    "algo=dqn env=CartPole-v1 steps=1500",
    "algo=ppo env=cartpole steps=5000",
    "algo=reinforce steps=5000",
]


@pytest.mark.parametrize("overrides", SHORT_RUNS)
def test_the_run_directory(overrides):
    result = train(f"{overrides} seed=3")
    out = Path(result["out"])
    (events,) = out.glob("events.out.tfevents.*")
    names = {"config.yaml", "metrics.csv", "checkpoint.pt", "policy.pt", "result.json", events.name}
    assert {path.name for path in out.glob("[!.]*")} == names
    assert json.loads((out / "result.json").read_text()) | {"out": str(out)} == result | {
        "format": FORMAT
    }
    assert yaml.safe_load((out / "config.yaml").read_text())["seed"] == 3
    assert torch.load(out / "checkpoint.pt", weights_only=True)["agent"]["steps"] == result["steps"]

    accumulator = EventAccumulator(str(out)).Reload()
    assert accumulator.PluginTagToContent("hparams")
    for name in ("train/return", "train/length", "eval/return", "speed/steps_per_second"):
        logged = {event.step: event.value for event in accumulator.Scalars(name)}
        assert logged == pytest.approx(read_curve(result, name))


def test_parallel_evaluation_does_not_favor_short_episodes():
    agent = create_test_agent("algo=q_learning", env=ShortOrLong)
    means = [
        evaluate_policy(agent.create_policy(), agent.task, 13, Seed(seed)).mean
        for seed in range(100)
    ]
    assert np.mean(means) == pytest.approx(50.5, abs=4)


def test_evaluating_without_a_time_limit_returns_and_counts_truncated_episodes():
    result = train("algo=q_learning env=gym env.id=CliffWalking-v1 steps=1")
    assert result["episodes_cut"] == 2
    assert read_curve(result, "eval/length") == {1: 10_000}


@pytest.mark.parametrize("num_envs", [1, 3, 8])
def test_evaluations_and_checkpoints_keep_their_intervals(num_envs, monkeypatch):
    saved_steps = []
    monkeypatch.setattr(
        training.Trainer, "save_checkpoint", lambda self: saved_steps.append(self.agent.steps)
    )
    result = train(f"steps=480 algo.num_envs={num_envs} eval.every=101 checkpoint.every=67")

    def list_expected_steps(every):
        return [-(-step // num_envs) * num_envs for step in (*range(every, 480, every), 480)]

    assert list(read_curve(result, "eval/return")) == list_expected_steps(101)
    assert saved_steps == list_expected_steps(67)


def test_the_first_line_names_the_device_and_the_preset(monkeypatch, capsys):
    create_agent = session.create_agent

    def create_agent_and_compile(*arguments):
        numba.njit(lambda: 0)()
        return create_agent(*arguments)

    monkeypatch.setattr(session, "create_agent", create_agent_and_compile)
    train("algo=q_learning steps=1 quiet=false")
    first, second, *_ = capsys.readouterr().out.splitlines()
    assert "device: cpu" in first
    assert "preset: q_learning_gridworld" in first
    assert second.startswith("Compiling")


def test_the_final_score_is_taken_on_gymnasiums_own_code(monkeypatch):
    from gymnasium.envs.classic_control import CartPoleEnv

    step = CartPoleEnv.step
    monkeypatch.setattr(CartPoleEnv, "step", lambda *a: (step(*a)[0], -7.0, True, False, {}))
    assert train("algo=dqn env=cartpole steps=10")["return_mean"] == -7


@pytest.mark.parametrize("overrides", SHORT_RUNS)
def test_a_seed_gives_the_same_weights_in_a_sweep_and_with_other_intervals(overrides):
    arguments = "seed=1,0", "eval.episodes=1", "out=sweep", "device=cpu"
    invoke_command("train", "-m", *overrides.split(), *arguments)
    single = load_last_policy(train(f"{overrides} seed=0 eval.every=77 log.every=13")["out"])
    assert_states_equal(single, load_last_policy("sweep/1"))
    with pytest.raises(AssertionError):
        assert_states_equal(single, load_last_policy("sweep/0"))


def test_runs_in_the_same_second_get_their_own_directories():
    assert len({storage.create_run_directory(None, "same") for _ in range(5)}) == 5


def test_a_used_directory_is_not_modified():
    train("algo=q_learning out=mine")
    before = Path("mine/result.json").read_text()
    with pytest.raises(rl_deep.UserError, match="not empty"):
        train("algo=sarsa out=mine")
    assert Path("mine/result.json").read_text() == before
