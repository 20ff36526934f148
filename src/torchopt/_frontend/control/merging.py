"""Where control flow joins: what two abstract values have in common, and what must be passed at run time.

A `Node` is a snapshot of an abstract value, or the join of several. Of a join, `flatten` gives the operands that one
path must yield, and `instantiate` builds the abstract value from the results. Branches, loops and state all use it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torchopt._core.diagnostics import codes
from torchopt._core.facts import types
from torchopt._core.facts.types import SCALAR_DTYPES, TensorType, Type
from torchopt._core.ir.graph import Operand, Value, exact_key, type_of
from torchopt._frontend.control.stacked_lists import stacked
from torchopt._frontend.evaluator import Evaluator
from torchopt._frontend.folding.queries import as_tensor
from torchopt._frontend.memory import layouts
from torchopt._frontend.memory.aliasing import current, possible_alias, read, root_of
from torchopt._frontend.values import (
    NO_CELLS,
    UNSET,
    Abstract,
    Cell,
    DictCell,
    ListCell,
    Lost,
    MaybeNone,
    Ref,
    Refusal,
    Remark,
    Slot,
    Stacked,
    VagueText,
)

MIXED: Any = object()  # the origin of a node whose paths disagree
_SCALARS = (bool, int, float)
_PLACEHOLDERS = {"int": 0, "float": 0.0, "bool": False, "number": 0}


class Node:
    """`kind` is `leaf`, `ref`, `stack`, `tuple`, `list`, `dict`, `optional`, `atom`, `unset`, `lost` or `clash`."""

    __slots__ = ("bases", "children", "clash", "contiguous", "keys", "kind", "of_scalars", "operand", "origin", "type")

    def __init__(self, kind: str, origin: Abstract, type_: Any = None, children: list[Node] | None = None) -> None:
        self.kind = kind
        self.origin = origin
        self.type = type_
        self.children = children or []
        self.keys: list[Abstract] = []
        self.operand: Operand = None
        self.bases = NO_CELLS
        self.contiguous = False
        self.of_scalars = False  # for a stack
        self.clash = ("", "", "")  # the diagnostic code, and the two things that disagree

    def walk(self) -> Iterator[Node]:
        """This node and those below it that differ between paths."""
        if self.origin is MIXED or self.kind == "lost":
            yield self
            for child in self.children:
                yield from child.walk()

    def summary(self) -> list[Any]:
        return [(n.kind, n.type, n.bases, n.contiguous, len(n.children)) for n in self.walk()]


def snapshot(ev: Evaluator, value: Abstract) -> Node:
    kind = type(value)
    if kind is Ref:
        return _snapshot_tensor(ev, "ref", current(value), current(value))
    if kind is Value or kind in _SCALARS:
        node = Node("leaf", value, type_of(value))
        node.operand = value
        return node
    if kind is tuple or kind is list:
        return Node(kind.__name__, value, None, [snapshot(ev, item) for item in value])
    if kind is MaybeNone and (settled := ev.recall(("holds", value.is_present))) is not None:
        return snapshot(ev, value.value if settled else None)
    if kind is MaybeNone:
        node = Node("optional", value, None, [snapshot(ev, value.is_present), snapshot(ev, value.value)])
        node.clash = (codes.RUN_TIME_CONTAINER, "None", describe(node.children[1]))
        return node
    if kind is ListCell or kind is DictCell:
        node = snapshot_content(ev, value)
        if node.kind != "lost":
            node.origin = value
        if node.kind in ("list", "dict"):
            node.bases = value.identities()
        return node
    return Node("lost" if kind is Lost else "unset" if value is UNSET else "atom", value)


def snapshot_content(ev: Evaluator, cell: Cell) -> Node:
    content = cell.content
    if type(content) is Stacked:
        node = _snapshot_tensor(ev, "stack", content, content.rows)
        node.of_scalars = content.of_scalars
        return node
    if type(content) is dict:
        node = Node("dict", content, None, [snapshot(ev, item) for item in content.values()])
        node.keys = list(content)
        return node
    return snapshot(ev, content)


def _snapshot_tensor(ev: Evaluator, kind: str, origin: Abstract, ref: Ref) -> Node:
    node = Node(kind, origin, ref.type)
    try:
        node.operand = read(ev, ref)
    except Lost as lost:
        return Node("lost", lost)
    node.bases, node.contiguous = root_of(ref).identities(), bool(layouts.layout_of(ref).contiguous)
    return node


def join(a: Node, b: Node, start: int) -> Node:
    """What holds on both paths. Cells born from `start` on belong to one path only."""
    if a.kind == "unset" or b.kind == "unset":
        return _loosened(b if a.kind == "unset" else a, start)
    if a.origin is not MIXED and _same(a.origin, b.origin):
        return a
    for node in (a, b):
        if node.kind in ("lost", "clash"):
            return node
    kinds = {a.kind, b.kind}
    if "optional" in kinds or a.origin is None or b.origin is None:
        return _join_optionals(a, b, start)
    if kinds <= {"leaf", "ref"}:
        return _join_leaves(a, b)
    if (
        len(kinds) == 1
        and a.kind in ("tuple", "list", "dict")
        and (len(a.children), a.keys) == (len(b.children), b.keys)
    ):
        node = Node(a.kind, MIXED, None, [join(x, y, start) for x, y in zip(a.children, b.children)])
        node.keys, node.bases = a.keys, a.bases | b.bases
        return node
    if kinds <= {"list", "stack"} and (stack := _join_as_stack(a, b)):
        return stack
    if isinstance(a.origin, str) and isinstance(b.origin, str):
        return Node("atom", VagueText("?"))
    return _clash(codes.RUN_TIME_CONTAINER, a, b)


def _join_optionals(a: Node, b: Node, start: int) -> Node:
    """A flag that tells whether the value is there, and the value."""
    node = Node("optional", MIXED, None, [join(x, y, start) for x, y in zip(_flag_and_value(a), _flag_and_value(b))])
    earlier = [side.clash for side in (a, b) if side.kind == "optional"]
    node.clash = earlier[0] if earlier else _clash(codes.RUN_TIME_CONTAINER, a, b).clash
    return node


def _flag_and_value(node: Node) -> list[Node]:
    if node.kind == "optional":
        return node.children
    flag = Node("leaf", node.origin is not None, types.BOOL)
    flag.operand = flag.origin
    return [flag, node if flag.operand else Node("unset", UNSET)]


def _same(a: Abstract, b: Abstract) -> bool:
    return a is b or (
        type(a) is type(b) and isinstance(a, int | float | complex | str) and exact_key(a) == exact_key(b)
    )


def _loosened(node: Node, start: int) -> Node:
    """The join of `node` with a path that leaves the value unset."""
    origin = node.origin
    is_outer = isinstance(origin, Cell) and origin.born < start
    if is_outer or node.kind in ("atom", "unset", "lost", "clash") or type(origin) in _SCALARS:
        return node
    loose = Node(node.kind, MIXED, node.type, [_loosened(child, start) for child in node.children])
    loose.keys, loose.bases, loose.contiguous = node.keys, node.bases, node.contiguous
    loose.clash, loose.of_scalars = node.clash, node.of_scalars
    return loose


def as_loose_as(node: Node, template: Node) -> Node:
    """`node`, as it would be after a join like the one that gave `template`."""
    if template.origin is not MIXED or template.kind not in ("leaf", "ref") or node.kind not in ("leaf", "ref"):
        return node
    loose = _join_leaves(node, template)
    loose.bases = node.bases
    return loose


def _join_leaves(a: Node, b: Node) -> Node:
    type_: Type = a.type
    if isinstance(a.type, TensorType) and isinstance(b.type, TensorType):
        type_ = a.type if a.type is b.type else types.join(a.type, b.type)
        if not type_.complete:
            return _clash("", a, b)
    elif a.type is not b.type:
        return _clash("", a, b)
    node = Node("ref" if "ref" in (a.kind, b.kind) else "leaf", MIXED, type_)
    node.bases, node.contiguous = a.bases | b.bases, a.contiguous and b.contiguous
    return node


def _join_as_stack(a: Node, b: Node) -> Node | None:
    """Lists of different lengths can be passed as one tensor, if all their items have one type."""
    parts = [part for side in (a, b) for part in (side.children if side.kind == "list" else [side])]
    rows = set(map(_as_row, parts))
    if len(rows) != 1 or (row := rows.pop()) is None:
        return None
    node = Node("stack", MIXED, row[0].with_shape([None, *row[0].shape]))
    node.bases, node.of_scalars = NO_CELLS.union(*(part.bases for part in parts)), row[1]
    return node


def _as_row(part: Node) -> tuple[TensorType, bool] | None:
    """The type of an item, or of a stack's items, as a tensor, and whether they are numbers."""
    if part.kind == "stack":
        return part.type.with_shape(part.type.shape[1:]), part.of_scalars
    if part.kind not in ("leaf", "ref") or part.type.kind not in ("tensor", *SCALAR_DTYPES):
        return None
    is_tensor = part.type.kind == "tensor"
    return (part.type, False) if is_tensor else (types.tensor_type([], SCALAR_DTYPES[part.type.kind]), True)


def _clash(code: str, a: Node, b: Node) -> Node:
    node = Node("clash", MIXED)
    node.clash = (code, describe(a), describe(b))
    return node


def describe(node: Node) -> str:
    if node.kind in ("leaf", "ref"):
        return node.type.describe() if isinstance(node.type, TensorType) else f"a value of type {node.type.kind}"
    if node.kind in ("tuple", "list", "dict"):
        shown = ", ".join(map(describe, node.children[:3])) + (", ..." if len(node.children) > 3 else "")
        return f"a {node.kind} of length {len(node.children)}" + (f" ({shown})" if shown else "")
    if node.kind == "optional":
        return f"None or {describe(node.children[1])}"
    if node.kind == "stack" or isinstance(node.origin, ListCell):
        return "a list of run-time length"
    if isinstance(node.origin, complex):
        return f"the complex number {node.origin}"
    return repr(node.origin) if node.origin is None or isinstance(node.origin, str) else "an object"


def leaf_types(template: Node) -> list[Type]:
    return [node.type for node in template.walk() if node.kind in ("leaf", "ref", "stack")]


def flatten(ev: Evaluator, template: Node, path: Node) -> list[Operand]:
    """What the path with this snapshot passes on, in the order of `leaf_types`."""
    if template.origin is not MIXED:
        return []
    if path.kind == "unset":
        return [_placeholder(ev, type_) for type_ in leaf_types(template)]
    if template.kind == "stack" and path.kind == "list":
        rows = [as_tensor(ev, child.operand) for child in path.children]
        return [ev.cast(ev.builder().stack(rows, 0).value, template.type) if rows else _placeholder(ev, template.type)]
    if template.kind in ("leaf", "ref", "stack"):
        return [ev.cast(path.operand, template.type) if isinstance(template.type, TensorType) else path.operand]
    parts = _flag_and_value(path) if template.kind == "optional" else path.children
    return [x for child, own in zip(template.children, parts) for x in flatten(ev, child, own)]


def _placeholder(ev: Evaluator, type_: Type) -> Operand:
    if not isinstance(type_, TensorType):
        return _PLACEHOLDERS.get(type_.kind)
    return ev.cast(ev.builder().full([size or 0 for size in type_.shape], 0, dtype=type_.dtype).value, type_)


def instantiate(ev: Evaluator, template: Node, values: Iterator[Operand], in_loop: bool) -> Abstract:
    if template.origin is not MIXED:
        return template.origin
    if template.kind == "clash":
        return ev.lose(_refusal(template, in_loop))
    if template.kind == "leaf":
        return next(values)
    if template.kind == "tuple":
        return tuple(instantiate(ev, child, values, in_loop) for child in template.children)
    if template.kind == "optional":
        is_present, value = (instantiate(ev, child, values, in_loop) for child in template.children)
        return MaybeNone(is_present, value, ev.lose(_refusal(template, in_loop)))
    if template.kind == "ref":
        ref = possible_alias(ev, next(values), template.bases)
        ref.layout = layouts.contiguous_layout(ref, None) if template.contiguous else layouts.UNKNOWN
        return ref
    cell = (DictCell if template.kind == "dict" else ListCell)(_content(ev, template, values, in_loop), ev.heap.time)
    if template.kind != "stack":
        cell.may_be(template.bases)
        ev.memo["doubt", cell] = Remark("which container this is depends on the path taken here", ev.loc)
    return cell


def assign(ev: Evaluator, cell: Cell, template: Node, values: Iterator[Operand], in_loop: bool) -> None:
    """Gives the cell the content that `template`, a join of `snapshot_content`s, stands for."""
    if template.origin is MIXED and template.kind in ("list", "dict", "stack") and type(cell) is not Slot:
        content = _content(ev, template, values, in_loop)
    else:
        content = instantiate(ev, template, values, in_loop)
    if content is not cell.content:
        ev.heap.set(cell, content.copy() if type(content) in (list, dict) else content)


def _content(ev: Evaluator, template: Node, values: Iterator[Operand], in_loop: bool) -> Any:
    if template.kind == "stack":
        return stacked(ev, possible_alias(ev, next(values), template.bases), template.of_scalars)
    items = [instantiate(ev, child, values, in_loop) for child in template.children]
    return dict(zip(template.keys, items)) if template.kind == "dict" else items


def _refusal(template: Node, in_loop: bool) -> Refusal:
    code, first, second = template.clash
    if in_loop:
        message = f"a value that this loop carries is {first} before a trip and {second} after it"
        advice = "keep its rank, dtype and structure the same, or make the trip count static so that the loop unrolls"
    else:
        message = f"this branch depends on run-time data, and gives {first} on one side and {second} on the other"
        advice = "give both sides the same rank, dtype and structure, or make the condition static"
    return Refusal(
        code or (codes.LOOP_CHANGES_TYPE if in_loop else codes.BRANCHES_DIFFER), message, advice, deferred=True
    )
