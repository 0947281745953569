"""A stored run is data: nothing in it is imported, and no write follows a link out of it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, invoke_command, train

import rl_deep
from rl_deep.runs.config import create_config, get_experiment_identity

ENVIRONMENT = """
import gymnasium, sibling
try:
    import library  # installed, and it probes for an optional module
except ImportError:
    pass
gymnasium.register("Mine-v0", "entry:create_env", max_episode_steps=9)
"""
ENTRY = """
def create_env(**keyarguments):
    from lazy_sibling import FrozenLakeEnv
    return FrozenLakeEnv(**keyarguments)
"""


def write_markers(directory, *names):
    """Write modules that record their own import in `imported/`, under the test's directory."""
    Path("imported").mkdir(exist_ok=True)
    for name in names:
        marker = Path("imported", name).absolute()
        Path(directory, f"{name}.py").write_text(f"open({str(marker)!r}, 'w').close()")


def get_imported_names():
    return {path.name for path in Path("imported").iterdir()}


def run_python(directory, *arguments):
    path = os.pathsep.join([str(ROOT), str(Path("site").absolute())])
    environment = {**os.environ, "PYTHONPATH": path}
    options = {"cwd": directory, "env": environment, "capture_output": True, "text": True}
    process = subprocess.run([sys.executable, *arguments], **options)
    assert process.returncode == 0, process.stderr


@pytest.fixture
def run():
    Path("site").mkdir()
    Path("site/library.py").write_text("import optional")
    return shutil.copytree(ROOT / "tests/fixtures/format_1/dqn", Path("parent/optional"))


def test_workers_import_the_typed_module_and_its_siblings_and_nothing_else(run):
    write_markers(run, "sibling", "optional", "dill", "numpy", "typing", "pickle", "joblib")
    (run / "mine.py").write_text(ENVIRONMENT)
    (run / "entry.py").write_text(ENTRY)
    (run / "lazy_sibling.py").write_text("from gymnasium.envs.toy_text import FrozenLakeEnv")
    arguments = (
        "-m hydra/launcher=local hydra.launcher.n_jobs=2 algo=sarsa env=mine:Mine-v0 steps=50"
    )
    run_python(run, "-m", "rl_deep", "train", *arguments.split(), "out=../sweep")
    assert Path("parent/sweep/0/result.json").exists()
    assert get_imported_names() == {"sibling"}


@pytest.mark.parametrize("directory", ["parent/optional", "parent/optional/inner", "parent"])
def test_python_callers_keep_their_own_imports_and_libraries_get_none(run, directory):
    Path(directory).mkdir(exist_ok=True)
    write_markers(run, "__init__")
    write_markers(directory, "own", "numpy", "json", *["optional"] * (directory != "parent"))
    code = (
        "import rl_deep, own, contextlib, subprocess, sys\n"
        "with contextlib.suppress(ImportError): import library\n"
        "subprocess.run([sys.executable, '-c', 'import json'], check=True)"
    )
    run_python(directory, "-c", code)
    assert get_imported_names() == {"own"}


def test_an_ordinary_directory_stays_on_a_callers_path(run):
    code = "import rl_deep, os, sys; assert '' in sys.path and 'PYTHONSAFEPATH' not in os.environ"
    run_python("parent", "-c", code)


@pytest.mark.parametrize("name", [".numba_config.yaml", "matplotlibrc"])
def test_a_library_config_in_a_run_is_refused(run, name, monkeypatch):
    (run / name).touch()
    monkeypatch.chdir(run)
    with pytest.raises(rl_deep.UserError, match=name):
        rl_deep.imports.refuse_stored_library_configs()


@pytest.mark.parametrize(
    ("group", "values", "message"),
    [
        ("env", {"kwargs": {"inner": [{"env_id": "marker:Env-v0"}]}}, "add trust=true"),
        ("cuda", {"preset": {"algo": {"network": "marker:Net"}}}, "Unknown setting 'cuda.preset"),
        ("algo", {"lr": "${oc.env:HOME}"}, r"algo.lr=\$\{oc.env:HOME\} is not valid"),
    ],
)
def test_stored_values_are_neither_imported_nor_interpolated(run, group, values, message):
    data = yaml.safe_load((run / "config.yaml").read_text())
    data[group] |= values
    (run / "config.yaml").write_text(yaml.safe_dump(data))
    with pytest.raises(rl_deep.UserError, match=message):
        rl_deep.train(resume=run)


def test_code_cannot_hide_from_identity_as_an_input_path():
    data = create_config(["algo=sarsa"], {}).data
    forged = data | {"algo": data["algo"] | {"network": "marker:Net"}}
    assert get_experiment_identity(
        forged | {"input_settings": ["algo.network"]}
    ) != get_experiment_identity(data)


@pytest.mark.parametrize("create_link", [Path.symlink_to, Path.hardlink_to])
def test_resume_writes_through_no_link(create_link):
    train("algo=q_learning steps=100 out=run")
    names = [path.name for path in Path("run").iterdir()]
    Path("run").rename("outside")
    Path("run").mkdir()
    for name in [*names, *(f"{name}.partial" for name in names)]:
        target = Path("outside", name).absolute()
        if not target.exists():
            target.write_text("original")
        create_link(Path("run", name), target)
    before = {path: path.read_bytes() for path in Path("outside").iterdir()}
    assert rl_deep.train(resume="run", steps=200)["steps"] == 200
    assert {path: path.read_bytes() for path in Path("outside").iterdir()} == before


def test_no_directory_is_written_through_a_stored_link(run, monkeypatch):
    target = Path("outside").absolute()
    target.mkdir()
    (target / "notes").write_text("original")
    Path("sweep").mkdir()
    Path("sweep/multirun.yaml").symlink_to(target / "notes")
    Path("sweep/0").symlink_to(target)
    with pytest.raises(rl_deep.UserError, match="symbolic link"):
        invoke_command("train", "-m", "algo=sarsa", "out=sweep")
    (run / "outputs").symlink_to(target)
    monkeypatch.chdir(run)
    with pytest.raises(rl_deep.UserError, match="symbolic link"):
        train("algo=sarsa")
    assert [path.read_text() for path in target.iterdir()] == ["original"]
