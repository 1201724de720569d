"""The cache of compiled kernels on disk: its key, and a fallback to a read-only copy.

numba ignores a cache that it cannot write to, such as one in a container image or in a shared
installation. It has no public way to change that, so this module extends its cache classes.
"""

import hashlib
import multiprocessing
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from llvmlite import binding
from numba.core import caching

_DIGEST_LENGTH = 12
_DECORATOR_MODULE = "hermix.kernels.runtime.jit"


class _ReadOnlyLocator:
    def ensure_cache_path(self) -> None:
        pass


class _ConfiguredLocator(_ReadOnlyLocator, caching.UserProvidedCacheLocator):
    pass


class _PackageLocator(_ReadOnlyLocator, caching.InTreeCacheLocator):
    pass


class _ReadOnlyImplementation(caching.CompileResultCacheImpl):
    _locator_classes = (_ConfiguredLocator, _PackageLocator)


class KernelCache(caching.FunctionCache):
    """numba's writable cache, backed by `NUMBA_CACHE_DIR` or the package even if read-only."""

    _impl_class = _ReadOnlyImplementation

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        try:
            self._writable = caching.FunctionCache(function)
        except RuntimeError:  # No directory is writable, so what is compiled is not kept.
            self._writable = caching.NullCache()

    @property
    def cache_path(self) -> str | None:
        """The directory to which the kernel is saved."""
        return self._writable.cache_path

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the compiled kernel, or None if numba must compile it."""
        result = self._writable.load_overload(signature, context)
        if result is None and (result := super().load_overload(signature, context)) is None:
            _print_compilation_notice()
        return result

    def save_overload(self, signature: Any, result: Any) -> None:
        """Save a newly compiled kernel."""
        self._writable.save_overload(signature, result)


def find_cache_directory() -> Path | None:
    """Return the directory under which kernels are saved, or None if none is writable."""
    if (path := KernelCache(find_cache_directory).cache_path) is None:
        return None
    return Path(path).parents[1 if path.endswith("__pycache__") else 0]


@cache  # Once in each process.
def _print_compilation_notice() -> None:
    if sys.stderr and sys.stderr.isatty() and not multiprocessing.parent_process():
        print(
            "hermix: compiling on first use; `hermix compile` does it all at once", file=sys.stderr
        )


@cache
def compute_cache_digest(modules: tuple[str, ...]) -> str:
    """Return a digest of the processor's features and of the source that `modules` import."""
    visited_modules = {_DECORATOR_MODULE}
    for module in modules:
        _collect_imported_modules(module, visited_modules)
    digest = hashlib.sha256((binding.get_host_cpu_features().flatten()).encode())
    for module in sorted(visited_modules):
        digest.update(Path(str(sys.modules[module].__file__)).read_bytes())
    return digest.hexdigest()[:_DIGEST_LENGTH]


def _collect_imported_modules(module: str, visited_modules: set[str]) -> None:
    visited_modules.add(module)
    for value in list(vars(sys.modules[module]).values()):
        name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
        if str(name).startswith("hermix.") and name not in visited_modules:
            _collect_imported_modules(name, visited_modules)
