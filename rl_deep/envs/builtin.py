"""Compiled tasks: dynamics as three kernel functions, and the environments that run them."""

from collections.abc import Callable
from typing import Any, NamedTuple, override

import numpy as np
from numpy.typing import DTypeLike

from rl_deep.engine.base import Engine
from rl_deep.engine.ops import batch_range, broadcast, column_range, copy_row, may_be_true, where
from rl_deep.engine.random import RandomStream, Seed, create_streams
from rl_deep.engine.state import IndexRanges
from rl_deep.engine.types import Array, Kernel, Value
from rl_deep.envs.base import (
    Envs,
    EpisodeStatistics,
    ScalarEnv,
    Transitions,
    is_last_step,
    record_step,
)
from rl_deep.envs.transforms import TransformableTask

type Params = Any  # a named tuple of numbers, NumPy arrays and further named tuples


class Dynamics(NamedTuple):
    """Kernel functions of environment `i`, whose state is the row `state[i]`.

    `simulator.create_dynamics` builds them from functions of a named state.
    """

    reset: Callable[..., None]  # (i, state, rng, params) samples an initial state
    step: Callable[..., tuple[Value, bool]]  # (i, state, action, rng, params) → reward, terminated
    observe: Callable[..., None]  # (i, state, obs, params) writes obs[i]


class ScalarEnvState(NamedTuple):
    state: Array
    step_count: Array
    action: Array
    streams: Array
    max_steps: int
    params: Params


class BuiltInTask(TransformableTask):
    dynamics: Dynamics
    state_size: int
    state_dtype: DTypeLike = np.float64
    evaluation_env_count = 1000
    max_steps: int
    params: Params = ()

    @override
    def create_base_envs(self, engine: Engine, count: int, seed: Seed) -> "BuiltInEnvs":
        return BuiltInEnvs(self, engine, count, seed)

    @override
    def create_base_scalar_env(self, seed: Seed) -> ScalarEnv:
        reset_state, step_state, observe = self.dynamics

        def reset(env: ScalarEnvState, obs: Array) -> None:
            env.step_count[0] = 0
            reset_state(0, env.state, RandomStream(env.streams, 0), env.params)
            observe(0, env.state, obs, env.params)

        def step(env: ScalarEnvState, obs: Array, action: int) -> tuple[float, bool, bool]:
            env.action[0], rng = action, RandomStream(env.streams, 0)
            reward, terminated = step_state(0, env.state, env.action, rng, env.params)
            observe(0, env.state, obs, env.params)
            env.step_count[0] += 1
            return reward, terminated, env.step_count[0] >= env.max_steps

        env = ScalarEnvState(
            state=np.zeros((1, self.state_size), self.state_dtype),
            step_count=np.zeros(1, np.int64),
            action=np.zeros(1, np.int64),
            streams=create_streams(seed, 1),
            max_steps=self.max_steps,
            params=self.params,
        )
        arrays = {"state": env.state, "step_count": env.step_count, "rng": env.streams}
        return ScalarEnv(reset, step, env, is_compilable=True, arrays=arrays)


class BatchEnvState(NamedTuple):
    state: Array
    initial_state: Array  # scratch, for the episodes that begin
    obs: Array
    episode_totals: Array
    streams: Array
    max_steps: int
    params: Params


def _create_kernels(dynamics: Dynamics) -> tuple[Kernel, Kernel]:
    reset_state, step_state, observe = dynamics

    def reset(env: BatchEnvState) -> None:
        for i in batch_range(env.state):
            reset_state(i, env.state, RandomStream(env.streams, i), env.params)
            observe(i, env.state, env.obs, env.params)

    def step(env: BatchEnvState, arrays: tuple[Array, ...]) -> None:
        result, state = Transitions(*arrays), env.state
        for i in batch_range(state):
            rng = RandomStream(env.streams, i)
            copy_row(result.obs, i, env.obs, i)
            reward, result.terminated[i] = step_state(i, state, result.action, rng, env.params)
            result.reward[i] = reward
            result.truncated[i] = is_last_step(env.episode_totals, i, env.max_steps)
            observe(i, state, result.next_obs, env.params)

            is_done = result.terminated[i] | result.truncated[i]
            record_step(env.episode_totals, i, reward, is_done)
            copy_row(env.obs, i, result.next_obs, i)
            # Unconditionally, so that every engine consumes the same random numbers.
            reset_state(i, env.initial_state, rng, env.params)
            if may_be_true(is_done):
                for j in column_range(state):
                    state[i, j] = where(broadcast(is_done), env.initial_state[i, j], state[i, j])
                observe(i, state, env.obs, env.params)

    return reset, step


def _move_params(params: Params, engine: Engine) -> Params:
    if isinstance(params, tuple):
        return getattr(type(params), "_make", tuple)(_move_params(x, engine) for x in params)
    return engine.to_array(params) if isinstance(params, np.ndarray) else params


class BuiltInEnvs(Envs):
    saved = {"episodes": "episodes", "obs": "obs", "state": "state", "rng": "streams"}  # noqa: RUF012

    def __init__(self, task: BuiltInTask, engine: Engine, count: int, seed: Seed) -> None:
        observations = task.base_observations
        obs = engine.zeros((count, observations.size), observations.dtype)
        super().__init__(obs, EpisodeStatistics(engine, count))
        self.state = engine.zeros((count, task.state_size), task.state_dtype)
        self.streams, self._task = engine.create_random_streams(seed, count), task
        env = BatchEnvState(
            state=self.state,
            initial_state=engine.zeros((count, task.state_size), task.state_dtype),
            obs=self.obs,
            episode_totals=self.episodes.totals,
            streams=self.streams,
            max_steps=task.max_steps,
            params=_move_params(task.params, engine),
        )
        reset, step = _create_kernels(task.dynamics)
        self._reset, self._step = engine.create_kernel(reset, env), engine.create_kernel(step, env)
        self.reset()

    def get_index_ranges(self) -> IndexRanges:
        return self._task.get_index_ranges(self.state)

    @override
    def reset(self) -> None:
        self._reset()
        self.episodes.discard_running()

    @override
    def step(self, transitions: Transitions) -> None:
        self._step(tuple(transitions))  # Numba is far faster to accept a plain tuple
