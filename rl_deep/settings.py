"""The base of every typed group of settings. Defaults are stated in `conf/`, never here."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

_PACKAGE = Path(__file__).resolve().parent
# Inside the package in a wheel, beside it in a checkout.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

Count = Annotated[int, Field(ge=1, lt=2**62)]
Natural = Annotated[int, Field(ge=0, lt=2**62)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Text = Annotated[str, Field(coerce_numbers_to_str=True, min_length=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(gt=0, le=1)]


class Settings(BaseModel):
    """Frozen and validated once, so that a hot loop reads plain attributes."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def get_inactive_settings(self) -> dict[str, str]:
        """Map each field that has no effect, given the other fields' values, to the reason.

        The reason completes "KEY has no effect …", as in "unless algo.objective=clip".
        """
        return {}


def flatten_mapping(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the leaves of nested mappings, under dotted keys."""
    for key, value in data.items():
        if isinstance(value, Mapping) and value:
            yield from flatten_mapping(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def get_nested_value(data: Mapping[str, Any], key: str) -> Any:
    """Return the value at the dotted `key`, or None if there is none."""
    node: Any = data
    for name in key.split("."):
        node = node.get(name) if isinstance(node, Mapping) else None
    return node


def assign_values(data: dict[str, Any], values: Mapping[str, object]) -> None:
    """Set each dotted key as a Hydra override does. Validation reports one that does not exist."""
    for key, value in values.items():
        _assign_value(data, key.split("."), value)


def _assign_value(node: Any, path: list[str], value: object) -> Any:
    if not path:
        return node if isinstance(node, dict) and isinstance(value, dict) and not value else value
    name, *rest = path
    if isinstance(node, list) and name.isdigit() and int(name) < len(node):
        return [_assign_value(x, rest, value) if i == int(name) else x for i, x in enumerate(node)]
    node = node if isinstance(node, dict) else {}
    node[name] = _assign_value(node.get(name), rest, value)
    return node


def is_under(key: str, *parents: str) -> bool:
    """Return whether the dotted `key` is one of `parents`, or is nested in one."""
    return any(f"{key}.".startswith(f"{parent}.") for parent in parents)
