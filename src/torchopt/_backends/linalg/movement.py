"""The array language as `tensor` ops that move elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.buffers import apart_from, storage_of
from torchopt._backends.arrays.emitter import Emitter
from torchopt._backends.arrays.interface import Padding
from torchopt._backends.linalg.attributes import mixed_array, segments
from torchopt._backends.linalg.scalars import INDEX, is_scalar
from torchopt._core.facts.shapes import replaced
from torchopt._core.facts.sizes import Dim, product
from torchopt._core.ir.graph import Value

if TYPE_CHECKING:
    from torchopt._backends.linalg.emitter import LinalgEmitter


def _is_filled(x: Array) -> bool:
    return x.value is None or getattr(storage_of(x.value).producer, "name", "") == "linalg.fill"


def emit_reshape(emit: LinalgEmitter, x: Array, shape: Sequence[Dim]) -> Array:
    """Collapses each run of dimensions that the new shape cuts differently, then expands it."""
    if is_scalar(x):
        return emit.fill(shape, x)
    if x.is_empty:
        return emit.empty(shape, x.dtype)
    if not shape:
        return _collapse(emit, emit.assume(x, [1] * x.rank), [])
    if not x.rank:
        return _expand(emit, x, [], [1] * len(shape))
    sources, targets = zip(*_matching_runs(emit, x.shape, shape))
    if len(sources) < x.rank:
        x = _collapse(emit, x, sources)
    x = emit.assume(x, [product(shape[dim] for dim in run) for run in targets])
    return _expand(emit, x, targets, shape) if len(targets) < len(shape) else x


def _matching_runs(emit: LinalgEmitter, old: Sequence[Dim], new: Sequence[Dim]) -> list[tuple[range, range]]:
    """Cuts both shapes wherever the sizes before the cut, or those after it, are known to have one product."""
    old, new = ([emit.facts.simplify(size) for size in shape] for shape in (old, new))
    runs, start, other = [], 0, 0
    for cut in range(1, len(old)):
        before, after = product(old[start:cut]), product(old[cut:])
        for other_cut in range(other + 1, len(new)):
            if before == product(new[other:other_cut]) or after == product(new[other_cut:]):
                runs.append((range(start, cut), range(other, other_cut)))
                start, other = cut, other_cut
                break
    return [*runs, (range(start, len(old)), range(other, len(new)))]


def _collapse(emit: LinalgEmitter, x: Array, runs: Sequence[range]) -> Array:
    shape = [product(x.shape[dim] for dim in run) for run in runs]
    return emit.op("tensor.collapse_shape", [x], shape, x.dtype, {"reassociation": list(map(list, runs))})


def _expand(emit: LinalgEmitter, x: Array, runs: Sequence[range], shape: Sequence[Dim]) -> Array:
    attributes = {"reassociation": list(map(list, runs)), "static_output_shape": mixed_array(shape)}
    return emit.op("tensor.expand_shape", [x, *emit.dynamic(shape)], shape, x.dtype, attributes)


def emit_permute(emit: LinalgEmitter, x: Array, order: Sequence[int], shape: Sequence[Dim]) -> Array:
    output = emit.empty(shape, x.dtype)
    return emit.named("linalg.transpose", [x], output, lambda value, _: value, permutation=mixed_array(order))


def copy(emit: LinalgEmitter, x: Array) -> Array:
    return emit.named("linalg.copy", [x], emit.empty(x.shape, x.dtype), lambda value, _: value)


def _window(
    emit: LinalgEmitter, tensors: list[Array], starts: Any, shape: Any, steps: Any
) -> tuple[list[Any], dict[str, Any]]:
    lists = {"offsets": starts, "sizes": shape, "strides": steps}
    groups: list[list[Value]] = [emit.dynamic(items) for items in lists.values()]
    attributes = {f"static_{name}": mixed_array(items) for name, items in lists.items()}
    operands = [*tensors, *(value for group in groups for value in group)]
    return operands, attributes | segments(*[1] * len(tensors), *map(len, groups))


def emit_narrow(emit: LinalgEmitter, x: Array, dim: int, start: Dim, length: Dim, step: Dim) -> Array:
    shape = replaced(x.shape, dim, length)
    if start == x.shape[dim]:  # the verifier rejects that, though it only means that the slice is empty
        return emit.empty(shape, x.dtype)
    starts, steps = replaced([0] * x.rank, dim, start), replaced([1] * x.rank, dim, step)
    operands, attributes = _window(emit, [x], starts, shape, steps)
    return emit.op("tensor.extract_slice", operands, shape, x.dtype, attributes)


def overwrite(emit: LinalgEmitter, x: Array, dim: int, start: Dim, source: Array) -> Array:
    return emit.overwrite_every(x, dim, start, 1, source)


def overwrite_every(emit: LinalgEmitter, x: Array, dim: int, start: Dim, step: Dim, source: Array) -> Array:
    if start == x.shape[dim]:
        return x
    if step != 1 and _is_filled(x):  # IREE would merge a padding that follows into the insertion, and lose the step
        return Emitter.overwrite_every(emit, x, dim, start, step, source)
    starts, steps = replaced([0] * x.rank, dim, start), replaced([1] * x.rank, dim, step)
    operands, attributes = _window(emit, [source, apart_from(source, x)], starts, source.shape, steps)
    return emit.op("tensor.insert_slice", operands, x.shape, x.dtype, attributes)


def emit_concat(emit: LinalgEmitter, parts: Sequence[Array], dim: int, shape: Sequence[Dim]) -> Array:
    inferred = shape if all(type(x.shape[dim]) is int for x in parts) else replaced(shape, dim, None)
    return emit.assume(emit.op("tensor.concat", parts, inferred, parts[0].dtype, {"dim": dim}), shape)


def emit_reverse(emit: LinalgEmitter, x: Array, dims: Sequence[int]) -> Array:
    lasts = {dim: emit.array(x.shape[dim] - 1, INDEX) for dim in dims}

    def element() -> Array:
        position = enumerate(emit.position(range(x.rank)))
        return emit.extract(x, [lasts[dim] - at if dim in lasts else at for dim, at in position])

    return emit.compute(x.shape, [], element)


def emit_pad(emit: LinalgEmitter, x: Array, padding: Padding, fill: Array, shape: Sequence[Dim]) -> Array:
    fill, (low, high) = emit.extract(fill, []), zip(*padding)
    before, after = emit.dynamic(low), emit.dynamic(high)
    attributes = {"static_low": mixed_array(low), "static_high": mixed_array(high)}
    attributes |= segments(1, len(before), len(after))
    block = emit.body([INDEX] * x.rank, "tensor.yield", lambda *_: fill)[0]
    return emit.op("tensor.pad", [x, *before, *after], shape, x.dtype, attributes, [block])
