"""Reading the config.yaml of a stored run, which may be a stranger's."""

from collections.abc import Collection, Mapping
from operator import itemgetter
from pathlib import Path

from rl_deep.errors import UserError
from rl_deep.runs import storage
from rl_deep.runs.code_references import find_code_references
from rl_deep.runs.schema import Data
from rl_deep.settings import flatten_mapping, get_nested_value, is_under

# What may change between the parts of any run. A learner or task can name more of its own.
_RESUMABLE_KEYS = ("steps", "device", "engine", "threads", "quiet", "callback")
_RESUMABLE_GROUPS = ("eval", "log", "checkpoint", "cuda")
# Code that the run used may have moved.
_RELOCATABLE_KEYS = ("algo.network", "env.wrappers", "shaping.potential")


def read_stored_config(run_directory: Path) -> Data:
    """Read config.yaml, and check the parts that are used before they are validated."""
    data = storage.read_file(run_directory / storage.CONFIG)
    with storage.explain_read_errors(run_directory / storage.CONFIG):
        itemgetter("steps", "gamma", "device", "engine")(data)
        for group in ("algo", "env"):
            itemgetter("name", "type")(data[group])
        if not all(key.startswith("env.") for key in data.get("input_settings", ())):
            raise ValueError("input_settings names a key outside env")
    return data


def require_trust(run_directory: Path, stored: Data, typed_keys: Collection[str]) -> None:
    """Raise `UserError` if `stored` names code in a setting that the user has not replaced."""
    for key, reference in find_code_references(stored).items():
        if key not in typed_keys:
            raise UserError(
                f"{run_directory} names code to import ({key}={reference}). "
                "If you trust it, add trust=true."
            )


def check_env_object(run_directory: Path, stored: Data, env_object: object) -> None:
    """A run that was given a Python object as `env` needs it again, and no other run takes one."""
    has_env_object = stored["env"].get("id", "") is None
    if has_env_object and env_object is None:
        raise UserError(
            f"{run_directory} was trained on a factory or a Simulator from Python. Pass it again, "
            "as in rl_deep.train(resume=RUN, env=make_env)."
        )
    if env_object is not None and not has_env_object:
        raise UserError(
            f"{run_directory} was trained on {stored['env']['name']}, not on a Python object: "
            "omit env."
        )


def list_resumable_keys(stored: Data, own_keys: Collection[str]) -> list[str]:
    """Return the keys and groups that may change. `own_keys` are the learner's and the task's."""
    relocatable = [key for key in _RELOCATABLE_KEYS if get_nested_value(stored, key)]
    inputs = stored.get("input_settings", ())
    return [*_RESUMABLE_KEYS, *_RESUMABLE_GROUPS, *own_keys, *inputs, *relocatable]


def find_fixed_changes(
    stored: Data, values: Mapping[str, object], resumable_keys: Collection[str]
) -> list[str]:
    """Return the keys of `values` that would make it a different run. A repeated value is none."""
    current = dict(flatten_mapping(stored))
    current |= {group: stored[group]["name"] for group in ("algo", "env")}
    return [
        key
        for key, value in values.items()
        if not is_under(key, *resumable_keys) and (key, value) not in current.items()
    ]


def describe_fixed_change(key: str, stored: Data, resumable_keys: Collection[str]) -> str:
    listing = ", ".join(
        f"{name}.*" if isinstance(get_nested_value(stored, name), dict) else name
        for name in resumable_keys
    )
    return f"{key} cannot change in a resumed run. These can: {listing}."
