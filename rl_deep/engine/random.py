"""Random numbers inside kernels: one stream per sample, the same on every engine.

A stream is one odd int64, advanced by a multiplicative congruential generator whose high bits are
the output. The multiplier is from Steele and Vigna (2022), "Computationally easy, spectrally good
multipliers for congruential pseudorandom number generators".
"""

import math
import zlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_deep.engine.ops import cos, log, sqrt, to_float32
from rl_deep.engine.types import Array, Index, Value

Seed = np.random.SeedSequence

_MULTIPLIER = 0xF1357AEA2E62A9C5 - 2**64  # as a signed number: torch has no uint64 arithmetic


def derive_seed(seed: Seed, name: str) -> Seed:
    """Return the child of `seed` called `name`. Unlike `spawn`, it ignores earlier calls."""
    return Seed(seed.entropy, spawn_key=(*seed.spawn_key, zlib.crc32(name.encode())))


def create_streams(seed: Seed, count: int) -> NDArray[np.int64]:
    """Return the first `count` streams of `seed`, which are independent of `default_rng(seed)`."""
    return derive_seed(seed, "").generate_state(count, np.uint64).view(np.int64) | 1


class RandomStream(NamedTuple):
    """The stream of sample `i`, as in `rng = RandomStream(streams, i)`."""

    streams: Array
    i: Index


def _sample_bits(rng: RandomStream, bit_count: int) -> int:
    rng.streams[rng.i] *= _MULTIPLIER
    bits: int = (rng.streams[rng.i] >> (64 - bit_count)) & ((1 << bit_count) - 1)
    return bits


def sample_uniform(rng: RandomStream) -> Value:
    """Sample from [0, 1), with the 24 bits that float32 holds exactly."""
    return _sample_bits(rng, 24) * 2.0**-24


def sample_integer(rng: RandomStream, limit: int) -> int:
    """Sample from [0, limit), for limits up to 2³¹."""
    return (_sample_bits(rng, 32) * limit) >> 32


def sample_normal(rng: RandomStream) -> Value:
    """Sample from the standard normal distribution, by the Box-Muller transform."""
    radius = sqrt(to_float32(-2) * log(to_float32(1 - sample_uniform(rng))))
    return radius * cos(to_float32(math.tau * sample_uniform(rng)))
