"""The decorators that compile hermix's numerical code."""

from collections.abc import Callable
from types import FunctionType
from typing import Any, cast

import numba

from hermix.kernels.runtime.cache import KernelCache, compute_cache_digest
from hermix.kernels.runtime.linking import LinkOnlyCompiler

if numba.config.DISABLE_JIT:
    raise ImportError(
        "hermix's SIMD kernels run only as compiled code, but NUMBA_DISABLE_JIT is set; unset it"
    )

# Division follows IEEE rather than raising, which keeps branches out of the loops.
_JIT_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_CALLEE_OPTIONS = _JIT_OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": LinkOnlyCompiler}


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
    function.__qualname__ += "_" + compute_cache_digest(modules)
    compiled = numba.njit(nogil=True, **_JIT_OPTIONS)(function)
    compiled._cache = KernelCache(function)
    return cast(Function, compiled)
