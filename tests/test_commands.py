"""solve.py and compare.py, as users run them."""

import csv
import json
import re
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import invoke_command, run_script, train

from rl_deep import RunFailed, UserError
from rl_deep.reports.comparison import Comparison, Run
from rl_deep.reports.grouping import find_runs, group_runs
from rl_deep.reports.metrics import TRAIN_RETURN
from rl_deep.reports.summary import format_csv
from rl_deep.runs import many, storage
from rl_deep.runs.log import Point
from rl_deep.settings import CONF, flatten_mapping


def read_summary(directory):
    with Path(directory, "summary.csv").open(encoding="utf-8") as file:
        return {row["learner"]: row for row in csv.DictReader(file)}


def compute_shortest_path_value(move_count):
    """Gridworld's default rewards and gamma, on a path of over 20 moves."""
    gamma = 1 - 1 / move_count
    return np.dot([-0.1] * (move_count - 1) + [10], gamma ** np.arange(move_count))


@pytest.mark.parametrize(
    ("override", "expected_value", "state_count"),
    [
        ("env=cruise", 99.840083, 38076),
        ("env=Taxi-v4", 6.327464, 500),
        ("env.size=30", compute_shortest_path_value(2 * 29), 900),  # a monotone path is pit-free
    ],
)
def test_solve(override, expected_value, state_count):
    invoke_command("solve", override, "out=solved")
    result = json.loads(Path("solved/result.json").read_text())
    with np.load("solved/solution.npz") as solution:
        values, policy, q = solution["values"], solution["policy"], solution["q"]
    assert result["converged"]
    assert result["optimal_value"] == pytest.approx(expected_value, abs=1e-5)
    assert (result["states"], result["actions"]) == q.shape
    np.testing.assert_allclose(q.max(1), values, atol=1e-5)
    np.testing.assert_allclose(q[np.arange(state_count), policy], values, atol=1e-5)
    assert Path("solved/solution.png").read_bytes().startswith(b"\x89PNG")


def test_solve_reports_the_unshaped_value_of_a_shaped_optimum():
    invoke_command("solve", "shaping.kind=bonus", "shaping.weight=3", "out=solved")
    result = json.loads(Path("solved/result.json").read_text())
    assert result["true_optimal_value"] == pytest.approx(7.285371, abs=1e-5)
    assert result["true_policy_value"] == pytest.approx(-0.1 / (1 - 0.95))  # it never terminates


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ("env=cartpole", UserError, "cannot be solved exactly"),
        ("gamma=1", UserError, "gamma < 1"),
        ("method=value_iter", UserError, "Did you mean 'value_iteration'"),
        ("env.slip=0.2 max_iterations=1", RunFailed, "did not converge.*Raise max_iterations"),
        ("env.max_steps=5", UserError, "env.max_steps has no effect"),
    ],
)
def test_solve_refuses_invalid_settings(arguments, error, message):
    with pytest.raises(error, match=message):
        invoke_command("solve", *arguments.split())


def test_the_tolerance_that_solve_suggests_is_attained():
    arguments = "solve", "env.goal_reward=-1e6", "env.pit_reward=-1e6", "gamma=0.9999999"
    with pytest.raises(RunFailed, match="float64 rounding") as failure:
        invoke_command(*arguments)
    invoke_command(
        *arguments, re.search(r"Use (tolerance=\S+),", str(failure.value))[1], "out=solved"
    )
    assert storage.read_file(Path("solved/result.json"))["converged"]


def test_compare_trains_reports_and_reuses(monkeypatch, capsys):
    markup_label = "=1+1 <script>$x^$</script>"
    Path("mine/comparison").mkdir(parents=True)
    learners = {"table": "algo=q_learning", markup_label: "algo=sarsa steps=20"}
    Path("mine/comparison/pair.yaml").write_text(
        "# @package _global_\n" + json.dumps({"learners": learners})
    )
    shared = "out=both", "eval.episodes=2", "jobs=1"
    process = run_script("compare", "--config-dir", "mine", "comparison=pair", *shared, "seeds=5")
    assert process.returncode == 0, process.stderr
    assert "table finishes ahead of" in process.stdout
    rows = read_summary("both")
    assert list(rows) == ["table", f"'{markup_label}"]
    assert (rows["table"]["iqm"], rows["table"]["seeds_reaching"]) == ("0.0", "5")
    page = Path("both/report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert page.count('src="data:image/png') == page.count("src=") == 2

    monkeypatch.setattr(many, "run_in_workers", lambda run, items, *_: list(map(run, items)))
    invoke_command("compare", "+learners.table=algo=q_learning", *shared, "seeds=6")
    assert "1 runs to train, 5 reused" in capsys.readouterr().out
    assert read_summary("both")["table"]["seeds"] == "6"


def test_compare_reports_on_existing_runs_and_names_what_differs(capsys):
    for lr, seed in np.ndindex(2, 2):
        train(f"algo=q_learning algo.lr={0.5 + lr / 4} seed={seed} out=old/{lr}{seed}")
    train("algo=sarsa out=old/other")
    invoke_command("compare", "runs=old", "out=report")
    seeds = {label: row["seeds"] for label, row in read_summary("report").items()}
    assert "no winner" not in capsys.readouterr().out
    train("algo=sarsa env.goal_reward=20 out=old/other_reward")
    invoke_command("compare", "runs=old")
    assert "so there is no winner" in capsys.readouterr().out
    assert seeds == {"q_learning algo.lr=0.5": "2", "q_learning algo.lr=0.75": "2", "sarsa": "1"}


def test_runs_are_grouped_by_parsed_values_and_labeled_by_their_differences():
    train("algo=q_learning steps=1e3 seed=0 out=old/a")
    train("algo=q_learning steps=1000 seed=1 out=old/b")
    train("algo=q_learning env=cartpole steps=1000 out=old/c")
    groups = group_runs(find_runs(["old"])[0])[0]
    assert {label: len(runs) for label, runs in groups.items()} == {
        "q_learning gridworld": 2,
        "q_learning cartpole": 1,
    }


def test_training_returns_are_averaged_over_a_tenth_of_the_run():
    run = Run(Path(train("algo=q_learning")["out"]))
    run.curves["train/return"] = [Point(t, t, "", 100.0 * (t == 7)) for t in range(40)]
    assert run.compute_smoothed_curve(TRAIN_RETURN).values.max() == 100 / 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("algos=[dqm]", "Did you mean 'dqn'"),
        ("env=pendulum", "needs discrete actions"),
        ("seed=3", "Did you mean 'seeds'"),
        ("runs=nowhere", "no finished run"),
        ("comparison=clif", "Did you mean 'cliff'"),
        ("metric=regrets", "not a metric of env=gridworld. Did you mean 'regret'"),
        ("algos=[dqn,dqn]", "each algorithm once"),
        ("algos=[dqn] +learners.a=algo=sarsa", "algos has no effect"),
        ("algos=[dqn] runs=old", "algos has no effect"),
        ("seeds=3 runs=old", "seeds has no effect"),
        ("jobs=2 hydra/launcher=local", "jobs has no effect"),
        ("+learners.a=seed=3", "sets each run's 'seed'"),
        ("comparison=gamma gamma=0.8", "gamma has no effect on the learner"),
    ],
)
def test_compare_refuses_before_it_trains(arguments, message):
    with pytest.raises(UserError, match=message):
        invoke_command("compare", *arguments.split())
    assert not list(Path().iterdir())


@pytest.fixture
def create_comparison_plan(monkeypatch):
    def create_plan(*arguments):
        plans = []
        monkeypatch.setattr(
            "rl_deep.cli.compare.train_all", lambda _train, plan, *_: (plans.append(plan), [])
        )
        with pytest.raises(RunFailed):
            invoke_command("compare", *arguments)
        return plans[0]

    return create_plan


@pytest.mark.parametrize("name", [path.stem for path in (CONF / "comparison").iterdir()])
def test_each_built_in_arm_differs_from_an_earlier_one_in_one_setting(name, create_comparison_plan):
    plan = create_comparison_plan(f"comparison={name}")
    arms = [dict(flatten_mapping(runs[0].data)) for runs in plan.values()]
    assert len(arms) > 1
    assert all(arm.get("algo.kl_limit") is None for arm in arms)
    for index, arm in enumerate(arms[1:], 1):
        keys = arm.keys() - {"algo.type"}  # which follows algo.name
        assert 1 in [sum(arm[key] != other[key] for key in keys) for other in arms[:index]]


def test_learners_share_a_task_when_common_names_none(create_comparison_plan):
    plan = create_comparison_plan("algos=[sarsa,ppo]", "common=eval.episodes=3")
    assert [runs[0].data["env"]["name"] for runs in plan.values()] == ["gridworld"] * 2


def test_a_setting_that_acts_on_one_learner_is_accepted(create_comparison_plan):
    plan = create_comparison_plan("comparison=ppo_objectives", "algo.clip_range=0.1")
    assert plan["clipping"][0].data["algo"]["clip_range"] == 0.1


def test_tabular_runs_use_every_core_beside_a_gpu(monkeypatch):
    worker_counts = {}

    def record_worker_count(_, directories, worker_count, on_done):
        worker_counts.update({path.parent.name[:3]: worker_count for path in directories})

    def record_worker_count_of_streams(_train, devices, jobs, on_done):
        record_worker_count(None, devices, "streams", on_done)

    monkeypatch.setattr("rl_deep.runs.shared_gpu.choose_device", lambda *_: "cuda")
    monkeypatch.setattr(many, "train_on_streams", record_worker_count_of_streams)
    monkeypatch.setattr(many, "count_available_cores", lambda: 7)
    monkeypatch.setattr(many, "run_in_workers", record_worker_count)
    with pytest.raises(RunFailed):
        invoke_command("compare", "algos=[sarsa,dqn]", "seeds=2")
    assert worker_counts == {"sar": 7, "dqn": "streams"}


def test_a_second_comparison_in_one_directory_is_refused():
    Path("busy/runs").mkdir(parents=True)
    with storage.lock_directory(Path("busy")), pytest.raises(UserError, match="Another process"):
        invoke_command("compare", "algos=[sarsa]", "out=busy")
    assert not list(Path("busy/runs").iterdir())


def test_a_comparison_writes_through_no_link():
    Path("elsewhere").mkdir()
    Path("stored").mkdir()
    Path("stored/runs").symlink_to("../elsewhere")
    with pytest.raises(UserError, match="symbolic link"):
        invoke_command("compare", "algos=[sarsa]", "out=stored")
    assert not list(Path("elsewhere").iterdir())


def copy_run(source, destination, settings=(), **results):
    """Copy a run, with other top-level settings and results."""
    shutil.copytree(source, destination)
    directory = Path(destination)
    storage.write_config(directory, storage.read_file(directory / storage.CONFIG) | dict(settings))
    storage.write_result(directory, storage.read_file(directory / storage.RESULT) | results)


def test_each_task_has_a_threshold_and_omitted_runs_are_named(capsys):
    train("algo=q_learning env=cartpole steps=100 out=cartpole")
    train("algo=q_learning env=MountainCar-v0 steps=100 out=old/car")
    copy_run("cartpole", "old/pole", last_return_mean=500)
    copy_run("cartpole", "old/repeated")
    copy_run("cartpole", "old/stopped", {"seed": 1})
    Path("old/stopped/result.json").unlink()
    Path("old/queued").mkdir()
    shutil.copy("cartpole/config.yaml", "old/queued")
    invoke_command("compare", "runs=old", "out=report")
    thresholds = {row["task"]: float(row["threshold"]) for row in read_summary("report").values()}
    assert thresholds == {"cartpole": 475, "MountainCar-v0": -210}
    for text in capsys.readouterr().out, Path("report/report.html").read_text(encoding="utf-8"):
        assert "stopped: unfinished" in text
        assert "queued: unfinished" in text
        assert "repeated: repeats the settings and seed 0" in text


def test_the_count_of_seeds_at_the_threshold_is_of_last_policies():
    train("algo=q_learning out=solved")
    copy_run("solved", "regressed", last_regret_pct=5.0)
    comparison = Comparison({"a": [Path("regressed")]}, "auto", None, trust=False)
    (row,) = csv.DictReader(format_csv(comparison).splitlines())
    assert (row["seeds_reaching"], row["seeds_ever_reaching"]) == ("0", "1")


def test_a_run_with_no_exact_score_makes_the_metric_the_return():
    train("algo=q_learning out=exact")
    scores = {"last_regret": None, "last_regret_pct": None}
    copy_run("exact", "inexact", **scores, last_not_exact_because="gamma hides the goal")
    groups = {"a": [Path("exact"), Path("inexact")]}
    assert Comparison(groups, "auto", None, trust=False).metric.name == "return"
    with pytest.raises(UserError, match="because gamma hides the goal"):
        Comparison(groups, "regret", None, trust=False)


def test_different_factories_and_input_files_are_different_tasks():
    train("algo=q_learning steps=50 out=old/a", env=lambda: gym.make("FrozenLake-v1"))
    train(
        "algo=q_learning steps=50 seed=1 out=old/b",
        env=lambda: gym.make("FrozenLake-v1", is_slippery=False),
    )
    copy_run("old/a", "old/c", {"seed": 2, "inputs": "1111"})
    copy_run("old/a", "old/d", {"seed": 3, "inputs": "2222"})
    groups, omissions = group_runs(find_runs(["old"])[0])
    assert (len(groups), omissions) == (4, [])
    assert len(Comparison(groups, "auto", None, trust=False).tasks) == 4


def test_runs_are_found_through_links():
    train("algo=q_learning steps=50 out=elsewhere")
    Path("links").mkdir()
    Path("links/run").symlink_to("../elsewhere")
    Path("links/loop").symlink_to(".")
    assert find_runs(["links"]) == ([Path("elsewhere").resolve()], [])
