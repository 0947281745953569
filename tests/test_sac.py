import numpy as np
import pytest
from gymnasium.spaces import Box
from helpers import create_test_agent, create_trained_agent, train
from probes import Bandit, OneState
from scipy.stats import norm

from rl_deep.engine.base import to_numpy

QUICK = (
    "algo=sac algo.hidden=[32] algo.batch_size=32 algo.learning_starts=10 algo.lr=0.02 "
    "algo.lr_final_share=0"
)


def test_the_preset_swings_the_pendulum_up():
    assert train("algo=sac eval.episodes=300")["return_mean"] > -165


class ContinuousOneState(OneState):
    action_space = Box(-1, 1, (1,))


@pytest.mark.parametrize(("ends", "value"), [(False, 10), (True, 1)])
def test_only_termination_stops_the_bootstrap(ends, value):
    overrides = f"{QUICK} steps=2000 gamma=0.9 algo.tau=0.2 algo.initial_alpha=1e-9"
    agent = create_trained_agent(
        f"{overrides} algo.target_entropy=-99", env=lambda: ContinuousOneState(ends, 1)
    )
    assert agent.target.mean() == pytest.approx(value, abs=0.05)


def test_the_temperature_finds_the_target_entropy_and_the_actor_the_optimum():
    def env():
        return Bandit(Box(30, 1000, (1,)), lambda action: -(((action[0] - 300) / 500) ** 2))

    agent = create_trained_agent(f"{QUICK} steps=3000 algo.batch_size=256", env=env)
    assert agent.create_policy()(0) == pytest.approx([300], abs=25)
    assert agent.get_metrics()["train/entropy"] == pytest.approx(-1, abs=0.25)


def test_both_engines_learn_alike_from_one_seed():
    actual, expected = (
        create_test_agent(f"algo=sac engine={name} algo.learning_starts=50 algo.activation=tanh")
        for name in ("compiled", "torch_only")
    )
    actual.learn(100)
    expected.learn(100)
    for a, b in zip(actual.networks.values(), expected.networks.values(), strict=True):
        np.testing.assert_allclose(a.flat_parameters, to_numpy(b.flat_parameters), atol=2e-4)


def set_constant_output(network, *outputs):
    network.flat_parameters[:] = 0
    network.flat_parameters[-len(outputs) :] = outputs


def test_the_target_is_the_soft_n_step_return_of_the_lesser_critic():
    agent = create_test_agent(
        "algo=sac algo.hidden=[] algo.n_step=2 algo.initial_alpha=0.5 gamma=0.9 algo.batch_size=64",
        env=ContinuousOneState,
    )
    for network, value in zip(agent.critic.target_networks, (7, 3), strict=True):
        set_constant_output(network, value)
    agent.collect()
    agent.collect()
    sample_action, next_log_probs = agent._sample_action, []
    agent._sample_action = lambda obs: (
        sample_action(obs),
        next_log_probs.append(agent.log_prob.copy()),
    )
    mean, log_std = agent.actor(agent.envs.obs)[0]
    agent.update()

    action = agent.replay.storage.action[1, 0]
    second_log_prob = norm.logpdf(np.arctanh(action), mean, np.exp(log_std)) - np.log(1 - action**2)
    soft_value = 3 - 0.5 * next_log_probs[0]
    two_steps = 1 + 0.9 * (1 - 0.5 * second_log_prob) + 0.81 * soft_value
    expected = np.where(agent.replay.batch.row == 0, two_steps, 1 + 0.9 * soft_value)
    np.testing.assert_allclose(agent.target, expected, rtol=1e-4)


def test_the_actor_follows_the_lesser_critic_and_the_targets_lag_by_tau():
    agent = create_test_agent("algo=sac algo.hidden=[] algo.tau=0.25", env=ContinuousOneState)
    first, second = agent.critic.networks
    first.flat_parameters[:], second.flat_parameters[:] = [0, 2, 0], [0, -3, 0]  # 2a and −3a
    action = np.tile(np.float32([[-0.5], [0.5]]), (128, 1))
    tangent = agent.critic.linearize(agent.replay.batch.obs, action)
    assert tangent["q_value"][:2].tolist() == [-1, -1.5]
    assert tangent["q_gradient"][:2, 0].tolist() == [2, -3]

    (target := agent.critic.target_networks[0]).flat_parameters[:] = 4
    agent.blend_targets()
    assert target.flat_parameters.tolist() == [3, 3.5, 3]
