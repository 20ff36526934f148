"""Run-time ints as `Size`s. Equal ones are one `Value`, and what assertions and branches tell of them is used."""

from __future__ import annotations

from collections.abc import Callable

from torchopt._core.analysis import inference
from torchopt._core.analysis.bindings import BIND, SYMBOL, bound_shape, symbol_range
from torchopt._core.facts import sizes, types
from torchopt._core.facts.shapes import view_sizes
from torchopt._core.facts.sizes import Dim, Size, Source
from torchopt._core.ir.graph import Op, Operand, Value
from torchopt._frontend.evaluator import Evaluator, handles
from torchopt._frontend.memory.aliasing import operand_of
from torchopt._frontend.values import Abstract


def symbolic(ev: Evaluator, number: Operand) -> Dim:
    return ev.facts.simplify(inference.size_of(number))


def number_for(ev: Evaluator, size: Dim, emit: Callable[[], Value]) -> Operand:
    """An int, or the one `Value` that stands for this size in the current scope."""
    size = ev.facts.simplify(size)
    if not isinstance(size, Size):
        return size
    found = ev.recall(size)
    if found is None:
        atom = sizes.only_atom(size)
        if atom is None or atom.kind != "read":
            found = emit()
        elif (source := atom.operands[0]).dim is None:
            found = source.holder
        else:  # reading it where it comes from keeps no later tensor alive
            found = ev.emit("torch.aten.size.int", list(source), types.INT)
        ev.remember(size, found)
    return found


def size_of(ev: Evaluator, tensor: Value, dim: int) -> Operand:
    dim %= tensor.tensor_type.rank
    size = inference.sized_type(tensor).sizes[dim]
    return number_for(ev, size, lambda: ev.emit("torch.aten.size.int", [tensor, dim], types.INT))


def sizes_of(ev: Evaluator, tensor: Value) -> list[Operand]:
    return [size_of(ev, tensor, dim) if size is None else size for dim, size in enumerate(tensor.tensor_type.shape)]


def bounds(ev: Evaluator, value: Operand) -> tuple[float, float]:
    """The least and the greatest value that an int can have."""
    if type(value) is not Value:
        return value, value
    return ev.facts.bounds(symbolic(ev, value)) if value.type is types.INT else sizes.INT64_RANGE


def solve_wildcard(ev: Evaluator, tensor: Value, wanted: list[Operand]) -> list[Operand]:
    """Replaces the -1 in the sizes of a `view` by a constant, if the dynamic sizes on both sides cancel."""
    if wanted.count(-1) != 1 or not any(type(size) is Value for size in wanted):
        return wanted
    count = ev.facts.simplify(sizes.product(inference.sized_type(tensor).sizes))
    solved = view_sizes(count, [symbolic(ev, size) for size in wanted])
    return [new if old == -1 and type(new) is int else old for old, new in zip(wanted, solved)]


@handles("symbolic_int")
def _symbolic_int(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    low, high = symbol_range(op)
    symbol = ev.memo["symbol", op.result] = ev.emit_op(SYMBOL, [], [types.INT], op.attributes).result
    return low if low == high else symbol


@handles("bind_symbolic_shape")
def _bind_symbolic_shape(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    """That of an argument stays, for the backend to check. The sizes of other tensors follow from the rules."""
    tensor, written = operand_of(ev, args[0]), op.operands[1:]
    stand_ins = [sizes.read_from(Source(x, None)) if type(x) is Value else x for x in args[1:]]
    shape = bound_shape(op, stand_ins)
    if tensor in ev.heap.entry.block.arguments and ev.heap.region is ev.heap.entry:
        symbols = [ev.memo["symbol", symbol] for symbol in written]
        ev.bindings.assume(ev.emit_op(BIND, [tensor, *symbols], (), op.attributes), ev.facts)
    for symbol, stand_in in zip(written, stand_ins):
        if type(stand_in) is Size and stand_in in shape and any(user.name != BIND for user in symbol.users):
            ev.env[symbol] = size_of(ev, tensor, shape.index(stand_in))
    static = tensor.type.with_shape(
        new if type(new) is int and own is None else own for own, new in zip(tensor.type.shape, shape)
    )
    if static is not tensor.type:
        ev.env[op.operands[0]] = ev.cast(tensor, static)
    return ()
