"""Reading and writing mutable tensors, so that every alias sees every write.

A write goes up the chain of views as scatters, and ends as a new value of the root. A read replays the chain if the
root has changed. Where only the run can tell whether two tensors alias, a write to one makes the other `Lost`, so the
program is refused only if it reads that one afterwards.
"""

from __future__ import annotations

from typing import Any

from torchopt._core.analysis.messages import spelling
from torchopt._core.diagnostics import codes
from torchopt._core.facts import dtypes
from torchopt._core.facts.records import Trait, has_trait
from torchopt._core.facts.sizes import product
from torchopt._core.ir.graph import Operand, Value
from torchopt._core.rewrite.builder import Builder
from torchopt._core.rewrite.handles import Tensor
from torchopt._frontend.evaluator import Evaluator
from torchopt._frontend.memory import layouts
from torchopt._frontend.values import (
    UNSET,
    Abstract,
    Cell,
    DictCell,
    LazyItems,
    ListCell,
    Lost,
    MaybeNone,
    Object,
    Ref,
    Refusal,
    Remark,
    Step,
    VagueText,
)

_SCATTERS = {
    "torch.aten.select.int": "aten.select_scatter",
    "torch.aten.slice.Tensor": "aten.slice_scatter",
    "torch.aten.diagonal": "aten.diagonal_scatter",
}
_REINTERPRETS = frozenset(
    "torch.aten." + name for name in ("view_as_real", "view_as_complex", "view.dtype", "real", "imag")
)
_NOT_OPERANDS = {
    tuple: "tuple",
    DictCell: "dict",
    Object: "module",
    VagueText: "string made at run time",
    complex: "complex number",
}


def current(ref: Ref) -> Ref:
    while ref.forward is not None:
        ref = ref.forward
    return ref


def root_of(ref: Ref) -> Ref:
    while ref.parent is not None:
        ref = ref.parent
    return ref


def read(ev: Evaluator, ref: Ref) -> Value:
    """The tensor's value now."""
    if ref.forward is not None:
        ref = current(ref)
    return _read_view(ev, ref)


def _read_view(ev: Evaluator, ref: Ref) -> Value:
    root, chain = ref, []
    while root.parent is not None:
        if root.epoch == ev.heap.epoch:
            break
        chain.append(root)
        root = root.parent
    value = root.content
    if type(value) is Lost:
        raise value
    base = value if root.parent is None else root.seen
    for view in reversed(chain):
        if view.seen is not base or not view.scope.visible:
            name, operands = view.step
            view.content = ev.emit(name, [value, *operands], view.type) if name else value
            view.seen, view.scope = base, ev.heap.region
        value, view.epoch = view.content, ev.heap.epoch
    return value


def new_view(ev: Evaluator, parent: Ref, step: Step, value: Value, may_copy: bool = False) -> Ref:
    """A view of `parent`, which was just read, whose value now is `value`."""
    view = Ref(value, ev.heap.time)
    view.make_view(parent, step, parent.content if parent.parent is None else parent.seen, ev.heap.region)
    view.epoch = ev.heap.epoch
    if may_copy:
        view.undecided = (ev.op, ev.loc)
        view.pending.append(view)  # type: ignore[union-attr]
    return view


def whole_storage(ev: Evaluator, root: Ref) -> Ref:
    """The root in the shape that it was made with, which an op such as `transpose_` may have changed since."""
    return root if root.forward is None else new_view(ev, root, Step("", []), _read_view(ev, root))


def possible_alias(ev: Evaluator, value: Value, bases: frozenset[Cell]) -> Ref:
    """A tensor that may share memory with any of `bases`, in a way that we do not follow."""
    ref = Ref(value, ev.heap.time)
    ref.layout = layouts.UNKNOWN
    ref.may_be(bases)
    ev.memo["doubt", ref] = Remark(f"whether they share memory depends on this `{spelling(ev.op)}`", ev.loc)
    return ref


def operand_of(ev: Evaluator, value: Abstract) -> Operand:
    """An abstract value as an operand of an op in the output."""
    kind = type(value)
    if kind is Ref:
        return read(ev, value)
    if kind is Value or kind is int or value is None:
        return value
    if kind is ListCell:
        value = value.content
        kind = type(value)
    if kind is list:
        return [item if type(item) is int else operand_of(ev, item) for item in value]
    if kind is Lost or kind is MaybeNone:
        raise value if kind is Lost else value.lost
    if isinstance(value, LazyItems) or kind in _NOT_OPERANDS or value is UNSET:
        what = _NOT_OPERANDS.get(kind, "list whose length is known only at run time")
        message = f"`{spelling(ev.op)}` cannot take {'an uninitialized value' if value is UNSET else 'a ' + what}"
        advice = "give the sizes that decide it statically in `torch.type_bound`"
        if kind is complex:
            advice = "make a tensor of it with `torch.complex`"
        raise Refusal(codes.RUN_TIME_CONTAINER, message, advice, deferred=True)
    return value


def decide_views(ev: Evaluator, ref: Ref) -> None:
    """Settles which `reshape` and `contiguous` results of this storage are copies. Every write starts with it."""
    pending = ref.pending or []
    for view in pending:
        parent = view.parent
        assert parent is not None
        aliases = layouts.is_view(view, parent)
        layouts.layout_of(view)
        if aliases is None:
            op, loc = view.undecided
            view.may_be(root_of(parent).identities())
            reason = f"this `{spelling(op)}` returns a view or a copy, depending on strides known only at run time"
            ev.memo["doubt", view] = Remark(reason, loc)
        if not aliases:
            view.parent = None
            ev.heap.epoch += 1
        view.undecided = None
    pending.clear()


def write(ev: Evaluator, ref: Ref, value: Value | Lost, same_everywhere: bool = False) -> None:
    """Stores `value`, which has the type of `ref`. With `same_everywhere`, elements of the view may overlap."""
    decide_views(ev, ref)
    root = root_of(ref)
    if type(value) is Value:
        try:
            value = _new_root_value(ev, ref, value, same_everywhere)
            for dim in layouts.repeated_dims(root):
                value = _shared_along(ev, _read_view(ev, root), value, dim)
        except Lost as lost:
            value = lost
    ev.heap.set(root, value)
    ev.last_write[root] = (ev.op, ev.loc)
    spoil_aliases(ev, root)


def spoil_aliases(ev: Evaluator, cell: Cell) -> None:
    """After a write to `cell`, nothing is known of the cells that may be the same one."""
    if not cell.bases and not cell.sharers:
        return
    for other in {c for base in cell.identities() for c in (base, *base.sharers)} - {cell}:
        if type(other.content) is not Lost:
            what = "tensor" if type(cell) is Ref else "container"
            doubt = ev.memo.get(("doubt", cell)) or ev.memo.get(("doubt", other))
            message = f"`{spelling(ev.op)}` writes a {what} that may or may not be an alias of one that is read later"
            advice = f"{'clone' if type(cell) is Ref else 'copy'} it before the write, or use an op that does not write"
            refusal = Refusal(codes.UNDECIDED_ALIAS, message, advice, [doubt] if doubt else [], deferred=True)
            ev.heap.set(other, ev.lose(refusal))


def _new_root_value(ev: Evaluator, ref: Ref, value: Value, same_everywhere: bool) -> Value:
    chain = []
    while ref.parent is not None:
        chain.append(ref)
        ref = ref.parent
    ev.spend(8 * len(chain))
    aten = ev.builder()
    at = 0
    while at < len(chain):
        view = chain[at]
        # A step with no simple inverse is undone together with the views of it, which may select distinct elements.
        end = at
        while end < len(chain) and chain[end].step.name not in _REINTERPRETS:
            end += 1
        hard = [index for index in range(at, end) if not _has_inverse(chain[index])]
        if hard:
            if not same_everywhere and layouts.may_overlap(view):
                message = f"`{spelling(ev.op)}` writes through a view whose elements may overlap in memory"
                raise Refusal(codes.UNDECIDED_ALIAS, message, "clone the view before the write")
            value, at = _scatter_by_position(ev, aten, chain[at : hard[-1] + 1], value), hard[-1] + 1
            continue
        for view in chain[at : end + 1]:
            value = _undo_step(ev, aten, view, value)
        at = end + 1
    return value


def _shared_along(ev: Evaluator, before: Value, after: Value, dim: int) -> Value:
    """The elements along `dim` are one in memory, so all take the value of the one that was written."""
    old, new = ev.builder().wrap([before, after])
    written = (new.ne(old) & (new.eq(new) | old.eq(old))).to(dtypes.INT8).argmax(dim, True)
    return new.gather(dim, written).broadcast_to(old.sizes()).value


def _has_inverse(view: Ref) -> bool:
    name = view.step.name
    assert view.parent is not None
    if name in ("torch.aten.expand", "torch.aten.broadcast_to"):
        return product(layouts.sizes_of(view)) == product(layouts.sizes_of(view.parent))
    simple = not name or name in _SCATTERS or has_trait(name, Trait.RESHAPE)
    return simple or layouts.permutation_of(view.step, view.parent.type.rank) is not None


def _undo_step(ev: Evaluator, aten: Builder, view: Ref, value: Value) -> Value:
    """The value of the view's parent, once the view has this value."""
    parent, (name, operands) = view.parent, view.step
    assert parent is not None
    result: Any
    if not name:
        return ev.cast(value, parent.type)
    if name in _SCATTERS:
        result = aten.op(_SCATTERS[name], _read_view(ev, parent), value, *operands, types=[parent.type])
    elif (order := layouts.permutation_of(view.step, parent.type.rank)) is not None:
        result = aten.op("aten.permute", value, sorted(range(len(order)), key=order.__getitem__), types=[parent.type])
    elif name in ("torch.aten.view_as_real", "torch.aten.view_as_complex"):
        inverse = "aten.view_as_complex" if name.endswith("real") else "aten.view_as_real"
        result = aten.op(inverse, value, types=[parent.type])
    elif name == "torch.aten.view.dtype":
        result = aten.op(name, value, parent.type.dtype, types=[parent.type])
    elif name in ("torch.aten.real", "torch.aten.imag"):
        old = _read_view(ev, parent)
        parts = (value, aten.imag(old)) if name.endswith("real") else (aten.real(old), value)
        result = aten.op("aten.complex", *parts, types=[parent.type])
    else:
        sizes = parent.type.shape if parent.type.is_static else Tensor(aten, _read_view(ev, parent)).sizes()
        result = aten.op("aten.view", value, sizes, types=[parent.type])
    return result.value


def _scatter_by_position(ev: Evaluator, aten: Builder, chain: list[Ref], value: Value) -> Value:
    """Undoes any views that only pick elements: applies them to the elements' positions, and scatters to those."""
    top = chain[-1].parent
    assert top is not None
    old = Tensor(aten, _read_view(ev, top))
    numbered = aten.op("aten.arange.start_step", 0, old.numel(), 1, dtype=dtypes.INT64)
    positions = ev.cast(aten.op("aten.view", numbered, old.sizes()).value, top.type.with_dtype(dtypes.INT64))
    for view in reversed(chain):
        if view.step.name:
            positions = ev.emit(view.step.name, [positions, *view.step.operands], view.type.with_dtype(dtypes.INT64))
    flat = [aten.op("aten.view", x, [x.numel()]) for x in (old, Tensor(aten, positions), Tensor(aten, value))]
    scattered = aten.op("aten.scatter.src", flat[0], 0, flat[1], flat[2])
    return aten.op("aten.view", scattered, old.sizes(), types=[top.type]).value
