"""Text in a Dict observation, such as MiniGrid's `mission`, which no learner can read."""

from typing import Any, override

import gymnasium as gym
from gymnasium import spaces

from rl_deep.errors import UserError


class WithoutConstantText(gym.ObservationWrapper[Any, Any, Any]):
    """Removes the entries `keys`, and refuses text that changes: the task may depend on it."""

    def __init__(self, env: gym.Env[Any, Any], space: spaces.Dict, keys: list[str]) -> None:
        super().__init__(env)
        self.observation_space = spaces.Dict(
            [item for item in space.items() if item[0] not in keys]
        )
        self._other_keys = list(self.observation_space.keys())
        self._text_keys, self._first_texts = keys, dict[str, str]()

    @override
    def observation(self, observation: Any) -> Any:
        for key in self._text_keys:
            if (first := self._first_texts.setdefault(key, observation[key])) != observation[key]:
                choice = f"env.observation_keys=[{','.join(self._other_keys)}]"
                raise UserError(
                    f"The observation's text entry '{key}' changed from {first!r} to "
                    f"{observation[key]!r}, and no learner reads text. Encode it with a wrapper in "
                    f"env.wrappers, or ignore it with {choice}"
                )
        return {key: observation[key] for key in self._other_keys}


def remove_constant_text(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    if not isinstance(space := env.observation_space, spaces.Dict):
        return env
    keys = [key for key, part in space.items() if part.dtype is not None and part.dtype.kind == "U"]
    return WithoutConstantText(env, space, keys) if 0 < len(keys) < len(space) else env
