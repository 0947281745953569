"""Frame stacking: an observation that holds the latest observations of the task beneath."""

from collections.abc import Sequence
from typing import override

import numpy as np
import torch
from gymnasium.spaces import Dict, Tuple
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from rl_deep.engine.base import CompiledEngine, Engine
from rl_deep.envs.base import Envs, EnvsWrapper, Transitions
from rl_deep.envs.encoders import Encoding
from rl_deep.envs.observations import Observations
from rl_deep.envs.spaces import Space


class FrameStack:
    """The layout of stacked rows. The space is that of Gymnasium's `FrameStackObservation`.

    Each part of a Dict or Tuple has its own stack, oldest frame first. An action mask has none.
    """

    def __init__(self, frame: Observations, size: int) -> None:
        self.frame = frame
        space, all_columns = batch_space(frame.space, size), np.arange(frame.feature_count)
        columns = dict(zip(_list_leaf_paths(frame.space), frame.leaves, strict=True))
        # `batch_space` sorts the keys of a Dict, so the order of the leaves may differ.
        leaves = [all_columns[columns[path].columns] for path in _list_leaf_paths(space)]
        leaf_sizes = [len(leaf) for leaf in leaves]
        # For each feature of a stacked row: its column in a frame, and its age in steps.
        self._feature_columns = np.concatenate([np.tile(leaf, size) for leaf in leaves])
        ages = np.concatenate([np.arange(size)[::-1].repeat(len(leaf)) for leaf in leaves])
        newest = np.flatnonzero(ages == 0)
        self._newest_columns = newest[self._feature_columns[newest].argsort()]
        names = _name_entries(frame.names, self._feature_columns, ages)
        self.stacked = Observations(space, names, size, frame.mask_size)
        self.copy_frame_encoding()

        mask_columns = np.arange(frame.feature_count, frame.size)
        self.frame_columns = np.append(self._feature_columns, mask_columns)
        # The next stack, as columns of the current stack followed by the next frame.
        newer_columns = np.arange(len(ages)) + np.repeat(leaf_sizes, np.multiply(leaf_sizes, size))
        shifted = np.where(ages > 0, newer_columns, self.stacked.size + self._feature_columns)
        self.shift_columns = np.append(shifted, self.stacked.size + mask_columns)

    def copy_frame_encoding(self) -> None:
        _copy_encoding(self.frame.encoding, self.stacked, self._feature_columns)

    def set_encoding(self, encoding: Encoding) -> None:
        self.stacked.set_encoding(encoding)
        _copy_encoding(encoding, self.frame, self._newest_columns)


def _list_leaf_paths(space: Space) -> list[str]:
    if not isinstance(space, Dict | Tuple):
        return [""]
    parts = space.items() if isinstance(space, Dict) else enumerate(space)
    return [f"[{key!r}]{path}" for key, part in parts for path in _list_leaf_paths(part)]


def _name_entries(
    names: Sequence[str], columns: NDArray[np.int64], ages: NDArray[np.int64]
) -> list[str]:
    pairs = zip(columns, ages, strict=True) if names else ()
    return [f"{names[column]}, at step t{f' − {age}' if age else ''}" for column, age in pairs]


def _copy_encoding(source: Encoding, target: Observations, columns: NDArray[np.int64]) -> None:
    scale = None if source.scale is None else source.scale[columns]
    images = target.encoding.images if source.images else ()
    target.set_encoding(Encoding(source.offset[columns], scale, images))


class FrameStackEnvs(EnvsWrapper):
    """An episode begins with its first frame repeated."""

    def __init__(self, envs: Envs, stack: FrameStack, engine: Engine) -> None:
        super().__init__(envs)
        stack.copy_frame_encoding()  # creating `envs` may have estimated an offset
        count, frame, stacked = len(envs.obs), stack.frame, stack.stacked
        self.obs = engine.zeros((count, stacked.size), stacked.dtype)
        if envs.saved:
            self.saved = {**self.saved, "obs": "obs"}
        self._frames = engine.zeros((2, count, frame.size), frame.dtype)
        self._joined = engine.zeros((count, stacked.size + frame.size), stacked.dtype)
        self._frame_columns = engine.to_array(stack.frame_columns)
        self._shift_columns = engine.to_array(stack.shift_columns)
        self._array_module = np if isinstance(engine, CompiledEngine) else torch
        self._begin_episodes()

    @override
    def _begin_episodes(self) -> None:
        self.obs[:] = self.envs.obs[:, self._frame_columns]

    @override
    def step(self, transitions: Transitions) -> None:
        frame, next_frame, joined = self._frames[0], self._frames[1], self._joined
        self.envs.step(transitions._replace(obs=frame, next_obs=next_frame))
        size = self.obs.shape[1]
        transitions.obs[:] = joined[:, :size] = self.obs
        joined[:, size:] = next_frame
        transitions.next_obs[:] = next_obs = joined[:, self._shift_columns]
        is_done = (transitions.terminated | transitions.truncated)[:, None]
        initial_obs = self.envs.obs[:, self._frame_columns]
        self.obs[:] = self._array_module.where(is_done, initial_obs, next_obs)
        self.copy_duplicate_rows(self.obs)
