"""What a task's `Presentation` supplies to train, evaluate and compare."""

import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, create_test_task, invoke_command, train

import rl_deep
from rl_deep import UserError
from rl_deep.reports.episode import draw_episode

MAZE = "algo=q_learning env.type=maze:Maze"
UNTRAINED = "steps=1 algo.lr=1e-300 algo.initial_value=1"  # every action ties, so it moves up


@pytest.fixture(autouse=True)
def add_examples_to_path(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")


def test_a_users_task_adds_a_summary_line_and_an_evaluation_setting(capsys):
    train(f"{MAZE} {UNTRAINED} quiet=false out=run")
    assert "It moves up in 100% of the states." in capsys.readouterr().out
    invoke_command("evaluate", "run=run", "trust=true", "save_actions=true", "out=scores")
    assert "It moves up in 100% of the states." in capsys.readouterr().out
    assert np.loadtxt("scores/actions.csv").tolist() == [0] * 16
    for override, message in [
        ("save_action=true", "Did you mean 'save_actions'"),
        ("save_actions=2", "save_actions=2 is not valid"),
        ("drives=2", "Unknown setting 'drives'"),
    ]:
        with pytest.raises(UserError, match=message):
            invoke_command("evaluate", "run=run", "trust=true", override)


def test_a_users_task_adds_a_comparison_metric():
    train(f"{MAZE} {UNTRAINED} out=runs/untrained")
    expected = train(f"{MAZE} eval.every=null out=runs/trained")["last_upward_fraction"]
    with pytest.raises(UserError, match=r"env.type=maze:Maze.*trust=true"):
        invoke_command("compare", "runs=runs", "metric=upward")
    invoke_command("compare", "runs=runs", "metric=upward", "trust=true", "out=report")
    with Path("report/summary.csv").open(encoding="utf-8") as file:
        trained, untrained = csv.DictReader(file)
    assert (float(trained["iqm"]), float(untrained["iqm"])) == (expected, 1)
    assert float(trained["threshold"]) == pytest.approx(1.05 * expected, rel=0.01)
    assert (trained["seeds_reaching"], untrained["seeds_reaching"]) == ("1", "0")
    assert float(trained["steps_to_threshold"]) == float(trained["steps"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("controller=idn", "not a controller of env=traffic. Did you mean 'idm'"),
        ("controller=idm env=cartpole", "not a controller of env=cartpole"),
        ("rn=outputs", "Did you mean 'run'"),
        ("", "Give either run=RUN or controller=NAME"),
    ],
)
def test_evaluate_refuses_invalid_settings_before_it_writes(arguments, message):
    with pytest.raises(UserError, match=message):
        invoke_command("evaluate", *arguments.split())
    assert not list(Path().iterdir())


def test_the_printed_policy_marks_an_obstacle(capsys):
    train(f"algo=q_learning env.map=[SFFFG] env.obstacles=1 {UNTRAINED} quiet=false")
    assert "O obstacle at the start)\n  ↑ O ↑ ↑ G\n" in capsys.readouterr().out


def test_the_episode_plot_shows_one_whole_episode():
    directory = train("algo=q_learning env.map=[SFFG]")["out"]
    figure = draw_episode(create_test_task("env.map=[SFFG] algo=sarsa"), rl_deep.load(directory), 0)
    observations, actions, returns = (ax.lines[0].get_ydata().tolist() for ax in figure.axes)
    assert (observations, actions) == ([0, 1, 2], [3, 3, 3])
    assert returns == pytest.approx([-0.1, -0.2, 9.8])


def test_training_and_its_summary_import_no_plotting_library():
    modules = [
        ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for path in ROOT.glob("rl_deep/*/*_presentation.py")
    ]
    assert modules
    program = f"import sys, rl_deep.cli.train, {', '.join(modules)}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "matplotlib" not in imported
