"""Finds the integer forms of each float op's result from those of its operands."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from torchopt.api import (
    Builder,
    Declined,
    Form,
    Op,
    Tensor,
    Trait,
    Value,
    either,
    has_trait,
    is_pointwise,
    is_tensor,
    named,
)
from torchopt.api.shapes import per_axis, value_range

from . import _arithmetic as arithmetic
from . import _products as products
from . import _resizing as resizing
from ._boundary import picks
from ._fixed_point import INT32
from ._forms import Grid, Integers, Joined, Levels, Table

_HANDLERS: dict[str, Callable[..., Integers]] = {}
_COMPARISONS = ("aten.eq", "aten.ne", "aten.lt", "aten.le", "aten.gt", "aten.ge")


def _handles(*names: str) -> Callable[[Callable[..., Integers]], Callable[..., Integers]]:
    def register(handler: Callable[..., Integers]) -> Callable[..., Integers]:
        _HANDLERS.update(dict.fromkeys(("torch.aten." + name for name in names), handler))
        return handler

    return register


class Site(NamedTuple):
    """A float op. Integer ops are built in front of it, and those that nothing needs are erased later."""

    op: Op
    aten: Builder
    forms: dict[Value, list[Integers]]  # the first of each is the cheapest
    has_floats: bool

    def integer_forms(self) -> list[Integers]:
        """Raises `Declined` if its result has none."""
        if self.op.results[1:] or self.op.regions:
            raise Declined("it has no integer form")
        handler = _HANDLERS.get(self.op.name, _movement if picks(self.op) else None)
        table = self.tabulated()
        try:
            if handler is None:
                raise Declined("it has no integer form")
            return [handler(self, *self.op.operands), *filter(None, [table])]
        except Declined:
            if table is None:
                raise
            return [table]

    @property
    def result(self) -> Tensor:
        return self.aten.wrap(self.op.result)

    def levels(self, value: Any) -> Levels:
        form = self.forms.get(value, [None])[0]
        if not isinstance(form, Levels):
            raise Declined("an operand is not quantized")
        return form._replace(steps=self.aten.wrap(form.steps.value))

    def constant(self, value: Any) -> np.ndarray | None:
        data = self.aten.evaluate(value) if is_tensor(value) else value
        return np.asarray(data, np.float64) if isinstance(data, int | float | np.ndarray) else None

    def term(self, value: Any) -> Levels | np.ndarray:
        return self.levels(value) if (data := self.constant(value)) is None else data

    def require_constant_settings(self) -> None:
        if not all(map(is_tensor, self.op.inputs())):
            raise Declined("its settings are known only at run time")

    def tabulated(self) -> Table | None:
        """Any function of one narrow tensor is evaluated on all its levels."""
        op, aten = self.op, self.aten
        if not (is_pointwise(op.name) or op.name == "torch.aten.to.dtype"):
            return None
        constants = {x: self.constant(x) for x in op.inputs() if is_tensor(x) and x.tensor_type.numel == 1}
        numbers = {x: data for x, data in constants.items() if data is not None}
        tables = {x: self.table_of(x) for x in op.inputs() if x not in numbers}
        sources = {table and table.steps.value for table in tables.values()}
        if len(sources) != 1 or (source := sources.pop()) is None or source.tensor_type.shape != self.result.shape:
            return None

        def values() -> np.ndarray:
            arrays = numbers | {x: table.values() for x, table in tables.items() if table}
            given = [aten.constant(np.squeeze(arrays[x]), x.type.dtype) if is_tensor(x) else x for x in op.operands]
            if op.family in _COMPARISONS and given[0].dtype.is_float and op.other not in tables:
                # The evaluator compares floats only with their like.
                number = np.asarray(arrays.get(op.other, op.other)).item()
                built = aten.call(op.family, given[0], aten.constant(number, given[0].dtype, given[0].sizes()))
            else:
                built = aten.op(op.name, *given)
            if (found := aten.evaluate(built)) is None:
                raise Declined(f"`{op.name}` cannot be evaluated for a table")
            return found

        return Table(aten.wrap(source), cache(values))

    def table_of(self, value: Value) -> Table | None:
        form = self.forms.get(value, [None])[-1]
        if isinstance(form, Levels) and form.steps.dtype.bits <= 16 and not (form.scale.ndim or form.error):
            return Table(form.steps, partial(_all_floats, form))
        return form if isinstance(form, Table) else None


def _all_floats(x: Levels) -> np.ndarray:
    low, high = value_range(x.steps.dtype)
    return ((np.arange(low, high + 1, dtype=np.float32) - x.zero) * np.float32(x.scale)).clip(*x.limits)


def _parameter(site: Site, value: Value | None, name: str) -> np.ndarray | None:
    if (data := site.constant(value)) is None and value is not None:
        raise Declined(f"its {name} is not a constant")
    return data


@_handles("convolution")
def _convolution(site: Site, x: Value, weight: Value, bias: Value | None, *settings: Any) -> Levels:
    return products.convolution(site.levels(x), site.levels(weight), _parameter(site, bias, "bias"), *settings)


@_handles("mm", "bmm", "matmul")
def _product(site: Site, x: Value, weight: Value) -> Levels:
    return products.product(site.levels(x), site.levels(weight), None, site.has_floats)


@_handles("avg_pool1d", "avg_pool2d", "avg_pool3d")
def _average(site: Site, x: Value, *settings: Any) -> Levels:
    site.require_constant_settings()
    if site.result.rank != int(site.op.name[-2]) + 2:
        raise Declined("it needs a batch")
    return products.average(site.levels(x), *settings)


def _with_bias(aten: Builder, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return named("product", either(x.mm(weight), x.bmm(weight), x @ weight)) + bias


_WITH_BIAS = Form(_with_bias, shared=True)


@_handles("add.Tensor", "add.Scalar", "sub.Tensor", "sub.Scalar")
def _sum(site: Site, a: Value, b: Any, alpha: Any) -> Levels:
    site.require_constant_settings()
    found, shape = _WITH_BIAS.match(site.result), site.result.shape
    bias = site.constant(found.bias.value) if found and found.product.shape == shape else None
    if bias is not None and (bias.size,) == bias.shape[-1:] == shape[-1:]:
        return products.product(site.levels(found.x.value), site.levels(found.weight.value), bias, site.has_floats)
    if len(site.op.inputs()) == 1 and site.table_of(a):
        raise Declined("a table does it better")
    factor = -alpha if site.op.family == "aten.sub" else alpha
    if a not in site.forms and (data := site.constant(a)) is not None:
        return arithmetic.added(arithmetic.times(site.levels(b), np.asarray(factor)), data)
    return arithmetic.added(site.levels(a), site.term(b), factor)


@_handles("mul.Tensor", "mul.Scalar", "div.Tensor", "div.Scalar")
def _scaling(site: Site, a: Value, b: Any) -> Levels:
    divides = site.op.family == "aten.div"
    a, b = (a, b) if divides or a in site.forms else (b, a)
    x, y = site.levels(a), site.levels(b) if b in site.forms else site.term(b)
    if isinstance(y, Levels):
        if divides:
            raise Declined("integers cannot be divided by it")
        return arithmetic.multiplied(x, y)
    if y.size == 1 and x.steps.shape == site.result.shape:
        if y.item() <= 0 and site.table_of(a):
            raise Declined("a table does it better")
        y = y.reshape(())
    with np.errstate(all="ignore"):
        return arithmetic.times(x, np.asarray(1 / y) if divides else y)


@_handles("relu", "clamp")
def _clamp(site: Site, x: Value, low: Any = 0, high: Any = None) -> Levels:
    site.require_constant_settings()
    form, low, high = site.levels(x), -math.inf if low is None else low, math.inf if high is None else high
    return form._replace(limits=(min(max(form.limits[0], low), high), min(max(form.limits[1], low), high)))


@_handles("sum.dim_IntList")
def _total(site: Site, x: Value, dims: Any, keeps: bool, _: Any) -> Levels:
    site.require_constant_settings()
    form, shape = site.levels(x).clamped(), x.tensor_type.shape
    count = math.prod(shape[dim] or math.inf for dim in dims or range(len(shape))) if shape else 1
    if form.scale.ndim or form.reach * count >= 2**31:
        raise Declined("its sum could overflow int32")
    total = site.aten.op("aten.sum.dim_IntList", form.centered(), dims, keeps, INT32)
    return Levels(total, form.scale, 0, form.reach * count, error=form.error * count)


@_handles("amax", "amin")
def _extreme(site: Site, x: Value, *settings: Any) -> Levels:
    form = site.levels(x)
    form = form.plain() if form.scale.ndim else form
    return form._replace(steps=site.aten.op(site.op.name, form.steps, *settings))


def _masked(aten: Builder, x: Tensor, shown: Tensor, hidden: Tensor, fill: float, bias: Tensor) -> Tensor:
    return either(shown.where(x, fill), hidden.where(fill, x), x + bias)


_MASKED = Form(_masked, shared=True)


@_handles("softmax.int", "_safe_softmax")
def _softmax(site: Site, scores: Value, dim: int, _: Any) -> Levels:
    site.require_constant_settings()
    aten, found, is_safe = site.aten, _MASKED.match(site.aten.wrap(scores)), site.op.family != "aten.softmax"
    if found and found.x.value in site.forms and found.x.shape == site.result.shape:
        x = site.levels(found.x.value)
        limit = -2 * x.largest - arithmetic.NEGLIGIBLE
        if found.fill is not None and found.fill < limit:
            shown = 1 - found.hidden.to(INT32) if found.shown is None else found.shown.to(INT32)
            return arithmetic.softmax(x, dim, aten.folded(shown), is_safe and found.fill == -math.inf)
        if found.bias is not None and (bias := site.constant(found.bias.value)) is not None:
            bias = bias.reshape([1] * (found.x.rank - bias.ndim) + [*bias.shape])
            counts = bias > bias.max(dim, keepdims=True) + limit
            if not counts.all():
                x = arithmetic.added(x, np.where(counts, bias, 0)) if bias[counts].any() else x
                return arithmetic.softmax(x, dim, aten.constant(counts, INT32), is_safe)
    return arithmetic.softmax(site.levels(scores), dim, None, False)


@_handles("layer_norm", "rms_norm")
def _norm(site: Site, x: Value, shape: list[int], weight: Value | None, *_: Any) -> Levels:
    site.require_constant_settings()
    op, rank = site.op, site.result.rank
    eps, centers = 2.0**-23 if op.eps is None else op.eps, op.family == "aten.layer_norm"
    result = arithmetic.normalized(site.levels(x), list(range(rank - len(shape), rank)), eps, centers)
    if (factors := _parameter(site, weight, "weight")) is not None:
        result = arithmetic.times(result, factors)
    bias = _parameter(site, getattr(op, "bias", None), "bias")
    return result if bias is None else arithmetic.added(result, bias)


@_handles("upsample_bilinear2d")
def _bilinear(site: Site, x: Value, *settings: Any) -> Levels:
    return resizing.bilinear(site.levels(x), *settings)


@_handles("upsample_nearest2d")
def _nearest(site: Site, x: Value, *settings: Any) -> Integers:
    return _moved(site, x, lambda steps: resizing.nearest(steps, *settings))


@_handles("max_pool1d")
def _pooling_of_lines(site: Site, x: Value, *settings: Any) -> Integers:
    """PyTorch pools integers only in planes."""
    kernel, stride, padding, dilation = (per_axis(items or settings[0], 1) for items in settings[:4])
    planar = [1, *kernel], [1, *stride], [0, *padding], [1, *dilation], settings[4]
    return _moved(site, x, lambda steps: steps.unsqueeze(-2).max_pool2d(*planar).squeeze(-2))


@_handles("cat")
def _concatenation(site: Site, parts: list[Value], dim: int) -> Integers:
    def form_of(part: Value) -> Integers:
        if part in site.forms:
            return site.forms[part][0]
        if (data := site.constant(part)) is None:
            raise Declined("an operand is not quantized")
        return Joined(lambda aten, grid: aten.constant(grid.steps_of(data), grid.dtype))

    if not isinstance(parts, list):
        raise Declined("its list is known only at run time")
    forms = list(map(form_of, parts))
    alike = [x for x in forms if not isinstance(x, Joined) and _kind_of(x) == _kind_of(forms[0])]
    if len(alike) == len(forms):
        return alike[0]._replace(steps=site.aten.cat([x.steps for x in alike], dim))
    return Joined(lambda aten, grid: aten.cat([x.quantized(aten, grid) for x in forms], dim))


def _kind_of(x: Integers) -> object:
    """Equal for tensors whose steps mean the same."""
    if isinstance(x, Levels) and not x.scale.ndim:
        return x.steps.dtype, float(x.scale), *x[2:]
    return x.values if isinstance(x, Table) else id(x)


@_handles("constant_pad_nd")
def _padding(site: Site, x: Value, amounts: Any, fill: float) -> Integers:
    if x not in site.forms or type(fill) is Value:
        raise Declined("it is filled with a number that is known only at run time")
    form = site.forms[x][0]
    if fill == 0 and isinstance(form, Levels) and not form.scale.ndim:
        form = site.levels(x).clamped()
        return form._replace(steps=form.steps.constant_pad_nd(amounts, form.zero))

    def quantized(aten: Builder, grid: Grid) -> Tensor:
        return form.quantized(aten, grid).constant_pad_nd(amounts, grid.steps_of(fill).item())

    return Joined(quantized)


def _moved(site: Site, x: Value, move: Callable[[Tensor], Tensor]) -> Integers:
    form = site.forms.get(x, [None])[0]
    if form is None:
        raise Declined("an operand is not quantized")
    is_pooled = has_trait(site.op.name, Trait.PICKS)
    if isinstance(form, Table) and not is_pooled:
        return form._replace(steps=move(site.aten.wrap(form.steps.value)))
    if isinstance(form, Levels) and not form.scale.ndim and not (is_pooled and form.steps.dtype is INT32):
        return form._replace(steps=move(site.levels(x).steps))
    return Joined(lambda aten, grid: move(form.quantized(aten, grid)))


def _movement(site: Site, x: Value, *operands: Any) -> Integers:
    op, form = site.op, site.forms.get(x, [None])[0]
    operands = tuple(
        site.aten.folded(each) if isinstance(each, Tensor) else each for each in site.aten.wrap([*operands])
    )

    def move(steps: Tensor) -> Tensor:
        return steps.builder.op(op.name, steps, *operands)

    if isinstance(form, Levels) and form.scale.ndim:
        scale, shape = form.scale, site.result.shape
        if op.family in ("aten.permute", "aten.transpose") and len(op.inputs()) == 1:
            scale = scale.transpose(*operands) if op.family == "aten.permute" else scale.swapaxes(*operands)
            return form._replace(steps=move(site.levels(x).steps), scale=scale)
        if op.family == "aten.view" and (scale.size,) == scale.shape[-1:] == shape[-1:]:
            return form._replace(steps=move(site.levels(x).steps), scale=scale.reshape([1] * (len(shape) - 1) + [-1]))
    return _moved(site, x, move)
