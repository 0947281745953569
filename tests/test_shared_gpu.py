"""The threads that let many runs share a GPU, exercised on the CPU."""

import signal
import threading
from contextlib import nullcontext
from pathlib import Path

import pytest
from helpers import assert_states_equal, invoke_command, load_last_policy, train

import rl_deep
from rl_deep.engine import selection
from rl_deep.runs import shared_gpu
from rl_deep.runs.config import create_config
from rl_deep.runs.training import Trainer

OVERRIDES = ["algo=dqn", "steps=1500", "device=cpu", "eval.every=0", "eval.episodes=2"]


@pytest.fixture
def thread_ids(monkeypatch):
    """Make runs appear to use a GPU, and record the thread of each."""
    ids = []
    monkeypatch.setattr(shared_gpu, "choose_device", lambda *_: "cuda")
    monkeypatch.setattr(shared_gpu, "find_gpu_problem", lambda _: None)
    monkeypatch.setattr(
        shared_gpu, "use_own_stream", lambda _: nullcontext(ids.append(threading.get_ident()))
    )
    return ids


def test_a_sweeps_runs_give_the_same_policy_in_threads_as_alone(thread_ids, capsys):
    invoke_command("train", "-m", *OVERRIDES, "seed=0,1,2", "out=sweep")
    assert len(set(thread_ids) - {threading.get_ident()}) == 3
    assert capsys.readouterr().out.count("mean return") == 3
    assert_states_equal(
        load_last_policy("sweep/2"), load_last_policy(train(" ".join(OVERRIDES), seed=2)["out"])
    )


@pytest.mark.usefixtures("thread_ids")
def test_ctrl_c_saves_every_threads_run(monkeypatch):
    advance, barrier = Trainer.advance, threading.Barrier(2, timeout=60)

    def interrupt_at_the_start(self, until):
        if self.agent.steps == 0 and barrier.wait() == 0:
            signal.raise_signal(signal.SIGINT)
        return advance(self, until)

    monkeypatch.setattr(Trainer, "advance", interrupt_at_the_start)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            invoke_command(
                "train", "-m", "algo=dqn", "device=cpu", "steps=1e7", "seed=0,1", "out=sweep"
            )
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(list(Path("sweep").glob("*/checkpoint.pt"))) == 2
    assert not list(Path("sweep").glob("*/result.json"))


@pytest.mark.usefixtures("thread_ids")
@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("algo=dqn", True),
        ("algo=q_learning", False),
        ("algo=dqn env=CartPole-v1", False),
        ("algo=dqn env=gridworld_pixels", False),
        ("algo=dqn algo.network=torch.nn:Linear", False),
    ],
)
def test_only_runs_without_process_wide_state_share_a_process(overrides, expected):
    assert shared_gpu.can_share_process(create_config(overrides.split(), {})) == expected


def test_a_gpu_that_fails_the_self_check_falls_back_to_the_cpu(monkeypatch, capsys):
    monkeypatch.setattr(selection, "find_gpu_problem", lambda _: "its weights differ")
    assert rl_deep.train(algo="dqn", device="cuda", steps=64)["device"] == "cpu"
    assert "uses the CPU: its weights differ" in capsys.readouterr().out
