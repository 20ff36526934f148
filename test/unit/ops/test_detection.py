"""torchvision's operators, against plain loops that stand in for its kernels."""

import itertools
import math

import pytest
import torch
from harness import assert_same
from torch import Tensor

import torchopt
from torchopt._runtime.interpreter.run import run_module

pytestmark = pytest.mark.filterwarnings("ignore")
IMAGES = torch.randn(2, 4, 5, 6, generator=torch.Generator().manual_seed(0))
REGIONS = torch.tensor([[1, 1.0, 0.5, 9.0, 7.0], [0, -6.0, -5.0, 3.0, 2.5], [0, 4.0, 4.0, 4.2, 4.1], [1, 9, 7, 30, 20]])


def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    def overlap(a, b):
        shared = (torch.minimum(a[2:], b[2:]) - torch.maximum(a[:2], b[:2])).clamp(min=0).prod()
        return float(shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared))

    kept = []
    for at in sorted(range(len(scores)), key=lambda at: -scores[at]):
        if not any(overlap(boxes[other], boxes[at]) > threshold for other in kept):
            kept.append(at)
    return torch.tensor(kept, dtype=torch.int64)


def between_pixels(image, row, column):
    """Bilinear, with zeros around the image."""
    distances = row - torch.arange(image.size(1)), column - torch.arange(image.size(2))
    rows, columns = ((1 - each.abs().float()).clamp(min=0) for each in distances)
    return rows @ image @ columns


def roi_align(x: Tensor, regions: Tensor, scale: float, height: int, width: int, ratio: int, aligned: bool) -> Tensor:
    def points(start, end, bins, at, size):
        step = (end - start if aligned else max(end - start, 1)) / bins
        count = ratio if ratio > 0 else math.ceil(step)
        found = [start + (at + (n + 0.5) / count) * step for n in range(count)]
        return [min(max(point, 0), size - 1) for point in found if -1 <= point <= size], max(count, 1)

    result = x.new_zeros(len(regions), x.size(1), height, width)
    for n, i, j in itertools.product(*map(range, (len(regions), height, width))):
        left, top, right, bottom = (regions[n, 1:] * scale - 0.5 * aligned).tolist()
        rows, tall = points(top, bottom, height, i, x.size(2))
        columns, wide = points(left, right, width, j, x.size(3))
        for point in itertools.product(rows, columns):
            result[n, :, i, j] += between_pixels(x[int(regions[n, 0])], *point) / (tall * wide)
    return result


def roi_pool(x: Tensor, regions: Tensor, scale: float, height: int, width: int) -> tuple[Tensor, Tensor]:
    def lines(start, end, bins, at, size):
        step = max(end - start + 1, 1) / bins
        return range(max(start + math.floor(at * step), 0), min(start + math.ceil((at + 1) * step), size))

    peaks = x.new_zeros(len(regions), x.size(1), height, width)
    places = torch.full(peaks.shape, -1, dtype=torch.int32)
    for n, i, j in itertools.product(*map(range, (len(regions), height, width))):
        left, top, right, bottom = (int(at + math.copysign(0.5, at)) for at in (regions[n, 1:] * scale).tolist())
        cells = itertools.product(lines(top, bottom, height, i, x.size(2)), lines(left, right, width, j, x.size(3)))
        if flat := [row * x.size(3) + column for row, column in cells]:
            peaks[n, :, i, j], best = x[int(regions[n, 0])].flatten(1)[:, flat].max(1)
            places[n, :, i, j] = torch.tensor(flat)[best]
    return peaks, places


def deform_conv2d(
    x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, down: int, across: int, top: int, left: int,
    tall: int, wide: int, groups: int, offset_groups: int, uses_mask: bool,
) -> Tensor:  # fmt: skip
    (height, width), kernel = offset.shape[2:], weight.shape[2:]
    patches = x.new_zeros(len(x), x.size(1), *kernel, height, width)
    for n, part, a, b, i, j in itertools.product(*map(range, (len(x), offset_groups, *kernel, height, width))):
        tap, (dy, dx) = (part * kernel[0] + a) * kernel[1] + b, offset[n, :, i, j].view(-1, *kernel, 2)[part, a, b]
        point = i * down - top + a * tall + dy, j * across - left + b * wide + dx
        value = between_pixels(x[n].chunk(offset_groups)[part], *point) * (mask[n, tap, i, j] if uses_mask else 1)
        patches[n].chunk(offset_groups)[part][:, a, b, i, j] = value
    parts = zip(patches.chunk(groups, 1), weight.chunk(groups))
    return torch.cat([torch.einsum("ncabij,ocab->noij", *pair) for pair in parts], 1) + bias.view(-1, 1, 1)


def pooled(x, regions, scale, height, width, *_):
    return x.new_empty(regions.size(0), x.size(1), height, width)


FAKES = {
    nms: lambda boxes, *_: boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64),
    roi_align: pooled,
    roi_pool: lambda *operands: (pooled(*operands), pooled(*operands).int()),
    deform_conv2d: lambda x, weight, offset, *_: x.new_empty(x.size(0), weight.size(0), *offset.shape[2:]),
}


@pytest.fixture(scope="module")
def ops():
    if not hasattr(torch.ops.torchvision, "nms"):
        for kernel, fake in FAKES.items():
            torch.library.custom_op(f"torchvision::{kernel.__name__}", kernel, mutates_args=()).register_fake(fake)
    return torch.ops.torchvision


def check(function, *args, examples=None, capture="export"):
    module = torchopt.compile(function, examples or args, "linalg-on-tensors", capture=capture)
    assert_same(run_module(module, list(args)), function(*args))


@pytest.mark.parametrize("capture", ["export", pytest.param("trace", marks=pytest.mark.thorough)])
def test_nms_with_equal_scores_and_an_overlap_at_the_threshold(ops, capture):
    boxes = torch.tensor([[0.0, 0, 10, 1], [0, 0, 3, 1], [0, 0, 5, 1], [20, 0, 21, 1], [20, 0, 21, 1], [7, 7, 7, 7]])
    scores = torch.tensor([0.9, 0.5, 0.7, 0.8, 0.8, 0.1])
    check(lambda *x: [ops.nms(*x, threshold) for threshold in (0.3, 0.5, 0.7)], boxes, scores, capture=capture)


def test_pooling_any_number_of_regions(ops):
    def pool(x, regions):
        aligned = [ops.roi_align(x, regions, 0.5, 2, 3, *settings) for settings in ((2, False), (-1, True), (0, False))]
        return [*aligned, *ops.roi_pool(x, regions, 0.5, 2, 3)]

    examples = IMAGES, torchopt.TensorPlaceholder.like(REGIONS, dynamic_axes=[0])
    check(pool, IMAGES, REGIONS, examples=examples)


def test_a_deformable_convolution_with_groups(ops):
    def convolve(*operands):
        return [ops.deform_conv2d(*operands, 2, 1, 1, 0, 1, 2, 2, 2, uses_mask) for uses_mask in (True, False)]

    torch.manual_seed(0)
    weight, offset, mask = torch.randn(6, 2, 3, 2), torch.randn(2, 24, 3, 4) * 2, torch.rand(2, 12, 3, 4)
    check(convolve, IMAGES, weight, offset, mask, torch.randn(6))
