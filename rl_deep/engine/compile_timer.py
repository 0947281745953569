"""Measuring the time spent on compilation, so that training times can exclude it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import override

from numba.core import event

_running_timers: ContextVar[tuple[object, ...]] = ContextVar("running_timers", default=())


class CompileTimer(event.Listener):
    """Counts the seconds that Numba spends compiling kernels or loading them from its cache."""

    def __init__(self, on_first_compile: Callable[[], None] | None = None) -> None:
        self.seconds = 0.0
        self._on_first_compile = on_first_compile
        self._depth = 0
        self._start_time = 0.0

    @contextmanager
    def measure(self) -> Iterator[None]:
        token = _running_timers.set((*_running_timers.get(), self))
        try:
            with (
                event.install_listener("numba:compiler_lock", self),
                event.install_listener("numba:compile", self),
            ):
                yield
        finally:
            _running_timers.reset(token)

    @override
    def notify(self, raised: event.Event) -> None:
        if self in _running_timers.get():  # listeners are process-wide, and runs may be threads
            self.on_start(raised) if raised.is_start else self.on_end(raised)

    @override
    def on_start(self, started: event.Event) -> None:
        if started.kind == "numba:compile" and self._on_first_compile:
            self._on_first_compile()
            self._on_first_compile = None
        if self._depth == 0:
            self._start_time = time.perf_counter()
        self._depth += 1

    @override
    def on_end(self, ended: event.Event) -> None:
        self._depth -= 1
        if self._depth == 0:
            self.seconds += time.perf_counter() - self._start_time
