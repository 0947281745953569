"""Exact solvers against published values, brute force and each other."""

import tracemalloc
from itertools import product

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv
from helpers import create_test_task
from scipy import sparse

from rl_deep import UserError
from rl_deep.planning import MDP, METHODS, policy_values, solve


def create_random_arrays(seed, state_count, action_count):
    rng = np.random.default_rng(seed)
    transitions = rng.random((state_count, action_count, state_count)) ** 4 * (
        rng.random((state_count, action_count, state_count)) < 0.4
    )
    transitions[:, :, rng.integers(state_count)] += 0.01
    return transitions / transitions.sum(-1, keepdims=True), rng.normal(
        0, 5, (state_count, action_count)
    )


def solve_dense_values(transitions, reward, gamma, policy):
    rows = np.arange(len(policy)), np.array(policy)
    return np.linalg.solve(np.eye(len(policy)) - gamma * transitions[rows], reward[rows])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("seed", "gamma"), [*enumerate([0.0, 0.5, 0.9, 0.99, 0.999])])
def test_every_method_finds_the_best_of_all_policies(method, seed, gamma):
    transitions, reward = create_random_arrays(seed, 5, 3)
    expected = np.max(
        [solve_dense_values(transitions, reward, gamma, p) for p in product(range(3), repeat=5)], 0
    )
    solution = solve(MDP.from_arrays(transitions, reward, gamma), method)
    assert solution.converged
    assert abs(solution.values - expected).max() <= solution.error_bound + 1e-9 <= 1.001e-6
    np.testing.assert_allclose(solution.q, reward + gamma * transitions @ expected, atol=1e-6)
    np.testing.assert_allclose(
        solve_dense_values(transitions, reward, gamma, solution.policy), expected
    )


@pytest.mark.parametrize("seed", range(5))
def test_methods_agree_on_larger_sparse_mdps_with_terminal_states(seed):
    transitions, reward = create_random_arrays(seed, 60, 4)
    mdp = MDP.from_arrays(
        sparse.csr_array(transitions.reshape(-1, 60)), reward, 0.97, terminal=[3, 7]
    )
    first, *others = (solve(mdp, method).values for method in METHODS)
    np.testing.assert_allclose(others, [first] * 3, atol=2e-6)
    assert first[3] == 0


@pytest.mark.parametrize("method", METHODS)
def test_every_method_solves_a_deterministic_mdp(method):
    rng = np.random.default_rng(0)
    transitions, reward = np.eye(5)[rng.integers(5, size=(5, 3))], rng.normal(size=(5, 3))
    policies = product(range(3), repeat=5)
    expected = np.max([solve_dense_values(transitions, reward, 0.9, p) for p in policies], 0)
    solution = solve(MDP.from_arrays(transitions, reward, 0.9), method)
    np.testing.assert_allclose(solution.values, expected, atol=1e-6)


def test_policy_values_solve_the_linear_system():
    transitions, reward = create_random_arrays(0, 30, 3)
    policy = np.arange(30) % 3
    values = policy_values(MDP.from_arrays(transitions, reward, 0.99), policy)
    np.testing.assert_allclose(
        values, solve_dense_values(transitions, reward, 0.99, policy), atol=1e-9
    )


def test_policy_values_of_a_stochastic_policy():
    transitions, reward = create_random_arrays(0, 30, 3)
    policy = np.random.default_rng(0).dirichlet(np.ones(3), 30)
    chain = np.einsum("sa,sat->st", policy, transitions)
    expected = np.linalg.solve(np.eye(30) - 0.99 * chain, (policy * reward).sum(1))
    mdp = MDP.from_arrays(transitions, reward, 0.99)
    np.testing.assert_allclose(policy_values(mdp, policy), expected, atol=1e-9)
    with pytest.raises(UserError, match=r"policy\[0\] must be probabilities"):
        policy_values(mdp, 2 * policy)


@pytest.mark.parametrize("iterations", [1, 3, 20])
def test_an_unconverged_solver_reports_it_and_its_error_bound_holds(iterations):
    mdp = MDP.from_arrays(*create_random_arrays(1, 20, 3), 0.99)
    truncated = solve(mdp, "value_iteration", max_iterations=iterations)
    assert not truncated.converged
    assert abs(truncated.values - solve(mdp).values).max() <= truncated.error_bound


def test_policy_iteration_stops_when_actions_tie():
    transitions, _ = create_random_arrays(2, 40, 5)
    solution = solve(
        MDP.from_arrays(transitions, np.full((40, 5), 0.1), 0.99), "policy_iteration", 1e-30
    )
    assert solution.iterations <= 3
    np.testing.assert_allclose(solution.values, 10)


@pytest.mark.parametrize(
    ("env", "gamma", "value"),
    [
        ("gridworld", 0.95, 7.285371),
        ("FrozenLake-v1", 0.99, 0.542026),
        ("FrozenLake8x8-v1", 0.99, 0.414640),
        ("CliffWalking-v1", 0.99, -12.247898),
        ("Taxi-v4", 0.99, 6.327464),
    ],
)
def test_known_optima(env, gamma, value):
    mdp = create_test_task(f"env={env}").create_mdp(gamma)
    assert [solve(mdp, method).start_value for method in METHODS] == pytest.approx(
        [value] * 4, abs=2e-6
    )


def test_the_optimum_of_cruise():
    task = create_test_task("env=cruise")
    solution = solve(task.create_mdp(0.99))
    assert solution.start_value == pytest.approx(99.840083, abs=1e-6)
    state_count = [45, 250 * 76 + 45, 300 * 76, 500 * 76 + 45]
    assert solution.values[state_count] == pytest.approx(
        [52.093944, 97.089814, 108.679877, 161.855888], abs=1e-6
    )
    assert simulate_final_speed(task, solution.policy, 45) == pytest.approx(19.9)


def simulate_final_speed(task, policy, state):
    for _ in range(200):
        state = task.tables.next_state[state, policy[state], 0]
    return task.tables.observations[state, 0]


def test_cruise_without_a_distance_price_stops():
    task = create_test_task("env=cruise env.distance_price=0 env.resolution=0.5")
    assert simulate_final_speed(task, solve(task.create_mdp(0.99)).policy, 9) == 0


def test_methods_agree_on_a_coarse_noisy_cruise():
    mdp = create_test_task(
        "env=cruise env.resolution=0.5 env.max_speed=25 env.noise=0.2"
    ).create_mdp(0.95)
    first, *others = (solve(mdp, method).values for method in METHODS)
    np.testing.assert_allclose(others, [first] * 3, atol=2e-6)


def test_a_table_may_list_a_state_twice_and_its_goal_need_not_absorb():
    table = {
        0: {0: [(0.25, 1, 4.0, True), (0.25, 1, 0.0, True), (0.5, 0, 0.0, False)]},
        1: {0: [(1.0, 1, 100.0, False)]},
    }
    assert solve(MDP.from_table(table, [1, 0], 0.5)).start_value == pytest.approx(1 / 0.75)


class DoubledReward(CliffWalkingEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, 2 * reward, *rest


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        (lambda: gym.wrappers.ClipReward(gym.make("Taxi-v4"), -20, 15), "wrapper ClipReward"),
        (lambda: gym.make("Taxi-v4", fickle_passenger=True), "fickle"),
        (DoubledReward, "mean reward is below"),
    ],
)
def test_a_table_that_the_environment_does_not_follow_is_not_used(env, reason):
    with pytest.raises(UserError, match=reason):
        create_test_task(env=env).create_mdp(0.99)


def test_a_map_that_differs_between_copies_is_refused():
    with pytest.raises(UserError, match="samples its own map"):
        create_test_task("env=FrozenLake-v1 +env.kwargs.map_name=null")


def create_modified_arguments(modify):
    transitions, reward = create_random_arrays(0, 4, 2)
    arguments = {"transitions": transitions, "reward": reward, "gamma": 0.9}
    modify(arguments)
    return arguments


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda a: a["transitions"][2, 1].fill(0.2), "state 2, action 1 sum to 0.8"),
        (lambda a: a["transitions"][1].put(range(4), [2, -1, 0, 0]), "action 0 include a negative"),
        (lambda a: a["reward"].put(5, np.nan), r"reward\[2, 1\] is nan"),
        (lambda a: a.update(transitions=a["transitions"].swapaxes(0, 1)), r"shape \(4, 2, 4\)"),
        (lambda a: a.update(gamma=1), "gamma < 1"),
        (lambda a: a.update(start=[1, 1, 0, 0]), "start must hold"),
        (lambda a: a.update(terminal=[4]), "no state 4"),
        (lambda a: a.update(terminal=[0, 0, 0, 1]), "ambiguous"),
        (lambda a: a.update(terminal=np.array([0.0, 1.0, 1.0])), "ambiguous"),
        (lambda a: a.update(terminal=[False, True]), r"terminal must have shape \(4,\)"),
        (lambda a: a["reward"].put(5, np.inf), r"reward\[2, 1\] is inf"),
        (lambda a: a["reward"][2].fill(-np.inf), "state 2 is -inf, so it has no allowed action"),
        (lambda a: a.update(transitions=[sparse.eye(4)] * 3), r"reward must have shape \(4, 3\)"),
        (lambda a: a.update(transitions=[sparse.eye(4), sparse.eye(3)]), r"transitions\[1\] must"),
    ],
)
def test_an_invalid_model_is_refused_with_the_index_named(modify, message):
    with pytest.raises(UserError, match=message):
        MDP.from_arrays(**create_modified_arguments(modify))


@pytest.mark.parametrize(
    "overrides", ["env=gridworld env.size=100000", "env=cruise env.resolution=0.001"]
)
def test_a_model_too_large_is_refused_before_it_is_built(overrides):
    with pytest.raises(UserError, match="A model of"):
        create_test_task(overrides)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"transitions": sparse.eye_array(2)}, r"transitions must have shape \(4, 2\)"),
        ({"transitions": sparse.csr_array(([1.0], [7], [0, 1, 1, 1, 1]), (4, 2))}, "indices"),
        ({"transitions": np.full((4, 2), 0.6)}, "sum to 1.2"),
        ({"transitions": np.full((4, 2), np.nan)}, "probability nan"),
        ({"transitions": np.full((4, 2), -0.1)}, "probability -0.1"),
        ({"reward": np.zeros(4)}, "reward must have shape"),
        ({"start": [1.0]}, r"start must have shape \(2,\)"),
        ({"gamma": np.nan}, "gamma < 1"),
    ],
)
def test_the_constructor_validates_its_fields(fields, message):
    valid = {"transitions": np.full((4, 2), 0.5), "reward": np.ones((2, 2), int), "start": [1, 0]}
    assert solve(MDP(**valid, gamma=0.5)).start_value == pytest.approx(2)
    with pytest.raises(UserError, match=message):
        MDP(**{**valid, "gamma": 0.5, **fields})


@pytest.mark.parametrize("method", METHODS)
def test_a_reward_of_negative_infinity_forbids_an_action(method):
    # Puterman's two-state example, as in QuantEcon's documentation.
    transitions = [[[0.5, 0.5], [0, 1]], [[0, 0], [0, 1]]]
    mdp = MDP.from_arrays(transitions, [[5, 10], [-np.inf, -1]], 0.95)
    solution = solve(mdp, method)
    assert solution.policy.tolist() == [0, 1]
    np.testing.assert_allclose(solution.q, [[-60 / 7, -9], [-np.inf, -20]], atol=1e-5)


def test_only_states_that_lead_to_a_forbidden_action_have_infinite_values():
    transitions = np.eye(3)[[[1, 2], [2, 2], [2, 2]]]
    mdp = MDP.from_arrays(transitions, [[0, 0], [-np.inf, 0], [1, 1]], 0.5)
    assert policy_values(mdp, [0, 0, 0]).tolist() == [-np.inf, -np.inf, 2]
    assert policy_values(mdp, [[0, 1], [0.5, 0.5], [1, 0]]).tolist() == [1, -np.inf, 2]


@pytest.mark.parametrize("terminal", [[3], {3}, np.arange(7) == 3])
def test_every_layout_gives_the_same_model(terminal, monkeypatch):
    monkeypatch.setattr("rl_deep.planning.arrays.BLOCK_ROWS", 6)
    transitions, _ = create_random_arrays(3, 7, 3)
    rewards = np.random.default_rng(0).normal(size=transitions.shape)
    expected_reward = (transitions * rewards).sum(2)
    rewards[transitions == 0] = -np.inf  # impossible transitions forbid nothing
    rewards[2, 1] = expected_reward[2, 1] = -np.inf
    expected = transitions.copy()
    expected[3] = expected[:, :, 3] = expected[2, 1] = expected_reward[3] = 0
    per_action = [sparse.coo_matrix(matrix) for matrix in transitions.swapaxes(0, 1)]
    stacked = sparse.csr_array(transitions.reshape(-1, 7))
    for arguments in [
        (transitions, rewards),
        (stacked, sparse.csr_array(rewards.reshape(-1, 7))),
        (stacked, sparse.csr_array(expected_reward)),
        (per_action, expected_reward),
        (per_action, rewards.swapaxes(0, 1)),
        (np.array(per_action, object), [sparse.csr_matrix(r) for r in rewards.swapaxes(0, 1)]),
    ]:
        mdp = MDP.from_arrays(*arguments, 0.9, terminal=terminal)
        np.testing.assert_allclose(mdp.transitions.toarray(), expected.reshape(-1, 7))
        np.testing.assert_allclose(mdp.reward, expected_reward)
    np.testing.assert_equal(stacked.toarray(), transitions.reshape(-1, 7))


def test_from_arrays_allocates_under_twice_its_input():
    state_count = 100_000
    matrices = [sparse.eye_array(state_count, format="csr") for _ in range(4)]
    reward = np.zeros((state_count, 4))
    input_bytes = reward.nbytes + sum(
        array.nbytes for m in matrices for array in (m.data, m.indices, m.indptr)
    )
    tracemalloc.start()
    MDP.from_arrays(matrices, reward, 0.9, terminal=[5])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2 * input_bytes


@pytest.mark.parametrize("method", ["modified_policy_iteration", "policy_iteration"])
def test_a_discount_near_one_is_solved(method):
    gamma = 0.999999999
    transitions, reward = create_random_arrays(4, 5, 3)
    policies = product(range(3), repeat=5)
    expected = np.max([solve_dense_values(transitions, reward, gamma, p) for p in policies], 0)
    solution = solve(MDP.from_arrays(transitions, reward, gamma), method)
    assert solution.is_rounding_limited
    assert abs(solution.values - expected).max() <= solution.error_bound < 1e-4 * expected.max()


def test_a_long_cycle_is_evaluated_at_a_discount_near_one(monkeypatch):
    state_count, gamma = 5000, 0.999999999
    cycle = sparse.eye_array(state_count, format="csr")[
        np.random.default_rng(0).permutation(state_count)
    ]
    reward = np.random.default_rng(1).random(state_count)
    mdp, policy = MDP.from_arrays(cycle, reward, gamma), np.zeros(state_count)
    assert policy_values(mdp, policy).mean() == pytest.approx(reward.mean() / (1 - gamma))
    assert solve(mdp, "value_iteration").iterations == 2000
    monkeypatch.setattr("rl_deep.planning.evaluation.MAX_FACTORED_ENTRIES", 0)
    with pytest.raises(UserError, match="too close to 1"):
        policy_values(mdp, policy)


class Queue(gym.Env):
    """A queue of up to 29 jobs. `P` lists mean rewards, for arrivals with probability 0.4."""

    observation_space, action_space = gym.spaces.Discrete(30), gym.spaces.Discrete(2)

    def __init__(self, arrival_rate=0.4, bonus_rate=0.02, start_rate=0.5):
        self.arrival_rate, self.bonus_rate, self.start_rate = arrival_rate, bonus_rate, start_rate
        self.initial_state_distrib = np.eye(30)[:2].mean(0)
        self.P = {
            s: {
                a: [
                    (p, self.get_next_state(s, a, n), 1 - s, False) for n, p in [(0, 0.6), (1, 0.4)]
                ]
                for a in range(2)
            }
            for s in range(30)
        }

    def get_next_state(self, state, action, arrivals):
        return min(max(state - action, 0) + arrivals, 29)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.random() < self.start_rate)
        return self.state, {}

    def step(self, action):
        reward = 50 * (self.np_random.random() < self.bonus_rate) - self.state
        arrivals = int(self.np_random.random() < self.arrival_rate)
        self.state = self.get_next_state(self.state, action, arrivals)
        return self.state, reward, False, False, {}


def test_a_table_of_mean_rewards_is_accepted():
    expected = MDP.from_table(Queue().P, Queue().initial_state_distrib, 0.9)
    np.testing.assert_equal(create_test_task(env=Queue).create_mdp(0.9).reward, expected.reward)


class LargerGoalReward(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, 2 * reward, *rest


class FewerStarts(TaxiEnv):
    def reset(self, *, seed=None, options=None):
        state, info = super().reset(seed=seed)
        return self.reset() if state // 100 == 2 else (state, info)


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        (lambda: Queue(arrival_rate=0.45), "steps.* do not have the frequencies"),
        (lambda: Queue(bonus_rate=0.03), "mean reward.* is above"),
        (lambda: Queue(start_rate=0.7), "initial states do not have the frequencies"),
        (LargerGoalReward, "mean reward.* is above"),
        (FewerStarts, "initial states"),
    ],
)
def test_a_table_with_the_right_outcomes_and_wrong_statistics_is_refused(env, reason):
    with pytest.raises(UserError, match=reason):
        create_test_task(env=env).create_mdp(0.9)


class Coin(gym.Env):
    """Draws one number per step and none in `reset`, as the test's own policy does."""

    observation_space = action_space = gym.spaces.Discrete(2)
    initial_state_distrib = (1, 0)
    P = dict.fromkeys(range(2), dict.fromkeys(range(2), ((0.5, 0, 0, False), (0.5, 1, 1, False))))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        state = int(self.np_random.random() < 0.5)
        return state, state, False, False, {}


def test_the_sampled_actions_are_independent_of_the_environments_generator():
    assert solve(create_test_task(env=Coin).create_mdp(0.9)).start_value == pytest.approx(5)
