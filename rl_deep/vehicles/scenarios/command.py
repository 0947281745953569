"""The `scenarios` command, after its command line has been parsed."""

import inspect
from pathlib import Path
from typing import Annotated, override

from pydantic import Field, field_validator

from rl_deep.errors import RunFailed, UserError, suggest_choice
from rl_deep.imports import load_user_object
from rl_deep.reports.request import refuse_inactive
from rl_deep.runs import storage
from rl_deep.runs.config import create_config, load_config
from rl_deep.runs.overrides import parse_overrides
from rl_deep.runs.stored_policies import load_run_policy
from rl_deep.settings import Natural, Settings, Text
from rl_deep.vehicles.controller import PolicyController
from rl_deep.vehicles.guard import GuardSettings
from rl_deep.vehicles.scenarios.catalog import select_scenarios
from rl_deep.vehicles.scenarios.report import Outcome, draw_outcome
from rl_deep.vehicles.scenarios.simulation import CruiseController, simulate_scenario
from rl_deep.vehicles.traffic import Traffic
from rl_deep.vehicles.traffic_config import CONTROLLER_NAMES, TrafficConfig

# The settings of `traffic` that the scenarios read, besides the controller's own.
_ACTIVE_SETTINGS = (
    *("vehicle", "dt", "time_gap", "car", "preview", "forecast", "wrong_forecast"),
    *("start_gap", "start_time_gap", *GuardSettings.model_fields),
)


class ScenariosConfig(Settings):
    run: Text | None
    last: bool
    trust: bool
    controller: Text | None
    only: Annotated[tuple[Text, ...], Field(min_length=1)] | None
    seed: Natural
    out: Text | None

    @field_validator("only", mode="before")
    @classmethod
    def _wrap_single_name(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @override
    def get_inactive_settings(self) -> dict[str, str]:
        return {} if self.run else dict.fromkeys(("last", "trust"), "without run=RUN")


def _load_own_controller(reference: str) -> CruiseController:
    """`reference` names a controller, or a class or function that takes no arguments."""
    controller = load_user_object(reference, "controller")
    if callable(controller) and (
        inspect.isclass(controller) or not isinstance(controller, CruiseController)
    ):
        try:
            inspect.signature(controller).bind()
        except TypeError as error:
            raise UserError(
                f"controller={reference} is called with no arguments: {error}."
            ) from None
        controller = controller()
    if not isinstance(controller, CruiseController):
        raise UserError(f"controller={reference} must have the methods reset() and step(...).")
    return controller


def _create_controller(name: str, config: TrafficConfig) -> CruiseController:
    if ":" in name:
        return _load_own_controller(name)
    if name not in CONTROLLER_NAMES:
        raise UserError(
            f"controller={name} is not valid. It should be module:name, or one of "
            f"{', '.join(CONTROLLER_NAMES)}. "
            + (suggest_choice(name, CONTROLLER_NAMES) or "For a run directory, use run=RUN.")
        )
    return config.create_controller(name)


def _load_subject(
    settings: ScenariosConfig, overrides: list[str]
) -> tuple[TrafficConfig, CruiseController]:
    typed = parse_overrides(overrides)
    if "env" in typed:
        raise UserError("env cannot be chosen: the scenarios use the settings of env=traffic.")
    # A residual policy's action is added to the request of `tuned`.
    active = {*_ACTIVE_SETTINGS, settings.controller or "tuned"}
    inactive = TrafficConfig.model_fields.keys() - active
    refuse_inactive(typed, {f"env.{name}": "on the scenarios" for name in inactive})
    if settings.controller is not None:
        task = create_config(["algo=ppo", "env=traffic", *overrides], {}).task
        assert isinstance(task, Traffic)
        return task.config, _create_controller(settings.controller, task.config)
    directory = Path(str(settings.run)).expanduser()
    config = load_config(directory, typed, trust=settings.trust)
    if not isinstance(task := config.task, Traffic):
        raise UserError(f"run={settings.run} was trained on env={config.env_name}, not on traffic.")
    policy = load_run_policy(directory, config, settings.last)
    return task.config, PolicyController.from_policy(policy, task.config)


def run_scenarios(settings: ScenariosConfig, overrides: list[str]) -> None:
    """Raise `RunFailed` if any scenario fails, after writing the results of all."""
    if (settings.run is None) == (settings.controller is None):
        raise UserError("Give either run=RUN or controller=NAME.")
    scenarios = select_scenarios(settings.only)
    config, controller = _load_subject(settings, overrides)
    directory, car = storage.create_run_directory(settings.out, "scenarios"), config.car
    print(
        f"{settings.run or settings.controller}, deciding every {config.dt:g} s at a time gap of "
        f"{config.time_gap:g} s, with {car.lag:g} s of lag, {car.delay:g} s of delay and radar "
        f"noise of {car.gap_noise:g} m and {car.speed_noise:g} m/s:\n"
    )
    results, failed_names = {}, []
    for scenario in scenarios:
        outcome = Outcome(scenario, simulate_scenario(config, scenario, controller, settings.seed))
        print(outcome.format_line(), flush=True)
        draw_outcome(outcome).savefig(directory / f"{scenario.name}.png")
        results[scenario.name] = outcome.to_data()
        if not outcome.passed:
            failed_names.append(scenario.name)
    storage.write_result(
        directory,
        {
            "run": settings.run,
            "controller": settings.controller or "policy",
            "passed": not failed_names,
            "time_gap_s": config.time_gap,
            "dt_s": config.dt,
            "car": car.model_dump(),
            "forecast": config.forecast if config.has_preview else None,
            "seed": settings.seed,
            "scenarios": results,
        },
    )
    pass_count = len(results) - len(failed_names)
    print(f"\n{pass_count} of {len(results)} passed. result.json and the plots are in {directory}")
    if failed_names:
        raise RunFailed(f"These scenarios failed: {', '.join(failed_names)}.")
