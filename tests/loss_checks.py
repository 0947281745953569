"""A written loss against autograd on an independent statement of it."""

import numpy as np
import torch

from rl_deep.engine.adam import Adam
from rl_deep.engine.base import to_numpy
from rl_deep.engine.losses import SampleLoss
from rl_deep.engine.random import Seed


def compute_output_gradient(engine, loss, head, outputs, data):
    gradient = engine.to_array(np.full_like(outputs, np.nan))
    data = {name: engine.to_array(x) if np.ndim(x) else x for name, x in data.items()}
    loss.bind(engine, head.terms)(engine.to_array(outputs), gradient, data)
    return to_numpy(gradient)


def assert_gradient_matches(engine, function, head, outputs, data, compute_expected):
    """`compute_expected` maps a tensor of outputs to each sample's loss."""
    actual = compute_output_gradient(engine, SampleLoss(function), head, outputs, data)
    leaf = torch.tensor(outputs, requires_grad=True)
    compute_expected(leaf).mean().backward()
    assert leaf.grad.any()
    np.testing.assert_allclose(actual, leaf.grad, atol=1e-5 * float(leaf.grad.abs().max()))


def create_trainable_network(engine, architecture, loss, head, lr=1e-3, max_grad_norm=None):
    network = engine.create_network(architecture, Seed(0))
    optimizer = Adam(engine, network.flat_parameters, lr, max_grad_norm)
    network.configure_training(loss.bind(engine, head.terms), optimizer)
    return network
