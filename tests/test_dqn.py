import numpy as np
import pytest
from helpers import compute_outputs, create_test_agent, create_trained_agent, train
from probes import Counter, OneState

import rl_deep
from rl_deep.engine.base import to_numpy
from rl_deep.engine.state import count_bytes

QUICK = (
    "algo=dqn algo.num_envs=1 algo.train_every=1 "
    "algo.learning_starts=20 algo.hidden=[16] algo.lr=0.03 algo.target_every=10"
)


def test_the_default_run_solves_cartpole():
    assert rl_deep.train(algo="dqn", quiet=True, device="cpu")["return_mean"] >= 475


def test_gridworld_is_solved():
    assert train("algo=dqn env=gridworld")["last_return_mean"] == pytest.approx(9.5)


@pytest.mark.parametrize("n_step", [1, 3])
def test_a_time_limit_is_not_a_termination(engine_name, n_step):
    agent = create_trained_agent(
        f"{QUICK} engine={engine_name} algo.n_step={n_step} steps=900 gamma=0.9", env=OneState
    )
    assert compute_outputs(agent.create_policy(), 0) == pytest.approx([10, 10], abs=0.05)


def test_termination_wins_over_truncation(engine_name):
    agent = create_trained_agent(
        f"{QUICK} engine={engine_name} steps=400", env=lambda: OneState(True, 1)
    )
    assert compute_outputs(agent.create_policy(), 0) == pytest.approx([1, 1], abs=0.01)


@pytest.mark.parametrize(("double", "expected"), [(True, 1 + 0.5 * 3), (False, 1 + 0.5 * 7)])
def test_the_double_setting_reaches_the_target(double, expected):
    agent = create_test_agent(
        f"algo=dqn algo.hidden=[] gamma=0.5 algo.double={double}", env=OneState
    )
    agent.q_network.flat_parameters[:], agent.target_network.flat_parameters[:] = (
        [0, 0, 1, 0],
        [0, 0, 3, 7],
    )
    agent.collect()
    agent.update()
    assert set(agent.target) == {expected}


@pytest.mark.parametrize("num_envs", [1, 3, 8])
def test_updates_and_target_copies_keep_their_intervals(engine_name, num_envs):
    agent = create_test_agent(
        f"algo=dqn engine={engine_name} algo.num_envs={num_envs} algo.learning_starts=0 "
        "algo.train_every=5 algo.gradient_steps=2 algo.target_every=7"
    )
    copies, copy_from = [], agent.target_network.copy_from
    agent.target_network.copy_from = lambda other: (
        copies.append(agent.update_count),
        copy_from(other),
    )
    agent.learn(120)
    assert agent.update_count == 120 // 5 * 2
    assert copies == list(range(0, 48, 7))


def test_the_target_network_lags_unless_switched_off(engine_name):
    def compute_lag(extra):
        agent = create_trained_agent(
            f"algo=dqn algo.learning_starts=20 engine={engine_name} steps=28 {extra}"
        )
        return float(
            abs(agent.q_network.flat_parameters - agent.target_network.flat_parameters).max()
        )

    assert compute_lag("") > 0
    assert compute_lag("algo.target_network=false") == 0


def test_without_replay_only_the_newest_steps_are_learned_from():
    agent = create_trained_agent(
        f"{QUICK} steps=24 algo.replay=false algo.train_every=2", env=Counter
    )
    assert set(agent.replay.batch.obs[:, 0]) == {2, 3}


def test_scheduled_epsilon_reaches_the_actions(engine_name):
    agent = create_test_agent(
        f"algo=dqn engine={engine_name} steps=4000 algo.num_envs=1000 algo.learning_starts=9999 "
        "algo.epsilon_end=0 algo.epsilon_fraction=0.5"
    )
    exploring_fractions = []
    for _ in range(3):
        greedy = to_numpy(agent.q_network(agent.envs.obs)).argmax(1)
        agent.learn(agent.steps + 1)
        exploring_fractions.append((to_numpy(agent.transitions.action[:, 0]) != greedy).mean())
    assert exploring_fractions == pytest.approx([0.5, 0.25, 0], abs=0.04)


def test_scheduled_learning_rate_reaches_the_weights(engine_name):
    # Adam's first step moves a weight by exactly the learning rate.
    agent = create_test_agent(
        f"algo=dqn engine={engine_name} steps=100 algo.num_envs=1 algo.learning_starts=76 "
        "algo.train_every=1 algo.lr=0.01 algo.lr_final_share=0"
    )
    before = to_numpy(agent.q_network.flat_parameters).copy()
    agent.learn(76)
    assert abs(to_numpy(agent.q_network.flat_parameters) - before).max() == pytest.approx(
        0.0025, rel=1e-3
    )


def test_both_engines_learn_alike_from_one_seed():
    actual, expected = (
        create_trained_agent(
            f"algo=dqn engine={name} steps=200 algo.learning_starts=100 algo.activation=tanh"
        )
        for name in ("compiled", "torch_only")
    )
    for name, weights in actual.q_network.get_weights().items():
        np.testing.assert_allclose(
            weights, expected.q_network.get_weights()[name], rtol=1e-4, atol=1e-5
        )


def test_memory_falls_without_a_target_network():
    both, one = (
        count_bytes(create_test_agent(f"algo=dqn algo.target_network={on}")) for on in (True, False)
    )
    assert one < both


@pytest.mark.parametrize(("huber_delta", "expected"), [("null", -9), ("0.5", -0.5), ("20", -9)])
def test_huber_delta_bounds_the_gradient(engine_name, huber_delta, expected):
    agent = create_test_agent(
        f"algo=dqn engine={engine_name} algo.hidden=[] gamma=0.5 algo.huber_delta={huber_delta}",
        env=OneState,
    )
    agent.q_network.flat_parameters[:], agent.target_network.flat_parameters[:] = 0, 8
    agent.collect()
    agent.update()  # Q is 0, and its target 1 + 0.5 · 16
    bias_gradient = agent.q_network.optimizer.gradient[2:]
    assert float(bias_gradient.sum()) == pytest.approx(expected)


def test_the_arms_of_an_ablation_share_start_states_and_weights():
    arms = (
        "algo=dqn",
        "algo=dqn algo.target_network=false algo.batch_size=7",
        "algo=ppo env=cartpole",
    )
    first, second, ppo = (create_test_agent(f"{arm} algo.num_envs=4") for arm in arms)
    np.testing.assert_array_equal(first.q_network.flat_parameters, second.q_network.flat_parameters)
    np.testing.assert_array_equal([second.envs.obs, ppo.envs.obs], [first.envs.obs] * 2)
