"""Where the instances of a Gymnasium environment run: in this process, or in workers.

Gymnasium's `AsyncVectorEnv` does not serve here. It has one process for each instance, a fixed
set of instances, and workers that survive their parent while they are inside `step`.
"""

import math
import os
import pickle
import select
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from multiprocessing import Pipe
from typing import Any, override

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector.utils import CloudpickleWrapper

from rl_deep.envs.global_random import IsolatedGenerators, fork_global_generators
from rl_deep.envs.gym_factory import EnvBuilder
from rl_deep.envs.gym_worker import Call, Setup
from rl_deep.envs.gym_wrappers import Env
from rl_deep.errors import RunFailed, UserError
from rl_deep.imports import list_local_modules

POLL_SECONDS = 0.25
EXIT_TIMEOUT = 5.0  # seconds
STARTUP_FACTOR = 10  # imports and constructors get this multiple of env.worker_timeout
# A separate process, since a worker that hangs in C code cannot watch its parent. `read` returns
# when the parent dies. Idle workers then close their instances, and the whole group is killed.
_WATCHDOG = "trap '' HUP INT TERM USR2; read line; sleep 1; kill -s KILL 0"
_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from rl_deep.envs.gym_worker import serve; serve(int(sys.argv[1]))"
)


class WorkerFailed(RunFailed):
    """A worker process died or timed out. `reason` completes "The environment …"."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The environment {reason}.")
        self.reason = reason


class LocalHost:
    """`step_each` and `reset_each` are lazy, so each outcome is read before the next call."""

    process_count = 1
    has_failed = False

    def __init__(self, create_env: Callable[[], Env]) -> None:
        self._create_env = create_env

    def prepare(self, instance_count: int) -> None:
        """Announce that `instance_count` instances are about to be created."""

    def create_env(self, slot: int, seed: int, generators: Sequence[str] | None) -> Env:
        """Instances with consecutive values of `slot` go to different processes, if possible."""
        with fork_global_generators(seed):
            env = self._create_env()
        return env if generators == [] else IsolatedGenerators(env, generators)

    def reset_each(self, envs: Sequence[Env], seeds: Iterable[int | None]) -> Iterator[Any]:
        return (env.reset(seed=seed) for env, seed in zip(envs, seeds, strict=True))

    def step_each(self, envs: Sequence[Env], actions: Sequence[Any]) -> Iterator[Any]:
        for index, env in enumerate(envs):  # indexing an array is quicker than iterating over it
            yield env.step(actions[index])

    def close(self) -> None:
        pass


class _Worker:
    def __init__(self, process_group: int) -> None:
        self.connection, child_connection = Pipe()
        self._poller = select.poll()  # `connection.poll` would build a selector at every step
        self._poller.register(self.connection, select.POLLIN)
        with child_connection:
            descriptor = child_connection.fileno()
            # A new interpreter: forking is unsafe beside threads and CUDA, and multiprocessing's
            # other methods would run the user's main script again.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOTSTRAP, str(descriptor), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=[descriptor],
                process_group=process_group,
                env={"OMP_NUM_THREADS": "1", **os.environ},
            )

    def receive(self, timeout: float) -> list[bytes] | None:
        """Return the replies, or None if the process has exited or `timeout` has passed."""
        with suppress(EOFError, ConnectionError):
            # Counting polls leaves out any time for which this process is suspended.
            while not self._poller.poll(1000 * POLL_SECONDS):
                if (timeout := timeout - POLL_SECONDS) <= 0 or self.process.poll() is not None:
                    return None
            replies: list[bytes] = pickle.loads(self.connection.recv_bytes())
            return replies
        self.wait_for_exit()
        return None

    def wait_for_exit(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(EXIT_TIMEOUT)

    def describe_failure(self, method: str, timeout: float | None) -> str:
        name, code = f"worker process {self.process.pid}", self.process.poll()
        if code is None:
            return (
                f"did not return from `{method}` in {name} (the limit is set by "
                f"env.worker_timeout={timeout or math.inf:g}, in seconds)"
            )
        cause = f"exit code {code}" if code >= 0 else f"signal {-code}, {signal.strsignal(-code)}"
        return f"lost its {name} ({cause})"


class _RemoteEnv(gym.Env[Any, Any]):
    def __init__(self, host: "WorkerHost", worker: _Worker, instance_id: int) -> None:
        self._host, self.worker, self.instance_id = host, worker, instance_id

    def call(self, method: str, *arguments: Any) -> Any:
        return next(self._host.call_each([self], method, [arguments]))

    @override
    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.call("reset", seed)

    @override
    def step(self, action: Any) -> Any:
        return self.call("step", action)

    def find_used_generators(self) -> Any:
        return self.call("find_used_generators")

    @override
    def close(self) -> None:
        if not self.worker.connection.closed:
            self.call("close")


class WorkerHost(LocalHost):
    """Up to `env.num_workers` processes, which start on demand. A failure of one stops them all."""

    def __init__(self, builder: EnvBuilder) -> None:
        if os.name != "posix":
            raise UserError("env.num_workers needs Linux or macOS.")
        self._builder, self._timeout = builder, builder.config.worker_timeout
        self.process_count = builder.config.num_workers
        self._workers: list[_Worker] = []
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._instance_ids = count()

    @override
    def prepare(self, instance_count: int) -> None:
        first_index, total = len(self._workers), min(instance_count, self.process_count)
        if first_index >= total:
            return
        setup = _create_setup(self._builder)
        self._watchdog = self._watchdog or subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG], stdin=subprocess.PIPE, process_group=0
        )
        for _ in range(first_index, total):
            self._workers.append(_Worker(self._watchdog.pid))
        handles = [_RemoteEnv(self, worker, -1) for worker in self._workers[first_index:]]
        try:
            list(self.call_each(handles, "set_up", [(setup,)] * len(handles)))
        except (ImportError, AttributeError) as error:
            raise UserError(
                f"env.num_workers={self.process_count} needs an environment whose code another "
                f"process can import. {type(error).__name__}: {error}"
            ) from None

    @override
    def create_env(self, slot: int, seed: int, generators: Sequence[str] | None) -> Env:
        self.prepare(slot + 1)
        env = _RemoteEnv(self, self._workers[slot % self.process_count], next(self._instance_ids))
        env.call("create", seed, generators)
        return env

    @override
    def reset_each(self, envs: Sequence[Env], seeds: Iterable[int | None]) -> Iterator[Any]:
        return self.call_each(envs, "reset", zip(seeds))

    @override
    def step_each(self, envs: Sequence[Env], actions: Sequence[Any]) -> Iterator[Any]:
        return self.call_each(envs, "step", zip(actions))

    def call_each(
        self, envs: Sequence[Any], method: str, arguments: Iterable[tuple[Any, ...]]
    ) -> Iterator[Any]:
        """Call `method` of each instance, in parallel across workers. Yield results in order."""
        calls: dict[_Worker, list[Call]] = defaultdict(list)
        for env, env_arguments in zip(envs, arguments, strict=True):
            calls[env.worker].append((method, (env.instance_id, *env_arguments)))
        try:
            replies = self._exchange(calls, method)
        except BaseException:  # after an interrupt, later replies would answer earlier calls
            self.has_failed = True
            self._kill_workers()
            raise
        for env in envs:
            result, error = pickle.loads(next(replies[env.worker]))
            if error is not None:
                raise error
            yield result

    def _exchange(
        self, calls: dict[_Worker, list[Call]], method: str
    ) -> dict[_Worker, Iterator[bytes]]:
        for worker, worker_calls in calls.items():
            with suppress(ConnectionError):  # `receive` reports it
                worker.connection.send_bytes(pickle.dumps(worker_calls))
        factor = STARTUP_FACTOR if method in ("set_up", "create") else 1
        timeout, replies = factor * (self._timeout or math.inf), {}
        for worker, worker_calls in calls.items():
            if (received := worker.receive(timeout * len(worker_calls))) is None:
                raise WorkerFailed(worker.describe_failure(method, self._timeout))
            replies[worker] = iter(received)
        return replies

    def _kill_workers(self) -> None:
        workers, watchdog, self._workers, self._watchdog = self._workers, self._watchdog, [], None
        if watchdog is None:
            return
        with watchdog:
            os.killpg(watchdog.pid, signal.SIGKILL)
        for worker in workers:
            worker.connection.close()
            worker.process.kill()  # its environment may have moved it to another group
            worker.process.wait()

    @override
    def close(self) -> None:
        try:
            for worker in self._workers:
                worker.connection.close()  # it exits at the end of its input
            for worker in self._workers:
                worker.wait_for_exit()
        finally:
            self._kill_workers()
            self.has_failed = False


def _pickle_by_value(value: object) -> bytes:
    """Unlike `pickle`, this takes lambdas, local classes and the code of `__main__`."""
    data: bytes = CloudpickleWrapper(value).__getstate__()  # type: ignore[arg-type]
    return data


def _pickle_spec(spec: EnvSpec) -> bytes:
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        creator: Any = load_env_creator(spec.entry_point)
        spec = replace(spec, entry_point=creator)
    return _pickle_by_value(spec)


def _create_setup(builder: EnvBuilder) -> Setup:
    try:
        builder_arguments = _pickle_by_value((builder.config, builder.factory))
    except Exception as error:
        raise UserError(
            f"env.num_workers={builder.config.num_workers} needs an environment factory, wrappers "
            f"and keywords that can be pickled. {type(error).__name__}: {error}"
        ) from None
    specs = []
    for spec in list(gym.registry.values()):
        with suppress(Exception):  # most are unrelated to this environment
            specs.append(_pickle_spec(spec))
    return Setup(list_local_modules(), builder_arguments, specs)
