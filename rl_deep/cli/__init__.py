"""The commands: `rl-deep NAME`, or `python scripts/NAME.py` in a checkout."""

import gc
import io
import sys
import traceback
from importlib import import_module

from rl_deep.errors import RunFailed, UserError, is_from_user_code, suggest_choice
from rl_deep.imports import isolate_working_directory, refuse_stored_library_configs

COMMANDS = {
    "train": "train an agent, resume a run, or sweep",
    "solve": "find the exact optimum of a finite task",
    "compare": "compare learners over many seeds",
    "evaluate": "score and show a policy, or a fixed controller",
    "scenarios": "test a cruise controller, with a pass or fail for each scenario",
    "export": "write a policy as ONNX",
}


def _use_thread_lock_in_tqdm() -> None:
    """tqdm's default lock is a semaphore, which Python reports as leaked after a SIGTERM."""
    from threading import RLock

    from tqdm import tqdm

    tqdm.set_lock(RLock())


def main(command: str | None = None) -> None:
    if command is None:
        command = sys.argv.pop(1) if len(sys.argv) > 1 else "--help"
    if command in ("-h", "--help"):
        print("usage: rl-deep COMMAND [KEY=VALUE ...]\n")
        print("\n".join(f"  {name:11}{summary}" for name, summary in COMMANDS.items()))
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for a console without Unicode
    isolate_working_directory()
    try:
        refuse_stored_library_configs()
        if command not in COMMANDS:
            hint = suggest_choice(command, COMMANDS) or f"Choices: {', '.join(COMMANDS)}."
            raise UserError(f"Unknown command '{command}'. {hint}")
        # Torch and Numba create objects by the hundred thousand and keep them all. Searching
        # those for garbage, now and again at exit, would take a fifth of a short run.
        gc.disable()
        module = import_module(f"rl_deep.cli.{command}")
        gc.freeze()
        gc.enable()
        _use_thread_lock_in_tqdm()
        module.main()  # what this creates stays collectable, or Triton reports it as leaked
    except UserError as error:
        if error.__cause__ is not None and is_from_user_code(error.__cause__):
            traceback.print_exception(error.__cause__)
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except RunFailed as error:
        if error.__cause__ is not None:
            traceback.print_exception(error.__cause__)
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
    except BrokenPipeError:  # the reader, such as `head`, closed the pipe
        sys.stdout = None
        sys.exit(141)
    except KeyboardInterrupt:
        sys.exit(130)
