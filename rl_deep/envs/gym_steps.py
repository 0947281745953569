"""Stepping Gymnasium's environments: one for a table, or a batch for a network."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, override

import numpy as np

from rl_deep.engine.base import CompiledEngine
from rl_deep.engine.ops import batch_range, copy_row
from rl_deep.engine.random import Seed
from rl_deep.engine.types import Array
from rl_deep.envs.actions import Actions
from rl_deep.envs.base import Envs, EpisodeStatistics, Transitions, is_last_step, record_step
from rl_deep.envs.gym_outcomes import (
    OutcomeReader,
    Row,
    check_finite,
    needs_decoding,
    raise_failure,
)
from rl_deep.envs.gym_pool import Lease
from rl_deep.envs.observations import Observations
from rl_deep.errors import EnvironmentFailed, RunFailed

REWARD, TERMINATED, TRUNCATED = range(3)  # the columns of a batch of outcomes


class StepSpec(NamedTuple):
    observations: Observations
    actions: Actions
    max_steps: int  # the time limit that the task imposes, besides any of the environment's own


class EpisodeSeeds:
    """An instance's first `reset` is seeded, and later ones continue its stream unless asked."""

    def __init__(self, first_seed: int) -> None:
        self._first_seed, self._seed_count = first_seed, 0
        self.needs_seed, self.seeds_each_episode = True, False

    def pop_seed(self) -> int | None:
        if not (self.needs_seed or self.seeds_each_episode):
            return None
        index, self._seed_count, self.needs_seed = self._seed_count, self._seed_count + 1, False
        return (
            int(Seed([self._first_seed, index]).generate_state(1)[0]) if index else self._first_seed
        )


class ScalarGymEnv:
    """A single environment, for a table. On simple tasks, a batch of one is far slower."""

    def __init__(self, spec: StepSpec, lease: Lease, seed: int) -> None:
        (self._env,), self._seeds = lease.envs, EpisodeSeeds(seed)
        self._reader = OutcomeReader(spec.observations, spec.actions)
        self._decode = spec.actions.decode if needs_decoding(spec.actions) else None
        self._max_steps, self._step_count, self._last_step = spec.max_steps, 0, 0
        self.episodes = EpisodeStatistics(CompiledEngine(), 1)  # for `info` alone
        lease.on_return = self._request_seed

    def _request_seed(self) -> None:
        self._seeds.needs_seed = True

    def needs_reset(self) -> bool:
        return self._seeds.needs_seed

    def reset(self, obs: Row) -> None:
        self._row = row = obs[0]  # every call passes the same array, and creating a view is slow
        self._last_step = self._step_count + self._max_steps
        try:
            self._reader.read_reset(self._env.reset(seed=self._seeds.pop_seed()), row)
        except Exception as error:
            raise_failure(error, self._step_count)
        if not math.isfinite(sum(row.tolist())):
            check_finite(row, 0.0, self._step_count)

    def step(self, obs: Row, action: int) -> tuple[float, bool, bool]:
        self._step_count += 1
        row, decode = self._row, self._decode
        try:
            outcome = self._env.step(action if decode is None else decode(action))
            reward, terminated, truncated = self._reader.read_step(outcome, row)
        except Exception as error:
            raise_failure(error, self._step_count)
        if not math.isfinite(sum(row.tolist(), reward)):
            check_finite(row, reward, self._step_count)
        truncated = truncated or self._step_count == self._last_step
        if terminated or truncated:
            self.episodes.record_info(0, self._reader.info.summarize())
        return reward, terminated, truncated


def _record_outcomes(
    obs: Array, totals: Array, new_obs: Array, outcomes: Array, max_steps: int, arrays: Any
) -> tuple[bool, bool]:
    """Fill in the transitions. Return whether any episode ended, and whether all is finite."""
    result = Transitions(*arrays)
    is_any_done, checksum = False, 0.0
    for i in batch_range(obs):
        copy_row(result.obs, i, obs, i)
        copy_row(result.next_obs, i, new_obs, i)
        copy_row(obs, i, new_obs, i)
        result.reward[i] = outcomes[i, REWARD]
        result.terminated[i] = outcomes[i, TERMINATED] > 0
        result.truncated[i] = (outcomes[i, TRUNCATED] > 0) | is_last_step(totals, i, max_steps)
        is_done = result.terminated[i] | result.truncated[i]
        record_step(totals, i, outcomes[i, REWARD], is_done)
        is_any_done |= is_done
        checksum += result.reward[i]
        for j in range(obs.shape[1] if obs.itemsize > 1 else 0):  # type: ignore[attr-defined]
            checksum += new_obs[i, j]  # bytes cannot be NaN
    return is_any_done, math.isfinite(checksum)


class HostEnvs(Envs):
    """What the batches of Gymnasium environments share: rows that Python code fills in."""

    obs: Row

    def __init__(self, spec: StepSpec, lease: Lease, count: int, seeds: Sequence[int]) -> None:
        engine, observations = CompiledEngine(), spec.observations
        obs = np.zeros((count, observations.size), observations.dtype)
        super().__init__(obs, EpisodeStatistics(engine, count))
        self._lease, self._seeds = lease, [EpisodeSeeds(seed) for seed in seeds]
        self._readers = [OutcomeReader(observations, spec.actions) for _ in range(count)]
        self._decode = spec.actions.decode if needs_decoding(spec.actions) else None
        self._new_obs, self._outcomes = np.zeros_like(obs), np.zeros((count, 3))
        self._new_rows, self._step_count = list(self._new_obs), 0
        self._record_outcomes = engine.create_kernel(
            _record_outcomes,
            obs,
            self.episodes.totals,
            self._new_obs,
            self._outcomes,
            spec.max_steps,
        )
        lease.on_return = self._restart_episodes
        try:
            self.reset()
        except BaseException as error:
            self.close()
            if isinstance(error, EnvironmentFailed) and not lease.is_nested:
                raise RunFailed(f"The environment {error} in its first reset.") from error.__cause__
            raise

    def _restart_episodes(self) -> None:
        for seeds in self._seeds:  # or training would continue the evaluation's stream
            seeds.needs_seed = True
        self.reset()
        self.on_interruption()

    def _decode_actions(self, actions: Any) -> Any:
        # A copy, since an environment may keep or change the action that it is given.
        return actions.copy() if self._decode is None else [*map(self._decode, actions)]

    def _finish_step(self, transitions: Transitions) -> list[int]:
        """Record `_outcomes` and `_new_obs`, and return the rows whose episodes ended."""
        is_any_done, is_finite = self._record_outcomes(transitions[:])
        if not is_finite:
            check_finite(transitions.next_obs, transitions.reward, self._step_count)
        if not is_any_done:
            return []
        is_done: Any = transitions.terminated | transitions.truncated
        indices = [i for i in is_done.nonzero()[0].tolist() if i not in self.duplicate_rows]
        for index in indices:
            self.episodes.record_info(index, self._readers[index].info.summarize())
        return indices

    def _check_initial_rows(self, indices: Sequence[int]) -> None:
        for index in indices if self.obs.itemsize > 1 else ():
            if not math.isfinite(sum(self.obs[index].tolist())):
                check_finite(self.obs[index], 0.0, self._step_count)

    @override
    def close(self) -> None:
        self._lease.close()


class GymEnvs(HostEnvs):
    """Separate instances. Gymnasium's `SyncVectorEnv` is slower, and fails on a ragged `info`."""

    def __init__(self, spec: StepSpec, lease: Lease, seeds: Sequence[int]) -> None:
        self._envs, self._host = lease.envs, lease.host
        super().__init__(spec, lease, len(seeds), seeds)

    @override
    def reset(self) -> None:
        self._reset_instances(range(len(self._envs)))
        self.episodes.discard_running()

    def _reset_instances(self, indices: Sequence[int]) -> None:
        envs, seeds = [self._envs[i] for i in indices], [self._seeds[i].pop_seed() for i in indices]
        try:
            for index, outcome in zip(indices, self._host.reset_each(envs, seeds), strict=True):
                self._readers[index].read_reset(outcome, self.obs[index])
        except Exception as error:
            raise_failure(error, self._step_count)
        self._check_initial_rows(indices)

    @override
    def seed_each_episode(self) -> None:
        for seeds in self._seeds:
            seeds.seeds_each_episode = True

    @override
    def step(self, transitions: Transitions) -> None:
        readers, rows, outcomes = self._readers, self._new_rows, self._outcomes
        actions = self._decode_actions(transitions.action)
        self._step_count += len(rows)
        try:
            for index, outcome in enumerate(self._host.step_each(self._envs, actions)):
                outcomes[index] = readers[index].read_step(outcome, rows[index])
        except Exception as error:
            raise_failure(error, self._step_count)
        if indices := self._finish_step(transitions):
            self._reset_instances(indices)
