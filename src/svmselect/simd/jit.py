"""The decorators that compile kernels and their routines, and the key of the disk cache."""

import contextlib
import hashlib
import inspect
import math
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, LazyImportType, ModuleType
from typing import Any, override

import numpy as np
from numba import njit
from numba.core import codegen, compiler, compiler_machinery, event, typed_passes
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.extending import register_jitable
from numpy.typing import DTypeLike

from svmselect.simd.compiler import CompilerProcess, print_notice, start_compiling

# No fastmath: NaN marks unsolved results, and double-double arithmetic needs exact rounding.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_COMPILE_LOCK = threading.Lock()
_pending: dict[tuple[Any, Any], CompilerProcess] = {}  # By kernel and signature.


class _LinkOnlyLibrary(codegen.JITCodeLibrary):
    """Keeps a routine as LLVM IR, which is optimised and compiled once, as part of the calling kernel."""

    @override
    def _optimize_functions(self, module: Any) -> None:
        """Skip the declarations, for each of which Numba would build a pass manager."""
        module.data_layout = self.codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                manager, builder = self.codegen._function_pass_manager()
                manager.run(function, builder)

    @override
    def _optimize_final_module(self) -> None:
        pass

    @override
    def _finalize_final_module(self) -> None:
        self._finalized = True


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _LinkOnlyLowering(typed_passes.NativeLowering):
    _name = "link_only_lowering"

    @override
    def run_pass(self, state: Any) -> bool:
        state.library = _LinkOnlyLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
        state.flags.no_compile = True
        super().run_pass(state)
        entry_point = object().__dir__  # The key of the overload: any unique built-in function.
        state.targetctx.insert_user_function(entry_point, state.cr.fndesc, [state.library])
        state["cr"] = state.cr._replace(cfunc=entry_point)
        for attribute in getattr(state.func_id.func, "llvm_attributes", ()):
            state.library.get_function(state.cr.fndesc.llvm_func_name).add_function_attribute(attribute)
        return True


class _RoutineCompiler(compiler.Compiler):
    @override
    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            (_LinkOnlyLowering if stage is typed_passes.NativeLowering else stage, name)
            for stage, name in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]


# Routines do no reference counting, which is atomic and slow. So they cannot allocate or return arrays.
_ROUTINE_OPTIONS: dict[str, Any] = _OPTIONS | {
    "no_cpython_wrapper": True,
    "_nrt": False,
    "pipeline_class": _RoutineCompiler,
}


def routine(function: Callable[..., Any]) -> Any:
    """Decorate a function that only kernels and other routines call."""
    return njit(forceinline=False, **_ROUTINE_OPTIONS)(function)


def compact_routine(function: Any) -> Any:
    """Decorate a routine with short loops, which unrolling would make slower to compile and to run."""
    function.llvm_attributes = ("optsize", "noinline")
    return routine(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Decorate a routine that is inlined into its callers, so that its vectors stay in registers."""
    return njit(forceinline=True, **_ROUTINE_OPTIONS)(function)


def jitable(function: Callable[..., Any]) -> Any:
    """Decorate an inlined routine that Python can call too."""
    return register_jitable(forceinline=True, **_ROUTINE_OPTIONS)(function)


def _describe_code(code: CodeType, namespace: dict[str, Any], visited: set[Any]) -> Iterator[Any]:
    """Yield the bytecode, and the description of every global that it refers to."""
    yield code.co_code, code.co_names
    for constant in code.co_consts:
        yield from (
            _describe_code(constant, namespace, visited) if isinstance(constant, CodeType) else [constant]
        )
    namespaces = [namespace]
    for scope in namespaces:
        for name in filter(scope.__contains__, code.co_names):
            if isinstance(scope[name], LazyImportType):
                scope[name] = scope[name].resolve()
            if not isinstance(scope[name], ModuleType):
                yield from _describe_value(scope[name], visited)
            elif scope[name] is not np and all(vars(scope[name]) is not other for other in namespaces):
                namespaces.append(vars(scope[name]))


def _describe_value(value: Any, visited: set[Any]) -> Iterator[Any]:
    """Yield everything about a global that affects the machine code of a kernel that uses it."""
    function = inspect.unwrap(value)
    if not isinstance(function, FunctionType):
        yield (value.tolist() if isinstance(value, np.ndarray) else value), getattr(value, "_fields", None)
    elif function not in visited and not function.__module__.startswith((f"{__package__}.", "numba.")):
        visited.add(function)
        yield (
            function.__defaults__,
            getattr(function, "llvm_attributes", None),
            getattr(value, "targetoptions", None),
        )
        yield from _describe_code(function.__code__, function.__globals__, visited)


@cache
def _read_simd_source() -> bytes:
    return b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))


def compute_cache_key(function: Callable[..., Any]) -> str:
    """Hash this package, and the code and constants that `function` reaches, however they were imported."""
    description = re.sub(r" at 0x\w+", "", repr(list(_describe_value(function, set()))))
    return hashlib.sha256(_read_simd_source() + description.encode()).hexdigest()[:12]


class _CacheMissError(Exception):
    pass


class _CacheMissListener(event.Listener):
    @override
    def on_start(self, compilation: Any) -> None:
        if isinstance(compilation.data["dispatcher"], _Kernel):
            raise _CacheMissError

    @override
    def on_end(self, _: Any) -> None:
        pass


class _Kernel(CPUDispatcher):
    """Numba calls `compile` on a kernel's first call with each signature."""

    @override
    def __reduce__(self) -> Any:
        """Pickle by name, because a copy of the code would lose its routines and its disk cache."""
        return self.py_func.__name__

    @cache  # noqa: B019  (Kernels live as long as their module.)
    def _open_cache(self) -> bool:
        """Return whether a cache directory is writable."""
        # Numba checks only the kernel's own file for changes, but names the cache files after the function.
        self.py_func.__qualname__ += f"_{compute_cache_key(self.py_func)}"
        with contextlib.suppress(RuntimeError):
            self.enable_caching()
            return True
        return False

    def compile_in_process(self, signature: Any) -> Any:
        self._open_cache()
        return super().compile(signature)

    def _load_or_submit(self, signature: Any) -> Any:
        """Return the kernel from the cache, or start compiling it in a subprocess and return None."""
        with (
            contextlib.suppress(_CacheMissError),
            event.install_listener("numba:compile", _CacheMissListener()),
        ):
            return self.compile_in_process(signature)
        print_notice()
        if self._open_cache() and (self, signature) not in _pending:
            _pending[self, signature] = start_compiling(
                self.py_func.__module__, self.py_func.__name__, signature
            )
        return None

    def prefetch(self, *arguments: Any) -> None:
        """Start compiling for these arguments in the background, unless the kernel has been loaded."""
        if not self.overloads:
            with _COMPILE_LOCK:
                self._load_or_submit(tuple(map(self.typeof_pyval, arguments)))

    @override
    def compile(self, signature: Any) -> Any:
        if global_compiler_lock.is_locked():  # This thread is compiling a kernel that calls this one.
            return self.compile_in_process(signature)
        with _COMPILE_LOCK:
            entry_point = self._load_or_submit(signature)
            if process := _pending.pop((self, signature), None):
                process.wait_for_response()
            # If the cache still lacks the kernel, LLVM must not block the thread that handles Ctrl-C.
            pool = ThreadPoolExecutor(1)
            try:
                return entry_point or pool.submit(self.compile_in_process, signature).result()
            finally:
                pool.shutdown(wait=False)


def kernel(function: Callable[..., Any]) -> Any:
    """Decorate a module-level function that Python calls. It is compiled on first use and cached on disk."""
    return _Kernel(function, targetoptions={"nopython": True, **_OPTIONS})


def allocate_aligned(shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    """Return zeros that start on a cache line, because a vector load that spans two lines is slow."""
    byte_count = (math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    raw = np.zeros(byte_count + 64, np.uint8)
    offset = -raw.ctypes.data % 64
    return raw[offset : offset + byte_count].view(dtype).reshape(shape)
