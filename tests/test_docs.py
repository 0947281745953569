"""The commands and code in the docs run as written, and their links have targets."""

import re
import shlex
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from helpers import ROOT

from rl_deep import api
from rl_deep.runs import storage
from rl_deep.runs.overrides import compose_config, list_choices


def read_page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def find_code_blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", read_page(name), re.DOTALL)


def read_result(name):
    return storage.read_file(Path("outputs", name, storage.RESULT))


@pytest.fixture
def examples():
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)


@pytest.mark.usefixtures("examples")
def test_the_commands():
    """In one new process, since the examples register environments and config directories."""
    lines = "".join(find_code_blocks("your-own.md", "sh")).splitlines()
    commands = list(map(shlex.split, lines))
    code = f"import sys, rl_deep.cli\nfor sys.argv in {commands}: rl_deep.cli.main()"
    subprocess.run([sys.executable, "-P", "-c", code], check=True)
    for name in ("room", "compiled"):
        assert read_result(name)["return_mean"] > -40  # −200 with random actions
    for name in ("mine", "conservative"):
        assert read_result(name)["regret"] == 0
    assert read_result("td3")["return_mean"] > -180
    assert list(Path("outputs").glob("*/policy.onnx"))


@pytest.mark.usefixtures("examples")
def test_the_notebook(monkeypatch):
    monkeypatch.syspath_prepend(".")
    (code,) = find_code_blocks("your-own.md", "python")
    namespace = {}
    exec(code, namespace)
    assert namespace["result"]["return_mean"] > -40


def test_the_counterparts_of_stable_baselines3s_calls(monkeypatch):
    monkeypatch.setattr(api, "train", partial(api.train, "eval.episodes=1", "device=cpu"))
    namespace = {}
    for block in find_code_blocks("stable-baselines3.md", "python"):
        _, code = block.split("# rl_deep\n")
        exec(code, namespace)
    assert storage.read_file(Path("first", storage.RESULT))["steps"] >= 4000
    assert namespace["action"] in (0, 4)


def test_the_counterparts_of_stable_baselines3s_settings_exist():
    known = {key for name in list_choices("algo") for key in compose_config([f"algo={name}"]).algo}
    assert set(re.findall(r"`algo\.(\w+)", read_page("stable-baselines3.md"))) <= known


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda path: path.name
)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
