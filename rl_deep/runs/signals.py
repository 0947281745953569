"""Deferring a request to stop until the run has been saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any, ClassVar


class ThreadStopped(BaseException):
    """Ends a thread's run in place of a signal, which only the main thread receives."""


class Signals:
    """In another thread, this reports the signals that the main thread is deferring."""

    _main_thread_instance: ClassVar["Signals | None"] = None

    def __init__(self) -> None:
        self._received: list[int] = []
        self._handlers: dict[int, Any] = {}

    @property
    def pending(self) -> int | None:
        """The first signal that was received and has not been delivered."""
        owner = self if _is_main_thread() else Signals._main_thread_instance or self
        return next(iter(owner._received), None)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        if not _is_main_thread():
            yield
            return
        signal_numbers: list[int] = [signal.SIGINT, signal.SIGTERM]
        # Slurm's time-limit warning, if submitit has a handler that requeues the job.
        if hasattr(signal, "SIGUSR2") and callable(signal.getsignal(signal.SIGUSR2)):
            signal_numbers.append(signal.SIGUSR2)
        handled = (n for n in signal_numbers if signal.getsignal(n) not in (signal.SIG_IGN, None))
        self._handlers = {number: signal.signal(number, self._record_signal) for number in handled}
        outer, Signals._main_thread_instance = Signals._main_thread_instance, self
        try:
            yield
        finally:
            Signals._main_thread_instance = outer
            for number, handler in self._handlers.items():
                signal.signal(number, handler)
            self._raise_pending()

    def deliver(self) -> None:
        """Pass every pending signal to its original handler, which usually does not return."""
        if not _is_main_thread():
            raise ThreadStopped
        with ExitStack() as stack:
            for number, handler in self._handlers.items():
                stack.callback(signal.signal, number, signal.signal(number, handler))
            self._raise_pending()

    def _record_signal(self, number: int, _: FrameType | None) -> None:
        if number not in self._received:
            self._received.append(number)
        elif number == signal.SIGINT:  # a second Ctrl-C is not deferred
            self._received.remove(number)
            raise KeyboardInterrupt

    def _raise_pending(self) -> None:
        received, self._received = self._received, []
        # A default action ends the process at once, so Python handlers run first. The stack runs
        # each callback even if an earlier one raises.
        received.sort(key=lambda number: not callable(self._handlers[number]))
        with ExitStack() as stack:
            for number in reversed(received):
                stack.callback(signal.raise_signal, number)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
