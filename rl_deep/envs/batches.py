"""Telling a batch of raw observations from a single one, and splitting it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rl_deep.envs.spaces import Space, SpaceMismatch, format_value


def count_axes(value: Any) -> int:
    """As `np.ndim`, but by first items alone, so that a list may be ragged."""
    if isinstance(value, list | tuple):
        return 1 + (count_axes(value[0]) if value else 0)
    return getattr(value, "ndim", 0)


def is_batch(space: Space, value: Any) -> bool:
    """Return whether `value` has more axes than a member of `space`, judging by its first leaf."""
    if (shape := space.shape) is not None:
        return count_axes(value) > len(shape)
    if isinstance(space, spaces.Tuple):
        return count_axes(value) > 0 and len(value) > 0 and is_batch(space[0], value[0])
    assert isinstance(space, spaces.Dict)
    if not isinstance(value, Mapping):
        return count_axes(value) > 0
    key, part = next(iter(space.items()))
    return key in value and is_batch(part, value[key])


def split_batch(space: Space, batch: Any) -> Sequence[Any]:
    """Return the observations of `batch`.

    A dict or tuple holds a batch for each part, as a vector environment returns. A list or an
    array holds an observation in each item.
    """
    if isinstance(space, spaces.Dict) and isinstance(batch, Mapping):
        if batch.keys() >= space.keys():
            parts = [split_batch(part, batch[key]) for key, part in space.items()]
            return [dict(zip(space.keys(), row, strict=True)) for row in _transpose(space, parts)]
    elif isinstance(space, spaces.Tuple) and isinstance(batch, tuple):
        if len(batch) == len(space):
            return _transpose(space, list(map(split_batch, space, batch)))
    elif count_axes(batch):
        return batch if isinstance(batch, list | tuple) else list(np.asarray(batch))
    raise SpaceMismatch(f"The batch {format_value(batch)} does not have the structure of {space}.")


def _transpose(space: Space, parts: list[Sequence[Any]]) -> list[tuple[Any, ...]]:
    if len(set(lengths := [len(part) for part in parts])) > 1:
        raise SpaceMismatch(f"The parts of a batch of {space} have unequal lengths: {lengths}.")
    return list(zip(*parts, strict=True))
