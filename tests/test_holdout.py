"""Training on recorded drives: what is held out, what is mixed in, and what a run records."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, create_test_task, invoke_command, train

import rl_deep
from rl_deep.engine.base import CompiledEngine
from rl_deep.engine.random import Seed
from rl_deep.runs.config import load_config
from rl_deep.vehicles import motion
from rl_deep.vehicles.holdout import find_training_use
from rl_deep.vehicles.trial import run_trial

TRAFFIC = "algo=ppo env=traffic env.leader=drives env.leaders=4"


def write_drive(name, speed, seconds=130, grade=0):
    """Its first speed identifies it."""
    rows = "".join(f"{t},{speed + np.sin(t / 9):.3f},{grade}\n" for t in range(0, seconds + 1, 2))
    Path("drives").mkdir(exist_ok=True)
    Path("drives", f"{name}.csv").write_text(f"time_s,speed_mps,grade_pct\n{rows}")


def get_recorded(leaders):
    return [leader for leader in leaders if not leader.name.startswith("generated")]


@pytest.mark.parametrize(("count", "held_out_count"), [(2, 1), (5, 1), (15, 3)])
def test_whole_drives_are_held_out_with_their_copies(count, held_out_count):
    for n in range(count):
        write_drive(n, 5 + n)
        write_drive(f"copy of {n}", 5 + n)
    write_drive("too short to score", 30, seconds=60)
    task = create_test_task(TRAFFIC)
    trained = {leader.speed[0] for leader in get_recorded(task.leaders)}
    scored = [leader.speed[0] for leader in task.get_evaluation_task().leaders]
    assert len(scored) == held_out_count
    assert sorted([*trained, *scored]) == [*range(5, 5 + count), 30]


def test_the_end_of_a_single_drive_is_held_out():
    write_drive("long", 10, seconds=1500)
    task = create_test_task(TRAFFIC)
    (head,), (tail,) = get_recorded(task.leaders), task.get_evaluation_task().leaders
    assert (len(head.speed), len(tail.speed)) == (1800, 1201)
    np.testing.assert_array_equal(np.append(head.speed, tail.speed), task.drives[0].speed)
    assert find_training_use(task.drives[0], task.drives, task.inputs) == "part"
    result = task.compute_task_scores(lambda obs: np.zeros((1, 1)), 1, [0])
    assert result["saving_scored_on"] == "the held-out last 600 s of long.csv"
    expected = run_trial(task.config, tail, ["tuned"]).figures["tuned"]["saving_pct"]
    assert result["saving_pct"] == expected


def test_a_single_short_drive_is_trained_on_and_never_scored():
    write_drive("short", 10, seconds=400)
    task = create_test_task(TRAFFIC)
    assert len(get_recorded(task.leaders)[0].speed) == 801
    assert not get_recorded(task.get_evaluation_task().leaders)


@pytest.mark.parametrize(("seconds", "leaders"), [(130, 40), (9000, 1)])
def test_recorded_drives_make_their_share_of_episodes_whatever_their_length(seconds, leaders):
    write_drive("a", 10, seconds)
    task = create_test_task(f"algo=ppo env=traffic env.leader=drives env.leaders={leaders}")
    rows = task.create_envs(CompiledEngine(), 10_000, Seed(0)).state[
        :, motion.STATE_COLUMNS.index("row")
    ]
    assert np.mean(rows < len(task.leaders[0].speed)) == pytest.approx(0.6, abs=0.02)


def test_the_saving_is_held_out_and_evaluate_names_a_drive_that_was_trained_on(capsys):
    write_drive("a", 6)
    write_drive("b", 8, seconds=140)
    result = train(f"{TRAFFIC} steps=1 out=run")
    assert result["saving_scored_on"] == "1 held-out drive (a.csv)"

    def evaluate(out, *overrides):
        invoke_command("evaluate", "run=run", "against=[idm]", f"out={out}", *overrides)
        return json.loads(Path(out, "result.json").read_text()), capsys.readouterr().out

    held_out, text = evaluate("held_out")
    assert held_out["saving_pct"] == pytest.approx(result["saving_pct"])
    assert "trained on" not in text
    Path("drives/b.csv").rename("renamed.csv")
    trained, text = evaluate("trained", "env.leader=renamed.csv")
    assert [(t["leader"], t["trained_on"]) for t in trained["traces"]] == [("renamed.csv", "all")]
    assert "The run trained on all of this drive" in text
    assert "Read renamed.csv: time from column 1" in text


def test_a_changed_grade_changes_the_inputs():
    write_drive("a", 6, grade=1)
    before = create_test_task(TRAFFIC).inputs
    assert create_test_task(TRAFFIC).matches_inputs(before)
    write_drive("a", 6, grade=2)
    assert not create_test_task(TRAFFIC).matches_inputs(before)


def test_a_format_1_run_resumes_on_its_drive_alone_and_then_notices_the_grade():
    fixtures = ROOT / "tests/fixtures/format_1"
    run = shutil.copytree(fixtures / "drive", Path("run"))
    path = shutil.copy(fixtures / "drive.csv", Path("drive.csv"))
    task = load_config(run, {"env.leader": "drive.csv"}).task
    assert [leader.name for leader in (*task.leaders, *task.get_evaluation_task().leaders)] == [
        "drive.csv"
    ] * 2
    rl_deep.train("env.leader=drive.csv", resume=run, steps=1024, quiet=True)
    Path(path).write_text(Path(path).read_text().replace(",0.10\n", ",0.20\n"))
    with pytest.raises(rl_deep.UserError, match="began with"):
        rl_deep.train(resume=run, steps=2048)


def test_generator_settings_act_only_where_leaders_are_generated():
    write_drive("a", 6)
    mixed, alone = (
        create_test_task(TRAFFIC),
        create_test_task("env=traffic env.leader=drives env.generated_share=0"),
    )
    assert "hills" not in mixed.config.get_inactive_settings()
    assert "hills" in alone.config.get_inactive_settings()
    assert "hills" in mixed.get_inactive_evaluation_settings(all_drives=True)
    assert "speed_unit" in create_test_task("env=traffic").config.get_inactive_settings()
