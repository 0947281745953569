"""The head that suits a task's actions."""

from rl_deep.envs.base import Task
from rl_deep.errors import UserError
from rl_deep.heads.base import ActionHead
from rl_deep.heads.discrete import ActionValueHead, CategoricalHead
from rl_deep.heads.gaussian import GaussianHead, OrderedGaussianHead

# A sum of values by entry cannot represent their interaction, so few combinations stay joint.
MAX_JOINT_VALUES = 16


def _choose_joint(task: Task, joint: bool | None, default: bool) -> bool:
    has_entry_masks = task.observations.mask_size > 0 and len(task.actions.entry_counts) > 1
    if joint and has_entry_masks:
        raise UserError(
            f"The mask of {task.actions.space} has a part for each entry of the action, which "
            "algo.joint_actions=true cannot apply. Use algo.joint_actions=false."
        )
    return default and not has_entry_masks if joint is None else joint


def create_value_head(task: Task, joint: bool | None) -> ActionValueHead:
    is_small = task.actions.count <= MAX_JOINT_VALUES
    return ActionValueHead(task.actions, _choose_joint(task, joint, default=is_small))


def create_distribution_head(task: Task, joint: bool | None, initial_std: float) -> ActionHead:
    """Return a head with the terms `log_prob`, `entropy` and `kl`."""
    actions = task.actions
    if actions.ordered:
        return OrderedGaussianHead(actions, initial_std)
    if actions.size:
        return GaussianHead(actions, initial_std)
    return CategoricalHead(actions, _choose_joint(task, joint, default=False))
