"""The conversion from a learner's action, an index or a vector, to one in the action space."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

from rl_deep.engine.types import Array
from rl_deep.envs.batches import count_axes
from rl_deep.envs.deployment import Guard
from rl_deep.envs.spaces import (
    DISCRETE_SPACES,
    UNBOUNDED,
    Space,
    SpaceMismatch,
    format_value,
    get_bounds,
    is_integer_space,
    space_from_data,
    space_to_data,
)
from rl_deep.errors import UserError


class ActionScaling[A: Array](NamedTuple):
    """By entry. A sample u becomes the action `center + radius · u`, clipped to [low, high]."""

    center: A
    radius: A
    low: A
    high: A


class Actions:
    """The conversion from a learner's action to one that the environment takes.

    `ordered` discrete actions are points along one scale, so a Gaussian can choose among them.
    """

    def __init__(
        self,
        space: Space,
        ordered: bool = False,
        names: Sequence[str] = (),
        guard: Guard | None = None,
    ) -> None:
        self.names, self.guard = tuple(names), guard
        self.space, self.ordered = space, ordered and isinstance(space, spaces.Discrete)
        self.count = 0  # of discrete actions
        self.size = 0  # of a continuous action
        self.entry_counts: tuple[int, ...] = ()  # of choices, for each entry of a discrete action
        self.scaling: ActionScaling[NDArray[np.float32]] = ActionScaling(
            *np.zeros((4, 0), np.float32)
        )
        if not isinstance(space, (spaces.Box, *DISCRETE_SPACES)):
            raise UserError(
                f"The action space {space} is not supported. Use Discrete, MultiDiscrete, "
                "MultiBinary or Box."
            )
        self._low, self._high = get_bounds(space)
        if not is_integer_space(space):
            self.size, self.scaling = len(self._low), _compute_scaling(self._low, self._high)
            return
        if isinstance(space, spaces.Box) and not space.is_bounded():
            raise UserError(f"The integer action space {space} needs finite bounds.")
        pairs = zip(self._low.tolist(), self._high.tolist(), strict=True)
        self.entry_counts = tuple(high - low + 1 for low, high in pairs)
        self.count = math.prod(self.entry_counts)
        if self.ordered:
            half = self.count / 2
            self.scaling = ActionScaling(
                *np.array([[half], [half], [0], [self.count - 1]], np.float32)
            )

    @cached_property
    def mask_size(self) -> int:
        """The length of an action mask: a block for each entry, with an item for each choice."""
        return sum(self.entry_counts)

    def decode(self, action: Any) -> Any:
        """Return one action as a member of the space."""
        if isinstance(self.space, spaces.Discrete):
            return int(action) + int(self.space.start)
        return self.decode_batch(np.asarray(action)[None])[0, ...]

    def decode_batch(self, actions: NDArray[Any]) -> NDArray[Any]:
        """A discrete action is an index for each entry, or one that numbers their combinations."""
        if not self.count:  # float32 may have rounded a float64 bound outwards
            actions = actions.clip(self._low, self._high)
        elif actions.ndim == 1:
            actions = np.array(np.unravel_index(actions, self.entry_counts)).T + self._low
        else:
            actions = actions + self._low
        return actions.astype(self.space.dtype).reshape(-1, *(self.space.shape or ()))

    def encode_mask(self, mask: Any) -> NDArray[np.bool_]:
        """Return a flat mask, given one that is flat or has a sequence for each entry.

        Raises SpaceMismatch if `mask` does not fit the space, or leaves no legal action.
        """
        return self._validate_masks(self._flatten_mask(mask))

    def encode_masks(self, masks: Any, row_count: int) -> NDArray[np.bool_]:
        """`encode_mask` for a batch. A single flat mask applies to every row."""
        if count_axes(masks) < 2:
            return np.tile(self.encode_mask(masks), (row_count, 1))
        is_by_entry = isinstance(masks, tuple) and count_axes(masks) == 3  # a batch for each entry
        if lengths := set(map(len, masks if is_by_entry else [masks])) - {row_count}:
            raise SpaceMismatch(
                f"The batch has {row_count} observations, but {min(lengths)} action masks."
            )
        if not (self.count and getattr(masks, "shape", ()) == (row_count, self.mask_size)):
            rows = zip(*masks, strict=True) if is_by_entry else masks
            masks = np.reshape([self._flatten_mask(mask) for mask in rows], (-1, self.mask_size))
        return self._validate_masks(np.asarray(masks))

    def _flatten_mask(self, mask: Any) -> NDArray[Any]:
        if not self.count:
            raise SpaceMismatch(f"An action mask needs discrete actions, not {self.space}.")
        try:
            has_blocks = count_axes(mask) == 2 and tuple(map(len, mask)) == self.entry_counts
            values = np.concatenate(mask) if has_blocks else np.asarray(mask)
        except (TypeError, ValueError):  # a ragged mask
            values = np.zeros(0)
        if values.shape == (self.mask_size,) and values.dtype.kind in "biuf":
            return values
        raise SpaceMismatch(
            f"The action mask {format_value(mask)} must be numbers of shape ({self.mask_size},), "
            f"for the action space {self.space}."
        )

    def _validate_masks(self, masks: NDArray[Any]) -> NDArray[np.bool_]:
        """`masks` is a flat mask, or a batch of them."""
        is_legal: NDArray[np.bool_] = masks == 1
        if np.count_nonzero(is_legal) < np.count_nonzero(masks):
            raise SpaceMismatch(
                f"The action mask {format_value(masks)} must hold 1 or True for a legal action, "
                "and 0 or False for an illegal one."
            )
        has_choice = np.logical_or.reduceat(is_legal, self._block_starts, axis=-1)
        if np.count_nonzero(has_choice) < has_choice.size:
            *row, entry = np.argwhere(~has_choice)[0].tolist()
            raise SpaceMismatch(
                f"The action mask {format_value(masks[*row])}"
                + (f" in row {row[0]} of the batch" if row else "")
                + " has no legal action"
                + (f" for entry {entry}." if len(self.entry_counts) > 1 else ".")
            )
        return is_legal

    @cached_property
    def _block_starts(self) -> NDArray[np.int64]:
        return np.cumsum([0, *self.entry_counts[:-1]])

    def locate_joint_mask(self) -> NDArray[np.int64]:
        """Return, for each combination of entries, the items of a mask that must all be true."""
        entries = np.column_stack(np.unravel_index(np.arange(self.count), self.entry_counts))
        return entries + self._block_starts

    def sample(self, rng: np.random.Generator) -> Any:
        """Return a decoded action, uniform over the range that an untrained policy explores."""
        if self.count:
            return self.decode(rng.integers(self.entry_counts).squeeze())
        scaling = self.scaling
        return self.decode(scaling.center + scaling.radius * rng.uniform(-1, 1, self.size))

    def decode_tensor(self, actions: Tensor) -> Tensor:
        """`decode_batch` in torch operations that can be exported."""
        if self.count:
            if actions.ndim == 1:
                strides = self.count // np.cumprod(self.entry_counts)
                actions = (
                    actions[:, None] // torch.tensor(strides) % torch.tensor(self.entry_counts)
                )
            actions = actions + torch.tensor(self._low.astype(np.int64))
            actions = actions.to(getattr(torch, np.dtype(self.space.dtype).name))
        return actions.reshape(-1, *(self.space.shape or ()))

    def to_data(self) -> dict[str, Any]:
        return {
            "space": space_to_data(self.space),
            "ordered": self.ordered,
            "names": self.names,
            "guard": self.guard and asdict(self.guard),
            "scaling": np.array(self.scaling),
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        """The inverse of `to_data`. Its arrays may have become tensors."""
        guard = Guard.from_data(data["guard"]) if data["guard"] else None
        actions = cls(space_from_data(data["space"]), data["ordered"], data["names"], guard)
        if actions.size:
            rows = np.asarray(data["scaling"], np.float32).reshape(4, actions.size)
            actions.scaling = ActionScaling(*rows)
        return actions


def _compute_scaling(low: NDArray[Any], high: NDArray[Any]) -> ActionScaling[NDArray[np.float32]]:
    """An entry without two bounds has radius 1, and is centered as near to 0 as it can be."""
    limit = float(np.finfo(np.float32).max)
    low, high = (np.clip(bound.astype(float), -limit, limit) for bound in (low, high))
    is_bounded = high - low < UNBOUNDED
    center = np.where(is_bounded, (low + high) / 2, np.clip(0, low + 1, high - 1))
    radius = np.where(is_bounded, (high - low) / 2, 1)
    return ActionScaling(*np.array([center, radius, low, high], np.float32))
