"""What the `evaluate` command was asked to do."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import override

from rl_deep.algos.policy import Policy
from rl_deep.runs import storage
from rl_deep.runs.config import Config, load_config
from rl_deep.runs.inactive import Reasons, collect_inactive, require_active
from rl_deep.runs.stored_policies import load_run_policy
from rl_deep.settings import Settings, Text


class EvaluateConfig(Settings):
    """The settings of `evaluate` on every task. See conf/evaluate.yaml."""

    run: Text | None
    last: bool
    trust: bool
    controller: Text | None
    base: str
    animate: bool | None
    out: Text | None

    @override
    def get_inactive_settings(self) -> dict[str, str]:
        return {"base": "with run=RUN"} if self.run else {"last": "without run=RUN"}

    def load_run(self, overrides: Mapping[str, object]) -> tuple[Config, Policy]:
        directory = Path(str(self.run)).expanduser()
        config = load_config(directory, overrides, trust=self.trust)
        return config, load_run_policy(directory, config, self.last)


@dataclass(frozen=True)
class EvaluationRequest:
    settings: EvaluateConfig
    config: Config  # the run's own, with `overrides` applied
    policy: Policy | None  # None if `settings.controller` names a controller of the task
    overrides: Mapping[str, object]  # the run's settings that the user typed, by dotted key
    typed: Mapping[str, object]  # those, the command's settings and the task's evaluation settings

    def refuse_inactive(self, reasons: Reasons) -> None:
        refuse_inactive(self.typed, reasons)

    def create_output_directory(self, name: str) -> Path:
        """Create `out`, or else a new directory under outputs/ whose name ends with `name`."""
        return storage.create_run_directory(self.settings.out, f"evaluate_{name}")

    def write_result(self, directory: Path, scores: Mapping[str, object]) -> None:
        identity = {"env": self.config.env_name, "run": self.settings.run}
        storage.write_result(directory, {**identity, **scores})


def refuse_inactive(typed: Mapping[str, object], reasons: Reasons) -> None:
    """Raise `UserError` if a typed key is in `reasons`, or is nested in one that is."""
    require_active(typed, [collect_inactive(typed, {}, reasons)])
