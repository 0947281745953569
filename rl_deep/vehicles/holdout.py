"""Dividing recorded drives between training and scoring, and recording which were used."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rl_deep.vehicles.drive import MIN_METRES, MIN_SECONDS
from rl_deep.vehicles.leaders import Leader
from rl_deep.vehicles.traces import format_count, format_names

# Of each part of a single drive that is split. A shorter one's saving depends on where it is cut.
MIN_SEGMENT_SECONDS = 600
# Format 1 recorded one checksum, of the speeds of all drives. Its migration adds this prefix.
SPEEDS_ONLY = "speeds:"


@dataclass(frozen=True)
class Split:
    training: list[Leader]
    held_out: list[Leader]
    description: str  # of `held_out`
    record: str  # "USE:CHECKSUM" for each drive, where USE is all, part or none


def _get_speed_checksum(checksum: str) -> str:
    return checksum.partition(".")[0]


def _can_be_scored(leader: Leader, dt: float) -> bool:
    metres = leader.position[-1] - leader.position[0]
    return bool((len(leader.speed) - 1) * dt >= MIN_SECONDS and metres >= MIN_METRES)


def split_drives(drives: Sequence[Leader], share: float, dt: float) -> Split:
    """Hold out `share` of the drives, at least one. Of a single drive, hold out the end.

    The choice ignores the run's seed, so that all runs of a comparison are scored alike.
    """
    # Copies of a drive count once, and stay on one side of the split.
    keys = [_get_speed_checksum(drive.checksum) for drive in drives]
    scorable = {k: d for k, d in zip(keys, drives, strict=True) if share and _can_be_scored(d, dt)}
    uses, heads, held_out, description = {}, {}, [], ""
    if len(scorable) > 1:
        count = min(max(round(share * len(scorable)), 1), len(scorable) - 1)
        # Evenly spaced by duration, so that both sides have long and short drives.
        ranked = sorted(scorable, key=lambda key: (len(scorable[key].speed), key))
        ranks = ((2 * n + 1) * len(ranked) - 1 for n in range(count))
        uses = {ranked[rank // (2 * count)]: "none" for rank in ranks}
        held_out = [drive for key, drive in scorable.items() if key in uses]
        names = format_names([drive.name for drive in held_out])
        description = f"{format_count(count, 'held-out drive')} ({names})"
    elif scorable:
        ((key, drive),) = scorable.items()
        steps, min_steps = len(drive.speed) - 1, round(MIN_SEGMENT_SECONDS / dt)
        cut = steps - max(round(share * steps), min_steps)
        if cut >= min_steps and _can_be_scored(tail := drive.get_segment(cut, None, "end"), dt):
            uses, heads = {key: "part"}, {key: drive.get_segment(0, cut, "start")}
            held_out = [tail]
            description = f"the held-out last {(steps - cut) * dt:g} s of {drive.name}"
    pairs = list(zip(keys, drives, strict=True))
    training = [heads.get(key, drive) for key, drive in pairs if uses.get(key) != "none"]
    record = " ".join(f"{uses.get(key, 'all')}:{drive.checksum}" for key, drive in pairs)
    return Split(training, held_out, description, record)


def compute_speeds_record(drives: Sequence[Leader]) -> str:
    speeds = np.concatenate([drive.speed for drive in drives])
    return f"{SPEEDS_ONLY}{zlib.crc32(speeds.round(6).tobytes()):08x}"


def find_training_use(leader: Leader, drives: Sequence[Leader], record: str | None) -> str:
    """Return how much of `leader` (of `drives`) a run trained on: all, part, none or unknown."""
    if not record or not leader.checksum:
        return "none"
    if record.startswith(SPEEDS_ONLY):
        matches = record in (compute_speeds_record([leader]), compute_speeds_record(drives))
        return "all" if matches else "unknown"
    entries = (entry.partition(":") for entry in record.split())
    uses = {_get_speed_checksum(checksum): use for use, _, checksum in entries}
    return uses.get(_get_speed_checksum(leader.checksum), "none")
