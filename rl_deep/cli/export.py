"""Write a run's policy as an ONNX file."""

from pathlib import Path
from typing import cast

from rl_deep.cli.launch import launch_with_settings
from rl_deep.engine.network import ModuleFactory
from rl_deep.errors import UserError
from rl_deep.imports import load_user_object
from rl_deep.runs import storage
from rl_deep.runs.export import OnnxExport
from rl_deep.settings import Settings, Text


class ExportConfig(Settings):
    run: Text | None
    last: bool
    network: Text | None
    action_mask: bool
    out: Text | None


def run_export(config: ExportConfig, _: list[str]) -> None:
    if config.run is None:
        raise UserError("Give run=RUN.")
    network = (
        cast(ModuleFactory, load_user_object(config.network, "network")) if config.network else None
    )
    policy = storage.load_policy(config.run, config.last, network)
    if network is not None and not policy.has_custom_network:
        raise UserError(f"network has no effect: {config.run} was trained without algo.network.")
    export = OnnxExport(policy, config.action_mask)
    model = export.serialize()
    path = (
        storage.create_run_directory(config.out, f"export_{Path(config.run).name}", may_exist=True)
        / "policy.onnx"
    )
    if path.exists():
        raise UserError(f"{path} exists already. Name another directory with out=.")
    with storage.replace_atomically(path) as file:
        file.write(model)
    print(f"{export.describe()}\n\nWrote {path}")


def main() -> None:
    launch_with_settings(run_export, "export", ExportConfig, passes=())
