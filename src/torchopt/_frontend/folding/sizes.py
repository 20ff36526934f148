"""Dynamic sizes. Each is traced to where it comes from, so that equal sizes are one `Value` and compare as equal."""

from __future__ import annotations

import re
from collections import Counter
from math import inf

from torchopt._facts import types
from torchopt._facts.schemas import find_schema
from torchopt._facts.types import TensorType
from torchopt._frontend.evaluator import Evaluator, handles
from torchopt._frontend.memory import layouts
from torchopt._frontend.memory.aliasing import operand_of
from torchopt._frontend.values import Abstract, Step
from torchopt._ir.graph import Op, Operand, Value

_SAME_SHAPE = frozenset(
    "tensor_static_info_cast to _to_copy softmax _softmax log_softmax _log_softmax layer_norm batch_norm "
    "group_norm zeros_like ones_like full_like empty_like select_scatter slice_scatter diagonal_scatter copy fill "
    "cumsum flip roll tril triu index_put".split()
)
_SAME_BUT_LAST = frozenset(["linear"])
_SAME_BATCH = frozenset("bmm mm conv1d conv2d conv3d convolution _convolution".split())
_SIZE_LISTS = {"view": 1, "reshape": 1, "expand": 1, "zeros": 0, "ones": 0, "full": 0, "empty": 0, "new_zeros": 1}
_Axis = tuple[Value, int]


def size_of(ev: Evaluator, tensor: Value, dim: int) -> Operand:
    """An int, or the one `Value` that stands for this size in the current scope."""
    static = tensor.tensor_type.shape[dim]
    if static is not None:
        return static
    origin = _origin(ev, (tensor, dim % tensor.tensor_type.rank))
    if not isinstance(origin, tuple):
        return origin
    symbol = ev.memo.get(("symbol", origin))
    size = ev.recall(("symbol", symbol)) if symbol else None
    if size is None:
        size = ev.emit_once("torch.aten.size.int", list(origin), types.INT)
        ev.memo["bounds", size] = ev.memo.get(("bounds", symbol), (0, inf))
        if symbol:
            ev.remember(("symbol", symbol), size)
    return size


def sizes_of(ev: Evaluator, tensor: Value) -> list[Operand]:
    return [size_of(ev, tensor, dim) if size is None else size for dim, size in enumerate(tensor.tensor_type.shape)]


def bounds(ev: Evaluator, value: Operand) -> tuple[float, float]:
    """The least and the greatest value that an int can have."""
    return (value, value) if type(value) is not Value else ev.memo.get(("bounds", value), (-inf, inf))


def solve_wildcard(ev: Evaluator, tensor: Value, sizes: list[Operand]) -> list[Operand]:
    """Replaces the -1 in the sizes of a `view` by a constant, if the dynamic sizes on both sides cancel."""
    rest = [size for size in sizes if not (type(size) is int and size == -1)]
    if len(rest) != len(sizes) - 1 or not any(type(size) is Value for size in rest):
        return sizes
    (have, have_factors), (want, want_factors) = _monomial(sizes_of(ev, tensor)), _monomial(rest)
    if have_factors != want_factors or want <= 0 or have % want:
        return sizes
    return [have // want if type(size) is int and size == -1 else size for size in sizes]


def _monomial(sizes: list[Operand]) -> tuple[int, Counter[Value]]:
    constant, factors, pending = 1, Counter[Value](), list(sizes)
    while pending:
        size = pending.pop()
        if type(size) is not Value:
            constant *= size
        elif size.producer is not None and size.producer.name == "torch.aten.mul.int":
            pending += size.producer.operands
        else:
            factors[size] += 1
    return constant, factors


def _origin(ev: Evaluator, axis: _Axis) -> _Axis | Operand:
    found = ev.memo.get(("origin", axis))
    if found is None:
        producer = axis[0].producer
        earlier = None if producer is None or ("symbol", axis) in ev.memo else _one_step_back(ev, producer, axis)
        if isinstance(earlier, tuple):
            static = earlier[0].tensor_type.shape[earlier[1]]
            earlier = _origin(ev, earlier) if static is None else static
        found = ev.memo["origin", axis] = axis if earlier is None else earlier
    return found


def _one_step_back(ev: Evaluator, op: Op, axis: _Axis) -> _Axis | Operand:
    """The axis of an operand, or the int operand, that has the same size. None if we cannot tell."""
    (result, dim), operands = axis, op.operands
    rank, base = result.tensor_type.rank, op.name.removeprefix("torch.").removeprefix("aten.").partition(".")[0]
    if base in _SIZE_LISTS and isinstance(sizes := operands[_SIZE_LISTS[base]], list):
        return sizes[dim] if type(sizes[dim]) is Value and bounds(ev, sizes[dim])[0] >= 0 else None
    source = operands[0] if operands else None
    if result is not op.results[0] or type(source) is not Value or not isinstance(source.type, TensorType):
        return None
    if base in _SAME_SHAPE or (base in _SAME_BUT_LAST and dim < rank - 1):
        return source, dim
    if base in _SAME_BATCH and dim == 0 and source.type.rank == rank and (not base.startswith("conv") or rank > 3):
        return (source, 0) if base in ("bmm", "mm") or operands[1].type.rank == rank else None
    if base == "matmul" and operands[1].type.rank == 2 and dim < rank - 1:
        return source, dim
    if base == "embedding":
        return (operands[1], dim) if dim < rank - 1 else None
    if (order := layouts.permutation_of(Step(op.name, operands[1:]), source.type.rank)) is not None:
        return source, order[dim]
    if base in ("select", "unsqueeze", "slice") and type(operands[1]) is int:
        at = operands[1] % max(rank, source.type.rank)
        shift = {"select": 1, "unsqueeze": -1, "slice": 0}[base]
        return None if base == "slice" and dim == at else (source, dim + (shift if dim >= at else 0))
    schema = find_schema(op.name)
    if schema is not None and "pointwise" in schema.tags:
        shifted = [(x, dim - rank + x.type.rank) for x in op.inputs() if isinstance(x.type, TensorType)]
        axes = [(x, d) for x, d in shifted if d >= 0 and x.tensor_type.shape[d] != 1]
        return axes[0] if len({_origin(ev, each) for each in axes}) == 1 else None
    return None


@handles("symbolic_int")
def _symbolic_int(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    low, high = op.attributes["min_val"].value, op.attributes["max_val"].value
    if low == high:
        return low
    symbol = ev.emit_op(op.name, [], [types.INT], op.attributes).result
    ev.memo["bounds", symbol] = ev.memo["bounds", (symbol,)] = (low, high)
    return symbol


@handles("bind_symbolic_shape")
def _bind_symbolic_shape(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    """Notes which dynamic sizes are equal, and makes static those that have one possible value."""
    tensor, symbols = operand_of(ev, args[0]), args[1:]
    expressions = str(op.attributes["shape_expressions"]).partition("-> (")[2].removesuffix(")>").split(", ")
    shape = list(tensor.type.shape)
    for dim, text in enumerate(expressions[: len(shape)]):
        parts = tuple(symbols[int(p[1:])] if p[0] == "s" else p for p in re.split(r"(s\d+)", text) if p)
        if shape[dim] is None and len(parts) == 1 and str(parts[0]).isdigit():
            shape[dim] = int(parts[0])
        elif shape[dim] is None:
            ev.memo["symbol", (tensor, dim)] = parts
            if len(parts) == 1 and any(user.name != op.name for user in op.operands[1 + int(text[1:])].users):
                ev.env[op.operands[1 + int(text[1:])]] = size_of(ev, tensor, dim)
    if tuple(shape) != tensor.type.shape:
        ev.env[op.operands[0]] = ev.cast(tensor, tensor.type.with_shape(shape))
    return ()
