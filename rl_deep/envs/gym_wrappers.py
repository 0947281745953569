"""The wrappers that bring a Gymnasium environment to the form that a task steps."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, SupportsFloat, override

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import (
    FrameStackObservation,
    NormalizeObservation,
    NormalizeReward,
    TimeLimit,
    TransformObservation,
)

from rl_deep.envs.spaces import MASK_KEY, Space, SpaceMismatch, format_value, is_integer_space
from rl_deep.errors import UserError, suggest_choice

type Env = gym.Env[Any, Any]
type Info = dict[str, Any]
type ResetOutcome = tuple[Any, Info]
type StepOutcome = tuple[Any, SupportsFloat, bool, bool, Info]
Wrapper = gym.Wrapper[Any, Any, Any, Any]

MASK_METHOD = "action_masks"


def find_wrappers[W](env: Env, wrapper_type: type[W]) -> list[W]:
    """Return the wrappers of that type, outermost first."""
    wrappers: list[W] = []
    while isinstance(env, gym.Wrapper):
        if isinstance(env, wrapper_type):
            wrappers.append(env)
        env = env.env
    return wrappers


def get_time_limit(env: Env) -> int | None:
    limits = [wrapper._max_episode_steps for wrapper in find_wrappers(env, TimeLimit)]
    return min(limits) if limits else getattr(env.spec, "max_episode_steps", None)


def remove_time_limits(env: Env) -> Env:
    if isinstance(env, gym.Wrapper):
        env.env = remove_time_limits(env.env)
    return env.env if isinstance(env, TimeLimit) else env


def copy_stacked_frames(env: Env) -> None:
    """A stack keeps references, and an environment may return the same buffer at every step."""
    for stack in find_wrappers(env, FrameStackObservation):
        stack.env = TransformObservation(stack.env, deepcopy, None)


class _Recorder(Wrapper):
    """Keeps the last observation, and sums rewards, since an outer wrapper may repeat an action."""

    observation: Any = None
    total_reward = 0.0

    @override
    def reset(self, **keywords: Any) -> ResetOutcome:
        self.observation, info = self.env.reset(**keywords)
        return self.observation, info

    @override
    def step(self, action: Any) -> StepOutcome:
        outcome = self.env.step(action)
        self.observation = outcome[0]
        self.total_reward += float(outcome[1])
        return outcome


class UnnormalizedReward(Wrapper):
    """Returns the rewards that `normalizer` receives.

    Removing `normalizer` instead would expose them to outer wrappers that assume a unit scale.
    """

    def __init__(self, env: Env, normalizer: NormalizeReward[Any, Any]) -> None:
        super().__init__(env)
        normalizer.env = self._recorder = _Recorder(normalizer.env)

    @override
    def step(self, action: Any) -> StepOutcome:
        self._recorder.total_reward = 0.0
        observation, _, terminated, truncated, info = self.env.step(action)
        return observation, self._recorder.total_reward, terminated, truncated, info


class UnnormalizedObservation(gym.ObservationWrapper[Any, Any, Any]):
    """Returns the observations that `normalizer` receives, for the learner to normalize.

    The learner's statistics cover every instance, and belong to its checkpoint and its policy.
    """

    def __init__(self, env: Env, normalizer: NormalizeObservation[Any, Any, Any]) -> None:
        super().__init__(env)
        normalizer.env = self._recorder = _Recorder(normalizer.env)
        self.observation_space = self._recorder.observation_space
        self._normalizer = normalizer
        self._remaining_checks = 2  # so far, normalized values lie in [−1, 1] and pass any clipping

    @override
    def observation(self, observation: Any) -> Any:
        if self._remaining_checks:
            self._remaining_checks -= 1
            self._check_outer_wrappers(observation)
        return self._recorder.observation

    def _check_outer_wrappers(self, observation: Any) -> None:
        statistics, epsilon = self._normalizer.obs_rms, self._normalizer.epsilon
        std = np.sqrt(statistics.var + epsilon)
        expected = (self._recorder.observation - statistics.mean) / std
        has_same_shape = self.env.observation_space.shape == self.observation_space.shape
        if not (has_same_shape and np.allclose(observation, expected, atol=1e-3)):
            raise UserError(
                "A wrapper outside NormalizeObservation changes the observation, and could not be "
                "saved with the policy. Put that wrapper before NormalizeObservation."
            )


def bypass_normalizers(env: Env) -> Env:
    if reward_normalizers := find_wrappers(env, NormalizeReward):
        env = UnnormalizedReward(env, reward_normalizers[-1])
    if normalizers := [
        x for x in find_wrappers(env, NormalizeObservation) if x.update_running_mean
    ]:
        env = UnnormalizedObservation(env, normalizers[-1])
    return env


def accepts_mask(action_space: Space) -> bool:
    return action_space.dtype is not None and is_integer_space(action_space)


class ObservationSelector:
    """Keeps the parts `keys` of an observation and, if `reads_mask`, moves its mask into `info`."""

    def __init__(self, space: Space, keys: Sequence[str | int] | None, reads_mask: bool) -> None:
        self._has_mask = reads_mask and isinstance(space, spaces.Dict) and MASK_KEY in space.spaces
        if keys is None and self._has_mask and isinstance(space, spaces.Dict):
            keys = [key for key in space.spaces if key != MASK_KEY] or [MASK_KEY]
        self._keys: Any = keys
        self._input_space = space
        self.is_identity = keys is None
        self.space = space if keys is None else _select_space(space, keys)

    def select(self, observation: Any, info: Info) -> ResetOutcome:
        if (keys := self._keys) is None:
            return observation, info
        try:
            if self._has_mask:
                info = {**info, MASK_KEY: observation[MASK_KEY]}
            if isinstance(self.space, spaces.Dict):
                return {key: observation[key] for key in keys}, info
            if isinstance(self.space, spaces.Tuple):
                return [observation[key] for key in keys], info
            return np.asarray(observation).take(keys), info
        except (LookupError, TypeError):
            raise SpaceMismatch(
                f"The observation {format_value(observation)} does not have the structure of "
                f"{self._input_space}."
            ) from None


def _select_space(space: Space, keys: Sequence[Any]) -> Space:
    if isinstance(space, spaces.Dict):
        _check_keys(keys, list(space.spaces))
        return spaces.Dict([(key, part) for key, part in space.items() if key in keys])
    if isinstance(space, spaces.Tuple):
        _check_keys(keys, range(len(space)))
        return spaces.Tuple(space[key] for key in keys)
    if isinstance(space, spaces.Box) and len(space.shape) == 1:
        _check_keys(keys, range(space.shape[0]))
        return spaces.Box(space.low[keys], space.high[keys], dtype=np.dtype(space.dtype).type)
    raise UserError(
        f"env.observation_keys needs a Dict, a Tuple or a one-dimensional Box, not {space}."
    )


def _check_keys(keys: Sequence[Any], known: Sequence[Any]) -> None:
    for key in keys:
        if key not in known:
            listing = f"0 to {len(known) - 1}" if isinstance(known, range) else ", ".join(known)
            hint = "" if isinstance(known, range) else suggest_choice(str(key), known)
            raise UserError(
                f"env.observation_keys has '{key}', but the observation's keys are {listing}. "
                f"{hint}".strip()
            )


class SelectedObservation(Wrapper):
    """Applies `selector`, and puts the result of any `get_mask` into `info`."""

    def __init__(self, env: Env, selector: ObservationSelector, get_mask: Any) -> None:
        super().__init__(env)
        self.observation_space, self.selector, self._get_mask = selector.space, selector, get_mask

    def _select(self, observation: Any, info: Info, terminated: bool) -> ResetOutcome:
        if self._get_mask is not None and not terminated:
            info = {**info, MASK_KEY: self._get_mask()}
        return self.selector.select(observation, info)

    @override
    def reset(self, **keywords: Any) -> ResetOutcome:
        observation, info = self.env.reset(**keywords)
        return self._select(observation, info, False)

    @override
    def step(self, action: Any) -> StepOutcome:
        observation, reward, terminated, truncated, info = self.env.step(action)
        observation, info = self._select(observation, info, terminated)
        return observation, reward, terminated, truncated, info


def copy_mask_to_info(env: Env) -> Env:
    """Keep a Dict observation's mask readable beyond a wrapper that flattens or filters it."""
    space = env.observation_space
    if isinstance(space, spaces.Dict) and MASK_KEY in space.spaces:
        return select_observation(env, list(space.spaces), reads_mask=True)
    return env


def select_observation(env: Env, keys: Sequence[str | int] | None, reads_mask: bool) -> Env:
    """Keep the parts `keys`. With `reads_mask`, a mask of any convention arrives in `info`."""
    reads_mask = reads_mask and accepts_mask(env.action_space)
    selector = ObservationSelector(env.observation_space, keys, reads_mask)
    has_method = reads_mask and env.has_wrapper_attr(MASK_METHOD)
    get_mask = env.get_wrapper_attr(MASK_METHOD) if has_method else None
    if not callable(get_mask):
        return env if selector.is_identity else SelectedObservation(env, selector, None)
    return SelectedObservation(env, selector, get_mask)
