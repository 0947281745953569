"""The training loop: learn, and at intervals log, evaluate and save."""

import math
import shlex
import time
from pathlib import Path
from typing import Any, NoReturn, Protocol

from rl_deep.algos.base import Agent
from rl_deep.algos.policy import Policy, policy_from_data
from rl_deep.algos.transfer import Pretrained
from rl_deep.engine.base import Engine
from rl_deep.engine.compile_timer import CompileTimer
from rl_deep.engine.state import count_bytes, restore_state
from rl_deep.envs.base import Task
from rl_deep.errors import EnvironmentFailed, RunFailed, UserError
from rl_deep.runs import storage
from rl_deep.runs.config import Config
from rl_deep.runs.evaluation import compute_final_scores, create_evaluation_task
from rl_deep.runs.exact import try_create_exact_scorer
from rl_deep.runs.log import MetricLogger
from rl_deep.runs.selection import Candidate, PolicySelector
from rl_deep.runs.signals import Signals
from rl_deep.runs.stopping import EarlyStop, StoppingRule

type Result = dict[str, Any]  # the contents of result.json

CHECKPOINT_SECONDS = 60.0
POLL_SECONDS = 0.1  # about how long the learner runs between display updates and signal checks


class Display(Protocol):
    def show_compiling(self) -> None: ...
    def show_start(self, directory: Path, engine: Engine, is_resumed: bool) -> None: ...
    def show_note(self, text: str) -> None: ...
    def show_progress(self, progress: float, steps: int, metrics: dict[str, float]) -> None: ...
    def show_interruption(self, steps: int) -> None: ...
    def show_result(self, result: Result, policy: Policy) -> None: ...
    def close(self) -> None: ...


class Interval:
    """Elapses every `every` steps (never, if 0) or, if that is None, `per_run` times a run."""

    def __init__(self, every: int | None, per_run: int, agent: Agent) -> None:
        self._every, self._per_run, self._agent = every, per_run, agent
        if every is None and agent.budget is not None:
            self._every = math.ceil(agent.budget / per_run) if per_run else 0
        self._elapsed_count = self._count_elapsed()

    def _count_elapsed(self) -> int:
        if self._every is None:
            return int(self._agent.progress * self._per_run + 1e-9)
        return self._agent.steps // self._every if self._every else 0

    def get_next_step(self) -> float:
        return (self._elapsed_count + 1) * self._every if self._every else math.inf

    def check_elapsed(self) -> bool:
        """Return whether it has elapsed since the last call."""
        previous_count, self._elapsed_count = self._elapsed_count, self._count_elapsed()
        return self._elapsed_count > previous_count


class Trainer:
    directory: Path
    logger: MetricLogger

    def __init__(
        self, config: Config, agent: Agent, compile_timer: CompileTimer, display: Display
    ) -> None:
        self.config, self.settings = config, config.run
        self.agent, self.compile_timer, self.display = agent, compile_timer, display
        self.notes = [*config.notes, *agent.get_warnings()]
        self.train_seconds = 0.0
        self.log_size = self.first_step = 0
        self.selector = PolicySelector(config)
        self.stopping_rule = StoppingRule(config.run, config.callback)
        self.early_stop: EarlyStop | None = None
        self._restored_best: Candidate | None = None
        self._is_pretrained = False
        self.exact_scorer, self.not_exact_because = try_create_exact_scorer(config)

    @property
    def is_finished(self) -> bool:
        return self.agent.progress >= 1 or self.early_stop is not None

    def run(self, directory: Path, logger: MetricLogger) -> Result:
        self.directory, self.logger = directory, logger
        self.display.show_start(directory, self.agent.engine, is_resumed=self.first_step > 0)
        if self.first_step:
            restart = "" if self.config.task.can_save_state else " Gymnasium's episodes restart."
            self.display.show_note(f"Resuming from step {self.first_step:,}.{restart}")
        for note in self.notes:
            self.display.show_note(note)
        try:
            if self._restored_best is not None:  # eval.* may have changed since the checkpoint
                self.selector.evaluate_candidate(self._restored_best)
            if self._is_pretrained:
                # The starting policy is a candidate for delivery, and the run no longer needs its
                # source once it has a checkpoint.
                self._log_metrics(logs_training=False, evaluates=self.settings.eval.every != 0)
                self.save_checkpoint()
            self.learn()
            result, delivered = self.finish()
        except EnvironmentFailed as failure:
            self._fail(failure, f", while being evaluated at step {self.agent.steps:,}")
        self.display.show_result(result, delivered)
        return result

    def _fail(self, failure: EnvironmentFailed, context: str) -> NoReturn:
        """Save the learner, which an environment's failure leaves intact, and raise `RunFailed`."""
        message = f"The environment {failure}{context}."
        if not self.agent.has_diverged():
            self.save_checkpoint()
            message += (
                f" The run is saved at step {self.agent.steps:,}: continue it with "
                f"resume={shlex.quote(str(self.directory))}."
            )
        raise RunFailed(message) from failure.__cause__

    def learn(self) -> None:
        agent, settings, signals = self.agent, self.settings, Signals()
        logs = Interval(settings.log.every, settings.log.times, agent)
        evaluations = Interval(settings.eval.every, settings.eval.times, agent)
        checkpoints = Interval(settings.checkpoint.every, 0, agent)
        stride, saved_at = 1, time.monotonic()
        with signals.deferred():
            while not self.is_finished:
                due_steps = [item.get_next_step() for item in (logs, evaluations, checkpoints)]
                stride = self.advance(
                    min(*due_steps, agent.steps + stride, agent.budget or math.inf)
                )
                metrics = self._handle_log_point(logs.check_elapsed(), evaluations.check_elapsed())
                self.display.show_progress(agent.progress, agent.steps, metrics)

                is_timed = settings.checkpoint.every is None
                is_overdue = is_timed and time.monotonic() - saved_at > CHECKPOINT_SECONDS
                is_interrupted = signals.pending is not None
                if checkpoints.check_elapsed() or self.is_finished or is_overdue or is_interrupted:
                    self.save_checkpoint()
                    saved_at = time.monotonic()
                if is_interrupted:
                    self.display.show_interruption(agent.steps)
                    signals.deliver()

    def advance(self, until: float) -> int:
        """Learn up to step `until`, and return how many steps would take `POLL_SECONDS`."""
        agent, compile_timer = self.agent, self.compile_timer
        start_step, start_time = agent.steps, time.perf_counter() - compile_timer.seconds
        try:
            agent.learn(int(until))
            has_diverged = agent.has_diverged()  # this also synchronizes with a GPU
        except EnvironmentFailed as failure:
            self._fail(failure, f" at step {self.first_step + failure.step:,}")
        except UserError:
            raise
        except (RuntimeError, ValueError, TypeError, ArithmeticError, LookupError) as error:
            error.add_note(f"Raised by the learner's network or loss, near step {agent.steps:,}.")
            raise
        if has_diverged:
            raise RunFailed(
                f"The loss became NaN or infinite between steps {start_step:,} and "
                f"{agent.steps:,}. Lower algo.lr, or check the magnitude of the rewards."
            )
        seconds = time.perf_counter() - compile_timer.seconds - start_time
        self.train_seconds += seconds
        # It grows tenfold at most, since the first steps may be far cheaper than later ones.
        return math.ceil((agent.steps - start_step) * min(POLL_SECONDS / max(seconds, 1e-9), 10))

    def _handle_log_point(self, is_log_due: bool, is_evaluation_due: bool) -> dict[str, float]:
        """Log the metrics that are due, and apply the stopping rule. A run ends with them all."""
        is_last = self.is_finished
        metrics = self._log_metrics(is_log_due or is_last, is_evaluation_due or is_last)
        stop = self.stopping_rule.check_metrics(self.agent.steps, metrics) if metrics else None
        if stop is not None and not is_last:
            self.early_stop = stop
            metrics |= self._log_metrics(not is_log_due, not is_evaluation_due)
        return metrics

    def _log_metrics(self, logs_training: bool, evaluates: bool) -> dict[str, float]:
        agent, metrics = self.agent, dict[str, float]()
        if logs_training:
            speed = agent.steps / max(self.train_seconds, 1e-9)
            metrics |= {**agent.get_metrics(), "speed/steps_per_second": speed}
        if evaluates:
            metrics |= self._evaluate_current_policy()
        if metrics:
            self.logger.write_metrics(agent.steps, self.train_seconds, metrics)
        return metrics

    def _evaluate_current_policy(self) -> dict[str, float]:
        policy = self.agent.create_policy()
        score = self.selector.evaluate_candidate(Candidate(policy, self.agent.steps))
        exact = self._compute_exact_scores(policy)
        return {
            "eval/return": score.mean,
            "eval/length": float(score.lengths.mean()),
            **{f"eval/{name}": value for name, value in score.info.compute_means().items()},
            **{f"exact/{name}": value for name, value in exact.items() if isinstance(value, float)},
        }

    def save_checkpoint(self) -> None:
        """Until the run finishes, policy.pt holds the last greedy policy."""
        policy = self.agent.create_policy()
        self._write_checkpoint(policy)
        self._write_policy(policy)

    def _write_checkpoint(self, last_policy: Policy) -> None:
        best = self.selector.best
        storage.write_tensors(
            self.directory / storage.CHECKPOINT,
            steps=self.agent.steps,
            agent=self.agent,
            policy=last_policy.to_data(),
            seconds=self.train_seconds,
            log_size=self.logger.sync_to_disk(),
            best=best.policy.to_data() if best else None,
            best_step=best.step if best else 0,
            early_stop=self.early_stop,
        )

    def _write_policy(self, policy: Policy) -> None:
        storage.write_tensors(self.directory / storage.POLICY, policy=policy.to_data())

    def restore_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        restore_state(self.agent, checkpoint["agent"])
        self.first_step = self.agent.steps
        self.train_seconds, self.log_size = checkpoint["seconds"], checkpoint["log_size"]
        if checkpoint["best"] is not None:
            best = policy_from_data(checkpoint["best"], self.config.network_factory)
            self._restored_best = Candidate(best, checkpoint["best_step"])
        if checkpoint["early_stop"] is not None:
            stop = EarlyStop(*checkpoint["early_stop"])
            self.early_stop = stop if self.stopping_rule.is_in_effect(stop) else None

    def load_pretrained(self, pretrained: Pretrained) -> None:
        name = self.settings.init_from
        try:
            self.notes.append(f"Starting from {name}: {self.agent.load_pretrained(pretrained)}.")
        except EnvironmentFailed as failure:
            message = f"The environment {failure}, under the policy of init_from={name}."
            raise RunFailed(message) from failure.__cause__
        self._is_pretrained = True

    def finish(self) -> tuple[Result, Policy]:
        """Select the policy to deliver, score it and the last policy, and write the result."""
        config, agent = self.config, self.agent
        if self.early_stop is not None:
            self.display.show_note(f"{self.early_stop.key} ended training at step {agent.steps:,}.")
        delivered, last = self.selector.select_policy(Candidate(agent.create_policy(), agent.steps))
        # `load(last=True)` acts as the last policy was scored, which an earlier attempt to finish
        # may have recorded under other eval.* settings.
        if not last.policy.deterministic or self.first_step == agent.steps:
            self._write_checkpoint(last.policy)
        self._write_policy(delivered.policy)
        task = create_evaluation_task(config)
        scores = self._compute_scores(delivered.policy, task)
        last_scores = scores if delivered is last else self._compute_scores(last.policy, task)
        result = {
            "algo": config.algo_name,
            "env": config.env_name,
            "seed": self.settings.seed,
            "device": str(agent.engine.device),
            "engine": agent.engine.name,
            "steps": agent.steps,
            **({"stopped_by": self.early_stop.key} if self.early_stop else {}),
            "train_seconds": self.train_seconds,
            "compile_seconds": self.compile_timer.seconds,
            "best_step": delivered.step,
            **scores,
            **{
                f"last_{key}": value for key, value in last_scores.items() if key != "optimal_value"
            },
            **({"not_exact_because": self.not_exact_because} if self.not_exact_because else {}),
            "parameters": last.policy.parameters,
            "memory_bytes": count_bytes(agent),
            **agent.get_results(),
        }
        final_metrics = {"final/return": result["return_mean"]}
        self.logger.write_metrics(agent.steps, self.train_seconds, final_metrics)
        storage.write_result(self.directory, result)
        return {**result, "out": str(self.directory.resolve())}, delivered.policy

    def _compute_scores(self, policy: Policy, task: Task) -> Result:
        return compute_final_scores(policy, task, self.config) | self._compute_exact_scores(policy)

    def _compute_exact_scores(self, policy: Policy) -> Result:
        return self.exact_scorer.compute_scores(policy) if self.exact_scorer else {}
