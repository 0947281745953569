"""The settings that `init_from` changes, unless the user types them."""

import hashlib
import json
from collections.abc import Collection
from pathlib import Path

from rl_deep.algos.base import Agent
from rl_deep.errors import UserError
from rl_deep.runs import storage
from rl_deep.runs.groups import load_group_type
from rl_deep.runs.schema import BUILT_IN_TYPES, Data
from rl_deep.runs.stored_config import read_stored_config

CHECKSUM_KEY = "init_from_checksum"  # so that `compare` does not reuse runs of a changed source


def apply_defaults(data: Data, typed_keys: Collection[str]) -> list[str]:
    """Give `data` the source's architecture and the learner's defaults for fine-tuning.

    Return a note that lists the changes, if there are any.
    """
    directory, algo = Path(str(data["init_from"])).expanduser(), data["algo"]
    agent_type: type[Agent] = load_group_type(data, "algo")
    try:
        with storage.explain_read_errors(policy_path := directory / storage.POLICY):
            data[CHECKSUM_KEY] = hashlib.sha256(policy_path.read_bytes()).hexdigest()[:16]
        defaults = _read_architecture(directory, algo["type"], agent_type)
    except UserError as error:
        raise UserError(f"init_from={data['init_from']}: {error}") from None
    changes = {
        name: value
        for name, value in (defaults | agent_type.get_fine_tuning_defaults(algo)).items()
        if f"algo.{name}" not in typed_keys and algo.get(name, value) != value
    }
    algo |= changes
    listing = ", ".join(f"algo.{k}={json.dumps(v, default=str)}" for k, v in changes.items())
    return [f"init_from sets {listing}."] if changes else []


def _read_architecture(directory: Path, type_name: str, agent_type: type[Agent]) -> Data:
    """Return the source's values of `architecture_settings`, if it has this kind of learner."""
    if not (directory / storage.CONFIG).exists():
        return {}
    source = read_stored_config(directory)
    algo = source["algo"]
    is_related = algo["type"] == type_name or (
        str(algo["type"]) in BUILT_IN_TYPES["algo"]  # any other type is code, and is not imported
        and issubclass(agent_type.Config, load_group_type(source, "algo").Config)
    )
    names = agent_type.architecture_settings if is_related else ()
    return {name: algo[name] for name in names if name in algo}
