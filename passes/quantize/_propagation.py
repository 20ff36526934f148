"""Finds the integer forms of each float op's result from those of its operands."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from torchopt._core.facts.dtypes import INT32
from torchopt._core.facts.records import Trait, has_trait, is_pointwise
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.graph import Op, Value
from torchopt._core.rewrite.builder import Builder
from torchopt._core.rewrite.decompositions import Declined
from torchopt._ops.rules.elementwise import PICKS_ELEMENTS

from . import _products as products
from ._forms import Form, Joined, Levels, Table, integer_range

_HANDLERS: dict[str, Callable[..., Form]] = {}
_SUM_REACH = 2**29 - 2**20  # just below what a rescale can give


def _handles(*names: str) -> Callable[[Callable[..., Form]], Callable[..., Form]]:
    def register(handler: Callable[..., Form]) -> Callable[..., Form]:
        _HANDLERS.update(dict.fromkeys(("torch.aten." + name for name in names), handler))
        return handler

    return register


class Propagation:
    """Integer ops are built in front of the float op that they stand for. Those that nothing needs are erased later."""

    aten: Builder

    def __init__(self, has_floats: bool) -> None:
        self.has_floats = has_floats
        self.forms: dict[Value, list[Form]] = {}  # the first is the cheapest

    def visit(self, op: Op, aten: Builder) -> None:
        """Raises `Declined` if the op has no integer form."""
        self.aten, self.op = aten, op
        found: list[Form] = []
        reason = Declined("it has no integer form")
        try:
            if op.name in _HANDLERS:
                found.append(_HANDLERS[op.name](self, *op.operands))
        except Declined as error:
            reason = error
        if is_pointwise(op.name) and len(op.results) == 1 and (table := self._tabulated(op)):
            found.append(table)
        if not found:
            raise reason
        self.forms[op.result] = found

    @property
    def shape(self) -> Any:
        return self.op.result.tensor_type.shape

    def levels(self, value: Any) -> Levels:
        form = self.forms.get(value, [None])[0]
        if not isinstance(form, Levels):
            raise Declined("an operand is not quantized")
        return form._replace(steps=self.aten.wrap(form.steps.value))

    def constant(self, value: Any) -> Any:
        """The floats of a number, a literal or a dequantized literal; else None."""
        if type(value) is not Value or not isinstance(value.type, TensorType):
            return np.asarray(value, np.float64) if isinstance(value, int | float) else None
        form, source = self.forms.get(value, [None])[0], value.producer
        if isinstance(form, Levels) and (steps := self.aten.array_of(form.steps.value)) is not None:
            return ((steps - np.float64(form.zero)) * form.scale).clip(*form.limits)
        if source is not None and has_trait(source.name, Trait.RESHAPE) and value.type.is_static:
            inner = self.constant(source.operands[0])
            return None if inner is None else inner.reshape(value.type.shape)
        return self.aten.array_of(value)

    def _tabulated(self, op: Op) -> Table | None:
        """Any function of one narrow tensor is run on all its levels, by PyTorch."""
        tables = {value: self._table_of(value) for value in op.inputs() if value in self.forms}
        sources = {table and table.steps.value for table in tables.values()}
        constants = {value: self.constant(value) for value in op.inputs() if value not in self.forms}
        if len(sources) != 1 or None in sources or any(x is None or x.size != 1 for x in constants.values()):
            return None
        source = next(table for table in tables.values() if table)
        if source.steps.shape != self.shape:
            return None

        def values() -> Any:
            import torch

            from torchopt._runtime.interpreter.eager import find_kernel

            known = {value: torch.tensor(x.reshape(())) for value, x in constants.items()}
            known |= {value: torch.as_tensor(table.values()) for value, table in tables.items() if table}
            operands = [known[x] if type(x) is Value else x for x in op.operands]
            return find_kernel(op.name.removeprefix("torch."), None)(operands, [True] * len(operands)).numpy()

        return Table(source.steps, cache(values))

    def _table_of(self, value: Value) -> Table | None:
        form = self.forms[value][-1]
        if isinstance(form, Levels) and form.steps.dtype.bits <= 16 and not (form.scale.ndim or form.error):
            low, high = integer_range(form.steps.dtype)
            floats = (np.arange(low, high + 1, dtype=np.float32) - form.zero) * np.float32(form.scale)
            return Table(form.steps, floats.clip(*form.limits).copy)
        return form if isinstance(form, Table) else None


@_handles("convolution")
def _convolution(walk: Propagation, x: Value, weight: Value, bias: Value | None, *settings: Any) -> Levels:
    offsets = walk.constant(bias)
    if bias is not None and offsets is None:
        raise Declined("its bias is not a constant")
    return products.convolution(walk.shape, walk.levels(x), walk.levels(weight), offsets, *settings)


@_handles("mm", "bmm", "matmul")
def _product(walk: Propagation, x: Value, weight: Value) -> Levels:
    return products.product(walk.shape, walk.levels(x), walk.levels(weight), None, walk.has_floats)


@_handles("avg_pool1d", "avg_pool2d", "avg_pool3d")
def _average(walk: Propagation, x: Value, *settings: Any) -> Levels:
    if len(walk.op.inputs()) > 1:
        raise Declined("its settings are known only at run time")
    if len(walk.shape) != int(walk.op.name[-2]) + 2:
        raise Declined("it needs a batch")
    return products.average(walk.shape, walk.levels(x), *settings)


@_handles("add.Tensor", "add.Scalar", "sub.Tensor", "sub.Scalar")
def _sum(walk: Propagation, a: Value, b: Any, alpha: Any) -> Levels:
    if not isinstance(alpha, int | float):
        raise Declined("`alpha` is known only at run time")
    factor, source = -alpha if ".sub." in walk.op.name else alpha, a.producer
    constants = [None if x in walk.forms and x is a else walk.constant(x) for x in (a, b)]
    is_a_product = source is not None and _HANDLERS.get(source.name) is _product and a in walk.forms
    if (
        is_a_product
        and (bias := constants[1]) is not None
        and bias.ndim
        and bias.size == bias.shape[-1] == walk.shape[-1]
    ):
        assert source is not None
        if a.tensor_type.shape == walk.shape:
            x, weight = map(walk.levels, source.operands)
            return products.product(walk.shape, x, weight, bias * factor, walk.has_floats)
    if len(walk.op.inputs()) == 1 and walk._table_of(a):
        raise Declined("a table does it better")
    terms = [walk.levels(x) if data is None else data for x, data in zip((a, b), constants)]
    sizes = [_largest(x) if isinstance(x, Levels) else abs(x).max() for x in terms]
    scale = (sizes[0] + sizes[1] * abs(factor)) / _SUM_REACH
    if not (factor and 0 < scale < math.inf):
        raise Declined("an operand is not finite")
    left, right = (
        Levels(x.rescaled(step, 0, INT32), np.asarray(step), 0, _SUM_REACH, x.limits).clamped().steps
        if isinstance(x, Levels)
        else walk.aten.constant(np.asarray(np.rint(x / step)), INT32)
        for x, step in zip(terms, (scale, scale / abs(factor)))
    )
    error = scale + sum(x.error * abs(n) for x, n in zip(terms, (1, factor)) if isinstance(x, Levels))
    return Levels(left + right if factor > 0 else left - right, np.asarray(scale), 0, _SUM_REACH, error=error)


def _largest(x: Levels) -> float:
    """A limit beyond every step is the value of all."""
    return max(x.reach * x.scale.max(), x.limits[0], -x.limits[1])


@_handles("mul.Tensor", "mul.Scalar", "div.Tensor", "div.Scalar")
def _scaling(walk: Propagation, a: Value, b: Any) -> Levels:
    divides, x = ".div." in walk.op.name, walk.levels(a)
    number = None if b in walk.forms else walk.constant(b)
    if number is not None and number.size == 1 and 0 < number.item() < math.inf and x.steps.shape == walk.shape:
        factor = 1 / number.item() if divides else number.item()
        return x._replace(
            scale=x.scale * factor, limits=(x.limits[0] * factor, x.limits[1] * factor), error=x.error * factor
        )
    if divides:
        raise Declined("integers cannot be divided by it")
    x, y = x.clamped(), walk.levels(b).clamped()
    if x.scale.ndim or y.scale.ndim or x.reach * y.reach >= 2**31:
        raise Declined("its product could overflow int32")
    error = x.error * (_largest(y) + y.error) + y.error * _largest(x)
    return Levels(x.centered() * y.centered(), x.scale * y.scale, 0, x.reach * y.reach, error=error)


@_handles("relu", "clamp")
def _clamp(walk: Propagation, x: Value, low: Any = 0, high: Any = None) -> Levels:
    if len(walk.op.inputs()) > 1:
        raise Declined("its limits are known only at run time")
    form, low, high = walk.levels(x), -math.inf if low is None else low, math.inf if high is None else high
    return form._replace(limits=(min(max(form.limits[0], low), high), min(max(form.limits[1], low), high)))


@_handles("sum.dim_IntList")
def _total(walk: Propagation, x: Value, dims: Any, keeps: bool, _: Any) -> Levels:
    form, sizes = (
        walk.levels(x).clamped(),
        [x.tensor_type.shape[dim] for dim in dims] if type(dims) is list and dims else x.tensor_type.shape,
    )
    if form.scale.ndim or None in sizes or (reach := form.reach * math.prod(sizes)) >= 2**31:  # type: ignore[arg-type]
        raise Declined("its sum could overflow int32")
    total = walk.aten.op("aten.sum.dim_IntList", form.centered(), dims, keeps, INT32)
    return Levels(total, form.scale, 0, reach, error=form.error * reach / form.reach)


@_handles("cat")
def _concatenation(walk: Propagation, parts: Any, dim: int) -> Form:
    if not isinstance(parts, list) or not all(part in walk.forms for part in parts):
        raise Declined("an operand is not quantized")
    return Joined([walk.forms[part] for part in parts], dim)


@_handles("constant_pad_nd")
def _padding(walk: Propagation, x: Value, amounts: Any, fill: Any) -> Levels:
    form = walk.levels(x).clamped()
    if fill != 0 or form.scale.ndim:
        raise Declined("only zeros can be added, to a tensor with one scale")
    return form._replace(steps=form.steps.constant_pad_nd(amounts, form.zero))


@_handles(*PICKS_ELEMENTS)
def _movement(walk: Propagation, x: Value, *operands: Any) -> Form:
    form, name = walk.forms.get(x, [None])[0], walk.op.name.removeprefix("torch.")
    if isinstance(form, Table) and "pool" not in name:
        return form._replace(steps=walk.aten.op(name, form.steps.value, *operands))
    levels = walk.levels(x)
    scale = levels.scale
    if scale.ndim and name in ("aten.permute", "aten.transpose.int") and len(walk.op.inputs()) == 1:
        scale = scale.transpose(*operands) if name == "aten.permute" else scale.swapaxes(*operands)
    elif scale.ndim:
        if scale.size != scale.shape[-1] or walk.shape[-1:] != scale.shape[-1:] or "view" not in name:
            raise Declined("its operand has a scale for each channel")
        scale = scale.reshape([1] * (len(walk.shape) - 1) + [-1])
    return levels._replace(steps=walk.aten.op(name, levels.steps, *operands), scale=scale)
