"""A digest of all the code that a script can import, since Snakemake tracks only the script.

The digest covers syntax trees, so it ignores comments, docstrings and formatting.
"""

import ast
import hashlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from pathlib import Path

from hermix.io.files import FileError
from hermix.pipeline import PACKAGE, ROOT

SCRIPT_DIRECTORY = ROOT / "workflow" / "scripts"
_BENCHMARK_DIRECTORY = ROOT / "workflow" / "benchmarks"
_DIGEST_LENGTH = 20

# Imports whose results depend on distributions other than the one of the same name.
_DISTRIBUTIONS_BY_IMPORT = {
    "distributed": (),  # It only moves tasks, so installing it must invalidate nothing.
    "numba": ("numba", "llvmlite"),
    "ruamel": ("ruamel.yaml",),
    "sklearn": ("scikit-learn",),
    "xarray": ("xarray", "pandas", "netCDF4"),
}


@dataclass(frozen=True)
class ScriptCode:
    """The digest of a script and its transitive imports, and the distributions that they import."""

    digest: str
    distributions: tuple[str, ...]


@dataclass(frozen=True)
class _ParsedModule:
    """The digest and dotted imports of one file. A package's lazy exports are kept separate."""

    digest: str
    imports: frozenset[str]
    lazy_exports: dict[str, str]


def compute_digest(content: bytes) -> str:
    """Return the leading hexadecimal digits of the SHA-256 of `content`."""
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]


def compute_sha256(path: Path) -> str:
    """Return the SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_file_digest(path: Path) -> str | None:
    """Digest a Python file's syntax tree or any other file's bytes. None means unreadable."""
    try:
        if path.suffix == ".py":
            return _hash_syntax_tree(parse_source(path))
        return compute_sha256(path)[:_DIGEST_LENGTH]
    except OSError:
        return None


@cache
def resolve_script_code(script: Path) -> ScriptCode:
    """Follow the imports of `script` through the workflow's own code, lazy imports included."""
    visited_paths, pending_paths = {script}, [script]
    distributions: set[str] = set()
    while pending_paths:
        path = pending_paths.pop()
        for name in _parse_module(path).imports:
            paths, top_level_name = _find_sources(name), name.partition(".")[0]
            if top_level_name == "jinja2":
                visited_paths.update(path.parent.rglob("*.j2"))
            if not paths and top_level_name not in sys.stdlib_module_names:
                distributions.update(_DISTRIBUTIONS_BY_IMPORT.get(top_level_name, [top_level_name]))
            pending_paths += paths - visited_paths
            visited_paths |= paths
    digests = (
        _parse_module(path).digest if path.suffix == ".py" else compute_digest(path.read_bytes())
        for path in visited_paths
    )
    digest = compute_digest("".join(sorted(digests)).encode())
    return ScriptCode(digest, tuple(sorted(distributions)))


def compute_source_state() -> str:
    """Digest the modification times of the workflow's code, to detect an edit without parsing."""
    paths = [
        path
        for directory in (PACKAGE, SCRIPT_DIRECTORY, _BENCHMARK_DIRECTORY)
        for pattern in ("*.py", "*.j2")
        for path in directory.rglob(pattern)
    ]
    return compute_digest(str(sorted(path.stat().st_mtime_ns for path in paths)).encode())


def parse_source(path: Path) -> ast.Module:
    """Parse a Python file, or raise a FileError with the line of its syntax error."""
    try:
        return ast.parse(path.read_bytes())
    except SyntaxError as error:
        raise FileError(f"{path}, line {error.lineno}: {error.msg}") from error


@cache
def _find_sources(name: str) -> frozenset[Path]:
    return frozenset(_iterate_sources(name))


def _iterate_sources(name: str) -> Iterator[Path]:
    """Yield the workflow's files that importing the dotted `name` can execute."""
    parts = name.split(".")
    if parts[0] == _BENCHMARK_DIRECTORY.name:  # Benchmarks also start each other as subprocesses.
        yield from _BENCHMARK_DIRECTORY.rglob("*.py")
    for depth, module in enumerate(accumulate(parts, "{}.{}".format), start=1):
        if path := _find_module(module):
            yield path
            # Importing a whole package reaches every lazy export; importing one name, only that.
            for export, target in _parse_module(path).lazy_exports.items():
                if parts[depth : depth + 1] in ([], [export]) and target != ".".join(
                    parts[: depth + 1]
                ):
                    yield from _find_sources(target)


@cache
def _find_module(name: str) -> Path | None:
    root = PACKAGE.parent if name.partition(".")[0] == PACKAGE.name else SCRIPT_DIRECTORY
    stem = root.joinpath(*name.split("."))
    candidates = stem.with_suffix(".py"), stem / "__init__.py"
    return next((path for path in candidates if path.is_file()), None)


@cache
def _parse_module(path: Path) -> _ParsedModule:
    tree = parse_source(path)
    lazy_exports = {}
    if path.name == "__init__.py":
        statements = [node for node in tree.body if getattr(node, "is_lazy", False)]
        tree.body = [node for node in tree.body if node not in statements]
        lazy_exports = dict(_iterate_imports(statements))
    imports = frozenset(target for _, target in _iterate_imports(tree.body))
    return _ParsedModule(_hash_syntax_tree(tree), imports, lazy_exports)


def _iterate_imports(body: list[ast.stmt]) -> Iterator[tuple[str, str]]:
    """Yield the bound name and dotted target of each absolute import outside `if TYPE_CHECKING`."""
    for statement in body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            prefix = f"{statement.module}." if isinstance(statement, ast.ImportFrom) else ""
            yield from (
                (alias.asname or alias.name, prefix + alias.name) for alias in statement.names
            )
        elif getattr(getattr(statement, "test", None), "id", "") != "TYPE_CHECKING":
            for block in _iterate_blocks(statement):
                yield from _iterate_imports(block)


def _hash_syntax_tree(tree: ast.Module) -> str:
    _remove_docstrings(tree.body)
    return compute_digest(ast.dump(tree, annotate_fields=False).encode())


def _remove_docstrings(body: list[ast.stmt]) -> None:
    body[:] = [
        statement
        for statement in body
        if not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant))
    ]
    for statement in body:
        for block in _iterate_blocks(statement):
            _remove_docstrings(block)


def _iterate_blocks(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        yield getattr(statement, field, [])
