"""Saving and restoring an object's state.

A class declares its state in `saved`, which maps each stored key to the attribute that holds it.
The keys are the checkpoint's schema: an attribute can be renamed freely, and a key only through a
migration. A tuple of names stands for keys that equal their attributes.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from rl_deep.engine.base import to_numpy
from rl_deep.engine.types import Array
from rl_deep.errors import UserError

type IndexRanges = list[tuple[Array, int, int]]  # arrays of indices, with inclusive bounds

_ARRAYS = np.ndarray | torch.Tensor
_SCALARS = int | float | str | np.number | np.bool_ | None
_CONTAINERS = (tuple, list, dict)


def _get_schema(value: Any) -> Mapping[str, str]:
    return value.saved if isinstance(value.saved, Mapping) else {key: key for key in value.saved}


def _iterate_parts(value: Any) -> Iterator[tuple[Any, Any]]:
    """Yield (key, part) lazily, since what a part is may depend on those restored before it."""
    if hasattr(value, "saved"):
        yield from ((key, getattr(value, name)) for key, name in _get_schema(value).items())
    elif isinstance(value, _CONTAINERS):
        yield from value.items() if isinstance(value, dict) else enumerate(value)


def _check_type(value: Any, path: str) -> None:
    if not (hasattr(value, "saved") or isinstance(value, (_ARRAYS, _SCALARS, *_CONTAINERS))):
        raise UserError(
            f"{path} has type {type(value).__name__}, which a checkpoint cannot restore. Use "
            "arrays, numbers, strings, containers of them, or an object with its own `saved`."
        )


def validate_state(value: Any, path: str = "saved") -> None:
    """Refuse state that a checkpoint could not restore, without reading any array."""
    _check_type(value, path)
    for key, part in _iterate_parts(value):
        validate_state(part, f"{path}.{key}")


def capture_state(value: Any, *, copy: bool = True, path: str = "saved") -> Any:
    """Return nested CPU tensors and numbers, which `torch.load(weights_only=True)` accepts."""
    if isinstance(value, _ARRAYS):
        return torch.asarray(to_numpy(value), copy=copy)
    if isinstance(value, _SCALARS):
        return value.item() if isinstance(value, np.generic) else value
    _check_type(value, path)
    parts = {
        name: capture_state(x, copy=copy, path=f"{path}.{name}")
        for name, x in _iterate_parts(value)
    }
    if hasattr(value, "saved") or isinstance(value, dict):
        return parts
    return (tuple if isinstance(value, tuple) else list)(parts.values())


def restore_state(value: Any, stored: Any, path: str = "saved") -> Any:
    """Return `value` with the snapshot `stored` loaded into it.

    Arrays are filled in place, since kernels and graphs refer to them.
    """
    if isinstance(value, _ARRAYS):
        if value.shape != stored.shape:
            raise ValueError(f"{path} has shape {tuple(stored.shape)}, not {tuple(value.shape)}")
        torch.as_tensor(value).detach().copy_(stored)
        return value
    if isinstance(value, _SCALARS):
        if count_bytes(stored):
            raise UserError(
                f"{path} held an array, which a new learner does not have. Allocate it in __init__."
            )
        return type(value)(stored) if isinstance(value, np.generic) else stored
    if hasattr(value, "saved"):
        _restore_attributes(value, stored, path)
        return value

    # A container of numbers may have grown or shrunk. One of arrays keeps its layout.
    current, stored_parts = dict(_iterate_parts(value)), dict(_iterate_parts(stored))
    if missing := [k for k in current if k not in stored_parts and count_bytes(current[k])]:
        raise ValueError(f"{path}.{missing[0]} is missing")
    parts = {k: restore_state(current.get(k), x, f"{path}.{k}") for k, x in stored_parts.items()}
    if isinstance(value, list):
        value[:] = parts.values()
    elif isinstance(value, dict):
        value.clear()
        value.update(parts)
    elif [*map(id, parts.values())] != [*map(id, value)]:
        return getattr(type(value), "_make", tuple)(parts.values())
    return value


def _restore_attributes(value: Any, stored: dict[str, Any], path: str) -> None:
    for name, part in _iterate_parts(value):
        if (restored := restore_state(part, stored[name], f"{path}.{name}")) is not part:
            setattr(value, _get_schema(value)[name], restored)
    # Kernels check no index, so those that came from a file are checked here.
    for indices, low, high in (
        value.get_index_ranges() if hasattr(value, "get_index_ranges") else ()
    ):
        if not ((indices >= low) & (indices <= high)).all():
            raise ValueError(f"an index of {type(value).__name__} is out of range")


def count_bytes(value: Any) -> int:
    """Count the bytes in a state's arrays. A part that has two keys counts once."""
    if isinstance(value, _ARRAYS):
        return int(value.nbytes)
    return sum(map(count_bytes, {id(part): part for _, part in _iterate_parts(value)}.values()))
