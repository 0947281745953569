"""Upgrading the files of a stored run to the current format, in memory, as they are read."""

from collections.abc import Callable
from typing import Any

from rl_deep.runs.migrations import format_1, format_2

# By the format that they upgrade from, and then by file name.
MIGRATIONS: dict[int, dict[str, Callable[[dict[str, Any]], None]]] = {
    1: {
        "config.yaml": format_1.upgrade_config,
        "result.json": format_1.upgrade_result,
        "checkpoint.pt": format_1.upgrade_checkpoint,
        "policy.pt": format_1.upgrade_policies,
        "reference.pt": format_1.upgrade_policies,
    },
    2: {
        "config.yaml": format_2.upgrade_config,
        "checkpoint.pt": format_2.upgrade_checkpoint,
        "policy.pt": format_2.upgrade_policies,
        "reference.pt": format_2.upgrade_policies,
    },
}
FORMAT = max(MIGRATIONS) + 1


def migrate_contents(file_name: str, contents: dict[str, Any], version: int) -> None:
    """Upgrade `contents` in place, from format `version` to `FORMAT`."""
    for source_version in range(version, FORMAT):
        if migration := MIGRATIONS[source_version].get(file_name):
            migration(contents)
