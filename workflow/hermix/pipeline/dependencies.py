"""Record the files and distributions that a user's code really uses while a job runs."""

import ast
import contextlib
import os
import shlex
import stat
import sys
import sysconfig
import time
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path
from types import FrameType
from typing import Any, TypedDict

from hermix.io.files import FileError
from hermix.pipeline.code_digest import compute_file_digest, parse_source

_PSEUDO_FILE_SYSTEMS = ("/dev/", "/proc/", "/sys/")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_INSTALL_DIRECTORY_NAMES = {"site-packages", "dist-packages"}
_IMPORT_SYSTEM_MODULES = ("_frozen_importlib", "importlib._", "importlib.metadata", "zipimport")
_COMMAND_INDEX_BY_EVENT = {"os.system": 0, "subprocess.Popen": 1}
_CACHE_SUFFIXES = {".pyc", ".nbi", ".nbc"}
_stat_path = os.stat  # The function that `DependencyRecorder` wraps.


class Dependencies(TypedDict):
    """The digest of each file (None if it was absent) and the version of each distribution.

    `search_path` is the job's `sys.path` if it ran in another environment than Snakemake's.
    """

    files: dict[str, str | None]
    versions: dict[str, str | None]
    search_path: list[str]


@cache
def get_version(distribution: str, *search_path: str) -> str | None:
    """Return the installed version of a distribution, or None. The default path is `sys.path`."""
    matches = metadata.distributions(name=distribution, path=list(search_path or sys.path))
    return next((match.version for match in matches), None)


def has_changed_dependency(dependencies: Dependencies) -> bool:
    """Return whether any recorded file or distribution now differs from its record."""
    return any(
        _get_current_digest(name) != digest for name, digest in dependencies["files"].items()
    ) or any(
        get_version(name, *dependencies["search_path"]) != version
        for name, version in dependencies["versions"].items()
    )


class DependencyRecorder:
    """Record, from construction on, every file that this process reads and module that it imports.

    A file is digested when it is first opened. Files that the process writes are not
    dependencies, and files of an installed distribution are covered by its version.

    Python reports no read by a subprocess or a C library. So a file is also recorded if it is
    named by a subprocess's argument, or by a string literal in a recorded module. A path that the
    process tests for and does not find is recorded as absent.
    """

    def __init__(self, excluded_paths: list[str]) -> None:
        self._excluded_paths = {Path(path).absolute() for path in excluded_paths}
        self._script_modules = set(sys.modules)  # The job's code digest covers these.
        self._digests: dict[Path, str | None] = {}
        self._start_time = time.time()
        self._preexisting_files: set[Path] = set()
        self._is_recording = True
        # Bytecode is validated by whole seconds and file size, so it can hide a quick edit.
        sys.dont_write_bytecode = True
        sys.addaudithook(self._handle_audit_event)
        self._wrap_netcdf_dataset()
        self._wrap_stat()

    def stop_recording(self, *, submitter_prefix: str) -> Dependencies:
        """Return what was used. `submitter_prefix` is the `sys.prefix` of Snakemake's process."""
        self._is_recording = False
        distributions_by_package = metadata.packages_distributions()
        distributions: set[str] = set()
        for name, module in list(sys.modules.items()):
            owners = distributions_by_package.get(name.partition(".")[0], [])
            distributions.update(owners)
            origin = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(origin, str) and name not in self._script_modules:
                self._record_path(Path(origin), include_installed=not owners)
        directory = Path.cwd()
        files = {
            str(path.relative_to(directory) if path.is_relative_to(directory) else path): digest
            for path, digest in self._digests.items()
            if path not in self._excluded_paths
        }
        search_path = [] if sys.prefix == submitter_prefix else list(sys.path)
        versions = {name: get_version(name) for name in distributions}
        return Dependencies(files=files, versions=versions, search_path=search_path)

    def list_edited_files(self) -> list[Path]:
        """Return the recorded files that another process has edited since they were digested.

        Files that were written after recording started are omitted: they may be a subprocess's
        temporary output.
        """
        return [
            path
            for path in sorted(self._preexisting_files - self._excluded_paths)
            if _compute_dependency_digest(path) != self._digests[path]
        ]

    def _handle_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _COMMAND_INDEX_BY_EVENT and self._is_recording:
            words = _split_command(arguments[_COMMAND_INDEX_BY_EVENT[event]])
            self._record_named_files(words, Path())
        if event not in ("open", "os.listdir", "os.scandir", "sqlite3.connect"):
            return
        if not (self._is_recording and isinstance(arguments[0], str | bytes | os.PathLike)):
            return
        path = Path(os.fsdecode(arguments[0])).absolute()
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            self._excluded_paths.add(path)
        elif path.suffix in (".py", ".pyc") or not _is_import_system(sys._getframe(1)):
            self._record_path(path)

    def _record_path(self, path: Path, *, include_installed: bool = False) -> None:
        path = path.absolute()
        if path.parent.name == "__pycache__" and path.suffix == ".pyc":
            path = path.parent.with_name(path.name.partition(".")[0] + ".py")
        if _INSTALL_DIRECTORY_NAMES.isdisjoint(path.parts):
            is_tracked = not str(path).startswith((_STANDARD_LIBRARY, *_PSEUDO_FILE_SYSTEMS))
        else:
            is_tracked = include_installed
        is_cache = path.suffix in _CACHE_SUFFIXES or "__pycache__" in path.parts
        if is_tracked and not is_cache and path not in self._digests:
            self._digests[path] = None  # Computing the digest raises another event for this path.
            if _is_file_older_than(path, self._start_time):
                self._preexisting_files.add(path)
            self._digests[path] = _compute_dependency_digest(path)
            if path.suffix == ".py" and self._digests[path]:
                self._record_named_files(_list_string_literals(path), Path(), path.parent)

    def _record_named_files(self, names: Iterable[str], *directories: Path) -> None:
        for path in (directory / name for name in names for directory in directories):
            with contextlib.suppress(OSError, ValueError):
                if stat.S_ISREG(_stat_path(path).st_mode):
                    self._record_path(path)

    def _wrap_stat(self) -> None:
        """Record absent paths: `exists` and `is_file` raise no audit event."""

        def stat_and_record(path: Any, *args: Any, **kwargs: Any) -> os.stat_result:
            try:
                return _stat_path(path, *args, **kwargs)
            except FileNotFoundError:
                if self._is_recording and kwargs.get("dir_fd") is None:
                    self._record_path(Path(os.fsdecode(path)))
                raise

        os.stat = stat_and_record

    def _wrap_netcdf_dataset(self) -> None:
        """Record netCDF files too: their C library opens them without raising an audit event."""
        import netCDF4  # noqa: PLC0415 (Snakemake's own process imports this module)

        class RecordedDataset(netCDF4.Dataset):
            def __init__(self, filename: Any, mode: Any = "r", *args: Any, **kwargs: Any) -> None:
                sys.audit("open", filename, mode, os.O_RDONLY if mode == "r" else os.O_WRONLY)
                super().__init__(filename, mode, *args, **kwargs)

        netCDF4.Dataset = RecordedDataset  # type: ignore[misc]


def _is_file_older_than(path: Path, timestamp: float) -> bool:
    try:
        status = _stat_path(path)
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and status.st_mtime < timestamp


def _list_string_literals(path: Path) -> set[str]:
    constants = (node for node in ast.walk(parse_source(path)) if isinstance(node, ast.Constant))
    return {node.value for node in constants if isinstance(node.value, str)}


def _split_command(command: Any) -> list[str]:
    """Return the arguments of a command, and the words of each, which may be a shell script."""
    arguments = list(map(os.fsdecode, command if isinstance(command, list | tuple) else [command]))
    words = list(arguments)
    for argument in arguments:
        with contextlib.suppress(ValueError):  # An unmatched quotation mark.
            words += shlex.split(argument)
    return words


def _is_import_system(frame: FrameType) -> bool:
    """Return whether `frame` searches `sys.path`, which reads directories that are not data."""
    return str(frame.f_globals.get("__name__")).startswith(_IMPORT_SYSTEM_MODULES)


@cache
def _get_current_digest(name: str) -> str | None:
    return _compute_dependency_digest(Path(name))


def _compute_dependency_digest(path: Path) -> str | None:
    try:
        return compute_file_digest(path)
    except FileError:  # The job that imports the file reports its syntax error.
        return None
