"""Lists, tuples and dicts. They exist only during evaluation."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from itertools import zip_longest
from typing import Any

from torchopt._core.analysis.messages import spelling
from torchopt._core.diagnostics import codes
from torchopt._core.facts.types import SCALAR_DTYPES
from torchopt._core.ir.graph import Op, Operand, TypedList, Value, type_of
from torchopt._frontend.control import stacked_lists
from torchopt._frontend.control.branches import branch, require
from torchopt._frontend.evaluator import Evaluator, handles, raise_if_lost
from torchopt._frontend.folding.queries import scalar_of, tensor_type_of
from torchopt._frontend.folding.scalars import compute, select, text_of
from torchopt._frontend.folding.sizes import bounds
from torchopt._frontend.memory.aliasing import current, operand_of, spoil_aliases
from torchopt._frontend.tensors import as_result, conform, emit_typed, evaluate_functional
from torchopt._frontend.values import (
    Abstract,
    DictCell,
    LazyItems,
    ListCell,
    Lost,
    MaybeNone,
    Object,
    Raises,
    Ref,
    Refusal,
    Stacked,
    VagueText,
)

_SCALAR_KINDS = ("int", "float", "bool")


def _unresolved(ev: Evaluator, what: str) -> Refusal:
    message = f"`{spelling(ev.op)}` needs {what}, which is known only at run time"
    return Refusal(codes.RUN_TIME_CONTAINER, message, stacked_lists.ADVICE, deferred=True)


def _content(container: Abstract) -> Any:
    content = container.content if type(container) in (ListCell, DictCell) else container
    if type(content) is Lost:
        raise content
    return content


def _known(ev: Evaluator, container: Abstract) -> Any:
    """The list, tuple, dict or string itself."""
    content = _content(container)
    if not isinstance(content, list | tuple | dict | str) or type(content) is VagueText:
        raise _unresolved(ev, "the length and the items of a container")
    return content


def _editable(ev: Evaluator, container: Abstract) -> Any:
    _known(ev, container)
    if type(container) not in (ListCell, DictCell):
        raise _unresolved(ev, "the identity of a list")
    return ev.heap.editable(_written(ev, container))


def _written(ev: Evaluator, container: Abstract) -> Abstract:
    ev.last_write[container] = (ev.op, ev.loc)
    spoil_aliases(ev, container)
    return container


def _stacked(container: Abstract) -> Stacked | None:
    content = _content(container)
    return content if type(content) is Stacked else None


def _constant(ev: Evaluator, value: Abstract, what: str) -> Any:
    raise_if_lost([value])
    if type(value) in (Value, VagueText):
        raise _unresolved(ev, what)
    return value


def _python(operation: Callable[..., Any], *arguments: Any) -> Any:
    """Where Python raises, so does the program."""
    try:
        return operation(*arguments)
    except (LookupError, ValueError) as error:
        raise Raises(f"{type(error).__name__}: {error}") from None


def _stays(ev: Evaluator, op: Op, args: list[Abstract]) -> bool:
    """Whether the op reads a scalar from a list that is an argument of the function."""
    is_argument = any(type(arg) is Value and arg.type.kind == "list" for arg in args)
    return is_argument and op.operator is None and op.result.type.kind in _SCALAR_KINDS


def _kept(ev: Evaluator, op: Op, args: list[Abstract]) -> Value:
    return ev.emit(op.name, operand_of(ev, args), op.result.type)


@handles("prim.ListConstruct", takes_lost=True)
def _list(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return ListCell(args, ev.heap.time)


@handles("prim.TupleConstruct", takes_lost=True)
def _tuple(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return tuple(args)


@handles("prim.DictConstruct", takes_lost=True)
def _dict(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    keys = [_constant(ev, key, "a key") for key in args[: len(args) // 2]]
    return DictCell(dict(zip(keys, args[len(keys) :])), ev.heap.time)


@handles("aten.dict.*")
def _dict_from(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return DictCell(dict(_known(ev, args[0])) if args else {}, ev.heap.time)


@handles("prim.ListUnpack", "prim.TupleUnpack")
def _unpack(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    content, count = _content(args[0]), len(op.results)
    if isinstance(content, LazyItems):
        # An exported graph unpacks a length that its guards have established.
        if op.results[0].type.text.startswith("!torch.tensor"):
            require(ev, compute(ev, "eq", content.length(), count), f"expected {count} values to unpack")
        items = [content.item(index) for index in range(count)]
    elif len(items := _known(ev, content)) != count:
        raise Raises(f"ValueError: expected {count} values to unpack, but found {len(items)}")
    items = [conform(ev, item, result.type, "an unpacked tensor") for item, result in zip(items, op.results)]
    return items[0] if count == 1 else items


@handles("aten.len.*")
def _length(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    if _stays(ev, op, args):
        return _kept(ev, op, args)
    content = _content(args[0])
    return content.length() if isinstance(content, LazyItems) else len(_known(ev, content))


@handles("aten.__getitem__.*", "prim.TupleIndex", "aten.select.t", "prim.ModuleContainerIndex.*")
def _item(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    if _stays(ev, op, args):
        return _kept(ev, op, args)
    content, index = _content(args[0]), args[1]
    if type(content) is Object and content.definition is not None:
        return ev.attributes.slot(content.definition, str(_constant(ev, index, "the module's index"))).content
    if isinstance(content, LazyItems):
        if bounds(ev, index)[0] < 0:
            index = select(ev, compute(ev, "lt", index, 0), compute(ev, "add", index, content.length()), index)
        found = content.item(index)
    elif type(index) is Value and isinstance(content, list | tuple) and 0 < len(content) <= ev.settings.unroll_trips:
        found = _pick(ev, content, index, 0)[0]
    else:
        found = _python(_known(ev, content).__getitem__, _constant(ev, index, "the index"))
    return conform(ev, found, op.result.type, "the item")


def _pick(ev: Evaluator, items: list[Abstract] | tuple[Abstract, ...], index: Value, at: int) -> list[Abstract]:
    """A chain of branches that selects an item by a run-time index."""
    if at == len(items):
        raise Raises("IndexError: list index out of range")
    low, high = bounds(ev, index)
    if low >= 0 and high <= at:
        return [items[at]]
    matches = compute(ev, "__or__", compute(ev, "eq", index, at), compute(ev, "eq", index, at - len(items)))
    return branch(ev, matches, lambda: [items[at]], partial(_pick, ev, items, index, at + 1))


@handles("aten.append.t", takes_lost=True)
def _append(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    if _stacked(args[0]):
        stacked_lists.append(ev, _written(ev, args[0]), args[1])
    else:
        _editable(ev, args[0]).append(args[1])
    return args[0]


@handles("aten.stack", "aten.cat", "aten.concat")
def _join_tensors(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    if (items := _stacked(args[0])) is None:
        return evaluate_functional(ev, op, args)
    return as_result(ev, stacked_lists.joined(ev, items, args[1], op.name == "torch.aten.stack"), op.result.type, None)


_EDITS: dict[str, Callable[..., Any]] = {
    "insert": lambda items, index, item: items.insert(index, item),
    "_set_item": lambda items, key, item: items.__setitem__(key, item),
    "Delete": lambda items, key: items.__delitem__(key),
    "pop": lambda items, *key: items.pop(*key),
    "popitem": lambda items: items.popitem(),
    "setdefault": lambda items, key, item: items.setdefault(key, item),
    "clear": lambda items: items.clear(),
    "reverse": lambda items: items.reverse(),
}


@handles(*(f"aten.{name}.*" for name in _EDITS), takes_lost=True)
def _edit(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    name = op.name.split(".")[2]
    if _stacked(args[0]) and name in stacked_lists.EDITS:
        raise_if_lost(args)
        found = stacked_lists.EDITS[name](ev, _written(ev, args[0]), *args[1:])
    else:
        keys = [_constant(ev, key, "the index") for key in args[1:2]]
        found = _python(_EDITS[name], _editable(ev, args[0]), *keys, *args[2:])
    return args[0] if name == "_set_item" else found


@handles("aten.extend.t", "aten.add_.t", "aten.update.*")
def _extend(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    more = _known(ev, args[1]).copy()
    ev.spend(len(more))
    if isinstance(more, dict):
        _editable(ev, args[0]).update(more)
    else:
        for item in more:
            _append(ev, op, [args[0], item])
    return args[0]


@handles("aten.sort.int", "aten.sort.float", "aten.sort.bool", "aten.sort.str", "aten.sorted.*")
def _sort(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    items = list(_known(ev, args[0]))
    if any(type(item) is Value for item in items):
        for end in range(len(items), 1, -1):
            for at in range(end - 1):
                items[at : at + 2] = [compute(ev, name, *items[at : at + 2]) for name in ("min", "max")]
    else:
        items.sort()
    if op.results:
        return ListCell(items, ev.heap.time)
    _editable(ev, args[0])[:] = items[::-1] if _constant(ev, args[1], "the order") else items
    return ()


@handles("aten.list", "aten.list.t", "aten.copy.t", "aten.Size", "aten.copy.Dict_str", "aten.copy.Dict_int")
def _copy(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    content = _content(args[0])
    if isinstance(content, dict):
        return DictCell(dict(content), ev.heap.time)
    return ListCell(content if isinstance(content, LazyItems) else list(_known(ev, content)), ev.heap.time)


@handles("aten.add.t")
def _concatenate(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    items = [*_known(ev, args[0]), *_known(ev, args[1])]
    ev.spend(len(items) // 16)
    return ListCell(items, ev.heap.time)


@handles("aten.mul.left_t", "aten.mul.right_")
def _repeat(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    items, count = args if op.name.endswith("left_t") else args[::-1]
    ev.spend(max(_constant(ev, count, "the number of repetitions"), 0) * len(_known(ev, items)))
    return ListCell(list(_known(ev, items)) * count, ev.heap.time)


@handles("aten.slice.t", "aten.slice.str")
def _slice(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    part = _python(
        _known(ev, args[0]).__getitem__, slice(*(_constant(ev, x, "a bound of the slice") for x in args[1:]))
    )
    return part if isinstance(part, str) else ListCell(list(part), ev.heap.time)


@handles("aten.keys.*", "aten.items.*", *(f"aten.values.{key}" for key in ("str", "int", "float", "bool")))
def _dict_view(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return ListCell(list(getattr(_known(ev, args[0]), op.name.split(".")[2])()), ev.heap.time)


@handles("aten.get.*", takes_lost=True)
def _get(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return _known(ev, args[0]).get(_constant(ev, args[1], "the key"), *args[2:])


@handles("aten.join")
def _join_text(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    parts = [text_of(part) for part in (args[0], *_known(ev, args[1]))]
    return (VagueText if any(type(part) is VagueText for part in parts) else str)(parts[0].join(parts[1:]))


def _fold(ev: Evaluator, name: str, items: list[Operand], *start: Operand) -> Operand:
    raise_if_lost(items)
    return reduce(partial(compute, ev, name), items, *start)


@handles("aten.__contains__.*")
def _contains(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    if _stays(ev, op, args):
        return _kept(ev, op, args)
    if numbers := _stacked(args[0]):
        return stacked_lists.contains(ev, numbers, args[1])
    items = [
        _constant(ev, item, "a string") if isinstance(item, str) else item for item in (args[1], *_known(ev, args[0]))
    ]
    return _fold(ev, "__or__", [compute(ev, "eq", item, items[0]) for item in items[1:]], False)


@handles(*(f"aten.{name}.{kind}_list" for name in ("eq", "ne") for kind in (*_SCALAR_KINDS, "str")))
def _equal_lists(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    if _stays(ev, op, args):
        return _kept(ev, op, args)
    a, b = (_known(ev, arg) for arg in args)
    raise_if_lost([*a, *b])
    same = len(a) == len(b) and _fold(ev, "__and__", [compute(ev, "eq", x, y) for x, y in zip(a, b)], True)
    return same if ".eq." in op.name else compute(ev, "__not__", same)


@handles(*(f"aten.{name}.{kind}" for name in ("all", "any", "sum") for kind in _SCALAR_KINDS))
def _reduce_list(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    name = op.name.split(".")[2]
    if name == "sum" and (numbers := _stacked(args[0])):
        return stacked_lists.total(ev, numbers)
    items = _known(ev, args[0])
    if name == "sum":
        return _fold(ev, "add", items, 0.0 if op.result.type.kind == "float" else 0)
    raise_if_lost(items)
    return _fold(ev, "__and__" if name == "all" else "__or__", [compute(ev, "Bool", x) for x in items], name == "all")


@handles(*(f"prim.{name}.self_{kind}" for name in ("min", "max") for kind in _SCALAR_KINDS))
def _extreme(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    if not (items := _known(ev, args[0])):
        raise Raises("ValueError: the list is empty")
    return _fold(ev, op.name.split(".")[2], items)


@handles(*(f"aten.{name}{kind}" for name in ("index.list_", "count.", "remove.") for kind in (*_SCALAR_KINDS, "str")))
def _search(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    name, wanted = op.name.split(".")[2], _constant(ev, args[1], "the item")
    items = [_constant(ev, item, "every item") for item in _known(ev, args[0])]
    return _python(getattr(_editable(ev, args[0]) if name == "remove" else items, name), wanted)


@handles("aten._infer_size", "aten.broadcast_shapes")
def _broadcast_sizes(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    sizes = []
    for a, b in zip_longest(*(reversed(operand_of(ev, _known(ev, arg))) for arg in args), fillvalue=1):
        a_is_one = compute(ev, "eq", a, 1)
        fits = _fold(ev, "__or__", [a_is_one, compute(ev, "eq", b, 1), compute(ev, "eq", a, b)])
        require(ev, fits, "RuntimeError: the sizes do not broadcast")
        sizes.append(a if a is b or b == 1 else select(ev, a_is_one, b, a))
    return ListCell(sizes[::-1], ev.heap.time)


@handles("aten.__is__", "aten.__isnot__", takes_lost=True)
def _identical(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    if {type(arg) for arg in args} == {MaybeNone, type(None)}:
        is_present = (args[0] or args[1]).is_present
        return compute(ev, "__not__", is_present) if op.name.endswith("__is__") else is_present
    raise_if_lost(args)
    a, b = (current(arg) if type(arg) is Ref else arg for arg in args)
    if any(type(x) is Value and x.type.kind == "optional" for x in args):
        raise _unresolved(ev, "whether an argument is None")
    if type(a) is Ref and type(b) is Ref and a is not b and _may_be_one(a, b):
        raise _unresolved(ev, "whether two tensors are one")
    if type(a) is Value and type(b) is bool or type(a) is bool and type(b) is Value:
        same = compute(ev, "eq", a, b)
    else:
        same = a is b or (type(a) is type(b) and isinstance(a, int | float | str) and a == b)
    return same if op.name.endswith("__is__") else compute(ev, "__not__", same)


def _may_be_one(a: Ref, b: Ref) -> bool:
    if a.parent is None and b.parent is None:
        return bool(a.identities() & b.identities())
    return any(
        view.parent is other and view.step.operands == [0] and not view.step.name for view, other in ((a, b), (b, a))
    )


@handles("prim.tolist", "aten._tensor_to_list")
def _to_list(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    type_ = tensor_type_of(ev, args[0])
    if type_.shape == (None,) and type_.dtype.kind in SCALAR_DTYPES:
        numbers = ev.builder().wrap(operand_of(ev, args[0])).to(SCALAR_DTYPES[type_.dtype.kind])
        return ListCell(stacked_lists.stacked(ev, Ref(numbers.value, ev.heap.time), True), ev.heap.time)
    if not type_.is_static:
        message = f"`tolist` of {type_.describe()} gives a list whose length is known only at run time"
        raise Refusal(codes.RUN_TIME_CONTAINER, message, "index the tensor instead", deferred=True)

    def nested(tensor: Value) -> Abstract:
        if not tensor.tensor_type.rank:
            return scalar_of(ev, tensor)
        size, *rest = tensor.tensor_type.shape
        rows = (ev.emit("torch.aten.select.int", [tensor, 0, i], type_.with_shape(rest)) for i in range(size or 0))
        return ListCell([nested(row) for row in rows], ev.heap.time)

    return nested(operand_of(ev, args[0]))


@handles("aten.tensor", "aten.as_tensor.list")
def _tensor_from_list(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    """An empty list has no items to tell its dtype, so it keeps its declared type."""
    if (items := _stacked(args[0])) and items.of_scalars:
        return as_result(ev, stacked_lists.as_vector(ev, items, args[1]), op.result.type, None)
    data = operand_of(ev, args[0])
    if data == []:
        data = TypedList([], type_of(op.operands[0]))
    operands = [data, args[1], args[2], False]
    return as_result(ev, emit_typed(ev, "torch.aten.tensor", operands, [op.result.type])[0], op.result.type, None)
