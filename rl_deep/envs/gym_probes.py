"""Short random rollouts, which measure what an environment's spaces do not state.

A probe suppresses the environment's exceptions, which training then reports with their step.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_deep.envs.actions import Actions
from rl_deep.envs.gym_hosts import WorkerFailed
from rl_deep.envs.gym_outcomes import get_mask, is_empty_mask, sample_legal_action
from rl_deep.envs.gym_wrappers import Env
from rl_deep.envs.observations import Observations
from rl_deep.envs.spaces import UNBOUNDED, SpaceMismatch
from rl_deep.errors import UserError

ROLLOUT_LENGTH = 48  # calls of `reset` and `step`
CONFIRMATION_COUNT = 8  # unseeded noise passes for shared state with probability below 4**-8
MAX_MAGNITUDE = 2**16  # times an entry's range, at which float32 resolves 256 values within it


class RandomStep(NamedTuple):
    observation: Any
    mask: Any  # None if there is none, or if masks are off
    reward: Any = 0.0
    is_done: bool = False


class Record(NamedTuple):
    row: bytes  # the observation, encoded in float64
    reward: float
    is_done: bool


@contextmanager
def suppress_env_errors() -> Iterator[None]:
    try:
        yield
    except SpaceMismatch:
        pass
    except (UserError, WorkerFailed):
        raise
    except Exception:
        pass


def generate_random_steps(
    env: Env, actions: Actions, uses_mask: bool, seed: int | None
) -> Iterator[RandomStep]:
    """Take legal actions at random, and yield after each call of `reset` or `step`."""
    rng = np.random.default_rng(seed)
    while True:
        observation, info = env.reset(seed=seed)
        yield (step := RandomStep(observation, get_mask(info) if uses_mask else None))
        seed = None
        while not step.is_done:
            action = sample_legal_action(actions, step.mask, rng)
            observation, reward, terminated, truncated, info = env.step(action)
            mask = get_mask(info) if uses_mask else None
            yield (step := RandomStep(observation, mask, reward, bool(terminated or truncated)))


def detect_mask(env: Env, actions: Actions, uses_mask: bool) -> bool:
    """Take one step, since some environments give no mask in `reset`."""
    mask = None
    with suppress_env_errors():
        for step in islice(generate_random_steps(env, actions, uses_mask, 0), 2):
            if (mask := step.mask) is not None:
                break
    if mask is None or is_empty_mask(mask):
        return mask is not None  # training reports an empty mask, unless its state is terminal
    try:
        actions.encode_mask(mask)
    except SpaceMismatch as error:
        raise UserError(f"{error} To ignore the mask, set env.action_mask=false.") from None
    return True


def record_rollout(
    env: Env, observations: Observations, actions: Actions, seed: int, other: Env | None = None
) -> list[Record]:
    """Record a seeded rollout of `env`. Any `other` instance takes a step after each of its own."""
    records, row, uses_mask = [], np.empty(observations.feature_count), observations.mask_size > 0
    other_steps = other and generate_random_steps(other, actions, uses_mask, seed + 1)
    with suppress_env_errors():
        for step in islice(generate_random_steps(env, actions, uses_mask, seed), ROLLOUT_LENGTH):
            observations.encoder.write(step.observation, row)
            records.append(Record(row.tobytes(), float(step.reward), step.is_done))
            if other_steps:
                next(other_steps)
    return records


def estimate_offset(records: list[Record], observations: Observations) -> NDArray[np.float64]:
    """Return the first value of each entry whose variation float32 would round away, else 0."""
    samples = np.array([np.frombuffer(record.row) for record in records])
    if not records or not (np.abs(samples) < UNBOUNDED).all():
        return np.zeros(observations.feature_count)
    magnitude, extent = np.abs(samples[0]), np.ptp(samples, axis=0)
    is_constant = extent <= 4 * np.spacing(magnitude)
    resolution = np.where(is_constant, 1, np.minimum(extent, 1))
    is_large = magnitude > np.maximum(MAX_MAGNITUDE * resolution, 2 * extent)
    # An environment may return float64 values for a float32 space.
    is_exact = observations.is_float32 & (samples.astype(np.float32) == samples).all(0)
    return np.where(is_large & ~is_exact & observations.is_continuous, samples[0], 0.0)


def detect_shared_state(
    env: Env,
    other: Env,
    observations: Observations,
    actions: Actions,
    seed: int,
    expected: list[Record],
) -> bool:
    """Return whether stepping `other` changes the rollout `expected`, which otherwise repeats."""
    arguments = env, observations, actions, seed
    # Two repeats, since an environment may alternate between rollouts on its own.
    return len(expected) == ROLLOUT_LENGTH and all(
        record_rollout(*arguments, other) != expected
        and record_rollout(*arguments) == expected == record_rollout(*arguments)
        for _ in range(CONFIRMATION_COUNT)
    )
