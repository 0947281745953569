"""`env.num_workers`: equal results, clear failures, and no process left behind."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import psutil
import pytest
from helpers import ROOT, assert_states_equal, load_last_policy, read_curve, train
from probes import Counter, Echo, GlobalNoise

import rl_deep
from rl_deep.runs.config import create_config, get_experiment_identity

PPO = "algo=ppo algo.num_envs=3 algo.rollout_steps=10 algo.epochs=1"
# It hangs in C code that holds the GIL, and its main script has no `__main__` guard.
HANGING_SCRIPT = """
import ctypes, pathlib
from rl_deep.envs.gym_config import GymConfig
from rl_deep.envs.gym_factory import EnvBuilder
from rl_deep.envs.gym_hosts import WorkerHost

def create_env():
    pathlib.Path("hanging").touch()
    ctypes.PyDLL(None).sleep(600)

settings = dict(id=None, wrappers=[], kwargs={}, atari=False, num_workers=1, worker_timeout=None)
WorkerHost(EnvBuilder(GymConfig.model_construct(**settings), create_env)).create_env(0, 0, [])
"""


@pytest.fixture(autouse=True)
def require_no_new_child_process():
    children = set(psutil.Process().children())
    yield
    assert set(psutil.Process().children()) <= children


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("learner", [PPO, "algo=q_learning"])
def test_workers_change_no_result(learner, monkeypatch):
    monkeypatch.setitem(
        gym.registry, "Noise-v0", gym.envs.registration.EnvSpec("Noise-v0", GlobalNoise)
    )
    overrides = f"{learner} steps=120 eval.every=60 eval.episodes=5"
    expected, actual = (
        train(f"{overrides} env.num_workers={count}", env=lambda: gym.make("Noise-v0").unwrapped)
        for count in (0, 2)
    )
    assert_states_equal(load_last_policy(actual["out"]), load_last_policy(expected["out"]))
    for metric in ("train/return", "eval/return", "train/info/noise", "final/return"):
        assert read_curve(actual, metric) == read_curve(expected, metric) != {}


def test_the_worker_count_is_no_part_of_a_runs_identity():
    first, second = (
        get_experiment_identity(create_config(["env=CartPole-v1", f"env.num_workers={n}"], {}).data)
        for n in (0, 3)
    )
    assert first == second


def test_workers_import_the_users_module_and_evaluate():
    Path("pid_task.py").write_text(
        "import os, sys, probes\n"
        "class Task(probes.OneState):\n"
        "    def step(self, action):\n"
        "        info = {'pid': os.getpid(), 'has_torch': 'torch' in sys.modules}\n"
        "        return *super().step(action)[:4], info\n"
    )
    result = train("algo=q_learning steps=10 env=pid_task:Task env.num_workers=1")
    assert result["info/pid"] != os.getpid()
    assert result["info/has_torch"] == 0  # which would take seconds to import


def test_instances_that_share_state_get_a_process_each():
    class SharedCue(Echo):
        cue = property(lambda _: int(os.environ["CUE"]), lambda _, x: os.environ.update(CUE=str(x)))

    overrides = "algo=dqn steps=400 algo.learning_starts=50 algo.lr=0.01 algo.epsilon_end=0.5"
    result = train(f"{overrides} algo.num_envs=2 env.num_workers=2 eval.episodes=20", env=SharedCue)
    os.environ.pop("CUE")
    assert result["return_mean"] == 1


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), r"lost its worker process \d+ \(signal 9"),
        (lambda: time.sleep(600), r"did not return from `step`.*env\.worker_timeout=1"),
    ],
)
def test_a_failed_worker_leaves_a_run_that_resumes_without_workers(fail, message):
    def create_env():
        def count_step(reward):
            counts.append(reward)
            return fail() if len(counts) > 100 else reward

        counts = []
        return gym.wrappers.TransformReward(gym.make("CartPole-v1"), count_step)

    with pytest.raises(rl_deep.RunFailed, match=message):
        train(f"{PPO} steps=330 env.num_workers=1 env.worker_timeout=1 out=run", env=create_env)
    assert rl_deep.load("run", last=True)([0, 0, 0, 0]) in (0, 1)
    result = rl_deep.train("env.num_workers=0", resume="run", env=lambda: gym.make("CartPole-v1"))
    assert list(read_curve(result, "train/entropy")) == list(range(30, 331, 30))


def test_a_workers_exception_is_the_cause_and_has_its_traceback():
    def create_env():
        return gym.wrappers.TransformReward(Counter(), lambda reward: reward / 0)

    with pytest.raises(rl_deep.RunFailed, match="raised ZeroDivisionError") as caught:
        train("algo=q_learning env.num_workers=1", env=create_env)
    assert "in <lambda>" in caught.value.__cause__.__notes__[0]


def test_a_factory_that_cannot_be_pickled_is_explained():
    generator = (x for x in ())
    with pytest.raises(rl_deep.UserError, match="can be pickled"):
        train(f"{PPO} env.num_workers=1", env=lambda: generator and Counter())


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_hanging_worker_does_not_outlive_a_killed_parent():
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen([sys.executable, "-c", HANGING_SCRIPT], env=environment) as parent:
        try:
            wait_until(Path("hanging").exists)
            children = psutil.Process(parent.pid).children(recursive=True)
        finally:
            parent.kill()
    assert children
    wait_until(lambda: not any(map(is_running, children)))
