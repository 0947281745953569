"""Any Gymnasium environment as a task."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any, override

import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import RenderCollection
from numpy.typing import NDArray

from rl_deep.engine.base import CompiledEngine, Engine
from rl_deep.engine.random import Seed, derive_seed
from rl_deep.envs.actions import Actions
from rl_deep.envs.base import Actor, Envs, ScalarEnv, Task
from rl_deep.envs.global_random import fork_global_generators
from rl_deep.envs.gym_config import GymConfig
from rl_deep.envs.gym_factory import EnvBuilder, EnvFactory
from rl_deep.envs.gym_hosts import LocalHost, WorkerHost
from rl_deep.envs.gym_inputs import InputFiles
from rl_deep.envs.gym_pool import UNLIMITED, EnvPool, Lease
from rl_deep.envs.gym_probes import detect_mask, generate_random_steps
from rl_deep.envs.gym_steps import GymEnvs, ScalarGymEnv, StepSpec
from rl_deep.envs.gym_vector import VectorAdapter, VectorEnvs
from rl_deep.envs.gym_wrappers import (
    Env,
    UnnormalizedObservation,
    UnnormalizedReward,
    find_wrappers,
    get_time_limit,
)
from rl_deep.envs.observations import Observations
from rl_deep.envs.published import PublishedModel, get_published_map
from rl_deep.envs.spaces import FLOAT32_INTEGERS
from rl_deep.envs.transforms import TransformableTask
from rl_deep.errors import UserError
from rl_deep.planning import MDP

EVALUATION_ENV_COUNT = 10
DEFAULT_FPS = 20
NO_TIME_LIMIT = 2**62


class GymTask(TransformableTask):
    """Its transformed copies share the base spaces and the pool of instances."""

    Config = GymConfig
    resumable_settings = ("max_instances", "num_workers", "worker_timeout")
    on_device = can_save_state = False

    def __init__(self, config: GymConfig, factory: EnvFactory | None = None) -> None:
        self._builder = EnvBuilder(config, factory)
        files = InputFiles(config.kwargs)
        with fork_global_generators(0):
            with closing(self._create_instance()) as env:
                self._read_properties(env, config)
                has_mask = self.observations.mask_size > 0
                files.trigger_writes(generate_random_steps(env, self.actions, has_mask, None))
            if isinstance(self._model.table, dict):
                self._check_table_is_fixed()
        self.inputs, self.input_settings = files.compute_checksum()
        self._pool = self._create_pool(env, config)
        self.notes = self._pool.notes
        if find_wrappers(env, UnnormalizedReward):
            self.notes.append("Learning and scores use the rewards beneath NormalizeReward.")
        if self.normalizes_observations:
            self.notes.append(
                "The network does the work of NormalizeObservation, so the policy takes the "
                "observations beneath that wrapper."
            )

    def _create_instance(self, **extra_kwargs: Any) -> Env:
        builder = self._builder
        if not isinstance(env := builder.create(**extra_kwargs), VectorEnv):
            return env
        return VectorAdapter(env, builder.config, is_owned=not builder.has_one_instance)

    def _read_properties(self, env: Env, config: GymConfig) -> None:
        self.actions = Actions(env.action_space)
        self.observations = Observations(env.observation_space)
        _check_value_counts(self.observations)
        own_limit = get_time_limit(env)
        if isinstance(env, VectorAdapter):
            _check_vector_settings(config, own_limit)
            self.batch_size, self.normalizes_observations = env.size, env.normalizes_observations
        else:
            self.normalizes_observations = bool(find_wrappers(env, UnnormalizedObservation))
        self.max_steps = config.max_steps or own_limit
        self._has_own_limit = own_limit is not None and config.max_steps is None
        self.can_render = "rgb_array" in env.metadata.get("render_modes", ())
        self._map = get_published_map(env)

        uses_mask = config.action_mask and self.actions.count > 0
        # The step also lets UnnormalizedObservation check the wrappers around the normalizer.
        needs_step = uses_mask or self.normalizes_observations
        if has_mask := needs_step and detect_mask(env, self.actions, uses_mask):
            mask_size = self.actions.mask_size
            self.observations = Observations(env.observation_space, mask_size=mask_size)
        self._model = PublishedModel(env, has_mask)
        self.observations.state_masks = self._model.state_masks

    def _check_table_is_fixed(self) -> None:
        with closing(self._create_instance()) as other:
            if self._model.table != getattr(other.unwrapped, "P", None):
                raise UserError(
                    "Each instance of this environment samples its own map, so training and "
                    "evaluation would differ. Give one map, as in +env.kwargs.desc=[SFF,FHF,FFG], "
                    "or use env=gridworld env.size=8."
                )

    def _create_pool(self, env: Env, config: GymConfig) -> EnvPool:
        builder, is_vector = self._builder, self.batch_size is not None
        is_library_task = builder.is_library_task(env)
        default_limit = UNLIMITED if is_library_task or is_vector else None
        return EnvPool(
            WorkerHost(builder) if config.num_workers else LocalHost(self._create_instance),
            self.observations,
            self.actions,
            1 if builder.has_one_instance else config.max_instances or default_limit,
            needs_offset=not is_library_task and bool(self.observations.is_continuous.any()),
            may_use_generators=not (is_library_task or is_vector),
        )

    @property
    @override
    def evaluation_env_count(self) -> int:
        return self.batch_size or min(EVALUATION_ENV_COUNT, self._pool.get_limit())

    @override
    def adopt_spaces(self, observations: Observations, actions: Actions) -> None:
        if self.describe_space_mismatch(observations, actions) is None:
            (self._frame_stack or self.observations).set_encoding(observations.encoding)
            self.actions.scaling, self._pool.needs_offset = actions.scaling, False

    @override
    def create_mdp(self, gamma: float) -> MDP:
        self._model.require_table()
        self._require_single_frame()
        if self._shaping:
            return self._model.create_shaped_mdp(*self._shaping)
        with closing(self._pool.acquire(1, seed=0)) as lease:
            return self._model.create_mdp(lease.envs[0], gamma)

    @override
    def get_state_observations(self) -> NDArray[np.float32]:
        states = np.arange(self.observations.category_counts[0], dtype=np.float32)[:, None]
        masks = self._model.state_masks
        return states if masks is None else np.hstack([states, masks])

    @override
    def get_map(self) -> tuple[NDArray[np.str_], str] | None:
        return self._map

    def _create_step_spec(self) -> StepSpec:
        max_steps = None if self._has_own_limit else self.max_steps
        return StepSpec(self.base_observations, self.actions, max_steps or NO_TIME_LIMIT)

    @override
    def create_base_envs(self, engine: Engine, count: int, seed: Seed) -> Envs:
        assert isinstance(engine, CompiledEngine)  # see `create_acting`
        if self.batch_size is None:
            lease, seeds = _lease_instances(self._pool, count, seed)
            return GymEnvs(self._create_step_spec(), lease, seeds)
        if count > self.batch_size:
            raise UserError(
                f"algo.num_envs={count} exceeds the VectorEnv's num_envs of {self.batch_size}."
            )
        lease, seeds = _lease_instances(self._pool, 1, seed)
        return VectorEnvs(self._create_step_spec(), lease, count, seeds[0])

    @override
    def create_base_scalar_env(self, seed: Seed) -> ScalarEnv:
        lease, seeds = _lease_instances(self._pool, 1, seed)
        env = ScalarGymEnv(self._create_step_spec(), lease, seeds[0])
        return ScalarEnv(
            ScalarGymEnv.reset,
            ScalarGymEnv.step,
            env,
            is_compilable=False,
            arrays={},
            close=lease.close,
            needs_reset=env.needs_reset,
            pop_metrics=env.episodes.pop_info_metrics,
        )

    @override
    def render_frames(self, act: Actor, seed: int) -> Iterator[NDArray[np.uint8]]:
        if not self.can_render:
            return
        host, engine = LocalHost(self._create_rendering_instance), CompiledEngine()
        pool = EnvPool(host, self.base_observations, self.actions, limit=1)
        lease, seeds = _lease_instances(pool, 1, Seed(seed))
        base_envs, (env,) = GymEnvs(self._create_step_spec(), lease, seeds), lease.envs
        self.frame_duration_ms = 1000 / (env.metadata.get("render_fps") or DEFAULT_FPS)
        transitions = self.allocate_transitions(engine, 1)
        with closing(self._apply_transforms(base_envs, engine)) as envs:
            # After the last step, a second frame shows the next episode.
            while (frame := np.asarray(env.render()[0])).ndim:  # type: ignore[index]
                yield frame
                if transitions.terminated[0] or transitions.truncated[0]:
                    return
                transitions.action[:] = act(np.asarray(envs.obs))
                envs.step(transitions)

    def _create_rendering_instance(self) -> Env:
        try:
            env = self._create_instance(render_mode="rgb_array")
        except (TypeError, UserError) as error:
            if "render_mode" not in str(error):
                raise
            env = self._create_instance()  # the factory takes no `render_mode`
        if env.render_mode is None:
            vars(env.unwrapped)["render_mode"] = "rgb_array"
        return RenderCollection(env, reset_clean=False)

    @override
    def close(self) -> None:
        self._pool.close()


def _lease_instances(pool: EnvPool, count: int, seed: Seed) -> tuple[Lease, list[int]]:
    # Unrelated seeds: consecutive ones would make runs with neighboring seeds overlap.
    *env_seeds, global_seed = derive_seed(seed, "").generate_state(count + 1, np.uint32).tolist()
    return pool.acquire(count, global_seed), env_seeds


def _check_value_counts(observations: Observations) -> None:
    if (value_count := max(observations.category_counts)) > FLOAT32_INTEGERS:
        raise UserError(
            f"The observation space {observations.space} has an entry with {value_count:,} "
            f"values, over the limit of {FLOAT32_INTEGERS:,} that float32 distinguishes. "
            "Split that entry with MultiDiscrete."
        )


def _check_vector_settings(config: GymConfig, own_limit: int | None) -> None:
    for name in ("num_workers", "atari"):
        if getattr(config, name):
            raise UserError(f"env.{name} has no effect on a VectorEnv, which is used as it is.")
    if (config.max_steps or 0) > (own_limit or NO_TIME_LIMIT):
        raise UserError(
            f"env.max_steps={config.max_steps} cannot extend the time limit of {own_limit} "
            "inside a VectorEnv."
        )


def create_registered_task(env_id: str, source: Task) -> Task:
    """Return Gymnasium's task `env_id`, with the time limit and the frame stack of `source`."""
    config = GymConfig(
        id=env_id,
        kwargs={},
        max_steps=source.max_steps,
        atari=False,
        wrappers=[],
        observation_keys=None,
        action_mask=False,
        max_instances=None,
        num_workers=0,
        worker_timeout=None,
    )
    return GymTask(config).with_frame_stack(source.observations.stack)
