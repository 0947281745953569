"""From format 2 to format 3. Each function changes a file's contents in place."""

from typing import Any

import torch

from rl_deep.runs.migrations import format_2_traffic

type Contents = dict[str, Any]

_STABLE_TYPE_NAMES = {
    "rl_deep.algos.dqn:DQN": "dqn",
    "rl_deep.algos.ppo:PPO": "ppo",
    "rl_deep.algos.reinforce:Reinforce": "reinforce",
    "rl_deep.algos.sac:SAC": "sac",
    "rl_deep.algos.tabular:QLearning": "q_learning",
    "rl_deep.algos.tabular:Sarsa": "sarsa",
    "rl_deep.envs.cartpole:CartPole": "cartpole",
    "rl_deep.envs.gridworld:GridWorld": "gridworld",
    "rl_deep.envs.gym:GymTask": "gym",
    "rl_deep.envs.pendulum:Pendulum": "pendulum",
    "rl_deep.envs.vehicle.cruise:Cruise": "cruise",
    "rl_deep.envs.vehicle.lane:Lane": "lane",
    "rl_deep.envs.vehicle.traffic:Traffic": "traffic",
}


def upgrade_config(config: Contents) -> None:
    algo, env = config["algo"], config["env"]
    for group in (algo, env):
        group["type"] = _STABLE_TYPE_NAMES.get(group["type"], group["type"])
    config["init_from"] = config["callback"] = config["eval"]["stop_threshold"] = None
    if "double" in algo or "initial_std" in algo:  # DQN, PPO, REINFORCE and their subclasses
        algo["joint_actions"] = True
    if env["type"] == "traffic":
        format_2_traffic.upgrade_env(env)
    _upgrade_env_transforms(env)
    if env["type"] == "lane":
        env |= {"chatter_price": 0.0, "both_pedals_price": 0.0}


def _upgrade_env_transforms(env: Contents) -> None:
    env.setdefault("frame_stack", 1)
    if "atari" in env:  # GymTask and its subclasses
        env |= {"wrappers": [], "observation_keys": None, "action_mask": False}
        env |= {"num_workers": 0, "worker_timeout": 60.0}


def upgrade_policies(contents: Contents) -> None:
    for policy in filter(None, (contents["policy"], contents.get("best"))):
        policy["observations"] |= {"mask_size": 0, "state_masks": None, "stack": 1}
        _list_images(policy)
        if policy["actions"]["guard"]:
            format_2_traffic.upgrade_guard(policy)
        if (kind := policy.pop("kind")) == "table":
            continue
        is_discrete = policy["actions"]["space"]["kind"] == "Discrete"
        name, options = {
            "values": ("action_values", {"joint": True}),
            "logits": ("categorical", {"joint": True}),
            "gaussian": ("ordered_gaussian" if is_discrete else "gaussian", {}),
            "squashed": ("squashed_gaussian", {}),
        }[kind]
        policy["head"] = {"name": name, "options": options}
        _upgrade_architecture(policy["network"])
        if critic := policy.setdefault("critic", None):
            policy["critic"] = dict(zip(("network", "mean", "std"), critic, strict=True))
            _upgrade_architecture(policy["critic"]["network"])


def _list_images(policy: Contents) -> None:
    """An image filled its row, and SAC's networks took a float image as a vector."""
    shape = policy["observations"].pop("image_shape")
    images = ((0, *shape),) if shape and policy["kind"] != "squashed" else ()
    policy["observations"]["images"] = images
    critic = policy.get("critic")
    for network in filter(None, (policy.get("network"), critic and critic[0])):
        del network["picture"]
        network["images"] = images


def _upgrade_architecture(network: Contents) -> None:
    _rename_keys(network, levels="category_counts", outputs="output_count")
    _rename_keys(network, last_gain="output_gain", last_bias="output_bias")
    network["is_masked"] = False


def _rename_keys(contents: Contents, **new_keys: str) -> Contents:
    for old_key, new_key in new_keys.items():
        if old_key in contents:
            contents[new_key] = contents.pop(old_key)
    return contents


def upgrade_checkpoint(checkpoint: Contents) -> None:
    upgrade_policies(checkpoint)
    checkpoint["early_stop"] = None
    agent = checkpoint["agent"]
    if "visits" in agent:
        _upgrade_table(agent)
        return
    if "replay" in agent:
        _upgrade_off_policy(agent)
    elif "minibatches" in agent:
        _upgrade_on_policy(agent)
    else:  # a user's own learner, with keys of its own
        return
    if guard := checkpoint["policy"]["actions"]["guard"]:
        format_2_traffic.upgrade_envs(agent["envs"], guard["settings"])
    _rename_keys(agent, moments="observation_statistics", rng="acting_rng")
    if checkpoint["policy"]["observations"]["images"]:  # it held unused statistics of pixels
        agent["observation_statistics"] |= {"mean": torch.zeros(0), "variance": torch.zeros(0)}
    _rename_keys(agent["envs"].get("episodes", {}), tally="totals")
    _upgrade_lane_state(agent["envs"], checkpoint["policy"]["observations"]["names"])
    for network in agent["networks"].values():
        _rename_keys(network, flat="parameters", fixed="buffers", optimiser="optimizer")
        _upgrade_optimizer(network["optimizer"] or {})


def _upgrade_lane_state(envs: Contents, observation_names: list[str]) -> None:
    """Insert the last step's three controls after the car's seven other entries."""
    if "closing speed at 150° to the left, m/s" in observation_names:
        state = envs["state"]
        envs["state"] = torch.cat([state[:, :7], state.new_zeros(len(state), 3), state[:, 7:]], 1)


def _upgrade_optimizer(optimizer: Contents) -> Contents:
    optimizer.pop("lr", None)  # the schedule derives it from the step count
    return _rename_keys(optimizer, decay="beta_powers")


def _upgrade_table(agent: Contents) -> None:
    _rename_keys(
        agent, visits="visit_counts", endings="termination_counts", greedy="greedy_actions"
    )
    agent["episode_count"], agent["episode"] = int(agent.pop("played")[0]), {}
    if world := agent.pop("world"):
        state, action = world["place"].tolist()
        if state >= 0 and action < 0:  # Q-learning chose its action only at the next step
            action = int(agent["q"][state].argmax())
        agent["episode"] = {
            "state": torch.tensor([max(state, 0)]),
            "action": torch.tensor([action if state >= 0 else -1]),
            "statistics": {"totals": world["episodes"]["tally"]},
            "env": {"state": world["state"], "step_count": world["clock"], "rng": world["rng"]},
        }


def _upgrade_off_policy(agent: Contents) -> None:
    replay = _rename_keys(agent["replay"], cursor="write_index", running="is_running")
    names = ["obs", "action", "reward", "next_obs", "terminated", "is_boundary"]
    if len(arrays := replay.pop("filled")) > len(names):
        names = ["frame", *names[1:3], "history_length", *names[4:], "is_valid"]
    replay["storage"] = storage = dict(zip(names, arrays, strict=True))
    agent["update_count"] = agent.pop("updates")
    if "log_alpha" in agent:  # SAC
        storage["log_prob"] = replay.pop("log_probs")
        agent["networks"] = {"actor": agent.pop("actor")}
        for suffix, key in (("", "critics"), ("_target", "targets")):
            for number, network in enumerate(agent.pop(key), 1):
                agent["networks"][f"critic_{number}{suffix}"] = network
        agent["alpha_optimizer"] = _upgrade_optimizer(agent.pop("alpha_optimiser"))
        agent["rng"], agent["update_rng"] = (agent.pop(k)["rng"] for k in ("acting_draws", "draws"))
    else:
        storage["action"] = storage["action"][:, None]
        agent["networks"], target = {"q": agent.pop("q")}, agent.pop("target")
        if target["optimiser"] is None:  # otherwise it was the online network itself
            agent["networks"]["q_target"] = target


def _upgrade_on_policy(agent: Contents) -> None:
    actor, critic = agent.pop("actor"), agent["critic"]
    agent["networks"] = {"actor": actor.pop("network")}
    agent |= actor
    agent["shuffle_rng"] = agent.pop("minibatches")["rng"]
    if critic:
        agent["networks"]["critic"] = critic.pop("network")
        _rename_keys(critic, moments="return_statistics")
