"""Splitting the command line into Hydra's flags and KEY=VALUE overrides, and checking the flags."""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path

from rl_deep.errors import UserError
from rl_deep.imports import is_output_directory
from rl_deep.runs.overrides import (
    add_config_directory,
    compose_config,
    get_override_key,
    parse_overrides,
)
from rl_deep.settings import CONF

_SWITCHES = (
    *(("--help", "-h"), ("--hydra-help",), ("--version",), ("--resolve",)),
    *(("--run", "-r"), ("--multirun", "-m"), ("--shell-completion", "-sc")),
)
_OPTIONS = (
    *(("--cfg", "-c"), ("--package", "-p"), ("--experimental-rerun",)),
    *(("--config-path", "-cp"), ("--config-name", "-cn"), ("--config-dir", "-cd")),
)
_RUN_HINT = (
    "Continue a run with `train resume=RUN`, score it with `evaluate run=RUN`, or type its "
    "settings as KEY=VALUE to train it again."
)


@dataclass(frozen=True)
class Flags:
    arguments: list[str]  # as typed, for Hydra
    is_multirun: bool
    is_inspection: bool  # Hydra prints something, and runs no job
    config_name: str | None
    config_directory: Path | None


def split_command_line() -> tuple[Flags, list[str]]:
    """Return Hydra's flags and the KEY=VALUE overrides. A flag that cannot act is refused."""
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--info", "-i", nargs="?", const="all")
    for names in _SWITCHES:
        parser.add_argument(*names, action="store_true")
    for names in _OPTIONS:
        parser.add_argument(*names)
    try:
        parsed = parser.parse_intermixed_args()
    except argparse.ArgumentError as error:
        raise UserError(f"{error}. Write a setting as KEY=VALUE, as in algo=dqn.") from None

    if parsed.experimental_rerun is not None:
        raise UserError(f"--experimental-rerun is not supported. {_RUN_HINT}")
    if parsed.config_path is not None:
        raise UserError(
            "--config-path would replace rl_deep's own configs. Add a directory of yours with "
            f"--config-dir. {_RUN_HINT}"
        )
    actions = parsed.run, parsed.multirun, parsed.cfg, parsed.info, parsed.shell_completion
    if sum(map(bool, actions)) > 1:
        raise UserError("Give only one of --run, --multirun, --cfg, --info and --shell-completion.")
    if (parsed.resolve or parsed.package) and not (parsed.cfg or parsed.help):
        raise UserError("--resolve and --package have no effect without --cfg.")
    directory = None if parsed.config_dir is None else Path(parsed.config_dir).absolute()
    if directory is not None:
        _add_config_directory(directory)

    overrides: list[str] = parsed.overrides
    mode = parse_overrides(o for o in overrides if get_override_key(o) == "hydra.mode").get(
        "hydra.mode"
    )
    flags = Flags(
        arguments=[argument for argument in sys.argv[1:] if argument not in overrides],
        is_multirun=parsed.multirun or mode == "MULTIRUN",
        is_inspection=any(actions[2:]) or parsed.help or parsed.hydra_help or parsed.version,
        config_name=parsed.config_name and parsed.config_name.removesuffix(".yaml"),
        config_directory=directory,
    )
    return flags, overrides


def _add_config_directory(directory: Path) -> None:
    if not directory.is_dir():
        raise UserError(f"--config-dir {directory} is not a directory.")
    if is_output_directory(directory):
        raise UserError(
            f"--config-dir {directory} is a stored run, whose config Hydra does not load. "
            + _RUN_HINT
        )
    add_config_directory(directory)


def check_config_name(flags: Flags, primary: str) -> None:
    """Refuse a --config-name that Hydra would not load, or that lacks the command's settings."""
    if (name := flags.config_name) is None:
        return
    hint = f"Your config needs a name of its own, and `defaults: [{primary}, _self_]` at its top."
    directory = flags.config_directory
    if directory and all((root / f"{name}.yaml").exists() for root in (directory, CONF)):
        raise UserError(f"rl_deep's own {name}.yaml hides the one in {directory}. {hint}")
    if missing := sorted(
        map(str, compose_config([], primary).keys() - compose_config([], name).keys())
    ):
        raise UserError(f"--config-name {name} lacks the setting '{missing[0]}'. {hint}")
