"""Measurements as a Markdown table of medians."""

from statistics import median

from measure import Measurement
from workloads import OURS, Workload


def format_table(workload: Workload, results: dict[str, list[Measurement]]) -> str:
    """One row per contestant. Our rows also say how many times as fast they are as each peer."""
    peers = [each.name for each in workload.contestants if each.library != OURS or each.rival]
    if workload.whole_run:
        columns, cells, speed = ["Whole process, s", "Score", "Range"], whole_run_cells, runs_per_s
    else:
        columns, cells, speed = ["Start-up, s", "Steps/s", "Range"], steady_cells, steps_per_s

    header = ["", *columns, *(f"Speed against {peer}" for peer in peers)]
    rows = [header, ["---", *["---:"] * (len(header) - 1)]]
    for name, runs in results.items():
        ratios = ["" if name in peers else f"{speed(runs) / speed(results[p]):.2f}×" for p in peers]
        rows.append([name, *cells(runs), *ratios])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def steps_per_s(runs: list[Measurement]) -> float:
    return median(run.steps / run.train_seconds for run in runs)


def runs_per_s(runs: list[Measurement]) -> float:
    return 1 / median(run.seconds for run in runs)


def steady_cells(runs: list[Measurement]) -> list[str]:
    start_up = median(run.seconds - run.train_seconds for run in runs)
    return [f"{start_up:.1f}", *format_range([run.steps / run.train_seconds for run in runs])]


def whole_run_cells(runs: list[Measurement]) -> list[str]:
    seconds = median(run.seconds for run in runs)
    return [f"{seconds:.1f}", *format_range([run.score for run in runs if run.score is not None])]


def format_range(values: list[float]) -> list[str]:
    return [f"{median(values):,.0f}", f"{min(values):,.0f} to {max(values):,.0f}"]
