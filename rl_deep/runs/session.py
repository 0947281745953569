"""Starting or resuming a run: the resources and files around the training loop."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import torch

from rl_deep.algos.base import Agent, Problem
from rl_deep.algos.policy import NetworkPolicy
from rl_deep.engine.base import CompiledEngine, Engine
from rl_deep.engine.compile_timer import CompileTimer
from rl_deep.engine.selection import choose_engine
from rl_deep.engine.state import validate_state
from rl_deep.envs.actions import Actions
from rl_deep.envs.observations import Observations
from rl_deep.errors import UserError, explain_resource_errors
from rl_deep.runs import storage
from rl_deep.runs.config import Config
from rl_deep.runs.log import MetricLogger
from rl_deep.runs.seeds import SeedStream
from rl_deep.runs.stored_policies import adopt_spaces, load_pretrained, load_reference
from rl_deep.runs.training import Display, Result, Trainer


def create_agent(
    config: Config,
    engine: Engine | None = None,
    reference: NetworkPolicy | None = None,
    first_step: int = 0,
) -> Agent:
    settings = config.run
    if config.agent_type.needs_compiled_engine:
        engine = CompiledEngine()
    engine = engine or choose_engine(settings.engine, settings.device, settings.cuda)
    # A checkpoint restores every stream but Gymnasium's, which must not repeat its first episodes.
    seed = SeedStream.LEARNING.create_seed(settings.seed, first_step)
    reference_network = (
        config.task.create_reference(config.reference_name or "", engine)
        if reference is None
        else engine.load_snapshot(reference.network.create_snapshot())
    )
    task, gamma, budget = config.training_task, settings.gamma, settings.steps
    return config.agent_type(
        config.algo, Problem(task, engine, gamma, budget, seed, reference_network)
    )


def check_trainable(config: Config) -> None:
    """Raise what a run of `config` would refuse at its start, without training or writing."""
    with closing(config.task):
        reference = load_reference(config, None)
        load_pretrained(config)
        create_agent(config, CompiledEngine(), reference).close()


def run_session(config: Config, display: Display) -> Result:
    """Train in a new directory, or continue `config.resume_directory` from any checkpoint."""
    directory, compile_timer = config.resume_directory, CompileTimer(display.show_compiling)
    with ExitStack() as stack:
        for context in (_explain_memory_errors(), compile_timer.measure(), closing(display)):
            stack.enter_context(context)
        stack.enter_context(closing(config.task))
        if directory is not None:
            stack.enter_context(storage.lock_directory(directory))

        # Whatever can be refused is refused here, before anything is written.
        reference = load_reference(config, directory)
        trainer = _create_trainer(config, reference, compile_timer, display, stack)
        if directory is None:
            label = f"{config.algo_name}_{config.env_name}_seed{config.run.seed}"
            directory = storage.create_run_directory(config.run.out, label)
            stack.enter_context(storage.lock_directory(directory))
            storage.require_empty_directory(directory)  # again, now that the lock is held
        elif trainer.is_finished and (directory / storage.RESULT).exists():
            return _report_finished_run(directory, trainer)

        with storage.explain_write_errors(directory / storage.RESULT):
            (directory / storage.RESULT).unlink(missing_ok=True)
        storage.write_config(directory, config.data)
        if reference is not None:
            storage.write_tensors(directory / storage.REFERENCE, policy=reference.to_data())
        logger = MetricLogger(directory, config.data, trainer.log_size)
        return trainer.run(directory, stack.enter_context(closing(logger)))


def _create_trainer(
    config: Config,
    reference: NetworkPolicy | None,
    compile_timer: CompileTimer,
    display: Display,
    stack: ExitStack,
) -> Trainer:
    """Return a trainer in the state from which the run proceeds. `stack` owns its resources."""
    checkpoint_path, first_step = _find_checkpoint(config.resume_directory), 0
    if checkpoint_path is not None:
        checkpoint = storage.read_file(checkpoint_path)
        with storage.explain_read_errors(checkpoint_path):
            _adopt_stored_spaces(config, checkpoint["policy"])
            first_step = checkpoint["steps"]
    pretrained = load_pretrained(config) if checkpoint_path is None else None
    agent = stack.enter_context(closing(create_agent(config, None, reference, first_step)))
    threads = config.run.threads
    if checkpoint_path is None:
        validate_state(agent)
        threads = threads or _limit_to_idle_cores(config, agent.engine)
    stack.enter_context(agent.engine.limit_threads(threads, agent.supports_concurrency))
    agent.engine.warn = display.show_note
    trainer = Trainer(config, agent, compile_timer, display)
    if checkpoint_path is not None:
        with storage.explain_read_errors(checkpoint_path):
            trainer.restore_checkpoint(checkpoint)
    elif pretrained is not None:
        file_name = storage.CHECKPOINT if pretrained.state else storage.POLICY
        with storage.explain_read_errors(Path(str(config.run.init_from), file_name).expanduser()):
            trainer.load_pretrained(pretrained)
    return trainer


def _find_checkpoint(directory: Path | None) -> Path | None:
    if directory is None:
        return None
    if (directory / storage.CHECKPOINT).exists():
        return directory / storage.CHECKPOINT
    if (directory / storage.POLICY).exists() or (directory / storage.RESULT).exists():
        raise UserError(f"{directory} has trained but has no {storage.CHECKPOINT} to resume from.")
    return None


def _adopt_stored_spaces(config: Config, policy: dict[str, Any]) -> None:
    observations = Observations.from_data(policy["observations"])
    adopt_spaces(config, observations, Actions.from_data(policy["actions"]))


def _report_finished_run(directory: Path, trainer: Trainer) -> Result:
    hint = "raise steps" if trainer.early_stop is None else f"change {trainer.early_stop.key}"
    trainer.display.show_note(
        f"{directory} has finished, at step {trainer.agent.steps:,}. To continue it, {hint}."
    )
    return {**storage.read_file(directory / storage.RESULT), "out": str(directory.resolve())}


def _limit_to_idle_cores(config: Config, engine: Engine) -> int | None:
    """The limit is stored, since it changes rounding and a resumed run must keep it."""
    if threads := engine.limit_to_idle_cores():
        config.data["threads"] = threads
        engine.startup_warnings = [
            *engine.startup_warnings,
            f"Other processes occupy cores, so threads={threads}.",
        ]
    return threads


@contextmanager
def _explain_memory_errors() -> Iterator[None]:
    try:
        with explain_resource_errors():
            yield
    except torch.OutOfMemoryError:
        raise UserError(
            "The GPU ran out of memory. Lower algo.num_envs, algo.batch_size, or what the learner "
            "stores: algo.buffer_size or algo.rollout_steps. Or use device=cpu."
        ) from None
