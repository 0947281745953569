"""Learning curves, in metrics.csv and in TensorBoard's event file."""

import csv
import os
import time
from collections import defaultdict
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from rl_deep.runs.storage import (
    METRICS,
    explain_read_errors,
    explain_write_errors,
    replace_atomically,
)
from rl_deep.settings import flatten_mapping

_NON_HYPERPARAMETER_KEYS = {"out", "quiet", "algo.type", "env.type"}
_EVENTS_PREFIX = "events.out.tfevents"
_HEADER = b"step,seconds,metric,value\n"


class Point(NamedTuple):
    step: int
    seconds: float
    metric: str
    value: float


def read_points(directory: Path) -> list[Point]:
    with explain_read_errors(directory / METRICS):
        return _parse_points((directory / METRICS).read_bytes())


def _parse_points(contents: bytes) -> list[Point]:
    rows = list(csv.reader(contents.decode().splitlines()))[1:]
    return [Point(int(step), float(t), name, float(value)) for step, t, name, value in rows]


def read_curves(directory: Path) -> dict[str, list[Point]]:
    curves = defaultdict(list)
    for point in read_points(directory):
        curves[point.metric].append(point)
    return dict(curves)


class MetricLogger:
    """`kept_size` is the size that metrics.csv had at the checkpoint being resumed, if any.

    Later lines are dropped, since their steps will be repeated, and the event file is rewritten
    from the rest. Logged steps therefore never decrease.
    """

    def __init__(self, directory: Path, config: dict[str, Any], kept_size: int = 0) -> None:
        self._path, contents, kept_points = directory / METRICS, _HEADER, []
        if kept_size and self._path.is_file():
            with explain_read_errors(self._path), self._path.open("rb") as file:
                contents = file.read(kept_size) or _HEADER
                kept_points = _parse_points(contents)
        # A new file: appending to the stored one would write through a symbolic or hard link.
        with replace_atomically(self._path) as file:
            file.write(contents)
        with explain_write_errors(directory):
            # One line per value: which metrics exist varies between log points and algorithms.
            self._csv = self._path.open("ab")
            for old_path in directory.glob(f"{_EVENTS_PREFIX}.*"):
                old_path.unlink()
            self._events = RecordWriter(
                (directory / f"{_EVENTS_PREFIX}.{time.time():.6f}").open("xb")
            )
        now = time.time() - (kept_points[-1].seconds if kept_points else 0)
        self._write_event(now, file_version="brain.Event:2")
        self._write_event(now, session_log=SessionLog(status=SessionLog.START))
        hyperparameters = {
            key: value if isinstance(value, int | float) else str(value)
            for key, value in flatten_mapping(config)
            if key not in _NON_HYPERPARAMETER_KEYS
        }
        # In the same file as the curves, so that TensorBoard shows the job as one run.
        self._write_event(now, summary=hparams_pb(hyperparameters, trial_id=str(directory)))
        for (step, seconds), points in groupby(kept_points, lambda point: point[:2]):
            self._write_scalars(now + seconds, step, {p.metric: p.value for p in points})

    def write_metrics(self, step: int, seconds: float, metrics: dict[str, float]) -> None:
        self._write_scalars(time.time(), step, metrics)
        lines = (f"{step},{seconds:.6f},{name},{value:.10g}\n" for name, value in metrics.items())
        with explain_write_errors(self._path):
            self._csv.write("".join(lines).encode())
            self._csv.flush()

    def sync_to_disk(self) -> int:
        """Make metrics.csv durable, and return its size in bytes."""
        with explain_write_errors(self._path):
            os.fsync(self._csv.fileno())
        return self._csv.tell()

    def _write_scalars(self, wall_time: float, step: int, metrics: dict[str, float]) -> None:
        values = [Summary.Value(tag=name, simple_value=value) for name, value in metrics.items()]
        self._write_event(wall_time, step=step, summary=Summary(value=values))

    def _write_event(self, wall_time: float, **fields: object) -> None:
        with explain_write_errors(self._path.with_name(f"{_EVENTS_PREFIX}.*")):
            self._events.write(Event(wall_time=wall_time, **fields).SerializeToString())
            self._events.flush()

    def close(self) -> None:
        with explain_write_errors(self._path), self._csv:
            self._events.close()
