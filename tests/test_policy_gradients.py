"""REINFORCE and PPO on probes with known answers, on both engines."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from helpers import (
    assert_states_equal,
    compute_outputs,
    create_test_agent,
    create_trained_agent,
    read_curve,
    train,
)
from probes import Bandit, FarEcho, OneState, TwoSteps
from scipy.special import softmax
from scipy.stats import entropy

import rl_deep
from rl_deep.algos.ppo import adapt_beta
from rl_deep.engine.base import to_numpy
from rl_deep.engine.ops import tanh
from rl_deep.engine.random import Seed
from rl_deep.engine.state import capture_state
from rl_deep.heads import ActionHead, GaussianHead
from rl_deep.heads.gaussian import scale_action
from rl_deep.runs.evaluation import evaluate_policy

PPO = (
    "algo=ppo env=pendulum algo.hidden=[16] algo.num_envs=32 algo.rollout_steps=4 "
    "algo.epochs=4 algo.lr=0.02"
)
REINFORCE = (
    "algo=reinforce algo.hidden=[16] algo.num_envs=16 algo.episode_steps=5 algo.lr=0.02 "
    "algo.value_lr=0.02 algo.value_epochs=4"
)
BOTH = pytest.mark.parametrize("learner", [PPO, REINFORCE], ids=["ppo", "reinforce"])


@pytest.mark.parametrize(
    ("overrides", "at_least"),
    [
        ("algo=ppo env=pendulum eval.episodes=300", -175),
        ("algo=ppo env=cartpole", 475),
        ("algo=reinforce env=cartpole", 475),
        ("algo=ppo env=gridworld", 9.49),
        ("algo=reinforce env=gridworld", 9.49),
    ],
)
def test_presets_solve_their_tasks(overrides, at_least):
    assert train(overrides)["last_return_mean"] >= at_least


@BOTH
@pytest.mark.parametrize(("env", "value"), [(OneState, 10), (lambda: OneState(True, 1), 1)])
def test_only_termination_stops_the_bootstrap(engine_name, learner, env, value):
    agent = create_trained_agent(f"{learner} engine={engine_name} steps=10000 gamma=0.9", env=env)
    assert agent.create_policy().values(np.zeros((1, 1), np.float32)) == pytest.approx(
        value, abs=0.1
    )


@BOTH
def test_a_bandit_with_asymmetric_bounds_finds_an_inner_optimum(engine_name, learner):
    space, best = Box(np.float32([30, -0.01]), np.float32([1000, 0.01])), [200, 0.004]

    def compute_reward(action):
        return -np.sum(((action - best) / [500, 0.01]) ** 2)

    settings = {"algo.hidden": [], "env": lambda: Bandit(space, compute_reward)}
    agent = create_trained_agent(f"{learner} engine={engine_name} steps=30000", **settings)
    assert agent.create_policy()(0) == pytest.approx(best, rel=0.15)


@pytest.mark.parametrize("baseline", ["none", "learned"])
def test_the_mean_reinforce_gradient_is_the_enumerated_one(engine_name, baseline):
    agent = create_test_agent(
        f"algo=reinforce engine={engine_name} algo.baseline={baseline} algo.hidden=[] gamma=1 "
        "algo.num_envs=500 algo.episode_steps=2 algo.lr=1e-12"
        + (" algo.value_lr=0.1" if baseline == "learned" else ""),
        env=TwoSteps,
    )
    logits = torch.tensor([[0.3, -0.2], [0.0, 0.8], [0.5, -0.5]], requires_grad=True)
    network = agent.actor
    network.load_weights(network.get_weights() | {"body.0.weight": logits.detach().numpy().T})
    pi, rewards = logits.softmax(1), torch.tensor(TwoSteps.REWARDS)
    (pi[0] * (rewards[0] + (pi[1:] * rewards[1:]).sum(1))).sum().backward()

    gradients = []
    for _ in range(20):
        agent.learn(agent.steps + 1)
        gradients.append(to_numpy(network.optimizer.gradient)[:6].copy())
    mean = np.mean(gradients, 0).reshape(3, 2)
    # The loss is a mean over steps, and an episode has two.
    np.testing.assert_allclose(-2 * mean, logits.grad, atol=0.02)


@pytest.mark.parametrize("env", ["cartpole", "pendulum"])
def test_the_ratio_is_one_before_the_first_gradient_step(engine_name, env):
    agent = create_test_agent(f"{PPO} engine={engine_name} env={env}")
    agent.learn(300)  # so that the scaling of observations has moved
    agent.collect()
    np.testing.assert_allclose(agent.actor(agent.rollout.obs), agent.rollout.outputs, atol=1e-6)


@pytest.mark.parametrize("env", ["cartpole", "pendulum"])
def test_a_larger_beta_gives_a_smaller_kl(engine_name, env):
    def kl(beta):
        agent = create_test_agent(
            f"{PPO} engine={engine_name} env={env} algo.lr=0.002 algo.epochs=30"
        )
        agent.beta[0] = beta  # as the adaptive rule changes it
        agent.learn(1)
        return float(agent.kl[0])

    assert kl(0.1) > 2 * kl(3.0) > 4 * kl(100.0) > 0


def test_beta_changes_once_a_rollout_unless_fixed():
    result = train(f"{PPO} steps=5120 log.every=128 algo.batch_size=32 algo.kl_target=0.01")
    beta, kl = ([*read_curve(result, f"train/{name}").values()] for name in ("beta", "kl"))
    factors = np.select([np.array(kl) > 0.015, np.array(kl) < 0.01 / 1.5], [2, 0.5], 1)
    assert beta == pytest.approx(list(np.clip(factors * [1, *beta[:-1]], 0.01, 1000)))
    assert set(factors) == {0.5, 1, 2}
    for objective, value in (("fixed_kl", 1), ("clip", 0)):
        result = train(f"{PPO} steps=1000 algo.objective={objective}")
        assert set(read_curve(result, "train/beta").values()) == {value}


@pytest.mark.parametrize(("limit", "low", "high"), [("4", 0.02, 0.06), ("null", 0.3, np.inf)])
def test_a_runaway_update_is_shortened(engine_name, limit, low, high):
    agent = create_test_agent(
        f"{PPO} engine={engine_name} algo.beta=0.01 algo.kl_limit={limit} algo.hidden=[] "
        "algo.epochs=25",
        env=lambda: Bandit(Discrete(2), float),
    )
    agent.learn(1)
    rollout = agent.rollout
    kl = agent.engine.zeros(rollout.row_count)
    agent.head.create_term_kernel(agent.engine, "kl")(kl, agent.actor(rollout.obs), rollout.outputs)
    assert low < float(kl.mean()) < high


@pytest.mark.parametrize("sizes", ["algo.batch_size=127", "algo.num_envs=1 algo.rollout_steps=1"])
def test_a_last_minibatch_of_one_stays_finite(engine_name, sizes):
    agent = create_test_agent(
        f"{PPO} engine={engine_name}", **dict(s.split("=") for s in sizes.split())
    )
    agent.learn(3 * agent.rollout.row_count)
    for network in (agent.actor, agent.critic.network):
        assert np.isfinite(to_numpy(network.flat_parameters)).all()


@BOTH
def test_the_scheduled_learning_rate_reaches_the_weights(engine_name, learner):
    one_step = "algo.epochs=1" if learner is PPO else "algo.value_epochs=1"
    agent = create_test_agent(f"{learner} engine={engine_name} steps=1000 {one_step}", env=TwoSteps)
    agent.steps = 900
    networks = agent.actor, agent.critic.network
    before = [to_numpy(network.flat_parameters).copy() for network in networks]
    agent.learn(901)
    for network, old in zip(networks, before, strict=True):  # Adam's first step is the rate itself
        assert abs(to_numpy(network.flat_parameters) - old).max() == pytest.approx(0.002, rel=1e-2)


@BOTH
def test_scaling_travels_with_the_policy_and_evaluation_leaves_it_alone(learner):
    agent = create_trained_agent(f"{learner} steps=2000", env=FarEcho)
    before = capture_state(agent)
    evaluate_policy(agent.create_policy(), agent.task, 10, Seed(0))
    assert_states_equal(before, agent)
    loaded = rl_deep.load(train(f"{learner} steps=2000", env=FarEcho)["out"])
    obs = np.float32([[999.5], [1000], [1000.5]])
    np.testing.assert_array_equal(loaded.outputs(obs), agent.actor(obs))
    np.testing.assert_array_equal(loaded.values(obs), agent.create_policy().values(obs))


def create_reference_run(env, bias):
    """A run whose policy has the given outputs."""
    run_directory = train("algo=ppo algo.hidden=[] steps=1 algo.rollout_steps=1", env=env)["out"]
    saved = torch.load(f"{run_directory}/policy.pt")
    weights = saved["policy"]["network"]["weights"]
    weights["body.0.weight"][:], weights["body.0.bias"][:] = 0, torch.tensor(bias)
    torch.save(saved, f"{run_directory}/policy.pt")
    return run_directory


def test_the_reference_penalty_finds_the_tilted_distribution(engine_name):
    rewards, reference, beta = np.array([1.0, 0.0, 0.5]), np.array([0.2, 0.7, 0.1]), 0.5

    def env():
        return Bandit(Discrete(3), rewards.take)

    settings = {"algo.reference": create_reference_run(env, np.log(reference)), "env": env}
    result = train(f"{PPO} engine={engine_name} steps=8000 algo.reference_beta={beta}", **settings)
    best = softmax(np.log(reference) + rewards / beta)
    assert softmax(compute_outputs(rl_deep.load(result["out"]), 0)) == pytest.approx(best, abs=0.01)
    kl = [*read_curve(result, "train/reference_kl").values()][-1]
    assert kl == pytest.approx(np.sum(best * np.log(best / reference)), abs=0.02)


def test_the_reference_penalty_finds_the_product_of_gaussians(engine_name):
    def env():
        return Bandit(Box(-np.inf, np.inf, (1,)), lambda action: -((action[0] - 1) ** 2))

    # N(−1, 0.5²) times exp(−(a − 1)²/0.25) has precision 4 + 8, and mean (−4 + 8)/12.
    settings = {"algo.reference": create_reference_run(env, [-1, np.log(0.5)]), "env": env}
    result = train(f"{PPO} engine={engine_name} steps=16000 algo.reference_beta=0.25", **settings)
    mean, log_std = compute_outputs(rl_deep.load(result["out"]), 0)
    assert (mean, np.exp(log_std)) == pytest.approx((1 / 3, 12**-0.5), abs=0.01)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("algo=ppo env=pendulum steps=1", "observes Box"),
        ("algo=dqn env=cartpole steps=1", "Name a run of ppo or reinforce"),
        (None, "algo.reference: theirs is not a"),
    ],
)
def test_a_reference_that_does_not_fit_is_refused(source, message, tmp_path):
    if source:
        train(f"{source} out=theirs")
    with pytest.raises(rl_deep.UserError, match=message):
        train("algo=ppo env=cartpole algo.reference=theirs out=ours")
    assert not (tmp_path / "ours").exists()


def test_the_curves_that_explain_an_update_are_logged():
    result = train("algo=ppo env=pendulum steps=1 algo.initial_std=0.8")
    first = {
        name: next(iter(read_curve(result, f"train/{name}").values()))
        for name in ("kl", "beta", "entropy", "explained_variance", "at_bound")
    }
    assert first["entropy"] == pytest.approx(np.log(2 * np.pi * np.e * 0.8**2) / 2, abs=0.02)
    assert first["at_bound"] == pytest.approx(0.211, abs=0.04)
    assert first["explained_variance"] < 0.5


def test_a_second_core_changes_nothing():
    one, two = (train(f"algo=ppo env=pendulum steps=5000 threads={n}")["out"] for n in (1, 2))
    assert_states_equal(rl_deep.load(one).to_data(), rl_deep.load(two).to_data())


def adapt_beta_repeatedly(engine, kls):
    beta = engine.to_array(np.ones(1))
    kernel = engine.create_kernel(adapt_beta, beta)
    for kl in kls:
        kernel(engine.to_array(np.float32([kl])), 0.01, 2**-6, 2.0**10)
    return float(beta[0])


def test_beta_follows_the_papers_rule(engine):
    kls = (0.005, 0.0066, 0.0067, 0.01, 0.0149, 0.0151, 0.02)
    assert [adapt_beta_repeatedly(engine, [kl]) for kl in kls] == [0.5, 0.5, 1, 1, 1, 2, 2]


def test_beta_recovers_from_either_bound(engine):
    assert adapt_beta_repeatedly(engine, [1] * 2000 + [0] * 10) == 1
    assert adapt_beta_repeatedly(engine, [0] * 2000 + [1] * 6) == 1


@pytest.mark.parametrize("objective", ["adaptive_kl", "clip"])
def test_ppo_gives_its_loss_standardized_gae_and_matching_rows(objective):
    agent = create_test_agent(
        f"{PPO} algo.batch_size=128 gamma=0.9 algo.gae_lambda=0.5 algo.objective={objective} "
        "algo.entropy_bonus=0.3"
    )
    agent.learn(300)
    agent.collect()
    policy, rollout, batches = agent.create_policy(), agent.rollout, []
    agent.actor.train_step = lambda _, **data: batches.append(data)
    agent.update()

    value, next_value = (
        policy.values(obs).reshape(4, 32) for obs in (rollout.obs, rollout.next_obs)
    )
    expected = rollout.transitions.reward + 0.9 * next_value - value
    for t in (2, 1, 0):
        expected[t] += 0.45 * expected[t + 1]
    expected = ((expected - expected.mean()) / expected.std()).ravel()
    orders = [[rollout.obs.tolist().index(row) for row in b["obs"].tolist()] for b in batches]
    assert len(set(map(tuple, orders))) == 4  # the epochs
    for batch, order in zip(batches, orders, strict=True):
        assert sorted(order) == list(range(128))
        np.testing.assert_allclose(batch["advantage"], expected[order], atol=1e-3)
        np.testing.assert_array_equal(batch["action"], rollout.sample[order])
        np.testing.assert_array_equal(batch["old_outputs"], rollout.outputs[order])
        assert (batch["entropy_bonus"], batch["clip_range"]) == (
            0.3,
            0.2 if objective == "clip" else np.inf,
        )


def test_the_logged_kl_is_from_the_old_policy_to_the_new():
    agent = create_test_agent(
        f"{PPO} algo.objective=fixed_kl algo.beta=0 algo.hidden=[] algo.epochs=40",
        env=lambda: Bandit(Discrete(2), float),
    )
    agent.learn(1)
    old, new = softmax(agent.rollout.outputs[0]), softmax(agent.actor(agent.rollout.obs)[0])
    assert agent.get_metrics()["train/kl"] == pytest.approx(entropy(old, new), rel=1e-4)
    assert entropy(old, new) > 1.2 * entropy(new, old)


@pytest.mark.parametrize("baseline", ["none", "learned"])
def test_reinforce_gives_its_loss_the_returns_of_whole_early_episodes(baseline):
    agent = create_test_agent(
        f"algo=reinforce algo.baseline={baseline} algo.num_envs=1 algo.episode_steps=4 gamma=0.5 "
        "algo.entropy_bonus=0.3",
        env=lambda: OneState(ends=True, length=3),
    )
    agent.learn(1)  # so that the baseline is not 0
    agent.collect()
    values, batches = agent.create_policy().values(agent.rollout.obs), []
    agent.actor.train_step = lambda _, **data: batches.append(data)
    agent.update()
    # Of the rollout's eight steps, the last two belong to an episode that began too late.
    expected = np.tile([1.75, 1.5, 1], 2) - (0 if values is None else values[:6])
    np.testing.assert_allclose(batches[0]["advantage"], [*expected, 0, 0], atol=1e-5)
    assert batches[0]["entropy_bonus"] == 0.3


class NarrowGaussianHead(GaussianHead):
    """A user's head, whose actions cover only the middle half of their range."""

    name = "narrow_gaussian"

    def __init__(self, actions):
        super().__init__(actions, initial_std=0.5)
        self.convert = lambda sample, scaling, k: scale_action(tanh(sample) / 2, scaling, k)


def test_a_users_head_acts_in_training_and_after_loading(monkeypatch):
    monkeypatch.setattr(
        "rl_deep.algos.ppo.PPO.create_head", lambda self: NarrowGaussianHead(self.task.actions)
    )
    result = train(f"{PPO} steps=4000", env=lambda: Bandit(Box(0, 8, (1,)), np.sum))
    assert 5.5 < max(read_curve(result, "train/return").values()) < 6
    assert 5.5 < rl_deep.load(result["out"])(0)[0] < 6
    monkeypatch.delitem(ActionHead.by_name, "narrow_gaussian")
    with pytest.raises(rl_deep.UserError, match="head 'narrow_gaussian'"):
        rl_deep.load(result["out"])
