"""A task with finitely many states, defined by its transition table."""

from abc import abstractmethod
from copy import copy
from typing import Any, NamedTuple, Self, override

import numpy as np
from numpy.typing import NDArray

from rl_deep.engine.ops import clip, copy_row
from rl_deep.engine.random import RandomStream, sample_integer, sample_uniform
from rl_deep.engine.state import IndexRanges
from rl_deep.engine.types import Array, Index, Value
from rl_deep.envs.builtin import BuiltInTask, Dynamics
from rl_deep.envs.shaping import Shaping
from rl_deep.planning import MDP


class Tables(NamedTuple):
    """An action has K outcomes, with the same probabilities in every state."""

    next_state: NDArray[np.int32]  # (states, actions, K)
    reward: NDArray[np.float64]  # (states, actions, K)
    terminated: NDArray[np.bool_]  # (states, actions, K)
    probabilities: NDArray[np.float64]  # (K,)
    initial_states: NDArray[np.int64]  # sampled uniformly
    observations: NDArray[Any]  # (states, size), encoded


def reset(i: Index, state: Array, rng: RandomStream, tables: Tables) -> None:
    state[i, 0] = tables.initial_states[sample_integer(rng, len(tables.initial_states))]


def step(
    i: Index, state: Array, action: Array, rng: RandomStream, tables: Tables
) -> tuple[Value, bool]:
    outcome = 0
    if len(tables.probabilities) > 1:
        u = sample_uniform(rng)
        for k in range(len(tables.probabilities) - 1):
            u = u - tables.probabilities[k]
            outcome = outcome + (u >= 0)
    # Clipped, because a kernel checks no index, and a diverged policy may output anything.
    entry = state[i, 0], clip(action[i], 0, tables.reward.shape[1] - 1), outcome
    reward, terminated = tables.reward[entry], tables.terminated[entry]
    state[i, 0] = tables.next_state[entry]
    return reward, terminated


def observe(i: Index, state: Array, obs: Array, tables: Tables) -> None:
    copy_row(obs, i, tables.observations, state[i, 0])


class FiniteTask(BuiltInTask):
    dynamics = Dynamics(reset, step, observe)
    state_size = 1
    state_dtype = np.int64
    is_scored_by_value = True

    def __init__(self, tables: Tables, max_steps: int) -> None:
        self.params = self.tables = Tables(*map(np.ascontiguousarray, tables))
        self.max_steps = max_steps

    @override
    def create_mdp(self, gamma: float) -> MDP:
        self._require_single_frame()
        tables, initial_states = self.tables, self.tables.initial_states
        counts = np.bincount(initial_states, minlength=len(tables.observations))
        outcomes = tables.next_state, tables.reward, tables.terminated, tables.probabilities
        return MDP.from_outcomes(*outcomes, counts / len(initial_states), gamma)

    @override
    def get_index_ranges(self, state: Array) -> IndexRanges:
        return [(state, 0, len(self.tables.observations) - 1)]

    @override
    def get_state_observations(self) -> NDArray[Any]:
        return self.tables.observations

    @abstractmethod
    def compute_potentials(self) -> NDArray[np.float64]:
        """Return the default Φ of each state, for shaping."""

    @override
    def with_shaping(self, shaping: Shaping, gamma: float) -> Self:
        """Where Φ is a function of the state, shape the table, which solvers and kernels read."""
        tables, task = self.tables, copy(self)
        if shaping.potential is None:
            phi = self.compute_potentials()
        elif self._frame_stack:
            return super().with_shaping(shaping, gamma)
        else:
            observations = map(self.observations.decode, tables.observations)
            phi = np.array([*map(shaping.compute_potential, observations)])
        next_phi = phi[tables.next_state]
        extra = shaping.compute_reward(phi[:, None, None], next_phi, tables.terminated, gamma)
        FiniteTask.__init__(task, tables._replace(reward=tables.reward + extra), self.max_steps)
        return task
