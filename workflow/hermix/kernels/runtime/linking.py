"""A numba pipeline for functions that only compiled code calls.

numba optimises every function and generates its machine code, then links its LLVM module into each
caller and does both again. For these functions the first pass is unused, and it takes a fifth of
the compile time. This pipeline emits only the module. It is the one use of numba's private methods.
"""

from typing import Any

from numba import _dynfunc
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _LinkOnlyLibrary(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _create_entry_point(library: _LinkOnlyLibrary, descriptor: Any, environment: Any) -> Any:
    """Return the object by which numba identifies the function. It has no address to call."""
    module, name = descriptor.lookup_module(), descriptor.qualname
    return _dynfunc.make_function(module, name, "", 0, environment, (library,))


class LinkOnlyCompiler(Compiler):
    """Compiles a function to an unoptimised LLVM module, for its callers to link."""

    def compile_extra(self, function: Any) -> Any:
        """Compile `function`. numba calls this."""
        state = self.state
        state.library = _LinkOnlyLibrary(state.targetctx.codegen(), function.__qualname__)
        state.targetctx = state.targetctx.subtarget(get_executable=_create_entry_point)
        return super().compile_extra(function)
