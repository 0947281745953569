# Sourced by the checks that install into a temporary virtual environment.
set -euo pipefail
checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Create $scratch/venv with Python $1, from PATH, from pyenv, or else from conda-forge.
create_environment() {
    PYENV_VERSION=$1 "python$1" -m venv "$scratch/venv" 2>/dev/null && return
    micromamba create --quiet --yes --prefix "$scratch/python" --channel conda-forge "python=$1"
    "$scratch/python/bin/python" -m venv "$scratch/venv"
}

# Fail unless run directory $1 has a return_mean of at least $2.
require_return() {
    "$scratch/venv/bin/python" - "$@" <<'END'
import json, pathlib, sys
value = json.loads(pathlib.Path(sys.argv[1], "result.json").read_text())["return_mean"]
print(f"Python {sys.version.split()[0]}, {sys.argv[1]}: return_mean {value}")
sys.exit(value < float(sys.argv[2]))
END
}
