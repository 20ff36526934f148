"""What each target provides to the array language."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from torchopt._backends.arrays.array import Array
from torchopt._core.facts.dtypes import INT64, DType
from torchopt._core.facts.shapes import window_count
from torchopt._core.facts.sizes import Dim
from torchopt._core.rewrite.decompositions import Declined

Padding = Sequence[tuple[Any, Any]]  # before and after, for each dimension


class Window(NamedTuple):
    """How a kernel moves over the last dimensions of its input."""

    kernel: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int]
    padding: Padding

    def output_shape(self, shape: Sequence[Dim]) -> list[Dim]:
        spatial = shape[len(shape) - len(self.kernel) :]
        return [window_count(n, k, s, d, *pads, False) for n, k, s, d, pads in zip(spatial, *self)]


def _lacks(method: str) -> Declined:
    return Declined(f"its emitter has no `{method}`")


class TargetOps:
    """No operand is empty, and a `shape` is that of the result."""

    title: str
    keeps_unsigned: bool
    has_empty_tensors: bool
    has_dynamic_kernels: bool
    has_dynamic_windows = False
    has_dynamic_padding = False
    has_assertions = False
    takes_resources = True
    size_dtype = INT64
    terminator: str
    while_op: str
    if_op: str

    def emit_constant(self, attribute: Any, shape: Sequence[int], dtype: DType) -> Array:
        raise _lacks("emit_constant")

    def emit_assertion(self, holds: Array, message: str) -> None:
        """Only for a target that `has_assertions`. The op that checks is the last one built."""
        raise _lacks("emit_assertion")

    def emit_retype(self, x: Array, shape: Sequence[Dim | None]) -> Array:
        raise _lacks("emit_retype")

    def emit_size(self, x: Array, dim: Any) -> Array:
        """The size as an i64 of rank 0."""
        raise _lacks("emit_size")

    def emit_convert(self, x: Array, dtype: DType) -> Array:
        raise _lacks("emit_convert")

    def bitcast(self, x: Array, dtype: DType) -> Array:
        """The same bits, as a dtype of the same width."""
        raise _lacks("bitcast")

    def emit_unary(self, kind: str, x: Array) -> Array:
        """`kind` is `not`, or the name of the aten op."""
        raise _lacks("emit_unary")

    def emit_binary(self, kind: str, a: Array, b: Array, shape: Sequence[Dim]) -> Array:
        """`kind` is one of add, sub, mul, div, rem, pow, atan2, min, max, and, or, xor, shl and shr."""
        raise _lacks("emit_binary")

    def emit_compare(self, kind: str, a: Array, b: Array, shape: Sequence[Dim]) -> Array:
        raise _lacks("emit_compare")

    def emit_select(self, condition: Array, a: Array, b: Array, shape: Sequence[Dim]) -> Array:
        raise _lacks("emit_select")

    def emit_reshape(self, x: Array, shape: Sequence[Dim]) -> Array:
        raise _lacks("emit_reshape")

    def emit_permute(self, x: Array, order: Sequence[int], shape: Sequence[Dim]) -> Array:
        raise _lacks("emit_permute")

    def emit_broadcast(self, x: Array, shape: Sequence[Dim]) -> Array:
        raise _lacks("emit_broadcast")

    def emit_narrow(self, x: Array, dim: int, start: Dim, length: Dim, step: Dim) -> Array:
        raise _lacks("emit_narrow")

    def emit_concat(self, parts: Sequence[Array], dim: int, shape: Sequence[Dim]) -> Array:
        raise _lacks("emit_concat")

    def emit_reverse(self, x: Array, dims: Sequence[int]) -> Array:
        raise _lacks("emit_reverse")

    def emit_pad(self, x: Array, padding: Padding, fill: Array, shape: Sequence[Dim]) -> Array:
        raise _lacks("emit_pad")

    def emit_iota(self, length: Dim, dtype: DType) -> Array:
        raise _lacks("emit_iota")

    def emit_reduce(self, kind: str, x: Array, dims: Sequence[int]) -> Array:
        """The reduced dimensions may stay, with size 1."""
        raise _lacks("emit_reduce")

    def position_of(self, kind: str, x: Array, dim: int) -> Array:
        """The i64 index of the first NaN, or else of the first `max` or `min`. It drops `dim`."""
        raise _lacks("position_of")

    def take(self, x: Array, dim: int, index: Array) -> Array:
        """Whole slices of `x`: the dimensions of `index` take the place of `dim`."""
        raise _lacks("take")

    def gather(self, x: Array, dim: int, index: Array) -> Array:
        """As `torch.gather`."""
        raise _lacks("gather")

    def scatter(self, kind: str | None, x: Array, dim: int, index: Array, updates: Array) -> Array:
        """As `torch.scatter`, combining by `kind` if given. `updates` has the shape of `index`."""
        raise _lacks("scatter")

    def matmul(self, a: Array, b: Array, dtype: DType | None = None) -> Array:
        """`b` has the batch dimensions of `a`, or none. `dtype` is a wider one to add up integers in."""
        raise _lacks("matmul")

    def convolve(self, x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Array:
        raise _lacks("convolve")

    def convolve_transposed(self, x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Array:
        """The window's padding is what is cut from the full result; a negative amount extends it."""
        raise _lacks("convolve_transposed")

    def pool(self, kind: str, x: Array, window: Window) -> Array:
        """The `max` or `mean` of each window, to which padding adds nothing."""
        raise _lacks("pool")
