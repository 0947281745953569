"""Validating plain data as typed settings, with a message that names the key and the value."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from rl_deep.errors import UserError, suggest_choice
from rl_deep.settings import Settings, flatten_mapping

# Other libraries' names, whose most similar key here has another meaning.
_SYNONYMS = {
    "discount": "gamma",
    "ent_coef": "algo.entropy_bonus",
    "learning_rate": "algo.lr",
    "n_epochs": "algo.epochs",
    "n_envs": "algo.num_envs",
    "n_steps": "algo.rollout_steps",
    "net_arch": "algo.hidden",
    "target_update_interval": "algo.target_every",
    "total_timesteps": "steps",
    "train_freq": "algo.train_every",
}
_MIN_KEY_SIMILARITY = 0.75  # among a hundred keys, a lower ratio is usually a coincidence


def describe_unknown_setting(key: str, known: Iterable[str]) -> str:
    """Return the message for `key`, with the known key that it may stand for, if there is one."""
    known, synonym = list(known), _SYNONYMS.get(key.rpartition(".")[2])
    hint = suggest_choice(synonym if synonym in known else key, known, _MIN_KEY_SIMILARITY)
    return f"Unknown setting '{key}'. {hint or 'The command lists its settings with --help.'}"


def validate_settings[S: Settings](
    model: type[S], values: Mapping[str, Any], prefix: str, all_settings: Mapping[str, Any]
) -> S:
    """Return `values`, whose keys begin with `prefix`, as `model`. Hints use `all_settings`."""
    try:
        return model.model_validate(values)
    except ValidationError as failure:
        errors = failure.errors()
    leaves = dict(flatten_mapping(values, prefix))
    errors_by_path = {prefix + ".".join(map(str, error["loc"])): error for error in errors}
    path, error = next(iter(errors_by_path.items()))
    # An error's path can stop short of the key that was typed, or go on into a list or a union.
    key = next((k for k in leaves if f"{k}.".startswith(f"{path}.")), None)
    key = key or next((k for k in leaves if path.startswith(f"{k}.")), path)
    if error["type"] == "extra_forbidden":
        unknown = tuple(f"{path}." for path in errors_by_path)
        known = [k for k, _ in flatten_mapping(all_settings) if not f"{k}.".startswith(unknown)]
        message = describe_unknown_setting(key, [*known, "algo", "env"])
        if prefix == "env." and "kwargs" in values:
            name = key.removeprefix(prefix)
            message += f" The environment's own keywords go in env.kwargs.{name}."
        raise UserError(message)
    if isinstance(cause := error.get("ctx", {}).get("error"), UserError):
        raise cause
    if error["type"] == "missing":
        raise UserError(f"The setting '{path}' is missing.")

    message = error["msg"].removeprefix("Value error, ").replace("Input should", "It should")
    message = message.replace("a valid tuple", "a list, such as [64,64]")
    if error["type"] == "literal_error":
        message += ". " + suggest_choice(
            str(error["input"]), error["ctx"]["expected"].split("'")[1::2]
        )
    if key == "device":
        message = "It should be auto, cpu, cuda or cuda:N. "
        message += suggest_choice(
            str(error["input"]).replace("gpu", "cuda"), ["auto", "cpu", "cuda"]
        )
    message = message.rstrip()
    setting = f"{key}={leaves[key]}" if key in leaves else prefix.rstrip(".")
    raise UserError(f"{setting} is not valid. {message}{'' if message[-1] in '.?' else '.'}")
