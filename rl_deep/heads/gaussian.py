"""A diagonal Gaussian. A row of outputs holds the means, and then the log standard deviations."""

import math
from typing import Any, override

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ndtr
from torch import Tensor

from rl_deep.engine.base import to_numpy
from rl_deep.engine.losses import Term
from rl_deep.engine.ops import clip, column_range, exp, reduce_sum, to_float32, to_int, where
from rl_deep.engine.types import Array, Index, Value
from rl_deep.envs.actions import Actions, ActionScaling
from rl_deep.heads.base import ActionHead

LOG_SQRT_TAU = math.log(math.tau) / 2
# An action is clipped to ±1, so wider noise would cost nothing. An entropy bonus would then inflate
# it, and the KL, which measures a step in standard deviations, would no longer limit the mean.
MIN_LOG_STD, MAX_LOG_STD = -5.0, 0.0


def scale_action(sample: Value, scaling: ActionScaling[Array], k: int) -> Value:
    """Map [−1, 1] onto the range of entry `k`, if it has one, and clip to its bounds."""
    action: Value = scaling.center[k] + scaling.radius[k] * sample
    return clip(action, scaling.low[k], scaling.high[k])


def normalize_actions(actions: NDArray[Any], scaling: ActionScaling[NDArray[Any]]) -> NDArray[Any]:
    """The inverse of `scale_action`, for a batch."""
    center, radius = scaling.center, scaling.radius
    return np.asarray((actions.reshape(len(actions), -1) - center) / np.where(radius, radius, 1))


def get_mean(outputs: Array, i: Index, k: Index) -> Value:
    mean: Value = outputs[:, : outputs.shape[1] // 2][i, k]
    return mean


def get_log_std(outputs: Array, i: Index, k: Index, limit: float = MAX_LOG_STD) -> Value:
    """It is bounded, since a network can output anything in a state that it has seldom seen."""
    log_std: Value = outputs[:, outputs.shape[1] // 2 :][i, k]
    return clip(log_std, to_float32(MIN_LOG_STD), to_float32(limit))


def add_log_std_gradient(
    gradient: Array, amount: Value, outputs: Array, i: Index, k: int, limit: float = MAX_LOG_STD
) -> None:
    column = outputs.shape[1] // 2 + k
    is_unclipped = (outputs[i, column] >= MIN_LOG_STD) & (outputs[i, column] <= limit)
    gradient[i, column] += where(is_unclipped, amount, 0.0)


def _select(outputs: Array, i: Index, k: int, noise: Value) -> Value:
    return get_mean(outputs, i, k) + exp(get_log_std(outputs, i, k)) * noise


def _compute_log_prob(outputs: Array, i: Index, action: Array) -> Value:
    """Σ −z²/2 − log σ − log √(2π), where z = (a − μ)/σ and a is the unclipped sample."""
    log_prob = 0.0
    for k in column_range(action):
        z = (action[i, k] - get_mean(outputs, i, k)) * exp(-get_log_std(outputs, i, k))
        log_prob -= reduce_sum(z * z / 2 + get_log_std(outputs, i, k) + LOG_SQRT_TAU)
    return log_prob


def _add_log_prob_gradient(
    gradient: Array, weight: Value, outputs: Array, i: Index, action: Array
) -> None:
    for k in range(action.shape[1]):
        inverse_std = exp(-get_log_std(outputs, i, k))
        z = (action[i, k] - outputs[i, k]) * inverse_std
        gradient[i, k] += weight * z * inverse_std
        add_log_std_gradient(gradient, weight * (z * z - 1), outputs, i, k)


def _compute_entropy(outputs: Array, i: Index) -> Value:
    """Σ log σ + log √(2πe)"""
    entropy = 0.0
    for k in column_range(outputs[:, : outputs.shape[1] // 2]):
        entropy += reduce_sum(get_log_std(outputs, i, k) + LOG_SQRT_TAU + 0.5)
    return entropy


def _add_entropy_gradient(gradient: Array, weight: Value, outputs: Array, i: Index) -> None:
    for k in range(outputs.shape[1] // 2):
        add_log_std_gradient(gradient, weight, outputs, i, k)


def _compute_kl(outputs: Array, i: Index, old_outputs: Array) -> Value:
    """KL(old ‖ new) = Σ log(σ/σ_old) + (σ_old² + (μ_old − μ)²)/2σ² − ½"""
    kl = 0.0
    for k in column_range(outputs[:, : outputs.shape[1] // 2]):
        log_std = get_log_std(outputs, i, k)
        log_ratio = get_log_std(old_outputs, i, k) - log_std
        z = (get_mean(old_outputs, i, k) - get_mean(outputs, i, k)) * exp(-log_std)
        kl += reduce_sum((exp(log_ratio + log_ratio) - 1 + z * z) / 2 - log_ratio)
    return kl


def _add_kl_gradient(
    gradient: Array, weight: Value, outputs: Array, i: Index, old_outputs: Array
) -> None:
    for k in range(outputs.shape[1] // 2):
        log_std = get_log_std(outputs, i, k)
        inverse_std, log_ratio = exp(-log_std), get_log_std(old_outputs, i, k) - log_std
        z = (old_outputs[i, k] - outputs[i, k]) * inverse_std
        gradient[i, k] -= weight * z * inverse_std
        amount = weight * (1 - exp(log_ratio + log_ratio) - z * z)
        add_log_std_gradient(gradient, amount, outputs, i, k)


class GaussianHead(ActionHead):
    """Its terms are `log_prob`, `entropy` and `kl`. A sample of ±1 is at the action's bound."""

    name = "gaussian"
    output_gain = 0.01  # the policy starts out nearly the same in every state

    def __init__(self, actions: Actions, initial_std: float = 1.0) -> None:
        super().__init__(actions)
        self.entry_count = count = len(actions.scaling.center)
        self.output_count, self.action_shape = 2 * count, (count,)
        self.noise_columns = slice(count, None)
        self.output_bias = (0.0,) * count + (math.log(initial_std),) * count
        self.select, self.select_greedy, self.convert = _select, get_mean, scale_action
        self.terms = {
            "log_prob": Term(_compute_log_prob, _add_log_prob_gradient),
            "entropy": Term(_compute_entropy, _add_entropy_gradient),
            "kl": Term(_compute_kl, _add_kl_gradient),
        }

    @override
    def encode_greedy_actions(
        self, actions: NDArray[Any], values: NDArray[Any] | None
    ) -> NDArray[Any]:
        mean = normalize_actions(actions, self.actions.scaling)
        return np.hstack([mean, np.broadcast_to(self.output_bias[self.entry_count :], mean.shape)])

    @override
    def compute_metrics(self, actions: Array) -> dict[str, float]:
        values, scaling = to_numpy(actions), self.actions.scaling
        is_at_bound = (values <= scaling.low) | (values >= scaling.high)
        return {"train/at_bound": float(is_at_bound.mean())}


def _round_action(sample: Value, scaling: ActionScaling[Array], k: int) -> Value:
    action = scale_action(sample, scaling, k)
    return to_int(where(action == action, action, 0.0))  # NaN outputs still give a valid index


class OrderedGaussianHead(GaussianHead):
    """Discrete actions along one scale divide [−1, 1] into equal bins, the outer two unbounded."""

    name = "ordered_gaussian"
    action_dtype = np.int64

    def __init__(self, actions: Actions, initial_std: float = 1.0) -> None:
        super().__init__(actions, initial_std)
        self.action_shape, self.convert = (), _round_action

    @override
    def mask_outputs(self, outputs: Tensor, mask: Tensor) -> Tensor:
        return outputs

    @override
    def find_substitutes(self, mask: Tensor) -> Tensor:
        """Return the nearest legal actions, and the lower of two that are equally near."""
        actions = torch.arange(self.actions.count)
        distance = (actions[:, None] - actions).abs()
        return torch.where(mask[:, None], distance, self.actions.count).argmin(2)

    @override
    def encode_greedy_actions(
        self, actions: NDArray[Any], values: NDArray[Any] | None
    ) -> NDArray[Any]:
        return super().encode_greedy_actions(actions + 0.5, values)  # the center of its bin

    @override
    def compute_probabilities(self, outputs: NDArray[Any]) -> NDArray[np.float64]:
        mean, log_std = np.split(outputs, 2, axis=1)
        edges = np.linspace(-1, 1, self.actions.count + 1)[1:-1]
        cdf = ndtr((edges - mean) / np.exp(log_std.clip(MIN_LOG_STD, MAX_LOG_STD)))
        return np.asarray(np.diff(cdf, prepend=0, append=1))
