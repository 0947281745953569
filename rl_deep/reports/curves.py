"""Learning curves of a comparison, against steps and against seconds."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rl_deep.reports.comparison import Curve, Run, TaskComparison
from rl_deep.reports.figures import COLORS, create_figure, escape_mathtext
from rl_deep.reports.metrics import REGRETS, RETURN, Metric
from rl_deep.reports.statistics import MIN_SEEDS, Floats, estimate_iqm


def _align_curves(runs: Sequence[Run], metric: Metric) -> Curve:
    """Return matrices by seed and point, of the points at which every seed has a value.

    Seeds are evaluated at nearly the same steps, so they are aligned by the fraction of the run.
    """
    curves = [np.array(run.get_curve(metric)) for run in runs]
    fractions = np.linspace(0, 1, max(curve.shape[1] for curve in curves))
    aligned = np.stack(
        [curve[:, np.rint(fractions * (curve.shape[1] - 1)).astype(int)] for curve in curves], 1
    )
    return Curve(*aligned[:, :, np.isfinite(aligned).all((0, 1))])


def draw_curves(task: TaskComparison) -> Figure:
    """Draw the task's metric or, if training does not log that, the return."""
    figure, ((steps_ax, seconds_ax),) = create_figure(1, 2, (5.4, 4.0), sharey=True)
    metric = task.metric if task.metric.curve else RETURN
    lines = {}
    for index, (label, runs) in enumerate(task.learners.items()):
        curve = _align_curves(runs, metric)
        if not curve.values.size:
            continue
        iqm, low, high = estimate_iqm(curve.values)
        # On skewed scores, a symmetric interval extends far beyond the observed range.
        low, high = np.clip((low, high), curve.values.min(0), curve.values.max(0))
        color = COLORS[index % len(COLORS)]
        for ax, x_by_seed in ((steps_ax, curve.steps), (seconds_ax, curve.seconds)):
            x = np.median(x_by_seed, 0)
            (line,) = ax.plot(x, iqm, color=color, marker="o", markersize=3, markevery=[-1])
            if len(runs) >= MIN_SEEDS:
                ax.fill_between(x, low, high, color=color, alpha=0.18, linewidth=0)
        lines[escape_mathtext(label)] = line
    if not lines:
        return figure

    for ax, title in ((steps_ax, "environment steps"), (seconds_ax, "seconds of learning")):
        ends = [line.get_xdata()[-1] for line in ax.lines]
        if max(ends) > 4 * min(ends):
            ax.set_xscale("log")
        if metric is task.metric:
            ax.axhline(task.threshold, color="gray", linestyle=":", linewidth=1)
        ax.set_xlabel(title)
        ax.grid(alpha=0.25)
    if metric in REGRETS:
        _set_regret_scale(steps_ax)
    elif not metric.lower_is_better:
        _clip_low_scores(steps_ax, [line.get_ydata() for line in lines.values()])
    steps_ax.set_ylabel(metric.title)
    figure.legend(
        list(lines.values()),
        list(lines),
        loc="outside upper center",
        ncols=min(len(lines), 4),
        frameon=False,
    )
    return figure


def _set_regret_scale(ax: Axes) -> None:
    """Use a logarithmic scale that is linear near a regret of 0."""
    ax.set_yscale("symlog", linthresh=0.1, linscale=0.5)
    ax.yaxis.set_major_formatter("{x:g}")
    ax.set_ylim(-0.02, max(1.5 * ax.dataLim.ymax, 2))


def _clip_low_scores(ax: Axes, curves: Sequence[Floats]) -> None:
    """Raise the lower limit, since the first scores can be low enough to flatten the rest."""
    bottom, top = min(float(np.percentile(values, 4)) for values in curves), ax.dataLim.ymax
    if (span := top - bottom) > 0:
        ax.set_ylim(max(bottom - span / 3, ax.get_ylim()[0]), top + span / 20)
