"""The settings of a Gymnasium task."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, override

from pydantic import Field, StrictInt, field_validator

from rl_deep.errors import UserError
from rl_deep.settings import Count, Natural, Positive, Settings

type WrapperType = str | Callable[..., Any]


def split_wrapper_entry(entry: Any) -> tuple[WrapperType, dict[str, Any]]:
    """Return the wrapper and the keywords of an entry of `env.wrappers`."""
    keywords = dict(entry) if isinstance(entry, Mapping) else {"type": entry}
    wrapper = keywords.pop("type", None)
    if not (callable(wrapper) or (isinstance(wrapper, str) and ":" in wrapper)):
        raise UserError(
            f"The entry {entry!r} of env.wrappers is not valid. It should be module:Name, or "
            "with keywords {type: module:Name, KEYWORD: VALUE}."
        )
    return wrapper, keywords


class GymConfig(Settings):
    id: str | None
    kwargs: dict[str, Any]
    max_steps: Count | None
    atari: bool
    wrappers: list[Any]
    observation_keys: Annotated[list[str | StrictInt], Field(min_length=1)] | None
    action_mask: bool
    max_instances: Count | None
    num_workers: Annotated[Natural, Field(le=1024)]
    worker_timeout: Positive | None

    @field_validator("wrappers")
    @classmethod
    def _check_entries(cls, entries: list[Any]) -> list[Any]:
        for entry in entries:
            split_wrapper_entry(entry)
        return entries

    @override
    def get_inactive_settings(self) -> dict[str, str]:
        inactive = {"kwargs.max_episode_steps": "with env.max_steps"} if self.max_steps else {}
        return inactive | ({} if self.num_workers else {"worker_timeout": "with env.num_workers=0"})
