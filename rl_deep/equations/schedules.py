"""Settings that change over a run."""

import numpy as np

from rl_deep.engine.base import Engine
from rl_deep.engine.ops import batch_range, where
from rl_deep.engine.types import Array


def advance_linear_schedule(
    values: Array, steps: Array, stride: int, start: float, end: float, duration: float
) -> None:
    for i in batch_range(values):
        fraction = steps[i] / duration
        values[i] = where(fraction < 1, start + (end - start) * fraction, end)
        steps[i] += stride


class LinearSchedule:
    """Moves `values` from `start` at step 0 to `end` at step `duration`, and holds them there.

    It counts steps on the engine's device, so that one CUDA graph can cover many of them. Each
    entry of `values` has its own count, so that an environment's thread reads what it wrote.
    """

    def __init__(
        self, engine: Engine, values: Array, start: float, end: float, duration: float, stride: int
    ) -> None:
        self._steps = engine.zeros(len(values), np.float64)
        line = float(start if duration else end), float(end), duration or 1.0
        # `advance()` sets the values for the current step, and counts `stride` more steps.
        self.advance = engine.create_kernel(
            advance_linear_schedule, values, self._steps, stride, *line
        )

    def seek(self, steps: int) -> None:
        self._steps[:] = steps
