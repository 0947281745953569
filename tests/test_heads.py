"""Heads against torch's distributions, and each learner's loss against its paper."""

import pickle

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from loss_checks import assert_gradient_matches
from scipy.stats import kstest
from torch import distributions as td

from rl_deep.algos.deep import compute_value_loss
from rl_deep.algos.dqn import compute_td_loss
from rl_deep.algos.ppo import compute_ppo_loss
from rl_deep.algos.reinforce import compute_reinforce_loss
from rl_deep.algos.sac import compute_actor_loss
from rl_deep.engine.base import to_numpy
from rl_deep.engine.network import MASKED_OUTPUT
from rl_deep.engine.random import Seed
from rl_deep.envs.actions import Actions
from rl_deep.heads import (
    ActionValueHead,
    CategoricalHead,
    DeterministicHead,
    GaussianHead,
    OrderedGaussianHead,
    ScalarHead,
    SquashedGaussianHead,
)

N = 200
TWO_ENTRIES, VECTOR = Actions(MultiDiscrete([2, 4])), Actions(Box(-1, 1, (3,)))
DISTRIBUTION_HEADS = {
    "categorical": CategoricalHead(Actions(Discrete(6))),
    "by_entry": CategoricalHead(TWO_ENTRIES, joint=False),
    "gaussian": GaussianHead(VECTOR),
}


@pytest.fixture(params=DISTRIBUTION_HEADS)
def head(request):
    return DISTRIBUTION_HEADS[request.param]


def sample_case(head):
    """Return old outputs, new outputs and an action, for a head with six outputs."""
    rng = np.random.default_rng(0)
    old_outputs = rng.normal(0, 0.5, (N, 6)).astype(np.float32)
    outputs = old_outputs + rng.normal(0, 0.2, (N, 6)).astype(np.float32)
    if isinstance(head, GaussianHead):
        return old_outputs, outputs, rng.normal(size=(N, 3)).astype(np.float32)
    return old_outputs, outputs, rng.integers(head.counts, size=(N, head.entry_count))


def compute_torch_terms(head, outputs, old_outputs, action):
    """Return the log-probability, entropy and KL(old ‖ new), by torch.distributions."""

    def create_distributions(rows):
        if isinstance(head, GaussianHead):
            return [td.Normal(rows[:, k], rows[:, 3 + k].clamp(-5, 0).exp()) for k in range(3)]
        return [td.Categorical(logits=block) for block in rows.split(head.counts, 1)]

    new, old = (create_distributions(torch.as_tensor(rows)) for rows in (outputs, old_outputs))
    log_prob = sum(d.log_prob(a) for d, a in zip(new, torch.as_tensor(action).T, strict=True))
    return log_prob, sum(d.entropy() for d in new), sum(map(td.kl_divergence, old, new))


def compute_term(engine, head, name, *arrays):
    result = engine.zeros(len(arrays[0]))
    head.create_term_kernel(engine, name)(result, *map(engine.to_array, arrays))
    return to_numpy(result)


def test_terms_match_torch_distributions(engine, head):
    old_outputs, outputs, action = sample_case(head)
    actual = [
        compute_term(engine, head, "log_prob", outputs, action),
        compute_term(engine, head, "entropy", outputs),
        compute_term(engine, head, "kl", outputs, old_outputs),
    ]
    expected = compute_torch_terms(head, outputs, old_outputs, action)
    np.testing.assert_allclose(actual, torch.stack(expected), rtol=1e-5, atol=1e-6)


def test_kl_is_finite_where_a_probability_underflows(engine):
    head, uniform, skewed = (
        CategoricalHead(Actions(Discrete(2))),
        *np.float32([[[0, 0]], [[0, -120]]]),
    )
    assert compute_term(engine, head, "kl", skewed, uniform) == pytest.approx(59.3069, abs=1e-3)
    assert compute_term(engine, head, "kl", uniform, skewed) == pytest.approx(np.log(2))


def test_masked_outputs_count_as_absent(engine):
    head = DISTRIBUTION_HEADS["categorical"]
    old_outputs, outputs, action = sample_case(head)
    action %= 4
    expected = compute_torch_terms(
        CategoricalHead(Actions(Discrete(4))), outputs[:, :4], old_outputs[:, :4], action
    )
    outputs[:, 4:] = old_outputs[:, 4:] = MASKED_OUTPUT
    actual = [
        compute_term(engine, head, "log_prob", outputs, action),
        compute_term(engine, head, "entropy", outputs),
        compute_term(engine, head, "kl", outputs, old_outputs),
    ]
    np.testing.assert_allclose(actual, torch.stack(expected), rtol=1e-5, atol=1e-6)


def sample_actions(engine, head, row, epsilon=None, count=40_000):
    streams = engine.create_random_streams(Seed(0), count)
    sample, action = head.allocate_samples(engine, count), head.allocate_actions(engine, count)
    if epsilon is None:
        sampler = head.create_sampler(engine, streams)
    else:
        epsilons = engine.to_array(np.full(count, float(epsilon)))
        sampler = head.create_epsilon_greedy_sampler(engine, streams, epsilons)
    outputs = engine.to_array(np.tile(np.float32(row), (count, 1)))
    sampler(outputs, sample, action.reshape(count, -1), None)
    return to_numpy(sample), to_numpy(action)


def compute_frequencies(actions, count):
    return np.bincount(actions, minlength=count) / len(actions)


def test_each_entry_samples_its_own_softmax(engine):
    first, second = [0.2, 0.8], [0.1, 0.5, 0.4]
    row = [*np.log(first) + 7, *np.log(second), MASKED_OUTPUT]
    _, action = sample_actions(engine, DISTRIBUTION_HEADS["by_entry"], row)
    frequencies = compute_frequencies(4 * action[:, 0] + action[:, 1], 8)
    assert frequencies == pytest.approx(np.outer(first, [*second, 0]).ravel(), abs=0.01)
    assert action[:, 1].max() == 2


@pytest.mark.parametrize("noise", [0.0, 1 - 2.0**-24])
def test_extreme_noise_never_selects_a_masked_action(noise):
    head, rng = DISTRIBUTION_HEADS["categorical"], np.random.default_rng(0)
    outputs, noises = rng.normal(size=(5000, 6)).astype("f4"), np.full((5000, 1), noise, "f4")
    outputs[:, [0, 5]] = MASKED_OUTPUT
    exported = head.select_tensor_actions(torch.tensor(outputs), torch.tensor(noises)).numpy()
    assert {*head.select_actions(outputs, noises), *exported} <= {1, 2, 3, 4}


@pytest.mark.parametrize(
    ("row", "epsilon", "expected"),
    [
        ((1, 1, 0), 0.0, (1 / 2, 1 / 2, 0)),
        ((1, 1, 0), 0.3, (0.45, 0.45, 0.1)),
        ((2, -1, 2), 0.0, (1 / 2, 0, 1 / 2)),
        ((0, 0, 5), 1.0, (1 / 3, 1 / 3, 1 / 3)),
        ((-1e6, MASKED_OUTPUT, 5), 1.0, (1 / 2, 0, 1 / 2)),
    ],
)
def test_epsilon_greedy_is_uniform_over_ties_and_legal_actions(engine, row, epsilon, expected):
    _, action = sample_actions(engine, ActionValueHead(Actions(Discrete(3))), row, epsilon)
    frequencies = compute_frequencies(action, 3)
    assert frequencies == pytest.approx(expected, abs=0.01)
    assert list(frequencies == 0) == [p == 0 for p in expected]


def test_a_gaussian_sample_is_unclipped_and_its_action_is_scaled(engine):
    head = GaussianHead(Actions(Box(10, 30, (1,))))
    sample, action = sample_actions(engine, head, [0.5, np.log(0.8)])
    assert kstest((sample[:, 0] - 0.5) / 0.8, "norm").pvalue > 0.001
    np.testing.assert_allclose(action, 20 + 10 * sample.clip(-1, 1), rtol=1e-6)


def test_an_ordered_head_samples_with_its_stated_probabilities(engine):
    head, row = OrderedGaussianHead(Actions(Discrete(5), ordered=True)), [0.3, np.log(0.5)]
    (expected,) = head.compute_probabilities(np.array([row]))
    assert compute_frequencies(sample_actions(engine, head, row)[1], 5) == pytest.approx(
        expected, abs=0.01
    )
    assert head.select_actions(np.float32([[np.nan, 0], [9, 0]])).tolist() == [0, 4]


def test_a_head_can_be_pickled(head):
    _, outputs, _ = sample_case(head)
    copy = pickle.loads(pickle.dumps(head))
    np.testing.assert_array_equal(copy.select_actions(outputs), head.select_actions(outputs))


@pytest.mark.parametrize(("beta", "clip_range"), [(0.7, np.inf), (0.0, 0.2)])
def test_the_ppo_loss_is_the_papers(engine, head, beta, clip_range):
    old_outputs, outputs, action = sample_case(head)
    old_log_prob = compute_torch_terms(head, old_outputs, old_outputs, action)[0]
    advantage = torch.linspace(-2, 2, N)

    def compute_expected(outputs):
        log_prob, entropy, kl = compute_torch_terms(head, outputs, old_outputs, action)
        ratio = (log_prob - old_log_prob).exp()
        clipped = ratio.clamp(1 - clip_range, 1 + clip_range)
        return -(torch.min(ratio * advantage, clipped * advantage) - beta * kl + 0.1 * entropy)

    data = {"old_outputs": old_outputs, "action": action, "old_log_prob": old_log_prob.numpy()}
    data |= {"advantage": advantage.numpy(), "beta": np.array([beta])}
    data |= {"clip_range": clip_range, "entropy_bonus": 0.1}
    assert_gradient_matches(engine, compute_ppo_loss, head, outputs, data, compute_expected)


def test_the_reinforce_loss_is_the_papers(engine, head):
    _, outputs, action = sample_case(head)
    advantage = torch.linspace(-2, 2, N)

    def compute_expected(outputs):
        log_prob, entropy, _ = compute_torch_terms(head, outputs, outputs, action)
        return -log_prob * advantage - 0.1 * entropy

    data = {"action": action, "advantage": advantage.numpy(), "entropy_bonus": 0.1}
    assert_gradient_matches(engine, compute_reinforce_loss, head, outputs, data, compute_expected)


def test_a_log_std_beyond_its_bounds_has_no_gradient(engine):
    head = DISTRIBUTION_HEADS["gaussian"]
    _, outputs, action = sample_case(head)
    outputs[::2, 3:], outputs[1::2, 4] = -200, 200

    def compute_expected(outputs):
        log_prob, entropy, _ = compute_torch_terms(head, outputs, outputs, action)
        return -log_prob - 0.1 * entropy

    data = {"action": action, "advantage": np.ones(N, "f4"), "entropy_bonus": 0.1}
    assert_gradient_matches(engine, compute_reinforce_loss, head, outputs, data, compute_expected)


@pytest.mark.parametrize("huber_delta", [0.5, np.inf])
def test_the_td_loss_is_hubers_on_the_sum_over_entries(engine, huber_delta):
    head = ActionValueHead(TWO_ENTRIES, joint=False)
    target, outputs, action = sample_case(head)
    target = 3 * target[:, 0]

    def compute_expected(outputs):
        q = outputs.gather(1, torch.tensor(action + np.array([0, 2]))).sum(1)
        delta = min(huber_delta, 1e9)
        return torch.nn.functional.huber_loss(q, torch.tensor(target), "none", delta)

    data = {"action": action, "target": target, "huber_delta": huber_delta}
    assert_gradient_matches(engine, compute_td_loss, head, outputs, data, compute_expected)


def test_the_value_loss_is_half_the_squared_error(engine):
    value, target = np.random.default_rng(0).normal(size=(2, N)).astype(np.float32)

    def compute_expected(outputs):
        return (outputs[:, 0] - torch.tensor(target)) ** 2 / 2

    arguments = ScalarHead(), value.reshape(N, 1), {"target": target}, compute_expected
    assert_gradient_matches(engine, compute_value_loss, *arguments)


def linearize_test_critic(action):
    """Return the data of the term `q`, for the critic Q(a) = Σ sin 3a."""
    return {
        "action": action,
        "q_value": np.sin(3 * action).sum(1),
        "q_gradient": 3 * np.cos(3 * action),
    }


@pytest.mark.parametrize("mean_offset", [0, 20, -500], ids=["plain", "saturated", "far"])
def test_the_sac_actor_loss_is_the_papers(engine, mean_offset):
    head = SquashedGaussianHead(VECTOR)
    _, outputs, noise = sample_case(DISTRIBUTION_HEADS["gaussian"])
    outputs[:, :3] += mean_offset

    def compute_expected(outputs):
        mean, std = outputs[:, :3].double(), outputs[:, 3:].double().clamp(-5, 2).exp()
        u = mean + std * torch.tensor(noise)
        log_prob = td.Normal(mean, std).log_prob(u) - td.TanhTransform().log_abs_det_jacobian(
            u, None
        )
        return (0.3 * log_prob - (3 * u.tanh()).sin()).sum(1)

    tangent = linearize_test_critic(head.select_actions(outputs, noise))
    data = {"noise": noise, "alpha": np.float32([0.3]), **tangent}
    assert_gradient_matches(engine, compute_actor_loss, head, outputs, data, compute_expected)


def test_a_deterministic_head_has_the_critics_value_and_gradient(engine):
    head, outputs = DeterministicHead(VECTOR), sample_case(DISTRIBUTION_HEADS["gaussian"])[2]
    data = linearize_test_critic(np.tanh(outputs))

    def compute_expected(outputs):
        return (3 * outputs.tanh()).sin().sum(1) ** 2

    assert_gradient_matches(engine, lambda q: q * q, head, outputs, data, compute_expected)
