"""Heads say what a network's outputs mean. Nothing else branches on the kind of action."""

from rl_deep.heads.base import ActionHead, Head, ScalarHead
from rl_deep.heads.discrete import ActionValueHead, CategoricalHead
from rl_deep.heads.gaussian import GaussianHead, OrderedGaussianHead
from rl_deep.heads.squashed import DeterministicHead, SquashedGaussianHead

__all__ = [
    "ActionHead",
    "ActionValueHead",
    "CategoricalHead",
    "DeterministicHead",
    "GaussianHead",
    "Head",
    "OrderedGaussianHead",
    "ScalarHead",
    "SquashedGaussianHead",
]
