"""References to the files that the config names: data files, and plugins given as `file.py:name`.

The Snakefile creates a reference, which holds the file's digest and becomes part of a job's
settings. The job resolves it.
"""

import ast
import glob
import importlib.util
import symtable
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import NotRequired, TypedDict

from hermix.io.files import FileError
from hermix.pipeline import ROOT
from hermix.pipeline.code_digest import compute_digest, compute_sha256, parse_source

_imports_by_directory: dict[Path, set[str]] = {}  # Of the plugins that this process has loaded.


class FileReference(TypedDict):
    """A file as the config names it, its digest, and for a plugin the name to import from it."""

    file: str
    digest: str
    attribute: NotRequired[str]


def find_file(name: str, workflow_directory: Path) -> Path:
    """Search the working directory, then the directories of the user's and hermix's Snakefiles."""
    path = Path(name).expanduser()
    for candidate in (path, workflow_directory / path, ROOT / path):
        if candidate.is_file():
            return candidate
    raise FileError(f"there is no file {name!r}")


def list_input_files(patterns: Iterable[str], workflow_directory: Path) -> list[Path]:
    """Return the files that `inputs` names: by path, by glob pattern, or by their directory."""
    paths: set[Path] = set()
    for pattern in patterns:
        for path in (Path(pattern).expanduser(), workflow_directory / pattern):
            names = [str(path)] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
            if names:
                break
        else:
            raise FileError(f"no file matches {pattern!r}")
        paths.update(file for name in names for file in (Path(name), *Path(name).rglob("*")))
    return sorted(path for path in paths if path.is_file() and "__pycache__" not in path.parts)


def compute_inputs_digest(paths: Iterable[Path]) -> str:
    """Digest the names and the bytes of several files."""
    return compute_digest(ascii([(path.name, compute_sha256(path)) for path in paths]).encode())


def has_global_name(path: Path, name: str) -> bool:
    """Return whether a Python file may bind `name` at module level, without executing it."""
    source = importlib.util.decode_source(path.read_bytes())
    table = symtable.symtable(source, str(path), "exec")
    return name in table.get_identifiers() or "import *" in source


@cache
def import_file(path: Path) -> ModuleType:
    """Execute a Python file once, with its directory first on `sys.path`."""
    _register_imports(path)
    sys.path.insert(0, str(path.parent))
    name = f"hermix_plugin_{compute_digest(bytes(path))}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader  # noqa: PT018 (a path that ends in .py has both)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _register_imports(path: Path) -> None:
    """Raise FileError if two plugins' directories both define a module that either imports.

    Python would load one of the two for both plugins.
    """
    _collect_imports(path, path.parent, _imports_by_directory.setdefault(path.parent, set()))
    for name in sorted(set().union(*_imports_by_directory.values())):
        sources = [
            s for directory in _imports_by_directory for s in _list_sources(directory, name)[:1]
        ]
        if len(sources) > 1:
            raise FileError(
                f"{sources[0]} and {sources[1]} both define the module {name!r}, which one job "
                f"cannot import twice; rename one of them"
            )


def _collect_imports(path: Path, directory: Path, names: set[str]) -> None:
    """Add the top-level modules that `path` imports, and follow those in `directory`."""
    for node in ast.walk(parse_source(path)):
        match node:
            case ast.Import(names=aliases):
                modules = [alias.name for alias in aliases]
            case ast.ImportFrom(module=str(module), level=0):
                modules = [module]
            case _:
                continue
        for name in {module.partition(".")[0] for module in modules} - names:
            names.add(name)
            for source in _list_sources(directory, name):
                _collect_imports(source, directory, names)


def _list_sources(directory: Path, name: str) -> list[Path]:
    """Return the files of the module or package `name` in `directory`."""
    if (module := directory / f"{name}.py").is_file():
        return [module]
    is_package = (directory / name / "__init__.py").is_file()
    return sorted((directory / name).rglob("*.py")) if is_package else []
