"""The settings that name a module, which a stored run may import only with `trust=true`."""

import re
from collections.abc import Mapping

from rl_deep.imports import allow_module, import_user_module
from rl_deep.runs.schema import BUILT_IN_TYPES, Data
from rl_deep.settings import flatten_mapping, get_nested_value, is_under

_IMPORT_KEYS = ("algo.type", "env.type", "algo.network", "shaping.potential", "callback")
_MODULE_REFERENCE = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w./-]*")


def find_code_references(data: Data) -> dict[str, object]:
    """Return the settings that may name a module. An environment may import its keywords too."""
    references = {
        key: value for key in _IMPORT_KEYS if (value := get_nested_value(data, key)) is not None
    }
    for group, built_in_types in BUILT_IN_TYPES.items():
        if str(references.get(f"{group}.type")) in built_in_types:
            del references[f"{group}.type"]
    if ":" in str(env_id := get_nested_value(data, "env.id")):
        references["env.id"] = env_id
    if wrappers := get_nested_value(data, "env.wrappers"):  # a list, which the task imports
        references["env.wrappers"] = wrappers
    keywords = flatten_mapping({"env.kwargs": get_nested_value(data, "env.kwargs")})
    return references | {
        key: names[0] for key, value in keywords if (names := _find_module_names(value))
    }


def _find_module_names(value: object) -> list[str]:
    if isinstance(value, Mapping | list | tuple):
        items = value.values() if isinstance(value, Mapping) else value
        return [name for item in items for name in _find_module_names(item)]
    return [value] if isinstance(value, str) and _MODULE_REFERENCE.fullmatch(value) else []


def import_code_references(data: Data) -> None:
    """Import the modules that `data` names. One in `env.kwargs` only becomes importable."""
    for key, reference in find_code_references(data).items():
        if is_under(key, "env.kwargs"):
            allow_module(str(reference))
        elif isinstance(reference, str) and not key.endswith(".type"):  # see `load_group_type`
            import_user_module(reference, key)
