"""Many runs on one GPU at once: each has a thread and a CUDA stream, in this process."""

import gc
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from rl_deep.engine.graph import use_own_stream
from rl_deep.engine.selection import MAX_STREAMS, choose_device, find_gpu_problem
from rl_deep.errors import UserError
from rl_deep.runs.code_references import find_code_references
from rl_deep.runs.config import Config
from rl_deep.runs.signals import Signals, ThreadStopped
from rl_deep.runs.workers import POLL_SECONDS, describe_failure

type TrainFunction = Callable[..., object]  # `rl_deep.train`, which is in a higher layer
type OutcomeCallback = Callable[[Path, str | None], object]  # (run directory, error or None)


def get_gpu(config: Config) -> str | None:
    """Return the CUDA device that a run uses, if any."""
    device = choose_device(config.run.engine, config.run.device)
    return None if device == "cpu" or config.agent_type.needs_compiled_engine else device


def can_share_process(config: Config) -> bool:
    """Return whether a run is safe in a thread.

    Gymnasium environments, users' code and convolutions use process-wide random generators.
    """
    uses_global_rng = find_code_references(config.data) or config.task.observations.images
    return get_gpu(config) is not None and config.task.on_device and not uses_global_rng


def train_on_streams(
    train: TrainFunction, devices: Mapping[Path, str], jobs: int | None, on_done: OutcomeCallback
) -> None:
    """Resume each run directory on its device, and call `on_done` as each finishes.

    On SIGINT or SIGTERM each run saves and stops, and then the signal takes effect.
    """
    if not devices:
        return
    for device in set(devices.values()):
        find_gpu_problem(device)  # once, and not in every thread
    thread_count = min(jobs or MAX_STREAMS, len(devices))
    refused = _train_in_threads(train, devices, thread_count, on_done)
    gc.collect()  # agents are in reference cycles, and later runs need their memory
    torch.cuda.empty_cache()
    for directory in refused:  # it may fit in memory alone
        train_on_streams(train, {directory: devices[directory]}, 1, on_done)


def _train_in_threads(
    train: TrainFunction, devices: Mapping[Path, str], thread_count: int, on_done: OutcomeCallback
) -> list[Path]:
    """Return the runs that were refused while others shared the GPU."""
    signals, refused = Signals(), []

    def resume_run(directory: Path) -> None:
        if signals.pending is None:
            with suppress(ThreadStopped), use_own_stream(devices[directory]):
                train(resume=directory, quiet=True, threads=1)

    with signals.deferred(), threadpool_limits(1), ThreadPoolExecutor(thread_count) as pool:
        futures = {pool.submit(resume_run, directory): directory for directory in devices}
        while futures:
            for future in wait(futures, POLL_SECONDS, FIRST_COMPLETED).done:
                directory, error = futures.pop(future), future.exception()
                if isinstance(error, UserError) and thread_count > 1:
                    refused.append(directory)
                elif signals.pending is None:
                    on_done(directory, describe_failure(error) if error else None)
    return refused
