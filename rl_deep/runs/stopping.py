"""Finishing a run before its budget is spent: `callback` and `eval.stop_threshold`."""

import inspect
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rl_deep.errors import UserError
from rl_deep.imports import load_user_object
from rl_deep.runs.schema import RunConfig

type Callback = Callable[[int, dict[str, float]], object]  # (step, metrics) → True to finish


class EarlyStop(NamedTuple):
    """The setting that finished a run, and its value then. A Python callback has the value None."""

    key: str
    value: float | str | None


def load_callback(callback: object) -> Callback | None:
    """Return `callback`, which is a function, its `module:name`, or None."""
    if callback is None:
        return None
    function = load_user_object(callback, "callback") if isinstance(callback, str) else callback
    message = f"callback={callback} is not valid. It should be a function of (step, metrics)."
    if not callable(function):
        raise UserError(message)
    try:
        inspect.signature(function).bind(0, {})
    except TypeError:
        raise UserError(message) from None
    except ValueError:  # a builtin that publishes no signature
        pass
    return function


class StoppingRule:
    def __init__(self, settings: RunConfig, callback: Callback | None) -> None:
        self._callback, self._threshold = callback, settings.eval.stop_threshold
        self._by_callback = EarlyStop("callback", settings.callback)
        self._by_threshold = EarlyStop("eval.stop_threshold", self._threshold)

    def check_metrics(self, step: int, metrics: dict[str, float]) -> EarlyStop | None:
        """Call the callback, and return the reason to finish at this log point, if any."""
        answer = self._callback(step, dict(metrics)) if self._callback is not None else None
        if self._threshold is not None and metrics.get("eval/return", -math.inf) >= self._threshold:
            return self._by_threshold
        # Not truthiness: a callback such as `lambda *row: file.write(...)` returns a count.
        return self._by_callback if answer is True or answer is np.True_ else None

    def is_in_effect(self, stop: EarlyStop) -> bool:
        """Return whether a resumed run still has the setting that finished it."""
        return stop.value is not None and stop in (self._by_callback, self._by_threshold)
