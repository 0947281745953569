"""The compiled network against torch's autograd and Adam."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from helpers import create_test_agent, train
from loss_checks import create_trainable_network
from probes import Echo

import rl_deep
from rl_deep.algos.dqn import DQN
from rl_deep.engine.adam import Adam
from rl_deep.engine.base import CompiledEngine, TorchEngine, to_numpy
from rl_deep.engine.losses import TorchLoss
from rl_deep.engine.network import MASKED_OUTPUT, Architecture
from rl_deep.engine.random import Seed
from rl_deep.engine.selection import choose_device, choose_engine
from rl_deep.envs.actions import Actions
from rl_deep.heads import ActionValueHead

CATEGORY_COUNTS = (0, 3, 0, 0)  # one discrete entry among continuous ones
HEAD = ActionValueHead(Actions(Discrete(5)))


def sample_batch(rng, size):
    obs = rng.normal(size=(size, 4)).astype(np.float32)
    obs[:, 1] = rng.integers(3, size=size)
    return obs, rng.integers(5, size=(size, 1)), rng.normal(size=size).astype(np.float32)


def train_network(engine, architecture, batches, loss=DQN.loss, **options):
    network = create_trainable_network(engine, architecture, loss, HEAD, **options)
    network.shift[:], network.scale[:] = 0.25, 2.0
    for arrays in batches:
        obs, action, target = map(engine.to_array, arrays)
        network.train_step(obs, action=action, target=target, huber_delta=1.0)
    return network


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize(
    ("hidden", "size"), [((), 5), ((7,), 1), ((64, 64), 64), ((9, 33, 1), 300)]
)
def test_engines_give_the_same_gradient(activation, hidden, size):
    architecture = Architecture(CATEGORY_COUNTS, 5, hidden, activation)
    batches = [sample_batch(np.random.default_rng(size), size)]
    actual, expected = (
        train_network(engine, architecture, batches)
        for engine in (CompiledEngine(), TorchEngine("cpu"))
    )
    gradient = to_numpy(expected.optimizer.gradient)
    np.testing.assert_allclose(actual.optimizer.gradient, gradient, atol=1e-6 * abs(gradient).max())


@pytest.mark.parametrize(
    ("other", "loss"),
    [
        ("torch_only", DQN.loss),
        ("torch", DQN.loss),
        ("compiled", TorchLoss(lambda q, target: torch.nn.functional.huber_loss(q, target))),
    ],
)
def test_engines_hold_the_same_weights_after_100_updates(other, loss):
    architecture = Architecture(CATEGORY_COUNTS, 5, (64, 64), "tanh")
    rng = np.random.default_rng(0)
    batches = [sample_batch(rng, 64) for _ in range(100)]
    actual = train_network(CompiledEngine(), architecture, batches, max_grad_norm=0.3).get_weights()
    engine = choose_engine(other, "cpu")
    expected = train_network(engine, architecture, batches, loss, max_grad_norm=0.3).get_weights()
    assert engine.name == other.removesuffix("_only")
    assert actual.keys() == expected.keys()
    for name in actual:
        np.testing.assert_allclose(actual[name], expected[name], atol=5e-6)
    first = train_network(CompiledEngine(), architecture, []).get_weights()
    assert abs(actual["body.2.weight"] - first["body.2.weight"]).max() > 0.01


def test_adam_matches_torch(engine):
    rng = np.random.default_rng(0)
    reference, parameters = torch.zeros(20, requires_grad=True), engine.zeros(20)
    expected, actual = torch.optim.Adam([reference], lr=0.01), Adam(engine, parameters, 0.01, 4.0)
    for _ in range(50):
        gradient = rng.normal(size=20).astype(np.float32)
        reference.grad, actual.gradient[:] = torch.tensor(gradient), engine.to_array(gradient)
        torch.nn.utils.clip_grad_norm_([reference], 4.0)
        expected.step()
        actual.step()
    np.testing.assert_allclose(to_numpy(parameters), reference.detach(), atol=1e-6)


@pytest.mark.parametrize(
    ("activation", "exact"), [("tanh", np.tanh), ("relu", lambda x: x.clip(0))]
)
def test_compiled_activations_are_exact_and_keep_nan(activation, exact):
    network = CompiledEngine().create_network(Architecture((0,), 1, (1,), activation), Seed(0))
    network.flat_parameters[:] = [2, 0, 1, 0]
    x = np.append(np.linspace(-10, 10, 20_001), np.nan).astype(np.float32)[:, None]
    np.testing.assert_allclose(network(x), exact(2 * x.astype(float)), rtol=5e-7)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_engines_give_the_same_input_gradient(activation):
    x = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
    x[:, 0] = 1
    architecture = Architecture((3, 0, 0, 0), 1, (9, 20), activation)
    actual, expected = (
        engine.create_network(architecture, Seed(0)).compute_input_gradient(engine.to_array(x))
        for engine in (CompiledEngine(), TorchEngine("cpu"))
    )
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-6)


def test_a_mask_replaces_outputs_and_is_no_input(engine):
    rng = np.random.default_rng(0)
    obs, mask = sample_batch(rng, 300)[0], rng.random((300, 5)) < 0.5
    plain, masked = (
        engine.create_network(
            Architecture(CATEGORY_COUNTS, 5, (8,), "tanh", is_masked=flag), Seed(0)
        )
        for flag in (False, True)
    )
    expected = np.where(mask, to_numpy(plain(engine.to_array(obs))), MASKED_OUTPUT)
    rows = engine.to_array(np.hstack([obs, mask]))
    for outputs in (masked(rows), masked.predict(rows)):
        np.testing.assert_allclose(to_numpy(outputs), expected, atol=1e-6)
    np.testing.assert_allclose(to_numpy(plain(rows))[mask], expected[mask], atol=1e-6)


class Residual(torch.nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.direct, self.unused = torch.nn.Linear(inputs, outputs), torch.nn.Linear(1, 1)
        self.norm = torch.nn.BatchNorm1d(inputs)

    def forward(self, x):
        return self.direct(x + self.norm(x))


def test_a_network_of_the_users_own_learns_and_loads():
    settings = {"algo.network": Residual, "env": Echo}
    result = train("steps=1000 algo.learning_starts=50 algo.lr=0.01 eval.episodes=20", **settings)
    assert (result["engine"], result["return_mean"]) == ("torch", 1)
    policy = rl_deep.load(result["out"], network=Residual)
    assert [policy(cue) for cue in (-1, 0, 1)] == [-1, 0, 1]
    with pytest.raises(rl_deep.UserError, match="network=MyNetwork"):
        rl_deep.load(result["out"])


def test_auto_takes_cuda_when_there_is_one(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert choose_device("auto", "auto") == "cuda"
    assert choose_engine("compiled", "auto").device.type == "cpu"
    with pytest.raises(rl_deep.UserError, match="finds 1 CUDA"):
        choose_engine("auto", "cuda:1")


def test_a_users_policy_network_starts_at_the_initial_std():
    agent = create_test_agent(
        "algo=ppo env=pendulum algo.initial_std=0.05", **{"algo.network": Residual}
    )
    assert np.exp(agent.actor(agent.envs.obs)[:, 1]) == pytest.approx(0.05, rel=0.35)


@pytest.mark.parametrize("category_counts", [(0, 3), (500, 0)])
def test_predict_matches_the_training_pass_in_chunks(category_counts):
    network = CompiledEngine().create_network(
        Architecture(category_counts, 3, (8,), "tanh"), Seed(0)
    )
    rng = np.random.default_rng(0)
    columns = [rng.integers(n, size=5000) if n else rng.normal(size=5000) for n in category_counts]
    observations = np.column_stack(columns).astype(np.float32)
    outputs = network.predict(observations)
    np.testing.assert_allclose(outputs, network(observations), atol=1e-6)
    assert not np.shares_memory(outputs, network.predict(observations))


def test_a_lazy_module_is_seeded():
    settings = {"algo.network": lambda inputs, outputs: torch.nn.LazyLinear(outputs)}
    first, second = (
        create_test_agent("algo=dqn", **settings).q_network.flat_parameters for _ in range(2)
    )
    np.testing.assert_array_equal(first, second)
