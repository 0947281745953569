"""The layers that read images."""

import math
from collections.abc import Sequence
from typing import NamedTuple, override

import torch
from torch import Tensor, nn

MIN_IMAGE_SIDE = 16  # pixels. On a smaller grid, an MLP learns in less time than convolutions
MIN_LARGE_IMAGE_SIDE = 36  # for all of LARGE_CONVOLUTIONS to fit
# (channels, kernel size, stride)
LARGE_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Mnih et al. 2015
SMALL_CONVOLUTIONS = ((16, 4, 2), (32, 3, 2))
EMBEDDING_SIZE = 128


class ImageLayout(NamedTuple):
    """An image within a flat row, in the order (frames, height, width, channels)."""

    start: int
    frames: int
    height: int
    width: int
    channels: int

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.frames, self.height, self.width, self.channels

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + self.size)

    @property
    def tensor_shape(self) -> tuple[int, int, int]:
        """(channels, height, width), with the frames counted as channels."""
        return self.frames * self.channels, self.height, self.width

    @property
    def is_large(self) -> bool:
        return min(self.height, self.width) >= MIN_LARGE_IMAGE_SIDE

    def unflatten(self, pixels: Tensor) -> Tensor:
        """Return a batch of `tensor_shape`, channels-last in memory, as convolutions prefer."""
        images = pixels.reshape(-1, *self.shape).permute(0, 2, 3, 1, 4).flatten(3).contiguous()
        return images.permute(0, 3, 1, 2)


def find_vector_columns(images: Sequence[ImageLayout], column_count: int) -> list[slice]:
    """Return the nonempty ranges of columns before, between and after `images`."""
    starts = [0, *(image.columns.stop for image in images)]
    stops = [*(image.start for image in images), column_count]
    return [slice(start, stop) for start, stop in zip(starts, stops, strict=True) if start < stop]


class ImagePreprocessor(nn.Module):
    """Converts rows that hold one image to (batch, channels, height, width), in [0, 1]."""

    shift: Tensor
    scale: Tensor

    def __init__(self, image: ImageLayout) -> None:
        super().__init__()
        self.image = image
        for name in ("shift", "scale"):  # an image's range is known, so these are empty
            self.register_buffer(name, torch.zeros(0), persistent=False)

    @override
    def forward(self, x: Tensor) -> Tensor:
        return self.image.unflatten(x) / 255  # in this order, since bytes are cheaper to permute


def create_convolutions(image: ImageLayout) -> tuple[list[nn.Module], int]:
    """Return the layers, and the number of features that they output."""
    channels, height, width = image.tensor_shape
    layers: list[nn.Module] = []
    for out_channels, size, stride in LARGE_CONVOLUTIONS if image.is_large else SMALL_CONVOLUTIONS:
        layers += [nn.Conv2d(channels, out_channels, size, stride), nn.ReLU(inplace=True)]
        channels = out_channels
        height, width = (height - size) // stride + 1, (width - size) // stride + 1
    return [*layers, nn.Flatten()], channels * height * width


class Embeddings(nn.Module):
    """Embeds each image at the start of a row, and the remaining columns as one more part.

    Without an embedding of its own, a short vector is outweighed and is learned slowly.
    """

    def __init__(self, images: Sequence[ImageLayout], input_count: int) -> None:
        super().__init__()
        self.images, self.part_sizes = tuple(images), [image.size for image in images]
        parts = list(map(create_convolutions, images))
        if vector_size := input_count - sum(self.part_sizes):
            self.part_sizes.append(vector_size)
            parts.append(([], vector_size))
        self.output_count = EMBEDDING_SIZE * len(parts)
        self.networks = nn.ModuleList(
            nn.Sequential(*layers, nn.Linear(feature_count, EMBEDDING_SIZE), nn.ReLU(inplace=True))
            for layers, feature_count in parts
        )

    @override
    def forward(self, x: Tensor) -> Tensor:
        parts = list(torch.split(x, self.part_sizes, 1))
        for index, image in enumerate(self.images):
            parts[index] = image.unflatten(parts[index])
        return torch.cat([network(x) for network, x in zip(self.networks, parts, strict=True)], 1)
