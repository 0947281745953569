"""These need a GPU. `python scripts/benchmark/gpu.py` runs them, with the benchmarks."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    LEARNER_TASK_PAIRS,
    assert_states_close,
    assert_states_equal,
    create_test_agent,
    run_script,
    train,
)
from probes import Echo
from test_resume import create_crashed_run, read_agent_state
from triton_checks import CASES, assert_matches_autograd

import rl_deep
from rl_deep.engine.base import CompiledEngine, to_numpy

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

HOST_PAIRS = [
    "algo=dqn env=CartPole-v1 algo.learning_starts=8 algo.hidden=[8]",
    "algo=dqn env=CartPole-v1 algo.learning_starts=8 algo.hidden=[500,500]",
    "algo=sac env=Pendulum-v1 algo.learning_starts=8 algo.hidden=[8]",
    "algo=ppo env=Pendulum-v1 algo.num_envs=2 algo.rollout_steps=4 algo.hidden=[8]",
]


def create_engine(**options):
    from rl_deep.engine.cuda.engine import CudaEngine

    return CudaEngine("cuda", **options)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("precision", "tolerance"), [("tf32x3", 1e-4), ("tf32", 0.05)])
def test_triton_matches_autograd(case, precision, tolerance):
    assert_matches_autograd(create_engine(precision=precision), *case, tolerance)


@pytest.mark.parametrize("overrides", LEARNER_TASK_PAIRS + HOST_PAIRS)
def test_graphs_learn_what_eager_calls_and_the_cpu_do(overrides):
    engines = [create_engine(graphs=graphs, precision="tf32x3") for graphs in (True, False)]
    overrides += " steps=48 algo.lr=1e-5 algo.activation=tanh"
    graphed, eager, on_cpu = (
        create_test_agent(overrides, on=e) for e in (*engines, CompiledEngine())
    )
    for agent in (graphed, eager, on_cpu):
        agent.learn(48)
    assert_states_equal(graphed, eager)
    if "pixels" not in overrides:  # cuDNN multiplies in TF32
        assert_states_close(graphed, on_cpu)


def test_schedules_reach_a_captured_update():
    agent = create_test_agent("algo=dqn steps=400 algo.learning_starts=0", on=create_engine())
    agent.learn(200)
    agent.steps = 400  # where the learning rate has fallen to 0
    before = to_numpy(agent.q_network.flat_parameters)
    agent.learn(440)
    np.testing.assert_array_equal(to_numpy(agent.q_network.flat_parameters), before)


@pytest.mark.parametrize(
    ("overrides", "key", "at_least"),
    [
        ("algo=dqn", "return_mean", 475),
        ("algo=dqn env=CartPole-v1 steps=20000", "return_mean", 100),
        ("algo=reinforce", "return_mean", 475),
        ("algo=ppo env=pendulum", "return_mean", -180),
        ("algo=sac", "return_mean", -180),
        ("algo=ppo", "saving_pct", 5),
    ],
)
def test_presets_learn(overrides, key, at_least):
    result = train(f"{overrides} device=cuda eval.episodes=100 eval.every=null")
    assert (result["device"], result["engine"]) == ("cuda", "cuda")
    assert result[key] >= at_least


@pytest.mark.parametrize(
    "overrides",
    [
        "algo=dqn steps=40000",
        "algo=dqn env=gridworld_pixels steps=400 algo.learning_starts=20",
        "algo=sac steps=1500 algo.hidden=[256,256]",
        "algo=ppo env=pendulum steps=250000",
    ],
)
def test_a_killed_run_resumes_to_the_weights_of_another_with_its_seed(overrides, monkeypatch):
    uninterrupted = train(f"{overrides} device=cuda eval.every=null")
    resumed = rl_deep.train(resume=create_crashed_run(monkeypatch, f"{overrides} device=cuda"))
    assert_states_equal(read_agent_state(resumed["out"]), read_agent_state(uninterrupted["out"]))


def test_a_run_moves_between_the_gpu_and_a_machine_without_one():
    train("algo=dqn device=cuda steps=12800 out=run")
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = run_script("train", "resume=run", "steps=19200", "device=cpu", env=hidden)
    assert done.returncode == 0, done.stderr
    assert rl_deep.train(resume=Path("run"), steps=25600, device="cuda:0")["device"] == "cuda:0"


def test_runs_that_share_the_gpu_learn_what_they_do_alone():
    arguments = ["algo=ppo", "env=pendulum", "steps=1e5", "eval.every=0", "eval.episodes=2"]
    done = run_script("train", "-m", *arguments, "seed=range(6)", "out=sweep")
    assert done.stdout.count("mean return") == 6, done.stderr
    assert_states_equal(
        read_agent_state("sweep/5"),
        read_agent_state(rl_deep.train(*arguments, seed=5, quiet=True)["out"]),
    )


class Synchronizing(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x) if x.sum().item() < 1e9 else x


class Recurrent(torch.nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.gru, self.head = torch.nn.GRU(inputs, 16), torch.nn.Linear(16, outputs)

    def forward(self, x):
        return self.head(self.gru(x[None])[0][0])


@pytest.mark.parametrize(("network", "is_eager"), [(Synchronizing, True), (Recurrent, False)])
def test_a_users_network_learns_and_the_run_says_if_it_runs_eagerly(network, is_eager, capsys):
    overrides = "device=cuda quiet=false steps=600 algo.learning_starts=50 algo.lr=0.01"
    result = train(f"{overrides} eval.episodes=20", **{"algo.network": network, "env": Echo})
    assert result["return_mean"] == 1
    assert ("runs eagerly" in capsys.readouterr().out) == is_eager


def test_a_job_that_does_not_fit_is_refused():
    with pytest.raises(rl_deep.UserError, match="GB of memory"):
        train("algo=ppo env=pendulum device=cuda algo.num_envs=1e6 algo.rollout_steps=1000")
