"""Running means and variances, for normalizing a network's inputs and targets."""

from typing import ClassVar

import numpy as np

from rl_deep.engine.base import Engine
from rl_deep.engine.types import Array


class RunningMeanStd:
    """The mean and variance of each column of every batch so far (Chan et al. 1979)."""

    saved: ClassVar = {"count": "count", "mean": "mean", "variance": "variance"}

    def __init__(self, engine: Engine, column_count: int) -> None:
        self.count = engine.zeros(1, np.float64)
        self.mean = engine.zeros(column_count, np.float64)
        self.variance = engine.zeros(column_count, np.float64)

    def update(self, batch: Array) -> None:
        offsets = batch - self.mean
        self.count[:] += len(batch)
        mean_change = offsets.sum(0) / self.count
        self.variance[:] *= 1 - len(batch) / self.count
        self.variance[:] += (offsets * offsets).sum(0) / self.count - mean_change * mean_change
        self.mean[:] += mean_change

    def load_moments(self, mean: Array | float, std: Array | float, count: float) -> None:
        """Continue as if `count` rows with this mean and standard deviation had been seen."""
        self.mean[:], self.variance[:], self.count[:] = mean, std, count
        self.variance[:] *= self.variance  # in float64

    def get_std(self) -> Array:
        return abs(self.variance) ** 0.5

    def get_inverse_std(self) -> Array:
        """Return 1/σ, or about 1 for a column that has not varied yet."""
        # Relative to the mean, the variance of a constant is rounding error. 1/σ must fit float32.
        is_constant = self.variance <= 1e-14 * self.mean * self.mean + 1e-60
        return (self.variance + is_constant) ** -0.5
