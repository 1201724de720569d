"""The decorators that compile hermix's numerical code, and the key of its cache on disk."""

import contextlib
import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, cast

import numba
from llvmlite import binding

from hermix.kernels.runtime.linking import LinkOnlyCompiler

if numba.config.DISABLE_JIT:
    raise ImportError(
        "hermix's SIMD kernels run only as compiled code, but NUMBA_DISABLE_JIT is set; unset it"
    )

# Division follows IEEE rather than raising, which keeps branches out of the loops.
_JIT_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_CALLEE_OPTIONS = _JIT_OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": LinkOnlyCompiler}
_DIGEST_LENGTH = 12


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a small function into each of its compiled callers.

    It has no reference counting, so slicing an array costs no atomic operation. It therefore must
    neither allocate nor return an array.
    """
    return cast(Function, numba.njit(forceinline=True, _nrt=False, **_CALLEE_OPTIONS)(function))


def compile_subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only compiled code calls. It may allocate."""
    return cast(Function, numba.njit(**_CALLEE_OPTIONS)(function))


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls, on first use, and cache it on disk.

    Always pass a kernel the same types (writable C-ordered arrays): numba's cache can confuse
    two signatures of a function when two processes save them concurrently.
    """
    return _compile_cached(function, function.__module__)


def bind_functions(template: Callable[..., Any], **functions: Any) -> Callable[..., Any]:
    """Return a copy of `template` in which the named global functions are replaced.

    This passes a compiled function to compiled code. numba cannot cache a kernel that receives
    one as an argument or through a closure.
    """
    copy = FunctionType(template.__code__, template.__globals__ | functions)
    copy.__qualname__ += "".join(f"_{function.__name__}" for function in functions.values())
    return copy


def compile_template(template: Callable[..., Any], **functions: Any) -> Callable[..., Any]:
    """Compile `bind_functions(template, **functions)` as a kernel."""
    modules = [function.__module__ for function in functions.values()]
    return _compile_cached(bind_functions(template, **functions), template.__module__, *modules)


def _compile_cached[Function: Callable[..., Any]](function: Function, *modules: str) -> Function:
    # The name selects the cache file. numba itself detects neither an edit to a function inlined
    # from another file nor a race between compute nodes with different processors.
    function.__qualname__ += "_" + _compute_cache_digest(modules)
    compiled = numba.njit(nogil=True, **_JIT_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # With no writable directory, each process compiles.
        compiled.enable_caching()
    return cast(Function, compiled)


@cache
def _compute_cache_digest(modules: tuple[str, ...]) -> str:
    """Return a digest of the processor's features and of the source that `modules` import."""
    visited_modules = {__name__}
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
