"""Numba types for vectors, masks and pointers, and the LLVM instructions for arithmetic on them.

A number is a list of *parts*: one for a float32 or float64, and two for a double-double. The value of a
double-double is the unrounded sum of its parts, which has about 32 digits (Dekker 1971).
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.core.typeconv import Conversion
from numba.extending import lower_cast, models, register_model

_FEATURE_OVERRIDE = config.CPU_FEATURES  # type: ignore[attr-defined]
CPU_FEATURES = (get_host_cpu_features() if _FEATURE_OVERRIDE is None else _FEATURE_OVERRIDE).split(",")
LANES = 16 if "+avx512f" in CPU_FEATURES else 8  # The default vector width: one register of float32.
INT32 = ir.IntType(32)
INT64 = ir.IntType(64)
_ALLOW_FMA = ("contract",)

type Parts = list[Any]


class Digits(IntEnum):
    SINGLE = 7
    DOUBLE = 16
    DOUBLE_DOUBLE = 32


class RealType(types.Type):
    """A vector, a double-double, or a vector of double-doubles."""

    def __init__(self, width: int, digits: Digits) -> None:
        self.width = width
        self.digits = digits
        self.part_count = 2 if digits == Digits.DOUBLE_DOUBLE else 1
        self.element_type = ir.FloatType() if digits == Digits.SINGLE else ir.DoubleType()
        self.part_type = ir.VectorType(self.element_type, width) if width > 1 else self.element_type
        # In memory, the parts of each lane are adjacent.
        self.memory_type = ir.VectorType(self.element_type, width * self.part_count)
        super().__init__(f"Real{width}x{digits.value}")

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if promote_types(self, other) == self else None

    def unify(self, context: Any, other: Any) -> Any:
        return promote_types(self, other)


class MaskType(types.Type):
    """A vector of booleans."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Mask{width}")


class PointerType(types.CPointer):
    """An integer index loads one scalar; a slice loads `width` scalars from its start."""

    def __init__(self, dtype: Any, width: int) -> None:
        super().__init__(dtype)
        self.width = width
        self.name = f"Pointer({dtype}, {width})"

    @property
    def key(self) -> Any:
        return self.dtype, self.width

    @property
    def vector_type(self) -> RealType:
        digits = Digits.SINGLE if self.dtype == types.float32 else as_real_type(self.dtype).digits
        return RealType(self.width, digits)


class VectorArrayType(types.Type):
    """An integer index loads a whole vector."""

    def __init__(self, vector_type: RealType) -> None:
        self.vector_type = vector_type
        super().__init__(f"Array({vector_type})")


class MatrixType(types.Type):
    """An address and a stride. An integer index returns a pointer to a row."""

    def __init__(self, row_type: PointerType) -> None:
        self.row_type = row_type
        super().__init__(f"Matrix({row_type})")


class BlockIteratorType(types.SimpleIteratorType):
    """The address of a counter, and its limit."""

    def __init__(self) -> None:
        super().__init__("BlockIterator", types.slice2_type)


def _register_primitive(type_class: type, get_llvm_type: Callable[[Any], Any]) -> None:
    register_model(type_class)(
        lambda manager, type_: models.PrimitiveModel(manager, type_, get_llvm_type(type_))
    )


_register_primitive(
    RealType, lambda real: ir.ArrayType(real.part_type, 2) if real.part_count == 2 else real.part_type
)
_register_primitive(MaskType, lambda mask: ir.VectorType(ir.IntType(1), mask.width))
_register_primitive(VectorArrayType, lambda array: array.vector_type.memory_type.as_pointer())
_register_primitive(BlockIteratorType, lambda _: ir.LiteralStructType([INT64.as_pointer(), INT64]))
register_model(PointerType)(models.PointerModel)


@register_model(MatrixType)
def _build_matrix_model(manager: Any, matrix: MatrixType) -> Any:
    return models.StructModel(manager, matrix, [("start", matrix.row_type), ("stride", types.int64)])


def as_real_type(type_: Any) -> RealType:
    """Treat Numba's own scalar types as one float64."""
    return type_ if isinstance(type_, RealType) else RealType(1, Digits.DOUBLE)


def promote_types(*operand_types: Any) -> Any:
    """Return the common type of the operands, or None if one is not numeric.

    Scalars take the precision of the vector operands.
    """
    if not all(isinstance(type_, RealType | types.Float | types.Integer) for type_ in operand_types):
        return None
    real_types = [type_ for type_ in operand_types if isinstance(type_, RealType)]
    if not real_types:
        return types.float64
    return RealType(max(real.width for real in real_types), max(real.digits for real in real_types))


def emit_shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(lanes))(list(lanes)))


def unpack_parts(context: Any, builder: Any, value: Any, source_type: Any, target_type: Any) -> Parts:
    """Return the parts of `value`, converted to `target_type`."""
    if not isinstance(source_type, RealType):
        value = context.cast(builder, value, source_type, types.float64)
    source = as_real_type(source_type)
    target = as_real_type(target_type)
    parts = [builder.extract_value(value, i) for i in range(2)] if source.part_count == 2 else [value]
    if source.element_type != target.element_type:
        convert = builder.fptrunc if target.digits == Digits.SINGLE else builder.fpext
        parts = [convert(parts[0], RealType(source.width, target.digits).part_type)]
    if source.width < target.width:
        empty = ir.VectorType(target.element_type, 2)(ir.Undefined)
        vectors = [builder.insert_element(empty, part, INT32(0)) for part in parts]
        parts = [emit_shuffle(builder, vector, empty, [0] * target.width) for vector in vectors]
    return parts + [ir.Constant(parts[0].type, None)] * (target.part_count - source.part_count)


def pack_parts(builder: Any, parts: Parts) -> Any:
    return parts[0] if len(parts) == 1 else cgutils.pack_array(builder, parts)


def unpack_operands(
    context: Any, builder: Any, source_types: Any, values: Any, target_type: Any
) -> list[Parts]:
    pairs = zip(source_types, values, strict=True)
    return [unpack_parts(context, builder, value, source_type, target_type) for source_type, value in pairs]


@lower_cast(types.Number, RealType)
@lower_cast(RealType, RealType)
def _emit_cast(context: Any, builder: Any, source_type: Any, target_type: Any, value: Any) -> Any:
    return pack_parts(builder, unpack_parts(context, builder, value, source_type, target_type))


def call_intrinsic(builder: Any, name: str, *arguments: Any) -> Any:
    """Call the LLVM intrinsic `name`, whose result has the type of its first argument."""
    type_ = arguments[0].type
    if "." not in name:  # An overloaded intrinsic needs a type suffix.
        name += (
            f".v{type_.count}{type_.element.intrinsic_name}" if isinstance(type_, ir.VectorType) else ".f64"
        )
    signature = ir.FunctionType(type_, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), arguments)


def _emit_two_sum(builder: Any, a: Any, b: Any) -> Parts:
    """Return the rounded sum and its rounding error."""
    total = builder.fadd(a, b)
    b_rounded = builder.fsub(total, a)
    a_error = builder.fsub(a, builder.fsub(total, b_rounded))
    return [total, builder.fadd(a_error, builder.fsub(b, b_rounded))]


def _emit_fast_two_sum(builder: Any, large: Any, small: Any) -> Parts:
    total = builder.fadd(large, small)
    return [total, builder.fsub(small, builder.fsub(total, large))]


def emit_add(builder: Any, a: Parts, b: Parts) -> Parts:
    if len(a) == 1:
        return [builder.fadd(a[0], b[0], flags=_ALLOW_FMA)]
    total, error = _emit_two_sum(builder, a[0], b[0])
    return _emit_fast_two_sum(builder, total, builder.fadd(error, builder.fadd(a[1], b[1])))


def emit_negate(builder: Any, a: Parts) -> Parts:
    return [builder.fneg(part) for part in a]


def emit_subtract(builder: Any, a: Parts, b: Parts) -> Parts:
    if len(a) == 1:
        return [builder.fsub(a[0], b[0], flags=_ALLOW_FMA)]
    return emit_add(builder, a, emit_negate(builder, b))


def emit_multiply(builder: Any, a: Parts, b: Parts) -> Parts:
    if len(a) == 1:
        return [builder.fmul(a[0], b[0], flags=_ALLOW_FMA)]
    product = builder.fmul(a[0], b[0])
    error = call_intrinsic(builder, "fma", a[0], b[0], builder.fneg(product))
    error = call_intrinsic(builder, "fmuladd", a[1], b[0], error)
    error = call_intrinsic(builder, "fmuladd", a[0], b[1], error)
    return _emit_fast_two_sum(builder, product, error)


def emit_divide(builder: Any, a: Parts, b: Parts) -> Parts:
    quotient = builder.fdiv(a[0], b[0])
    if len(a) == 1:
        return [quotient]
    product = emit_multiply(builder, b, [quotient, ir.Constant(quotient.type, None)])
    remainder = emit_subtract(builder, a, product)
    return _emit_fast_two_sum(builder, quotient, builder.fdiv(remainder[0], b[0]))


def emit_compare(builder: Any, relation: str, a: Parts, b: Parts) -> Any:
    leading_result = builder.fcmp_ordered(relation, a[0], b[0])
    if len(a) == 1:
        return leading_result
    is_leading_equal = builder.fcmp_ordered("==", a[0], b[0])
    return builder.select(is_leading_equal, builder.fcmp_ordered(relation, a[1], b[1]), leading_result)


def emit_select(builder: Any, condition: Any, a: Parts, b: Parts) -> Parts:
    return [builder.select(condition, x, y) for x, y in zip(a, b, strict=True)]


def emit_maximum(builder: Any, a: Parts, b: Parts) -> Parts:
    return emit_select(builder, emit_compare(builder, ">", a, b), a, b)


def emit_minimum(builder: Any, a: Parts, b: Parts) -> Parts:
    return emit_select(builder, emit_compare(builder, "<", a, b), a, b)


def emit_absolute(builder: Any, a: Parts) -> Parts:
    if len(a) == 1:
        return [call_intrinsic(builder, "fabs", a[0])]
    return emit_maximum(builder, a, emit_negate(builder, a))
