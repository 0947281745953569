"""Each operation, and the random streams, mean the same on both engines."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy.stats import chisquare

from rl_deep.engine.base import CompiledEngine, TorchEngine, to_numpy
from rl_deep.engine.ops import (
    argmax,
    batch_range,
    clip,
    copy_row,
    exp,
    gather,
    log,
    norm,
    sqrt,
    where,
)
from rl_deep.engine.random import (
    RandomStream,
    Seed,
    create_streams,
    derive_seed,
    sample_integer,
    sample_uniform,
)


def apply_operations(x, column, out, copy):
    for i in batch_range(x):
        out[i, 0] = where(x[i, 0] > 0, sqrt(abs(x[i, 1])), exp(x[i, 2]))
        out[i, 1] = clip(x[i, 0], -0.5, 1.0) + log(abs(x[i, 1]))
        out[i, 2] = argmax(x, i)
        out[i, 3] = gather(x, i, column[i]) * norm(x[0])
        copy_row(copy, i, x, column[i])


def test_operations_match_numpy(engine):
    rng = np.random.default_rng(0)
    x, column = rng.normal(size=(50, 3)).astype(np.float32), rng.integers(3, size=50)
    out, copy = engine.zeros((50, 4)), engine.zeros((50, 3))
    engine.create_kernel(apply_operations)(engine.to_array(x), engine.to_array(column), out, copy)
    expected = [
        np.where(x[:, 0] > 0, np.sqrt(abs(x[:, 1])), np.exp(x[:, 2])),
        x[:, 0].clip(-0.5, 1) + np.log(abs(x[:, 1])),
        x.argmax(1),
        x[np.arange(50), column] * np.linalg.norm(x[0]),
    ]
    np.testing.assert_allclose(to_numpy(out).T, expected, atol=1e-6)
    np.testing.assert_array_equal(to_numpy(copy), x[column])


def sample_pairs(streams, out):
    for i in batch_range(streams):
        rng = RandomStream(streams, i)
        out[i, 0], out[i, 1] = sample_uniform(rng), sample_integer(rng, 7)


def collect_samples(engine, stream_count, repeat_count):
    streams = engine.create_random_streams(Seed(0), stream_count)
    out = engine.zeros((repeat_count, stream_count, 2))
    kernel = engine.create_kernel(sample_pairs, streams)
    for row in out:
        kernel(row)
    return to_numpy(out).reshape(-1, 2)


def test_engines_sample_the_same_numbers():
    np.testing.assert_array_equal(
        collect_samples(CompiledEngine(), 8, 50), collect_samples(TorchEngine("cpu"), 8, 50)
    )


@pytest.mark.parametrize(("streams", "repeats"), [(1, 50_000), (50_000, 1)])
def test_successive_samples_are_uniform_and_independent(streams, repeats):
    u, k = collect_samples(CompiledEngine(), streams, repeats).T
    counts, *_ = np.histogram2d(u, k, bins=[10, 7], range=[(0, 1), (-0.5, 6.5)])
    assert counts.sum() == 50_000
    assert chisquare(counts.ravel()).pvalue > 0.001


def test_a_derived_seed_depends_on_its_name_alone():
    seed = Seed(3)
    first = create_streams(derive_seed(seed, "envs"), 4)
    others = [create_streams(derive_seed(*key), 4) for key in ((seed, "q"), (Seed(4), "envs"))]
    np.testing.assert_array_equal(create_streams(derive_seed(seed, "envs"), 4), first)
    assert len({*first, *np.concatenate(others)}) == 12


class Pair(NamedTuple):
    source: object
    target: object


def add_through_names(nested, factor, arrays):
    unbound = Pair(*arrays)
    for i in batch_range(unbound.target):
        nested.target.target[i] = unbound.target[i] = nested.source + factor * unbound.source[i]


def test_writes_through_named_tuples_take_effect(engine):
    source, first, second = engine.to_array(np.arange(3.0)), engine.zeros(3), engine.zeros(3)
    engine.create_kernel(add_through_names, Pair(10, Pair(source, first)))(2, (source, second))
    assert first.tolist() == second.tolist() == [10, 12, 14]
