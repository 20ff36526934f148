"""Ops that make a tensor from scalars."""

from __future__ import annotations

import math
from typing import Any

from torchopt._backends.builtin import builtin_tensor
from torchopt._backends.linalg.emitter import Array, Emitter
from torchopt._backends.linalg.movement import size_list
from torchopt._backends.linalg.numbers import Num, as_index, maximum, widened
from torchopt._backends.linalg.registry import lowering
from torchopt._facts import dtypes
from torchopt._ir.graph import Attr, Op
from torchopt._rewrite.decompositions import Declined

_SEED = "global_seed"
_GOLDEN = 0x9E3779B97F4A7C15


@lowering("full")
def full(emit: Emitter, shape: Any, value: Any, *_options: Any) -> Array:
    return emit.full(size_list(shape), value, emit.result.dtype)


@lowering("empty.memory_format")
def empty(emit: Emitter, shape: Any, *_options: Any) -> Array:
    return emit.full(size_list(shape), 0, emit.result.dtype)


@lowering("prim.NumToTensor.Scalar", "tensor.int", "tensor.float", "tensor.bool")
def from_scalar(emit: Emitter, value: Any, *_options: Any) -> Array:
    return emit.full([], value, emit.result.dtype)


@lowering("prim.Uninitialized")
def uninitialized(emit: Emitter) -> Any:
    """Stands for a value that is never read."""
    kind = emit.op.result.type.kind
    if kind not in ("tensor", "int", "float", "bool"):
        raise Declined(f"a value of type {emit.op.result.type} has no counterpart at run time")
    return emit.full([size or 0 for size in emit.result.shape], 0, emit.result.dtype) if kind == "tensor" else 0


@lowering("arange.start_step")
def arange(emit: Emitter, start: Any, end: Any, step: Any, *_options: Any) -> Array:
    dtype, length = emit.result.dtype, emit.result.shape[0]
    whole = all(x.dtype.is_integral if type(x) is Num else type(x) is not float for x in (start, end, step))
    if length is None and whole:
        first, last, stride = map(as_index, (start, end, step))
        length = last if first == 0 and stride == 1 else -((first - last) // stride)
        emit.require(length >= 0, "the bounds contradict the sign of the step")
    elif length is None:
        span = (emit.number(end, dtypes.FLOAT64) - start) / step
        length = maximum(as_index(span.op("math.ceil")), 0)
    # f64 is PyTorch's choice too; whole bounds need none.
    exact = dtypes.INT64 if whole or dtype.is_integral else dtypes.FLOAT64
    return emit.generate([length], dtype, lambda at: at[0].to(exact) * step + start)


@lowering("uniform")
def uniform(emit: Emitter, x: Array, low: Any, high: Any, generator: Any) -> Array:
    """Hashes each element's position with a seed that every call advances (SplitMix64)."""
    if generator is not None:
        raise Declined("a torch.Generator has no counterpart at run time")
    seed, sizes, dtype = _next_seed(emit), emit.sizes(x), widened(x.dtype)
    # As many random bits as the dtype holds exactly, so that rounding never reaches `high`.
    bits = {dtypes.FLOAT64: 53, dtypes.FLOAT32: 24, dtypes.FLOAT16: 11}.get(x.dtype, 8)

    def element(position: list[Num]) -> Num:
        flat = sum(at * math.prod(sizes[axis + 1 :]) for axis, at in enumerate(position))
        unit = (_mix(seed + emit.number(flat, dtypes.UINT64) * _GOLDEN) >> 64 - bits).to(dtype) * 2.0**-bits
        return unit * (emit.number(high, dtype) - low) + low

    return emit.generate(sizes, x.dtype, element)


def _mix(state: Num) -> Num:
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9
    state = (state ^ state >> 27) * 0x94D049BB133111EB
    return state ^ state >> 31


def _next_seed(emit: Emitter) -> Num:
    """Reads and advances the module's seed, which is the global that the library's lowerings use too."""
    top, type_ = emit.shared.root.regions[0], builtin_tensor((), dtypes.INT64)
    if not any(op.attributes.get("sym_name") == _SEED for op in top):
        attributes = {
            "sym_name": _SEED, "sym_visibility": "private", "type": Attr(type_.text), "is_mutable": Attr("unit"),
            "value": Attr(f"dense<0> : {type_}"),
        }  # fmt: skip
        top.insert(Op("ml_program.global", [], (), emit.shared.root.loc, attributes), top.first)
    symbol = {"global": Attr("@" + _SEED)}
    stored = emit.array("ml_program.global_load", [], [], dtypes.UINT64, symbol)
    following = emit.extract(stored, []) + _GOLDEN
    emit.builder.create("ml_program.global_store", [emit.insert(following, stored, []).value], (), dict(symbol))
    return _mix(following)
