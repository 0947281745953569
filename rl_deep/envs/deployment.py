"""How a built-in task's policy acts outside the task: behind its guard, and when exported."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, NamedTuple

import yaml
from torch import Tensor, nn

from rl_deep.settings import CONF


class Graph(NamedTuple):
    """What `export` writes."""

    module: nn.Module  # takes the inputs as one list
    inputs: dict[str, Tensor]  # examples, by name
    is_batched: bool
    output_names: list[str]
    description: str
    entry_names: Mapping[str, Sequence[str]]  # of an input or output, for the metadata


class Deployment(ABC):
    """conf/schema.yaml names a task's subclass, which is built from a `Guard`'s settings."""

    @abstractmethod
    def apply_guard(self, obs: Tensor, action: Tensor) -> Tensor:
        """Return the actions that a policy's caller gets, for a batch."""

    @abstractmethod
    def create_graph(self, actor: nn.Module) -> Graph:
        """`actor` maps a list of one batch of observations to unguarded actions."""


@dataclass(frozen=True)
class Guard:
    """Plain data in a policy. It names a built-in task, so loading imports no user code."""

    task: str
    settings: Mapping[str, Any]

    @cached_property
    def deployment(self) -> Deployment:
        names = yaml.safe_load((CONF / "schema.yaml").read_bytes())["deployments"]
        deployment: Deployment = resolve_name(names[self.task])(self.settings)
        return deployment

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Guard":
        guard = cls(**data)
        _ = guard.deployment  # validates the settings while the file is being read
        return guard
