"""The worker process, which holds instances of an environment and calls their methods.

It returns raw observations, so it needs neither torch nor Numba, and starts quickly.
"""

import os
import pickle
import signal
import traceback
import warnings
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import gymnasium as gym

from rl_deep.envs.episode_info import select_numbers
from rl_deep.envs.global_random import IsolatedGenerators, seed_global_generators
from rl_deep.envs.gym_factory import EnvBuilder
from rl_deep.envs.gym_wrappers import Env
from rl_deep.envs.spaces import MASK_KEY
from rl_deep.imports import allow_module


class Setup(NamedTuple):
    """What the parent knows and a new interpreter does not."""

    local_modules: list[str]  # that may be imported from the working directory
    builder_arguments: bytes
    env_specs: list[bytes]


# A method of the server, and its arguments. A named tuple would take twice as long to unpickle.
type Call = tuple[str, tuple[Any, ...]]


class _Server:
    def __init__(self) -> None:
        self._envs: dict[int, Env] = {}

    def set_up(self, _: int, setup: Setup) -> None:
        for module in setup.local_modules:
            allow_module(module)
        # A module may register its ids again, when it is imported later.
        warnings.filterwarnings("ignore", ".*Overriding environment")
        for data in setup.env_specs:
            with suppress(Exception):  # if the environment needs this id, its absence is reported
                spec = pickle.loads(data)
                gym.registry[spec.id] = spec
        self._builder = EnvBuilder(*pickle.loads(setup.builder_arguments))

    def create(self, instance_id: int, seed: int, generators: Sequence[str] | None) -> None:
        seed_global_generators(seed)
        env = self._builder.create()
        assert isinstance(env, gym.Env)
        self._envs[instance_id] = env if generators == [] else IsolatedGenerators(env, generators)

    def reset(self, instance_id: int, seed: int | None) -> Any:
        return _filter_info(self._envs[instance_id].reset(seed=seed))

    def step(self, instance_id: int, action: Any) -> Any:
        return _filter_info(self._envs[instance_id].step(action))

    def find_used_generators(self, instance_id: int) -> Any:
        return self._envs[instance_id].get_wrapper_attr("find_used_generators")()

    def close(self, instance_id: int) -> None:
        self._envs.pop(instance_id).close()

    def close_all(self) -> None:
        for env in self._envs.values():
            env.close()

    def execute(self, method: str, arguments: tuple[Any, ...]) -> bytes:
        """Return the pickled pair (result, exception). Instances may reuse their buffers."""
        try:
            return pickle.dumps((getattr(self, method)(*arguments), None))
        except Exception as error:
            return _pickle_exception(error)


def _filter_info(outcome: Any) -> Any:
    """Drop what the parent does not read, which may be large or impossible to pickle."""
    if not (isinstance(outcome, tuple | list) and outcome and isinstance(outcome[-1], dict)):
        return outcome  # the parent reports it
    *values, info = outcome
    mask = {MASK_KEY: info[MASK_KEY]} if MASK_KEY in info else {}
    return *values, select_numbers(info) | mask


def _pickle_exception(error: Exception) -> bytes:
    note = f"In worker process {os.getpid()}:\n{''.join(traceback.format_exception(error))}"
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(note.rstrip())
    return pickle.dumps((None, error))


def serve(descriptor: int) -> None:
    # A scheduler signals every process, and the parent needs this one until it has saved. Unlike
    # SIG_IGN, a handler is not inherited by the programs that the environment starts.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    os.set_inheritable(descriptor, False)
    connection, server = Connection(descriptor), _Server()
    with suppress(EOFError, ConnectionError):
        while True:
            calls: list[Call] = pickle.loads(connection.recv_bytes())
            connection.send_bytes(pickle.dumps([server.execute(*call) for call in calls]))
    server.close_all()
