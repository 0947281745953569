"""Reinforcement learning with tables and networks: `rl_deep.train(...)`, then `rl_deep.load(...)`.

Importing the package registers its tasks with Gymnasium, and loads nothing heavier.
"""

# ruff: noqa: E402
from rl_deep import imports

imports.isolate_stored_code()  # first, since any other import may search the working directory

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

from rl_deep.errors import RunFailed, UserError

if TYPE_CHECKING:
    from rl_deep.api import load, load_controller, train

__all__ = ["RunFailed", "UserError", "load", "load_controller", "train"]

for _name in ("GridWorld", "Cruise", "Traffic", "Lane"):
    gymnasium.register(
        f"rl_deep/{_name}-v0", "rl_deep.runs.config:create_gym_view", kwargs={"task": _name.lower()}
    )


def __getattr__(name: str) -> Any:
    if name in __all__:
        imports.isolate_stored_code()  # the caller may have changed directory since
        imports.refuse_stored_library_configs()
        return getattr(import_module("rl_deep.api"), name)
    raise AttributeError(f"module 'rl_deep' has no attribute {name!r}")
