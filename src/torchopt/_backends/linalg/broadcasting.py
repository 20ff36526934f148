"""PyTorch's broadcasting, in which a dynamic size may turn out to be 1."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torchopt._backends.linalg.emitter import Array, Emitter, Size
from torchopt._backends.linalg.numbers import Num, equal, same, select
from torchopt._facts.dtypes import DType


def common_sizes(emit: Emitter, arrays: Sequence[Array]) -> list[Size]:
    """The sizes that the arrays broadcast to, if they do broadcast."""
    found = []
    for axis in range(-max((array.rank for array in arrays), default=0), 0):
        sizes = [emit.size(array, axis) for array in arrays if array.rank >= -axis and array.shape[axis] != 1]
        common = next((size for size in sizes if type(size) is int), sizes[0] if sizes else 1)
        if type(common) is Num and not emit.shared.strict_sizes:
            for size in sizes[1:]:
                if not same(size, sizes[0]):
                    common = select(common.eq(1), size, common)
        found.append(common)
    return found


def broadcast_compute(
    emit: Emitter, arrays: Sequence[Array], sizes: Sequence[Size], dtype: DType, body: Callable[..., Any]
) -> Array:
    """A tensor of these sizes, for which `body` gets the element of each array that broadcasts there."""
    accesses = [_access(emit, array, sizes) for array in arrays]
    affine = [all(type(axis) is not Num for axis in access) for access in accesses]

    def index(loop: int, axis: Any) -> Any:
        return 0 if axis == "0" else select(type(axis) is Num and axis, 0, emit.index(loop))

    def element(array: Array, access: list[Any]) -> Num:
        return emit.extract(array, [index(*pair) for pair in enumerate(access, len(sizes) - array.rank)])

    def gathered(*elements: Num) -> Any:
        given = iter(elements)
        return body(*(next(given) if direct else element(x, way) for direct, x, way in zip(affine, arrays, accesses)))

    inputs = [(array, access) for array, access, direct in zip(arrays, accesses, affine) if direct]
    return emit.compute(sizes, dtype, inputs, gathered)


def _access(emit: Emitter, array: Array, sizes: Sequence[Size]) -> list[Any]:
    """For each axis its loop, "0" if it repeats, or a run-time bool that says whether it repeats."""
    access: list[Any] = []
    for axis, loop in enumerate(range(len(sizes) - array.rank, len(sizes))):
        size = emit.size(array, axis)
        if same(size, sizes[loop]):
            access.append(loop)
        elif size == 1:
            access.append("0")
        elif type(size) is int or emit.shared.strict_sizes:
            emit.require_equal(size, sizes[loop], "the sizes do not broadcast")
            access.append(loop)
        else:
            access.append(size.eq(1))
            emit.require(access[-1] | equal(size, sizes[loop]), "the sizes do not broadcast")
    return access
