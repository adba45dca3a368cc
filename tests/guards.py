"""Detect writes outside the solvers' buffers, and between the arrays within them."""

import inspect
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace

import numba
import numpy as np
import pytest

from svmselect.simd import jit
from svmselect.simd.lanes import LANES
from svmselect.simd.layouts import define_layout

GUARD_BYTES = 512  # At each end of a buffer. Their value, 0xFF, reads as NaN or -1.


@contextmanager
def guard_buffers(*modules, min_buffer_count=1):
    """Assert on exit that the kernels of `modules` wrote nothing before or after their buffers."""
    guards = []

    def allocate_guarded(shape, dtype=np.float64):
        raw = jit.allocate_aligned(int(np.prod(shape)) * np.dtype(dtype).itemsize + 2 * GUARD_BYTES, np.uint8)
        for guard in raw[:GUARD_BYTES], raw[-GUARD_BYTES:]:
            guard[:] = 0xFF
            guards.append(guard)
        return raw[GUARD_BYTES:-GUARD_BYTES].view(dtype).reshape(shape)

    with pytest.MonkeyPatch.context() as patches:
        for module in modules:
            patches.setattr(module, "allocate_aligned", allocate_guarded)
        yield
    assert len(guards) >= 2 * min_buffer_count
    assert all((guard == 0xFF).all() for guard in guards)


@cache
def _define_padded_layout(record, sizes, field_count):
    """Return the layout of the first `field_count` fields, with LANES unused scalars after each array."""
    fields = {
        name: field._replace(size=field.size and f"pad_length({field.size}) + LANES")
        for name, field in list(record._field_defaults.items())[:field_count]
    }
    names = {"__name__": record.__name__, "__module__": record.__module__, "_fields": record._fields}
    return define_layout(SimpleNamespace(**names, _field_defaults=fields), sizes)


@cache
def _recompile_kernel(kernel):
    return numba.njit(error_model="numpy")(kernel.py_func)


@contextmanager
def guard_fields(record, view, get_size, kernel, *modules):
    """Assert that `kernel` writes nothing between the arrays of `record`, by recompiling it with guards.

    `view` and `get_size` are the layout's functions. `modules` are those that refer to them or to `kernel`.
    """
    sizes = ", ".join(inspect.signature(get_size).parameters)
    field_counts = [count for count, field in enumerate(record._field_defaults.values(), 1) if field.size]
    offsets = []
    guards = []

    def get_padded_size(*values):
        offsets[:] = [
            _define_padded_layout(record, sizes, field_count)[1](*values) for field_count in field_counts
        ]
        return offsets[-1]

    def allocate_guarded(shape, dtype=np.float64):
        memory = jit.allocate_aligned(shape, dtype)
        while offsets:
            guards.append(memory[offsets[-1] - LANES : offsets.pop()].view(np.uint8))
            guards[-1][:] = 0xFF
        return memory

    replacements = [
        (view, _define_padded_layout(record, sizes, None)[0]),
        (get_size, get_padded_size),
        (kernel, _recompile_kernel(kernel)),
        (jit.allocate_aligned, allocate_guarded),
    ]
    with pytest.MonkeyPatch.context() as patches:
        for module in modules:
            for name, value in list(vars(module).items()):
                for original, replacement in replacements:
                    if value is original:
                        patches.setattr(module, name, replacement)
        yield
    assert _recompile_kernel(kernel).signatures
    assert len(guards) >= len(field_counts)
    assert all((gap == 0xFF).all() for gap in guards)
