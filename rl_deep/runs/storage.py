"""The run directory: creating and locking it, and reading and atomically writing its files."""

import json
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from os import PathLike
from pathlib import Path
from typing import IO, Any

import torch
import yaml
from filelock import FileLock, Timeout

from rl_deep.algos.policy import Policy, policy_from_data
from rl_deep.engine.network import ModuleFactory
from rl_deep.engine.state import capture_state
from rl_deep.errors import RunFailed, UserError, is_from_user_code
from rl_deep.imports import is_in_output_directory
from rl_deep.runs.migrations import FORMAT, migrate_contents

CONFIG, RESULT, METRICS = "config.yaml", "result.json", "metrics.csv"
POLICY, CHECKPOINT, REFERENCE = "policy.pt", "checkpoint.pt", "reference.pt"
_LOCK, _PARTIAL = ".lock", ".partial"


def create_run_directory(out: str | None, label: str, *, may_exist: bool = False) -> Path:
    """Return `out`, which must be empty, or a new directory under outputs/."""
    name = re.sub(r"[^\w.-]+", "-", f"{datetime.now():%Y%m%d-%H%M%S}_{label}")
    require_no_stored_link(Path(out or "outputs").expanduser())
    try:
        for attempt in count(1) if out is None else ():
            directory = Path("outputs", name if attempt == 1 else f"{name}_{attempt}")
            with suppress(FileExistsError):  # another run began in the same second
                if directory.parent.is_file():
                    raise NotADirectoryError(0, "Not a directory", "outputs")
                directory.mkdir(parents=True)
                return directory
        directory = Path(str(out)).expanduser()
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"Cannot create the directory {error.filename}: {error.strerror}."
        ) from None
    if not may_exist:
        require_empty_directory(directory)
    return directory


def require_no_stored_link(path: Path) -> None:
    """Refuse to write under `path` if it passes through a link that a run or comparison holds."""
    for component in (path, *path.parents):
        if component.is_symlink() and is_in_output_directory(component.parent):
            raise UserError(
                f"{component} is a symbolic link inside a stored run, comparison or sweep, and is "
                "not written through. Remove it, or name its target instead."
            )


def require_empty_directory(directory: Path) -> None:
    if any(path.name != _LOCK and path.suffix != _PARTIAL for path in directory.iterdir()):
        hint = (
            f", or continue that run with resume={directory}"
            if (directory / CONFIG).exists()
            else ""
        )
        raise UserError(f"out={directory} is not empty. Name a new directory{hint}.")


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock on `directory`. The system releases it if the process is killed."""
    require_no_stored_link(directory)
    lock_path = directory / _LOCK
    try:
        if lock_path.is_symlink() or (lock_path.is_file() and lock_path.stat().st_nlink > 1):
            lock_path.unlink()  # it would lock, or create, a file elsewhere
        lock = FileLock(lock_path).acquire(timeout=0)
    except Timeout:
        raise UserError(f"Another process is writing to {directory}.") from None
    except OSError as error:
        raise UserError(f"Cannot write to {directory}: {error.strerror}.") from None
    with lock:
        yield


@contextmanager
def explain_write_errors(path: Path) -> Iterator[None]:
    """Turn an `OSError` into a message that names `path`."""
    try:
        yield
    except OSError as error:
        raise RunFailed(
            f"Cannot write {path}: {error.strerror or error}. Files saved earlier are intact. "
            "Fix the cause, then repeat the command or continue a run with resume=RUN."
        ) from None


@contextmanager
def replace_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Write a file atomically. It is a new inode, so no symbolic or hard link is followed."""
    partial_path = path.with_name(path.name + _PARTIAL)
    with explain_write_errors(path):
        partial_path.unlink(missing_ok=True)
        try:
            with partial_path.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial_path.replace(path)
        finally:
            partial_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replace_atomically(path) as file:
        file.write(text.encode())


def write_config(directory: Path, data: dict[str, Any]) -> None:
    require_no_stored_link(directory)
    text = yaml.safe_dump({"format": FORMAT, **data}, sort_keys=False, allow_unicode=True)
    write_text(directory / CONFIG, text)


def write_result(directory: Path, result: dict[str, Any]) -> None:
    write_text(directory / RESULT, json.dumps({"format": FORMAT, **result}, indent=2) + "\n")


def write_tensors(path: Path, **contents: object) -> None:
    with replace_atomically(path) as file:
        try:
            torch.save({"format": FORMAT, **capture_state(contents, copy=False)}, file)
        except RuntimeError as error:  # torch wraps the OSError of a full disk
            raise (error.__context__ or error) from None


@contextmanager
def explain_read_errors(path: Path) -> Iterator[None]:
    """Turn the errors of a missing or damaged file into `UserError`, except user code's own."""
    if not path.is_file():
        raise UserError(
            f"{path.parent} is not a run, or not a finished one: it has no {path.name}."
        )
    try:
        yield
    except (UserError, RunFailed, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        if is_from_user_code(error):
            raise
        reason = f"{type(error).__name__}: {error}".splitlines()[0][:200]
        raise UserError(f"{path} is damaged, or is not rl_deep's ({reason})") from None


def read_file(path: Path) -> dict[str, Any]:
    """Return a YAML, JSON or tensor file as data in the current format. Nothing is executed."""
    with explain_read_errors(path):
        if path.suffix == ".pt":
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():  # torch itself ignores the checksums
                    raise ValueError("a checksum does not match")
            contents = dict(torch.load(path, weights_only=True))
        else:
            parse = json.loads if path.suffix == ".json" else yaml.safe_load
            contents = dict(parse(path.read_text(encoding="utf-8")))
        if (version := contents.pop("format")) > FORMAT:
            raise UserError(
                f"{path} has format {version}, and this rl_deep reads up to {FORMAT}. Upgrade it."
            )
        migrate_contents(path.name, contents, version)
    return contents


def read_policy(path: Path, network: ModuleFactory | None) -> Policy:
    with explain_read_errors(path):
        return policy_from_data(read_file(path)["policy"], network)


def load_policy(run: str | PathLike[str], last: bool, network: ModuleFactory | None) -> Policy:
    return read_policy(Path(run).expanduser() / (CHECKPOINT if last else POLICY), network)
