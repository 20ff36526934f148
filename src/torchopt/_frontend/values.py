"""What the evaluator knows about a value of the input.

An abstract value is one of:
- a Python constant (None, bool, int, float, str, `Device`), or a tuple of abstract values;
- a `Value` of the output: a value tensor, or a scalar known only at run time;
- a `Ref` (a mutable tensor), `ListCell`, `DictCell` or `Object`, whose identity matters;
- a Python list, for a list that the reader found to be never mutated;
- a `MaybeNone`, where only the run can tell whether it is None;
- `UNSET`, or `Lost` where a fact was lost.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from torchopt._core.facts.types import TensorType
from torchopt._core.ir.graph import Location, Op, Operand, Value

if TYPE_CHECKING:
    from torchopt._frontend.heap import Region

Abstract = Any
UNSET: Abstract = object()  # the result of `prim.Uninitialized`, which no path reads
NO_CELLS: frozenset[Cell] = frozenset()


class VagueText(str):
    """A string with parts known only at run time. It is good for a message, and for nothing else."""


class Refusal(Exception):
    """Why the current op cannot be evaluated. A `deferred` one is an error only if its result is needed."""

    def __init__(self, code: str, message: str, help: str, notes: Sequence[Remark] = (), deferred: bool = False):
        self.code = code
        self.message = message
        self.help = help
        self.notes = notes
        self.deferred = deferred


class Remark(NamedTuple):
    message: str
    loc: Location = None


class Cause:
    """A refusal, and the op that it belongs to."""

    __slots__ = ("affected", "loc", "op", "refusal")

    def __init__(self, refusal: Refusal, op: Op, loc: Location) -> None:
        self.refusal = refusal
        self.op = op
        self.loc = loc
        self.affected: set[Value] = set()


class Lost(Exception):
    """Stands for a value that is unknown because of `cause`, or of the `others` too. Using it raises it."""

    def __init__(self, cause: Cause, others: Sequence[Lost] = ()) -> None:
        self.cause = cause
        self.others = others


class MaybeNone:
    """`value` if `is_present`, and else None. To any op that does not look inside, it is `lost`."""

    def __init__(self, is_present: Operand, value: Abstract, lost: Lost) -> None:
        self.is_present = is_present
        self.value = value
        self.lost = lost


class Raises(Exception):
    """The program raises here whenever it gets here."""

    def __init__(self, message: str) -> None:
        self.message = message
        self.op: Op | None = None
        self.loc: Location = None


class Cell:
    """Something that the program can write. The heap journals `content`, so that branches can be undone."""

    __slots__ = ("bases", "born", "content", "sharers")

    def __init__(self, content: Any, born: int) -> None:
        self.content = content
        self.born = born
        self.bases = NO_CELLS  # cells that this one may be, depending on what happens at run time
        self.sharers: Sequence[Cell] = ()  # cells that have this one among their bases

    def may_be(self, bases: frozenset[Cell]) -> None:
        self.bases = bases
        for base in bases:
            if not base.sharers:
                base.sharers = []
            base.sharers.append(self)  # type: ignore[attr-defined]

    def identities(self) -> frozenset[Cell]:
        return self.bases | {self}


class Step(NamedTuple):
    """A view op, without the tensor that it views. The name is empty for a view that changes nothing."""

    name: str
    operands: list[Operand]


class Ref(Cell):
    """A mutable tensor. A root holds its current value. A view holds the value that it had when last read."""

    __slots__ = (
        "epoch", "first", "forward", "layout", "origin", "parent", "pending", "scope", "seen", "step", "type",
        "undecided",
    )  # fmt: skip

    def __init__(self, content: Value, born: int, origin: Any = None) -> None:
        self.content = self.first = content  # all its values have the sizes of the first
        self.born = born
        self.bases = NO_CELLS
        self.sharers = ()
        self.type: TensorType = content.type  # type: ignore[assignment]
        self.origin = origin  # for a root, the op's name and arguments, from which `layouts` derives the strides
        self.layout: Any = None
        self.parent: Ref | None = None
        self.forward: Ref | None = None  # what an op such as `unsqueeze_` turned this tensor into
        self.pending: list[Ref] | None = None  # views of this storage that may be copies; shared by all its views

    def make_view(self, parent: Ref, step: Step, seen: Value, scope: Region) -> None:
        self.parent = parent
        self.step = step
        self.seen = seen  # the root's value, from which `content` was computed
        self.scope = scope
        self.epoch = 0  # `content` is current for as long as the heap stays in this epoch
        self.undecided: Any = None  # the op and its location, until we know whether this is a view or a copy
        if parent.pending is None:
            parent.pending = []
        self.pending = parent.pending


class ListCell(Cell):
    """`content` is a Python list or a `LazyItems`."""

    __slots__ = ()


class DictCell(Cell):
    __slots__ = ()


class Slot(Cell):
    """One attribute of an object."""

    __slots__ = ()


class LazyItems:
    """The items of a list whose length is known only at run time, such as `unbind` along a dynamic size."""

    def __init__(self, length: Callable[[], Operand], item: Callable[[Operand], Abstract]) -> None:
        self.length = length
        self.item = item


class Stacked(LazyItems):
    """Tensors or numbers of one type that a run-time loop appended, held as the rows of one tensor."""

    rows: Ref
    of_scalars: bool


class Object:
    """A module, or an instance of a script class."""

    def __init__(self, class_name: str, born: int, definition: Op | None = None) -> None:
        self.class_name = class_name
        self.born = born
        self.definition = definition
        self.slots: dict[str, Slot] = {}


class Function(NamedTuple):
    """The result of `func.constant`."""

    op: Op
