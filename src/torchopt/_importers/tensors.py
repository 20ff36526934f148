"""PyTorch tensors as MLIR types and attributes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import torch

from torchopt._core.facts import dtypes, types
from torchopt._core.facts.types import TensorType, Type, container_type, tensor_type
from torchopt._core.ir import weight_store
from torchopt._core.ir.bindings import ir
from torchopt._core.ir.import_attributes import DEFAULT_DTYPE, OFFSET, REQUIRES_GRAD, STRIDES
from torchopt._core.ir.literals import builtin_tensor_text
from torchopt._importers.placeholders import TensorPlaceholder
from torchopt._importers.refusal import CannotImport

DTYPES = {getattr(torch, dtype.torch_name): dtype for dtype in dtypes.BY_CODE.values()}
# From here on weights go into resources, which MLIR neither hashes nor copies.
_RESOURCE_ELEMENTS = 256


def dtype_of(tensor: torch.Tensor | TensorPlaceholder) -> dtypes.DType:
    if tensor.dtype not in DTYPES:
        raise CannotImport(f"the Torch dialect has no element type for `{tensor.dtype}`")
    return DTYPES[tensor.dtype]


def type_for(tensor: torch.Tensor | TensorPlaceholder, mutable: bool = False) -> TensorType:
    return tensor_type((None if size < 0 else size for size in tensor.shape), dtype_of(tensor), mutable)


def memory_attributes(tensor: torch.Tensor) -> dict[str, Any]:
    """What a program can find out about a tensor beyond its elements."""
    found: dict[str, Any] = {REQUIRES_GRAD: True} if tensor.requires_grad else {}
    if _has_memory(tensor) and (not tensor.is_contiguous() or tensor.storage_offset()):
        found |= {STRIDES: list(tensor.stride()), OFFSET: tensor.storage_offset()}
    return found


def default_dtype_attribute() -> dict[str, Any]:
    dtype = torch.get_default_dtype()
    return {} if dtype is torch.float32 else {DEFAULT_DTYPE: DTYPES[dtype].name}


def elements_attribute(tensor: torch.Tensor, name: str) -> Any:
    """A copy of the tensor's data in the current context. `name` is what messages and resources call it.

    A tensor on the meta device gives a resource without data.
    """
    if tensor.is_nested or tensor.is_quantized:
        raise CannotImport(f"cannot import the tensor `{name}`: it is not a plain dense tensor")
    dtype = dtype_of(tensor)
    type_ = ir.Type.parse(builtin_tensor_text(tensor.shape, dtype.name))
    if tensor.numel() == 0:
        return ir.Attribute.parse(f"dense<> : {type_}")
    key, store = weight_store.resource_key(name), weight_store.current
    if tensor.is_meta:
        return weight_store.new_reference(key, type_)
    if store and store.takes(dtype, tensor.numel() * tensor.element_size()):
        return store.borrow(key, type_, lambda: _flat(tensor).view(torch.uint8).numpy())
    flat = _flat(tensor).clone()
    if dtype is dtypes.BOOL:
        return ir.DenseElementsAttr.get(flat.numpy(), type=type_)
    data = flat.view(torch.uint8).numpy()
    if dtype.is_float and flat.numel() >= _RESOURCE_ELEMENTS:
        return ir.DenseResourceElementsAttr.get_from_buffer(data, key, type_, alignment=flat.element_size())
    return ir.DenseElementsAttr.get(data, type=type_)


def _flat(tensor: torch.Tensor) -> torch.Tensor:
    flat = tensor.detach().to_dense().cpu().resolve_conj().resolve_neg().contiguous().reshape(-1)
    return flat.as_strided([flat.numel()], [1])  # one element may have any stride


def identity(tensor: torch.Tensor) -> Hashable:
    """Equal for tensors that show the same memory in the same way."""
    if not _has_memory(tensor):
        return id(tensor)
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj(), tensor.is_neg()


def overlapping(tensors: Mapping[str, torch.Tensor]) -> list[tuple[str, str]]:
    """Pairs of names whose tensors may share memory. Each tensor that overlaps another is in some pair."""
    spans = sorted((*_span(tensor), name) for name, tensor in tensors.items() if _has_memory(tensor))
    pairs, reach, holder = [], 0, ""
    for start, end, name in spans:
        if start < reach:
            pairs.append((holder, name))
        if end > reach:
            reach, holder = end, name
    return pairs


def refuse_written_overlap(first: str, second: str) -> CannotImport:
    return CannotImport(
        f"`{first}` and `{second}` share memory, and the model may write to it",
        help="keep one tensor in the module, and take the view of it inside `forward`",
    )


def _has_memory(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and not (tensor.is_meta or tensor.is_nested) and tensor.numel() > 0


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


def type_of_example(example: Any, mutable: bool = False) -> Type:
    """The type of what export recorded for a node."""
    if isinstance(example, torch.Tensor):
        shape = [n if type(n) is int else int(n) if n.node.expr.is_number else None for n in example.shape]
        return tensor_type(shape, dtype_of(example), mutable)
    if isinstance(example, list | tuple):
        return container_type("list", tensor_type(None, None, mutable))
    for kinds, type_ in (
        (bool | torch.SymBool, types.BOOL), (int | torch.SymInt, types.INT), (float | torch.SymFloat, types.FLOAT)
    ):  # fmt: skip
        if isinstance(example, kinds):
            return type_
    return types.NONE
