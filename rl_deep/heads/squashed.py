"""Heads that squash their outputs with tanh, and learn from a critic's gradient at the action.

Their term `q` is the critic's tangent at the stored `action`, Q + ∂Q/∂a·(a − action). It has the
critic's value and gradient there, so the critic itself stays out of the actor's backward pass.
"""

import math
from typing import Any, override

import numpy as np
from numpy.typing import NDArray

from rl_deep.engine.losses import Term
from rl_deep.engine.ops import clip, exp, log, tanh
from rl_deep.engine.types import Array, Index, Value
from rl_deep.envs.actions import Actions
from rl_deep.envs.spaces import UNBOUNDED
from rl_deep.errors import UserError
from rl_deep.heads.base import ActionHead
from rl_deep.heads.gaussian import (
    LOG_SQRT_TAU,
    add_log_std_gradient,
    get_log_std,
    normalize_actions,
    scale_action,
)

MAX_LOG_STD = 2.0  # the entropy is that of the squashed action, so wide noise earns nothing
_LOG_PROB_CONSTANT = LOG_SQRT_TAU + 2 * math.log(2)
# For `encode_greedy_actions`: a bound short of where tanh saturates, and the noise to explore with.
_MAX_IMITATED_ACTION, _IMITATED_LOG_STD = 0.99, -1.0


def _select_greedy(outputs: Array, i: Index, k: int) -> Value:
    return tanh(outputs[i, k])


class SquashedHead(ActionHead):
    def __init__(self, actions: Actions) -> None:
        super().__init__(actions)
        scaling = actions.scaling
        if not actions.size or (scaling.high.astype(float) - scaling.low > UNBOUNDED).any():
            raise UserError(
                "This learner needs continuous actions with bounds, but this task's are "
                f"{actions.space}. Use algo=ppo, or env=pendulum."
            )
        self.entry_count, self.action_shape = actions.size, (actions.size,)
        self.select_greedy, self.convert = _select_greedy, scale_action

    @override
    def encode_greedy_actions(
        self, actions: NDArray[Any], values: NDArray[Any] | None
    ) -> NDArray[Any]:
        outputs = np.full((len(actions), self.output_count), _IMITATED_LOG_STD)
        squashed = normalize_actions(actions, self.actions.scaling)
        squashed = squashed.clip(-_MAX_IMITATED_ACTION, _MAX_IMITATED_ACTION)
        outputs[:, : self.entry_count] = np.arctanh(squashed)
        return outputs


def _scale_noise(outputs: Array, i: Index, k: int, noise: Value) -> Value:
    return exp(get_log_std(outputs, i, k, MAX_LOG_STD)) * noise


def _select(outputs: Array, i: Index, k: int, noise: Value) -> Value:
    return tanh(outputs[i, k] + _scale_noise(outputs, i, k, noise))


def _compute_log_prob(outputs: Array, i: Index, noise: Array) -> Value:
    """Σ log N(u) − log(1 − tanh² u), where u = μ + σ·ξ.

    1 − tanh² u rounds to 0 by u = 10, so it is computed as 4·e^(−2|u|) / (1 + e^(−2|u|))².
    """
    log_prob = 0.0
    for k in range(noise.shape[1]):
        magnitude = abs(outputs[i, k] + _scale_noise(outputs, i, k, noise[i, k]))
        log_prob += 2 * (magnitude + log(1 + exp(-2 * magnitude))) - noise[i, k] * noise[i, k] / 2
        log_prob -= get_log_std(outputs, i, k, MAX_LOG_STD) + _LOG_PROB_CONSTANT
    return log_prob


def _add_log_prob_gradient(
    gradient: Array, weight: Value, outputs: Array, i: Index, noise: Array
) -> None:
    for k in range(noise.shape[1]):
        offset = _scale_noise(outputs, i, k, noise[i, k])
        mean_gradient = 2 * weight * tanh(outputs[i, k] + offset)
        gradient[i, k] += mean_gradient
        add_log_std_gradient(gradient, mean_gradient * offset - weight, outputs, i, k, MAX_LOG_STD)


def _compute_q(
    outputs: Array, i: Index, noise: Array, action: Array, q_value: Array, q_gradient: Array
) -> Value:
    q: Value = q_value[i]
    for k in range(action.shape[1]):
        q = q + q_gradient[i, k] * (_select(outputs, i, k, noise[i, k]) - action[i, k])
    return q


def _add_q_gradient(
    gradient: Array,
    weight: Value,
    outputs: Array,
    i: Index,
    noise: Array,
    action: Array,
    q_value: Array,
    q_gradient: Array,
) -> None:
    for k in range(action.shape[1]):
        mean_gradient = weight * q_gradient[i, k] * (1 - action[i, k] * action[i, k])
        gradient[i, k] += mean_gradient
        offset = _scale_noise(outputs, i, k, noise[i, k])
        add_log_std_gradient(gradient, mean_gradient * offset, outputs, i, k, MAX_LOG_STD)


class SquashedGaussianHead(SquashedHead):
    """a = tanh(μ + σ·ξ), from a row of means and then log σ. Its terms are `log_prob` and `q`."""

    name = "squashed_gaussian"

    def __init__(self, actions: Actions) -> None:
        super().__init__(actions)
        self.output_count, self.select = 2 * actions.size, _select
        self.terms = {
            "log_prob": Term(_compute_log_prob, _add_log_prob_gradient),
            "q": Term(_compute_q, _add_q_gradient),
        }


def _compute_deterministic_q(
    outputs: Array, i: Index, action: Array, q_value: Array, q_gradient: Array
) -> Value:
    q: Value = q_value[i]
    for k in range(action.shape[1]):
        q = q + q_gradient[i, k] * (_select_greedy(outputs, i, k) - action[i, k])
    return q


def _add_deterministic_q_gradient(
    gradient: Array,
    weight: Value,
    outputs: Array,
    i: Index,
    action: Array,
    q_value: Array,
    q_gradient: Array,
) -> None:
    for k in range(action.shape[1]):
        gradient[i, k] += weight * q_gradient[i, k] * (1 - action[i, k] * action[i, k])


class DeterministicHead(SquashedHead):
    """a = tanh(output), plus noise of `exploration_std` in training. Its term is `q`."""

    name = "deterministic"
    is_stochastic = False

    def __init__(self, actions: Actions, exploration_std: float = 0.0) -> None:
        super().__init__(actions)

        def select(outputs: Array, i: Index, k: int, noise: Value) -> Value:
            return clip(_select_greedy(outputs, i, k) + exploration_std * noise, -1.0, 1.0)

        self.output_count, self.select = actions.size, select
        self.terms = {"q": Term(_compute_deterministic_q, _add_deterministic_q_gradient)}
