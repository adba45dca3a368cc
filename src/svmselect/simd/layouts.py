"""Declare a solver's arrays once, and derive both their addresses and the size of their buffer.

    class Workspace(NamedTuple):
        tolerance: float
        length: int = declare_derived("pad_length(row_count)")
        columns: Matrix = declare_matrix("column_count", "length")

    view_workspace, get_workspace_size = define_layout(Workspace, "row_count, column_count")

Python allocates `get_workspace_size(row_count, column_count)` scalars, and a kernel calls
`view_workspace(buffer, row_count, column_count, tolerance)`. The arrays are stored in field order.
"""

import sys
from typing import Any, NamedTuple

import numpy as np

from svmselect.simd import lanes
from svmselect.simd.jit import jitable


class _Field(NamedTuple):
    """Source expressions over the layout's sizes and its module's globals. `address` is the field's start."""

    value: str
    size: str = ""
    is_aligned: bool = True
    functions: tuple = ()


def declare_derived(expression: str) -> Any:
    """Declare a field that is computed from the sizes and takes no memory."""
    return _Field(expression)


def declare_floats(length: str) -> Any:
    """Declare an array of the buffer's own scalar type."""
    return _Field("address", length)


def declare_integers(length: str) -> Any:
    """Declare an int64 array. In a float32 buffer, `length` must be doubled."""
    return _Field("as_type(address, np.int64)", length)


def declare_matrix(row_count: str, stride: str) -> Any:
    return _Field(f"as_matrix(address, {stride})", f"({row_count}) * ({stride})")


def declare_vectors(count: str, width: str = "LANES", first: str = "0") -> Any:
    """Declare `count` vectors of the buffer's `width`. The field points at the vector with index `first`."""
    return _Field(f"as_vectors(address) + {first}", f"({count}) * {width}")


def as_singles(field: Any) -> Any:
    """Store `field` in float32, within a float64 buffer."""
    value = field.value.replace("address", "as_type(address, np.float32)")
    return field._replace(value=value, size=f"({field.size}) // 2")


def declare_nested(view: Any, get_size: Any, sizes: str, arguments: str = "") -> Any:
    """Declare another layout as a field."""
    value = f"{view.__name__}(address, {sizes}, {arguments})"
    return _Field(value, f"{get_size.__name__}({sizes})", functions=(view, get_size))


def declare_buffers(count: str, get_size: Any, sizes: str) -> Any:
    """Declare the buffers for `count` instances of another layout, as the rows of a matrix."""
    return declare_matrix(count, f"{get_size.__name__}({sizes})")._replace(functions=(get_size,))


# Adjacent scalar fields share a cache line. They take two slots, so that an int64 fits in a float32 buffer.
FLOAT_FIELD: Any = _Field("address", "2", is_aligned=False)
INTEGER_FIELD: Any = declare_integers("2")._replace(is_aligned=False)


def define_layout(record: Any, sizes: str = "") -> tuple[Any, Any]:
    """Return the view function and the size function of `record`, generated as `dataclasses` does."""
    name = record.__name__
    arguments = [field for field in record._fields if field not in record._field_defaults]
    parameters = dict.fromkeys(["buffer", *sizes.replace(",", " ").split(), *arguments])
    namespace: dict[str, Any] = {"np": np, **vars(lanes), **vars(sys.modules[record.__module__])}
    view_lines = [f"def view_{name}({', '.join(parameters)}):", "offset = 0"]
    size_lines = [f"def get_{name}_size({sizes}):", "offset = 0"]
    for field, (value, size, is_aligned, functions) in record._field_defaults.items():
        namespace |= {function.__name__: function for function in functions}
        start = "pad_length(offset)" if is_aligned else "offset"
        line = f"offset = {start} + {size}" if size else f"{field} = {value}"
        view_lines += [f"address = buffer + {start}", f"{field} = {value}", line] if size else [line]
        size_lines.append(line)
    view_lines.append(f"return {name}({', '.join(record._fields)})")
    size_lines.append("return pad_length(offset)")
    exec("\n    ".join(view_lines) + "\n" + "\n    ".join(size_lines), namespace)
    return jitable(namespace[f"view_{name}"]), jitable(namespace[f"get_{name}_size"])
