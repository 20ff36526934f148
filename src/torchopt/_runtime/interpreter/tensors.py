"""Tensors to and from bytes and MLIR's types."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from torchopt._core.facts import dtypes
from torchopt._core.facts.types import TensorType, Type, parse_type, tensor_type
from torchopt._core.ir.bindings import ir
from torchopt._core.ir.literals import read_bytes
from torchopt._runtime.interpreter.errors import CannotRun


def to_bytes(tensor: torch.Tensor) -> bytes:
    packed = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor)
    return packed.reshape(-1).view(torch.uint8).numpy().tobytes()


def from_bytes(data: bytes, dtype: torch.dtype, shape: Sequence[int]) -> torch.Tensor:
    """A tensor that owns its memory. The bytes of a single element fill the whole shape."""
    if 0 in shape:
        return torch.empty(shape, dtype=dtype)
    raw = torch.frombuffer(bytearray(data), dtype=torch.uint8)
    flat = (raw & 1).bool() if dtype == torch.bool else raw.view(dtype)
    return flat.reshape(shape) if flat.numel() == math.prod(shape) else flat.reshape(()).expand(shape).contiguous()


def torch_dtype(dtype: dtypes.DType) -> torch.dtype:
    found = getattr(torch, dtype.torch_name, None)
    if not isinstance(found, torch.dtype):
        raise CannotRun(f"PyTorch has no dtype for `{dtype.name}`")
    return found


def element_dtype(element: Any) -> dtypes.DType:
    """The dtype of a builtin element type. Signless integers count as signed."""
    name = str(element)
    if name == "index":
        return dtypes.INT64
    return dtypes.dtype_named("s" + name if name.startswith("i") and name != "i1" else name)


def read_type(native: Any) -> Type:
    """Any type as a Torch type: builtin tensors become value tensors, and builtin numbers `int`, `float` or `bool`."""
    if isinstance(native, ir.ShapedType):
        shape = [None if size < 0 else size for size in native.shape] if native.has_rank else None
        return tensor_type(shape, element_dtype(native.element_type))
    if isinstance(native, ir.IntegerType | ir.IndexType | ir.FloatType):
        return parse_type("!torch." + element_dtype(native).kind)
    return parse_type(str(native))


def type_of_tensor(tensor: torch.Tensor) -> TensorType:
    name = str(tensor.dtype).removeprefix("torch.")
    return tensor_type(tensor.shape, next((d for d in dtypes.BY_CODE.values() if d.torch_name == name), None))


def describe(tensor: torch.Tensor) -> str:
    """Such as `f32[2, 3]`."""
    return type_of_tensor(tensor).describe()


def has_shape(tensor: torch.Tensor, type_: TensorType) -> bool:
    sizes = type_.shape_or_none
    if sizes is None:
        return True
    return len(sizes) == tensor.dim() and all(size in (None, actual) for size, actual in zip(sizes, tensor.shape))


def with_sign_of(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Reads integers as `dtype` if only the sign differs, which the backends' integer types do not record."""
    both = {str(tensor.dtype).replace("uint", "int"), str(dtype).replace("uint", "int")}
    return tensor.view(dtype) if tensor.dtype != dtype and len(both) == 1 else tensor


def widen(value: Any) -> Any:
    """A float or complex tensor in 64-bit precision, and any other value as it is."""
    if isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex()):
        return value.to(torch.complex128 if value.is_complex() else torch.float64)
    return value


def read_literal(attribute: Any) -> torch.Tensor:
    type_ = ir.ShapedType(attribute.type)
    dtype = element_dtype(type_.element_type)
    data = read_bytes(attribute, tensor_type(type_.shape, dtype))
    if data is None:
        raise CannotRun(f"the data of a `{type_}` constant is elided")
    return from_bytes(data, torch_dtype(dtype), type_.shape)
