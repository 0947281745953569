"""Drives as tables, files and plots."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rl_deep.reports.figures import COLORS, create_figure, escape_mathtext
from rl_deep.reports.text import format_table
from rl_deep.vehicles.car import CAR_STEP
from rl_deep.vehicles.drive import Drive, Figures
from rl_deep.vehicles.leaders import Floats
from rl_deep.vehicles.trial import Trial

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type FiguresByController = Mapping[str, Figures]

TRACE_STEP = 0.5  # s between the rows of trace.csv
CONTROLLER_COLORS = dict(
    zip(("policy", "idm", "tuned", "mpc", "oracle", "gentle_idm", "linear"), COLORS, strict=False)
)
LABELS = {
    "saving_pct": "saving on idm, %",
    "oracle_share_pct": "share of the oracle's, %",
    "g_per_km": "fuel, g/km",
    "l_per_100km": "fuel, L/100 km",
    "mpg": "fuel, US mpg",
    "wh_per_km": "energy, Wh/km",
    "median_time_gap_s": "median time gap, s",
    "min_time_gap_s": "smallest time gap, s",
    "min_gap_m": "smallest gap, m",
    "max_gap_m": "largest gap, m",
    "last_gap_m": "last gap, m",
    "hardest_braking_mps2": "hardest braking, m/s²",
    "rms_acceleration_mps2": "RMS acceleration, m/s²",
    "rms_jerk_mps3": "RMS jerk, m/s³",
    "guard_pct": "steps guarded, %",
    "platoon_g_per_km": "platoon's fuel, g/km",
    "platoon_wh_per_km": "platoon's energy, Wh/km",
    "platoon_saving_pct": "platoon's saving, %",
}
TIME_GAP_KEYS = ("saving_pct", "median_time_gap_s", "hardest_braking_mps2", "rms_jerk_mps3")
_EXTREMES: dict[str, Callable[[Floats], float]] = {
    **dict.fromkeys(("min_gap_m", "min_time_gap_s", "collision_time_s"), np.min),
    **dict.fromkeys(("max_gap_m", "hardest_braking_mps2"), np.max),
}


def _format_values(figures: FiguresByController, key: str) -> list[str]:
    return ["none" if row[key] is None else f"{row[key]:.2f}" for row in figures.values()]


def format_figures(title: str, figures: FiguresByController) -> str:
    keys = [key for key in LABELS if key in figures["idm"]]
    return format_table(
        [[title, *figures], *([LABELS[k], *_format_values(figures, k)] for k in keys)]
    )


def describe_trial(trial: Trial) -> str:
    lines = [format_figures(trial.leader.name, trial.figures)]
    names_by_reason: dict[object, list[str]] = {}
    for name, row in trial.figures.items():
        if row["collision_time_s"] is not None:
            lines.append(f"COLLISION: {name} hit the leader at {row['collision_time_s']:g} s.")
        if row["no_saving_because"]:
            names_by_reason.setdefault(row["no_saving_because"], []).append(name)
    lines += [f"No saving for {', '.join(names)}: {why}." for why, names in names_by_reason.items()]
    return "\n".join([*lines, *filter(None, [trial.warning])])


def combine_figures(trials: Sequence[Trial]) -> FiguresByController:
    """Return means over the traces, but extremes of gaps and braking."""

    def combine(name: str, key: str) -> float | str | None:
        values = [t.figures[name][key] for t in trials if t.figures[name][key] is not None]
        if not values or key == "no_saving_because":
            return values[0] if values else None
        return float(_EXTREMES.get(key, np.mean)(np.array(values)))

    return {
        name: {key: combine(name, key) for key in row} for name, row in trials[0].figures.items()
    }


def format_time_gaps(sweep: Mapping[float, FiguresByController]) -> str:
    rows = [
        [f"{LABELS[key]}, at {time_gap:g} s", *_format_values(figures, key)]
        for key in TIME_GAP_KEYS
        for time_gap, figures in sweep.items()
    ]
    return format_table([["by the chosen time gap", *next(iter(sweep.values()))], *rows])


def draw_time_gaps(sweep: Mapping[float, FiguresByController]) -> "Figure":
    figure, axes = create_figure(2, 2, (4.8, 3), sharex=True)
    for plot, key in zip(axes.flat, TIME_GAP_KEYS, strict=True):
        for name in next(iter(sweep.values())):
            values = np.array([figures[name][key] for figures in sweep.values()], float)
            label = name if plot is axes[0, 0] else None
            plot.plot(list(sweep), values, "o-", color=CONTROLLER_COLORS[name], label=label)
        plot.set(ylabel=LABELS[key], xticks=list(sweep))
    for plot in axes[-1]:
        plot.set(xlabel="chosen time gap, s")
    figure.legend(loc="outside lower center", ncols=7, frameon=False)
    return figure


def write_files(trials: Sequence[Trial], directory: Path) -> None:
    """trace.csv and drive.png show the first trace. With several, each also has its own pair."""
    for n, trial in enumerate(trials):
        stems = [(directory / "trace", directory / "drive")] if n == 0 else []
        if len(trials) > 1:
            (directory / "traces").mkdir(exist_ok=True)
            stems.append((directory / "traces" / trial.leader.name.replace(" ", "_"),) * 2)
        figure = draw_trial(trial)
        for table_stem, image_stem in stems:
            _write_trace(next(iter(trial.drives.values())), Path(f"{table_stem}.csv"))
            figure.savefig(f"{image_stem}.png")


def _write_trace(drive: Drive, path: Path) -> None:
    rows = slice(None, None, round(TRACE_STEP / CAR_STEP))
    speed, is_electric = drive.speed[rows], drive.config.vehicle.unit == "Wh"
    columns = {
        "time_s": drive.time[rows],
        "speed_mps": speed,
        "leader_speed_mps": drive.leader_speed[rows],
        "gap_m": drive.gap[rows],
        "acceleration_mps2": np.diff(speed, prepend=speed[0]) / TRACE_STEP,
        "grade_rad": np.interp(drive.position[rows], *drive.leader.road),
        "energy_wh" if is_electric else "fuel_g": drive.consumption[rows],
        "guard_change_mps2": drive.guard_change[rows],
    }
    table = np.column_stack(list(columns.values()))
    np.savetxt(path, table, "%.10g", ",", header=",".join(columns), comments="")


def draw_trial(trial: Trial) -> "Figure":
    figure, axes = create_figure(3, 1, (11, 2.5), sharex=True)
    speed_plot, gap_plot, saving_plot = axes[:, 0]
    baseline = trial.drives["idm"]
    time = np.arange(len(trial.leader.speed)) * baseline.config.dt
    speed_plot.fill_between(time, trial.leader.speed, color="0.88", linewidth=0, label="leader")
    for n, (name, drive) in enumerate(trial.drives.items()):
        style = {"linewidth": 0.8, "zorder": 2} if n else {"linewidth": 1.7, "zorder": 3}
        color = CONTROLLER_COLORS[name]
        speed_plot.plot(drive.time, drive.speed, color=color, label=name, **style)
        gap_plot.plot(drive.time, drive.gap, color=color, **style)
        count = min(len(drive.speed), len(baseline.speed))
        saved = baseline.consumption[:count] - drive.consumption[:count]
        saving_plot.plot(drive.time[:count], saved, color=color, **style)
    speed_plot.set(ylabel="speed, m/s", title=escape_mathtext(trial.leader.name), ylim=(0, None))
    gap_plot.set(ylabel="gap, m", ylim=(0, None))
    unit = baseline.config.vehicle.unit
    saving_plot.set(ylabel=f"saved on idm, {unit}", xlabel="time, s", xlim=(0, time[-1]))
    figure.legend(loc="outside lower center", ncols=8, frameon=False)
    return figure
