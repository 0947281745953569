"""Replaying a function as a CUDA graph: one launch, in place of hundreds of small ones.

The function must take no arguments, never synchronize with the host, and keep whatever changes in
tensors that outlive it. Random numbers come from such tensors, and not from torch's generator.
"""

import gc
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import torch

from rl_deep.engine.streams import acquire_stream, run_on_stream
from rl_deep.errors import UserError

MAX_REPEATS = 32  # calls of the function in one graph
MAX_WARM_UP_CALLS = 3  # the first ones may synchronize only to initialize a library

_capture_lock = threading.Lock()  # torch allows one capture at a time
_is_sharing_process = ContextVar("is_sharing_process", default=False)


@contextmanager
def use_own_stream(device: str) -> Iterator[None]:
    """Give this thread a stream, so that its work overlaps that of other threads on `device`.

    Its functions must be capturable: the check for that is process-wide, so it is skipped.
    """
    owner, token = threading.Event(), _is_sharing_process.set(True)
    try:
        with torch.cuda.stream(acquire_stream(owner, torch.device(device))):
            yield
    finally:
        _is_sharing_process.reset(token)


class Graphed:
    """A call does the work exactly `count` times. The warm-up calls are the first real ones, and
    capturing runs nothing, so neither changes what is learned.
    """

    def __init__(
        self, function: Callable[[], None], device: torch.device, warn: Callable[[str], None]
    ) -> None:
        self._function, self._device, self._warn = function, device, warn
        self._warm_up_count, self._is_capturable = 0, False
        self._stream: torch.cuda.Stream | None = None
        self._graphs: dict[int, torch.cuda.CUDAGraph] = {}  # by their number of calls

    def __call__(self, count: int = 1) -> None:
        while count > 0:
            repeats = 1
            if self._is_capturable:
                repeats = min(1 << (count.bit_length() - 1), MAX_REPEATS)
                (self._graphs.get(repeats) or self._capture(repeats)).replay()
            elif self._warm_up_count < MAX_WARM_UP_CALLS:
                # Capture is not allowed on the default stream, and warm-up must use the same one.
                self._stream = self._stream or acquire_stream(self, self._device)
                run_on_stream(self._stream, self._warm_up)
            else:
                self._function()
            count -= repeats

    def _warm_up(self) -> None:
        """A synchronization rules capture out, more safely than a failed capture would."""
        self._warm_up_count += 1
        if _is_sharing_process.get():
            with _capture_lock:  # so that one thread compiles, and the others reuse its kernels
                self._function()
            self._is_capturable = True
            return
        previous_mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                self._function()
            finally:
                torch.cuda.set_sync_debug_mode(previous_mode)
        messages = [str(warning.message) for warning in caught or ()]
        self._is_capturable = not any("synchronizing CUDA operation" in m for m in messages)
        if not self._is_capturable and self._warm_up_count == MAX_WARM_UP_CALLS:
            self._warn(
                f"'{self._function.__name__}' synchronizes with the host, which CUDA graph capture "
                "does not allow, so it runs eagerly."
            )

    def _capture(self, repeats: int) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        # These graphs replay one at a time and keep no result, so they can share memory.
        pool = next((other.pool() for other in self._graphs.values()), None)
        with _capture_lock, _pause_garbage_collector(), torch.cuda.stream(self._stream):
            if not _is_sharing_process.get():  # it synchronizes every stream
                torch.cuda.empty_cache()  # a graph's pool cannot reuse the warm-up's blocks
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                for _ in range(repeats):
                    self._function()
                graph.capture_end()
            except BaseException as error:
                with suppress(RuntimeError):
                    graph.capture_end()
                if not isinstance(error, RuntimeError) or isinstance(error, torch.OutOfMemoryError):
                    raise
                # The stream and the allocator are now in no state that allows eager running.
                raise UserError(
                    f"'{self._function.__name__}' cannot be captured as a CUDA graph "
                    f"({str(error).splitlines()[0]}). Use cuda.graphs=false."
                ) from error
        self._graphs[repeats] = graph
        return graph


@contextmanager
def _pause_garbage_collector() -> Iterator[None]:
    """Collecting an earlier run's graph during a capture would invalidate the capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
