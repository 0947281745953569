"""Inspecting and serializing Gymnasium's spaces."""

import reprlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from rl_deep.errors import UserError

type Space = spaces.Space[Any]
DISCRETE_SPACES = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
MASK_KEY = "action_mask"  # in a Dict observation, and in `info`
UNBOUNDED = 1e30  # environments often write float32's largest number for "no bound"
FLOAT32_INTEGERS = 2**24  # float32 represents every integer up to this exactly


class SpaceMismatch(UserError):
    """A value that is not in its space."""


def format_value(value: object) -> str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return reprlib.Repr(maxlevel=3, maxlist=8, maxother=60).repr(value)


def iterate_parts(space: Space) -> Iterator[tuple[Any, Space]]:
    """Yield the keys or indices of a Dict or Tuple, each with its space."""
    assert isinstance(space, spaces.Dict | spaces.Tuple)
    yield from space.items() if isinstance(space, spaces.Dict) else enumerate(space)


def iterate_leaves(space: Space) -> Iterator[Space]:
    """Yield the simple spaces within `space`, in the order of `gymnasium.spaces.flatten`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for _, part in iterate_parts(space):
            yield from iterate_leaves(part)
    elif isinstance(space, (spaces.Box, *DISCRETE_SPACES)):
        yield space
    else:
        raise UserError(
            f"The space {space} is not supported. Use Box, Discrete, MultiDiscrete or MultiBinary, "
            "or a Tuple or Dict of those."
        )


def get_bounds(leaf: Space) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the inclusive lower and upper bounds of a simple space, flattened."""
    if isinstance(leaf, spaces.Box):
        return leaf.low.ravel(), leaf.high.ravel()
    if isinstance(leaf, spaces.MultiBinary):
        zeros = np.zeros(leaf.shape, np.int64).ravel()
        return zeros, zeros + 1
    assert isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete)
    count = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
    start = np.ravel(leaf.start).astype(np.int64)
    return start, start + np.ravel(count).astype(np.int64) - 1


def is_integer_space(leaf: Space) -> bool:
    return np.dtype(leaf.dtype).kind in "biu"


def is_byte_space(leaf: Space) -> bool:
    """Return whether each entry of a simple space has at most 256 values."""
    low, high = get_bounds(leaf)
    return is_integer_space(leaf) and bool((high.astype(float) - low).max() <= 255)


def space_to_data(space: Space) -> dict[str, Any]:
    """Return `space` as plain data, so that a policy can be loaded without its environment."""
    data: dict[str, Any]
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "parts": [[k, space_to_data(part)] for k, part in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "parts": [space_to_data(part) for part in space]}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, spaces.Discrete):
        data = {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
    elif isinstance(space, spaces.MultiDiscrete):
        data = {"kind": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
    else:
        assert isinstance(space, spaces.Box)
        data = {"kind": "Box", "low": space.low.tolist(), "high": space.high.tolist()}
    return {**data, "dtype": str(space.dtype)}


def space_from_data(data: dict[str, Any]) -> Space:
    match data["kind"]:
        case "Dict":
            return spaces.Dict([(key, space_from_data(part)) for key, part in data["parts"]])
        case "Tuple":
            return spaces.Tuple(space_from_data(part) for part in data["parts"])
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"], dtype=data["dtype"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], data["dtype"], start=data["start"])
    low, high = (np.array(data[bound], data["dtype"]) for bound in ("low", "high"))
    return spaces.Box(low, high, dtype=data["dtype"])
