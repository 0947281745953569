"""Trained policies. They run on the CPU and need neither their learner nor their environment."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, override

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from rl_deep.algos.queries import Query, QueryParser
from rl_deep.engine.base import CompiledEngine
from rl_deep.engine.jit import bind_kernel
from rl_deep.engine.network import (
    MASKED_OUTPUT,
    Architecture,
    ModuleFactory,
    Network,
    NetworkSnapshot,
)
from rl_deep.engine.random import Seed
from rl_deep.engine.types import Array
from rl_deep.engine.vision import ImageLayout
from rl_deep.envs.actions import Actions
from rl_deep.envs.encoders import Rows
from rl_deep.envs.grid import Grid, find_cell
from rl_deep.envs.observations import Observations
from rl_deep.errors import UserError
from rl_deep.heads import ActionHead, ActionValueHead


class Policy(ABC):
    """Call it on one raw observation or a batch, to get actions that are ready for `env.step`.

    It is thread-safe, and every array that it returns is new. The `predict_…` methods take raw
    observations too. `act`, `outputs` and `values` take a batch of encoded ones, and validate it.
    The `compute_…` methods take encoded observations that are known to be valid.
    """

    parameters: int  # the number of learned parameters
    has_custom_network = False  # whether it was trained with `algo.network`

    def __init__(self, observations: Observations, head: ActionHead) -> None:
        self.observations, self.head, self.actions = observations, head, head.actions
        self.deterministic = True  # how the policy was scored, and how it acts by default
        self.rng = np.random.default_rng()  # for sampled actions
        self._parser = QueryParser(observations, head.actions)

    @property
    def is_stochastic(self) -> bool:
        return self.head.is_stochastic

    @property
    def action_selection(self) -> Literal["greedy", "sampled"]:
        return "greedy" if self.deterministic else "sampled"

    def with_deterministic(self, deterministic: bool) -> Self:
        """Return a policy with the same weights and the given default for `deterministic`."""
        policy = copy(self)
        policy.deterministic = deterministic or not self.is_stochastic
        return policy

    def __call__(
        self, observation: Any, deterministic: bool | None = None, action_mask: Any = None
    ) -> Any:
        """`deterministic=None` acts as the run was scored. Action values are always greedy."""
        if deterministic is not None and np.ndim(deterministic):
            raise UserError("`deterministic` must be a bool or None. Pass a mask as action_mask=.")
        query = self._parser.parse(observation, action_mask)
        actions = self._select_actions(self._compute_masked_outputs(query), deterministic, self.rng)
        if (substitutes := self._find_substitutes(query)) is not None:
            actions = substitutes[np.arange(len(actions)), actions]
        if (guard := self.actions.guard) is not None:
            tensors = map(torch.from_numpy, (query.obs, actions))
            return query.unpack(guard.deployment.apply_guard(*tensors).numpy())
        if query.is_batch:
            return self.actions.decode_batch(actions)
        return self.actions.decode(actions[0])

    def predict_outputs(self, observation: Any, action_mask: Any = None) -> Any:
        """Return the action values or the distribution's parameters, −inf for an illegal action."""
        query = self._parser.parse(observation, action_mask)
        return query.unpack(_convert_masked_to_inf(self._compute_masked_outputs(query)))

    def predict_probabilities(self, observation: Any, action_mask: Any = None) -> Any:
        """Return the distribution that `deterministic=False` samples from."""
        query = self._parser.parse(observation, action_mask)
        probabilities = self.head.compute_probabilities(self._compute_masked_outputs(query))
        if (substitutes := self._find_substitutes(query)) is not None:
            unmasked, probabilities = probabilities, np.zeros_like(probabilities)
            np.add.at(probabilities, (np.arange(len(unmasked))[:, None], substitutes), unmasked)
        return query.unpack(probabilities)

    def predict_values(self, observation: Any, action_mask: Any = None) -> Any:
        """Return the critic's estimate of the discounted return, or the best legal action's."""
        query = self._parser.parse(observation, action_mask)
        if self.head.predicts_values:
            return query.unpack(self.head.compute_state_values(self._compute_masked_outputs(query)))
        if (values := self.compute_values(query.obs)) is None:
            raise UserError("This policy was stored without a critic, so it estimates no values.")
        return query.unpack(values)

    def _compute_masked_outputs(self, query: Query) -> Rows:
        outputs = self.compute_outputs(query.obs)
        if query.masks is None:
            return outputs
        return self.head.mask_outputs(*map(torch.from_numpy, (outputs, query.masks))).numpy()

    def _find_substitutes(self, query: Query) -> NDArray[np.int64] | None:
        if query.masks is None:
            return None
        substitutes = self.head.find_substitutes(torch.from_numpy(query.masks))
        return None if substitutes is None else substitutes.numpy()

    def act(self, obs: ArrayLike, deterministic: bool | None = None) -> Rows:
        """Return an encoded action for each encoded observation."""
        outputs = self.compute_outputs(self._validate_rows(obs))
        return self._select_actions(outputs, deterministic, self.rng)

    def outputs(self, obs: ArrayLike) -> Rows:
        """`predict_outputs` for a batch of encoded observations."""
        return _convert_masked_to_inf(self.compute_outputs(self._validate_rows(obs)))

    def values(self, obs: ArrayLike) -> Rows | None:
        """Return the value estimate of each encoded observation, or None if there is none."""
        return self.compute_values(self._validate_rows(obs))

    def _validate_rows(self, obs: ArrayLike) -> Rows:
        observations = self.observations
        rows = observations.validate_rows(obs)
        if observations.mask_size:
            self.actions.encode_masks(rows[:, observations.feature_count :], len(rows))
        return rows

    def create_actor(self, seed: Seed) -> Callable[[Rows], Rows]:
        """Return `act` without input validation, and with any noise determined by `seed`."""
        rng = np.random.default_rng(seed)
        return lambda obs: self._select_actions(self.compute_outputs(obs), None, rng)

    def _select_actions(
        self, outputs: Rows, deterministic: bool | None, rng: np.random.Generator
    ) -> Rows:
        is_greedy = self.deterministic if deterministic is None else deterministic
        is_sampled = self.is_stochastic and not is_greedy
        noise = self.head.sample_noise(rng, len(outputs)) if is_sampled else None
        return self.head.select_actions(outputs, noise)

    @abstractmethod
    def compute_outputs(self, obs: Rows) -> Rows:
        """Return a row for each observation, with MASKED_OUTPUT for an illegal action."""

    def compute_values(self, obs: Rows) -> Rows | None:
        if self.head.predicts_values:
            return self.head.compute_state_values(self.compute_outputs(obs))
        return None

    def to_data(self) -> dict[str, Any]:
        return {
            "observations": self.observations.to_data(),
            "actions": self.actions.to_data(),
            "deterministic": self.deterministic,
        }


def _convert_masked_to_inf(outputs: Rows) -> Rows:
    return np.where(outputs == MASKED_OUTPUT, -np.inf, outputs)


def _find_cells(grid: Grid, obs: Array, cells: Array) -> None:
    for i in range(len(obs)):
        cells[i] = find_cell(obs, i, grid)


class TablePolicy(Policy):
    def __init__(self, observations: Observations, actions: Actions, grid: Grid, q: Rows) -> None:
        super().__init__(observations, ActionValueHead(actions))
        entry_counts = {len(observations.category_counts), *map(len, grid)}
        if q.shape != (grid.cell_count, actions.count) or len(entry_counts) > 1:
            raise ValueError("the table does not fit its spaces")
        self.grid, self.q, self.parameters = grid, q, q.size
        self._find_cells = bind_kernel(_find_cells, grid)
        self._mask_columns = observations.locate_joint_mask(actions)

    @override
    def compute_outputs(self, obs: Rows) -> Rows:
        self._find_cells(obs, cells := np.empty(len(obs), np.int64))
        outputs = self.q[cells]
        if self.observations.mask_size:
            outputs[~obs[:, self._mask_columns].all(2)] = MASKED_OUTPUT
        return outputs

    @override
    def to_data(self) -> dict[str, Any]:
        return {**super().to_data(), "grid": self.grid._asdict(), "q": self.q}


class CriticSnapshot(NamedTuple):
    """A state's value is `mean + std · network(obs)`."""

    network: NetworkSnapshot
    mean: float
    std: float


class NetworkPolicy(Policy):
    """`value_scale` converts a network's action values to the task's units of reward."""

    def __init__(
        self,
        observations: Observations,
        head: ActionHead,
        network: NetworkSnapshot,
        critic: CriticSnapshot | None = None,
        value_scale: float = 1.0,
    ) -> None:
        super().__init__(observations, head)
        output_counts = [(network, head.output_count), *([(critic.network, 1)] if critic else [])]
        for (architecture, _), output_count in output_counts:
            if (
                architecture.category_counts != observations.category_counts
                or architecture.images != observations.images
                or architecture.output_count != output_count
                or (architecture.is_masked and observations.mask_size != output_count)
            ):
                raise ValueError("the network does not fit its spaces")
        self.network, self.critic = CompiledEngine().load_snapshot(network), critic
        self.parameters, self.value_scale = len(self.network.flat_parameters), value_scale
        self.has_custom_network = network.architecture.module is not None

    @override
    def compute_outputs(self, obs: Rows) -> Rows:
        outputs = np.asarray(self.network.predict(obs))
        if self.value_scale != 1:
            np.multiply(outputs, self.value_scale, outputs, where=outputs != MASKED_OUTPUT)
        return outputs

    @override
    def compute_values(self, obs: Rows) -> Rows | None:
        if (critic := self.critic) is None:
            return super().compute_values(obs)
        values: Rows = critic.mean + critic.std * self._critic_network.predict(obs)[:, 0]
        return values

    @cached_property
    def _critic_network(self) -> Network:
        assert self.critic is not None
        return CompiledEngine().load_snapshot(self.critic.network)

    @override
    def to_data(self) -> dict[str, Any]:
        critic = self.critic
        return {
            **super().to_data(),
            "head": self.head.to_data(),
            "network": _network_to_data(self.network.create_snapshot()),
            "value_scale": self.value_scale,
            "critic": critic and {**critic._asdict(), "network": _network_to_data(critic.network)},
        }


def _network_to_data(network: NetworkSnapshot) -> dict[str, Any]:
    architecture = network.architecture
    has_module = architecture.module is not None
    return {**vars(architecture), "module": has_module, "weights": network.weights}


def _network_from_data(data: dict[str, Any], module: ModuleFactory | None) -> NetworkSnapshot:
    if data["module"] and module is None:
        raise UserError(
            "This run was trained with algo.network, and loading imports no code. Name the "
            "network: rl_deep.load(run, network=MyNetwork), network=module:name for export, or "
            "algo.network=module:name for train."
        )
    images = tuple(map(ImageLayout._make, data["images"]))
    fields = {**data, "module": module if data["module"] else None, "images": images}
    weights = {name: np.asarray(values) for name, values in fields.pop("weights").items()}
    return NetworkSnapshot(Architecture(**fields), weights)


def policy_from_data(data: dict[str, Any], module: ModuleFactory | None = None) -> Policy:
    """The inverse of `to_data`. Its arrays may have become tensors."""
    observations = Observations.from_data(data["observations"])
    actions = Actions.from_data(data["actions"])
    if "q" in data:
        grid = Grid(**{name: np.asarray(values) for name, values in data["grid"].items()})
        return TablePolicy(observations, actions, grid, np.asarray(data["q"]))
    if critic := data["critic"]:
        critic = CriticSnapshot(
            **critic | {"network": _network_from_data(critic["network"], module)}
        )
    head = ActionHead.from_data(data["head"], actions)
    network = _network_from_data(data["network"], module)
    policy = NetworkPolicy(observations, head, network, critic, data["value_scale"])
    return policy.with_deterministic(data["deterministic"])
