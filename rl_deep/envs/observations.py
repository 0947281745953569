"""The conversion from a raw observation to the row that a learner sees.

A continuous entry keeps its value, less any large offset. A discrete one becomes its index from 0.
An image spans 0 to 255.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from rl_deep.engine.vision import MIN_IMAGE_SIDE, MIN_LARGE_IMAGE_SIDE, ImageLayout
from rl_deep.envs.actions import Actions
from rl_deep.envs.encoders import Encoder, Encoding, Rows, create_encoder
from rl_deep.envs.spaces import (
    DISCRETE_SPACES,
    Space,
    SpaceMismatch,
    format_value,
    get_bounds,
    is_byte_space,
    is_integer_space,
    iterate_leaves,
    iterate_parts,
    space_from_data,
    space_to_data,
)
from rl_deep.errors import UserError

MAX_PIXEL = 65535


def _find_image(leaf: Space, start: int, stack: int) -> ImageLayout | None:
    """Channels that precede the height count as frames, which gives the same network input."""
    if not isinstance(leaf, spaces.Box):
        return None
    if leaf.dtype != np.uint8:
        # Other bounds suggest a matrix of features, which needs normalization for each entry.
        lows, highs = np.unique(leaf.low), np.unique(leaf.high)
        if not (len(lows) == len(highs) == 1 and -1 <= lows[0] <= 0 < float(highs[0]) <= MAX_PIXEL):
            return None
    shape = leaf.shape[1:] if stack > 1 else leaf.shape
    is_float_matrix = len(shape) == 2 and not is_integer_space(leaf)  # if small, often a history
    layouts = [
        ImageLayout(start, stack * math.prod(axes[:-3]), *axes[-3:])
        for axes in ((*shape, 1), shape)  # channels first, and channels last
        if len(axes) >= 3
        and min(axes[-3:-1]) >= (MIN_LARGE_IMAGE_SIDE if is_float_matrix else MIN_IMAGE_SIDE)
    ]
    # Where both layouts fit, the height and width are the more nearly equal pair of axes.
    return min(layouts, key=lambda image: abs(image.height - image.width), default=None)


def _restore_leaf(leaf: Space, values: NDArray[np.float64]) -> int | NDArray[Any]:
    if isinstance(leaf, spaces.Discrete):
        return int(values[0])
    values = np.rint(values) if is_integer_space(leaf) else values
    return values.astype(leaf.dtype).reshape(leaf.shape or ())


def _assemble_leaves(space: Space, leaves: Iterator[object]) -> object:
    if space.shape is not None:
        return next(leaves)
    parts = {key: _assemble_leaves(part, leaves) for key, part in iterate_parts(space)}
    return parts if isinstance(space, spaces.Dict) else tuple(parts.values())


class Leaf(NamedTuple):
    """A simple space within an observation space, and its columns in a row."""

    space: Space
    columns: slice


class Observations:
    """The layout of a row, and the conversion from a raw observation to one.

    A row is the observation's features, then `mask_size` entries that are 1 for a legal action.
    """

    encoding: Encoding
    encoder: Encoder  # `encoder.write(observation, row)` neither allocates nor checks for NaN
    images: tuple[ImageLayout, ...]
    byte_images: tuple[ImageLayout, ...]  # those whose encoded pixels are integers
    dtype: type[np.uint8 | np.float32]
    # A mask for each value of a Discrete observation, if the mask is a known function of it.
    state_masks: NDArray[np.bool_] | None = None

    def __init__(
        self, space: Space, names: Sequence[str] = (), stack: int = 1, mask_size: int = 0
    ) -> None:
        self.space, self.names = space, tuple(names)  # names, with units, where they are known
        self.stack = stack  # the number of frames in an observation, of which the last is new
        leaves = list(iterate_leaves(space))
        lows, highs = zip(*map(get_bounds, leaves), strict=True)
        self._low, self._high = (np.concatenate(part, dtype=float) for part in (lows, highs))
        sizes = [len(low) for low in lows]
        self.leaves = [
            Leaf(leaf, slice(stop - size, stop))
            for leaf, size, stop in zip(leaves, sizes, accumulate(sizes), strict=True)
        ]
        self.feature_count, self.mask_size = sum(sizes), mask_size
        self.size = self.feature_count + mask_size
        self.is_integer = np.repeat([is_integer_space(leaf) for leaf in leaves], sizes)
        self.is_float32 = np.repeat([leaf.dtype == np.float32 for leaf in leaves], sizes)
        is_discrete = np.repeat([isinstance(leaf, DISCRETE_SPACES) for leaf in leaves], sizes)
        counts = np.zeros(self.feature_count, np.int64)
        counts[is_discrete] = self._high[is_discrete] - self._low[is_discrete] + 1
        self.category_counts: tuple[int, ...] = tuple(counts.tolist())  # 0 marks an entry of a Box
        self.set_encoding(self._create_default_encoding(np.where(is_discrete, self._low, 0.0)))

    def _create_default_encoding(self, offset: NDArray[np.float64]) -> Encoding:
        found = (_find_image(leaf, columns.start, self.stack) for leaf, columns in self.leaves)
        images, scale = tuple(filter(None, found)), np.ones(self.feature_count, np.float32)
        for image in images:
            low, high = self._low[image.columns], self._high[image.columns]
            offset[image.columns] = low
            scale[image.columns] = 255 / np.where(high > low, high - low, 255)
        return Encoding(offset, None if (scale == 1).all() else scale, images)

    def set_encoding(self, encoding: Encoding) -> None:
        offset, scale, images = encoding
        shapes = {offset.shape, np.shape(offset if scale is None else scale)}
        leaves = {columns: leaf for leaf, columns in self.leaves}
        if shapes != {(self.feature_count,)} or any(x.columns not in leaves for x in images):
            raise ValueError("the encoding does not fit the observation space")
        self.encoding, self.images = encoding, images
        self.byte_images = tuple(x for x in images if is_byte_space(leaves[x.columns]))
        self.dtype = np.uint8 if len(self.byte_images) == len(self.leaves) else np.float32
        self.encoder = create_encoder(self.space, encoding)

    @property
    def is_pixel(self) -> NDArray[np.bool_]:
        is_pixel = np.zeros(self.feature_count, np.bool_)
        for image in self.images:
            is_pixel[image.columns] = True
        return is_pixel

    @property
    def is_continuous(self) -> NDArray[np.bool_]:
        """By feature: whether it is neither categorical nor a pixel."""
        return ~(self.is_pixel | np.array(self.category_counts, np.bool_))

    def get_bounds(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the space's inclusive bounds, flattened, in raw units."""
        return self._low.copy(), self._high.copy()

    def decode(self, row: Rows) -> Any:
        """Return the raw observation that `row` encodes."""
        offset, scale, _ = self.encoding
        features = row[: self.feature_count]
        values = (features if scale is None else features / scale) + offset
        leaves = (_restore_leaf(leaf, values[columns]) for leaf, columns in self.leaves)
        return _assemble_leaves(self.space, leaves)

    def encode(self, observation: object) -> Rows:
        """Return the row for one raw observation, masked by `state_masks` or else not at all.

        Raises SpaceMismatch if `observation` is not in the space.
        """
        row = np.ones(self.size, self.dtype)
        self.encoder.write(observation, row)
        if self.dtype == np.float32 and np.count_nonzero(np.isfinite(row)) < self.size:
            raise SpaceMismatch(self._describe_nonfinite(observation))
        return self._write_state_masks(row)

    def encode_batch(self, batch: Sequence[object]) -> Rows:
        """`encode` for each raw observation of `batch`."""
        rows, write = np.ones((len(batch), self.size), self.dtype), self.encoder.write
        for index, observation in enumerate(batch):
            try:
                write(observation, rows[index])
            except SpaceMismatch as error:
                raise SpaceMismatch(f"Row {index} of the batch: {error}") from None
        for index in np.flatnonzero(~np.isfinite(rows).all(1)).tolist():
            reason = self._describe_nonfinite(batch[index])
            raise SpaceMismatch(f"Row {index} of the batch: {reason}")
        return self._write_state_masks(rows)

    def _write_state_masks(self, rows: Rows) -> Rows:
        if self.state_masks is not None:
            rows[..., 1:] = self.state_masks[rows[..., 0].astype(np.int64)]
        return rows

    def _describe_nonfinite(self, observation: object) -> str:
        return (
            f"The observation {format_value(observation)} has an entry that is NaN or infinite "
            f"in float32. Its space is {self.space}."
        )

    def validate_rows(self, obs: ArrayLike) -> Rows:
        """Return encoded observations in the layout of kernels, which check no shape or index."""
        expected = f"Encoded observations must be numbers of shape (batch, {self.size})"
        try:
            rows = np.asarray(obs)
        except ValueError as error:
            raise UserError(f"{expected}: {error}") from None
        if rows.dtype.kind not in "biuf" or rows.shape[1:] != (self.size,):
            raise UserError(f"{expected}, not {rows.dtype} of shape {rows.shape}.")
        if self.dtype == np.uint8:
            if rows.dtype != np.uint8:
                raise UserError(f"Encoded images must have dtype uint8, not {rows.dtype}.")
        else:
            counts = np.array(self.category_counts + (2,) * self.mask_size)
            is_index = (rows >= 0) & (rows < counts) & (rows == np.floor(rows))
            is_valid = np.where(counts, is_index, abs(rows) <= np.finfo(np.float32).max)
            if not is_valid.all():
                row, column = np.argwhere(~is_valid)[0]
                count = counts[column]
                expected = f"an integer from 0 to {count - 1}" if count else "a finite number"
                raise UserError(
                    f"Row {row}, column {column} of the encoded observations is "
                    f"{rows[row, column]}. It must be {expected}."
                )
        return np.require(rows, self.dtype, ["C", "W"])

    def locate_joint_mask(self, actions: Actions) -> NDArray[np.int64]:
        """Return, for each combination of an action's entries, the columns of their mask."""
        if not self.mask_size:
            return np.zeros((0, 0), np.int64)
        return self.feature_count + actions.locate_joint_mask()

    def to_data(self) -> dict[str, Any]:
        data = {"space": space_to_data(self.space), "names": self.names, "stack": self.stack}
        masks = {"mask_size": self.mask_size, "state_masks": self.state_masks}
        return {**data, **masks, **self.encoding._asdict()}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        """The inverse of `to_data`. Its arrays may have become tensors."""
        space = space_from_data(data["space"])
        observations = cls(space, data["names"], data["stack"], data["mask_size"])
        scale = None if data["scale"] is None else np.asarray(data["scale"], np.float32)
        images = tuple(map(ImageLayout._make, data["images"]))
        observations.set_encoding(Encoding(np.asarray(data["offset"], np.float64), scale, images))
        if data["state_masks"] is not None:
            shape = observations.category_counts[0], observations.mask_size
            observations.state_masks = np.asarray(data["state_masks"], np.bool_).reshape(shape)
        return observations
