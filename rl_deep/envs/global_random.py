"""The process-wide random generators, from which many environments sample.

Worker processes import this module, so it uses torch only if something else has imported it.
"""

import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any, ClassVar, NamedTuple, SupportsFloat, override

import gymnasium as gym
import numpy as np

GENERATOR_NAMES = ("random", "numpy", "torch")


class _Generator(NamedTuple):
    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]
    seed: Callable[[int], object]
    sample: Callable[[], float]


def _load_generator(name: str) -> _Generator:
    if name == "random":
        return _Generator(random.getstate, random.setstate, random.seed, random.random)
    if name == "numpy":  # its state is a reference, which is far quicker to swap than a copy
        module: Any = np.random
        accessors = module.get_bit_generator, module.set_bit_generator
        return _Generator(*accessors, module.seed, module.random)
    torch = import_module("torch")
    own = torch.default_generator
    return _Generator(own.get_state, own.set_state, own.manual_seed, lambda: torch.rand(1).item())


def _load_imported_generators() -> dict[str, _Generator]:
    return {name: _load_generator(name) for name in GENERATOR_NAMES if name in sys.modules}


def _seed_generators(generators: dict[str, _Generator], seed: int) -> None:
    # All three use the same algorithm, so equal seeds could give correlated streams.
    seeds = np.random.SeedSequence(seed).generate_state(len(GENERATOR_NAMES)).tolist()
    for name, generator in generators.items():
        generator.seed(seeds[GENERATOR_NAMES.index(name)])


class GlobalRandomState:
    """A snapshot of the generators of Python, NumPy and torch's CPU."""

    def __init__(self) -> None:
        IsolatedGenerators.deactivate()
        self._states = [(g, g.get_state()) for g in _load_imported_generators().values()]
        self._numpy_state = np.random.get_state(legacy=False)

    def restore(self) -> None:
        IsolatedGenerators.deactivate()
        for generator, state in self._states:
            generator.set_state(state)
        np.random.set_state(self._numpy_state)


def seed_global_generators(seed: int) -> None:
    IsolatedGenerators.deactivate()
    _load_generator("numpy").set_state(np.random.MT19937(0))  # the last may belong to an instance
    _seed_generators(_load_imported_generators(), seed)


@contextmanager
def fork_global_generators(seed: int) -> Iterator[None]:
    """Seed the generators within the block, and restore their state after it."""
    state = GlobalRandomState()
    seed_global_generators(seed)
    try:
        yield
    finally:
        state.restore()


class IsolatedGenerators(gym.Wrapper[Any, Any, Any, Any]):
    """Gives `env` its own state of the global generators `names`, or of all that are imported.

    What it samples then depends on its seeds alone, and not on which instances share its process.
    Its first `reset` must be seeded.
    """

    _active: ClassVar["IsolatedGenerators | None"] = None  # whose states the generators hold

    def __init__(self, env: gym.Env[Any, Any], names: Sequence[str] | None) -> None:
        super().__init__(env)
        self._generators = (
            _load_imported_generators() if names is None else {x: _load_generator(x) for x in names}
        )
        self._states = {"numpy": np.random.MT19937(0)} if "numpy" in self._generators else {}
        self._last_seed = 0

    @classmethod
    def deactivate(cls) -> None:
        if (active := cls._active) is not None:
            active._states = {name: g.get_state() for name, g in active._generators.items()}
            cls._active = None

    def _activate(self) -> None:
        if self._active is not self:
            self.deactivate()
            IsolatedGenerators._active = self
            for name, state in self._states.items():
                self._generators[name].set_state(state)
        elif numpy := self._generators.get("numpy"):
            numpy.set_state(numpy.get_state())  # as a swap does, this drops a cached normal sample

    @override
    def reset(self, **keywords: Any) -> tuple[Any, dict[str, Any]]:
        self._activate()
        if (seed := keywords.get("seed")) is not None:
            self._last_seed = seed
            _seed_generators(self._generators, seed)
        return self.env.reset(**keywords)

    @override
    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        self._activate()
        return self.env.step(action)

    def find_used_generators(self) -> list[str]:
        """Return the generators that have advanced since the last seeded `reset`."""
        self._activate()
        samples = {name: generator.sample() for name, generator in self._generators.items()}
        _seed_generators(self._generators, self._last_seed)
        return [name for name, g in self._generators.items() if g.sample() != samples[name]]
