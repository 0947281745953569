"""Validating a raw observation against its space, and writing it into a flat row."""

import operator
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, override

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from rl_deep.engine.vision import ImageLayout
from rl_deep.envs.spaces import (
    Space,
    SpaceMismatch,
    format_value,
    get_bounds,
    is_byte_space,
    is_integer_space,
    iterate_leaves,
    iterate_parts,
)

type Rows = NDArray[Any]  # encoded observations, or a single one
IMAGE_MARGIN = 0.25  # the fraction of its range by which a float image may exceed its bounds


class Encoding(NamedTuple):
    """An encoded observation is `(raw − offset) · scale`, flattened. A policy stores this."""

    offset: NDArray[np.float64]
    scale: NDArray[np.float32] | None  # None if every entry is 1
    images: tuple[ImageLayout, ...]


class Encoder(ABC):
    """`path` locates `space` within a nested observation, as in `['position'][0]`."""

    def __init__(self, space: Space, path: str) -> None:
        self._space, self._path = space, path

    @abstractmethod
    def write(self, value: Any, row: Rows) -> None:
        """Write `value` into this space's entries of `row`, or raise SpaceMismatch."""

    def _create_error(self, description: str) -> SpaceMismatch:
        return SpaceMismatch(f"The observation{self._path} {description} {self._space}.")


class CompositeEncoder(Encoder):
    def __init__(self, space: Space, path: str, parts: list[tuple[Any, Encoder]]) -> None:
        super().__init__(space, path)
        self._parts = parts
        self._allows_extra_keys = isinstance(space, spaces.Dict)

    @override
    def write(self, value: Any, row: Rows) -> None:
        try:
            if self._allows_extra_keys or len(value) == len(self._parts):
                for key, encoder in self._parts:
                    encoder.write(value[key], row)
                return
        except (LookupError, TypeError):
            pass
        raise self._create_error(f"{format_value(value)} does not have the structure of")


class FloatEncoder(Encoder):
    """Bounds are not enforced: Gymnasium's own tasks, such as LunarLander, exceed theirs."""

    def __init__(self, space: Space, path: str, entries: slice, encoding: Encoding) -> None:
        super().__init__(space, path)
        self._shape, self._entries = space.shape or (), entries
        offset, scale = encoding.offset[entries], encoding.scale
        self._offset = offset if offset.any() else None
        self._scale = None if scale is None or (scale[entries] == 1).all() else scale[entries]
        self._low, self._high = get_bounds(space)
        self._valid_dtype = None if is_integer_space(space) else space.dtype  # needs no check

    @override
    def write(self, value: Any, row: Rows) -> None:
        is_array = type(value) is np.ndarray
        if not (is_array and value.dtype is self._valid_dtype and value.shape == self._shape):
            value = self._flatten(value)
        elif value.ndim != 1:
            value = value.ravel()
        if self._offset is not None:
            value = value - self._offset
        row[self._entries] = value if self._scale is None else value * self._scale

    def _flatten(self, value: Any) -> NDArray[Any]:
        try:
            values = np.asarray(value)
        except ValueError:  # a ragged sequence, such as the (observation, info) pair of `reset`
            values = np.asarray(None)
        if values.dtype.kind not in "fiub":
            raise self._create_error(f"{format_value(value)} does not fit the space")
        if values.shape != self._shape and not values.size == len(self._low) == 1:
            raise self._create_error(
                f"has shape {values.shape} and dtype {values.dtype}, but shape {self._shape} "
                f"and dtype {self._space.dtype} are expected for"
            )
        return values.ravel()


class IntegerEncoder(FloatEncoder):
    def __init__(self, space: Space, path: str, entries: slice, encoding: Encoding) -> None:
        super().__init__(space, path, entries, encoding)
        for dtype, high in ((np.uint8, 255), (np.bool_, 1)):
            if space.dtype == dtype and (self._low == 0).all() and (self._high == high).all():
                self._valid_dtype = np.dtype(dtype)
        # On a short vector, such as a MultiBinary, comparing bytes is far quicker than NumPy.
        common = range(int(max(self._low.max(), 0)), int(min(self._high.min(), 127)) + 1)
        self._valid_bytes = bytes(common)

    @override
    def _flatten(self, value: Any) -> NDArray[Any]:
        values = super()._flatten(value)
        if values.dtype is self._valid_dtype:
            return values
        if values.itemsize > 1 or values.tobytes().translate(None, self._valid_bytes):
            is_valid = (values >= self._low) & (values <= self._high)
            if values.dtype.kind == "f":
                is_valid &= values == np.rint(values)
            if np.count_nonzero(is_valid) < len(values):
                index = is_valid.argmin()
                entry = f"has {values[index]} at entry {index}, which"
                subject = entry if len(values) > 1 else format_value(value)
                raise self._create_error(f"{subject} is not in")
        return values


class DiscreteEncoder(IntegerEncoder):
    """Avoids NumPy for a plain integer, since this call dominates a table's step time."""

    def __init__(self, space: Space, path: str, entries: slice, encoding: Encoding) -> None:
        super().__init__(space, path, entries, encoding)
        self._column, self._start = entries.start, int(self._low[0])
        self._count = int(self._high[0]) - self._start + 1

    @override
    def write(self, value: Any, row: Rows) -> None:
        try:
            index = operator.index(value) - self._start
        except TypeError:
            index = -1
        if 0 <= index < self._count:
            row[self._column] = index
        else:
            super().write(value, row)


class ImageEncoder(IntegerEncoder):
    """Pixels span 0 to 255, and those of a byte space are rounded to integers."""

    def __init__(self, space: Space, path: str, entries: slice, encoding: Encoding) -> None:
        super().__init__(space, path, entries, encoding)
        self._is_integer, self._is_rounded = is_integer_space(space), is_byte_space(space)
        self._offset = None if self._offset is None else self._offset.astype(np.float32)

    @override
    def write(self, value: Any, row: Rows) -> None:
        values = FloatEncoder._flatten(self, value)
        if not self._is_integer:
            low, high = float(self._low[0]), float(self._high[0])
            margin = IMAGE_MARGIN * (high - low)
            if values.min() < low - margin or values.max() > high + margin:
                raise self._create_range_error(values)
        elif values.dtype.kind == "f":  # an image scaled to [0, 1] would pass a range check
            raise self._create_range_error(values)
        else:
            values = self._flatten(value)
        if self._offset is not None:
            values = values.astype(np.float32) - self._offset
        if self._scale is not None:
            values = values.astype(np.float32) * self._scale
            values = np.rint(values) if self._is_rounded else values
        row[self._entries] = values

    def _create_range_error(self, values: NDArray[Any]) -> SpaceMismatch:
        return self._create_error(
            f"has dtype {values.dtype} and values from {values.min():g} to {values.max():g}, but "
            f"shape {self._shape} and dtype {self._space.dtype} are expected, within the bounds of"
        )


def create_encoder(space: Space, encoding: Encoding, path: str = "", start: int = 0) -> Encoder:
    """Return the encoder of `space`, whose entries begin at index `start` of the row."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = []
        for key, part in iterate_parts(space):
            parts.append((key, create_encoder(part, encoding, f"{path}[{key!r}]", start)))
            start += sum(len(get_bounds(leaf)[0]) for leaf in iterate_leaves(part))
        return CompositeEncoder(space, path, parts)
    entries = slice(start, start + len(get_bounds(space)[0]))
    if any(image.columns == entries for image in encoding.images):
        return ImageEncoder(space, path, entries, encoding)
    if isinstance(space, spaces.Discrete):
        return DiscreteEncoder(space, path, entries, encoding)
    encoder_type = IntegerEncoder if is_integer_space(space) else FloatEncoder
    return encoder_type(space, path, entries, encoding)
