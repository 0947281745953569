"""Validating what a Gymnasium environment returns, and encoding it as rows."""

from typing import Any, NoReturn

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray

from rl_deep.envs.actions import Actions
from rl_deep.envs.episode_info import EpisodeInfo
from rl_deep.envs.gym_hosts import WorkerFailed
from rl_deep.envs.observations import Observations
from rl_deep.envs.spaces import MASK_KEY, SpaceMismatch, format_value
from rl_deep.errors import EnvironmentFailed, UserError

type Row = NDArray[Any]
MAX_CACHED_MASKS = 1024


def needs_decoding(actions: Actions) -> bool:
    """Return false if the environment can take a learner's action as it is."""
    space = actions.space
    is_index = isinstance(space, Discrete) and space.start == 0
    is_vector = isinstance(space, Box) and len(space.shape) == 1 and space.dtype == np.float32
    return not (is_index or is_vector)


def sample_legal_action(actions: Actions, mask: Any, rng: np.random.Generator) -> Any:
    """Return a random decoded action. `mask` is as the environment gives it, or None."""
    if mask is None:
        return actions.sample(rng)
    blocks = np.split(actions.encode_mask(mask), np.cumsum(actions.entry_counts[:-1], dtype=int))
    return actions.decode(np.squeeze([rng.choice(np.flatnonzero(block)) for block in blocks]))


def raise_failure(error: Exception, step_count: int) -> NoReturn:
    """Raise the explanation of an `error` from `reset`, from `step` or from `OutcomeReader`."""
    if isinstance(error, SpaceMismatch):
        raise UserError(
            f"The environment returned an invalid value after {step_count:,} steps. {error}"
        ) from None
    if isinstance(error, WorkerFailed):
        raise EnvironmentFailed(error.reason, step_count) from None
    raise EnvironmentFailed(f"raised {type(error).__name__} ({error})", step_count) from error


def check_finite(obs: Any, reward: Any, step_count: int) -> None:
    for name, values in (("an observation", obs), ("a reward", reward)):
        if not np.isfinite(values).all():
            raise EnvironmentFailed(f"returned {name} that is NaN or infinite", step_count)


class OutcomeReader:
    """For one instance. Its methods raise SpaceMismatch, but do not check for NaN."""

    def __init__(self, observations: Observations, actions: Actions) -> None:
        self.info = EpisodeInfo()
        self._write, self._actions = observations.encoder.write, actions
        self._mask_start = observations.feature_count if observations.mask_size else None
        self._valid_masks: dict[bytes, Row] = {}  # validation takes longer than a simple step
        self._dtype = observations.dtype

    def read_reset(self, outcome: Any, row: Row) -> None:
        if not isinstance(outcome, tuple | list) or len(outcome) != 2:
            raise SpaceMismatch(
                f"`reset` must return (observation, info), not {format_value(outcome)}."
            )
        observation, info = outcome
        self._write(observation, row)
        self.info.clear()
        if self._mask_start is not None:
            mask = get_mask(info)
            row[self._mask_start :] = 1 if mask is None else self._encode_mask(mask)

    def read_step(self, outcome: Any, row: Row) -> tuple[float, bool, bool]:
        """Return (reward, terminated, truncated)."""
        try:
            observation, reward, terminated, truncated, info = outcome
            result = float(reward), bool(terminated), bool(truncated)
        except (TypeError, ValueError):
            raise SpaceMismatch(_describe_invalid_step(outcome)) from None
        self._write(observation, row)
        if info and isinstance(info, dict):
            self.info.add(info)
        if self._mask_start is not None:
            mask = get_mask(info)
            # No action follows a last state, and many environments clear its mask.
            is_ignored = terminated or (truncated and (mask is None or is_empty_mask(mask)))
            row[self._mask_start :] = 1 if is_ignored else self._encode_mask(mask)
        return result

    def _encode_mask(self, mask: Any) -> Row:
        if mask is None:
            raise SpaceMismatch(
                f"`info` has no '{MASK_KEY}', though an earlier one had. Give it at every step, or "
                "set env.action_mask=false."
            )
        if type(mask) is not np.ndarray or mask.dtype.hasobject:
            return self._actions.encode_mask(mask)
        if (encoded := self._valid_masks.get(key := mask.tobytes())) is None:
            encoded = self._actions.encode_mask(mask).astype(self._dtype)
            if len(self._valid_masks) < MAX_CACHED_MASKS:
                self._valid_masks[key] = encoded
        return encoded


def get_mask(info: Any) -> Any:
    return info.get(MASK_KEY) if isinstance(info, dict) else None


def is_empty_mask(mask: Any) -> bool:
    """`mask` is flat, or has a sequence for each entry of the action."""
    return np.iterable(mask) and not any(map(np.any, mask))


def _describe_invalid_step(outcome: Any) -> str:
    if not isinstance(outcome, tuple | list) or len(outcome) != 5:
        return (
            "`step` must return (observation, reward, terminated, truncated, info), "
            f"not {format_value(outcome)}."
        )
    for name, value in zip(("reward", "terminated", "truncated"), outcome[1:4], strict=True):
        if shape := np.asarray(value, object).shape:
            return f"`{name}` has shape {shape}, but a scalar, of shape (), is expected."
    return f"`reward` is {format_value(outcome[1])}, but a number is expected."
