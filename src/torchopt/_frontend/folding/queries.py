"""Ops that ask a tensor for its sizes, its dtype or its elements."""

from __future__ import annotations

from functools import reduce
from typing import Any

from torchopt._core.analysis.messages import spelling
from torchopt._core.diagnostics import codes
from torchopt._core.facts import dtypes, types
from torchopt._core.facts.sizes import Size
from torchopt._core.facts.types import SCALAR_DTYPES, TensorType
from torchopt._core.ir.graph import Device, Op, Operand, Value, type_of
from torchopt._core.ir.import_attributes import REQUIRES_GRAD
from torchopt._frontend.evaluator import Evaluator, handles
from torchopt._frontend.folding.contents import elements_of
from torchopt._frontend.folding.scalars import compute, select
from torchopt._frontend.folding.sizes import size_of, sizes_of
from torchopt._frontend.memory import layouts
from torchopt._frontend.memory.aliasing import current, operand_of, root_of
from torchopt._frontend.values import Abstract, ListCell, Ref, Refusal

_PROPERTIES: dict[str, Any] = {
    "aten.dim": lambda t: t.rank,
    "prim.dtype": lambda t: t.dtype.code,
    "prim.device": lambda t: Device("cpu"),
    "prim.layout": lambda t: 0,
    "prim.is_cpu": lambda t: True,
    "prim.is_quantized": lambda t: t.dtype.kind == "quant",
    "prim.itemsize": lambda t: max(t.dtype.bits // 8, 1),
    "aten.element_size": lambda t: max(t.dtype.bits // 8, 1),
    "aten.is_floating_point": lambda t: t.dtype.is_float,
    "aten.is_complex": lambda t: t.dtype.is_complex,
    "aten.is_signed": lambda t: t.dtype.signed,
    "aten.get_device": lambda t: -1,
    **{f"prim.is_{kind}": lambda t: False for kind in "cuda meta mkldnn mps nested sparse sparse_csr xla xpu".split()},
}
_READERS = {"int": ("Int", types.INT), "float": ("Float", types.FLOAT), "bool": ("Bool", types.BOOL)}


def tensor_type_of(ev: Evaluator, tensor: Abstract) -> TensorType:
    type_ = current(tensor).type if type(tensor) is Ref else tensor.type if type(tensor) is Value else None
    if not isinstance(type_, TensorType):
        raise conflict(ev, "it needs a tensor" + (", but gets None" if tensor is None else ""))
    return type_


def conflict(ev: Evaluator, reason: str) -> Refusal:
    advice = "PyTorch rejects this too: check the operands, and the `torch.type_bound` of the arguments"
    return Refusal(codes.TYPE_CONFLICT, f"`{spelling(ev.op)}`: {reason}", advice)


def checked_dim(ev: Evaluator, type_: TensorType, dim: Operand) -> int:
    if type(dim) is not int:
        message = f"`{spelling(ev.op)}` needs a constant `dim`, but it is known only at run time"
        raise Refusal(codes.RANK_AT_RUN_TIME, message, "make the dimension a constant", deferred=True)
    if not -type_.rank <= dim < type_.rank:
        raise conflict(ev, f"dimension {dim} is out of range for {type_.describe()}")
    return dim % type_.rank


def size_along(ev: Evaluator, tensor: Abstract, dim: int) -> Operand:
    static = tensor_type_of(ev, tensor).shape[dim]
    return size_of(ev, operand_of(ev, tensor), dim) if static is None else static


def all_sizes(ev: Evaluator, tensor: Abstract) -> list[Operand]:
    type_ = tensor_type_of(ev, tensor)
    return list(type_.shape) if type_.is_static else sizes_of(ev, operand_of(ev, tensor))


@handles(*_PROPERTIES)
def _property(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return _PROPERTIES[op.name.removeprefix("torch.")](tensor_type_of(ev, args[0]))


@handles("prim.requires_grad")
def _requires_grad(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    """Without gradients, only a parameter and its views do."""
    return type(args[0]) is Ref and ev.memo.get((REQUIRES_GRAD, root_of(current(args[0]))), False)


@handles("aten.size.int", "aten.sym_size.int", "aten.len.Tensor")
def _size(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    type_, dim = tensor_type_of(ev, args[0]), args[1] if len(args) > 1 else 0
    if type(dim) is not Value:
        return size_along(ev, args[0], checked_dim(ev, type_, dim))
    found: Operand = 0
    for at, size in enumerate(all_sizes(ev, args[0])):
        is_this = compute(ev, "__or__", compute(ev, "eq", dim, at), compute(ev, "eq", dim, at - type_.rank))
        found = select(ev, is_this, size, found)
    return found


@handles("aten.size", "aten.sym_size")
def _sizes(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return ListCell(all_sizes(ev, args[0]), ev.heap.time)


@handles("aten.numel", "aten.sym_numel")
def _numel(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return reduce(lambda a, b: compute(ev, "mul", a, b), all_sizes(ev, args[0]), 1)


@handles("aten.stride.*", "aten.sym_stride.*", "aten.storage_offset", "aten.sym_storage_offset", "aten.is_contiguous")
def _layout(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    type_ = tensor_type_of(ev, args[0])
    layout = layouts.layout_of(current(args[0])) if type(args[0]) is Ref else layouts.contiguous_layout(args[0])
    found: Any = layout.offset if "offset" in op.name else layout.strides if "stride" in op.name else layout.contiguous
    if found is None or Size in map(type, found if isinstance(found, tuple) else [found]):
        message = f"the answer of `{spelling(op)}` depends on strides that are known only at run time"
        raise Refusal(codes.UNDECIDED_ALIAS, message, "call `contiguous()` first, with static sizes", deferred=True)
    if "stride" not in op.name:
        return found
    return found[checked_dim(ev, type_, args[1])] if len(args) > 1 else ListCell(list(found), ev.heap.time)


@handles("aten._assert_tensor_metadata")
def _assert_metadata(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    type_, sizes, code = tensor_type_of(ev, args[0]), operand_of(ev, args[1]), args[3]
    shape = [size if type(size) is int else None for size in sizes] if isinstance(sizes, list) else None
    wanted = types.tensor_type(shape, dtypes.BY_CODE.get(code))
    if types.meet(type_, wanted) is None:
        raise conflict(ev, f"the tensor is {type_.describe()}, not {wanted.describe()}")
    return ()


def scalar_of(ev: Evaluator, tensor: Abstract) -> Operand:
    """The one element of a tensor, as an int, float or bool."""
    type_, value = tensor_type_of(ev, tensor), operand_of(ev, tensor)
    if any(size not in (1, None) for size in type_.shape):
        reason = f"a tensor of shape {types.format_shape(type_.shape)} has no single value"
        advice = "reduce it first, with `any()`, `all()` or `sum()`; PyTorch rejects this too"
        raise Refusal(codes.TYPE_CONFLICT, f"`{spelling(ev.op)}`: {reason}", advice)
    if known := elements_of(ev, value):
        return known[0]
    if type_.dtype.kind not in _READERS:
        raise Refusal(codes.UNSUPPORTED_CONSTRUCT, f"a {type_.dtype} scalar is not supported", "keep it in a tensor")
    reader, result = _READERS[type_.dtype.kind]
    return ev.emit_once(f"torch.aten.{reader}.Tensor", [value], result)


def as_tensor(ev: Evaluator, value: Abstract) -> Value:
    """A tensor's value, or a number as a tensor of rank 0."""
    operand = operand_of(ev, value)
    kind = type_of(operand).kind
    if kind == "tensor":
        return operand
    if kind not in SCALAR_DTYPES:
        raise Refusal(codes.UNSUPPORTED_CONSTRUCT, f"a {kind} cannot be kept at run time", "use tensors or numbers")
    aten = ev.builder()
    if type(operand) is not Value:
        return aten.constant(operand, SCALAR_DTYPES[kind]).value
    number = aten.op("aten.Int.bool", operand) if kind == "bool" else operand
    wide = types.tensor_type([], dtypes.FLOAT64 if kind == "float" else dtypes.INT64)
    return aten.op("prim.NumToTensor.Scalar", number, types=[wide]).to(SCALAR_DTYPES[kind]).value


@handles(
    "aten.item", "aten._local_scalar_dense", "aten.ScalarImplicit", "aten.Int.Tensor", "aten.IntImplicit",
    "aten.Float.Tensor", "aten.FloatImplicit", "aten.Bool.Tensor", "aten.is_nonzero",
)  # fmt: skip
def _item(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    found, kind = scalar_of(ev, args[0]), op.result.type.kind
    if kind in _READERS:
        return compute(ev, _READERS[kind][0], found)
    ev.has_bool_items |= tensor_type_of(ev, args[0]).dtype is dtypes.BOOL
    return found


@handles("aten.equal", "aten.allclose")
def _equal(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    a, b, *tolerances = operand_of(ev, args)
    aten = ev.builder()
    if op.name == "torch.aten.allclose":
        return scalar_of(ev, aten.isclose(a, b, *tolerances).all().value)
    same = [compute(ev, "eq", m, n) for m, n in zip(all_sizes(ev, a), all_sizes(ev, b))]
    if a.type.rank != b.type.rank or any(answer is False for answer in same):
        return False

    def compare() -> list[Any]:
        return [aten.op("aten.Bool.Tensor", aten.eq(a, b).all(), types=[types.BOOL])]

    same_shape = reduce(lambda x, y: compute(ev, "__and__", x, y), same, True)
    return aten.branch(aten.wrap(same_shape), compare, lambda: [False])[0].value
