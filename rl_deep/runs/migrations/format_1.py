"""From format 1 to format 2. Each function changes a file's contents in place."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box

from rl_deep.envs.spaces import Space, get_bounds, iterate_leaves, space_from_data

type Contents = dict[str, Any]


def upgrade_config(config: Contents) -> None:
    del config["cuda"]["fuse"]
    config["cuda"]["precision"] = "tf32"
    env = config["env"]
    if env["type"] == "rl_deep.envs.gym:GymTask":
        env["max_instances"] = None
        spec = gym.registry.get(env["id"])
        is_library_task = spec and str(spec.entry_point).startswith(("gymnasium.", "rl_deep."))
        # The default was 10 bins for an integer Box too. No library task observes one.
        if config["algo"].get("bins", 0) is None and not is_library_task:
            config["algo"]["bins"] = 10
    if env["type"].endswith("traffic:Traffic"):
        env |= {"columns": dict.fromkeys(("time", "speed", "grade"))}
        env |= {"time_unit": None, "grade_unit": None, "generated_share": 0.4, "holdout_share": 0.2}
        if env["leader"] is not None:  # it trained on all of its drives, and on nothing else
            env |= {"generated_share": 0.0, "holdout_share": 0.0}
            config["inputs"] = f"speeds:{config['inputs']}"
            names = "leader", "columns", "speed_unit", "time_unit", "grade_unit"
            config["input_settings"] = [f"env.{name}" for name in names]


def upgrade_result(result: Contents) -> None:
    """Format 1 scored every policy greedily, and recorded no standard error."""
    for prefix in ("", "last_"):
        if f"{prefix}return_mean" in result:
            result |= {f"{prefix}action_selection": "greedy", f"{prefix}return_sem": None}
    if "saving_pct" in result:
        result |= {"saving_scored_on": None, "saving_standard_error_pct": None}


def upgrade_checkpoint(checkpoint: Contents) -> None:
    upgrade_policies(checkpoint)
    agent = checkpoint["agent"]
    if replay := agent.get("replay"):
        peaks = torch.zeros(len(replay["cursor"]))
        replay["reward_scale"] = {"peaks": peaks, "scale": torch.ones(1)}
        agent["update_metrics"] = {}
        if "log_alpha" in agent:  # SAC
            agent["acting_draws"] = agent.pop("acting")
            replay["log_probs"] = torch.zeros(int(replay["size"][0]))
    elif "minibatches" in agent and "beta" not in agent:  # REINFORCE
        agent["horizon_doublings"] = 0
        agent["reward_scale"] = {"peaks": torch.zeros(1), "scale": torch.ones(1)}


def upgrade_policies(contents: Contents) -> None:
    for policy in filter(None, (contents["policy"], contents.get("best"))):
        _store_encodings(policy)
        policy["deterministic"] = True
        if policy["kind"] != "table":
            policy["value_scale"] = 1.0


def _store_encodings(policy: Contents) -> None:
    """Format 1 derived the encoding from the spaces, by rules that have since changed."""
    observation_data, action_data = policy.pop("observation_space"), policy.pop("action_space")
    observation_names, action_names = policy.pop("names")
    observation_space = space_from_data(observation_data)
    offsets = [
        np.zeros(leaf.low.size) if isinstance(leaf, Box) else get_bounds(leaf)[0]
        for leaf in iterate_leaves(observation_space)
    ]
    policy["observations"] = {
        "space": observation_data,
        "names": observation_names,
        "offset": np.concatenate(offsets),
        "scale": None,
        "image_shape": _get_image_shape(observation_space),
    }
    low, high = (b.astype(float) for b in get_bounds(space_from_data(action_data)))
    is_bounded = high - low < 1e30
    start, end = np.where(is_bounded, low, -1), np.where(is_bounded, high, 1)
    policy["actions"] = {
        "space": action_data,
        "ordered": policy["kind"] == "gaussian",
        "names": action_names,
        "guard": policy.pop("guard"),
        "scaling": np.array([(start + end) / 2, (end - start) / 2, low, high], np.float32),
    }


def _get_image_shape(space: Space) -> tuple[int, ...]:
    if not (isinstance(space, Box) and space.dtype == np.uint8 and 2 <= len(space.shape) <= 4):
        return ()
    shape = space.shape
    if len(shape) == 2 or (len(shape) == 3 and shape[2] > 4):
        shape = (*shape, 1)
    shape = shape if len(shape) == 4 else (1, *shape)
    return shape if min(shape[1:3]) >= 36 else ()
