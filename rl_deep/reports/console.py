"""What a training run prints."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import Never

from tqdm import tqdm

from rl_deep.algos.policy import Policy
from rl_deep.engine.base import Engine
from rl_deep.reports.presentation import create_presentation
from rl_deep.reports.text import format_estimate
from rl_deep.runs.code_references import find_code_references
from rl_deep.runs.config import Config
from rl_deep.runs.training import Result

PROGRESS_LINE_COUNT = 10  # printed instead of a progress bar, if stdout is not a terminal


class Console:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._bar: tqdm[Never] | None = None
        self._latest_metrics: dict[str, float] = {}
        self._line_count = 0
        self._has_started = self._is_compiling = False

    def _print(self, text: str) -> None:
        if not self._config.run.quiet:
            tqdm.write(text) if self._bar else print(text, flush=True)

    def show_compiling(self) -> None:
        self._is_compiling = True
        if self._has_started:  # otherwise `show_start` prints this, after its own lines
            self._print("Compiling kernels for this machine. Later runs load them from the cache.")

    def show_start(self, directory: Path, engine: Engine, is_resumed: bool) -> None:
        config, self._directory = self._config, directory
        preset = "as stored" if is_resumed else config.preset_name or "none"
        self._print(
            f"Training {config.algo_name} on {config.env_name}, seed {config.run.seed} "
            f"(device: {engine.device}, engine: {engine.name}, preset: {preset})"
        )
        for line in (*engine.startup_warnings, *config.task.notes):
            self._print(line)
        self._has_started = True
        if self._is_compiling:
            self.show_compiling()
        if sys.stdout.isatty() and not config.run.quiet:
            layout = "{percentage:3.0f}% |{bar:24}| {elapsed}<{remaining}  {desc}"
            self._bar = tqdm(total=1.0, bar_format=layout, file=sys.stdout)

    def show_note(self, text: str) -> None:
        self._print(text)

    def show_interruption(self, steps: int) -> None:
        self.close()
        program = f"{_format_executable('rl-deep')} train"
        trust = " trust=true" if find_code_references(self._config.data) else ""
        print(
            f"Stopped, and saved at step {steps:,}. To continue:\n"
            f"  {program} resume={shlex.quote(str(self._directory))}{trust}",
            flush=True,
        )

    def show_progress(self, progress: float, steps: int, metrics: dict[str, float]) -> None:
        self._latest_metrics |= metrics
        parts = [f"{steps:,} steps"] + [
            pattern.format(self._latest_metrics[name])
            for name, pattern in (
                ("train/return", "return {:,.1f}"),
                ("eval/return", "greedy {:,.1f}"),
                ("speed/steps_per_second", "{:,.0f} steps/s"),
            )
            if name in self._latest_metrics
        ]
        progress = min(progress, 1.0)
        if self._bar is not None:
            self._bar.set_description_str("  ".join(parts), refresh=False)
            self._bar.update(progress - self._bar.n)
        elif (line_count := int(progress * PROGRESS_LINE_COUNT + 1e-9)) > self._line_count:
            self._line_count = line_count
            self._print(f"{progress:4.0%}  " + "  ".join(parts))

    def show_result(self, result: Result, policy: Policy) -> None:
        self.close()
        config, directory = self._config, self._directory
        presentation = create_presentation(config.task)
        for paragraph in presentation.describe_policy(policy.with_deterministic(True), result):
            self._print(f"\n{paragraph}")
        self._print(f"\n{_describe_selection(result, policy, config)}")
        self._print(presentation.format_scores(result, config))
        self._print(
            f"Learned from {result['steps']:,} steps in {result['train_seconds']:.3g} s. "
            f"Results are in {directory}\n\n{_format_next_steps(config, directory)}"
        )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


def _describe_selection(result: Result, policy: Policy, config: Config) -> str:
    """State which policy a run delivered, and why."""
    actions = f"with {policy.action_selection} actions"
    if policy.is_stochastic and config.task.allows_sampling:
        actions += (
            " (sampling was not significantly better)"
            if policy.deterministic
            else " (significantly better than greedy ones)"
        )
    if result["best_step"] == result["steps"]:
        return f"Delivered the last policy, {actions}."
    last_return = format_estimate(result["last_return_mean"], result["last_return_sem"])
    objective = "discounted return" if config.task.is_scored_by_value else "return"
    return (
        f"Delivered the policy of step {result['best_step']:,}, {actions}. Its {objective} was "
        f"significantly higher than that of the last policy, whose mean return is {last_return}."
    )


def _format_next_steps(config: Config, directory: Path) -> str:
    code_keys = find_code_references(config.data)
    logdir = shlex.quote(str(directory if config.run.out else directory.parent))
    lines = [f"  See the curves:  {_format_executable('tensorboard')} --logdir {logdir}"]
    has_factory = config.data["env"].get("id", "") is None
    if not has_factory:  # a command line cannot name the factory
        arguments = f"run={shlex.quote(str(directory))}{' trust=true' if code_keys else ''}"
        lines.append(f"  See the policy:  {_format_executable('rl-deep')} evaluate {arguments}")
    network = ", network=..." if "algo.network" in code_keys else ""
    lines.append(f"  Use the policy:  policy = rl_deep.load({str(directory)!r}{network})")
    return "\n".join(lines)


def _format_executable(name: str) -> str:
    """Return the command for an executable of this virtual environment, activated or not."""
    path = Path(sys.executable).with_name(name)
    if shutil.which(name) == str(path) or not path.exists():
        return name
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return shlex.quote(str(path))
