"""Finished runs, grouped by learner and by task, with one metric of their last policies."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_deep.errors import UserError, suggest_choice
from rl_deep.reports.grouping import FlatSettings, create_labels, read_experiment
from rl_deep.reports.metrics import (
    REGRET,
    REGRET_PCT,
    REGRETS,
    RETURN,
    SUCCESS_RATE,
    TRAIN_RETURN,
    Metric,
)
from rl_deep.reports.presentation import load_presentation_type
from rl_deep.reports.statistics import Floats, compute_iqm
from rl_deep.runs import storage
from rl_deep.runs.code_references import find_code_references
from rl_deep.runs.config import Data
from rl_deep.runs.groups import load_group_type
from rl_deep.runs.log import read_curves

_TASK_PREFIXES = ("env.", "eval.", "inputs")


class Curve(NamedTuple):
    steps: Floats
    seconds: Floats
    values: Floats


class Milestone(NamedTuple):
    step: float
    seconds: float


class Run:
    def __init__(self, directory: Path) -> None:
        self.directory, self.curves = directory, read_curves(directory)
        self.settings = read_experiment(directory)
        self.result = storage.read_file(directory / storage.RESULT)

    def get_task_settings(self, metric: Metric) -> FlatSettings:
        """Return the settings that must be equal for two runs' `metric` to be comparable."""
        prefixes = _TASK_PREFIXES + metric.depends_on
        return {key: value for key, value in self.settings.items() if key.startswith(prefixes)}

    def has_score(self, metric: Metric) -> bool:
        if metric.result_key is None:
            return metric.curve in self.curves
        return self.result.get(f"last_{metric.result_key}") is not None

    def get_curve(self, metric: Metric) -> Curve:
        """Return one point at least. An evaluation with no exact score has the value NaN."""
        if metric.curve is None:
            with storage.explain_read_errors(self.directory / storage.RESULT):
                end = [self.result["steps"]], [self.result["train_seconds"]]
                return Curve(*np.array([*end, [self.get_final_score(metric)]], float))
        points = self.curves.get(metric.curve, [])
        values = {point.step: point.value for point in points}
        if metric in REGRETS:
            points = self.curves.get(str(RETURN.curve), [])
        rows = [(point.step, point.seconds, values.get(point.step, math.nan)) for point in points]
        return Curve(*np.array(rows).T if rows else np.full((3, 1), math.nan))

    def compute_smoothed_curve(self, metric: Metric) -> Curve:
        """Return the curve to compare with a threshold.

        Returns while exploring are noisy, so those are moving averages over a tenth of the run.
        """
        curve = self.get_curve(metric)
        window = math.ceil(len(curve.values) / 10) if metric is TRAIN_RETURN else 1
        means = np.convolve(curve.values, np.ones(window), "valid") / window
        return Curve(curve.steps[window - 1 :], curve.seconds[window - 1 :], means)

    def get_final_score(self, metric: Metric) -> float:
        if not self.has_score(metric):
            reason = self.result.get("last_not_exact_because", self.result.get("not_exact_because"))
            cause = f", because {reason}" if reason and metric in REGRETS else ""
            raise UserError(f"{self.directory} has no {metric.name}{cause}. Try metric=return.")
        if metric.result_key is None:
            return float(self.compute_smoothed_curve(metric).values[-1])
        with storage.explain_read_errors(self.directory / storage.RESULT):
            return float(self.result[f"last_{metric.result_key}"])


class TaskComparison:
    """The learners whose scores are comparable, since they share a task."""

    def __init__(
        self, title: str, learners: Mapping[str, list[Run]], metric: Metric, threshold: float | None
    ) -> None:
        self.title, self.learners, self.metric = title, learners, metric
        self.final_scores = {
            label: np.array([run.get_final_score(metric) for run in runs])
            for label, runs in learners.items()
        }
        self.threshold = self._compute_default_threshold() if threshold is None else threshold

    def _compute_default_threshold(self) -> float:
        """Return a regret of 1%, or a score within 5% of the best learner's."""
        if self.metric in REGRETS:
            return 1.0
        sign = self.metric.sign
        best = max(sign * float(compute_iqm(scores)) for scores in self.final_scores.values())
        return float(f"{sign * (best - 0.05 * abs(best)):.3g}")

    def meets_threshold(self, scores: Floats) -> NDArray[np.bool_]:
        return self.metric.sign * scores >= self.metric.sign * self.threshold

    def find_first_success(self, run: Run) -> Milestone:
        """Return when a score first met the threshold, which is at infinity if none did."""
        curve = run.compute_smoothed_curve(self.metric)
        is_met = self.meets_threshold(np.append(curve.values, run.get_final_score(self.metric)))
        if not is_met.any():
            return Milestone(math.inf, math.inf)
        index = min(int(is_met.argmax()), len(curve.steps) - 1)
        return Milestone(curve.steps[index], curve.seconds[index])

    def get_median_run(self, label: str) -> Run:
        scores = self.final_scores[label]
        return self.learners[label][int(np.argsort(scores)[len(scores) // 2])]


class Comparison:
    def __init__(
        self,
        groups: Mapping[str, Sequence[Path]],
        metric: str,
        threshold: float | None,
        trust: bool,
    ) -> None:
        self.trust = trust
        learners = {label: [Run(run) for run in runs] for label, runs in groups.items()}
        all_runs = [run for runs in learners.values() for run in runs]
        self.env_names = sorted({str(run.result.get("env")) for run in all_runs})
        self.metric = _choose_metric(metric, all_runs, trust)

        tasks: dict[str, tuple[FlatSettings, dict[str, list[Run]]]] = {}
        for label, runs in learners.items():
            settings = runs[0].get_task_settings(self.metric)
            tasks.setdefault(repr(settings), (settings, {}))[1][label] = runs
        titles = create_labels([settings for settings, _ in tasks.values()], ["env.name"])
        self.tasks = [
            TaskComparison(title, members, self.metric, threshold)
            for title, (_, members) in zip(titles, tasks.values(), strict=True)
        ]


def find_metric(name: str, data: Data, trust: bool) -> Metric | None:
    """Return the metric called `name` on the task of the config `data`, or None for "auto"."""
    shared_metrics = REGRET, RETURN, SUCCESS_RATE, TRAIN_RETURN
    choices = {"auto": None, **{metric.name: metric for metric in shared_metrics}}
    if name not in choices:
        choices |= {metric.name: metric for metric in _load_task_metrics(name, data, trust)}
    if name not in choices:
        hint = f"{suggest_choice(name, choices)} Choices: {', '.join(choices)}.".lstrip()
        raise UserError(f"metric={name} is not a metric of env={data['env']['name']}. {hint}")
    return choices[name]


def _load_task_metrics(name: str, data: Data, trust: bool) -> Sequence[Metric]:
    reference = data["env"]["type"]
    if not trust and "env.type" in find_code_references(data):
        raise UserError(
            f"metric={name} needs code that a run names (env.type={reference}). "
            "If you trust it, add trust=true."
        )
    return load_presentation_type(load_group_type(data, "env")).metrics


def _choose_metric(name: str, runs: Sequence[Run], trust: bool) -> Metric:
    def count_tasks(metric: Metric) -> int:
        return len({repr(run.get_task_settings(metric)) for run in runs})

    # A run of another task that lacks this metric is refused when its score is read.
    path = runs[0].directory / storage.CONFIG
    with storage.explain_read_errors(path):
        metric = find_metric(name, storage.read_file(path), trust)
    if metric is None:
        # Each γ has its own optimum, so learners that differ in γ are comparable only by return.
        is_exact = all(run.has_score(REGRET) for run in runs)
        metric = REGRET if is_exact and count_tasks(REGRET) == count_tasks(RETURN) else RETURN
    if metric is REGRET and all(run.has_score(REGRET_PCT) for run in runs):
        return REGRET_PCT
    return metric
