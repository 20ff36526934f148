"""What the function for an ONNX op works with."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

from torchopt._core.analysis import inference
from torchopt._core.facts import dtypes, types
from torchopt._core.facts.dtypes import DType
from torchopt._core.facts.sizes import Dim
from torchopt._core.ir.graph import Op
from torchopt._core.ir.onnx_form import DTYPES, NARROW_INTEGERS, OPSET
from torchopt._core.rewrite.decompositions import Declined
from torchopt._core.rewrite.handles import Scalar, Tensor, unwrap
from torchopt._frontend.evaluator import Evaluator
from torchopt._frontend.folding.contents import elements_of
from torchopt._frontend.folding.scalars import compute, select
from torchopt._frontend.folding.sizes import size_of, solve_wildcard
from torchopt._importers.onnx.dimensions import Names
from torchopt._importers.onnx.narrow_integers import narrow_width
from torchopt.api.shapes import flatten, pick

_T = TypeVar("_T")
Maybe = Tensor | None
Number = Any  # a Python number, or a `Scalar` known only at run time


class Node:
    """`aten` builds Torch ops, `opset` is the version of the standard, and `outputs` counts the node's outputs."""

    def __init__(self, ev: Evaluator, op: Op, opset: int | None) -> None:
        self._ev = ev
        self._op = op
        self._opset = opset
        self.aten = ev.builder()
        self.names = Names.of(ev)
        self.outputs = len(op.results)

    @property
    def opset(self) -> int:
        if self._opset is None:
            raise Declined(f"its meaning depends on the opset, and the function has no attribute `{OPSET}`")
        return self._opset

    def has(self, output: int) -> bool:
        """An output without a name is absent."""
        return output < self.outputs and self._op.results[output].type is not types.NONE

    def uses(self, output: int) -> bool:
        return output < self.outputs and self._op.results[output].has_users

    def keeps(self, name: str) -> bool:
        """Whether this Torch op was named legal."""
        return "torch." + name in self._ev.settings.legal

    def narrow_width(self, position: int) -> int | None:
        return narrow_width(self._op, position)

    def line_up(self, a: Sequence[Number], b: Sequence[Number]) -> None:
        """Tells that these sizes are broadcast against each other."""
        for pair in zip(reversed(a), reversed(b)):
            self.names.line_up(*map(symbolic, pair))

    def numbers(self, given: Any) -> list[Number] | None:
        """The elements of a short input, or of the attribute that older opsets have in its place."""
        if not isinstance(given, Tensor):
            return given if given is None or isinstance(given, list) else [given]
        if (known := elements_of(self._ev, given.value)) is not None:
            return self.aten.wrap(known)
        if given.type.numel is None:
            raise Declined(f"how many numbers an input of {given.type.describe()} holds is known only at run time")
        reader = {"float": "Float", "bool": "Bool"}.get(given.dtype.kind, "Int")
        return [self.aten.op(f"aten.{reader}.Tensor", pick(flatten(given), 0, at)) for at in range(given.type.numel)]

    def number(self, given: Any, default: Number = None) -> Number:
        found = self.numbers(given)
        if found is not None and len(found) != 1:
            raise Declined(f"an input that must be one number has {len(found)}")
        return default if found is None else found[0]

    def constants(self, x: Tensor | None) -> list[Any] | None:
        """The elements, if they are known now."""
        found = None if x is None else elements_of(self._ev, x.value)
        return found if found is not None and all(isinstance(item, int | float) for item in found) else None

    def sizes(self, x: Tensor) -> list[Number]:
        return self.aten.wrap([size_of(self._ev, x.value, dim) for dim in range(x.rank)])

    def with_wildcard_solved(self, x: Tensor, sizes: Sequence[Number]) -> list[Number]:
        return self.aten.wrap(solve_wildcard(self._ev, x.value, unwrap(sizes)))

    def compute(self, name: str, *operands: Number) -> Number:
        """A scalar operation such as `eq`, `max` or `__or__`, on constants and run-time numbers alike."""
        return self.aten.wrap(compute(self._ev, name, *map(unwrap, operands)))

    def choose(self, condition: Number, then: Number, otherwise: Number) -> Number:
        """Between two ints."""
        return self.aten.wrap(select(self._ev, *map(unwrap, (condition, then, otherwise))))

    def vector(self, items: Sequence[Number]) -> Tensor:
        if not any(isinstance(item, Scalar) for item in items):
            return self.aten.constant(list(items), dtypes.INT64)
        return self.aten.op("aten.tensor", list(items), dtypes.INT64, None, False)

    def by_dim(self, axes: Sequence[Number], values: Sequence[Number], defaults: Sequence[Number]) -> list[Number]:
        """`defaults`, with each of the ints `values` at its axis. An axis may be known only at run time."""
        found, rank = list(defaults), len(defaults)
        for axis, value in zip(axes, values, strict=True):
            if not isinstance(axis, Scalar):
                found[checked_axis(axis, rank)] = value
                continue
            at = self.compute("remainder", axis, rank)
            found = [self.choose(self.compute("eq", at, dim), value, old) for dim, old in enumerate(found)]
        return found

    def if_else(self, condition: Number, then: Callable[[], Tensor], otherwise: Callable[[], Tensor]) -> Tensor:
        """The two functions may use `aten`, and no other part of the node."""
        return self.aten.branch(condition, lambda: [then()], lambda: [otherwise()])[0]

    def along_axis(self, axis: Number, rank: int, build: Callable[[int], Tensor], first: int = 0) -> Tensor:
        """One branch for each axis, if it is known only at run time."""
        if not isinstance(axis, Scalar):
            return build(checked_axis(axis, rank))
        if first == rank - 1:
            return build(first)
        return self.if_else(
            (axis % rank).eq(first), lambda: build(first), lambda: self.along_axis(axis, rank, build, first + 1)
        )


def symbolic(number: Number) -> Dim:
    return inference.size_of(unwrap(number))


def one_of(attribute: str, value: _T, known: Collection[Any]) -> _T:
    if value not in known:
        raise Declined(f"its `{attribute}` is {value!r}, and only these are supported: {', '.join(map(repr, known))}")
    return value


def chosen(attribute: str, value: object, meanings: Mapping[Any, _T]) -> _T:
    return meanings[one_of(attribute, value, meanings)]


def checked_axis(axis: int, rank: int) -> int:
    if not -max(rank, 1) <= axis < max(rank, 1):
        raise Declined(f"the axis {axis} is out of range for rank {rank}")
    return axis % max(rank, 1)


def dtype_for(code: int | None, default: DType = dtypes.FLOAT32) -> DType:
    if code and code not in DTYPES:
        raise Declined("strings are not supported" if code == 8 else f"the element type {code} is not supported")
    return DTYPES[code] if code else default


def stored_dtype_for(code: int, default: DType) -> tuple[DType, int | None]:
    """Like `dtype_for`, and the bits of an integer that fills only part of its byte."""
    return NARROW_INTEGERS.get(code) or (dtype_for(code, default), None)


def type_of_attribute(attribute: Any) -> types.TensorType:
    element = str(attribute.type.element_type)
    return types.tensor_type(
        attribute.type.shape, dtypes.dtype_named("s" + element if element[0] == "i" and element != "i1" else element)
    )
