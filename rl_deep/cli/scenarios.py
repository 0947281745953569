"""Run a cruise controller through the pass-or-fail scenarios."""

from rl_deep.cli.launch import launch_with_settings
from rl_deep.vehicles.scenarios.command import ScenariosConfig, run_scenarios


def main() -> None:
    launch_with_settings(run_scenarios, "scenarios", ScenariosConfig, passes=("env",))
