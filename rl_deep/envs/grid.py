"""The grid that gives each observation a row of a table."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_deep.engine.ops import clip
from rl_deep.engine.types import Array
from rl_deep.envs.observations import Observations
from rl_deep.envs.spaces import FLOAT32_INTEGERS, UNBOUNDED
from rl_deep.errors import UserError

DEFAULT_BINS = 10


class OutsideGrid(Exception):
    """An observation lies outside the grid by more than the grid's width."""


class Grid(NamedTuple):
    """Per entry of an observation. A discrete entry has one bin for each of its values."""

    low: NDArray[np.float64]
    density: NDArray[np.float64]  # bins per unit
    bins: NDArray[np.int64]

    @property
    def cell_count(self) -> int:
        return math.prod(self.bins.tolist())


def find_cell(obs: Array, i: int, grid: Grid) -> int:
    """Return the row-major index of the cell that holds `obs[i]`. Outer bins are unbounded."""
    cell = 0
    for j in range(len(grid.bins)):
        position = (obs[i, j] - grid.low[j]) * grid.density[j]
        index = int(clip(position, 0, grid.bins[j] - 1)) if position > 0 else 0  # 0 for NaN
        cell = cell * grid.bins[j] + index
    return cell


def find_checked_cell(obs: Array, i: int, grid: Grid) -> int:
    """As `find_cell`, but raise OutsideGrid: an environment's space may state wrong bounds."""
    for j in range(len(grid.bins)):
        position = (obs[i, j] - grid.low[j]) * grid.density[j]
        if position < -grid.bins[j] or position > 2 * grid.bins[j]:
            raise OutsideGrid
    return find_cell(obs, i, grid)


def _repeat_for_frames(values: Sequence[float], observations: Observations) -> list[float]:
    """Given a value for each Box entry of one frame, return one for each of the whole stack."""
    remaining, stack = iter(values), observations.stack
    sizes = (observations.category_counts[leaf.columns].count(0) for leaf in observations.leaves)
    return [value for size in sizes for value in [*islice(remaining, size // stack)] * stack]


def compute_cell_centers(
    cells: NDArray[np.int64], grid: Grid, observations: Observations
) -> NDArray[np.float32]:
    """Return an encoded observation in each of `cells`, whose mask allows every action."""
    positions = np.column_stack(np.unravel_index(cells, grid.bins)) + 0.5
    centers = grid.low + positions / np.where(grid.density > 0, grid.density, np.inf)
    is_exact = observations.is_integer & (grid.density == 1)
    obs = np.ones((len(cells), observations.size), np.float32)
    obs[:, : len(grid.bins)] = np.where(is_exact, np.floor(centers), centers)
    return obs


def create_grid(
    observations: Observations,
    bins: int | Sequence[int] | None,
    low: Sequence[float] | None,
    high: Sequence[float] | None,
) -> Grid:
    """`bins`, `low` and `high` describe the entries of a Box, and default to the space's bounds.

    Without `bins`, an integer entry has one bin for each value, and a float entry DEFAULT_BINS.
    """
    if observations.images:
        raise UserError("A table cannot learn from images. Use algo=dqn.")
    counts = np.array(observations.category_counts, float)
    is_box = counts == 0
    counts[is_box] = DEFAULT_BINS
    lows, highs = observations.get_bounds()
    for key, given, values in (("bins", bins, counts), ("low", low, lows), ("high", high, highs)):
        if isinstance(given, Sequence) and len(given) * observations.stack == is_box.sum():
            given = _repeat_for_frames(given, observations)
        if isinstance(given, Sequence) and len(given) != is_box.sum():
            raise UserError(
                f"algo.{key} has {len(given)} entries, but the observation has "
                f"{is_box.sum()} continuous ones."
            )
        if given is not None:
            values[is_box] = given

    if (unbounded := np.flatnonzero(highs / 2 - lows / 2 > UNBOUNDED / 2)).size:
        raise UserError(
            f"A table needs bounds, and entries {unbounded.tolist()} of the observation have none. "
            "Give algo.low=[...] and algo.high=[...], or use algo=dqn."
        )
    if (highs < lows).any():
        raise UserError(f"algo.low {lows.tolist()} must lie below algo.high {highs.tolist()}.")
    is_exact = observations.is_integer if bins is None else ~is_box
    lows[is_exact], highs[is_exact] = np.ceil(lows[is_exact]), np.floor(highs[is_exact]) + 1
    counts[is_exact] = np.maximum(highs - lows, 1)[is_exact]
    if counts.max() > FLOAT32_INTEGERS:
        raise UserError(
            f"Entry {counts.argmax()} of the observation would have {counts.max():.3g} bins, over "
            f"the limit of {FLOAT32_INTEGERS:,}. Set algo.bins, or algo.low and algo.high."
        )
    density = counts / np.where(highs > lows, highs - lows, np.inf)
    return Grid(lows - observations.encoding.offset, density, counts.astype(np.int64))
