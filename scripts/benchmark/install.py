"""The peers' virtual environment, which keeps their dependencies apart from ours."""

import shutil
import subprocess
import sys
import venv
from pathlib import Path

REQUIREMENTS = Path(__file__).resolve().parent / "peers" / "requirements.txt"


def prepare_peer_python(directory: Path) -> Path:
    """Return the environment's interpreter, creating the environment on first use."""
    python = directory / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    if not directory.exists():
        create_environment(directory, python)
    if not python.exists():
        sys.exit(
            f"{directory} is not a virtual environment. Name one, or a directory to be created."
        )
    return python


def create_environment(directory: Path, python: Path) -> None:
    print(f"Installing the peers into {directory}; this happens once.", file=sys.stderr)
    try:
        venv.create(directory, with_pip=True)
        command = [str(python), "-m", "pip", "install", "-r", str(REQUIREMENTS)]
        if subprocess.run(command, stdout=sys.stderr).returncode:
            sys.exit("Could not install the peers.")
    except BaseException:
        shutil.rmtree(directory, ignore_errors=True)  # or the next run would take it for complete
        raise
