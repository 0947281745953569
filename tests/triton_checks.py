"""The Triton MLP against autograd: on a GPU or, as a script, in Triton's interpreter."""

import numpy as np
import torch
from gymnasium.spaces import Discrete
from loss_checks import create_trainable_network

from rl_deep.algos.dqn import DQN
from rl_deep.engine.base import TorchEngine
from rl_deep.engine.network import Architecture
from rl_deep.envs.actions import Actions
from rl_deep.heads import ActionValueHead

# category_counts, hidden, activation, row count
CASES = [
    ((0, 0, 0), (64, 64), "tanh", 70),
    ((5, 0, 3), (20,), "relu", 33),
    ((0, 0), (), "relu", 1),
    ((0,) * 17, (32, 48, 16), "tanh", 40),
    ((0, 100), (128,), "relu", 300),
]


def assert_matches_autograd(engine, category_counts, hidden, activation, row_count, tolerance=1e-4):
    rng = np.random.default_rng(0)
    columns = [
        rng.integers(n, size=row_count) if n else rng.normal(size=row_count)
        for n in category_counts
    ]
    observations = np.column_stack(columns).astype(np.float32)
    actions, targets = rng.integers(3, size=(row_count, 1)), rng.normal(size=row_count).astype("f4")
    results = []
    for each_engine in (engine, TorchEngine("cpu")):
        architecture = Architecture(category_counts, 3, hidden, activation)
        network = create_trainable_network(
            each_engine, architecture, DQN.loss, ActionValueHead(Actions(Discrete(3))), 1.0, 0.01
        )
        network.shift[:], network.scale[:] = 0.25, 6.0  # some inputs reach the clipping limit
        x, action, target = map(each_engine.to_array, (observations, actions, targets))
        outputs, input_gradient = network.compute_input_gradient(x)
        network.train_step(x, action=action, target=target, huber_delta=1.0)
        # Adam's first moment is the gradient after its norm is clipped.
        results.append([outputs, input_gradient, network.optimizer.gradient, network.optimizer.m])
    for actual, expected in zip(*results, strict=True):
        assert torch.dist(actual.cpu(), expected) <= tolerance * expected.norm()


if __name__ == "__main__":
    from host_cuda import create_host_engine

    for case in CASES:
        engine = create_host_engine(supports_triton=True)
        assert_matches_autograd(engine, *case)
        print(engine.name)
