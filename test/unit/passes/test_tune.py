"""Tuning gives eager's results on IREE: for odd shapes, dynamic sizes, other CPUs' tiles and non-finite values."""

import math
import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import torchopt

FREE = torch.export.Dim.DYNAMIC


class Side(nn.Module):
    """Independent layers in one module, since a compilation costs more than a layer."""

    def __init__(self, layers):
        super().__init__()
        self.layers = layers
        self.modules_among_them = nn.ModuleList(layer for layer in layers if isinstance(layer, nn.Module))

    def forward(self, inputs):
        return [layer(*given) for layer, given in zip(self.layers, inputs)]


def tuned(module, vector_bits=256, optimize=False):
    """Wider vectors than this CPU has run too, only slower."""
    options = f"vector-bits={vector_bits} registers={16 if vector_bits == 256 else 32} optimize={optimize}"
    steps = f"torch-tune-for-iree-cpu-pipeline{{{options}}}"
    torchopt.run_pipeline_with_repro_report(module, f"builtin.module({steps})")
    text = str(module)
    torchopt.run_pipeline_with_repro_report(
        module, "builtin.module(torch-backend-to-linalg-on-tensors-backend-pipeline)"
    )
    return text, torchopt.load(module, engine="iree")


@torch.no_grad()
def check(cases, dynamic=None, spoil=True, **options):
    """`cases` has layers with the shapes of their inputs. `dynamic` gives the free axes of a shape."""
    torch.manual_seed(0)
    model = Side([layer for layer, _ in cases]).eval()
    inputs = [[torch.randn(shape) for shape in shapes] for _, shapes in cases]
    free = dynamic and [[[dict.fromkeys(dynamic(x.shape), FREE) for x in given] for given in inputs]]
    text, program = tuned(torchopt.compile(model, (inputs,), dynamic_shapes=free), **options)
    runs = [inputs]
    if dynamic:
        grown = lambda x: [size + 5 * (dim in dynamic(x.shape)) for dim, size in enumerate(x.shape)]  # noqa: E731
        runs.append([[torch.randn(grown(x)) for x in given] for given in inputs])
    if spoil:
        runs.append([[given[0].clone(), *given[1:]] for given in inputs])
        for x, *_ in runs[-1]:
            x.view(-1)[[0, x.numel() // 2, -1]] = torch.tensor([math.inf, math.nan, -math.inf])
    for given in runs:
        for (layer, shapes), got, wanted in zip(cases, program(given), model(given), strict=True):
            message = lambda said: f"{layer} on {shapes}: {said}"  # noqa: B023, E731
            torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4, equal_nan=True, msg=message)
    return text


def convolution(r, transposed=False):
    rank, groups = r.choice([1, 2, 2, 3]), r.choice([1, 1, 1, 2, 10])
    channels, filters = (groups * r.choice([1, 3] if groups > 2 else [1, 3, 8, 20, 70]) for _ in range(2))
    kernel, stride = ([r.choice(options) for _ in range(rank)] for options in ([1, 2, 3, 3], [1, 1, 2, 3]))
    dilation = [r.choice([1, 1, 2]) if step == 1 or not transposed else 1 for step in stride]
    settings = {"padding": [r.randrange(size) for size in kernel], "dilation": dilation, "groups": groups}
    if transposed:
        settings["output_padding"] = [r.randrange(step) for step in stride]
    kind = getattr(nn, f"Conv{'Transpose' * transposed}{rank}d")
    layer = kind(channels, filters, kernel, stride, bias=r.random() < 0.7, **settings)
    return layer, [(r.choice([1, 2]), channels, *(r.randrange(6, 14) for _ in range(rank)))]


def drawn(kind, seed, count, **options):
    return [kind(random.Random(f"{seed} {at}"), **options) for at in range(count)]


@pytest.fixture
def seeds(thorough):
    return range(8 if thorough else 1)


@pytest.mark.parametrize("vector_bits", [256, pytest.param(512, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("transposed", [False, True])
def test_convolutions(transposed, vector_bits, seeds):
    with torch.backends.mkldnn.flags(enabled=False):
        for seed in seeds:
            cases = drawn(convolution, seed, 4 if transposed else 9, transposed=transposed)
            assert "aten.convolution" not in check(cases, vector_bits=vector_bits)


def test_convolutions_of_dynamic_sizes(seeds):
    for seed in seeds:
        cases = drawn(convolution, 100 + seed, 3) + drawn(convolution, 200 + seed, 1, transposed=True)
        assert "aten.convolution" not in check(cases, lambda shape: range(2, len(shape)), spoil=False)


def test_convolutions_whose_weights_are_arguments():
    cases = [
        (lambda x, w: torch.conv2d(x, w, None, 1, 1), [(1, 130, 3, 5), (150, 130, 3, 3)]),
        (lambda x, w: torch.conv1d(x, w, None, 2), [(2, 5, 6), (11, 5, 2)]),
    ]
    assert "aten.convolution" not in check(cases)


def test_reductions_across_long_rows():
    cases = [
        (nn.Softmax(1), [(2, 21, 33, 32)]),
        (lambda x: x.amax(0) + x.sum(-2), [(75, 1030)]),
    ]
    assert "aten.amax" not in check(cases)


def test_winograd_is_for_optimize_alone():
    cases = [(nn.Conv2d(72, 80, 3, padding=1), [(1, 72, 13, 18)])]
    assert "[36,20,72]" in check(cases, optimize=True, spoil=False)
    assert "[36," not in check(cases)


@pytest.mark.parametrize("dynamic", [None, lambda shape: [0] if len(shape) == 3 and shape[0] == 7 else []])
def test_products(dynamic):
    cases = [
        (nn.Sequential(nn.Linear(33, 24), nn.GELU(), nn.Linear(24, 101), nn.SiLU(), nn.Linear(101, 1)), [(7, 5, 33)]),
        (nn.Linear(130, 48), [(130,)]),
        (lambda a, b: a @ b.mT + 1, [(2, 1, 3, 40), (5, 37, 40)]),
        (lambda a, b: (a.transpose(1, 2) @ b).relu(), [(7, 19, 23), (7, 19, 50)]),
    ]
    assert "aten.matmul" not in check(cases, dynamic)


def test_attention(seeds):
    def attention(r):
        queries, keys, depth = r.choice([1, 2, 9, 70]), r.choice([1, 33, 70]), r.choice([8, 20])
        shared, each, kind = r.choice([1, 2]), r.choice([1, 3]), r.choice(["plain", "causal", "added", "shown"])

        def attend(q, k, v, mask):
            mask = {"added": mask, "shown": mask > 0.5}.get(kind)
            return F.scaled_dot_product_attention(q, k, v, mask, is_causal=kind == "causal", enable_gqa=True)

        mask = r.choice([(queries, keys), (2, 1, 1, keys), (2, shared * each, queries, keys)])
        return attend, [(2, shared * each, queries, depth), (2, shared, keys, depth), (2, shared, keys, 12), mask]

    for seed in seeds:
        assert "attention" not in check(drawn(attention, seed, 6), spoil=False, vector_bits=256 << seed % 2)


def test_attention_in_blocks_and_of_dynamic_sizes():
    def causal(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    assert check([(F.scaled_dot_product_attention, [(1, 2, 600, 8)] * 3)], spoil=False).count("torchopt.contract") > 2
    assert check([(causal, [(2, 3, 21, 8)] * 3)], lambda _: [0, 2], spoil=False).count("torchopt.contract") == 2


def test_a_network_keeps_its_channels_last():
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second, self.norm = nn.Conv2d(3, 8, 3), nn.Conv2d(16, 8, 3), nn.GroupNorm(2, 8)

        def forward(self, x):
            x = self.norm(F.max_pool2d(self.first(x), 3, 2, 1))
            x = x * x.mean((2, 3), keepdim=True).sigmoid()
            x = torch.cat([F.interpolate(F.avg_pool2d(x, 2), scale_factor=2), x.softmax(1)], 1)
            return self.second(F.pad(x, (1, 1, 1, 1), "reflect"))

    text = check([(Network(), [(2, 3, 14, 18)])], spoil=False)
    moved = [line for line in text.splitlines() if "aten.permute" in line or "aten.transpose" in line]
    assert len([line for line in moved if ",1,1," not in line]) == 2  # the input and the result


def test_sorts_keep_ties_and_nan_in_order():
    def ranked(x):
        x = torch.where(x.abs() < 0.3, x * 0, x.round())
        return [*x.sort(stable=True, descending=True), *x.sort(dim=0, stable=True), x.topk(3).values, x.kthvalue(2)[0]]

    assert check([(ranked, [(5, 40)])]).count("aten.sort") == 2
