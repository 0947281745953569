"""Errors that the user can fix, which commands print without a traceback."""

import errno
import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import SequenceMatcher

_STORAGE_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_LIBRARIES = {
    *("rl_deep", "gymnasium", "hydra", "llvmlite", "matplotlib", "numba", "numpy", "omegaconf"),
    *("pandas", "psutil", "pydantic", "scipy", "torch", "yaml"),
}


class UserError(ValueError):
    """A setting, file or environment that cannot work. The message says what to change."""


class NoModel(UserError):
    """A task cannot be solved exactly. The message completes "because …"."""


class NotFinite(NoModel):
    """The task has continuous states. This is expected, so commands print no note about it."""


class RunFailed(RuntimeError):
    """Work that had begun could not finish. Any cause is shown, since it may be in user code."""


class EnvironmentFailed(RuntimeError):
    """The message completes "The environment …". `step` counts from its creation."""

    def __init__(self, message: str, step: int) -> None:
        super().__init__(message)
        self.step = step


def is_from_user_code(error: BaseException) -> bool:
    """Return whether the traceback has a frame outside rl_deep, its libraries and Python's."""
    frames = traceback.walk_tb(error.__traceback__)
    packages = {frame.f_globals.get("__name__", "rl_deep").partition(".")[0] for frame, _ in frames}
    return bool(packages - _LIBRARIES - sys.stdlib_module_names)


@contextmanager
def explain_resource_errors() -> Iterator[None]:
    """Turn exhausted disk space or memory into `RunFailed`. Other errors propagate unchanged."""
    try:
        yield
    except MemoryError as error:
        raise RunFailed(
            f"Out of memory{f': {error}' if str(error) else ''}. Lower the task's size, "
            "algo.num_envs, algo.batch_size, algo.buffer_size or algo.rollout_steps."
        ) from (error if is_from_user_code(error) else None)
    except OSError as error:
        if error.errno not in _STORAGE_ERRORS:
            raise
        raise RunFailed(
            f"Cannot write {error.filename or 'the output'}: {error.strerror}. "
            "Free disk space, or set out to a directory on another disk."
        ) from None


def suggest_choice(typed: str, choices: Iterable[str], min_similarity: float = 0.65) -> str:
    """Return a question that offers the most similar choice, or "" if none is similar."""
    scores = {choice: _compute_similarity(typed, choice) for choice in choices}
    best = max(scores, key=scores.__getitem__, default=None)
    return f"Did you mean '{best}'?" if best and scores[best][0] >= min_similarity else ""


def _compute_similarity(first: str, second: str) -> tuple[float, float]:
    """Score the last components and then the whole: a shared group or version is no evidence."""
    first, second = first.lower(), second.lower()
    a, b = (re.sub(r"-v\d+$", "", name).rpartition(".")[2] for name in (first, second))
    return SequenceMatcher(None, a, b).ratio(), SequenceMatcher(None, first, second).ratio()
