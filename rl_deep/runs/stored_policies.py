"""Loading a stored policy for the task of a config."""

from copy import copy
from pathlib import Path

from gymnasium.spaces import Box

from rl_deep.algos.policy import NetworkPolicy, Policy
from rl_deep.algos.transfer import Pretrained
from rl_deep.engine.base import CompiledEngine
from rl_deep.envs.actions import Actions
from rl_deep.envs.observations import Observations
from rl_deep.envs.spaces import Space
from rl_deep.errors import UserError
from rl_deep.runs import storage
from rl_deep.runs.config import Config, get_experiment_identity
from rl_deep.runs.stored_config import read_stored_config


def adopt_spaces(config: Config, observations: Observations, actions: Actions) -> None:
    """Encode observations and scale actions as stored weights expect."""
    for task in (config.task, config.training_task):
        task.adopt_spaces(observations, actions)


def load_run_policy(run_directory: Path, config: Config, last: bool) -> Policy:
    """Return the run's own policy, for a task whose settings the user may have changed."""
    policy = storage.load_policy(run_directory, last, config.network_factory)
    if mismatch := config.task.describe_space_mismatch(policy.observations, policy.actions):
        raise UserError(
            f"The policy of {run_directory} {mismatch}. Keep the settings that define the spaces."
        )
    adopt_spaces(config, policy.observations, policy.actions)
    return policy


def load_reference(config: Config, run_directory: Path | None) -> NetworkPolicy | None:
    """A run keeps its own copy, so that it can be resumed after the original has moved."""
    name = config.reference_name
    if name is None or config.task.create_reference(name, CompiledEngine()):
        return None  # no reference, or one of the task's own controllers
    path = Path(name).expanduser() / storage.POLICY
    if run_directory is not None and (run_directory / storage.REFERENCE).exists():
        path = run_directory / storage.REFERENCE
    try:
        policy = storage.read_policy(path, config.network_factory)
    except UserError as error:
        raise UserError(f"algo.reference: {error} {config.task.reference_hint}".strip()) from None
    if mismatch := config.task.describe_space_mismatch(policy.observations, policy.actions):
        raise UserError(f"algo.reference={name} {mismatch}.")
    adopt_spaces(config, policy.observations, policy.actions)
    return config.agent_type.validate_reference(config.algo, config.task, policy)


def load_pretrained(config: Config) -> Pretrained | None:
    """Read the run that `init_from` names, as data: the only code used is this run's network."""
    if (name := config.run.init_from) is None:
        return None
    directory = Path(name).expanduser()
    try:
        policy = storage.read_policy(directory / storage.POLICY, config.network_factory)
    except UserError as error:
        raise UserError(f"init_from={name}: {error}") from None

    task, observations, actions = config.task, policy.observations, policy.actions
    if _differ_in_bounds(observations.space, task.observations.space):
        observations = copy(observations)
        observations.space = task.observations.space
    if _differ_in_bounds(actions.space, task.actions.space):
        actions = task.actions  # the same outputs then span the new range
    if mismatch := task.describe_space_mismatch(observations, actions):
        raise UserError(f"init_from={name} {mismatch}.")
    adopt_spaces(config, observations, actions)

    path = directory / storage.CHECKPOINT
    state = storage.read_file(path).get("agent", {}) if path.exists() else {}
    return Pretrained(policy, state, _has_same_task(directory, config))


def _has_same_task(directory: Path, config: Config) -> bool:
    if not (directory / storage.CONFIG).exists():
        return False
    first, second = map(get_experiment_identity, (read_stored_config(directory), config.data))
    return all(first.get(key) == second.get(key) for key in ("env", "inputs"))


def _differ_in_bounds(stored: Space, current: Space) -> bool:
    """Return whether both are vectors of floats, which differ in their bounds alone."""
    is_vector = all(
        isinstance(space, Box) and space.dtype.kind == "f" and len(space.shape) == 1
        for space in (stored, current)
    )
    return is_vector and stored.shape == current.shape and stored != current
