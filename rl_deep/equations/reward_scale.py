"""Bringing huge or tiny rewards into the range that Adam's step sizes suit."""

import math
from typing import ClassVar

from rl_deep.engine.base import Engine
from rl_deep.engine.ops import batch_range, log, where
from rl_deep.engine.types import Array

# Rewards whose largest magnitude is within these bounds are learned as they are.
MIN_PEAK, MAX_PEAK = 2.0**-5, 2.0**8
BASE = 16.0  # a coarse base makes the scale change seldom
LOG_BASE = math.log(BASE)


def compute_reward_scale(peak: Array, scale: Array) -> None:
    """The power of `BASE` that brings a huge `peak` down to `MAX_PEAK`, or a tiny one up to 1."""
    for i in batch_range(scale):
        magnitude = where(peak[i] > 1e-30, peak[i], 1.0)
        shrinking = (log(MAX_PEAK / magnitude) / LOG_BASE) // 1
        growing = -((log(magnitude) / LOG_BASE) // 1)
        scale[i] = BASE ** where(
            shrinking < 0, shrinking, where(magnitude < MIN_PEAK, growing, 0.0)
        )


class RewardScale:
    """`scale[0]` multiplies rewards. The owner keeps the largest magnitudes so far in `peaks`."""

    saved: ClassVar = {"peaks": "peaks", "scale": "scale"}

    def __init__(self, engine: Engine, count: int) -> None:
        self.peaks, self.scale = engine.zeros(count), engine.zeros(1) + 1
        self._kernel = engine.create_kernel(compute_reward_scale)
        self._peak = engine.zeros(1)

    def update(self) -> None:
        self._peak[:] = self.peaks.max()
        self._kernel(self._peak, self.scale)
