"""What may be imported from the working directory, which may hold someone else's run.

Libraries probe for optional modules such as `dill`, so a directory on `sys.path` can run code that
nobody named. The working directory is therefore served by a finder, and only to the user's code.

This module runs before `sys.path` is safe, so at the top it imports only what Python has loaded.
"""
# ruff: noqa: PTH109, PTH118, PTH120, PTH208

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import FrameType

# The files that identify a run, a comparison or a sweep.
_MARKER_FILES = (
    ("policy.pt",),
    ("config.yaml", "checkpoint.pt"),
    ("config.yaml", "metrics.csv"),
    ("report.html", "summary.csv"),
    ("multirun.yaml",),
)
# Libraries load these from the working directory, and both can name code to run.
_LIBRARY_CONFIG_FILES = (".numba_config.yaml", "matplotlibrc")
_PACKAGE_ROOT = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
_SAFE_PATH_VALUE = "rl_deep"  # distinguishes our PYTHONSAFEPATH from the user's


class _WorkingDirectoryFinder:
    """Last on `sys.meta_path`, so an installed module always wins."""

    def __init__(self) -> None:
        self.allowed_names: set[str] = set()
        self.serves_main = False  # whether `__main__` had the directory on its `sys.path`
        self._directories: dict[str, str] = {}  # by module found: it may call os.chdir later

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        if path is not None:  # a submodule, which its package finds
            return None
        is_allowed = name in self.allowed_names
        directory = self._find_user_directory(sys._getframe(1)) or (is_allowed and os.getcwd())
        if not directory:
            return None
        from importlib.machinery import PathFinder

        if spec := PathFinder.find_spec(name, [directory]):
            self._directories[name] = directory
        return spec

    def _find_user_directory(self, frame: "FrameType | None") -> str | None:
        """Return the directory of user code, unless rl_deep or a library's import is nearer."""
        while frame is not None:
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            if package == "rl_deep":
                return None
            directory = self._directories.get(package) or os.getcwd()
            source = os.path.join(directory, package)
            is_local = frame.f_code.co_filename.startswith((f"{source}.py", source + os.sep))
            if is_local or (package == "__main__" and self.serves_main):
                return directory
            if frame.f_code.co_name == "<module>":
                return None
            frame = frame.f_back
        return None


_finder = _WorkingDirectoryFinder()


def is_output_directory(directory: "str | os.PathLike[str]") -> bool:
    """Return whether `directory` holds the files of a run, a comparison or a sweep."""
    return any(
        all(os.path.lexists(os.path.join(directory, name)) for name in names)
        for names in _MARKER_FILES
    )


def is_in_output_directory(directory: "str | os.PathLike[str]") -> bool:
    """Return whether `directory` is a run, a comparison or a sweep, or lies inside one."""
    path = os.path.realpath(directory)
    parent = os.path.dirname(path)
    return is_output_directory(path) or (parent != path and is_in_output_directory(parent))


def _exposes_stored_code() -> bool:
    """Return whether the working directory, on `sys.path`, would make stored files importable."""
    if is_in_output_directory(os.curdir):
        return True
    names = os.listdir() if os.access(os.curdir, os.R_OK) else []
    packages = (name for name in names if name.isidentifier() and is_output_directory(name))
    return any(
        name.endswith((".py", ".pyc", ".so", ".pyd"))
        for package in packages
        for _, _, file_names in os.walk(package)
        for name in file_names
    )


def _install_finder() -> None:
    if _finder not in sys.meta_path:
        sys.meta_path.append(_finder)


def isolate_working_directory() -> None:
    """Take the working directory off `sys.path`, here and in child interpreters."""
    directory = os.path.realpath(os.curdir)
    if directory != _PACKAGE_ROOT:  # workers need that entry to import an uninstalled checkout
        sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != directory]
    # `python -c` and `-m` search it first: workers, launchers and resource trackers start that way.
    os.environ["PYTHONSAFEPATH"] = os.environ.get("PYTHONSAFEPATH") or _SAFE_PATH_VALUE
    _install_finder()


def isolate_stored_code() -> None:
    """Isolate the working directory if it exposes a run. Otherwise `sys.path` is left alone."""
    if sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)] in ("rl_deep", "-mrl_deep"):
        isolate_working_directory()  # `python -m rl_deep` imports the package before the command
    elif _exposes_stored_code():
        if os.path.realpath(os.curdir) in map(os.path.realpath, sys.path):
            _finder.serves_main = True  # the caller's own imports keep working
        isolate_working_directory()


def refuse_stored_library_configs() -> None:
    """Raise `UserError` if a library would load a stored run's file as its own configuration."""
    from rl_deep.errors import UserError

    for name in filter(os.path.lexists, _LIBRARY_CONFIG_FILES):
        if is_in_output_directory(os.curdir):
            raise UserError(
                f"The working directory belongs to a stored run and contains {name}, which a "
                "library would load and which can name code. Start from another directory."
            )


def allow_module(reference: str) -> None:
    """Let the module in `module:name` be found in the working directory, with its own imports."""
    package = reference.partition(":")[0].partition(".")[0]
    if package == "rl_deep":
        return
    _finder.allowed_names.add(package)
    _install_finder()
    # A script that the user's code starts expects its own directory on `sys.path`.
    if os.environ.get("PYTHONSAFEPATH") == _SAFE_PATH_VALUE and not _exposes_stored_code():
        del os.environ["PYTHONSAFEPATH"]


def list_local_modules() -> list[str]:
    """Return the top-level modules that this process may import from the working directory."""
    return sorted({*_finder.allowed_names, *_finder._directories})


def import_user_module(reference: str, setting: str) -> None:
    """Import the module in `module:name`, which the user typed as `setting` or has trusted.

    A missing module is a `UserError`. An error in the module's own code propagates unchanged.
    """
    from importlib import import_module

    from gymnasium import registry

    from rl_deep.errors import UserError

    module, colon, _ = reference.partition(":")
    module = module if colon else module.partition(".")[0]
    problem = f"{setting}={reference} is not valid."
    if not all(part.isidentifier() for part in module.split(".")):
        raise UserError(f"{problem} It should be module:name, where module is not a file path.")
    allow_module(module)
    known_ids = set(registry)
    try:
        import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise UserError(
            f"{problem} The module '{error.name}' is neither installed nor in {os.getcwd()}."
        ) from None
    # Gymnasium imports these on the module's behalf, when it makes the environment.
    for spec in (registry[env_id] for env_id in registry.keys() - known_ids):
        for entry_point in (spec.entry_point, *(w.entry_point for w in spec.additional_wrappers)):
            if isinstance(entry_point, str):
                allow_module(entry_point)


def load_user_object(reference: str, setting: str) -> object:
    """Return the object that `module:name` names. See `import_user_module`."""
    from pkgutil import resolve_name

    from rl_deep.errors import UserError

    import_user_module(reference, setting)
    try:
        return resolve_name(reference)
    except (AttributeError, ValueError) as error:
        raise UserError(f"{setting}={reference} cannot be loaded: {error}") from None
