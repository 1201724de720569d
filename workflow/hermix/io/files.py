"""Atomic file writes, and JSON and YAML reads whose errors name the file."""

import glob
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError

type StrPath = str | os.PathLike[str]

_MAX_YAML_BYTES = 2**21
_MAX_JSON_BYTES = 2**27
_MAX_YAML_NODES = 2**21  # After expanding aliases.


class FileError(ValueError):
    """A file cannot be read or written. The message names it."""


@contextmanager
def replace_atomically(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it to `path` if the block succeeds.

    No reader ever sees a partial file. An `OSError` is raised as a `FileError`.
    """
    target = Path(path)
    temporary_path = target.with_name(f".{target.name}.{uuid.uuid4().hex}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary_path.touch()
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from error


def write_bytes(path: StrPath, content: bytes | memoryview) -> None:
    """Write `content` to `path` atomically, creating parent directories."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def remove_temporary_files(path: StrPath) -> None:
    """Remove the temporary files of killed processes that were writing `path`."""
    pattern = f".{glob.escape(Path(path).name)}.{'[0-9a-f]' * 32}.partial"
    for temporary_path in Path(path).parent.glob(pattern):
        temporary_path.unlink(missing_ok=True)


def check_document_size(path: StrPath, byte_count: int) -> None:
    """Raise `FileError` if `read_document` would refuse `byte_count` bytes at `path`."""
    limit = _MAX_JSON_BYTES if _is_json(path) else _MAX_YAML_BYTES
    if byte_count > limit:
        raise FileError(
            f"{path} takes {byte_count / 2**20:.1f} MB, over the limit of {limit >> 20} MB for its "
            f"format; store a large mixture as netCDF (.nc)"
        )


def read_document(path: StrPath) -> dict[Any, Any]:
    """Read a mapping from a JSON file, or from a YAML 1.2 file if the suffix is not .json.

    Raises `FileError` for invalid syntax, a duplicate key, a recursive alias or an oversized file.
    """
    try:
        check_document_size(path, Path(path).stat().st_size)
        content = Path(path).read_bytes()
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from error
    try:
        if _is_json(path):
            document = json.loads(content, object_pairs_hook=_reject_duplicate_keys)
        else:
            document = _parse_yaml(content)
    except MarkedYAMLError as error:
        problem = str(error.problem).partition(" with value")[0]
        if "\N{NO-BREAK SPACE}".encode() in content:
            problem += "; replace the file's no-break spaces with plain ones"
        raise FileError(f"{path}, line {error.problem_mark.line + 1}: {problem}") from error
    except json.JSONDecodeError as error:
        raise FileError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from error
    except (ReaderError, UnicodeError) as error:
        raise FileError(f"{path} is not UTF-8 text, or contains a control character") from error
    except (ValueError, YAMLError, RecursionError) as error:
        raise FileError(f"cannot read {path}: {str(error).splitlines()[0]}") from error
    if not isinstance(document, dict | None):
        raise FileError(f"{path} must contain keys and values, as in `key: value`")
    return document or {}


def _is_json(path: StrPath) -> bool:
    return Path(path).suffix.lower() == ".json"


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for key, value in pairs:
        if key in document:
            raise ValueError(f'found duplicate key "{key}"')
        document[key] = value
    return document


def _parse_yaml(content: bytes) -> Any:
    """Parse a YAML document, checking its aliases before any is expanded."""
    yaml = YAML(typ="safe", pure=True)
    try:
        root = yaml.compose(content)
    except AssertionError as error:  # How ruamel.yaml reports an unknown minor version.
        raise ValueError("its %YAML directive must be 1.1 or 1.2, or be removed") from error
    if root is None:
        return None
    _count_expanded_nodes(root, {})
    try:
        return yaml.constructor.construct_document(root)
    except (AssertionError, LookupError, TypeError) as error:
        raise ValueError(
            f"a value does not match its YAML tag, or is no valid key ({error})"
        ) from error


def _count_expanded_nodes(node: Node, counts: dict[int, int | None]) -> int:
    """Count the nodes under `node` with aliases expanded.

    `counts` caches results by node id, and None marks a node that is being visited.
    """
    if isinstance(node, ScalarNode):
        return 1
    if id(node) not in counts:
        counts[id(node)] = None
        is_mapping = isinstance(node, MappingNode)
        children = [child for pair in node.value for child in pair] if is_mapping else node.value
        counts[id(node)] = 1 + sum(_count_expanded_nodes(child, counts) for child in children)
    count = counts[id(node)]
    if count is None or count > _MAX_YAML_NODES:
        problem = "is recursive" if count is None else f"expands to over {_MAX_YAML_NODES} values"
        raise MarkedYAMLError(
            problem=f"an alias {problem}; replace it with literal values",
            problem_mark=node.start_mark,
        )
    return count
