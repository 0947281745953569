"""`init_from`."""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from gymnasium.spaces import Box, MultiDiscrete
from helpers import (
    ROOT,
    assert_states_equal,
    create_test_task,
    invoke_command,
    load_last_policy,
    read_curve,
    train,
)
from probes import Bandit, FarEcho

import rl_deep
from rl_deep import UserError
from rl_deep.algos import transfer
from rl_deep.engine.base import CompiledEngine
from rl_deep.engine.random import Seed
from rl_deep.envs.actions import Actions
from rl_deep.heads import ActionValueHead, SquashedGaussianHead
from rl_deep.heads.discrete import CategoricalHead
from rl_deep.heads.gaussian import GaussianHead, OrderedGaussianHead
from rl_deep.runs import storage
from rl_deep.runs.config import create_config, get_experiment_identity
from rl_deep.runs.training import Trainer

FIXTURES = ROOT / "tests/fixtures/format_1"
NO_LEARNING = "steps=1 algo.lr=1e-12"


def sample_observations(policy):
    task = create_test_task("env=pendulum" if policy.actions.size else "env=cartpole")
    return task.create_envs(CompiledEngine(), 50, Seed(0)).obs


def read_agent_state(directory):
    return storage.read_file(Path(directory, storage.CHECKPOINT))["agent"]


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("dqn", "algo=dqn env=cartpole"),
        ("dqn", "algo=dqn env=cartpole engine=torch_only"),
        ("sac", "algo=sac env=pendulum"),
        ("ppo", "algo=ppo env=pendulum"),
        ("reinforce", "algo=reinforce env=cartpole"),
    ],
)
def test_a_released_run_is_copied_with_its_architecture(name, overrides, monkeypatch):
    monkeypatch.setattr(Trainer, "learn", lambda self: None)
    result = train(overrides, init_from=FIXTURES / name)
    source, copy = rl_deep.load(FIXTURES / name), rl_deep.load(result["out"])
    obs = sample_observations(source)
    np.testing.assert_array_equal(copy.act(obs, True), source.act(obs, True))
    np.testing.assert_equal(copy.values(obs), source.values(obs))


@pytest.mark.parametrize("keeps_checkpoint", [True, False])
def test_updating_the_statistics_does_not_disturb_the_policy_or_the_critic(keeps_checkpoint):
    overrides = "algo=ppo env=pendulum algo.num_envs=8 algo.rollout_steps=10"
    train(f"{overrides} steps=20000 algo.rollout_steps=200 out=source")
    if not keeps_checkpoint:
        Path("source/checkpoint.pt").unlink()
    result = train(f"{overrides} {NO_LEARNING} init_from=source")
    source, copy = rl_deep.load("source"), rl_deep.load(result["out"], last=True)
    obs = sample_observations(source)
    np.testing.assert_allclose(copy.outputs(obs), source.outputs(obs), atol=0.02)
    np.testing.assert_allclose(copy.values(obs), source.values(obs), rtol=0.02)


def test_the_noise_is_restored_for_a_changed_task_unless_there_is_a_reference():
    def get_std(overrides):
        out = train(f"algo=ppo env=pendulum {NO_LEARNING} init_from=source {overrides}")["out"]
        return np.exp(rl_deep.load(out).outputs(np.zeros((1, 3)))[0, 1])

    train(f"algo=ppo env=pendulum {NO_LEARNING} algo.initial_std=0.05 out=source")
    assert get_std("") == pytest.approx(0.05, rel=0.05)
    assert get_std("env.max_steps=50") == pytest.approx(0.6, rel=0.05)
    assert get_std("env.max_steps=50 algo.reference=source") == pytest.approx(0.05, rel=0.05)


def test_sac_keeps_its_critics_temperature_and_reward_scale():
    def create_env():
        return Bandit(Box(-1, 1, (1,)), lambda action: 1e5 * action[0])

    train("algo=sac steps=60 algo.learning_starts=10 algo.hidden=[8] out=source", env=create_env)
    result = train("algo=sac steps=1 seed=1 init_from=source", env=create_env)
    source, copy = read_agent_state("source"), read_agent_state(result["out"])
    assert copy["log_alpha"] == source["log_alpha"] != 0
    assert copy["replay"]["reward_scale"]["scale"] == source["replay"]["reward_scale"]["scale"] < 1
    for name in ("critic_1", "critic_2"):
        expected = source["networks"][name]["parameters"]
        assert torch.equal(copy["networks"][name]["parameters"], expected)
        assert torch.equal(copy["networks"][f"{name}_target"]["parameters"], expected)
        assert not copy["networks"][name]["optimizer"]["m"].any()


def test_typed_settings_take_precedence_over_those_that_init_from_changes():
    config = create_config(["algo=dqn"], {"init_from": FIXTURES / "dqn"})
    stored = storage.read_file(FIXTURES / "dqn/config.yaml")["algo"]
    assert (list(config.algo.hidden), config.algo.epsilon_start) == (stored["hidden"], 0.3)
    assert "algo.epsilon_start=0.3" in config.notes[0]
    overrides = ["algo=dqn", "algo.hidden=[5]", "algo.epsilon_start=0.9"]
    config = create_config(overrides, {"init_from": FIXTURES / "dqn"})
    assert (config.algo.hidden, config.algo.epsilon_start) == ((5,), 0.9)
    config = create_config(["algo=ppo", "env=cartpole"], {"init_from": FIXTURES / "dqn"})
    assert (config.algo.hidden, config.algo.activation) == ((64, 64), "tanh")


def test_an_optimal_policy_passes_from_learner_to_learner(monkeypatch):
    monkeypatch.setattr(transfer, "DEMONSTRATION_STEPS", 1000)
    source = train("algo=q_learning")["out"]
    learners = "sarsa", "dqn", "dqn algo.hidden=[32]", "ppo", "q_learning"
    for learner in learners:
        result = train(f"algo={learner} env=gridworld {NO_LEARNING} init_from={source}")
        assert result["regret"] == 0, learner
        source = result["out"]


def test_a_finer_table_takes_the_values_of_the_coarser_one():
    train("algo=q_learning env=cartpole steps=2000 algo.bins=[1,2,3,3] out=source")
    source = rl_deep.load("source").q.reshape(1, 2, 3, 3, 2)
    overrides = f"algo=q_learning env=cartpole {NO_LEARNING} init_from=source"
    np.testing.assert_allclose(rl_deep.load(train(overrides)["out"]).q.ravel(), source.ravel())
    finer = rl_deep.load(train(f"{overrides} algo.bins=[1,2,6,3]")["out"])
    np.testing.assert_allclose(finer.q.ravel(), source.repeat(2, axis=2).ravel())


@pytest.mark.parametrize(
    ("create_head", "space", "ordered"),
    [
        (ActionValueHead, MultiDiscrete([2, 3]), False),
        (lambda actions: ActionValueHead(actions, False), MultiDiscrete([2, 3]), False),
        (CategoricalHead, MultiDiscrete([2, 3]), False),
        (lambda actions: CategoricalHead(actions, False), MultiDiscrete([2, 3]), False),
        (OrderedGaussianHead, gym.spaces.Discrete(7), True),
        (GaussianHead, Box(np.float32([30, -1]), np.float32([1000, 0])), False),
        (SquashedGaussianHead, Box(np.float32([30, -1]), np.float32([1000, 0])), False),
    ],
)
def test_each_head_encodes_the_greedy_actions_of_any_other(create_head, space, ordered):
    actions, rng = Actions(space, ordered), np.random.default_rng(0)
    head = create_head(actions)
    others = [CategoricalHead(actions, joint) for joint in (True, False)] if actions.count else []
    for source in (head, *others):
        chosen = source.select_actions(rng.uniform(-0.9, 0.9, (20, source.output_count)))
        outputs = head.encode_greedy_actions(chosen, rng.normal(size=20))
        actual, expected = (
            list(map(actions.decode, a)) for a in (head.select_actions(outputs), chosen)
        )
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_the_bounds_of_a_box_may_differ_but_not_its_shape():
    class WiderEcho(FarEcho):
        observation_space = Box(900, 1200, (1,))

    train("algo=dqn steps=1500 algo.learning_starts=50 out=source", env=FarEcho)
    result = train(f"algo=dqn {NO_LEARNING} init_from=source eval.episodes=30", env=WiderEcho)
    assert result["return_mean"] == 1
    with pytest.raises(UserError, match=r"init_from=source observes Box\(999"):
        train("algo=dqn env=cartpole init_from=source out=refused")
    with pytest.raises(UserError, match="init_from=missing: missing is not a run"):
        train("algo=dqn init_from=missing out=refused")
    with pytest.raises(UserError, match="initial_value has no effect with init_from"):
        train("algo=q_learning init_from=source algo.initial_value=1 out=refused", env=FarEcho)
    assert not Path("refused").exists()


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("table", "algo=sarsa steps=500"),
        ("dqn", "algo=dqn steps=300 algo.learning_starts=50"),
        ("sac", "algo=sac steps=100 algo.learning_starts=50"),
        ("ppo", "algo=ppo env=pendulum steps=4000"),
    ],
)
def test_the_new_run_resumes_exactly_without_its_source(name, overrides, monkeypatch):
    shutil.copytree(FIXTURES / name, "source")
    overrides += " init_from=source eval.every=null eval.times=2"
    expected = train(overrides)
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "advance", None)  # fails before the first step
        with pytest.raises(TypeError):
            train(f"{overrides} out=run")
    shutil.rmtree("source")
    resumed = rl_deep.train(resume="run")
    assert_states_equal(read_agent_state("run"), read_agent_state(expected["out"]))
    assert read_curve(resumed, "eval/return") == read_curve(expected, "eval/return")
    assert min(read_curve(resumed, "eval/return")) == 0


def test_the_starting_policy_is_delivered_if_training_makes_it_worse():
    train("algo=q_learning out=source")
    result = train(
        "algo=q_learning init_from=source steps=3000 eval.every=3000 algo.lr=1 "
        "algo.epsilon_start=1 algo.epsilon_end=1 shaping.kind=bonus shaping.weight=-100"
    )
    assert (result["best_step"], result["regret"]) == (0, 0)
    assert result["last_regret"] > 0


def test_the_source_is_read_as_data(monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("marker.py").write_text("open('imported', 'w').close()")
    train("algo=dqn steps=1 out=source")
    data = yaml.safe_load(Path("source/config.yaml").read_text())
    data["algo"] |= {"type": "marker:Agent", "network": "marker:Net"}
    data["env"]["type"], data["callback"] = "marker:Task", "marker:callback"
    Path("source/config.yaml").write_text(yaml.safe_dump(data))
    train("algo=dqn steps=1 init_from=source")
    assert not Path("imported").exists()


def test_a_damaged_source_gets_a_message():
    path = Path(shutil.copytree(FIXTURES / "sac", "source"), storage.CHECKPOINT)
    checkpoint = storage.read_file(path)
    checkpoint["agent"]["networks"]["critic_1"]["parameters"] = torch.zeros(3)
    storage.write_tensors(path, **checkpoint)
    with pytest.raises(UserError, match=r"checkpoint\.pt is damaged"):
        train("algo=sac init_from=source")


def test_a_users_network_is_copied_only_if_it_is_named_again():
    network = {"algo.network": torch.nn.Linear}
    train("algo=dqn steps=1 out=source", **network)
    with pytest.raises(UserError, match=r"init_from=source: .*algo\.network"):
        train("algo=dqn init_from=source")
    out = train("algo=dqn steps=1 seed=1 init_from=source", **network)["out"]
    assert_states_equal(
        *(rl_deep.load(d, network=torch.nn.Linear).to_data() for d in (out, "source"))
    )


def test_sweeps_start_from_the_source_and_identity_follows_its_contents():
    def get_identity():
        return get_experiment_identity(create_config(["algo=sarsa", "init_from=source"], {}).data)

    train("algo=q_learning steps=3000 out=source")
    arguments = "-m algo=sarsa,q_learning init_from=source quiet=true eval.episodes=2 out=sweep"
    invoke_command("train", *arguments.split(), *NO_LEARNING.split())
    np.testing.assert_allclose(load_last_policy("sweep/0")["q"], load_last_policy("source")["q"])
    identity = get_identity()
    assert get_identity() == identity
    rl_deep.train(resume="source", steps=4000)
    assert get_identity() != identity
