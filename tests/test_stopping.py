"""`callback` and `eval.stop_threshold`."""

from pathlib import Path

import numpy as np
import pytest
from helpers import assert_states_equal, invoke_command, load_last_policy, read_curve, train

import rl_deep
from rl_deep import UserError
from rl_deep.runs import storage

TABLE = "algo=q_learning steps=6000 log.every=500 eval.every=1000"
OPTIMAL_RETURN = 9.5


def stop_at_step_1500(step, metrics):
    return step >= 1500


def test_the_callback_receives_each_logged_row_and_changes_nothing():
    rows = {}

    def record_row(step, metrics):
        rows[step] = dict(metrics)
        metrics.clear()
        return 7  # as `file.write` would

    result = train(TABLE, callback=record_row)
    assert list(rows) == list(range(500, 6001, 500))
    for name in ("train/return", "eval/return"):
        received = {step: row[name] for step, row in rows.items() if name in row}
        assert received == pytest.approx(read_curve(result, name))
    assert "stopped_by" not in result
    assert_states_equal(load_last_policy(result["out"]), load_last_policy(train(TABLE)["out"]))


@pytest.mark.parametrize("overrides", [TABLE, "algo=dqn steps=2000 log.every=500"])
def test_a_callback_finishes_the_run_and_resuming_continues_it_exactly(overrides):
    result = train(f"{overrides} out=run", callback=lambda step, _: np.int64(step) >= 1500)
    assert (result["steps"], result["stopped_by"]) == (1500, "callback")
    assert storage.read_file(Path("run/result.json"))["return_mean"] == result["return_mean"]
    assert max(read_curve(result, "eval/return")) == 1500
    assert "stopped_by" not in rl_deep.train(resume="run")
    assert_states_equal(load_last_policy("run"), load_last_policy(train(overrides)["out"]))


def test_the_threshold_finishes_at_the_first_evaluation_that_reaches_it():
    overrides = f"{TABLE} eval.every=30"
    complete = train(overrides)
    curve = read_curve(complete, "eval/return")
    expected = min(step for step, value in curve.items() if value >= OPTIMAL_RETURN - 0.01)
    assert 30 < expected < 6000
    result = train(f"{overrides} eval.stop_threshold={OPTIMAL_RETURN - 0.01} out=run")
    assert (result["steps"], result["stopped_by"]) == (expected, "eval.stop_threshold")
    assert result["return_mean"] == pytest.approx(OPTIMAL_RETURN)
    assert max(read_curve(result, "train/epsilon")) == expected

    assert rl_deep.train(resume="run") == result
    Path("run/result.json").unlink()  # as if killed during the final evaluation
    assert rl_deep.train(resume="run")["steps"] == expected
    assert rl_deep.train("eval.stop_threshold=null", resume="run")["steps"] == 6000
    assert_states_equal(load_last_policy("run"), load_last_policy(complete["out"]))


def test_a_named_callback_acts_in_a_sweep_and_needs_trust_only_to_resume():
    callback = "callback=test_stopping:stop_at_step_1500"
    arguments = "-m", *TABLE.split(), callback, "seed=0,1", "quiet=true", "out=sweep"
    for _ in range(2):  # a restarted sweep leaves its finished runs alone
        invoke_command("train", *arguments)
        assert storage.read_file(Path("sweep/1/result.json"))["steps"] == 1500
    invoke_command("evaluate", "run=sweep/1", "animate=false")
    invoke_command("compare", "runs=sweep")
    with pytest.raises(UserError, match=r"callback=test_stopping.*trust=true"):
        rl_deep.train(resume="sweep/1")
    assert rl_deep.train("callback=null", resume="sweep/1")["steps"] == 6000


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"callback": lambda metrics: None}, r"function of \(step, metrics\)"),
        ({"callback": object()}, r"function of \(step, metrics\)"),
        ({"callback": "math:pi"}, "callback=math:pi is not valid"),
        ({"eval.stop_threshold": 1}, "has no effect with eval.every=0"),
    ],
)
def test_an_unusable_stopping_rule_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        train("algo=q_learning", **settings)
    assert not list(Path().iterdir())
