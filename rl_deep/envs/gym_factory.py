"""Constructing a Gymnasium environment, with the wrappers that its settings ask for.

Worker processes import this module, so it imports neither torch nor Numba.
"""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from weakref import WeakValueDictionary

import gymnasium as gym
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import AtariPreprocessing, TimeLimit

from rl_deep.envs.gym_config import GymConfig, split_wrapper_entry
from rl_deep.envs.gym_text import remove_constant_text
from rl_deep.envs.gym_wrappers import (
    Env,
    bypass_normalizers,
    copy_mask_to_info,
    copy_stacked_frames,
    remove_time_limits,
    select_observation,
)
from rl_deep.envs.suites import register_suite
from rl_deep.errors import UserError, suggest_choice
from rl_deep.imports import import_user_module, load_user_object

type AnyEnv = Env | VectorEnv[Any, Any, Any]
type EnvFactory = Callable[..., AnyEnv] | VectorEnv[Any, Any, Any]  # the latter is used as it is
ATARI_STEPS = 27_000  # half an hour of play, the customary limit
_ENV_LIBRARIES = {"gymnasium", "ale_py", "minatar", "minigrid", "rl_deep"}
_LIBRARIES = {*_ENV_LIBRARIES, "mujoco", "numpy", *sys.stdlib_module_names}


def _find_factory(env_id: str) -> Any:
    """Return what `module:name` names, unless `name` is a registered id."""
    module, colon, name = env_id.partition(":")
    if not colon:
        return None
    import_user_module(env_id, "env.id")
    is_registered = any(name in (spec.id, spec.name) for spec in gym.registry.values())
    return None if is_registered else getattr(sys.modules[module], name, None)


class EnvBuilder:
    """Its constructor imports every module that the settings name."""

    def __init__(self, config: GymConfig, factory: EnvFactory | None) -> None:
        if factory is None and config.id is None:
            raise UserError("env=gym needs env.id, as in env.id=my_module:MyEnv-v0.")
        if config.atari and factory is None:
            require_atari()
        if factory is None:
            register_suite(str(config.id))
        self.config, self.factory = config, factory
        self._factory: Any = _find_factory(str(config.id)) if factory is None else factory
        self.has_one_instance = isinstance(self._factory, VectorEnv)  # which its creator closes
        if self.has_one_instance and config.kwargs:
            raise UserError("env.kwargs has no effect on an instance of VectorEnv.")
        self._wrappers: list[tuple[Any, dict[str, Any]]] = [
            (load_user_object(x, "env.wrappers") if isinstance(x, str) else x, keywords)
            for x, keywords in map(split_wrapper_entry, config.wrappers)
        ]
        self._instances: WeakValueDictionary[int, AnyEnv] = WeakValueDictionary()

    def is_library_task(self, env: Env) -> bool:
        """Return whether `env` is exactly as one of the known libraries registered it."""
        entry_point = getattr(env.unwrapped.spec, "entry_point", None)
        is_known = str(entry_point).partition(".")[0] in _ENV_LIBRARIES
        return is_known and self._factory is None and not self._wrappers

    def create(self, **extra_kwargs: Any) -> AnyEnv:
        if isinstance(self._factory, VectorEnv):
            return self._apply_user_wrappers(self._factory)
        env = self._construct({**self.config.kwargs, **extra_kwargs})
        if id(env.unwrapped) in self._instances:
            raise UserError("The factory must create a new environment each time it is called.")
        self._instances[id(env.unwrapped)] = env.unwrapped
        try:
            return self._apply_user_wrappers(env) if isinstance(env, VectorEnv) else self._wrap(env)
        except BaseException:
            env.close()
            raise

    def _wrap(self, env: Env) -> Env:
        config = self.config
        if config.atari:
            env = TimeLimit(AtariPreprocessing(env), ATARI_STEPS)
        if self._wrappers and config.action_mask:
            env = copy_mask_to_info(env)
        env = self._apply_user_wrappers(env)
        if config.max_steps:  # the task applies this one
            env = remove_time_limits(env)
        copy_stacked_frames(env)
        env = bypass_normalizers(env)
        env = select_observation(env, config.observation_keys, config.action_mask)
        return remove_constant_text(env)

    def _apply_user_wrappers[E: AnyEnv](self, env: E) -> E:
        base = VectorEnv if isinstance(env, VectorEnv) else gym.Env
        for wrapper, keywords in self._wrappers:
            name = getattr(wrapper, "__name__", repr(wrapper))
            try:
                env = wrapper(env, **keywords)
            except Exception as error:
                if _is_from_user_code(error):
                    raise
                signature = f" It takes {inspect.signature(wrapper)}." if callable(wrapper) else ""
                raise UserError(
                    f"Cannot apply {name} of env.wrappers with the keywords {keywords}. "
                    f"{type(error).__name__}: {str(error).rstrip('.')}.{signature}"
                ) from None
            if not isinstance(env, base):
                raise UserError(f"{name} of env.wrappers returned {env!r}, not a {base.__name__}.")
        return env

    def _construct(self, kwargs: dict[str, Any]) -> AnyEnv:
        config = self.config
        try:
            if self._factory is not None:
                env = self._factory(**kwargs)
            elif config.atari:  # the preprocessing skips frames itself
                env = gym.make(str(config.id), disable_env_checker=True, frameskip=1, **kwargs)
            else:
                env = gym.make(str(config.id), disable_env_checker=True, **kwargs)
        except UserError:
            raise
        except Exception as error:
            if _is_from_user_code(error):
                raise  # its traceback locates it
            raise self._explain_failure(error) from error
        if not isinstance(env, gym.Env | VectorEnv):
            raise UserError(f"The factory must return a gymnasium.Env or VectorEnv, not {env!r}.")
        return env

    def _explain_failure(self, error: Exception) -> UserError:
        env_id, reason = self.config.id, f"{type(error).__name__}: {error}"
        if self._factory is not None or env_id is None:
            return UserError(f"Cannot call the environment factory with env.kwargs. {reason}")
        if isinstance(error, gym.error.UnregisteredEnv):
            hint = suggest_choice(env_id.rpartition(":")[2], gym.registry) or (
                f"If a package registers that id, name the package too: env=PACKAGE:{env_id}."
            )
            return UserError(f"Unknown environment '{env_id}'. {hint}")
        if isinstance(error, gym.error.DependencyNotInstalled):
            reason += (
                "\nrl_deep has these as extras: pip install '.[mujoco]' or '.[box2d]'. "
                "Box2D builds from source, so it needs swig and a C++ compiler on PATH."
            )
        return UserError(f"Cannot make the environment '{env_id}'. {reason}")


def _is_from_user_code(error: BaseException) -> bool:
    return not _LIBRARIES.issuperset(_iterate_packages(error))


def _iterate_packages(error: BaseException) -> Iterator[str]:
    """Yield the top-level package of each frame that `error` or its causes passed through."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        yield frame.f_globals.get("__name__", "").partition(".")[0]
    # A missing optional dependency is Gymnasium's to explain, whichever module failed to import.
    if error.__cause__ is not None and not isinstance(error, gym.error.DependencyNotInstalled):
        yield from _iterate_packages(error.__cause__)


def require_atari() -> None:
    """Importing ale_py registers the games."""
    if not find_spec("ale_py") and sys.version_info >= (3, 15):
        raise UserError("Atari needs ale-py, which has no build for Python 3.15: use Python 3.14.")
    if not (find_spec("ale_py") and find_spec("cv2")):
        raise UserError("Atari needs an extra: pip install '.[atari]'")
    import_module("ale_py")
