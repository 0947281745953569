"""The bookkeeping around CUDA graphs, with stand-ins for torch's graphs and streams."""

import gc
import warnings
from contextlib import nullcontext

import pytest
import torch

from rl_deep import UserError
from rl_deep.engine import graph


class Recorder:
    """A function that counts its executions, and a graph class that records its calls."""

    __name__ = "update"

    def __init__(self):
        self.execution_count, self.capture, self.replayed_sizes = 0, None, []
        self.on_call = lambda: None

    def __call__(self):
        self.on_call()
        if self.capture is None:
            self.execution_count += 1
        else:
            assert not gc.isenabled()
            self.capture.call_count += 1

    def create_graph(recorder):
        class Graph:
            call_count = 0

            def capture_begin(self, pool, capture_error_mode):
                recorder.capture = self

            def capture_end(self):
                recorder.capture = None

            def pool(self):
                return None

            def replay(self):
                recorder.execution_count += self.call_count
                recorder.replayed_sizes.append(self.call_count)

        return Graph()


@pytest.fixture
def recorder(monkeypatch):
    recorder = Recorder()
    monkeypatch.setattr(torch.cuda, "CUDAGraph", recorder.create_graph)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "get_sync_debug_mode", lambda: 0)
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", lambda mode: None)
    monkeypatch.setattr(graph, "acquire_stream", lambda *_: "stream")
    monkeypatch.setattr(graph, "run_on_stream", lambda stream, function: function())
    return recorder


def test_a_call_does_the_work_count_times_in_few_replays(recorder):
    graphed = graph.Graphed(recorder, torch.device("cpu"), pytest.fail)
    graphed(100)
    assert (recorder.execution_count, recorder.replayed_sizes) == (100, [32, 32, 32, 2, 1])
    assert gc.isenabled()


def test_a_function_that_synchronizes_runs_eagerly_with_one_note(recorder):
    notes = []
    recorder.on_call = lambda: (
        recorder.execution_count < graph.MAX_WARM_UP_CALLS
        and warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
    )
    graph.Graphed(recorder, torch.device("cpu"), notes.append)(10)
    assert (recorder.execution_count, recorder.replayed_sizes, len(notes)) == (10, [], 1)


def test_a_failed_capture_ends_the_capture_and_the_run(recorder):
    def fail_during_capture():
        if recorder.capture:
            raise RuntimeError("operation not permitted when stream is capturing")

    recorder.on_call = fail_during_capture
    with pytest.raises(UserError, match=r"not permitted.*cuda\.graphs=false"):
        graph.Graphed(recorder, torch.device("cpu"), pytest.fail)(2)
    assert (recorder.capture, recorder.execution_count) == (None, 1)
