"""Arithmetic, indexing and iteration for vectors and pointers. Importing this module registers them."""

import operator
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils, imputils
from numba.extending import lower_builtin, type_callable

from svmselect.simd import codegen
from svmselect.simd.codegen import INT64, LANES, MaskType, MatrixType, PointerType, RealType, VectorArrayType

_ARITHMETIC = {
    "add": codegen.emit_add,
    "sub": codegen.emit_subtract,
    "mul": codegen.emit_multiply,
    "truediv": codegen.emit_divide,
}
_RELATIONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}
_REAL_OPERANDS = (RealType, RealType), (RealType, types.Number), (types.Number, RealType)
_VECTOR_INDEXING = (PointerType, types.SliceType), (VectorArrayType, types.Integer)
_POINTER_ARITHMETIC = (PointerType, types.Integer), (VectorArrayType, types.Integer)
_ROW_INDEXING = ((MatrixType, types.Integer),)


def build_elementwise(emit_operation: Callable[..., codegen.Parts]) -> Callable[..., Any]:
    """Return a lowering function that converts the operands to the result type and applies the operation."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = codegen.unpack_operands(context, builder, signature.args, values, signature.return_type)
        return codegen.pack_parts(builder, emit_operation(builder, *operands))

    return emit_code


def _build_comparison(relation: str) -> Callable[..., Any]:
    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        common_type = codegen.promote_types(*signature.args)
        operands = codegen.unpack_operands(context, builder, signature.args, values, common_type)
        return codegen.emit_compare(builder, relation, *operands)

    return emit_code


def _build_instruction(name: str) -> Callable[..., Any]:
    return lambda context, builder, signature, values: getattr(builder, name)(*values)


def _infer_real(a: Any, b: Any) -> Any:
    common_type = codegen.promote_types(a, b)
    return common_type if isinstance(common_type, RealType) else None


def _infer_comparison(a: Any, b: Any) -> Any:
    common_type = _infer_real(a, b)
    return common_type and (MaskType(common_type.width) if common_type.width > 1 else types.boolean)


def _infer_mask(a: Any, b: Any) -> Any:
    return a if a == b and isinstance(a, MaskType) else None


def _matches_pattern(patterns: tuple, array: Any, index: Any) -> bool:
    return any(isinstance(array, first) and isinstance(index, second) for first, second in patterns)


def _infer_offset(array: Any, index: Any) -> Any:
    return array if _matches_pattern(_POINTER_ARITHMETIC, array, index) else None


def _infer_load(array: Any, index: Any) -> Any:
    return array.vector_type if _matches_pattern(_VECTOR_INDEXING, array, index) else None


def _infer_store(array: Any, index: Any, value: Any) -> Any:
    return _infer_load(array, index) and codegen.promote_types(value) and types.none


def _infer_row(matrix: Any, index: Any) -> Any:
    return matrix.row_type if _matches_pattern(_ROW_INDEXING, matrix, index) else None


def _emit_offset(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    if isinstance(signature.args[1], types.SliceType):
        return builder.gep(values[0], [builder.extract_value(values[1], 0)])
    return builder.gep(values[0], [context.cast(builder, values[1], signature.args[1], types.int64)])


def _emit_load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    real_type = signature.return_type
    address = builder.bitcast(
        _emit_offset(context, builder, signature, values), real_type.memory_type.as_pointer()
    )
    block = builder.load(address, align=4)
    part_lanes = [range(part, block.type.count, real_type.part_count) for part in range(real_type.part_count)]
    return codegen.pack_parts(
        builder, [codegen.emit_shuffle(builder, block, block, lanes) for lanes in part_lanes]
    )


def _emit_store(context: Any, builder: Any, signature: Any, values: Any) -> None:
    """Convert the value to the precision of the memory, and store it."""
    real_type = signature.args[0].vector_type
    address = builder.bitcast(
        _emit_offset(context, builder, signature, values), real_type.memory_type.as_pointer()
    )
    parts = codegen.unpack_parts(context, builder, values[2], signature.args[2], real_type)
    interleaved = [
        lane + real_type.width * part
        for lane in range(real_type.width)
        for part in range(real_type.part_count)
    ]
    builder.store(codegen.emit_shuffle(builder, parts[0], parts[-1], interleaved), address, align=4)


def _emit_row(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    start, stride = cgutils.unpack_tuple(builder, values[0], 2)
    row = context.cast(builder, values[1], signature.args[1], types.int64)
    return builder.gep(start, [builder.mul(row, stride)])


@lower_builtin("iternext", codegen.BlockIteratorType)
@imputils.iternext_impl(imputils.RefType.UNTRACKED)
def _emit_next_block(context: Any, builder: Any, signature: Any, values: Any, result: Any) -> None:
    counter, limit = cgutils.unpack_tuple(builder, values[0], 2)
    start = builder.load(counter)
    stop = builder.add(start, INT64(LANES), flags=["nsw"])
    builder.store(stop, counter)
    result.set_valid(builder.icmp_signed("<", start, limit))
    result.yield_(cgutils.make_anonymous_struct(builder, [start, stop, INT64(1)]))


def _register_operator(function: Any, infer_type: Callable, emit_code: Callable, *patterns: tuple) -> None:
    """Overload `function`. `infer_type` returns the result type, or None for other operand types."""
    type_callable(function)(lambda context: infer_type)
    for pattern in patterns:
        lower_builtin(function, *pattern)(emit_code)


for _name, _emit_operation in _ARITHMETIC.items():
    for _function in getattr(operator, _name), getattr(operator, f"i{_name}"):
        _register_operator(_function, _infer_real, build_elementwise(_emit_operation), *_REAL_OPERANDS)
for _name, _relation in _RELATIONS.items():
    _register_operator(
        getattr(operator, _name), _infer_comparison, _build_comparison(_relation), *_REAL_OPERANDS
    )
_register_operator(
    operator.neg, lambda a: _infer_real(a, a), build_elementwise(codegen.emit_negate), (RealType,)
)
_register_operator(abs, lambda a: _infer_real(a, a), build_elementwise(codegen.emit_absolute), (RealType,))
_register_operator(operator.and_, _infer_mask, _build_instruction("and_"), (MaskType, MaskType))
_register_operator(operator.or_, _infer_mask, _build_instruction("or_"), (MaskType, MaskType))
_register_operator(operator.invert, lambda a: _infer_mask(a, a), _build_instruction("not_"), (MaskType,))
_register_operator(operator.add, _infer_offset, _emit_offset, *_POINTER_ARITHMETIC)
_register_operator(operator.getitem, _infer_load, _emit_load, *_VECTOR_INDEXING)
_register_operator(operator.getitem, _infer_row, _emit_row, *_ROW_INDEXING)
_register_operator(
    operator.setitem, _infer_store, _emit_store, *((*types_, types.Any) for types_ in _VECTOR_INDEXING)
)
