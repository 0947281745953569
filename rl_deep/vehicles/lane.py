"""Steer, brake and accelerate along a curved road with slower traffic, observed by lidar."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from copy import copy
from itertools import islice
from typing import Annotated, Any, override

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray
from pydantic import Field

from rl_deep.engine.jit import bind_kernel
from rl_deep.engine.random import Seed
from rl_deep.engine.types import Array
from rl_deep.envs.actions import Actions
from rl_deep.envs.base import Actor, Envs, Transitions
from rl_deep.envs.builtin import BuiltInEnvs, BuiltInTask
from rl_deep.envs.observations import Observations
from rl_deep.envs.rollout import generate_rollout
from rl_deep.settings import Count, NonNegative, Positive, Settings
from rl_deep.vehicles import road
from rl_deep.vehicles.lane_comfort import ComfortMeter
from rl_deep.vehicles.lane_rendering import draw_frame

type Driver = Callable[[Envs], NDArray[np.float32]]


class LaneConfig(Settings):
    lanes: Annotated[Count, Field(le=8)]
    min_radius: Annotated[float, Field(ge=30)]
    grip: Positive
    top_speed: Annotated[Positive, Field(le=45)]  # above that, one step could pass through a car
    traffic_speed: tuple[NonNegative, NonNegative]
    penalty: NonNegative
    chatter_price: NonNegative
    both_pedals_price: NonNegative
    max_steps: Count


def _get_state(envs: Envs) -> Array:
    assert isinstance(envs.unwrapped, BuiltInEnvs)
    return envs.unwrapped.state


class Lane(BuiltInTask):
    Config = LaneConfig
    presentation = "rl_deep.vehicles.lane_presentation:LanePresentation"
    dynamics = road.DYNAMICS
    params: road.RoadParams
    allows_sampling = False
    can_render = True
    frame_duration_ms = 1000 * road.DT / 2  # twice real time

    def __init__(self, config: LaneConfig) -> None:
        self.config, self.max_steps = config, config.max_steps
        self.state_size = road.get_distance_column(config.lanes * road.CARS_PER_LANE)
        min_traffic_speed, max_traffic_speed = config.traffic_speed
        self.params = road.RoadParams(
            lane_count=config.lanes,
            max_curvature=1 / config.min_radius,
            grip=config.grip,
            top_speed=config.top_speed,
            min_traffic_speed=min_traffic_speed,
            max_traffic_speed=max_traffic_speed,
            penalty=config.penalty,
            chatter_price=config.chatter_price,
            both_pedals_price=config.both_pedals_price,
            ray_cos=np.cos(np.radians(road.RAY_ANGLES)),
            ray_sin=np.sin(np.radians(road.RAY_ANGLES)),
        )
        names = [
            "speed, m/s",
            "offset to the left of the road's centre, m",
            "heading to the left of the road's, radians",
            "offset to the left of the nearest lane's centre, m",
            *(f"curvature {distance:g} m ahead, 1/m" for distance in road.CURVATURE_DISTANCES),
            *(f"range at {angle}° to the left, m" for angle in road.RAY_ANGLES),
            *(f"closing speed at {angle}° to the left, m/s" for angle in road.RAY_ANGLES),
        ]
        self.observations = Observations(Box(-np.inf, np.inf, (len(names),)), names)
        space = Box(np.array([-1, 0, 0], np.float32), np.ones(3, np.float32))
        controls = "steering, −1 right to 1 left", "throttle", "brake"
        self.actions = Actions(space, names=[f"{name}, for {road.DT} s" for name in controls])

    def compute_baseline_actions(self, envs: Envs) -> NDArray[np.float32]:
        actions = np.empty((len(envs.obs), self.actions.size), np.float32)
        bind_kernel(road.compute_baseline_actions, self.params)(_get_state(envs), actions)
        return actions

    def _generate_steps(
        self, driver: Driver, road_count: int, seed: Seed
    ) -> Generator[Transitions]:
        """Yield the `max_steps` steps that cover the first episode on each road."""
        created: list[Any] = []
        rollout = generate_rollout(
            self, lambda _: driver(created[0]), road_count, seed, prepare=created.append
        )
        with closing(rollout):
            yield from (transitions for transitions, _ in islice(rollout, self.max_steps))

    def score_driver(self, driver: Driver, road_count: int, seed: Seed) -> dict[str, float]:
        """Drive one episode on each road. A seed gives the same roads to every driver."""
        unpriced = copy(self)  # its reward is the distance
        unpriced.params = self.params._replace(chatter_price=0.0, both_pedals_price=0.0)
        is_safe, distance = np.ones(road_count, bool), np.zeros(road_count)
        meter, newest = ComfortMeter(self.params.grip), slice(-self.base_observations.size, None)
        for transitions in unpriced._generate_steps(driver, road_count, seed):
            is_safe &= ~np.asarray(transitions.terminated)
            distance += is_safe * np.asarray(transitions.reward)
            obs, next_obs = transitions.obs[:, newest], transitions.next_obs[:, newest]
            meter.record(transitions._replace(obs=obs, next_obs=next_obs), is_safe)
        return {
            "incident_rate": float(1 - is_safe.mean()),
            "distance_m": float(distance.mean()),
            **meter.compute_scores(),
        }

    @override
    def compute_task_scores(self, act: Actor, episodes: int, seed: list[int]) -> dict[str, Any]:
        baseline = self.score_driver(self.compute_baseline_actions, episodes, Seed(seed))
        scores = self.score_driver(lambda envs: act(np.asarray(envs.obs)), episodes, Seed(seed))
        return scores | {f"baseline_{name}": value for name, value in baseline.items()}

    @override
    def render_frames(self, act: Actor, seed: int) -> Iterator[NDArray[np.uint8]]:
        frames = []

        def draw_and_act(envs: Envs) -> NDArray[np.float32]:
            frames.append(draw_frame(_get_state(envs)[0], envs.unwrapped.obs[0], self.params))
            return act(np.asarray(envs.obs))

        for transitions in self._generate_steps(draw_and_act, 1, Seed(seed)):
            yield frames.pop()
            if transitions.terminated[0]:
                return
