"""Train several learners over many seeds, or take finished runs, and report on them."""

from collections.abc import Sequence
from pathlib import Path
from typing import override

from pydantic import field_validator

from rl_deep.api import train
from rl_deep.cli.launch import get_job_overrides, launch_with_settings
from rl_deep.errors import RunFailed, UserError
from rl_deep.reports.comparison import Comparison, find_metric
from rl_deep.reports.grouping import find_runs, group_runs
from rl_deep.reports.page import write_page
from rl_deep.reports.summary import format_csv, format_text
from rl_deep.runs import storage
from rl_deep.runs.many import plan_runs, train_all
from rl_deep.runs.overrides import get_override_key
from rl_deep.settings import Count, Natural, Settings, Text


class CompareConfig(Settings):
    algos: tuple[str, ...]
    learners: dict[Text, str]
    base: str
    common: str
    seeds: Count
    first_seed: Natural
    runs: Text | tuple[Text, ...] | None
    trust: bool
    metric: Text
    threshold: float | None
    jobs: Count | None
    out: Text | None

    @field_validator("algos")
    @classmethod
    def _check_unique(cls, algos: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(algos)) < len(algos):
            raise ValueError("It should name each algorithm once")
        return algos

    @override
    def get_inactive_settings(self) -> dict[str, str]:
        if self.runs is not None:
            keys = "algos", "learners", "base", "common", "seeds", "first_seed", "jobs"
            return dict.fromkeys(keys, "with runs=, which trains nothing")
        return {"algos": "together with learners, which replace it"} if self.learners else {}


def run_comparison(config: CompareConfig, passed_on: list[str]) -> None:
    if config.runs is None:
        _compare_learners(config, passed_on)
        return
    if passed_on:
        raise UserError(f"{passed_on[0]} has no effect on runs that are already finished.")
    finished, unfinished = find_runs([config.runs] if isinstance(config.runs, str) else config.runs)
    groups, repeated = group_runs(finished)
    comparison = Comparison(groups, config.metric, config.threshold, config.trust)
    output_directory = storage.create_run_directory(config.out, "compare")
    with storage.lock_directory(output_directory):
        storage.require_empty_directory(
            output_directory
        )  # again, now that no other process can start here
        _write_report(comparison, output_directory, [*unfinished, *repeated])


def _compare_learners(config: CompareConfig, passed_on: list[str]) -> None:
    launcher = [
        override for override in passed_on if get_override_key(override).startswith("hydra")
    ]
    if launcher and config.jobs is not None:
        raise UserError(f"jobs has no effect with {launcher[0]}: the launcher schedules the runs.")
    plan = plan_runs(
        config.learners or {algo: f"algo={algo}" for algo in config.algos},
        config.common,
        [override for override in passed_on if override not in launcher],
        range(config.first_seed, config.first_seed + config.seeds),
        base=config.base,
        is_common_typed="common" in map(get_override_key, get_job_overrides()),
    )
    for runs in plan.values():  # before any training
        find_metric(config.metric, runs[0].data, trust=True)
    has_runs = config.out is not None and Path(config.out, "runs").expanduser().is_dir()
    output_directory = storage.create_run_directory(config.out, "compare", may_exist=has_runs)
    with storage.lock_directory(output_directory):
        if not has_runs:
            storage.require_empty_directory(output_directory)
        groups, failures = train_all(train, plan, output_directory, config.jobs, launcher)
        if not groups:
            raise RunFailed("\n".join(["Every run failed:", *failures]))
        comparison = Comparison(groups, config.metric, config.threshold, trust=True)
        _write_report(comparison, output_directory, failures)
    if failures:
        raise RunFailed("\n".join(["These runs failed, and are left out:", *failures]))


def _write_report(comparison: Comparison, directory: Path, omissions: Sequence[str]) -> None:
    storage.write_text(directory / "summary.csv", format_csv(comparison))
    write_page(comparison, directory / "report.html", omissions)
    print(f"\n{format_text(comparison, omissions)}")
    print(f"\nOpen {directory / 'report.html'} for the curves and maps.")


def main() -> None:
    launch_with_settings(run_comparison, "compare", CompareConfig)
