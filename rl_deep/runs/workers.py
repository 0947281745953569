"""Worker processes that stop on a signal to their parent, and never outlive it.

This module imports nothing slow, so that a worker watches its parent from its start.
"""

import multiprocessing
import os
import signal
import subprocess
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait

import psutil

from rl_deep.errors import RunFailed, UserError
from rl_deep.runs.signals import Signals

POLL_SECONDS = 0.1
SAVE_TIMEOUT = 60.0  # seconds to save after SIGTERM, where no user can press Ctrl-C again


class _Worker[T]:
    def __init__(self) -> None:
        # Spawned, since neither CUDA nor a BLAS thread pool survives a fork.
        context = multiprocessing.get_context("spawn")
        self.connection, child_connection = context.Pipe()
        self.process = context.Process(target=_serve, args=(child_connection,))
        # The worker inherits SIG_IGN, so Ctrl-C reaches it once: as its parent's SIGTERM.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            self.process.start()
        finally:
            signal.signal(signal.SIGINT, handler)
        child_connection.close()

    def submit(self, function: Callable[[T], object], item: T) -> None:
        self.item = item
        with suppress(ConnectionError):  # a dead worker is reported by `receive_error`
            self.connection.send((function, item))

    def is_ready(self) -> bool:
        return self.connection.poll() or not self.process.is_alive()

    def receive_error(self) -> str | None:
        """Return the error message for the submitted item, or None if it succeeded."""
        with suppress(EOFError, ConnectionError):
            if self.connection.poll():
                error: str | None = self.connection.recv()
                return error
        self.process.join()
        return f"its worker process exited with code {self.process.exitcode}"


def run_in_workers[T](
    function: Callable[[T], object],
    items: Iterable[T],
    worker_count: int,
    on_done: Callable[[T, str | None], object],
) -> None:
    """Call `function(item)` in worker processes, and then `on_done(item, error message or None)`.

    A worker that dies fails only its own item. On SIGINT or SIGTERM no further item starts, each
    busy worker gets SIGTERM, and the signal takes effect here once all have exited.
    """
    queue, signals = deque(items), Signals()
    workers: list[_Worker[T]] = []
    busy: list[_Worker[T]] = []
    with signals.deferred():
        try:
            while (queue or busy) and signals.pending is None:
                if queue and len(busy) < worker_count:
                    idle = [w for w in workers if w not in busy and w.process.is_alive()]
                    if not idle:
                        workers.append(_Worker())
                    busy.append((idle or workers)[-1])
                    busy[-1].submit(function, queue.popleft())
                    continue
                wait([worker.connection for worker in busy], POLL_SECONDS)
                for worker in [worker for worker in busy if worker.is_ready()]:
                    busy.remove(worker)
                    on_done(worker.item, worker.receive_error())
        finally:
            _stop_workers(workers, busy)


def _stop_workers[T](workers: Sequence[_Worker[T]], busy: Sequence[_Worker[T]]) -> None:
    try:
        for worker in busy:
            worker.process.terminate()
        for worker in workers:
            worker.connection.close()  # an idle worker exits at the end of its input
        for worker in workers:
            worker.process.join()
    finally:  # after a second Ctrl-C
        for worker in workers:
            if worker.process.is_alive():
                _kill_process_tree(psutil.Process(worker.process.pid))
                worker.process.join()


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            (function, item), message = connection.recv(), None
            try:
                function(item)
            except Exception as error:
                message = describe_failure(error)
            connection.send(message)


def describe_failure(error: BaseException) -> str:
    """Print the traceback that the user needs, if any, and return a line about `error`."""
    if not isinstance(error, UserError | RunFailed):
        traceback.print_exception(error)
        return f"{type(error).__name__}: {error}"
    if error.__cause__ is not None:
        traceback.print_exception(error.__cause__)
    return str(error)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(SAVE_TIMEOUT)
    _kill_process_tree(psutil.Process())


def _kill_process_tree(root: psutil.Process) -> None:
    for process in [*root.children(recursive=True), root]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def run_command(arguments: Sequence[str]) -> None:
    """Run a command from a worker, and forward SIGTERM to all the processes that it starts."""
    signals = Signals()
    with signals.deferred(), subprocess.Popen(arguments) as command:
        while command.poll() is None and signals.pending is None:
            time.sleep(POLL_SECONDS)
        if signals.pending is None:
            return
        processes = psutil.Process().children(recursive=True)
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        deadline = time.monotonic() + SAVE_TIMEOUT
        while any(map(_is_running, processes)) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
