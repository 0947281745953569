"""The open instances of a Gymnasium environment, which training and evaluation lease."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing

import numpy as np

from rl_deep.envs.actions import Actions
from rl_deep.envs.global_random import GlobalRandomState, seed_global_generators
from rl_deep.envs.gym_hosts import LocalHost, WorkerFailed
from rl_deep.envs.gym_probes import Record, detect_shared_state, estimate_offset, record_rollout
from rl_deep.envs.gym_wrappers import Env
from rl_deep.envs.observations import Observations
from rl_deep.errors import EnvironmentFailed, UserError

UNLIMITED = sys.maxsize


class Lease:
    """Instances in use, and the global generators' state to restore when they are released."""

    def __init__(
        self, host: LocalHost, release: Callable[["Lease"], None], is_nested: bool
    ) -> None:
        self.host, self.is_nested = host, is_nested
        self.owned: list[Env] = []
        self.borrowed: list[Env] = []
        self.random_state = GlobalRandomState()
        self.on_return: Callable[[], None] = lambda: None  # after another lease borrowed from it
        self._release = release

    @property
    def envs(self) -> list[Env]:
        return self.owned + self.borrowed

    def close(self) -> None:
        self._release(self)


class EnvPool:
    """The outermost lease, which is training's, gets new instances, and leases within it reuse
    idle ones. They share instances only at the limit. When it ends, every instance is closed.

    Each instance sees the same calls whichever host it runs on.
    """

    def __init__(
        self,
        host: LocalHost,
        observations: Observations,
        actions: Actions,
        limit: int | None,
        *,
        needs_offset: bool = False,
        may_use_generators: bool = False,
    ) -> None:
        """With `limit` None, a probe finds whether instances conflict."""
        self._host, self._observations, self._actions = host, observations, actions
        self._limit, self._conflict = limit, ""
        self._generators: list[str] | None = None if may_use_generators else []  # None is unknown
        self.needs_offset = needs_offset
        self.notes: list[str] = []
        self._idle: list[Env] = []
        self._leases: list[Lease] = []

    def get_limit(self) -> int:
        """Return how many instances may be open at once."""
        if self._limit is None:
            self.acquire(0, seed=0).close()
        assert self._limit is not None
        return self._limit

    def acquire(self, count: int, seed: int) -> Lease:
        """Lease `count` instances. `seed` seeds the global generators until their release."""
        lease = Lease(self._host, self._release, is_nested=bool(self._leases))
        self._leases.append(lease)
        probe_seed, *seeds = np.random.SeedSequence(seed).generate_state(count + 1).tolist()
        try:
            self._host.prepare(count)
            self._run_probes(probe_seed)
            self._fill_lease(lease, seeds)
        except BaseException as error:
            lease.close()
            if isinstance(error, WorkerFailed) and lease.is_nested:  # there is a run to save
                raise EnvironmentFailed(error.reason, 0) from None
            raise
        seed_global_generators(seed)
        return lease

    def close(self) -> None:
        if self._leases:
            self._leases[0].close()

    def _fill_lease(self, lease: Lease, seeds: Sequence[int]) -> None:
        outermost, count = self._leases[0], len(seeds)
        if self._conflict and lease is outermost and 1 < count <= self._host.process_count:
            self._limit = count  # each instance has a process of its own
        if count > (limit := self.get_limit()):
            remedy = f", or env.num_workers={count} for a process each" if self._conflict else ""
            raise UserError(
                f"algo.num_envs={count} needs {count} instances of the environment at once, but "
                f"{self._conflict or f'env.max_instances={limit}'}. "
                f"Set algo.num_envs={limit}{remedy}."
            )
        available_count = limit - sum(len(other.owned) for other in self._leases)
        for slot, seed in enumerate(seeds[:available_count]):
            reuses = self._idle and (lease is not outermost or self._count_open() == limit)
            lease.owned.append(self._idle.pop(0) if reuses else self._create_instance(slot, seed))
        lease.borrowed = outermost.owned[: count - len(lease.owned)]

    def _count_open(self) -> int:
        return len(self._idle) + sum(len(lease.owned) for lease in self._leases)

    def _create_instance(self, slot: int, seed: int) -> Env:
        try:
            return self._host.create_env(slot, seed, self._generators)
        except Exception as error:
            if open_count := self._count_open():
                error.add_note(
                    f"{open_count} other instances were open. If the simulator allows no more, "
                    f"set env.max_instances={open_count}."
                )
            raise

    def _release(self, lease: Lease) -> None:
        if lease not in self._leases:
            return
        is_outermost = lease is self._leases[0]
        for released in self._leases.copy() if is_outermost else [lease]:
            self._leases.remove(released)
            self._idle = released.owned + self._idle
        with ExitStack() as stack:  # runs the rest even if one raises
            stack.callback(lease.random_state.restore)
            if is_outermost:
                stack.callback(self._host.close)
                while self._idle:
                    stack.callback(self._idle.pop().close)
        if lease.borrowed and not self._host.has_failed:
            self._leases[0].on_return()

    def _run_probes(self, seed: int) -> None:
        """Measure what is still unknown, on instances that neither train nor evaluate."""
        if not (self._limit is None or self._generators is None or self.needs_offset):
            return
        observations = self._observations
        with closing(self._create_instance(0, seed)) as env:
            records = record_rollout(env, observations, self._actions, seed)
            if self._generators is None:
                self._generators = env.get_wrapper_attr("find_used_generators")()
            if self._limit is None:
                self._conflict = self._find_conflict(env, seed, records)
                self._limit = 1 if self._conflict else UNLIMITED
        if self._conflict:
            self.notes.append(f"A process runs only one instance, because {self._conflict}.")
        if self.needs_offset:
            self.needs_offset, encoding = False, observations.encoding
            offset = encoding.offset + estimate_offset(records, observations)
            observations.set_encoding(encoding._replace(offset=offset))

    def _find_conflict(self, env: Env, seed: int, records: list[Record]) -> str:
        """Return why `env` cannot share its process with a second instance, or ""."""
        try:
            other = self._host.create_env(0, seed + 1, self._generators)
        except (UserError, WorkerFailed):
            raise
        except Exception as error:
            return f"constructing a second instance raised {type(error).__name__} ({error})"
        with closing(other):
            if detect_shared_state(env, other, self._observations, self._actions, seed, records):
                return "its instances share state (env.max_instances overrides this finding)"
        return ""
