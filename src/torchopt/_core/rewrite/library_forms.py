"""Respells what the library's ONNX frontend writes and PyTorch would reject, so that IR which it saved compiles.

Each form is one that no PyTorch program has, so a stale annotation on any other op is still an error.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from torchopt._core.facts import dtypes
from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.graph import Op, Value
from torchopt._core.ir.module import Module
from torchopt._core.rewrite.decompositions import Declined
from torchopt._core.rewrite.handles import Tensor
from torchopt._core.rewrite.rewriter import Rewriter

_MAKE_QUANTIZED = "torch.aten._make_per_tensor_quantized_tensor"


def respell_library_forms(module: Module) -> None:
    for op in module.walk():
        if op.name in _FORMS and all(map(_is_known_value, op.results + op.inputs())):
            rewriter = Rewriter(module, op)
            try:
                results = _FORMS[op.name](rewriter, op, *rewriter.wrap(op.operands))
            except (Declined, TypeConflict, Undecidable):
                rewriter._roll_back(0)  # the op is reported as it was written
                continue
            if results is not None:
                rewriter.replace(op, *(results if isinstance(results, tuple) else [results]))


def _is_known_value(value: Value) -> bool:
    return not isinstance(value.type, TensorType) or (value.type.complete and not value.type.mutable)


def _integer_product(aten: Rewriter, op: Op, a: Tensor, b: Tensor, *rest: Any) -> Tensor | None:
    """Bytes, less their zero points, are multiplied and summed in int32."""
    result = op.result.tensor_type
    is_rescaled = result.dtype is dtypes.QINT32 and {user.name for user in op.result.users} == {_MAKE_QUANTIZED}
    is_of_bytes = all(x.dtype.bits == 8 and x.dtype.kind in ("int", "quant") for x in (a, b))
    if not (is_of_bytes and (result.dtype is dtypes.INT32 or is_rescaled)):
        return None
    product = aten.op(op.name, *(_in_int32(x) if isinstance(x, Tensor) else x for x in (a, b, *rest)))
    op.result.type = result.with_dtype(dtypes.INT32)
    return product


def _in_int32(x: Tensor) -> Tensor:
    if x.dtype.kind != "quant":
        return x.to(dtypes.INT32)
    source = x.value.producer
    if source is None or not source.name.endswith(("quantize_per_tensor", "per_tensor_quantized_tensor")):
        raise Declined("")
    return x.int_repr().to(dtypes.INT32) - x.builder.wrap(source.operands[2])


def _average_pool(aten: Rewriter, op: Op, x: Tensor, kernel: Any, stride: Any, padding: Any, *rest: Any) -> Any:
    """ONNX's dilations follow the stride, and its padding at the ends follows that at the starts."""
    rank = int(op.name[-2])
    if len(op.inputs()) > 1 or 2 * rank not in (len(stride), len(padding)):
        return None
    stride, dilation = stride[:rank], stride[rank:] or [1] * rank
    before, after = padding[:rank], padding[rank:] or padding
    if set(dilation) == {1} and before == after:
        return aten.op(op.name, x, kernel, stride, before, *rest)
    _, counts_padding, *override = rest
    plane, counts = ([size for size in t.shape[-rank:] if size is not None] for t in (x, op.result.tensor_type))
    if len(plane + counts) < 2 * rank or not x.dtype.is_float:
        return None
    spans = [
        (count - 1) * step + gap * (width - 1) + 1 for count, step, gap, width in zip(counts, stride, dilation, kernel)
    ]

    def window_sums(values: Tensor, filler: int) -> Tensor:
        """What lies beyond the padding never counts."""
        values = values.constant_pad_nd([n for pair in reversed(list(zip(before, after))) for n in pair], filler)
        beyond = [span - size for span, size in zip(spans, values.sizes()[-rank:])]
        values = values.constant_pad_nd([n for extra in reversed(beyond) for n in (0, extra)], 0)
        ones = aten.constant(1, x.dtype, [1, 1, *kernel])
        images = values.reshape([math.prod(values.sizes()[:-rank]), 1, *spans])
        sums = aten.convolution(images, ones, None, stride, [0] * rank, dilation, False, [0] * rank, 1)
        return sums.reshape([*values.sizes()[:-rank], *counts])

    if override and override[0] is not None:
        return window_sums(x, 0) / override[0]
    return window_sums(x, 0) / window_sums(aten.ones(plane, dtype=x.dtype), int(counts_padding))


def _integer_quotient(aten: Rewriter, op: Op, a: Tensor, b: Tensor) -> Tensor | None:
    is_integral = a.dtype is b.dtype is op.result.tensor_type.dtype and a.dtype.kind == "int"
    return a.div(b, rounding_mode="trunc") if is_integral else None


def _integer_power(aten: Rewriter, op: Op, base: Tensor, exponent: Tensor) -> Tensor | None:
    is_widened = base.dtype.kind == "int" and op.result.tensor_type.dtype is dtypes.FLOAT64
    return base.to(dtypes.FLOAT64) ** exponent.to(dtypes.FLOAT64) if is_widened else None


def _narrow_positions(aten: Rewriter, op: Op, *operands: Any) -> tuple[Tensor, Tensor] | None:
    values, positions = (result.tensor_type for result in op.results)
    if positions.dtype is not dtypes.INT32:
        return None
    found = aten.op(op.name, *operands, types=[values, positions.with_dtype(dtypes.INT64)])
    return found[0], found[1].to(dtypes.INT32)


def _cast_to_storage(aten: Rewriter, op: Op, x: Tensor, code: Any, *_: Any) -> Tensor | None:
    """It names the quantized dtype, and means the integers that hold it."""
    dtype = op.result.tensor_type.dtype
    return x.to(dtype) if code == dtypes.QUINT8.code and dtype is dtypes.UINT8 else None


_FORMS: dict[str, Callable[..., Any]] = {
    **{f"torch.aten.{name}": _integer_product for name in ("mm", "bmm", "matmul", "convolution")},
    **{f"torch.aten.avg_pool{rank}d": _average_pool for rank in (1, 2, 3)},
    "torch.aten.div.Tensor": _integer_quotient,
    "torch.aten.pow.Tensor_Tensor": _integer_power,
    "torch.aten.max.dim": _narrow_positions,
    "torch.aten.to.dtype": _cast_to_storage,
}
