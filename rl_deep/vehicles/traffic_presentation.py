"""The traffic task's summary line, evaluation and comparison metric."""

from pathlib import Path
from typing import Annotated, Literal, get_args, override

from pydantic import Field

from rl_deep.reports.metrics import Metric
from rl_deep.reports.presentation import Presentation
from rl_deep.reports.request import EvaluationRequest
from rl_deep.runs import storage
from rl_deep.runs.training import Result
from rl_deep.settings import Count, Settings
from rl_deep.vehicles import traffic_report as report
from rl_deep.vehicles.controller import Controller, PolicyController
from rl_deep.vehicles.drivers import TUNED_TIME_GAPS
from rl_deep.vehicles.guard import TimeGap
from rl_deep.vehicles.holdout import find_training_use
from rl_deep.vehicles.traffic import SCORED_LEADER_COUNT, Traffic
from rl_deep.vehicles.trial import Trial, run_trial

ControllerName = Literal["idm", "gentle_idm", "linear", "tuned", "mpc", "oracle"]
DEFAULT_DRIVE_COUNT = 3
TRAINED_USES = ("all", "part")  # results of `find_training_use`


class TrafficEvaluationConfig(Settings):
    against: tuple[ControllerName, ...] | None = None  # None is all for a run, else only idm
    drives: Annotated[Count, Field(le=SCORED_LEADER_COUNT)] | None = None  # generated leaders
    time_gaps: tuple[TimeGap, ...] | None = None  # None is TUNED_TIME_GAPS, if `against` is all


class TrafficPresentation(Presentation[Traffic]):
    EvaluationConfig = TrafficEvaluationConfig
    controllers = get_args(ControllerName)
    metrics = (Metric("saving_pct", "fuel saved on idm, %", "saving_pct"),)

    @override
    def describe_scores(self, result: Result) -> list[str]:
        saving, sem = result["saving_pct"], result["saving_standard_error_pct"]
        config, scored_on = self.task.config, result["saving_scored_on"]
        if saving is None:
            return [f"No saving is defined on {scored_on}. `evaluate` says why."]
        uncertainty = "" if sem is None else f" (standard error of the mean: {sem:.1f})"
        resource = "energy" if config.vehicle.unit == "Wh" else "fuel"
        return [
            f"It saves {saving:.1f}% of idm's {resource}{uncertainty} at a time gap of "
            f"{config.time_gap:g} s, in simulation, on {scored_on}."
        ]

    @override
    def evaluate(self, request: EvaluationRequest, settings: TrafficEvaluationConfig) -> Path:
        task, config, run = self.task, self.task.config, request.settings.run
        name = request.settings.controller or "policy"
        is_full_report = request.policy is not None and settings.against is None
        names = [name, *(self.controllers if is_full_report else settings.against or ())]
        all_drives = "env.leader" in request.overrides  # else a run is scored on what it held out
        request.refuse_inactive(self._get_inactive_settings(names, all_drives))

        leaders = task.get_evaluation_leaders(all_drives, settings.drives or DEFAULT_DRIVE_COUNT)
        stored_config = storage.read_file(Path(run).expanduser() / storage.CONFIG) if run else {}
        uses = [find_training_use(one, task.drives, stored_config.get("inputs")) for one in leaders]
        directory = request.create_output_directory(name)
        policy = PolicyController.from_policy(request.policy, config) if request.policy else None
        trials = []
        for leader, use in zip(leaders, uses, strict=True):
            trials.append(run_trial(config, leader, names, policy))
            print(report.describe_trial(trials[-1]))
            if use in TRAINED_USES:
                print(f"The run trained on {use} of this drive, so it is not held out.")
            print(flush=True)
        result = self._summarize(trials, uses)
        report.write_files(trials, directory)

        default_time_gaps = TUNED_TIME_GAPS if is_full_report else ()
        if time_gaps := default_time_gaps if settings.time_gaps is None else settings.time_gaps:
            sweep = {t: self._evaluate_time_gap(t, trials, policy) for t in sorted(time_gaps)}
            print(report.format_time_gaps(sweep), end="\n\n")
            report.draw_time_gaps(sweep).savefig(directory / "time_gaps.png")
            result["time_gaps"] = [{"time_gap_s": t, "controllers": f} for t, f in sweep.items()]
        request.write_result(directory, result)
        print(
            f"Savings are simulated, at a time gap of {config.time_gap:g} s unless stated, "
            f"with {config.car.lag:g} s of lag and {config.car.delay:g} s of delay. "
            "idm and the oracle drive an ideal car."
        )
        return directory

    def _summarize(self, trials: list[Trial], uses: list[str]) -> Result:
        """Return the contents of result.json. With several trials, also print their means."""
        controllers = report.combine_figures(trials)
        name = next(iter(controllers))
        saving_count = sum(trial.figures[name]["saving_pct"] is not None for trial in trials)
        if len(trials) > 1:
            print(report.format_figures(f"over {len(trials)} traces", controllers))
            if saving_count < len(trials):
                print(f"The saving is a mean of the {saving_count} that have one.")
            if trained_count := sum(use in TRAINED_USES for use in uses):
                print(
                    f"The run trained on {trained_count} of these, so the means are not held out."
                )
            print(flush=True)
        return {
            "controller": name,
            "time_gap_s": self.task.config.time_gap,
            **controllers[name],
            "collisions": sum(trial.drives[name].has_collided for trial in trials),
            "traces_with_a_saving": saving_count,
            "controllers": controllers,
            "traces": [
                {
                    "leader": trial.leader.name,
                    "warning": trial.warning,
                    "trained_on": use,
                    "controllers": trial.figures,
                }
                for trial, use in zip(trials, uses, strict=True)
            ],
        }

    def _evaluate_time_gap(
        self, time_gap: float, trials: list[Trial], policy: Controller | None
    ) -> report.FiguresByController:
        """Repeat `trials` at another time gap."""
        if time_gap != self.task.config.time_gap:
            config = self.task.config.model_copy(update={"time_gap": time_gap})
            trials = [run_trial(config, t.leader, list(t.drives), policy) for t in trials]
        return report.combine_figures(trials)

    def _get_inactive_settings(self, names: list[str], all_drives: bool) -> dict[str, str]:
        inactive = {
            "seed": "on traffic, where drives are deterministic. "
            "env.leader_seed picks other leaders",
            "eval": "on traffic, where each leader is followed once, from start to end",
            "gamma": "on traffic, which is scored by fuel",
            "animate": "on traffic, which cannot render",
        }
        for rule in {"gentle_idm", "linear"} - set(names):
            inactive[f"env.{rule}"] = f"unless {rule} is the controller, or is in against"
        for key, reason in self.task.get_inactive_evaluation_settings(all_drives).items():
            inactive[f"env.{key}"] = reason
        if not self.task.evaluates_generated(all_drives):
            inactive["drives"] = "on the recorded drives of env.leader"
        return inactive
