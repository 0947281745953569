"""A ready-made `VectorEnv` as a batch of environments, in any of its autoreset modes."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from itertools import cycle
from typing import Any, override

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from gymnasium.wrappers.vector import NormalizeObservation, NormalizeReward

from rl_deep.envs.actions import Actions
from rl_deep.envs.base import Transitions
from rl_deep.envs.gym_config import GymConfig
from rl_deep.envs.gym_outcomes import check_finite, get_mask, raise_failure, sample_legal_action
from rl_deep.envs.gym_pool import Lease
from rl_deep.envs.gym_steps import TRUNCATED, HostEnvs, StepSpec
from rl_deep.envs.gym_wrappers import (
    MASK_METHOD,
    Info,
    ObservationSelector,
    ResetOutcome,
    StepOutcome,
    accepts_mask,
)
from rl_deep.envs.spaces import MASK_KEY, SpaceMismatch
from rl_deep.errors import UserError

type Vector = VectorEnv[Any, Any, Any]
type Starts = dict[int, ResetOutcome]  # by index, for each sub-environment that began an episode
_GYMNASIUM_VECTORS = (SyncVectorEnv, AsyncVectorEnv)


def _is_normalizer(env: Vector) -> bool:
    is_updating = isinstance(env, NormalizeObservation) and env.update_running_mean
    return is_updating or isinstance(env, NormalizeReward)


def _list_layers(env: Vector) -> list[Vector]:
    return [env, *_list_layers(env.env)] if isinstance(env, VectorWrapper) else [env]


def _split_info(info: Any, size: int) -> list[Info]:
    """Return each sub-environment's entries. `info["_KEY"]` says which of them have `KEY`."""
    if isinstance(info, list):
        return [dict(entries) for entries in info]
    infos: list[Info] = [{} for _ in range(size)]
    for key, values in info.items():
        values = _split_info(values, size) if isinstance(values, dict) else values
        is_batch = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
        if is_batch and len(values) == size and not str(key).startswith("_"):
            for index in np.flatnonzero(info.get(f"_{key}", np.ones(size))):
                infos[index][key] = values[index]
    return infos


class VectorAdapter(gym.Env[Any, Any]):
    """Gives a `VectorEnv`'s results by sub-environment. As an `Env`, it is the first of them."""

    def __init__(self, env: Vector, config: GymConfig, is_owned: bool) -> None:
        self._outermost, self._is_owned, self.size = env, is_owned, env.num_envs
        layers = _list_layers(env)
        normalizers = [layer for layer in layers if _is_normalizer(layer)]
        if layers[: len(normalizers)] != normalizers:
            raise UserError(
                "NormalizeObservation and NormalizeReward must be the outermost wrappers of a "
                "VectorEnv, since the learner takes over their work."
            )
        self.normalizes_observations = any(isinstance(x, NormalizeObservation) for x in normalizers)
        self._env = env = layers[len(normalizers)]
        # Gymnasium's own classes write the mode into metadata that all their instances share.
        mode = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", mode))
        is_disabled = self._mode is AutoresetMode.DISABLED
        self.can_reset_subset = is_disabled or isinstance(env, _GYMNASIUM_VECTORS)
        self.resets_on_next_step = (
            self._mode is AutoresetMode.NEXT_STEP and not self.can_reset_subset
        )
        self.spec = env.spec

        self.action_space = env.single_action_space
        self._reads_mask = config.action_mask and accepts_mask(self.action_space)
        self._selector = ObservationSelector(
            env.single_observation_space, config.observation_keys, self._reads_mask
        )
        self.observation_space = self._selector.space
        self._get_masks = self._find_mask_method(layers) if self._reads_mask else None
        self._actions, self._rng = Actions(self.action_space), np.random.default_rng(0)
        self._filler_action = self._actions.sample(self._rng)
        self._masks: list[Any] = [None] * self.size
        self._resetting: set[int] = set()  # the sub-environments whose next step is a reset

    @staticmethod
    def _find_mask_method(layers: list[Vector]) -> Any:
        for layer in layers:
            if callable(method := getattr(layer, MASK_METHOD, None)):
                return method
        core = layers[-1]
        if isinstance(core, _GYMNASIUM_VECTORS) and all(core.call("has_wrapper_attr", MASK_METHOD)):
            return lambda: core.call(MASK_METHOD)
        return None

    def _split_states(self, observations: Any, info: Any) -> list[ResetOutcome]:
        infos = _split_info(info, self.size)
        for index, mask in enumerate(self._get_masks() if self._get_masks else ()):
            infos[index][MASK_KEY] = mask
        pairs = zip(iterate(self._env.observation_space, observations), infos, strict=True)
        return [self._selector.select(*pair) for pair in pairs]

    def reset_all(self, seed: int | None) -> Starts:
        self._resetting.clear()
        return self._keep_masks(dict(enumerate(self._split_states(*self._env.reset(seed=seed)))))

    def reset_subset(self, indices: list[int]) -> Starts:
        options = {"reset_mask": np.isin(np.arange(self.size), indices)}
        states = self._split_states(*self._env.reset(options=options))
        return self._keep_masks({index: states[index] for index in indices})

    def _keep_masks(self, states: Starts) -> Starts:
        for index, (_, info) in states.items() if self._reads_mask else ():
            self._masks[index] = get_mask(info)
        return states

    def _choose_filler_action(self, index: int) -> Any:
        if self._masks[index] is None or index in self._resetting:
            return self._filler_action
        return sample_legal_action(self._actions, self._masks[index], self._rng)

    def step_all(self, actions: Mapping[int, Any]) -> tuple[list[StepOutcome], Starts, list[int]]:
        """Step every sub-environment, with any legal action where `actions` has none.

        Return the outcomes, the episodes that began, and the indices that need `reset_subset`.
        """
        items = [
            actions[i] if i in actions else self._choose_filler_action(i) for i in range(self.size)
        ]
        batch: Any = create_empty_array(self.action_space, self.size)
        concatenate(self.action_space, items, batch)
        observations, rewards, terminated, truncated, info = self._env.step(batch)
        states = self._split_states(observations, info)
        self._keep_masks(dict(enumerate(states)))
        done = np.flatnonzero(np.logical_or(terminated, truncated)).tolist()
        starts = {index: states[index] for index in self._resetting}
        if self._mode is AutoresetMode.SAME_STEP:
            starts, done = {index: states[index] for index in done}, []
            for index, (_, start_info) in starts.items():
                states[index] = self._read_final_state(start_info)
        elif self.resets_on_next_step:
            self._resetting, done = set(done), []
        columns = zip(states, rewards, terminated, truncated, strict=True)
        return (
            [(obs, r, term, trunc, info) for (obs, info), r, term, trunc in columns],
            starts,
            done,
        )

    def _read_final_state(self, info: Info) -> ResetOutcome:
        if "final_obs" not in info:
            raise SpaceMismatch(
                "With AutoresetMode.SAME_STEP, `info['final_obs']` must hold the last observation "
                "of each episode that ends."
            )
        return self._selector.select(info["final_obs"], info.get("final_info") or {})

    @override
    def reset(self, *, seed: int | None = None, options: Any = None) -> ResetOutcome:
        return self.reset_all(seed)[0]

    @override
    def step(self, action: Any) -> StepOutcome:
        outcomes, _, done = self.step_all({0: action})
        if others := [index for index in done if index]:
            outcomes = deepcopy(outcomes)  # a reset may write into the same buffer
            self.reset_subset(others)
        return outcomes[0]

    @override
    def close(self) -> None:
        if self._is_owned:
            self._outermost.close()


class VectorEnvs(HostEnvs):
    """The first `count` sub-environments of a `VectorEnv`.

    One that cannot be reset on its own is idle until the `VectorEnv` resets it. Its row then
    repeats a running row's transition, so that a learner never sees a reset as a step.
    """

    def __init__(self, spec: StepSpec, lease: Lease, count: int, seed: int) -> None:
        (env,) = lease.envs
        assert isinstance(env, VectorAdapter)
        self._env, self._running = env, set[int]()
        self.may_duplicate_rows = count > 1 and not env.can_reset_subset
        super().__init__(spec, lease, count, [seed])

    @override
    def reset(self) -> None:
        self._running.clear()
        self._begin_episodes({}, [])
        self.episodes.discard_running()

    def _begin_episodes(self, starts: Starts, unreset_indices: list[int]) -> None:
        try:
            if unreset_indices:
                starts = starts | self._env.reset_subset(unreset_indices)
            self._read_starts(starts.items())
            if not self._running:
                self._read_starts(self._env.reset_all(self._seeds[0].pop_seed()).items())
        except Exception as error:
            raise_failure(error, self._step_count)
        idle = (index for index in range(len(self.obs)) if index not in self._running)
        self.duplicate_rows.clear()
        self.duplicate_rows.update(zip(idle, cycle(sorted(self._running)), strict=False))
        self.copy_duplicate_rows(self.obs)
        check_finite(self.obs, 0.0, self._step_count)

    def _read_starts(self, starts: Iterable[tuple[int, ResetOutcome]]) -> None:
        for index, outcome in starts:
            if index < len(self.obs):
                self._readers[index].read_reset(outcome, self.obs[index])
                self._running.add(index)

    @override
    def step(self, transitions: Transitions) -> None:
        actions = self._decode_actions(transitions.action)
        self._step_count += len(actions)
        try:
            outcomes, starts, unreset = self._env.step_all({i: actions[i] for i in self._running})
            for i in self._running:
                self._outcomes[i] = self._readers[i].read_step(outcomes[i], self._new_rows[i])
        except Exception as error:
            raise_failure(error, self._step_count)

        idle, totals = list(self.duplicate_rows), self.episodes.totals
        for array in (transitions.action, self._new_obs, self._outcomes):
            self.copy_duplicate_rows(array)
        self._outcomes[idle, TRUNCATED], idle_totals = True, totals[idle]
        ended = self._finish_step(transitions)
        totals[idle] = idle_totals

        self._running.difference_update(ended)
        if self._env.can_reset_subset:  # the task's time limit may have ended an episode too
            unreset = sorted({*unreset, *ended} - starts.keys())
        if ended or starts or unreset or idle:
            self._begin_episodes(starts, unreset)
