"""Reads what goes into attention's softmax: a product, and then scales and masks in any order."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from torchopt.api import (
    STATIC_CAST,
    Builder,
    Declined,
    DType,
    Form,
    Tensor,
    Trait,
    before_widening,
    dtypes,
    either,
    has_trait,
    only_moves,
    stored_part,
)
from torchopt.api.shapes import expand, reshape, same_size, select

_ABSORBS = -1e30  # adding a score to such a number does not change it
_HIDES = -1e9  # no real score comes near it
_MOST_STEPS = 12
_LARGEST_MASK = 1 << 24


class Scores(NamedTuple):
    """`query @ key * scale`, under a mask."""

    query: Tensor
    key: Tensor  # transposed
    product_batch: list[Any]
    scale: float
    batch: list[Any]  # the leading sizes, as the mask sees them
    mask: Tensor | None = None  # True for a key that is shown, or floats to add
    is_last: bool = False  # the mask is exact only if nothing more is done to the scores

    def scaled(self, factor: float) -> Scores:
        if not 0 < factor < math.inf or self.is_last:
            raise Declined("its scores are scaled by a number that is not positive, or after a small mask")
        if self.mask is not None and self.mask.dtype.is_float:
            return self._replace(scale=self.scale * factor, mask=self.mask * factor)
        return self._replace(scale=self.scale * factor)

    def plus(self, term: Tensor, like: Tensor) -> Scores:
        before = self._as(like)
        term = term.to(like.dtype)
        if before.mask is None:
            return before._replace(mask=term)
        if before.mask.dtype.is_float:
            return before._replace(mask=before.mask + term)
        return before._replace(mask=select(before.mask, term, -math.inf))

    def filled(self, shown: Tensor, fill: float, like: Tensor) -> Scores:
        before = self._as(like)
        if fill == -math.inf and (before.mask is None or not before.mask.dtype.is_float):
            return before._replace(mask=shown if before.mask is None else before.mask & shown)
        if not fill <= (-65504 if like.dtype is dtypes.FLOAT16 else _HIDES):
            raise Declined(f"it fills scores with {fill}, which does not hide them")
        if before.mask is not None and fill > _ABSORBS:
            raise Declined(f"it fills scores with {fill} after another mask")
        wide = dtypes.promote_types(like.dtype, dtypes.FLOAT32)
        rest = like.builder.constant(0.0, wide)
        if before.mask is not None:
            rest = before.mask.to(wide) if before.mask.dtype.is_float else select(before.mask, rest, -math.inf)
        return before._replace(mask=select(shown, rest, min(fill, _ABSORBS)), is_last=fill > _ABSORBS)

    def _as(self, like: Tensor) -> Scores:
        """With the leading sizes of these scores."""
        if self.is_last:
            raise Declined("another mask follows one that fills scores with a small number")
        sizes, mask = like.sizes(), self.mask
        if mask is not None and not has_sizes(like, [*self.batch, *sizes[-2:]]):
            mask = reshape(expand(mask, [*self.batch, *sizes[-2:]]), sizes)
        return self._replace(batch=sizes[:-2], mask=mask)

    def mask_for(self, dtype: DType) -> tuple[Tensor | None, bool]:
        """The operands `attn_mask` and `is_causal`."""
        if self.mask is None or self._is_causal():
            return None, self.mask is not None
        mask = self.mask if self.mask.rank >= 2 else reshape(self.mask, [1] * (2 - self.mask.rank) + self.mask.sizes())
        if mask.dtype not in (dtypes.BOOL, dtype):
            mask = mask.to(dtypes.promote_types(dtype, dtypes.FLOAT32))
        return mask, False

    def _is_causal(self) -> bool:
        assert self.mask is not None
        queries, keys = self.query.size(-2), self.key.size(-1)
        if found := _CAUSAL.match(self.mask):
            return same_size(found.queries, queries) and same_size(found.keys, keys)
        if self.mask.shape[-2:] != (queries, keys) or (array := _constant(self.mask)) is None:
            return False
        shown = np.tri(queries, keys, dtype=bool)
        return bool((array == shown if array.dtype == bool else np.where(shown, array == 0, array <= _ABSORBS)).all())

    def shown_unless_each_row_is(self) -> Tensor | None:
        """True for each key that is not hidden outright. None if no row can be empty."""
        if self.mask is None or (self.mask.dtype.is_float and _is_finite(self.mask)):
            return None
        shown = self.mask.ne(-math.inf) if self.mask.dtype.is_float else self.mask
        shown = shown if shown.rank else shown.unsqueeze(0)
        return None if (array := _constant(shown)) is not None and array.any(-1).all() else shown


def _lower_triangle(aten: Builder, queries: Any, keys: Any, *rest: Any) -> Tensor:
    return aten.arange(0, queries, 1, *rest).unsqueeze(1) >= aten.arange(0, keys, 1, *rest)


def _times_a_number(aten: Builder, x: Tensor, factor: float) -> Tensor:
    return x * factor


def _product(aten: Builder, query: Tensor, key: Tensor, rows: Tensor) -> Tensor:
    return either(query @ key, query.bmm(key), query.mm(key), query.linear(rows, None))


_CAUSAL = Form(_lower_triangle, shared=True)
_SCALED = Form(_times_a_number)
_PRODUCT = Form(_product)


def _constant(tensor: Tensor) -> np.ndarray | None:
    array = tensor.builder.evaluate(tensor) if (tensor.type.numel or 0) <= _LARGEST_MASK else None
    return None if array is None else stored_part(array)


def _is_finite(tensor: Tensor) -> bool:
    op = tensor.value.producer
    if op is not None and (op.family == "aten.where" or op.name == STATIC_CAST or only_moves(op.name)):
        floats = [x for x in tensor.builder.wrap(op.inputs()) if isinstance(x, Tensor) and x.dtype.is_float]
        return op.family != "aten.constant_pad_nd" and all(map(_is_finite, floats))
    return (array := _constant(tensor)) is not None and bool(np.isfinite(array).all())


def has_sizes(tensor: Tensor, sizes: list[Any], exactly: bool = True) -> bool:
    """Unless `exactly`, these need only be its last sizes."""
    fits = tensor.rank == len(sizes) if exactly else tensor.rank >= len(sizes)
    return fits and all(same_size(tensor.size(dim), size) for dim, size in enumerate(sizes, -len(sizes)))


def read_scores(scores: Tensor, steps: int = _MOST_STEPS) -> Scores:
    aten, op = scores.builder, scores.value.producer
    if op is None or not steps or scores.rank < 2:
        raise Declined("its scores are no product of queries and keys")
    if sum(user.family != "aten.size" for user in scores.value.users) > 1:
        raise Declined("its scores are also used elsewhere")
    if found := _PRODUCT.match(scores):
        keys = found.key if found.rows is None else found.rows.transpose(0, -1)
        if min(found.query.rank, keys.rank) < 2:
            raise Declined("its queries or keys are a vector")
        (query, first), (key, second) = _unscaled(found.query), _unscaled(keys)
        return Scores(query, key, scores.sizes()[:-2], first * second, scores.sizes()[:-2])
    if (found := _SCALED.match(scores)) and has_sizes(found.x, scores.sizes()):
        return read_scores(found.x, steps - 1).scaled(found.factor)
    first, *others = aten.wrap(op.operands) or [None]
    if op.name in (STATIC_CAST, "torch.aten.to.dtype") or has_trait(op.name, Trait.RESHAPE):
        before = read_scores(first, steps - 1)
        if not has_sizes(first, scores.sizes()[-2:], exactly=False) or scores.dtype.bits < _bits(before.query):
            raise Declined("a view mixes its queries and keys, or a cast rounds its scores")
        return before
    if op.name == "torch.aten.add.Tensor" and op.alpha == 1:
        return _either_way(scores, first, others[0], steps, lambda before, term, _: before.plus(term, scores))
    if op.name == "torch.aten.where.self":

        def filled(before: Scores, fill: Tensor, is_first: bool) -> Scores:
            if (array := _constant(fill)) is None or array.size != 1:
                raise Declined("it does not fill scores with one constant")
            return before.filled(first if is_first else ~first, array.item(), scores)

        return _either_way(scores, *others, steps, filled)  # type: ignore[call-arg]
    raise Declined(f"its scores come from `{op.family}`, which is neither a scale nor a mask")


def _bits(tensor: Tensor) -> int:
    return before_widening(tensor.value).tensor_type.dtype.bits


def _either_way(result: Tensor, a: Tensor, b: Tensor, steps: int, apply: Any) -> Scores:
    """One of the operands has the scores."""
    reasons = []
    for scores, other in ((a, b), (b, a)):
        if has_sizes(scores, result.sizes()):
            try:
                return apply(read_scores(scores, steps - 1), other, scores is a)
            except Declined as error:
                reasons.append(error)
    raise reasons[0] if reasons else Declined("its mask is larger than its scores")


def _unscaled(x: Tensor) -> tuple[Tensor, float]:
    found = _SCALED.match(x)
    return (found.x, found.factor) if found and found.x.type is x.type and 0 < found.factor < math.inf else (x, 1.0)
