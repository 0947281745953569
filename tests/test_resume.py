"""Interrupting, failing and resuming."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from helpers import (
    ROOT,
    assert_states_equal,
    invoke_command,
    load_last_policy,
    read_curve,
    run_script,
    train,
)
from probes import Counter, Echo
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

import rl_deep
from rl_deep.runs import storage
from rl_deep.runs.training import Trainer

RUNS = [
    "algo=q_learning env.slip=0.2",
    "algo=sarsa env=cartpole steps=3000",
    "algo=dqn steps=3000 algo.buffer_size=500",
    "algo=dqn steps=300 algo.learning_starts=100 engine=torch_only",
    "algo=ppo env=pendulum steps=20000",
    "algo=ppo env=gridworld steps=3000 engine=torch",
    "algo=reinforce steps=12000",
    "algo=sac steps=1000",
    "algo=ppo env=traffic env.leaders=2 steps=2000 algo.num_envs=2 algo.reference=idm",
    "algo=ppo env=lane steps=2000 algo.num_envs=2",
    "algo=dqn env=gridworld_pixels steps=80 algo.learning_starts=20 env.max_steps=5 threads=1",
]


class Crash(BaseException):
    pass


def create_crashed_run(monkeypatch, overrides, **settings):
    """Return a run that saved at 40% and stopped at 70%, as if by SIGKILL."""
    advance, saved = Trainer.advance, []

    def advance_or_crash(self, until):
        if self.agent.progress >= 0.4 and not saved:
            saved.append(self.save_checkpoint())
        if self.agent.progress >= 0.7:
            raise Crash
        return advance(self, until)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "advance", advance_or_crash)
        with pytest.raises(Crash):
            train(f"{overrides} out=crashed eval.every=null", **settings)
    return "crashed"


def read_agent_state(directory):
    return storage.read_file(Path(directory, "checkpoint.pt"))["agent"]


@pytest.mark.parametrize("overrides", RUNS)
def test_a_resumed_run_ends_bit_for_bit_as_an_uninterrupted_one(overrides, monkeypatch):
    uninterrupted = train(f"{overrides} eval.every=null")
    resumed = rl_deep.train(resume=create_crashed_run(monkeypatch, overrides))
    assert_states_equal(read_agent_state(resumed["out"]), read_agent_state(uninterrupted["out"]))
    assert_states_equal(*(rl_deep.load(run["out"]).to_data() for run in (resumed, uninterrupted)))
    for metric in ("train/return", "eval/return"):
        assert read_curve(resumed, metric) == read_curve(uninterrupted, metric)
    (events,) = Path(resumed["out"]).glob("events.*")
    steps = [event.step for event in EventFileLoader(str(events)).Load()]
    assert steps == sorted(steps)
    assert set(read_curve(uninterrupted, "train/return")) <= set(steps)


def test_a_run_resumes_on_the_other_engine(monkeypatch):
    overrides = "algo=dqn steps=400 algo.learning_starts=100 algo.activation=tanh"
    uninterrupted = train(overrides)
    resumed = rl_deep.train(
        resume=create_crashed_run(monkeypatch, f"{overrides} engine=torch_only"), engine="compiled"
    )
    np.testing.assert_allclose(
        *(
            read_agent_state(run["out"])["networks"]["q"]["parameters"]
            for run in (resumed, uninterrupted)
        ),
        atol=1e-4,
    )


def test_a_reference_is_kept_with_the_run(monkeypatch):
    train("algo=ppo env=cartpole steps=3000 out=reference")
    overrides = "algo=ppo env=cartpole steps=10000 algo.reference=reference"
    uninterrupted, directory = train(overrides), create_crashed_run(monkeypatch, overrides)
    shutil.rmtree("reference")
    assert_states_equal(
        load_last_policy(rl_deep.train(resume=directory)["out"]),
        load_last_policy(uninterrupted["out"]),
    )


def test_gymnasium_restarts_its_episodes_and_the_run_says_so(monkeypatch, capsys):
    directory = create_crashed_run(monkeypatch, "algo=q_learning steps=1000", env=Counter)
    with pytest.raises(rl_deep.UserError, match="env=make_env"):
        rl_deep.train(resume=directory)
    assert rl_deep.train(resume=directory, env=Counter, quiet=False)["steps"] == 1000
    assert "episodes restart" in capsys.readouterr().out


def test_a_finished_run_can_be_extended_but_not_changed():
    first = train("algo=dqn steps=1200 out=run")
    assert rl_deep.train(resume="run") == first
    with pytest.raises(rl_deep.UserError, match=r"algo\.lr cannot change"):
        invoke_command("train", "resume=run", "algo.lr=1")
    invoke_command("train", "resume=run", "steps=2e3")
    assert (
        storage.read_file(Path("run/result.json"))["steps"]
        == read_agent_state("run")["replay"]["size"]
        == 2000
    )


@pytest.mark.skipif(os.name == "nt", reason="POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_signal_leaves_a_run_that_resumes_exactly(name):
    overrides = [
        "algo=dqn",
        "steps=12000",
        "eval.episodes=2",
        "device=cpu",
        "checkpoint.every=1000",
    ]
    arguments = [sys.executable, ROOT / "scripts/train.py", *overrides, "out=run"]

    def enable_sigint():  # a shell's background jobs ignore it
        signal.signal(signal.SIGINT, signal.default_int_handler)

    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, text=True, preexec_fn=enable_sigint
    ) as process:
        while not Path("run/checkpoint.pt").exists() and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(getattr(signal, name))
        output = process.communicate()[0]
    assert process.returncode != 0
    if name != "SIGKILL":
        assert f"saved at step {read_agent_state('run')['steps']:,}" in output
        assert "train resume=run" in output
    rl_deep.train(resume="run", quiet=True)
    assert_states_equal(
        read_agent_state("run"), read_agent_state(rl_deep.train(*overrides, quiet=True)["out"])
    )


def test_two_processes_cannot_write_one_run():
    train("algo=q_learning out=run")
    with (
        storage.lock_directory(Path("run")),
        pytest.raises(rl_deep.UserError, match="Another process"),
    ):
        rl_deep.train(resume="run", steps=10**5)


def test_a_full_disk_leaves_the_last_good_checkpoint(monkeypatch):
    train("algo=q_learning steps=100 out=run")
    before = Path("run/checkpoint.pt").read_bytes()

    def write_to_full_disk(_, file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(torch, "save", write_to_full_disk)
    with pytest.raises(rl_deep.RunFailed, match="No space left"):
        rl_deep.train(resume="run", steps=200)
    assert Path("run/checkpoint.pt").read_bytes() == before
    assert not list(Path("run").glob("*.partial"))


class FaultyEnv(Counter):
    def __init__(self, fault):
        super().__init__()
        self.fault, self.steps = fault, 0

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.steps += 1
        return (*self.fault(obs, reward), *rest) if self.steps == 250 else (obs, reward, *rest)


@pytest.mark.parametrize(
    "learner", ["algo=q_learning", "algo=ppo algo.num_envs=1 algo.rollout_steps=20"]
)
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda obs, reward: (obs * np.nan, reward), "returned an observation that is NaN"),
        (lambda obs, reward: (obs, np.inf), "returned a reward that is NaN or infinite"),
        (lambda obs, reward: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_failing_environment_is_named_with_its_step_and_the_run_is_saved(learner, fault, message):
    pattern = f"The environment {message}.* at step 250.*resume=run"
    with pytest.raises(rl_deep.RunFailed, match=pattern):
        train(f"{learner} steps=1000 out=run", env=lambda: FaultyEnv(fault))
    assert read_agent_state("run")["steps"] == 240  # the last log point


def test_a_diverging_loss_stops_the_run_and_keeps_the_checkpoint():
    with pytest.raises(
        rl_deep.RunFailed, match=r"loss became NaN or infinite between steps 1?,?\d+"
    ):
        train("algo=dqn steps=3000 algo.lr=1e30 checkpoint.every=500 out=run")
    assert read_agent_state("run")["networks"]["q"]["parameters"].isfinite().all()


@pytest.mark.parametrize(
    ("group", "key", "value"),
    [
        ("algo", "type", "marker:Agent"),
        ("env", "type", "marker:Task"),
        ("env", "id", "marker:Env-v0"),
        ("algo", "network", "marker:Net"),
        ("shaping", "potential", "marker:phi"),
    ],
)
def test_a_strangers_config_imports_nothing(group, key, value, monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("marker.py").write_text("open('executed', 'w')")
    train("algo=dqn env=FrozenLake-v1 steps=10 out=run")
    data = yaml.safe_load(Path("run/config.yaml").read_text())
    data[group][key] = value
    Path("run/config.yaml").write_text(yaml.safe_dump(data))
    with pytest.raises(rl_deep.UserError, match="add trust=true"):
        rl_deep.train(resume="run", steps=20)
    invoke_command("compare", "runs=run")
    rl_deep.load("run")
    assert not Path("executed").exists()


class MaliciousPickle:
    def __reduce__(self):
        return open, ("executed", "w")


def modify_checkpoint(path, change):
    contents = torch.load(path)
    change(contents)
    torch.save(contents, path)


def flip_bit(path):
    raw = bytearray(path.read_bytes())
    raw[len(raw) // 2] ^= 1
    path.write_bytes(raw)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda path: modify_checkpoint(path, lambda c: c.update(policy=MaliciousPickle())),
            "is damaged",
        ),
        (lambda path: modify_checkpoint(path, lambda c: c.update(format=99)), "format 99.*Upgrade"),
        (
            lambda path: modify_checkpoint(
                path, lambda c: c["agent"]["replay"]["write_index"].add_(10**9)
            ),
            "range",
        ),
        (lambda path: path.write_bytes(path.read_bytes()[:999]), "is damaged"),
        (flip_bit, "checksum"),
    ],
)
def test_a_damaged_or_newer_checkpoint_gets_a_message(damage, message):
    train("algo=dqn steps=10 algo.hidden=[256,256] out=run")
    damage(Path("run/checkpoint.pt"))
    with pytest.raises(rl_deep.UserError, match=message):
        rl_deep.train(resume="run", steps=20)
    assert not Path("executed").exists()
    assert Path("run/result.json").exists()


@pytest.mark.parametrize("launcher", ["local", "submitit_local"])
def test_a_failed_job_does_not_stop_a_sweep(launcher):
    arguments = (
        f"-m hydra/launcher={launcher} algo=q_learning env=FrozenLake-v1 steps=500 out=sweep"
    )
    process = run_script("train", *arguments.split(), "algo.lr=-1,0.15")
    assert process.returncode != 0
    assert "algo.lr=-1 is not valid" in process.stderr
    expected = train("algo=q_learning env=FrozenLake-v1 steps=500")
    assert_states_equal(load_last_policy("sweep/1"), load_last_policy(expected["out"]))


def test_a_restarted_sweep_continues_its_jobs(monkeypatch):
    arguments = "train", "-m", "algo=q_learning", "seed=0,1", "out=sweep", "checkpoint.every=1000"
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "finish", lambda self: Echo.no_such_thing)
        with pytest.raises(AttributeError):
            invoke_command(*arguments)
    monkeypatch.setattr(Trainer, "advance", None)  # nothing is learned twice
    invoke_command(*arguments)
    assert storage.read_file(Path("sweep/1/result.json"))["episodes"] == 800


def test_compare_uses_hydras_launchers():
    process = run_script("compare", "algos=[sarsa]", "seeds=2", "hydra/launcher=local", "out=both")
    assert process.returncode == 0, process.stderr
    assert len(list(Path("both").glob("runs/*/seed*/result.json"))) == 2


def test_a_run_without_its_checkpoint_is_not_modified():
    train("algo=q_learning out=run")
    Path("run/checkpoint.pt").unlink()
    with pytest.raises(rl_deep.UserError, match="has no checkpoint"):
        rl_deep.train(resume="run", steps=50)
    assert Path("run/result.json").exists()


def test_traces_may_move_but_not_change():
    Path("a, b.csv").write_text("time_s,speed_mps\n0,5\n9,8")
    invoke_command("train", "algo=ppo", "env.leader=a, b.csv", "steps=1", "out=run")
    Path("a, b.csv").rename("moved.csv")
    with pytest.raises(rl_deep.UserError, match=r"env\.leader_braking cannot change"):
        rl_deep.train("env.leader_braking=0.5", resume="run")
    assert rl_deep.train("env.leader=moved.csv", resume="run", steps=20_000)["steps"] > 20_000
    Path("moved.csv").write_text("time_s,speed_mps\n0,5\n9,7")
    with pytest.raises(rl_deep.UserError, match="are not those"):
        rl_deep.train(resume="run", steps=40_000)


def test_a_worker_that_dies_fails_only_its_own_run():
    Path("fatal.py").write_text("import os\ndef potential(state):\n    os._exit(1)")
    fatal = "algo=sarsa shaping.kind=potential shaping.potential=fatal:potential"
    learners = f"+learners.fatal='{fatal}'", "+learners.normal='algo=sarsa'"
    process = run_script(
        "compare", *learners, "env=FrozenLake-v1", "steps=99", "seeds=1", "jobs=1", "out=both"
    )
    assert "These runs failed" in process.stderr
    assert "normal" in Path("both/summary.csv").read_text()


def test_the_best_policy_is_scored_again_when_evaluation_changes():
    first = train("algo=q_learning env.slip=0.2 steps=1000 eval.every=100 eval.episodes=1 out=run")
    later = rl_deep.train(
        "steps=2e5", eval={"every": 20_000, "quick_episodes": 100, "episodes": 100}, resume="run"
    )
    assert later["best_step"] > first["steps"]
