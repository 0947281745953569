"""A scenario's outcome, as a line of text, as data and as a plot."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from rl_deep.reports.figures import COLORS, create_figure
from rl_deep.vehicles.scenarios.catalog import SCENARIOS, Scenario
from rl_deep.vehicles.scenarios.checks import (
    Check,
    Log,
    check_contact,
    compute_speed_stds,
    run_checks,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PLOTTED_SETTLING_SECONDS = 10.0
PASS_COLOR, FAIL_COLOR, LIMIT_COLOR = COLORS[2], COLORS[1], COLORS[7]


@dataclass(frozen=True)
class Outcome:
    scenario: Scenario
    logs: Sequence[Log]

    @cached_property
    def checks(self) -> list[Check]:
        return run_checks(self.logs, self.scenario.criteria)

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def to_data(self) -> dict[str, object]:
        return {
            "description": self.scenario.description,
            "passed": self.passed,
            "checks": [check._asdict() for check in self.checks],
        }

    def format_checks(self) -> str:
        """Return the failed checks or, if none, the smallest gap and the scenario's own checks."""
        own_checks = self.checks[len(self.checks) - len(self.scenario.criteria) :]
        shown = [check for check in self.checks if not check.passed]
        return "; ".join(map(_format_check, shown or [check_contact(self.logs), *own_checks]))

    def format_line(self) -> str:
        name = self.scenario.name.ljust(max(map(len, SCENARIOS)))
        return f"{'pass' if self.passed else 'FAIL'}  {name}  {self.format_checks()}"


def _format_check(check: Check) -> str:
    requirement = "" if check.passed else f" (must be {check.relation} {check.limit:g})"
    return f"{check.name} {round(check.value, 3) + 0:.4g}{f' {check.unit}'.rstrip()}{requirement}"


def draw_outcome(outcome: Outcome) -> "Figure":
    figure, axes = create_figure(3, 1, (8.0, 2.1))
    speed_ax, gap_ax, last_ax = axes[:, 0]
    logs = outcome.logs
    if min(log.time[-1] for log in logs) > 0:  # otherwise, a drive ended during settling
        logs = [log.select_from(-PLOTTED_SETTLING_SECONDS) for log in logs]
    first = logs[0]
    speed_ax.plot(first.time, first.leader_speed, color="black", linewidth=1, label="leader")
    for number, log in enumerate(logs, 1):
        is_labeled = number in (1, len(logs))
        style = {
            "color": COLORS[3] if 1 < number == len(logs) else COLORS[0],
            "alpha": 1 if is_labeled else 0.25,
        }
        label = f"car {number}" if outcome.scenario.car_count > 1 else "car"
        speed_ax.plot(log.time, log.speed, label=label if is_labeled else None, **style)
        gap_ax.plot(log.time, log.gap, **style)
        if log.gap[-1] <= 0:
            gap_ax.plot(log.time[-1], 0, "X", color=FAIL_COLOR, clip_on=False, label="contact")
    gap_ax.plot(first.time, first.largest_gap, ":", color=LIMIT_COLOR, label="largest gap")
    gap_ax.set_ylim(0, min(gap_ax.get_ylim()[1], 2 * first.largest_gap.max()))
    speed_ax.set_ylabel("speed, m/s")
    gap_ax.set_ylabel("gap, m")
    gap_ax.sharex(speed_ax)

    if len(logs) > 1 and logs[-1].is_complete:
        gap_ax.set_xlabel("time, s")
        stds = compute_speed_stds(logs)
        last_ax.bar(["leader", *map(str, range(1, len(stds)))], stds, color=COLORS[0])
        last_ax.set(xlabel="car", ylabel="standard deviation\nof speed, m/s")
    else:
        speed_ax.plot(first.time, first.set_speed, ":", color=LIMIT_COLOR, label="set speed")
        last_ax.sharex(speed_ax)
        _draw_acceleration(last_ax, logs[-1])
    for ax in (speed_ax, gap_ax, last_ax):
        if ax.get_legend_handles_labels()[0]:
            ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    status, color = ("Pass", PASS_COLOR) if outcome.passed else ("Fail", FAIL_COLOR)
    figure.suptitle(f"{status}: {outcome.scenario.description}", color=color)
    speed_ax.set_title(textwrap.fill(outcome.format_checks(), 110), fontsize="small")
    return figure


def _draw_acceleration(ax: "Axes", log: Log) -> None:
    ax.step(log.time, log.request, where="post", color=COLORS[4], linewidth=1, label="request")
    ax.plot(log.time, log.acceleration, color=COLORS[0], label="acceleration")
    if len(failure_times := log.time[np.flatnonzero(log.has_failure)]):
        ax.axvspan(failure_times[0], failure_times[-1], color=LIMIT_COLOR, alpha=0.3, label="NaN")
    ax.set(xlabel="time, s", ylabel="m/s²")
