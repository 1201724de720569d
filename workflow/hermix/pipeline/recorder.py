"""Observe which paths and distributions a user's code uses, without replacing any function.

Audit events report Python's own reads, writes and subprocesses. `sys.monitoring` reports the first
argument of each call, which covers tests of a path and the files that a compiled library opens.
"""

import contextlib
import os
import sys
import sysconfig
import threading
import time
import traceback
import types
import urllib.parse
from collections.abc import Iterator
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from hermix.pipeline.dependencies import (
    Dependencies,
    compute_listing_digest,
    compute_path_state,
    get_version,
    list_entry_names,
)

_IGNORED_PREFIXES = ("/dev/", "/proc/", "/sys/", sysconfig.get_path("stdlib") + os.sep)
_INSTALL_DIRECTORY_NAMES = {"site-packages", "dist-packages"}
_CACHE_NAMES = {"__pycache__", ".snakemake", "snakemake-runtime-cache", ".nbi", ".nbc"}
_IMPORT_SYSTEM_MODULES = ("_frozen_importlib", "importlib._", "importlib.metadata", "zipimport")
_SYSTEM_QUERY_MODULES = {"ctypes.util", "platform"}  # Their subprocesses read no user's file.
_SUBPROCESS_EVENTS = {"subprocess.Popen", "_posixsubprocess.fork_exec"} | {
    f"os.{name}" for name in ("exec", "fork", "forkpty", "posix_spawn", "system")
}
_CREATED_PATH_INDEX_BY_EVENT = {"os.mkdir": 0, "os.link": 1, "os.rename": 1, "os.symlink": 1}
_READ_EVENTS = {"open", "os.listdir", "os.scandir", "sqlite3.connect"}
_FILE_EVENTS = {*_READ_EVENTS, *_CREATED_PATH_INDEX_BY_EVENT, "tempfile.mkdtemp"}
_PATH_TESTS = {id(function) for function in (os.access, os.lstat, os.readlink, os.stat)}
_PATH_FUNCTION_NAMES = frozenset({"access", "lstat", "readlink", "stat", "Dataset"})
_NETCDF_MODES = {"r", "r+", "a", "w"}
_AUDITED_PACKAGES = {*sys.stdlib_module_names, "llvmlite", "numba", "numpy"} - {"ctypes"}
_PYTHON_FUNCTION_TYPES = types.FunctionType, types.MethodType
_NAMED_TYPES = (
    *_PYTHON_FUNCTION_TYPES,
    types.BuiltinFunctionType,
    types.MethodDescriptorType,
    type,
)
_MAX_PATH_LENGTH = 4096
_TOOL_ID = 4  # `sys.monitoring` assigns it to no debugger, profiler or coverage tool.


class DependencyRecorder:
    """Record, from construction on, each path that this process reads or tests, and each import.

    A file is digested when it is first used. What the process itself writes is no dependency, and
    the files of an installed distribution are covered by its version.

    Attributes
    ----------
    edited_files : list of Path
        After `stop_recording`, the files that another process edited after this one had read them.
    """

    def __init__(self, excluded_paths: list[str]) -> None:
        # The job's code digest covers the modules that its script has imported.
        self._excluded_paths = {Path(p).absolute() for p in excluded_paths}
        self._excluded_paths.update(path for _, path in _iterate_module_files())
        self.edited_files: list[Path] = []
        self._read_paths: set[Path] = set()
        self._written_paths: set[Path] = set()
        self._temporary_directories: set[Path] = set()
        self._states: dict[Path, str | None] = {}
        self._listings: dict[Path, set[str]] = {}
        self._new_paths: set[Path] = set()  # Modified between construction and their first use.
        self._times_before_call: dict[Path, float | None] = {}
        self._untracked = ""
        self._start_time = time.time() - 0.01  # File times come from a coarser clock.
        self._is_recording = True
        self._busy_threads: set[int] = set()
        # Bytecode is validated by whole seconds and file size, so it can hide a quick edit.
        sys.dont_write_bytecode = True
        sys.addaudithook(self._handle_audit_event)
        events = sys.monitoring.events
        sys.monitoring.use_tool_id(_TOOL_ID, "hermix")
        for event, callback in (
            (events.CALL, self._handle_call),
            (events.C_RETURN, partial(self._handle_return, has_raised=False)),
            (events.C_RAISE, partial(self._handle_return, has_raised=True)),
        ):
            sys.monitoring.register_callback(_TOOL_ID, event, callback)
        sys.monitoring.set_events(_TOOL_ID, events.CALL)

    def stop_recording(self, *, submitter_prefix: str) -> Dependencies:
        """Return what was used. `submitter_prefix` is the `sys.prefix` of Snakemake's process."""
        self._is_recording = False
        sys.monitoring.set_events(_TOOL_ID, 0)
        sys.monitoring.free_tool_id(_TOOL_ID)
        owners = metadata.packages_distributions()
        distributions = {
            d for name in list(sys.modules) for d in owners.get(name.split(".")[0], [])
        }
        for package, path in _iterate_module_files():
            self._record_path(path, include_installed=package not in owners)
        own_paths = self._written_paths | self._temporary_directories
        own_paths |= {path for path in self._new_paths if not os.path.lexists(path)}
        files = self._collect_path_states(own_paths) | self._collect_listings(own_paths)
        return Dependencies(
            files=files,
            versions={name: get_version(name) for name in distributions},
            search_path=[] if sys.prefix == submitter_prefix else list(sys.path),
            untracked=self._untracked,
        )

    def _collect_path_states(self, own_paths: set[Path]) -> dict[str, str | None]:
        ancestors = {parent for path in (*own_paths, Path.cwd() / "_") for parent in path.parents}
        states = {}
        for path, state in self._states.items():
            if path in own_paths or path in ancestors or self._is_temporary(path):
                continue
            if compute_path_state(name := _format_path(path)) == state:
                states[name] = state
            elif state and path in self._read_paths and path not in self._new_paths:
                self.edited_files.append(path)
            else:  # The job itself may have written it, through SQLite or a subprocess.
                self._untracked = self._untracked or f"uses {name} while that file changes"
        return states

    def _collect_listings(self, own_paths: set[Path]) -> dict[str, str]:
        """Digest each listed directory, with the job's own entries as they are at its end."""
        digests = {}
        for path, names in self._listings.items():
            if not self._is_temporary(path):
                own_names = {own_path.name for own_path in own_paths if own_path.parent == path}
                names = names - own_names | own_names & list_entry_names(path)  # noqa: PLW2901
                digests[_format_path(path) + os.sep] = compute_listing_digest(names)
        return digests

    def _is_temporary(self, path: Path) -> bool:
        return not self._temporary_directories.isdisjoint((path, *path.parents))

    def _is_observing(self) -> bool:
        return self._is_recording and threading.get_ident() not in self._busy_threads

    @contextlib.contextmanager
    def _pause_thread(self) -> Iterator[None]:
        """Ignore the recorder's own file operations, and an argument that is no valid path."""
        self._busy_threads.add(threading.get_ident())
        with contextlib.suppress(OSError, TypeError, ValueError), contextlib.ExitStack() as stack:
            stack.callback(self._busy_threads.remove, threading.get_ident())
            yield

    def _handle_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _SUBPROCESS_EVENTS:
            modules = {frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None)}
            if modules.isdisjoint(_SYSTEM_QUERY_MODULES):
                self._untracked = "starts a subprocess"
        elif event in _FILE_EVENTS and self._is_observing():
            caller = _get_caller()
            with self._pause_thread():
                self._record_file_event(event, arguments, caller)

    def _record_file_event(self, event: str, arguments: tuple[Any, ...], caller: str) -> None:
        argument = arguments[_CREATED_PATH_INDEX_BY_EVENT.get(event, 0)]
        name = os.fsdecode("." if argument is None else argument)
        if event == "sqlite3.connect" and name.startswith("file:"):
            name = urllib.parse.unquote(urllib.parse.urlsplit(name).path)
        path = Path(name).absolute()
        if event == "tempfile.mkdtemp":
            self._temporary_directories.update((path, path.resolve()))
        elif event not in _READ_EVENTS:
            if event == "os.link":
                self._record_path(Path(os.fsdecode(arguments[0])).absolute())
            if event == "os.rename" or not os.path.lexists(path):
                self._written_paths.update((path, path.parent.resolve() / path.name))
        elif event == "open" and arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            self._written_paths.update((path, path.resolve()))
        elif path.suffix == ".pyc" and path.parent.name == "__pycache__":
            self._record_path(path.parent.with_name(path.name.partition(".")[0] + ".py"))
        elif path.suffix != ".py" and caller.startswith(_IMPORT_SYSTEM_MODULES):
            return  # It searches `sys.path`, whose directories are not data.
        elif event in ("open", "sqlite3.connect"):
            self._record_path(path, is_read=event == "open")
        elif self._is_tracked(path) and path not in self._listings:
            self._listings[path] = list_entry_names(path)

    def _handle_call(self, code: types.CodeType, _: int, function: Any, argument: Any) -> Any:
        """Observe one call, and return DISABLE if its call site can be of no further interest."""
        is_test = id(function) in _PATH_TESTS
        if is_test and _get_caller().startswith(_IMPORT_SYSTEM_MODULES):
            return sys.monitoring.DISABLE
        if _has_hidden_path(function, argument):
            location = f"line {sys._getframe(1).f_lineno} of {code.co_filename}"
            self._untracked = f"passes a path on {location} other than as the first argument"
        elif is_test or _may_open_file(function, argument):
            if self._is_observing():
                with self._pause_thread():
                    path = Path(os.fsdecode(argument)).absolute()
                    if is_test:
                        self._record_path(path)
                    else:
                        self._times_before_call[path] = _get_modification_time(path)
        # A call site that does not name its function may call another one next time.
        elif type(function) in _NAMED_TYPES and getattr(function, "__name__", "") in code.co_names:
            return (
                sys.monitoring.DISABLE if _PATH_FUNCTION_NAMES.isdisjoint(code.co_names) else None
            )
        return None

    def _handle_return(
        self, _: Any, __: int, function: Any, argument: Any, has_raised: bool
    ) -> None:
        """Record a library's file argument: as written if the call changed it, else as read."""
        if _may_open_file(function, argument) and self._is_observing():
            with self._pause_thread():
                path = Path(os.fsdecode(argument)).absolute()
                modification_time = _get_modification_time(path)
                if self._times_before_call.pop(path, modification_time) != modification_time:
                    self._written_paths.update((path, path.resolve()))
                elif has_raised or path.is_file():
                    self._record_path(path, is_read=True)

    def _is_tracked(self, path: Path, include_installed: bool = False) -> bool:
        if path in self._excluded_paths or not _CACHE_NAMES.isdisjoint((*path.parts, path.suffix)):
            return False
        if _INSTALL_DIRECTORY_NAMES.isdisjoint(path.parts):
            return not f"{path}{os.sep}".startswith(_IGNORED_PREFIXES)
        return include_installed

    def _record_path(
        self, path: Path, *, is_read: bool = False, include_installed: bool = False
    ) -> None:
        if is_read:
            self._read_paths.add(path)
        if path not in self._states and self._is_tracked(path, include_installed):
            if (_get_modification_time(path) or 0) >= self._start_time:
                self._new_paths.add(path)
            self._states[path] = compute_path_state(str(path))
            if self._is_temporary(path):  # It may be reached through a link to a user's file.
                self._record_path(path.resolve())


def _may_open_file(function: Any, argument: Any) -> bool:
    """Return whether a call gives a possible path to a library's class or compiled function."""
    if type(argument) in (str, bytes):
        is_path = 0 < len(argument) < _MAX_PATH_LENGTH
    else:
        is_path = issubclass(type(argument), Path)
    if not is_path or type(function) in _PYTHON_FUNCTION_TYPES:
        return False
    module = str(getattr(function, "__module__", None) or "builtins")
    return module.partition(".")[0] not in _AUDITED_PACKAGES


def _has_hidden_path(function: Any, argument: Any) -> bool:
    """Return whether a call tests or opens a path that `sys.monitoring` does not report."""
    if function is map or function is partial:
        return id(argument) in _PATH_TESTS
    if id(function) in _PATH_TESTS:
        is_option = type(argument) is bool or (function is os.access and type(argument) is int)
    elif function is vars(sys.modules.get("netCDF4", sys)).get("Dataset"):
        is_option = type(argument) is str and argument in _NETCDF_MODES
    else:
        return False
    return is_option or argument is sys.monitoring.MISSING


def _get_caller() -> str:
    """Return the name of the module that raised the event that is being handled."""
    return str(sys._getframe(2).f_globals.get("__name__"))


def _iterate_module_files() -> Iterator[tuple[str, Path]]:
    """Yield the top-level package and the file of each imported module."""
    for name, module in list(sys.modules.items()):
        if isinstance(origin := getattr(module, "__dict__", {}).get("__file__"), str):
            yield name.partition(".")[0], Path(origin).absolute()


def _get_modification_time(path: Path) -> float | None:
    try:
        return path.stat().st_mtime
    except OSError:
        return None


def _format_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
