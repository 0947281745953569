"""Packages of Gymnasium environments whose ids work without naming the package."""

import re
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec

import gymnasium as gym

from rl_deep.errors import UserError

# By the prefix of its ids: a package, which is also the name of its extra, and its registration.
_SUITES: dict[str, tuple[str, Callable[[], object]]] = {
    "MiniGrid-": ("minigrid", lambda: import_module("minigrid")),
    "MinAtar/": ("minatar", lambda: import_module("minatar.gym").register_envs()),
}
# Each rule rewrites an id as the name in its presets' files.
_PRESET_RULES = ((r"ALE/.*", "atari"), (r"([\w.]+:)?MinAtar/.*", "minatar"), (r"minigrid:", ""))


def register_suite(env_id: str) -> None:
    """Register the suite that `env_id` belongs to, if any. `env_id` may begin with `module:`."""
    name = env_id.rpartition(":")[2]
    for prefix, (package, register) in _SUITES.items():
        if name.startswith(prefix) and not any(key.startswith(prefix) for key in gym.registry):
            if find_spec(package) is None:
                raise UserError(f"{name} needs an extra: pip install '.[{package}]'")
            register()


def get_preset_suffix(env_id: str) -> str:
    """Return SUFFIX, such that conf/preset/ALGO_SUFFIX.yaml applies to `env_id`."""
    for pattern, replacement in _PRESET_RULES:
        env_id = re.sub(f"^{pattern}", replacement, env_id)
    return env_id
