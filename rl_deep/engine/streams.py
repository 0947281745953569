"""CUDA streams that no two owners share. Torch's own pool repeats after 32."""

import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

# Streams are reused and never destroyed, since torch's allocator keeps blocks by stream.
_free_streams: dict[int, list[torch.cuda.Stream]] = defaultdict(list)
_stream_handles: list[Any] = []


def acquire_stream(owner: object, device: torch.device) -> torch.cuda.Stream:
    """Return a stream that is reserved until `owner` is garbage collected."""
    from cuda.core import Device  # slow to import, and needed only with a GPU

    with torch.cuda.device(device):
        index = torch.cuda.current_device()
        try:
            stream = _free_streams[index].pop()
        except IndexError:
            (cuda_device := Device(index)).set_current()
            _stream_handles.append(handle := cuda_device.create_stream())
            stream = torch.cuda.get_stream_from_external(int(handle.handle), index)
    weakref.finalize(owner, _free_streams[index].append, stream)
    return stream


def run_on_stream(
    stream: torch.cuda.Stream,
    function: Callable[[], None],
    concurrently: Callable[[], None] = lambda: None,
) -> None:
    """Fork `function` onto `stream`, run `concurrently` on the current stream, and join."""
    current = torch.cuda.current_stream(stream.device)
    stream.wait_stream(current)
    try:
        with torch.cuda.stream(stream):
            function()
        concurrently()
    finally:  # a capture cannot end while a stream is unjoined
        current.wait_stream(stream)
