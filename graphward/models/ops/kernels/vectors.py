"""A fixed-length float32 vector type for numba.

The loops over a node's features are too short for numba's auto-vectorizer. With this
type a kernel holds a whole row in registers and writes `total += load(rows, node, 0, width)`;
LLVM lowers that to the processor's SIMD instructions.

The lane count is part of the type, and is passed as `lanes(n)`. Kernels therefore compile once for
each width and are then read from numba's cache. That cache is not invalidated by edits to this
file: delete this directory's `__pycache__` after one.
"""

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core.cgutils import get_item_pointer, get_or_insert_function, pack_array, unpack_tuple
from numba.extending import intrinsic, models, overload, register_model

kernel = njit(cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
inlined = njit(
    forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
)

Lanes = tuple[bool | None, ...]

# LLVM breaks vectors of odd lengths into scalars, so a Vector is an array of chunks of this size.
_CHUNK_SIZE = 16
_CHUNK_LANES = range(_CHUNK_SIZE)
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_CHUNK = ir.VectorType(_FLOAT, _CHUNK_SIZE)


@cache
def lanes(count: int) -> Lanes:
    """Encode `count` as a type that numba dispatches on quickly: its bits, as True or None."""
    return tuple(True if count >> bit & 1 else None for bit in range(count.bit_length()))


class Vector(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        self.spans = [(i, min(_CHUNK_SIZE, count - i)) for i in range(0, count, _CHUNK_SIZE)]
        """The first lane and the lane count of each chunk."""
        super().__init__(f"Vector({count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.ArrayType(_CHUNK, len(vector.spans)))


def _get_vector_type(width: Any) -> Vector:
    return Vector(sum(1 << bit for bit, flag in enumerate(width) if flag == types.boolean))


def _shuffle(builder: Any, value: Any, lane_indices: Sequence[int]) -> Any:
    """Select lanes of `value`; an index past its end gives zero."""
    mask = ir.VectorType(_INT, len(lane_indices))(list(lane_indices))
    return builder.shuffle_vector(value, value.type(None), mask)


def _broadcast_scalar(builder: Any, scalar: Any) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, _CHUNK_SIZE)(None), scalar, _INT(0))
    return _shuffle(builder, single, [0] * _CHUNK_SIZE)


def _call_llvm(builder: Any, name: str, result: Any, *values: Any, **flags: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    function = get_or_insert_function(builder.module, signature, name)
    return builder.call(function, values, **flags)


def _define_lanewise_op(emit: Callable[..., Any], *operands: Any) -> Any:
    """Return the signature and code generator of a lane-wise op that broadcasts scalars."""
    vector = next(operand for operand in operands if isinstance(operand, Vector))

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def to_chunks(value: Any, numba_type: Any) -> list[Any]:
            if numba_type == vector:
                return unpack_tuple(builder, value)
            scalar = context.cast(builder, value, numba_type, types.float32)
            return [_broadcast_scalar(builder, scalar)] * len(vector.spans)

        columns = zip(*map(to_chunks, values, operands, strict=True), strict=True)
        return pack_array(builder, [emit(builder, *column) for column in columns])

    return vector(*operands), codegen


def _define_arithmetic(instruction: str, *operators: Any) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        # "contract" allows fused multiply-add and nothing else: sums keep their order.
        return getattr(builder, instruction)(left, right, flags=["contract"])

    @intrinsic
    def apply_op(_: Any, left: Any, right: Any) -> Any:
        return _define_lanewise_op(emit, left, right)

    # numba requires this signature to equal the lambda's, annotations included.
    def select_overload(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        if isinstance(left, Vector) or isinstance(right, Vector):
            return lambda left, right: apply_op(left, right)

    for python_operator in operators:
        overload(python_operator, jit_options={"forceinline": True})(select_overload)


_define_arithmetic("fadd", operator.add, operator.iadd)
_define_arithmetic("fsub", operator.sub, operator.isub)
_define_arithmetic("fmul", operator.mul, operator.imul)
_define_arithmetic("fdiv", operator.truediv)


@intrinsic
def where_greater(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:

    def emit(builder: Any, x: Any, y: Any, if_true: Any, if_false: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", x, y), if_true, if_false)

    return _define_lanewise_op(emit, left, right, then, otherwise)


@intrinsic
def count_lanes(_: Any, width: Any) -> Any:
    count = _get_vector_type(width).count
    return types.intp(width), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def broadcast(_: Any, value: Any, width: Any) -> Any:
    vector = _get_vector_type(width)

    def codegen(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return pack_array(builder, [_broadcast_scalar(builder, values[0])] * len(vector.spans))

    return vector(types.float32, width), codegen


class _Element:
    """The address of matrix[row, column], from an intrinsic's first three arguments."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        numba_type = signature.args[0]
        matrix = context.make_array(numba_type)(context, builder, values[0])
        self._builder = builder
        self.address = get_item_pointer(context, builder, numba_type, matrix, values[1:3])
        self._remaining = builder.sub(builder.extract_value(matrix.shape, 1), values[2])

    def get_chunk_pointer(self, start: int, size: int = _CHUNK_SIZE) -> Any:
        address = self._builder.gep(self.address, [_INT(start)])
        if size == 1:  # LLVM 22's optimizer aborts on vectors of one lane
            return address
        return self._builder.bitcast(address, ir.VectorType(_FLOAT, size).as_pointer())

    def get_row_mask(self, start: int) -> Any:
        positions = ir.VectorType(_INT, _CHUNK_SIZE)(list(range(start, start + _CHUNK_SIZE)))
        remaining = _broadcast_scalar(self._builder, self._builder.trunc(self._remaining, _INT))
        return self._builder.icmp_signed("<", positions, remaining)


def _define_load(read: Callable[[Any, _Element, int, int], Any]) -> Any:
    @intrinsic
    def load(_: Any, matrix: Any, row: Any, column: Any, width: Any) -> Any:
        vector = _get_vector_type(width)

        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            element = _Element(context, builder, signature, values)
            return pack_array(builder, [read(builder, element, *span) for span in vector.spans])

        return vector(matrix, types.intp, types.intp, width), codegen

    return load


def _define_store(write: Callable[..., None]) -> Any:
    @intrinsic
    def store(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
            element = _Element(context, builder, signature, values)
            for span, chunk in zip(vector.spans, unpack_tuple(builder, values[3]), strict=True):
                write(builder, element, *span, chunk)

        return types.none(matrix, types.intp, types.intp, vector), codegen

    return store


@_define_load
def load(builder: Any, element: _Element, start: int, size: int) -> Any:
    """load(matrix, row, column, width) is matrix[row, column:column + width]."""
    value = builder.load(element.get_chunk_pointer(start, size), align=4)
    if size == 1:
        return builder.insert_element(_CHUNK(None), value, _INT(0))
    return _shuffle(builder, value, [min(lane, size) for lane in _CHUNK_LANES])


@_define_store
def store(builder: Any, element: _Element, start: int, size: int, chunk: Any) -> None:
    if size == 1:
        value = builder.extract_element(chunk, _INT(0))
    else:
        value = _shuffle(builder, chunk, range(size))
    builder.store(value, element.get_chunk_pointer(start, size), align=4)


@_define_load
def load_clipped(builder: Any, element: _Element, start: int, _: int) -> Any:
    """As `load`, for a multiple of 16 lanes, with zeros past the end of the row."""
    values = element.get_chunk_pointer(start), _INT(4), element.get_row_mask(start), _CHUNK(None)
    return _call_llvm(builder, f"llvm.masked.load.v{_CHUNK_SIZE}f32.p0", _CHUNK, *values)


@_define_store
def store_clipped(builder: Any, element: _Element, start: int, _: int, chunk: Any) -> None:
    values = chunk, element.get_chunk_pointer(start), _INT(4), element.get_row_mask(start)
    _call_llvm(builder, f"llvm.masked.store.v{_CHUNK_SIZE}f32.p0", ir.VoidType(), *values)


@intrinsic
def load_scalar(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Return matrix[row, column], without the test for a negative index."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_Element(context, builder, signature, values).address)

    return types.float32(matrix, types.intp, types.intp), codegen


@intrinsic
def prefetch(_: Any, matrix: Any, position: Any) -> Any:
    """Prefetch the cache line at the flat index `position`, which may be out of range."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(matrix)(context, builder, values[0]).data
        address = builder.gep(data, [values[1]])
        _call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(2), _INT(1))

    return types.none(matrix, types.intp), codegen


@intrinsic
def repeat_lanes(_: Any, heads: Any, width: Any) -> Any:
    """Repeat each lane to fill the width: (a, b) becomes (a, a, b, b)."""
    vector = _get_vector_type(width)
    size = vector.count // heads.count

    def codegen(_: Any, builder: Any, __: Any, values: Any) -> Any:
        sources, results = unpack_tuple(builder, values[0]), []
        for start, _size in vector.spans:
            # 16 heads fill whole chunks, so each chunk of the result reads one chunk of heads.
            lane_indices = [(start + lane) // size % _CHUNK_SIZE for lane in _CHUNK_LANES]
            results.append(_shuffle(builder, sources[start // size // _CHUNK_SIZE], lane_indices))
        return pack_array(builder, results)

    return vector(heads, width), codegen


@intrinsic
def sum_groups(_: Any, vector: Any, heads: Any) -> Any:
    """The transpose of `repeat_lanes`: (a, b, c, d) becomes (a + b, c + d)."""
    sums = _get_vector_type(heads)
    size = vector.count // sums.count

    def codegen(_: Any, builder: Any, __: Any, values: Any) -> Any:
        chunks, results = unpack_tuple(builder, values[0]), [_CHUNK(None) for _ in sums.spans]
        for head in range(sums.count):
            group, columns = _CHUNK(None), range(head * size, (head + 1) * size)
            for index in range(columns[0] // _CHUNK_SIZE, columns[-1] // _CHUNK_SIZE + 1):
                start = index * _CHUNK_SIZE
                mask = [i if start + i in columns else _CHUNK_SIZE + i for i in _CHUNK_LANES]
                group = builder.fadd(group, _shuffle(builder, chunks[index], mask), flags=["nsz"])
            name = f"llvm.vector.reduce.fadd.v{_CHUNK_SIZE}f32"
            total = _call_llvm(builder, name, _FLOAT, _FLOAT(-0.0), group, fastmath=["reassoc"])
            index, lane = divmod(head, _CHUNK_SIZE)
            results[index] = builder.insert_element(results[index], total, _INT(lane))
        return pack_array(builder, results)

    return sums(vector, heads), codegen


@inlined
def prefetch_ahead(matrix: Any, row: int) -> None:
    columns = matrix.shape[1]
    for column in range(0, columns, _CHUNK_SIZE):
        prefetch(matrix, (row + 12) * columns + column)


@inlined
def maximum(left: Any, right: Any) -> Any:
    """Return the lane-wise maximum, propagating a NaN in `left`."""
    return where_greater(right, left, right, left)


@inlined
def expm1_negative(x: Any) -> Any:
    """Return exp(x) - 1 for x <= 0, to about 2e-7: a Taylor series at x/32, doubled five times."""
    y = maximum(x, -20.0) * (1 / 32)
    y = y * (1.0 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24))))
    for _ in range(5):
        y *= y + 2.0
    return y
