"""The ops that tuning builds, as structured ops that keep their tiles in an attribute."""

from __future__ import annotations

from typing import Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.interface import Window
from torchopt._backends.arrays.registry import Lowerings, Site, known
from torchopt._backends.linalg.emitter import LinalgEmitter
from torchopt._backends.linalg.windows import multiply_add, window_attributes
from torchopt._core.ir.import_attributes import TILES

lowers = Lowerings()


@lowers("torch.torchopt.contract")
def _contract(site: Site, a: Array, b: Array, equation: str, _dtype: Any, tiles: Any, chunks: Any) -> Array:
    emit = site.emit
    assert isinstance(emit, LinalgEmitter)
    if equation == "mk,kp->mp" and not tiles:  # IREE would take the axes of a generic op apart
        emit.expect("eq", a.shape[1], b.shape[0], "the inner sizes differ")
        return _tiled(emit.matmul(a, b, site.dtype), tiles, chunks)
    inputs, _, output = equation.partition("->")
    left, right = inputs.split(",")
    loops = list(dict.fromkeys(output + left + right))
    sizes = dict(zip(left, a.shape))
    for label, size in zip(right, b.shape):
        emit.expect("eq", sizes.setdefault(label, size), size, "the sizes of a product's operands differ")
        sizes[label] = size if type(size) is int else sizes[label]
    total = emit.full([sizes[label] for label in output], 0, site.dtype)
    operands = [
        (emit.assume(x, [sizes[label] for label in labels]), [loops.index(label) for label in labels])
        for x, labels in ((a, left), (b, right), (total, output))
    ]
    (result,) = emit.generic(operands[:2], operands[2:], multiply_add, range(len(output), len(loops)))
    return _tiled(result, tiles, chunks)


@lowers("torch.torchopt.slide")
def _slide(site: Site, x: Array, weight: Array, stride: Any, dilation: Any, tiles: Any, chunks: Any) -> Array:
    emit = site.emit
    assert isinstance(emit, LinalgEmitter)
    window = Window(known(list(weight.shape[:2]), "the kernel"), stride, dilation, [(0, 0)] * 2)
    emit.expect("eq", x.shape[3], weight.shape[2], "the channels of the input and the weight differ")
    plane = window.output_shape(x.shape[:3])
    for size in plane:
        emit.expect("gt", size, 0, "the kernel is larger than the padded input")
    total = emit.full([x.shape[0], *plane, weight.shape[-1]], 0, site.dtype)
    name = "linalg.conv_2d_nhwc_hwcf" if weight.rank == 4 else "linalg.depthwise_conv_2d_nhwc_hwc"
    return _tiled(emit.named(name, [x, weight], total, multiply_add, **window_attributes(window)), tiles, chunks)


def _tiled(result: Array, tiles: list[int], chunks: list[int]) -> Array:
    assert result.value is not None and result.value.producer is not None
    result.value.producer.attributes[TILES] = [known(tiles, "the tiles"), known(chunks, "the chunks")]
    return result
