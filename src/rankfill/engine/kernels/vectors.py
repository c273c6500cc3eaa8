# mypy: allow-untyped-defs, allow-untyped-decorators, allow-subclassing-any, allow-untyped-calls
"""A sixteen-lane vector type for kernels, so that their speed does not rest on the auto-vectoriser.

LLVM maps it to the registers the processor has. `load` and `store` take a flat offset into a C-ordered array.
"""

import operator

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16


class Vector(types.Type):
    def __init__(self, dtype):
        self.dtype = dtype
        super().__init__(name=f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager, kind):
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), LANES))


def _lanes(numbers):
    return ir.Constant(ir.VectorType(ir.IntType(32), LANES), list(numbers))


def _address(context, builder, signature, arguments):
    kind = signature.args[0]
    data = context.make_array(kind)(context, builder, arguments[0]).data
    offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset]), context.get_value_type(Vector(kind.dtype)).as_pointer())


@intrinsic
def load(_, array, offset):
    def emit(context, builder, signature, arguments):
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return (Vector(array.dtype)(array, offset), emit) if array.layout == "C" else None


@intrinsic
def store(_, array, offset, vector):
    def emit(context, builder, signature, arguments):
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return (types.void(array, offset, Vector(array.dtype)), emit) if array.layout == "C" else None


@intrinsic
def prefetch(_, array, offset):
    """Bring the memory at this offset into the cache, without waiting for it."""

    def emit(context, builder, signature, arguments):
        pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        address = builder.bitcast(_address(context, builder, signature, arguments), pointer)
        builder.call(function, [address, number(0), number(3), number(1)])

    return types.void(array, offset), emit


@intrinsic
def splat(_, array, number):
    """The number in every lane, in the precision of the array, or of a vector."""

    def emit(context, builder, signature, arguments):
        empty = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
        value = context.cast(builder, arguments[1], number, array.dtype)
        first = builder.insert_element(empty, value, ir.IntType(32)(0))
        return builder.shuffle_vector(first, empty, _lanes([0] * LANES))

    return Vector(array.dtype)(array, number), emit


@intrinsic
def total(_, vector):
    """The sum of the lanes."""

    def emit(context, builder, signature, arguments):
        value = arguments[0]
        for step in (8, 4, 2, 1):
            value = builder.fadd(value, builder.shuffle_vector(value, value, _lanes(i ^ step for i in range(LANES))))
        return builder.extract_element(value, ir.IntType(32)(0))

    return vector.dtype(vector), emit


@intrinsic
def float_from_bits(_, bits):
    def emit(context, builder, signature, arguments):
        return builder.bitcast(arguments[0], ir.FloatType())

    return types.float32(types.int32), emit


def _larger(builder, left, right):
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@intrinsic
def maximum(_, left, right):
    """Lane by lane. Where the left is NaN, it is the right."""
    return left(left, right), lambda context, builder, signature, arguments: _larger(builder, *arguments)


def _by_group(combine):
    @intrinsic
    def reduce(_, vector, size):
        def emit(context, builder, signature, arguments):
            value, count = arguments
            for step in (1, 2, 4, 8):
                other = builder.shuffle_vector(value, value, _lanes(i ^ step for i in range(LANES)))
                within = builder.icmp_signed(">", count, count.type(step))
                value = builder.select(within, combine(builder, value, other), value)
            return value

        return vector(vector, types.intp), emit

    return reduce


# Each lane gets the sum, or the largest, of its group of `size` lanes: a power of two, or LANES and more.
group_total = _by_group(lambda builder, left, right: builder.fadd(left, right))
group_maximum = _by_group(_larger)


@intrinsic
def exponent(_, vector):
    """The whole number n for which a positive float32 over 2ⁿ lies between √½ and √2."""

    def emit(context, builder, signature, arguments):
        bits = builder.sub(builder.bitcast(arguments[0], _lanes(range(LANES)).type), _lanes([0x3F3504F3] * LANES))
        return builder.sitofp(builder.ashr(bits, _lanes([23] * LANES)), arguments[0].type)

    return vector(vector), emit


@intrinsic
def power_of_two(_, vector):
    """2ⁿ in float32, for whole numbers n."""

    def emit(context, builder, signature, arguments):
        whole = builder.add(builder.fptosi(arguments[0], _lanes(range(LANES)).type), _lanes([127] * LANES))
        return builder.bitcast(builder.shl(whole, _lanes([23] * LANES)), arguments[0].type)

    return vector(vector), emit


def _define(operators, instruction):
    def typed(_):
        return lambda left, right: left if isinstance(left, Vector) and left == right else None

    def emit(context, builder, signature, arguments):
        return getattr(builder, instruction)(*arguments, flags=("contract",))

    for operation in operators:
        type_callable(operation)(typed)
        lower_builtin(operation, Vector, Vector)(emit)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul,), "fmul")
_define((operator.truediv,), "fdiv")
