"""Walk a grid to the goal without falling into a pit."""

from typing import Annotated, Any, Literal, NamedTuple, override

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray
from pydantic import Field, field_validator
from scipy.ndimage import distance_transform_cdt

from rl_deep.engine.memory import require_memory
from rl_deep.envs.actions import Actions
from rl_deep.envs.finite import FiniteTask, Tables
from rl_deep.envs.observations import Observations
from rl_deep.envs.spaces import Space
from rl_deep.errors import UserError
from rl_deep.planning.mdp import check_model_size
from rl_deep.settings import Count, Fraction, Natural, Settings
from rl_deep.tasks.gridmap import (
    Cells,
    compute_path_length,
    generate_map,
    parse_rows,
    read_map,
    sample_patrols,
)

MOVES = [(-1, 0), (1, 0), (0, -1), (0, 1)]  # up, down, left, right
ARROWS = "↑↓←→"
OUTCOMES = [(0, 2, 3), (1, 2, 3), (2, 0, 1), (3, 0, 1)]  # each move, then those at right angles
IMAGE_SIZE = 84
GRAY_LEVELS = {"S": 0, "F": 0, "H": 60, "#": 120, "G": 170}
GRAY_LEVELS |= {"next_obstacle": 25, "obstacle": 90, "agent": 255}
MIN_HORIZON, MIN_PIT_PENALTY = 20, 10.0  # the defaults on small maps: γ = 0.95, and −10
TwoOrMore = Annotated[int, Field(ge=2)]


class GridWorldConfig(Settings):
    map: tuple[str, ...]
    size: TwoOrMore | None
    map_seed: Natural
    pit_share: Fraction
    slip: Fraction
    obstacles: Natural
    patrol_length: TwoOrMore
    observation: Literal["index", "coordinates", "picture"]
    goal_reward: float
    pit_reward: float | None
    step_reward: float
    max_steps: Count | None

    @field_validator("map", mode="before")
    @classmethod
    def _read_map(cls, value: object) -> list[str]:
        if isinstance(value, list | tuple):
            return parse_rows([str(row) for row in value], "env.map")
        return read_map(str(value))

    @override
    def get_inactive_settings(self) -> dict[str, str]:
        inactive = {}
        if self.size:
            inactive["map"] = "with env.size, which generates the map"
        else:
            inactive["pit_share"] = "unless env.size generates the map"
        if not self.obstacles:
            inactive["patrol_length"] = "with env.obstacles=0"
            if not (self.size and self.pit_share):
                inactive["map_seed"] = "without generated pits or env.obstacles"
        return inactive


class _Moves(NamedTuple):
    """By state and move, without slips."""

    next_state: NDArray[np.int32]
    reward: NDArray[np.float64]
    terminated: NDArray[np.bool_]


class GridWorld(FiniteTask):
    """A state is `phase·cell_count + cell`, where the phase is that of the obstacles, if any."""

    Config = GridWorldConfig
    presentation = "rl_deep.tasks.gridworld_presentation:GridWorldPresentation"

    def __init__(self, config: GridWorldConfig) -> None:
        outcome_count = 3 if config.slip else 1
        outcomes = np.array(OUTCOMES)[:, :outcome_count]
        phase_count = 2 * config.patrol_length - 2 if config.obstacles else 1
        cell_count = config.size**2 if config.size else len(config.map) * len(config.map[0])
        check_model_size(phase_count * cell_count, len(MOVES), outcome_count, "Use a smaller map.")

        rng = np.random.default_rng(config.map_seed)
        if config.size:
            self.cells = generate_map(config.size, config.pit_share, rng)
        else:
            self.cells = np.array([list(row) for row in config.map])
        self.patrols = sample_patrols(self.cells, config.obstacles, config.patrol_length, rng)

        # With fixed defaults, a long path would be worth no more than wandering or than a pit.
        path_length = 2 * (config.size - 1) if config.size else compute_path_length(self.cells)
        self.default_gamma = 1 - 1 / max(path_length, MIN_HORIZON)
        pit_reward = config.pit_reward
        if pit_reward is None:
            pit_reward = min(config.step_reward * path_length, -MIN_PIT_PENALTY)

        moves = self._compute_moves(config, pit_reward)
        probabilities = 1 - config.slip, config.slip / 2, config.slip / 2
        space, observations = self._create_observations(config.observation)
        tables = Tables(
            next_state=moves.next_state.take(outcomes, axis=1),
            reward=moves.reward.take(outcomes, axis=1),
            terminated=moves.terminated.take(outcomes, axis=1),
            probabilities=np.array(probabilities[:outcome_count]),
            initial_states=np.flatnonzero(self.cells == "S"),
            observations=observations,
        )
        # 60 steps on the 4×4 map. Among walls, a path may have to visit every cell.
        time_limit = max(15 * sum(self.cells.shape) // 2, cell_count if "#" in self.cells else 0)
        super().__init__(tables, config.max_steps or time_limit)
        self.observations, self.actions = Observations(space), Actions(Discrete(len(MOVES)))

    def _compute_moves(self, config: GridWorldConfig, pit_reward: float) -> _Moves:
        letters, (height, width) = self.cells.ravel(), self.cells.shape
        source = np.arange(letters.size, dtype=np.int32)[:, None]
        row_offset, column_offset = np.array(MOVES, np.int32).T
        target = (source // width + row_offset).clip(0, height - 1) * width
        target += (source % width + column_offset).clip(0, width - 1)
        target = np.where((letters == "#")[target], source, target)

        phase_count = self.patrols.shape[1]
        next_state = np.empty((phase_count, *target.shape), np.int32)
        is_failure = np.empty(next_state.shape, bool)
        for phase in range(phase_count):
            next_phase = (phase + 1) % phase_count
            next_state[phase] = next_phase * letters.size + target
            obstacles, next_obstacles = self.patrols[:, phase], self.patrols[:, next_phase]
            swaps_with_obstacle = np.isin(
                source * np.int64(letters.size) + target, next_obstacles * letters.size + obstacles
            )
            meets_obstacle = np.isin(target, next_obstacles) | swaps_with_obstacle
            is_failure[phase] = (letters == "H")[target] | meets_obstacle
        is_success = (letters == "G")[target] & ~is_failure
        reward = np.select(
            [is_success, is_failure], [config.goal_reward, pit_reward], config.step_reward
        )
        terminated = is_success | is_failure
        # No episode acts from a goal, a pit or a wall. Such states are terminal, with the value 0.
        is_terminal = ~np.isin(letters, ["S", "F"])
        reward[:, is_terminal], terminated[:, is_terminal] = 0, True
        shape = -1, len(MOVES)
        return _Moves(next_state.reshape(shape), reward.reshape(shape), terminated.reshape(shape))

    def _create_observations(self, kind: str) -> tuple[Space, NDArray[np.number]]:
        """Return the observation space, and each state's encoded observation."""
        shape = self.patrols.shape[1], *self.cells.shape
        if kind == "index":
            state_count = int(np.prod(shape))
            return Discrete(state_count), np.arange(state_count, dtype=np.float32)[:, None]
        if kind == "picture":
            return Box(0, 255, (IMAGE_SIZE, IMAGE_SIZE, 1), np.uint8), self._render_states()
        self.grid_shape = shape if len(self.patrols) else shape[1:]
        points = np.indices(self.grid_shape, np.float32).reshape(len(self.grid_shape), -1).T
        return Box(points[0], np.maximum(points[-1], 1)), points

    def _render_states(self) -> NDArray[np.uint8]:
        """Return a flat grayscale image of each state, which also marks obstacles' next cells."""
        cell_count, phase_count = self.cells.size, self.patrols.shape[1]
        if max(self.cells.shape) > IMAGE_SIZE:
            raise UserError(
                f"env.observation=picture needs a map of at most {IMAGE_SIZE} cells per side, "
                f"not {max(self.cells.shape)}."
            )
        byte_count = 2 * phase_count * cell_count * IMAGE_SIZE**2
        require_memory(byte_count, "An image of each state", "Use a smaller map.")
        background = np.array([GRAY_LEVELS[letter] for letter in self.cells.flat], np.uint8)
        levels = np.tile(background, (phase_count, cell_count, 1))
        for phase, by_agent_cell in enumerate(levels):
            next_obstacles = self.patrols[:, (phase + 1) % phase_count]
            by_agent_cell[:, next_obstacles] = GRAY_LEVELS["next_obstacle"]
            by_agent_cell[:, self.patrols[:, phase]] = GRAY_LEVELS["obstacle"]
            np.fill_diagonal(by_agent_cell, GRAY_LEVELS["agent"])
        rows, columns = (np.arange(IMAGE_SIZE) * side // IMAGE_SIZE for side in self.cells.shape)
        cell_of_pixel = (rows[:, None] * self.cells.shape[1] + columns).ravel()
        return levels.reshape(-1, cell_count)[:, cell_of_pixel]

    @override
    def compute_potentials(self) -> NDArray[np.float64]:
        """Return minus the Manhattan distance to the nearest goal."""
        distance = distance_transform_cdt(self.cells != "G", "taxicab")
        return -np.tile(distance.ravel(), self.patrols.shape[1]).astype(float)

    @override
    def get_map(self) -> tuple[Cells, str]:
        """O marks each obstacle's first cell."""
        cells = self.cells.copy()
        cells.flat[self.patrols[:, 0]] = "O"
        return cells, ARROWS

    @override
    def get_results(self, termination_counts: NDArray[np.int64]) -> dict[str, Any]:
        is_goal = np.tile(self.cells.ravel() == "G", self.patrols.shape[1])
        if len(termination_counts) != len(is_goal):  # the learner's table is not by state
            return {}
        return {"goal_reaches": int(termination_counts[is_goal].sum())}
