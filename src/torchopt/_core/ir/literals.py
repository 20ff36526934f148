"""The data of tensor literals. It is read only on request, and numpy is imported only for arrays."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from torchopt._core.facts import dtypes
from torchopt._core.facts.dtypes import DType
from torchopt._core.facts.types import TensorType
from torchopt._core.ir import weight_store
from torchopt._core.ir.bindings import ir
from torchopt._core.ir.graph import Attr, Op, Operand, Value

if TYPE_CHECKING:
    import numpy as np

Number = bool | int | float
LITERAL = "torch.vtensor.literal"
_STRUCT_CODES = {
    "i1": "?", "ui8": "B", "si8": "b", "si16": "h", "si32": "i", "si64": "q", "ui16": "H", "ui32": "I", "ui64": "Q",
    "f16": "e", "f32": "f", "f64": "d",
}  # fmt: skip
# The bits of the fraction, and the bias of the exponent.
_FLOAT8 = {
    dtypes.FLOAT8_E5M2: (2, 15), dtypes.FLOAT8_E4M3FN: (3, 7), dtypes.FLOAT8_E5M2FNUZ: (2, 16),
    dtypes.FLOAT8_E4M3FNUZ: (3, 8),
}  # fmt: skip
_READABLE = {*_STRUCT_CODES, dtypes.BFLOAT16.name, *(dtype.name for dtype in _FLOAT8)}
# Bytecode hands over a blob of this size or more as one chunk that no other chunk can be mistaken for.
_LARGE_BLOB = 1 << 16


def literal_op(operand: Operand) -> Op | None:
    """The `torch.vtensor.literal` that defines `operand`, if one does."""
    producer = operand.producer if type(operand) is Value else None
    return producer if producer is not None and producer.name == LITERAL else None


def builtin_tensor_text(shape: Sequence[int | None], element: str) -> str:
    return "tensor<" + "".join("?x" if size is None else f"{size}x" for size in shape) + element + ">"


def round_to(value: Number, dtype: DType) -> Number:
    """`value` as `dtype` stores it: floats round to nearest, and integers wrap."""
    if dtype.kind == "bool":
        return bool(value)
    if dtype.kind == "int":
        half = 1 << (dtype.bits - 1) if dtype.signed else 0
        return (int(value) + half) % (1 << dtype.bits) - half
    return _unpack(_pack([value], dtype), dtype)[0]


def dense_attribute(values: Sequence[Number], shape: Sequence[int], dtype: DType, element: str | None = None) -> Attr:
    """An attribute of `values` in row-major order; a single value fills the shape. `element` overrides the type."""
    type_text = builtin_tensor_text(shape, element or dtype.name)
    if 0 in shape:
        return Attr(f"dense<> : {type_text}")
    if dtype is dtypes.BOOL:
        items = ["true" if value else "false" for value in values]
        for size in reversed(shape) if len(items) > 1 else ():
            items = ["[" + ",".join(items[at : at + size]) + "]" for at in range(0, len(items), size)]
        return Attr(f"dense<{items[0]}> : {type_text}")
    return Attr(f'dense<"0x{_pack(values, dtype).hex()}"> : {type_text}')


def native_attribute(op: Op, context: Any) -> Any:
    value = op.attributes["value"]
    return ir.Attribute.parse(str(value), context) if type(value) is Attr else value


def is_splat(attribute: Any) -> bool:
    return isinstance(attribute, ir.DenseElementsAttr) and bool(attribute.is_splat)


def is_resource(attribute: Any) -> bool:
    """The bindings do not downcast this kind of attribute, so `isinstance` misses it."""
    try:
        ir.DenseResourceElementsAttr(attribute)
    except ValueError:
        return False
    return True


def read_bytes(attribute: Any, type_: TensorType) -> bytes | None:
    """The stored elements, little-endian and a byte for each bool, or None if elided. A splat stores one."""
    if type_.numel == 0:
        return b""
    if isinstance(attribute, ir.DenseElementsAttr):
        return _dense_bytes(attribute, type_)
    if not is_resource(attribute):
        return None
    if read := weight_store.reader_of(attribute):
        return bytes(read())
    size = (type_.numel or 0) * max(type_.dtype.bits // 8, 1)
    holder = _holder(attribute)
    if size >= _LARGE_BLOB:
        chunks: list[bytes] = []
        holder.operation.write_bytecode(SimpleNamespace(write=chunks.append))
        return next((chunk for chunk in chunks if len(chunk) == size), None)
    text = holder.operation.get_asm(binary=True)
    start = text.rfind(b': "0x')
    data = None if start < 0 else bytes.fromhex(text[start + 13 : text.index(b'"', start + 5)].decode())
    return data if data is not None and len(data) == size else None


def read_values(attribute: Any, type_: TensorType) -> list[Number] | None:
    """Every element as a Python number, or None if the data is elided or of a dtype that Python lacks."""
    if type_.dtype.name not in _READABLE:
        return None
    data = read_bytes(attribute, type_)
    if data is None:
        return None
    values = _unpack(data, type_.dtype)
    return values * (type_.numel or 0) if len(values) == 1 else values


def read_array(attribute: Any, type_: TensorType) -> np.ndarray | None:
    """A read-only array (bf16 as float32), or None if the data is elided or of a dtype that numpy lacks."""
    import numpy as np

    dtype = type_.dtype
    if dtype.name not in _STRUCT_CODES and dtype not in (dtypes.BFLOAT16, dtypes.COMPLEX64, dtypes.COMPLEX128):
        return None
    read = weight_store.reader_of(attribute) if is_resource(attribute) else None
    data = read() if read else read_bytes(attribute, type_)
    if data is None:
        return None
    if dtype is dtypes.BFLOAT16:
        flat = np.left_shift(np.frombuffer(data, np.uint16), 16, dtype=np.uint32).view(np.float32)
    else:
        flat = np.frombuffer(data, dtype.torch_name)
    shape, flat.flags.writeable = [size or 0 for size in type_.shape], False
    return np.broadcast_to(flat.reshape(()), shape) if flat.size == 1 else flat.reshape(shape)


def array_attribute(array: np.ndarray, dtype: DType, context: Any, name: str) -> Any:
    """An attribute with the array's values, converted to `dtype`. `name` is for a weight that is kept aside."""
    import ml_dtypes
    import numpy as np

    stored = np.asarray(array, getattr(ml_dtypes, dtype.torch_name, dtype.torch_name), order="C").reshape(-1)
    with context, ir.Location.unknown():
        type_ = ir.Type.parse(builtin_tensor_text(array.shape, dtype.name))
        if stored.size == 0:
            return ir.Attribute.parse(f"dense<> : {type_}")
        data = stored if dtype is dtypes.BOOL else stored.view(np.uint8)
        if weight_store.current and weight_store.current.takes(dtype, data.size):
            return weight_store.current.keep(name, type_, data)
        return ir.DenseElementsAttr.get(data, type=type_)


def bytes_attribute(data: bytes, type_text: str, context: Any) -> Any:
    """A dense attribute of a builtin tensor type, whose elements take whole bytes."""
    with context, ir.Location.unknown():
        return ir.DenseElementsAttr.get(memoryview(data), type=ir.Type.parse(type_text))


def _holder(attribute: Any) -> Any:
    """An empty module that carries the attribute, since only printing reveals some data."""
    holder = ir.Module.create(ir.Location.unknown(attribute.context))
    holder.operation.attributes["torchopt.data"] = attribute
    return holder


def _dense_bytes(attribute: Any, type_: TensorType) -> bytes | None:
    if type_.dtype.name in _STRUCT_CODES and not attribute.is_splat:
        return memoryview(attribute).tobytes()
    return _printed_bytes(str(attribute), type_.dtype)


def _printed_bytes(text: str, dtype: DType) -> bytes | None:
    body = text[len("dense<") : text.index(">")]
    if body.startswith('"0x'):
        return bytes.fromhex(body[3:-1])
    part = dtypes.real_of(dtype)
    if part.name not in _READABLE:
        return None
    words = body.translate(str.maketrans("[](),", "     ")).split()
    if dtype is dtypes.BOOL:
        return bytes(word == "true" for word in words)
    return b"".join(
        int(word, 16).to_bytes(part.bits // 8, "little")
        if word.startswith("0x")
        else _pack([float(word) if part.is_float else int(word)], part)
        for word in words
    )


def _pack(values: Sequence[Number], dtype: DType) -> bytes:
    if dtype.is_complex:
        return _pack([part for value in values for part in (value.real, value.imag)], dtypes.real_of(dtype))
    if dtype is dtypes.BFLOAT16:
        words = struct.unpack(f"<{len(values)}I", _pack(values, dtypes.FLOAT32))
        rounded = [0x7FC0 if v != v else (w + 0x7FFF + ((w >> 16) & 1)) >> 16 for v, w in zip(values, words)]
        return struct.pack(f"<{len(values)}H", *rounded)
    if dtype in _FLOAT8:
        return bytes(_to_float8(value, dtype) for value in values)
    code = _STRUCT_CODES[dtype.name]
    if not dtype.is_float:
        return struct.pack(f"<{len(values)}{code}", *(round_to(value, dtype) for value in values))
    return b"".join(_pack_float(code, value) for value in values)


def _pack_float(code: str, value: float) -> bytes:
    try:
        return struct.pack("<" + code, float(value))
    except OverflowError:
        return struct.pack("<" + code, math.copysign(math.inf, value))


@cache
def _float8_values(dtype: DType) -> list[float]:
    """What each byte stands for."""
    fraction_bits, bias = _FLOAT8[dtype]
    steps = 1 << fraction_bits
    sizes = [
        (code % steps + steps * (code >= steps)) * 2.0 ** (max(code // steps, 1) - bias - fraction_bits)
        for code in range(128)
    ]
    if dtype is dtypes.FLOAT8_E5M2:
        sizes[124:] = [math.inf, *[math.nan] * 3]
    elif dtype is dtypes.FLOAT8_E4M3FN:
        sizes[127] = math.nan
    return [*sizes, math.nan if dtype.name.endswith("UZ") else -0.0, *(-size for size in sizes[1:])]


def _to_float8(value: float, dtype: DType) -> int:
    table = _float8_values(dtype)
    if value != value:
        return next(code for code, stored in enumerate(table) if stored != stored)
    finite = [code for code in range(128) if math.isfinite(table[code])]
    size = min(abs(value), 2 * table[finite[-1]])
    code = min(finite, key=lambda code: (abs(table[code] - size), code % 2))
    if dtype is not dtypes.FLOAT8_E4M3FN and size >= 1.5 * table[finite[-1]] - 0.5 * table[finite[-2]]:
        return 124 + 128 * (value < 0) if dtype is dtypes.FLOAT8_E5M2 else 128  # only E4M3FN saturates
    return code + 128 * (math.copysign(1, value) < 0 and table[code + 128] == table[code + 128])


def _unpack(data: bytes, dtype: DType) -> list[Number]:
    if dtype in _FLOAT8:
        return [_float8_values(dtype)[code] for code in data]
    if dtype is dtypes.BFLOAT16:
        return _unpack(b"".join(b"\0\0" + data[at : at + 2] for at in range(0, len(data), 2)), dtypes.FLOAT32)
    return [value for (value,) in struct.iter_unpack("<" + _STRUCT_CODES[dtype.name], data)]
