"""A comparison as a table."""

import csv
import io
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rl_deep.reports.comparison import Comparison, TaskComparison
from rl_deep.reports.conclusion import format_conclusion
from rl_deep.reports.metrics import REGRETS
from rl_deep.reports.statistics import estimate_iqm
from rl_deep.reports.text import format_table


class SummaryRow(NamedTuple):
    """The columns of summary.csv. From `steps_to_threshold` to `memory_bytes`, seeds' medians."""

    learner: str
    seeds: int
    metric: str
    iqm: float
    low: float
    high: float
    threshold: float
    seeds_reaching: int
    steps_to_threshold: float
    seconds_to_threshold: float
    last_return_mean: float
    steps: float
    train_seconds: float
    parameters: float
    memory_bytes: float
    seeds_ever_reaching: int
    task: str


def _summarize_learner(task: TaskComparison, label: str) -> SummaryRow:
    runs, scores = task.learners[label], task.final_scores[label]
    iqm, low, high = map(float, estimate_iqm(scores))
    successes = [task.find_first_success(run) for run in runs]

    def compute_median(result_key: str) -> float:
        return float(np.median([run.result.get(result_key, math.nan) for run in runs]))

    return SummaryRow(
        learner=label,
        seeds=len(runs),
        metric=task.metric.name,
        iqm=iqm,
        low=max(low, 0.0) if task.metric in REGRETS else low,  # no regret is negative
        high=high,
        threshold=task.threshold,
        seeds_reaching=int(task.meets_threshold(scores).sum()),
        steps_to_threshold=float(np.median([success.step for success in successes])),
        seconds_to_threshold=float(np.median([success.seconds for success in successes])),
        last_return_mean=compute_median("last_return_mean"),
        steps=compute_median("steps"),
        train_seconds=compute_median("train_seconds"),
        parameters=compute_median("parameters"),
        memory_bytes=compute_median("memory_bytes"),
        seeds_ever_reaching=sum(math.isfinite(success.step) for success in successes),
        task=task.title,
    )


def format_csv(comparison: Comparison) -> str:
    rows = [_summarize_learner(task, label) for task in comparison.tasks for label in task.learners]
    writer = csv.writer(text := io.StringIO())
    writer.writerows([SummaryRow._fields, *(map(_escape_formula, row) for row in rows)])
    return text.getvalue()


def _escape_formula(value: object) -> object:
    """A spreadsheet would evaluate text that begins like a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def format_cells(task: TaskComparison) -> list[list[str]]:
    """Return one task's table as text, the headings first."""
    condition = f"{'≤' if task.metric.lower_is_better else '≥'} {task.threshold:g}"
    headings = ["learner", task.metric.name.replace("_pct", " %").replace("_", " ") + " (IQM)"]
    headings += ["95% interval", f"seeds ending {condition}", "first at step", "at second"]
    table = [[*headings, "steps", "seconds", "parameters", "memory"]]
    for row in (_summarize_learner(task, label) for label in task.learners):
        is_reached = math.isfinite(row.steps_to_threshold)
        table.append(
            [
                row.learner,
                f"{row.iqm:.4g}",
                f"{row.low:.4g} to {row.high:.4g}" if row.seeds > 1 else "none",
                f"{row.seeds_reaching} of {row.seeds}",
                f"{row.steps_to_threshold:,.0f}" if is_reached else "never",
                _format_seconds(row.seconds_to_threshold) if is_reached else "never",
                f"{row.steps:,.0f}",
                _format_seconds(row.train_seconds),
                f"{row.parameters:,.0f}",
                f"{row.memory_bytes / 1e3:,.0f} kB",
            ]
        )
    return table


def _format_seconds(value: float) -> str:
    return np.format_float_positional(value, 2, fractional=False, trim="-")


def conclude_comparison(comparison: Comparison) -> str:
    sign = comparison.metric.sign
    return format_conclusion(
        {
            task.title: {label: sign * scores for label, scores in task.final_scores.items()}
            for task in comparison.tasks
        }
    )


def format_text(comparison: Comparison, omissions: Sequence[str]) -> str:
    has_titles = len(comparison.tasks) > 1
    sections = [
        (f"{task.title}\n" if has_titles else "") + format_table(format_cells(task))
        for task in comparison.tasks
    ]
    sections.append(conclude_comparison(comparison))
    if omissions:
        sections.append("\n  ".join(["Left out:", *omissions]))
    return "\n\n".join(sections)
