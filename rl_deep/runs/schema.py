"""What config.yaml holds besides the `algo` and `env` groups, and the names of their types."""

from typing import Annotated, Any, override

import yaml
from pydantic import Field

from rl_deep.engine.selection import CudaConfig, EngineChoice
from rl_deep.envs.shaping import Shaping
from rl_deep.settings import CONF, Count, Fraction, Natural, Settings, Text

type Data = dict[str, Any]  # settings before validation: nested, or by dotted key

_SCHEMA = yaml.safe_load((CONF / "schema.yaml").read_bytes())
BUILT_IN_TYPES: dict[str, dict[str, str]] = _SCHEMA["types"]  # group → name → module:Class
TEXT_SETTINGS: list[str] = _SCHEMA["text_settings"]
TEXT_OR_INTEGER_SETTINGS: list[str] = _SCHEMA["text_or_integer_settings"]


class EvalConfig(Settings):
    every: Natural | None
    times: Count
    exact: bool
    episodes: Count
    quick_episodes: Count
    max_steps: Count
    stop_threshold: float | None

    @override
    def get_inactive_settings(self) -> dict[str, str]:
        inactive = {} if self.every is None else {"times": "unless eval.every=null"}
        if self.every == 0:
            inactive["stop_threshold"] = "with eval.every=0, which evaluates only at the end"
        return inactive


class LogConfig(Settings):
    every: Count | None
    times: Count

    @override
    def get_inactive_settings(self) -> dict[str, str]:
        return {} if self.every is None else {"times": "unless log.every=null"}


class CheckpointConfig(Settings):
    every: Natural | None


class RunConfig(Settings):
    seed: Natural
    steps: Count | None
    gamma: Fraction
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda|cuda:\d+)$")]
    engine: EngineChoice
    out: Text | None
    threads: Count | None
    quiet: bool
    callback: Text | None
    init_from: Text | None
    eval: EvalConfig
    log: LogConfig
    cuda: CudaConfig
    shaping: Shaping
    checkpoint: CheckpointConfig
