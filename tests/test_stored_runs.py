"""Runs that earlier releases stored still evaluate, export, compare and resume."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from helpers import ROOT, flatten_state, invoke_command

import rl_deep
from rl_deep.runs import storage
from rl_deep.runs.migrations import FORMAT

STORED_RUNS = sorted((ROOT / "tests/fixtures").glob("format_*/*/"))


@pytest.fixture(params=STORED_RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")
def run(request):
    return shutil.copytree(request.param, Path("run"))


def get_input_overrides(run):
    """The run that trained on a recorded drive needs the file's current path."""
    has_drive = storage.read_file(run / "config.yaml")["env"].get("leader")
    return [f"env.leader={ROOT / 'tests/fixtures/format_1/drive.csv'}"] if has_drive else []


@pytest.mark.parametrize(
    "path", sorted((ROOT / "tests/fixtures").glob("*/*/actions.json")), ids=lambda p: p.parent.name
)
def test_the_policy_returns_the_recorded_actions(path):
    policy = rl_deep.load(path.parent)
    policy.rng = np.random.default_rng(0)  # for a policy that was delivered sampled
    for observation, recorded in json.loads(path.read_text()):
        # Traffic's recorded gaps are all under 3.5 m, where today's guard brakes fully.
        expected = -6 if policy.actions.guard else recorded
        np.testing.assert_allclose(policy(observation), expected, rtol=1e-4, atol=1e-5)


def test_evaluation_reproduces_the_stored_score(run):
    stored = storage.read_file(run / "result.json")
    is_traffic = stored["env"] == "traffic"
    overrides = ["against=[idm]", *get_input_overrides(run)] if is_traffic else ["animate=false"]
    invoke_command("evaluate", "run=run", "out=again", *overrides)
    result = storage.read_file(Path("again/result.json"))
    if is_traffic:  # its car and score have changed. test_controller.py checks its observations
        assert result["min_gap_m"] > 2
        assert result["last_gap_m"] < 200
    else:
        assert result["return_mean"] == pytest.approx(stored["return_mean"], rel=1e-4)


def test_the_run_is_compared_and_resumed(run):
    stored = storage.read_file(run / "result.json")
    invoke_command("compare", "runs=run", "out=report")
    assert stored["algo"] in Path("report/summary.csv").read_text()
    result = rl_deep.train(*get_input_overrides(run), resume=run, steps=2 * stored["steps"])
    assert result["steps"] == 2 * stored["steps"]


@pytest.mark.parametrize("name", ["dqn", "sac"])
def test_the_run_is_exported(name):
    onnxruntime = pytest.importorskip("onnxruntime")
    run = ROOT / "tests/fixtures/format_1" / name
    invoke_command("export", f"run={run}", "out=exported")
    policy = rl_deep.load(run)
    observations = np.linspace(0.1, 1, policy.observations.size, dtype=np.float32)[None]
    session = onnxruntime.InferenceSession("exported/policy.onnx")
    (actions,) = session.run(None, {"observation": observations})
    np.testing.assert_allclose(actions[0], policy(observations[0]), atol=1e-5)


def list_stored_keys(run):
    """Return the path of every key in the run's files, as they are on disk."""
    contents = {name: torch.load(run / name) for name in ("policy.pt", "checkpoint.pt")}
    contents["config.yaml"] = yaml.safe_load((run / "config.yaml").read_text(encoding="utf-8"))
    contents["result.json"] = json.loads((run / "result.json").read_text())
    return {path for path, _ in flatten_state(contents)}


@pytest.mark.parametrize(
    "path", sorted((ROOT / f"tests/fixtures/format_{FORMAT}").iterdir()), ids=lambda p: p.name
)
def test_a_run_stores_the_keys_of_the_newest_format(path):
    """If this fails, add a migration, and fixtures of the new format."""
    run = shutil.copytree(path, Path("run"))
    rl_deep.train(resume=run, steps=storage.read_file(run / "result.json")["steps"] + 1)
    assert list_stored_keys(run) == list_stored_keys(path)
