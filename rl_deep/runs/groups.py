"""The `algo` and `env` groups: the class that each one names, and that class's settings."""

from collections.abc import Iterator
from pkgutil import resolve_name
from typing import Any, NamedTuple, TypeGuard

from rl_deep.envs.transforms import TransformConfig
from rl_deep.errors import UserError, suggest_choice
from rl_deep.imports import load_user_object
from rl_deep.runs.fingerprint import get_reference
from rl_deep.runs.overrides import compose_config, resolve_interpolations, to_data
from rl_deep.runs.schema import BUILT_IN_TYPES, Data
from rl_deep.runs.validation import validate_settings
from rl_deep.settings import Settings, assign_values, get_nested_value

_METADATA_KEYS = ("algo.name", "algo.type", "env.name", "env.type", "env.factory")
_TRANSFORM_KEYS = tuple(f"env.{name}" for name in TransformConfig.model_fields)  # of every task


class Group(NamedTuple):
    type: Any  # a subclass of `Agent` or of `Task`
    settings: Settings
    notes: list[str]  # one for each setting that was missing and took a default


def load_group_type(data: Data, group: str) -> Any:
    """Return the class that `group`.type names. A built-in one gets its stable name in `data`."""
    key, built_in_types = f"{group}.type", BUILT_IN_TYPES[group]
    if (name := get_nested_value(data, key)) is None:
        raise UserError(f"The setting '{key}' is missing.")
    if (reference := built_in_types.get(str(name), str(name))).isidentifier():
        raise UserError(
            f"{key}={name} is not valid. It should be module:Class, or one of "
            f"{', '.join(built_in_types)}. {suggest_choice(reference, built_in_types)}".rstrip()
        )
    group_type = load_user_object(reference, key)
    if not hasattr(group_type, "Config"):
        raise UserError(f"{key}={name} has no Config class.")
    stable_names = {reference: name for name, reference in built_in_types.items()}
    data[group]["type"] = stable_names.get(get_reference(group_type), name)
    data[group].setdefault("name", data[group]["type"])
    return group_type


def validate_group(data: Data, group: str, *, is_stored: bool = False) -> Group:
    """Validate `data[group]` as the `Config` of its type, after adding any missing defaults."""
    group_type, notes = load_group_type(data, group), []
    # Migrations complete a stored built-in type, with the values that reproduce its behavior.
    if not (is_stored and data[group]["type"] in BUILT_IN_TYPES[group]):
        notes = _add_missing_defaults(data, group, group_type.Config)
    shared_keys = _METADATA_KEYS + _TRANSFORM_KEYS
    values = {k: v for k, v in data[group].items() if f"{group}.{k}" not in shared_keys}
    return Group(group_type, validate_settings(group_type.Config, values, f"{group}.", data), notes)


def validate_transforms(data: Data) -> TransformConfig:
    values = {k: v for k, v in data["env"].items() if f"env.{k}" in _TRANSFORM_KEYS}
    return validate_settings(TransformConfig, values, "env.", data)


def _add_missing_defaults(data: Data, group: str, model: type[Settings]) -> list[str]:
    """Complete a user's own file, which may predate a field that `model` inherits from ours."""
    if not (missing_keys := list(_find_missing_keys(model, data[group], f"{group}."))):
        return []
    shared_fields = {
        name: _find_shared_fields(model, resolve_name(reference).Config)
        for name, reference in BUILT_IN_TYPES[group].items()
    }
    nearest = max(shared_fields, key=lambda name: len(shared_fields[name]))
    defaults = to_data(compose_config([f"{group}={nearest}", "~preset"]), resolve=False)
    values = {
        key: get_nested_value(defaults, key)
        for key in missing_keys
        if key.split(".")[1] in shared_fields[nearest]
    }
    assign_values(data, values := resolve_interpolations(values, data))
    return [
        f"{key} is not in your config, so it has the default of {nearest}: "
        f"{'null' if value is None else value}."
        for key, value in values.items()
    ]


def _find_missing_keys(model: type[Settings], values: Data, prefix: str) -> Iterator[str]:
    for name, field in model.model_fields.items():
        if name not in values:
            if field.is_required():
                yield prefix + name
        elif isinstance(values[name], dict) and _is_settings_class(field.annotation):
            yield from _find_missing_keys(field.annotation, values[name], f"{prefix}{name}.")


def _find_shared_fields(first: type[Settings], second: type[Settings]) -> set[str]:
    """Return the fields that both classes inherit from a common base."""
    bases = filter(_is_settings_class, set(first.__mro__) & set(second.__mro__))
    return {name for base in bases for name in base.model_fields}


def _is_settings_class(annotation: object) -> TypeGuard[type[Settings]]:
    return isinstance(annotation, type) and issubclass(annotation, Settings)
