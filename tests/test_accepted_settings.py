"""Typed settings that are harmless, and settings that must survive a resume or a comparison."""

from pathlib import Path

import pytest
from helpers import invoke_command, train

import rl_deep
from rl_deep import UserError
from rl_deep.reports.grouping import create_labels
from rl_deep.runs.config import create_config
from rl_deep.runs.many import plan_runs


@pytest.mark.parametrize(
    "overrides",
    [
        "algo=q_learning device=cuda engine=torch",
        "algo=dqn device=cpu engine=torch cuda.graphs=true trust=true",
        "algo=dqn algo.target_network=false algo.double=false",
        "algo=dqn env=gridworld algo.scale_observations=false",
        "algo=sarsa algo.epsilon_start=0.1 algo.epsilon_end=0.1 algo.epsilon_decay=1",
        "algo=sarsa env.map=[SF,FG] env.pit_reward=-1",
    ],
)
def test_a_harmless_setting_is_accepted(overrides):
    config = create_config(overrides.split(), {})
    typed_keys = {override.partition("=")[0] for override in overrides.split()}
    assert typed_keys.isdisjoint(config.inactive_settings)


def test_a_learners_own_setting_overrides_a_shared_one():
    learners = {"short": "algo=sarsa", "long": "algo=sarsa steps=900"}
    plan = plan_runs(learners, "", ["steps=50"], range(1))
    assert [runs[0].data["steps"] for runs in plan.values()] == [50, 900]
    with pytest.raises(UserError, match="steps has no effect on the learner 'long'"):
        plan_runs({"long": learners["long"]}, "", ["steps=50"], range(1))


def test_a_resumed_run_keeps_both_budgets():
    out = train("algo=q_learning steps=50 algo.episodes=500")["out"]
    assert rl_deep.train(resume=out)["steps"] == 50
    assert rl_deep.train(resume=out, steps=70)["steps"] == 70


def test_labels_distinguish_inputs_that_differ_only_at_the_end():
    experiments = [{"name": "ppo", "inputs": f"all:ff7c7f67.0000000{grade}"} for grade in (0, 1)]
    first, second = create_labels(experiments, ["name"])
    assert not second.startswith(first)


@pytest.mark.parametrize("is_traffic", [False, True])
def test_evaluate_accepts_the_hardware_and_output_settings_of_training(is_traffic, capsys):
    source = "controller=idm drives=1" if is_traffic else f"run={train('algo=sarsa')['out']}"
    common = "device=cpu threads=1 quiet=true eval.every=0 animate=false trust=true out=scores"
    invoke_command("evaluate", *source.split(), *common.split())
    assert Path("scores/result.json").exists()
    assert not capsys.readouterr().out
