"""A simulator as plain functions over a named state, which every engine compiles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from numba.core.errors import NumbaError
from pydantic import TypeAdapter, field_validator

from rl_deep.engine.base import CompiledEngine
from rl_deep.engine.ops import copy_value
from rl_deep.engine.random import RandomStream, Seed, create_streams
from rl_deep.engine.records import (
    create_reader,
    create_tuple_reader,
    create_tuple_writer,
    create_writer,
)
from rl_deep.engine.tracing import summarize_compile_error
from rl_deep.engine.types import Array, Index, Value
from rl_deep.envs.actions import Actions
from rl_deep.envs.builtin import BuiltInTask, Dynamics, Params
from rl_deep.envs.observations import Observations
from rl_deep.errors import UserError, suggest_choice
from rl_deep.imports import load_user_object
from rl_deep.settings import Count, Settings, Text


@dataclass(frozen=True, kw_only=True)
class Simulator:
    """The three functions describe one environment, with the operations of `engine.ops`.

    A state is a named tuple of numbers. An action is an index for `Discrete`, and a tuple of
    numbers for `Box`. `params` is a named tuple of numbers and NumPy arrays.
    """

    reset: Callable[[Any, RandomStream], Any]  # (params, rng) → state
    step: Callable[..., tuple[Any, Value, bool]]  # (state, action, params, rng) → state, reward, …
    observe: Callable[[Any, Any], tuple[Value, ...]]  # (state, params) → one number for each entry
    observation_space: Box | Discrete
    action_space: Box | Discrete
    max_steps: int
    params: Params = ()
    observation_names: Sequence[str] = ()
    action_names: Sequence[str] = ()


def _read_index(actions: Array, i: Index) -> Any:
    return copy_value(actions[i])


def create_dynamics(simulator: Simulator, state_type: Any, observation_size: int) -> Dynamics:
    reset_state, step_state, observe_state = simulator.reset, simulator.step, simulator.observe
    read_state = create_reader(state_type)
    write_state = create_writer(state_type)
    write_obs = create_tuple_writer(observation_size)
    action_shape = simulator.action_space.shape
    read_action = create_tuple_reader(action_shape[0]) if action_shape else _read_index

    def reset(i: Index, state: Array, rng: RandomStream, params: Params) -> None:
        write_state(state, i, reset_state(params, rng))

    def step(
        i: Index, state: Array, action: Array, rng: RandomStream, params: Params
    ) -> tuple[Value, bool]:
        next_state, reward, terminated = step_state(
            read_state(state, i), read_action(action, i), params, rng
        )
        write_state(state, i, next_state)
        return reward, terminated

    def observe(i: Index, state: Array, obs: Array, params: Params) -> None:
        write_obs(obs, i, observe_state(read_state(state, i), params))

    return Dynamics(reset, step, observe)


class SimulatorTask(BuiltInTask):
    def __init__(self, simulator: Simulator) -> None:
        _check_spaces(simulator)
        self.observations = Observations(simulator.observation_space, simulator.observation_names)
        self.actions = Actions(simulator.action_space, names=simulator.action_names)
        self.params, self.max_steps = simulator.params, simulator.max_steps
        state_type = self._check_functions(simulator)
        self.state_size = len(state_type._fields)
        self.dynamics = create_dynamics(simulator, state_type, self.observations.size)

    def _check_functions(self, simulator: Simulator) -> Any:
        """Call each function in Python, where a mistake has a traceback. Return the state type."""
        if not (isinstance(simulator.max_steps, int) and simulator.max_steps >= 1):
            raise UserError(f"max_steps={simulator.max_steps!r} must be an integer of at least 1.")
        first, second = (self._call_functions(simulator) for _ in range(2))
        if repr(first) != repr(second):
            raise UserError(
                "The simulator gave two results for one seed. Sample only from its `rng`, as in "
                "sample_normal(rng): other generators are neither seeded nor compiled correctly."
            )
        state, _, obs = first
        self.observations.encode(np.reshape(obs, simulator.observation_space.shape or ()))
        return type(state)

    def _call_functions(self, simulator: Simulator) -> tuple[Any, Any, Any]:
        """Return an initial state, the outcome of a step from it, and its observation."""
        rng = RandomStream(create_streams(Seed(0), 1), 0)
        action = tuple(self.actions.scaling.center) if self.actions.size else np.int64(0)
        with np.errstate(over="ignore"):  # the random number generator relies on wrapping
            state = simulator.reset(self.params, rng)
            if not (hasattr(state, "_fields") and _are_numbers(state)):
                raise UserError(f"`reset` must return a NamedTuple of numbers, not {state!r}.")
            state = type(state)(*map(np.float64, state))
            try:
                outcome: Any = simulator.step(state, action, self.params, rng)
                obs: Any = simulator.observe(state, self.params)
            except IndexError as error:
                error.add_note("Every field of a state is a float. Use to_int(field) as an index.")
                raise
        is_triple = type(outcome) is tuple and len(outcome) == 3 and _are_numbers(outcome[1:])
        if not (is_triple and type(outcome[0]) is type(state) and _are_numbers(outcome[0])):
            raise UserError(
                f"`step` must return ({type(state).__name__}, reward, terminated), not {outcome!r}."
            )
        if not (_are_numbers(obs) and len(obs) == self.observations.size):
            raise UserError(
                f"`observe` must return a tuple of {self.observations.size} numbers for "
                f"{self.observations.space}, not {obs!r}."
            )
        return state, outcome, obs


def _are_numbers(values: Any) -> bool:
    return isinstance(values, tuple) and all(
        isinstance(x, int | float | np.number | np.bool_) for x in values
    )


def _check_spaces(simulator: Simulator) -> None:
    for space in (simulator.observation_space, simulator.action_space):
        is_vector = isinstance(space, Box) and len(space.shape) == 1 and space.dtype.kind == "f"
        if not (is_vector or (isinstance(space, Discrete) and space.start == 0)):
            raise UserError(
                f"A simulator's spaces must be Discrete(n) or a one-dimensional Box of floats, "
                f"not {space}. Other spaces need a Gymnasium environment."
            )


class UserSimulatorConfig(Settings):
    id: Text | None
    params: dict[str, Any]
    max_steps: Count | None

    @field_validator("id")
    @classmethod
    def _check_reference(cls, reference: str | None) -> str | None:
        if reference is not None and ":" not in reference:  # the colon is what requires `trust`
            raise ValueError("It should be module:name")
        return reference


class UserSimulator(SimulatorTask):
    """The simulator that `env.id` names, or that `rl_deep.train` received as `env`."""

    Config = UserSimulatorConfig

    def __init__(self, config: UserSimulatorConfig, simulator: object = None) -> None:
        if simulator is None and config.id is not None:
            simulator = load_user_object(config.id, "env.id")
        if not isinstance(simulator, Simulator):
            raise UserError(f"env.id must name a Simulator, as module:name. It is {simulator!r}.")
        params = simulator.params
        for name, value in config.params.items():
            converted = _convert_param(params, name, value)
            params = params._replace(**{name: converted})
        max_steps = config.max_steps or simulator.max_steps
        super().__init__(replace(simulator, params=params, max_steps=max_steps))
        self._check_compilation()

    def _check_compilation(self) -> None:
        try:
            engine = CompiledEngine()
            self.create_envs(engine, 1, Seed(0)).step(self.allocate_transitions(engine, 1))
        except NumbaError as error:
            raise UserError(
                f"The simulator cannot be compiled. {summarize_compile_error(error)} Use numbers, "
                "rl_deep.engine.ops and the state's constructor, and create no array."
            ) from None


def _convert_param(params: Params, name: str, value: Any) -> Any:
    if name not in (names := getattr(params, "_fields", ())):
        raise UserError(
            f"Unknown setting 'env.params.{name}'. {suggest_choice(name, names)}".strip()
        )
    default = getattr(params, name)
    try:
        if isinstance(default, np.ndarray):
            return np.array(value, default.dtype)
        is_float = type(params).__annotations__.get(name) is float
        return TypeAdapter(float if is_float else type(default)).validate_python(value)
    except (TypeError, ValueError):
        raise UserError(f"env.params.{name}={value} is not like its default, {default}.") from None
