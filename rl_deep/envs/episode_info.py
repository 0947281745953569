"""Statistics of the numbers that a Gymnasium environment reports in `info`."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

NUMBER_TYPES = {bool, int, float, *(np.dtype(code).type for code in "?bBhHiIlLqQefdg")}
SUCCESS_KEY, SUCCESS_RATE = "is_success", "success_rate"
MAX_KEYS = 100  # an environment may put a counter or a name into its keys

type Summary = dict[str, float]


def select_numbers(info: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return the entries of `info` that `EpisodeInfo` reads."""
    return {
        key: select_numbers(value) if isinstance(value, dict) else value
        for key, value in info.items()
        if type(value) in NUMBER_TYPES or isinstance(value, dict)
    }


class _Series:
    __slots__ = ("count", "last", "last_name", "mean_name", "total")

    def __init__(self, key: Any) -> None:
        name = re.sub(r"[^\w./-]+", "_", str(key))  # metrics.csv has no quoting
        self.mean_name = None if key == SUCCESS_KEY else f"info/{name}"
        self.last_name = SUCCESS_RATE if key == SUCCESS_KEY else f"final_info/{name}"
        self.count, self.last, self.total = 0, 0.0, 0.0


class EpisodeInfo:
    """The numbers in the `info` of one environment's current episode."""

    def __init__(self) -> None:
        self._series: dict[Any, _Series] = {}

    def add(self, info: Mapping[Any, Any]) -> None:
        for key, value in info.items():
            if type(value) in NUMBER_TYPES:
                if (series := self._series.get(key)) is None:
                    if len(self._series) == MAX_KEYS:
                        continue
                    series = self._series[key] = _Series(key)
                series.last = number = float(value)
                series.total += number
                series.count += 1
            elif isinstance(value, dict):
                self.add({f"{key}/{name}": item for name, item in value.items()})

    def clear(self) -> None:
        for series in self._series.values():
            series.count, series.total = 0, 0.0

    def summarize(self) -> Summary:
        """Return each key's mean and last value, if finite. `is_success` has only the latter."""
        summary = {}
        for series in self._series.values():
            if series.count and math.isfinite(series.last):
                summary[series.last_name] = series.last
                if series.mean_name and math.isfinite(series.total):
                    summary[series.mean_name] = series.total / series.count
        return summary


class InfoMeans:
    """The mean of each entry of many episodes' summaries."""

    def __init__(self) -> None:
        self._episode_count = 0
        self._totals: Summary = defaultdict(float)
        self._counts: dict[str, int] = defaultdict(int)

    def add(self, summary: Summary) -> None:
        self._episode_count += 1
        for name, value in summary.items():
            self._totals[name] += value
            self._counts[name] += 1

    def compute_means(self) -> Summary:
        """An episode that does not report `is_success` counts as a failure."""
        counts = self._counts | {SUCCESS_RATE: self._episode_count}
        return {name: total / counts[name] for name, total in sorted(self._totals.items())}
