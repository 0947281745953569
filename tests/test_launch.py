"""Hydra's flags, sweeps, and how a command reports a failure."""

import errno
import os
import subprocess
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import hydra
import pytest
import torch
from helpers import ROOT, invoke_command, train
from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobRuntime
from hydra.version import VersionBase
from matplotlib.figure import Figure
from probes import Counter

import rl_deep
from rl_deep import RunFailed, UserError
from rl_deep.runs import overrides, storage
from rl_deep.runs.config import create_config, get_experiment_identity

STORED_RUN = ROOT / "tests/fixtures/format_1/dqn"


@pytest.fixture(autouse=True)
def restore_search_path(monkeypatch):
    monkeypatch.setattr(overrides, "_config_directories", [*overrides._config_directories])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--config-dir", STORED_RUN, "--config-name", "config"], "resume=RUN"),
        (["--config-path", STORED_RUN], "--config-dir"),
        ([f"--experimental-rerun={STORED_RUN}"], "resume=RUN"),
        (["-cd", "custom", "-cn", "config"], "hides the one"),
        (["-cd=custom", "-cn=partial"], r"defaults: \[config, _self_\]"),
        (["-cn", "solve"], "lacks the setting"),
        (["--steps=5"], "KEY=VALUE"),
        (["hydra.run.dir=x"], "out=DIR"),
        (["-m", "out=a,b"], "cannot be swept"),
        (["-m", "algo.typo=1,2"], "Unknown setting"),
        (["-m", "algo.typo=1,2", "out=sweep"], "Unknown setting"),
    ],
)
def test_a_refused_command_leaves_no_directory(arguments, message):
    Path("custom").mkdir()
    for name in ("config", "partial"):
        Path(f"custom/{name}.yaml").write_text("seed: 3")
    with pytest.raises(UserError, match=message):
        invoke_command("train", *map(str, arguments))
    assert [path.name for path in Path().iterdir()] == ["custom"]


def test_a_users_config_and_multirun_mode_act():
    Path("custom/algo").mkdir(parents=True)
    Path("custom/algo/own.yaml").write_text("# @package _global_\ndefaults: [sarsa]\nsteps: 70")
    Path("custom/experiment.yaml").write_text("defaults: [config, _self_]\nseed: 7")
    arguments = (
        "--config-dir=custom --config-name=experiment algo=own hydra.mode=MULTIRUN out=sweep"
    )
    invoke_command("train", *arguments.split(), "algo.lr=0.1,0.2")
    result = storage.read_file(Path("sweep/1/result.json"))
    assert (result["seed"], result["steps"]) == (7, 70)


@pytest.mark.parametrize("flags", ["--help", "--cfg job", "--cfg=job --resolve"])
def test_inspection_prints_the_settings_and_writes_nothing(flags, capsys):
    with pytest.raises(SystemExit) if flags == "--help" else nullcontext():
        invoke_command("train", *flags.split(), "seed=41")
    assert "seed: 41" in capsys.readouterr().out
    assert not list(Path().iterdir())


def test_other_commands_sweep_their_own_and_passed_on_settings(monkeypatch):
    jobs = []

    def record_job(config, passed_on):
        jobs.append((os.path.relpath(config.out), config.run, *passed_on))

    monkeypatch.setattr("rl_deep.cli.evaluate.run_evaluation", record_job)
    invoke_command("evaluate", "-m", "run=a,b", "env.slip=0,0.5", "out=sweep")
    assert jobs == [
        ("sweep/0", "a", "env.slip=0"),
        ("sweep/1", "a", "env.slip=0.5"),
        ("sweep/2", "b", "env.slip=0"),
        ("sweep/3", "b", "env.slip=0.5"),
    ]


def test_a_calling_hydra_program_keeps_its_state(monkeypatch):
    store = ConfigStore.instance()
    monkeypatch.setattr(store, "repo", {k: v for k, v in store.repo.items() if k != "env"})
    store.store("callers", {"value": 1}, group="env")
    with hydra.initialize(job_name="caller"):
        monkeypatch.setattr(VersionBase.instance(), "version_base", "1.3")
        assert create_config(["env=CartPole-v1"], {}).preset_name == "dqn_CartPole-v1"
        assert (hydra.version.getbase(), JobRuntime().get("name")) == ("1.3", "caller")
        assert store.list("env") == ["callers.yaml"]
        assert hydra.compose(overrides=["+env=callers"]) == {"env": {"value": 1}}


@pytest.mark.parametrize(
    ("error", "message"),
    [(OSError(errno.ENOSPC, "No space left"), "No space left"), (MemoryError(), "Out of memory")],
)
def test_exhausted_resources_get_a_message(error, message, monkeypatch):
    def raise_error(*_, **__):
        raise error

    monkeypatch.setattr(Figure, "savefig", raise_error)
    with pytest.raises(RunFailed, match=message):
        invoke_command("solve")


def test_the_users_own_errors_propagate():
    def open_weights(*_):
        Path("weights.bin").read_bytes()

    with pytest.raises(FileNotFoundError, match=r"weights\.bin"):
        train("algo=dqn", **{"algo.network": open_weights})
    train("algo=dqn steps=5 out=run", env=Counter, **{"algo.network": torch.nn.Linear})
    with pytest.raises(FileNotFoundError, match=r"weights\.bin"):
        rl_deep.train(resume="run", env=open_weights, trust=True)
    with pytest.raises(FileNotFoundError, match=r"weights\.bin"):
        rl_deep.load("run", network=open_weights)
    Path("broken_module.py").write_text("import missing_dependency")
    with pytest.raises(ModuleNotFoundError, match="missing_dependency"):
        train("algo.network=broken_module:Net")


@pytest.mark.parametrize(
    ("settings", "hint"),
    [
        ({"tensorboard_log": "logs"}, "--help"),
        ({"algo.momentum": 1}, "--help"),
        ({"env": "Unregistered-Maze-v0"}, "env=PACKAGE:Unregistered-Maze-v0"),
        ({"env": Counter()}, "env=lambda"),
        ({"algo.learning_rate": 1}, "Did you mean 'algo.lr'"),
    ],
)
def test_a_hint_helps_or_is_absent(settings, hint):
    with pytest.raises(UserError, match=hint) as error:
        rl_deep.train(**settings)
    assert ("Did you mean" in str(error.value)) == ("Did you mean" in hint)


FACTORIES = """
from functools import partial
import numpy as np
from rl_deep.runs.fingerprint import compute_fingerprint

class Options:
    def __init__(self, size): self.size, self.tags = size, {"a", "b", "c"}
    def create(self): return self.size

def create_closure(value): return lambda: value

factories = [lambda: dict(size=1), lambda: dict(size=2), lambda: list(size=1)]
for size in (1, 2):
    factories += map(create_closure, (size, np.full(2000, size), Options(size)))
    factories += [partial(dict, size=size), lambda size=size: size, Options(size).create]
fingerprints = [compute_fingerprint(factory) for factory in factories]
for size in (1, 2):
    fingerprints.append(compute_fingerprint(lambda: size))
"""


def test_fingerprints_differ_between_factories_and_agree_between_processes():
    namespace = {"__name__": "__main__"}
    exec(FACTORIES, namespace)
    fingerprints = namespace["fingerprints"]
    assert len(set(fingerprints)) == len(fingerprints) == 17
    code = f"{FACTORIES}\nprint(fingerprints)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{fingerprints}\n"


def test_identity_follows_the_factory_and_the_contents_of_input_files():
    def get_identity(**settings):
        return get_experiment_identity(create_config(["algo=ppo"], settings).data)

    assert get_identity(env=lambda: Counter()) == get_identity(env=lambda: Counter())
    assert get_identity(env=lambda: Counter()) != get_identity(env=lambda: partial(Counter)())
    for name, speed in (("a", 8), ("b", 8), ("c", 7)):
        Path(f"{name}.csv").write_text(f"time_s,speed_mps\n0,5\n9,{speed}")
    a, b, c = (get_identity(**{"env.leader": f"{name}.csv"}) for name in "abc")
    assert a == b != c
