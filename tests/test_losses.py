"""A loss is differentiated as it is written, and that gradient is what trains."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from helpers import create_test_agent
from loss_checks import assert_gradient_matches, compute_output_gradient

from rl_deep import UserError
from rl_deep.algos.dqn import DQN, compute_td_loss
from rl_deep.algos.ppo import PPO, compute_ppo_loss
from rl_deep.algos.reinforce import Reinforce, compute_reinforce_loss
from rl_deep.algos.sac import SAC, compute_actor_loss
from rl_deep.engine import ops
from rl_deep.engine.autodiff import Expression, differentiate, format_statements
from rl_deep.engine.base import CompiledEngine, to_numpy
from rl_deep.engine.jit import define_function
from rl_deep.engine.losses import SampleLoss, TorchLoss
from rl_deep.heads import ScalarHead

VALUE, TARGET = np.random.default_rng(0).normal(size=(2, 50)).astype(np.float32)
OUTPUTS = VALUE.reshape(-1, 1)

OPERATIONS = [
    lambda a, b: a + b,
    lambda a, b: 0.5 - a * b,
    lambda a, b: a / (2 + b * b),
    lambda a, b: (abs(a) + 1) ** ops.tanh(b),
    lambda a, b: 2 ** ops.sin(a) - b**2,
    lambda a, b: ops.exp(-abs(a)) * ops.cos(b),
    lambda a, b: ops.log(1 + a * a) + ops.sqrt(1 + b * b),
    lambda a, b: ops.maximum(a, b + 0.1) + ops.clip(b, -0.5, 0.5),
    lambda a, b: ops.where((a > 0) & ~(b >= 1) | (a == 7), -a, 3 * b),
]


@pytest.mark.parametrize("seed", range(40))
def test_random_expressions_differentiate_as_in_autograd(seed):
    def compute(x, y):
        rng, values = np.random.default_rng(seed), [x, y]
        for _ in range(6):
            operation, (j, k) = rng.choice(OPERATIONS), rng.integers(len(values), size=2)
            values.append(operation(values[j], values[k]))
        return sum(values)

    inputs = Expression("x"), Expression("y")
    statements, results = format_statements(differentiate(compute(*inputs), inputs))
    body = [*statements, f"return {', '.join(results)}"]
    compute_gradient = define_function("gradient", ["x", "y"], body, vars(ops))
    point = torch.tensor(np.random.default_rng(seed).normal(size=2), requires_grad=True)
    compute(*point).backward()
    assert compute_gradient(*point.detach().numpy()) == pytest.approx(point.grad.tolist(), rel=1e-9)


def test_data_may_be_a_number_one_entry_or_one_entry_for_each_sample(engine):
    def compute_loss(value, target, weight, offset):
        return weight * ops.tanh(value * target + offset)

    def compute_expected(outputs):
        return 3 * (outputs[:, 0] * torch.tensor(TARGET) + 0.5).tanh()

    data = {"target": TARGET, "weight": np.array([3.0]), "offset": 0.5, "unused": OUTPUTS}
    assert_gradient_matches(engine, compute_loss, ScalarHead(), OUTPUTS, data, compute_expected)


def test_a_torch_loss_may_couple_rows(engine):
    loss = TorchLoss(lambda outputs, value, target: outputs.var() + (value * target).sum())
    gradient = compute_output_gradient(engine, loss, ScalarHead(), OUTPUTS, {"target": TARGET})
    expected = 2 * (VALUE - VALUE.mean()) / (len(VALUE) - 1) + TARGET
    np.testing.assert_allclose(gradient[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize("wrapper", [SampleLoss, TorchLoss])
def test_a_loss_may_have_defaults_and_be_a_partial(wrapper):
    def compute_loss(value, weight, offset=2.0):
        loss = weight * (value + offset) ** 2
        return loss if wrapper is SampleLoss else loss.mean()

    loss = wrapper(partial(compute_loss, weight=25))
    gradient = compute_output_gradient(CompiledEngine(), loss, ScalarHead(), OUTPUTS, {})
    np.testing.assert_allclose(gradient, OUTPUTS + 2, atol=1e-5)


def branch_on_data(value):
    return value if value > 0 else -value


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (SampleLoss(branch_on_data), r"test_losses.py, line \d+: .*branch on data"),
        (SampleLoss(lambda value: math.exp(value)), r"test_losses.py, line \d+: .*Python number"),
        (SampleLoss(lambda value, taget: value), "'taget'.*can name: value, target, rows"),
        (SampleLoss(lambda value, rows: value - rows), r"'rows' has shape \(50, 1\)"),
        (TorchLoss(lambda outputs, target: outputs - target), r"returned shape \(50, 50\)"),
        (SampleLoss(lambda target: -target), "no gradient. It needs one of: value"),
        (SampleLoss(lambda value: np.exp(value)), "only arithmetic and rl_deep.engine.ops"),
        (SampleLoss(lambda value: value.mean()), "wrap it in TorchLoss"),
        (TorchLoss(lambda target: target.mean()), "depends on the network's outputs"),
    ],
)
def test_an_invalid_loss_is_refused(loss, message):
    data = {"target": TARGET, "rows": OUTPUTS}
    with pytest.raises(UserError, match=message):
        compute_output_gradient(CompiledEngine(), loss, ScalarHead(), OUTPUTS, data)


def negate(function):
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    return define_function("negated", names, [f"return -f({', '.join(names)})"], {"f": function})


@pytest.mark.parametrize("engine_name", ["compiled", "torch", "torch_only"])
@pytest.mark.parametrize(
    ("learner", "function", "overrides", "network_name"),
    [
        (DQN, compute_td_loss, "algo=dqn", "q"),
        (SAC, compute_actor_loss, "algo=sac algo.hidden=[8]", "actor"),
        (PPO, compute_ppo_loss, "algo=ppo env=cartpole algo.epochs=1 algo.batch_size=1e6", "actor"),
        (Reinforce, compute_reinforce_loss, "algo=reinforce env.max_steps=10", "actor"),
    ],
    ids=["dqn", "sac", "ppo", "reinforce"],
)
def test_negating_a_learners_loss_negates_its_gradient(
    monkeypatch, engine_name, learner, function, overrides, network_name
):
    def compute_first_gradient():
        agent = create_test_agent(f"{overrides} engine={engine_name}")
        agent.collect()
        agent.update()
        return to_numpy(agent.networks[network_name].optimizer.gradient)

    assert learner.loss.function is function
    gradient = compute_first_gradient()
    monkeypatch.setattr(learner, "loss", SampleLoss(negate(function)))
    assert gradient.any()
    np.testing.assert_allclose(compute_first_gradient(), -gradient, atol=1e-5 * abs(gradient).max())
