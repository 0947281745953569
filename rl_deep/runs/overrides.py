"""Parsing KEY=VALUE overrides, and composing the files of conf/ with Hydra."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple, cast

import gymnasium
from hydra import compose as hydra_compose
from hydra import initialize_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from rl_deep.envs.gym_factory import require_atari
from rl_deep.envs.suites import get_preset_suffix, register_suite
from rl_deep.errors import UserError, suggest_choice
from rl_deep.runs.schema import TEXT_OR_INTEGER_SETTINGS, TEXT_SETTINGS, Data
from rl_deep.settings import CONF, assign_values, flatten_mapping, get_nested_value

GROUPS = ("algo", "env", "preset")  # the directories of conf/ from which a run chooses a file
_ATARI_PREFIX = "ALE/"
_config_directories = [CONF]


class Composition(NamedTuple):
    config: DictConfig
    preset_name: str | None  # the file in conf/preset that applied, if any


def add_config_directory(directory: Path) -> None:
    """Accept the choices in a user's own config directory, which Hydra's --config-dir names."""
    if directory.absolute() not in _config_directories:
        _config_directories.append(directory.absolute())


def list_choices(group: str) -> list[str]:
    paths = (path for root in _config_directories for path in (root / group).glob("*.yaml"))
    return sorted({path.stem for path in paths})


def is_hydra_key(key: str) -> bool:
    return key.startswith(("hydra.", "hydra/"))


def get_override_key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def quote_value(text: object) -> str:
    return QuotedString(str(text), Quote.single).with_quotes()


def _parse_override(override: str) -> Override:
    key, equals, value = override.partition("=")
    if not equals:
        raise UserError(f"'{override}' is not a setting. Write KEY=VALUE, as in algo=dqn.")
    # A path such as ~/runs or "trip (1).csv" parses only with inner quotes, alone or in a list.
    spellings = [value, quote_value(value)]
    if value.startswith("[") and value.endswith("]"):
        spellings.insert(
            1, f"[{','.join(quote_value(item.strip()) for item in value[1:-1].split(','))}]"
        )
    name = get_override_key(key)
    is_text = name in TEXT_SETTINGS or (name in TEXT_OR_INTEGER_SETTINGS and not value.isdigit())
    is_sweep = "," in value and not os.path.lexists(value)
    if is_text and not (is_sweep or value == "null" or value.startswith(("'", '"', "[", "$"))):
        spellings = [quote_value(value)]
    for spelling in spellings:
        with suppress(HydraException):
            return OverridesParser.create().parse_override(f"{name}={spelling}")
    raise UserError(f"'{key}' is not the name of a setting.")


def parse_overrides(overrides: Iterable[str]) -> Data:
    """Return the values by their dotted keys, with no config behind them."""
    parsed = (_parse_override(override) for override in overrides if not override.startswith("~"))
    return dict(flatten_mapping({override.key_or_group: override.value() for override in parsed}))


def require_single_values(overrides: Iterable[str]) -> None:
    """Raise `UserError` if an override sweeps over several values."""
    for override in overrides:
        if not override.startswith("~") and _parse_override(override).is_sweep_override():
            raise UserError(
                f"{override} gives several values. Sweep over them with -m on the command line, "
                "or write a list as KEY=[A,B] and text as KEY='A,B'."
            )


def expand_sweep(overrides: Iterable[str]) -> list[list[str]]:
    """Return each job's overrides, for every combination of the values that `overrides` sweep."""
    return [list(job) for job in product(*map(_expand_override, overrides))]


def _expand_override(override: str) -> list[str]:
    if override.startswith("~") or not (parsed := _parse_override(override)).is_discrete_sweep():
        return [override]
    return [f"{override.partition('=')[0]}={value}" for value in parsed.sweep_string_iterator()]


def prepare_override(override: str) -> str:
    """Check one KEY=VALUE, and return it in a form that Hydra accepts."""
    if override.startswith("~") or get_override_key(override).startswith("hydra"):
        return override
    parsed = _parse_override(override)
    if (key := parsed.key_or_group) not in (*GROUPS, "comparison"):
        # Added by force, so that validation reports a wrong key along with the nearest right one.
        return f"++{parsed.input_line}"
    for name in parsed.sweep_string_iterator() if parsed.is_sweep_override() else [parsed.value()]:
        check_choice(key, name := str(name).strip("'\""))
        if name not in list_choices(key):
            _register_gym_id(name)
    return str(parsed.input_line)


def _register_gym_id(env_id: str) -> None:
    """Make `env=ID` a choice that Hydra can compose."""
    directory, _, stem = f"env/{env_id}".rpartition("/")
    node: Data = {"defaults": ["/env/gym@_here_", "_self_"], "id": env_id}
    store = partial(ConfigStore.instance().store, replace=True)  # an id may be named again
    if env_id.startswith(_ATARI_PREFIX):
        node |= {"atari": True, "frame_stack": 4}
    if (suffix := get_preset_suffix(env_id)) != env_id:
        for preset in list_choices("preset"):
            algo, _, env = preset.rpartition("_")
            if env == suffix:
                group, _, name = f"preset/{algo}_{env_id}".rpartition("/")
                store(name, {"defaults": [f"/preset/{preset}"]}, group, "_global_")
    store(stem, node, directory, "env")


def check_choice(group: str, name: str) -> None:
    """Raise `UserError` unless `name` is a file of the group or, for `env`, a Gymnasium id."""
    if group == "env" and name.startswith(_ATARI_PREFIX):
        require_atari()
    elif group == "env":
        register_suite(name)
    known = list_choices(group)
    if name in known or (group == "env" and (name in gymnasium.registry or ":" in name)):
        return
    hint = suggest_choice(name, [*known, *gymnasium.registry] if group == "env" else known)
    if group == "env" and not hint:
        hint = f"If a package registers that id, name the package too: env=PACKAGE:{name}."
    listing = ", ".join(known) + (", or any Gymnasium id" if group == "env" else "")
    raise UserError(f"Unknown {group} '{name}'. {hint}".rstrip() + f" Choices: {listing}.")


def compose_config(overrides: Iterable[str], primary: str = "config") -> DictConfig:
    return compose_with_preset(overrides, primary).config


def compose_with_preset(overrides: Iterable[str], primary: str = "config") -> Composition:
    search_path = [f"file://{directory}" for directory in _config_directories]
    try:
        with _isolate_hydra(), initialize_config_search_path(search_path):
            prepared = [*map(prepare_override, overrides)]
            composed = hydra_compose(primary, prepared, return_hydra_config=True)
    except HydraException as error:
        raise UserError(describe_hydra_error(error)) from None
    preset_name = get_preset_name(composed.hydra.runtime.choices)
    with open_dict(composed):
        del composed["hydra"]
    return Composition(composed, preset_name)


def describe_hydra_error(error: HydraException) -> str:
    return str(error).partition("Config search path")[0].strip()


def to_data(composed: DictConfig, resolve: bool = True) -> Data:
    with _explain_interpolation_errors():
        return cast(Data, OmegaConf.to_container(composed, resolve=resolve))


def resolve_data(data: Data) -> Data:
    """Return `data` with its interpolations resolved."""
    with _explain_interpolation_errors():
        return to_data(OmegaConf.create(data, flags={"allow_objects": True}))


def resolve_interpolations(values: Data, context: Data) -> Data:
    """Resolve `values`, by dotted key. They may refer to `context`, which is never interpolated."""
    if not (pending := {key: value for key, value in values.items() if "${" in str(value)}):
        return values
    literals = {key: value for key, value in flatten_mapping(context) if "${" not in str(value)}
    data: Data = {}
    assign_values(data, literals | values)
    resolved = resolve_data(data)
    return values | {key: get_nested_value(resolved, key) for key in pending}


@contextmanager
def _explain_interpolation_errors() -> Iterator[None]:
    try:
        yield
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}") from None


def get_preset_name(choices: Mapping[str, str]) -> str | None:
    """Return the preset file behind Hydra's `choices`, which name one even if there is none."""
    paths = (f"{group}/{name}" for group, name in choices.items() if group.startswith("preset"))
    prefix = f"{choices.get('algo')}_"
    name = next(paths, "").removeprefix("preset/")
    if name.startswith(prefix):
        name = prefix + get_preset_suffix(name.removeprefix(prefix))
    return name if name in list_choices("preset") else None


@contextmanager
def _isolate_hydra() -> Iterator[None]:
    """Set aside Hydra's global state, since the caller may be a Hydra program itself."""
    store, runtime, version = ConfigStore.instance(), JobRuntime(), VersionBase.instance()
    saved = GlobalHydra.instance().hydra, store.repo, runtime.get("name"), version.getbase()
    GlobalHydra.instance().clear()
    # Hydra's own entries only: the caller's groups and ours may have the same names.
    store.repo = {k: v for k, v in store.repo.items() if k == "hydra" or k.startswith("_")}
    try:
        yield
    finally:
        GlobalHydra.instance().hydra, store.repo, job_name, version_base = saved
        runtime.set("name", job_name)
        version.setbase(version_base)
