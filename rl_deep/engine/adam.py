"""Adam on one flat parameter vector, written once for every engine."""

from typing import ClassVar, NamedTuple

import numpy as np

from rl_deep.engine.ops import batch_range, minimum, norm, sqrt, to_float32, where
from rl_deep.engine.types import Array, Backend

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8
_MIN_MOMENT = 1e-30  # an unused weight's moments would decay into denormals, which are very slow


class AdamState(NamedTuple):
    parameters: Array
    gradient: Array
    m: Array
    v: Array
    beta_1_power: Array  # β₁ᵗ
    beta_2_power: Array
    lr: float
    lr_multiplier: Array
    max_norm: float


def _advance_beta_powers(beta_1_power: Array, beta_2_power: Array) -> None:
    for i in batch_range(beta_1_power):
        beta_1_power[i] *= BETA_1
        beta_2_power[i] *= BETA_2


def _apply_adam(adam: AdamState, partial_norms: Array) -> None:
    """`partial_norms` is any vector with the gradient's L2 norm."""
    clip_factor = to_float32(minimum(adam.max_norm / (norm(partial_norms) + 1e-6), 1.0))
    step_size = to_float32(adam.lr * adam.lr_multiplier[0] / (1 - adam.beta_1_power[0]))
    v_correction = to_float32(1 / (1 - adam.beta_2_power[0]))
    for i in batch_range(adam.parameters):
        g = adam.gradient[i] * clip_factor
        m = to_float32(BETA_1) * adam.m[i] + to_float32(1 - BETA_1) * g
        v = to_float32(BETA_2) * adam.v[i] + to_float32(1 - BETA_2) * g * g
        adam.m[i] = where(abs(m) < to_float32(_MIN_MOMENT), to_float32(0.0), m)
        adam.v[i] = where(v < to_float32(_MIN_MOMENT), to_float32(0.0), v)
        adam.parameters[i] -= step_size * m / (sqrt(v * v_correction) + to_float32(EPSILON))


class Adam:
    """Adam (Kingma and Ba, 2015), with the gradient's L2 norm clipped to `max_norm`.

    The learning rate is `lr · lr_multiplier[0]`, so that a schedule can change it on the device.
    """

    saved: ClassVar = {"m": "m", "v": "v", "beta_powers": "beta_powers"}

    def __init__(
        self,
        engine: Backend,
        parameters: Array,
        lr: float,
        max_norm: float | None = None,
        lr_multiplier: Array | None = None,
    ) -> None:
        self.gradient, self.m, self.v = (engine.zeros(len(parameters)) for _ in range(3))
        self.beta_powers = engine.to_array(np.ones(2))
        powers = self.beta_powers[:1], self.beta_powers[1:]
        multiplier = engine.to_array(np.ones(1)) if lr_multiplier is None else lr_multiplier
        max_norm = np.inf if max_norm is None else float(max_norm)
        state = AdamState(
            parameters, self.gradient, self.m, self.v, *powers, float(lr), multiplier, max_norm
        )
        self.advance_beta_powers = engine.create_kernel(_advance_beta_powers, *powers)
        self.apply_gradient = engine.create_kernel(_apply_adam, state, reorder=True)
        self._compute_partial_norms = engine.compute_partial_norms

    def step(self) -> None:
        self.advance_beta_powers()
        self.apply_gradient(self._compute_partial_norms(self.gradient))
