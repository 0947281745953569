import csv
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch

import rl_deep
from rl_deep.engine.state import capture_state
from rl_deep.runs.config import create_config
from rl_deep.runs.session import create_agent

ROOT = Path(__file__).parents[1]
DATA_DIRECTORY = Path(os.environ.get("RL_DEEP_DATA", "missing")).resolve()
needs_data = pytest.mark.skipif(
    not DATA_DIRECTORY.is_dir(), reason="RL_DEEP_DATA names no directory"
)

# Every deep learner on every built-in task that suits it, at the smallest useful size.
_OFF_POLICY_SIZES = (
    "algo.num_envs=4 algo.train_every=4 algo.n_step=3 algo.learning_starts=0 algo.buffer_size=20"
)
_DISCRETE_TASKS = [
    "cartpole",
    "gridworld env.slip=0.2",
    "cruise env.resolution=0.5",
    "gridworld_pixels",
]
_CONTINUOUS_TASKS = ["pendulum", "traffic env.leaders=2 env.hills=0.02", "lane"]
LEARNER_TASK_PAIRS = [
    f"algo={algo} env={env} {sizes} algo.hidden=[8] algo.batch_size=3 env.max_steps=2"
    for algo, sizes, envs in [
        ("dqn", f"{_OFF_POLICY_SIZES} algo.target_every=3", _DISCRETE_TASKS),
        ("sac", _OFF_POLICY_SIZES, _CONTINUOUS_TASKS),
        (
            "ppo",
            "algo.num_envs=2 algo.rollout_steps=2 algo.epochs=2",
            _DISCRETE_TASKS + _CONTINUOUS_TASKS,
        ),
        ("reinforce", "algo.num_envs=2", _DISCRETE_TASKS + _CONTINUOUS_TASKS),
    ]
    for env in envs
]
LEARNER_TASK_PAIRS.append(
    f"{next(pair for pair in LEARNER_TASK_PAIRS if 'ppo env=traffic' in pair)} algo.reference=idm"
)


def create_test_agent(overrides="", *, on=None, **settings):
    """Return an untrained agent, configured as a user would. `on` is an engine to use instead."""
    config = create_config(f"device=cpu {overrides}".split(), settings)
    return create_agent(config, on)


def create_trained_agent(overrides="", **settings):
    agent = create_test_agent(overrides, **settings)
    while agent.progress < 1:
        agent.learn(agent.budget or 2**60)
    return agent


def train(overrides="", **settings):
    """Call `rl_deep.train`, with minimal evaluation unless the overrides set more."""
    defaults = "quiet=true device=cpu eval.every=0 eval.episodes=2"
    return rl_deep.train(*f"{defaults} {overrides}".split(), **settings)


def run_script(name, *arguments, **options):
    script = ROOT / "scripts" / f"{name}.py"
    return subprocess.run(
        [sys.executable, script, *arguments], capture_output=True, text=True, **options
    )


def invoke_command(name, *arguments):
    """Run a command in this process, which avoids start-up. Its errors are raised, not printed."""
    with patch.object(sys, "argv", [name, *arguments]), patch.dict(os.environ):
        import_module(f"rl_deep.cli.{name}").main()


def create_test_task(overrides="", **settings):
    return create_config(overrides.split(), settings).task


def read_curve(result, metric):
    """Return a metric's logged values, by step."""
    with (Path(result["out"]) / "metrics.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["metric"] == metric]
    return {int(row["step"]): float(row["value"]) for row in rows}


def compute_outputs(policy, observation):
    return policy.outputs(policy.observations.encode(observation)[None])[0]


def flatten_state(data, path=""):
    """Yield every array and number in nested state, by its path."""
    if isinstance(data, dict | tuple):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from flatten_state(item, f"{path}/{key}")
    else:
        yield path, data.numpy() if isinstance(data, torch.Tensor) else data


def assert_states_equal(a, b):
    np.testing.assert_equal(
        dict(flatten_state(capture_state(a))), dict(flatten_state(capture_state(b)))
    )


def assert_states_close(a, b):
    for (name, x), (_, y) in zip(
        flatten_state(capture_state(a)), flatten_state(capture_state(b)), strict=True
    ):
        if x is not None:
            np.testing.assert_allclose(x, y, rtol=1e-3, atol=1e-4, err_msg=name)


def load_last_policy(directory):
    return rl_deep.load(directory, last=True).to_data()
