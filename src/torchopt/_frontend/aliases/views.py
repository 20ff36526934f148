"""Ops whose result may share memory with an operand."""

from __future__ import annotations

from torchopt._core.analysis.messages import spelling
from torchopt._core.diagnostics import codes
from torchopt._core.facts import dtypes
from torchopt._core.facts.schemas import find_schema
from torchopt._core.facts.types import TensorType, Type
from torchopt._core.ir.graph import Op, Operand, Value
from torchopt._core.rewrite.numbers import build_size
from torchopt._frontend.evaluator import Evaluator, handles
from torchopt._frontend.folding.queries import all_sizes, checked_dim, conflict, scalar_of, size_along, tensor_type_of
from torchopt._frontend.folding.scalars import compute, select
from torchopt._frontend.folding.sizes import solve_wildcard
from torchopt._frontend.memory import layouts
from torchopt._frontend.memory.aliasing import (
    current,
    decide_views,
    new_view,
    operand_of,
    possible_alias,
    read,
    root_of,
    whole_storage,
)
from torchopt._frontend.result_types import checked
from torchopt._frontend.tensors import (
    as_result,
    conform,
    emit_typed,
    evaluate_functional,
    is_mutable,
    meant_dtype,
    operands_of,
    with_defaults,
)
from torchopt._frontend.values import NO_CELLS, Abstract, ListCell, Ref, Refusal, Step

_MAY_COPY = ("torch.aten.reshape", "torch.aten.flatten.using_ints")
_TAKE_SIZES = ("torch.aten.view", "torch.aten.reshape", "torch.aten._unsafe_view")
# Other spellings of a view, as its name and a function from the operands after the tensor to its own.
_SPELLINGS = {
    "aten.swapaxes": ("transpose.int", lambda a, b: [a, b]),
    "aten.swapdims": ("transpose.int", lambda a, b: [a, b]),
    "aten.moveaxis.int": ("movedim.int", lambda a, b: [a, b]),
    "aten.mT": ("transpose.int", lambda: [-2, -1]),
    "aten.mT.a": ("transpose.int", lambda: [-2, -1]),
    "aten.numpy_T.a": ("numpy_T", list),
    "aten.linalg_diagonal": ("diagonal", lambda *rest: list(rest)),
}


def view(ev: Evaluator, name: str, source: Abstract, operands: list[Operand], declared: Type | None = None) -> Abstract:
    """Applies a view op. The result is mutable if `source` is, unless it is declared a value."""
    value = operand_of(ev, source)
    tensor_type_of(ev, value)
    if name in _TAKE_SIZES and isinstance(operands[0], list) and not value.type.is_static:
        operands = [solve_wildcard(ev, value, operands[0])]
    result = emit_typed(ev, name, [value, *operands], () if declared is None else (declared,))[0]
    if type(source) is not Ref or (declared is not None and not is_mutable(declared)):
        return result if declared is None else as_result(ev, result, declared, None)
    parent, step = current(source), Step(name, operands)
    # Reorderings of a reordering are one, which keeps the chain that each write climbs short.
    if parent.parent is not None and parent.undecided is None:
        outer, inner = (layouts.permutation_of(each, parent.type.rank) for each in (parent.step, step))
        if outer is not None and inner is not None:
            parent, step = parent.parent, Step("torch.aten.permute", [[outer[dim] for dim in inner]])
    return new_view(ev, parent, step, result, may_copy=name in _MAY_COPY)


def evaluate_view(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    if op.operator is not None:
        args = with_defaults(ev, op.name, args)
    if type(args[0]) is not Ref and op.name not in _TAKE_SIZES:
        return evaluate_functional(ev, op, args)
    return view(ev, op.name, args[0], operands_of(ev, op.name, [None, *args[1:]])[1:], op.results[0].type)


def same_tensor(ev: Evaluator, op: Op, source: Abstract, step: Step | None = None) -> Abstract:
    """The result of an op that changes no element: `source` itself, or with `step` a view or a copy of it."""
    declared = op.results[0].type
    source = conform(ev, source, declared, "")
    if type(source) is not Ref or not is_mutable(declared):
        return as_result(ev, operand_of(ev, source), declared, None)
    if step is None:
        return source
    return new_view(ev, current(source), step, read(ev, source), may_copy=bool(step.operands))


@handles(*_SPELLINGS)
def _other_spelling(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    name, convert = _SPELLINGS[op.name.removeprefix("torch.")]
    operands = convert(*operand_of(ev, with_defaults(ev, op.name, args)[1:]))  # type: ignore[operator]
    return view(ev, "torch.aten." + name, args[0], operands, op.result.type)


@handles("aten.view_as", "aten.reshape_as", "aten.expand_as")
def _like_other(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    if op.name in ev.settings.legal:
        return evaluate_view(ev, op, args)
    operands = [all_sizes(ev, args[1]), False] if "expand" in op.name else [all_sizes(ev, args[1])]
    return view(ev, op.name.removesuffix("_as"), args[0], operands, op.result.type)


@handles("aten.flatten.using_ints")
def _flatten(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    """With nothing to join it returns the very same object, which a later `unsqueeze_` shows."""
    source, (first, last) = operand_of(ev, args[0]).type, operand_of(ev, with_defaults(ev, op.name, args)[1:])
    rank = len(source.shape_or_none or ()) if isinstance(source, TensorType) else 0
    is_known = rank and type(first) is int and type(last) is int and op.name not in ev.settings.legal
    if type(args[0]) is Ref and is_known and checked_dim(ev, source, first) == checked_dim(ev, source, last):
        return same_tensor(ev, op, args[0])
    return evaluate_view(ev, op, args)


@handles("aten.squeeze", "aten.squeeze.dims", "aten.squeeze_copy", "aten.squeeze_copy.dims")
def _squeeze(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    """If the annotation keeps every dynamic size, as export's does, each is squeezed alone, which asserts that."""
    source, declared, chosen = tensor_type_of(ev, args[0]), op.result.tensor_type, operand_of(ev, args[1:])
    dims = range(source.rank) if not chosen else chosen[0] if isinstance(chosen[0], list) else ()
    is_exported = declared.complete and not declared.mutable and op.name not in ev.settings.legal
    if type(args[0]) is Value and not source.is_static and is_exported and Value not in map(type, dims):
        dims = sorted({checked_dim(ev, source, dim) for dim in dims}, reverse=True)
        if dims and declared.rank == source.rank - sum(source.shape[dim] == 1 for dim in dims):
            value = args[0]
            for dim in dims:
                kept = source.with_shape(n for at, n in enumerate(value.tensor_type.shape) if at != dim or n != 1)
                value = ev.emit("torch.aten.squeeze.dim", [value, dim], kept)
            return as_result(ev, conform(ev, value, declared, ""), declared, None)
    return (evaluate_functional if "copy" in op.name else evaluate_view)(ev, op, args)


@handles("aten.narrow", "aten.narrow.Tensor")
def _narrow(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    if type(args[0]) is not Ref or op.name in ev.settings.legal:
        return evaluate_view(ev, op, args)
    dim, length = checked_dim(ev, tensor_type_of(ev, args[0]), args[1]), args[3]
    start, size = scalar_of(ev, args[2]) if op.name.endswith("Tensor") else args[2], size_along(ev, args[0], dim)
    start = select(ev, compute(ev, "lt", start, 0), compute(ev, "add", start, size), start)
    end = compute(ev, "add", start, length)
    if compute(ev, "gt", end, size) is True:
        raise conflict(ev, f"start {start} plus length {length} exceeds the size {size}")
    shape = list(tensor_type_of(ev, args[0]).shape)
    shape[dim] = length if type(length) is int else None
    type_ = checked(ev, tensor_type_of(ev, args[0]).with_shape(shape), op.result.type)
    operands = [dim, start, end, 1]
    result = ev.emit("torch.aten.slice.Tensor", [read(ev, args[0]), *operands], type_)
    return new_view(ev, current(args[0]), Step("torch.aten.slice.Tensor", operands), result)


@handles(
    "aten.alias", "aten.detach", "aten.lift_fresh", "aten.resolve_conj", "aten.resolve_neg", "aten.positive",
    "aten.cpu", "prims.view_of", "prim.data", "aten.data", "aten.lift",
)  # fmt: skip
def _alias(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    if op.name in ev.settings.legal:
        return evaluate_view(ev, op, args)
    is_new_object = op.name.split(".")[2] in ("alias", "detach", "view_of", "data")
    return same_tensor(ev, op, args[0], Step("", []) if is_new_object else None)


@handles("aten.contiguous")
def _contiguous(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    format_ = args[1] if len(args) > 1 else layouts.CONTIGUOUS_FORMAT
    is_same = (
        type(args[0]) is Ref and format_ == layouts.CONTIGUOUS_FORMAT and layouts.layout_of(current(args[0])).contiguous
    )
    result = same_tensor(ev, op, args[0], None if is_same else Step("", [format_]))
    return _kept_if_legal(ev, op, args, result)


@handles("aten.ravel")
def _ravel(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    """Unlike `reshape`, it copies whatever is not contiguous."""
    source = args[0]
    if type(source) is Ref:
        source = new_view(ev, current(source), Step("", [layouts.CONTIGUOUS_FORMAT]), read(ev, source), may_copy=True)
    return view(ev, "torch.aten.reshape", source, [[-1]], op.result.type)


def _kept_if_legal(ev: Evaluator, op: Op, args: list[Abstract], result: Abstract) -> Abstract:
    """Keeps in the output an op that we know to change nothing, if the user named it legal."""
    if op.name not in ev.settings.legal:
        return result
    kept = operand_of(ev, evaluate_functional(ev, op, args))
    if type(result) is not Ref:
        return kept
    step = result.step if result is not args[0] and result.parent else Step("", [])
    return new_view(ev, current(args[0]), step, ev.cast(kept, result.type), may_copy=bool(step.operands))


@handles("aten.dropout", "aten.feature_dropout", "aten.alpha_dropout", "aten.feature_alpha_dropout")
def _dropout(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    if args[2] is False or args[1] == 0:
        return _kept_if_legal(ev, op, args, same_tensor(ev, op, args[0]))
    is_random = args[2] is True and type(args[1]) is not Value
    return evaluate_functional(ev, op, args) if is_random else evaluate_possible_alias(ev, op, args)


@handles("aten.to.*", "aten.type_as", "aten.cuda", "aten.as_tensor", "aten.to_dense", "aten._to_dense")
def _convert(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    """`to` returns its input if that has the dtype, the device and the layout already."""
    args, schema = with_defaults(ev, op.name, args), find_schema(op.name)
    named = {parameter.name: arg for parameter, arg in zip(schema.parameters if schema else (), args)}
    source = tensor_type_of(ev, args[0])
    code = tensor_type_of(ev, named["other"]).dtype.code if "other" in named else named.get("dtype")
    code = meant_dtype(code, op.result.type)
    if type(code) is Value or type(named.get("copy")) is Value:
        return evaluate_possible_alias(ev, op, args)
    if code is not None and code not in dtypes.BY_CODE:
        raise conflict(ev, f"{code} is not a dtype")
    origin = ("aten.clone", [args[0], named.get("memory_format")])
    if code not in (None, source.dtype.code):
        if op.name in ev.settings.legal:
            return evaluate_functional(ev, op, args)
        operands = [operand_of(ev, args[0]), code, False, False, None]
        converted = emit_typed(ev, "torch.aten.to.dtype", operands, [op.result.type])[0]
        return as_result(ev, converted, op.result.type, origin)
    if named.get("copy") or op.name.endswith("._to_dense"):
        return as_result(ev, operand_of(ev, conform(ev, args[0], op.result.type, "")), op.result.type, origin)
    moves = op.name.endswith("cuda") or named.get("device") not in (None, "cpu")
    if moves or named.get("memory_format") not in (None, layouts.PRESERVE_FORMAT):
        return _kept_if_legal(ev, op, args, same_tensor(ev, op, args[0], Step("", [None])))
    return _kept_if_legal(ev, op, args, same_tensor(ev, op, args[0]))


@handles("prims.convert_element_type")
def _convert_element_type(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    """Export leaves two that change nothing in each batch norm."""
    declared = op.result.tensor_type
    keeps_type = type(args[0]) is Value and args[0].type is declared and declared.complete
    if keeps_type and args[1] == declared.dtype.code and op.name not in ev.settings.legal:
        return args[0]
    return evaluate_functional(ev, op, args)


@handles("aten.real", "aten.conj", "aten._conj", "aten.conj_physical", "aten.adjoint", "aten.mH.*", "aten.matrix_H.*")
def _complex_view(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    if tensor_type_of(ev, args[0]).dtype.is_complex:
        return evaluate_view(ev, op, args) if op.name == "torch.aten.real" else evaluate_possible_alias(ev, op, args)
    if "conj" in op.name or "real" in op.name or tensor_type_of(ev, args[0]).rank < 2:
        return same_tensor(ev, op, args[0])
    return view(ev, "torch.aten.transpose.int", args[0], [-2, -1], op.result.type)


@handles("aten.atleast_1d", "aten.atleast_2d", "aten.atleast_3d")
def _at_least(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    if op.name in ev.settings.legal:
        return evaluate_possible_alias(ev, op, args)
    result = args[0]
    while (rank := tensor_type_of(ev, result).rank) < int(op.name[-2]):
        result = view(ev, "torch.aten.unsqueeze", result, [0 if rank < 2 else 2])
    return same_tensor(ev, op, result)


def evaluate_possible_alias(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    """For some operands these return a view of one, although their schemas do not say so."""
    result = evaluate_functional(ev, op, args)
    items = [item for arg in args for item in items_of(arg) if type(item) is Ref]
    same_dtype = [item for item in items if type(result) is not Ref or item.type.dtype is result.type.dtype]
    if (op.name == "torch.aten.einsum" and len(items) > 1) or (op.name == "torch.aten.diff" and args[1] != 0):
        return result
    bases = NO_CELLS.union(*(root_of(current(item)).identities() for item in same_dtype))
    doubtful = [possible_alias(ev, x.content, bases) if type(x) is Ref and bases else x for x in items_of(result)]
    return ListCell(doubtful, ev.heap.time) if type(result) is ListCell else doubtful[0]


def items_of(value: Abstract) -> list[Abstract]:
    content = value.content if type(value) is ListCell else value
    return content if isinstance(content, list) else [value]


@handles("aten.as_strided", "aten._reshape_alias", "aten.as_strided_copy")
def _as_strided(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    """These address the storage, not the tensor, so they become a view of the root in memory order."""
    args = with_defaults(ev, op.name, args)
    if type(args[0]) is not Ref:
        return evaluate_functional(ev, op, args)
    source = current(args[0])
    sizes, strides, offset = [*operand_of(ev, args[1:]), None][:3]
    decide_views(ev, source)
    root = root_of(source)
    order = None if root.bases else layouts.memory_order(root)
    if offset is None and (own := layouts.layout_of(source).offset) is not None:
        offset = build_size(ev.emit_once, own)
    if order is None or offset is None:
        message = f"`{spelling(op)}` addresses memory whose layout is known only at run time"
        advice = "give static sizes, or apply it to `clone(memory_format=torch.contiguous_format)` of the tensor"
        raise Refusal(codes.UNDECIDED_ALIAS, message, advice, deferred=True)
    whole = whole_storage(ev, root)
    storage = whole if order == sorted(order) else view(ev, "torch.aten.permute", whole, [order])
    result = view(ev, "torch.aten.as_strided", storage, [sizes, strides, offset], op.result.type)
    return as_result(ev, operand_of(ev, result), op.result.type, None) if op.name.endswith("copy") else result
