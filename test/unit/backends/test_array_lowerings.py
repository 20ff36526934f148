"""Our lowerings to TOSA and StableHLO against eager PyTorch."""

import itertools
import math

import aten_samples
import pytest
import torch
from batches import batch_module, call, check_calls
from harness import Refused, assert_same, backend, execute, run_passes
from operands import BYTES, FLAGS, LARGE, SPECIAL, indices, make

from torchopt._backends.emitting.target import lowers
from torchopt._core.ir import literals
from torchopt._core.ir.graph import Op

pytestmark = pytest.mark.parametrize("target", ["tosa", "stablehlo"])
DTYPES = (torch.bool, torch.uint8, torch.int8, torch.int64, torch.float16, torch.bfloat16, torch.float32, torch.float64)


def check(target, *calls, **settings):
    return str(check_calls(calls, backend(target), **settings))


def test_integer_arithmetic(target):
    small, divisors = make(6, dtype=torch.int8) * 14, torch.tensor([3, -3, -2, 2, 5, 2**40])
    shifts = ("bitwise_left_shift.Tensor", "bitwise_right_shift.Tensor")
    amounts = torch.tensor([63, 64, -1, 2, 0, 9])
    check(
        target,
        *(call(name, LARGE, divisors) for name in ("remainder.Tensor", "fmod.Tensor", "mul.Tensor", "le.Tensor")),
        *(call("div.Tensor_mode", LARGE, divisors, rounding_mode=mode) for mode in ("floor", "trunc")),
        *(call(name, BYTES, BYTES.flip(0) | 1) for name in ("floor_divide", "remainder.Tensor", "gt.Tensor")),
        *(call(name, x) for name in ("neg", "abs", "bitwise_not") for x in (LARGE, BYTES, small)),
        *(call(name, x, amounts.to(x.dtype)) for name in shifts for x in (LARGE, BYTES, small)),
        *(call(name, FLAGS, FLAGS.flip(0)) for name in ("add.Tensor", "mul.Tensor", "lt.Tensor", "eq.Tensor")),
        call("pow.Tensor_Tensor", torch.tensor([-3, -1, 1, 5, 0, 2]), torch.tensor([21, -5, -2, -1, 0, 62])),
        call("pow.Tensor_Scalar", small, 5),
        call("sub.Tensor", BYTES, small, alpha=2),
        call("div.Tensor", BYTES, make(6)),
        call("clamp", BYTES, 0.5, 130.5),
        call("mm", small.view(2, 3), small.view(3, 2)),
        call("mm", BYTES.view(2, 3), BYTES.view(3, 2)),
    )  # fmt: skip


def test_special_floats(target):
    pairs = ("atan2", "pow.Tensor_Tensor", "fmod.Tensor", "remainder.Tensor", "div.Tensor", "floor_divide", "minimum")
    check(
        target,
        *(call(name, SPECIAL[:, None], SPECIAL) for name in (*pairs, "ne.Tensor", "le.Tensor")),
        *(call(name, SPECIAL) for name in ("sqrt", "expm1", "log1p", "erf", "round", "relu", "reciprocal", "tanh")),
        *(call("pow.Tensor_Scalar", SPECIAL, power) for power in (0, 3, -2, 0.5, -0.5, 1.5, 11)),
        *(call(name, SPECIAL.roll(3), 0) for name in ("argmax", "argmin", "cumsum")),
        call("mul.Scalar", SPECIAL, 0),
        call("clamp", SPECIAL, 2, -2),
        call("amax", torch.tensor([[-math.inf, -math.inf], [1, math.nan]]), [1]),
    )


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-6), (torch.float64, 1e-13)])
def test_functions_keep_their_relative_precision(target, dtype, error):
    x = torch.cat([torch.logspace(-20, 1.5, 150, dtype=dtype), -torch.logspace(-20, -0.01, 50, dtype=dtype)])
    built = ("erf", "expm1", "log1p") if target == "tosa" else ("erf",)
    calls = [call(name, x) for name in built] + [call("erf", x * -7)]
    calls += [call("atan2", x, x.roll(3)), call("atan2", x, torch.ones((), dtype=dtype))]
    module, inputs, expected = batch_module(calls)
    run_passes(module, backend(target))
    torch.testing.assert_close(execute(module, inputs), expected, rtol=error, atol=0)


def test_quotients_and_remainders_are_exact(target):
    whole = torch.arange(1.0, 200)
    calls = [call("div.Tensor_mode", whole * 3, whole, rounding_mode=mode) for mode in ("floor", "trunc")]
    calls += [call("fmod.Scalar", whole * 1e9, 0.7), call("remainder.Scalar", -whole / 8, 2), call("round", whole / 2)]
    module, inputs, expected = batch_module(calls)
    run_passes(module, backend(target))
    torch.testing.assert_close(execute(module, inputs), expected, rtol=0, atol=0)


def casts():
    positive, signed = torch.tensor([0.0, 1.0, 0.75, 101.5, 2.5]), torch.tensor([-0.75, -2.5, -100.5])
    calls = [call("to.dtype", positive.to(a), b) for a, b in itertools.permutations(DTYPES, 2)]
    calls += [call("to.dtype", x, dtype) for x in (BYTES, signed, signed.long()) for dtype in DTYPES]
    return [*calls, call("to.dtype", LARGE, torch.int32), call("to.dtype", LARGE, torch.float64)]


def test_casts(target):
    check(target, *casts())


@pytest.mark.parametrize("uniform", [False, True])
def test_constant_operands(target, uniform):
    """The library folds target ops on constants, by code that the other tests do not reach."""
    calls = [*casts(), call("floor_divide", LARGE, LARGE.flip(0) | 1), call("lt.Tensor", BYTES, BYTES.flip(0))]
    calls += [call(name, x, [0]) for name in ("amax", "sum.dim_IntList", "flip") for x in (BYTES, FLAGS, SPECIAL[1:])]
    calls += [call("transpose.int", x.view(2, 3), 0, 1) for x in (FLAGS, LARGE)] + [call("reciprocal", SPECIAL)]
    if uniform:
        calls = [(n, [x[-1].expand(x.shape) if torch.is_tensor(x) else x for x in args], k) for n, args, k in calls]
    module, inputs, expected = batch_module(calls)
    body = module.functions()[0].regions[0]
    for argument, tensor in zip(body.arguments, inputs):
        value = literals.dense_attribute(tensor.flatten().tolist(), tensor.shape, argument.type.dtype)
        literal = body.insert(Op(literals.LITERAL, [], [argument.type], None, {"value": value}), body.first)
        argument.replace_uses(literal.result)
    body.arguments = []
    run_passes(module, backend(target))
    assert_same(execute(module, []), expected)


def test_halves_are_computed_as_pytorch_does(target):
    many = torch.full((2, 3000), 0.5, dtype=torch.float16)
    check(
        target,
        *(call(name, many, 1) for name in ("cumsum", "argmin")),
        call("sum.dim_IntList", many.bfloat16(), [1]),
        call("mm", many, many.T.contiguous()),
        call("convolution", many.view(2, 3000, 1), many.view(2, 3000, 1), None, [1], [0], [1], False, [0], 1),
        call("div.Scalar", many[:, 0] * 1000, 1e6),
        call("div.Tensor", many[:, 0] * 1e-4, many[:, 0] * 1e-5),
        call("clamp", many[:, 0].bfloat16(), 0.7),
    )


def test_movement(target):
    x = make(3, 4, 7, dtype=torch.int16)
    check(
        target,
        *(call("slice.Tensor", x, 2, *bounds) for bounds in ((2, None, 3), (-5, -1, 2), (-99, 2, 1), (5, 2, 1))),
        *(call("slice_scatter", x, x[:, ::step][:, :2] + 1, 1, 1, 2 + step, step) for step in (1, 2)),
        call("constant_pad_nd", x, [2, -3, -1, 1], 5),
        call("constant_pad_nd", FLAGS, [1, 2], 1),
        call("broadcast_to", FLAGS[:, None], [2, -1, 3]),
        call("cat", [torch.empty(0), x, make(3, 0, 7), make(3, 2, 7)], 1),
        call("flip", x, [2, 0]),
        call("arange.start_step", 700, -90, -1),
        call("arange.start_step", -1, 1, 0.1),
    )


def test_rank_0_and_empty_tensors(target):
    one, none, zero = make(), make(2, 0), torch.tensor(0)
    check(
        target,
        *(call(name, one, -1) for name in ("sort", "cumsum", "argmin", "prod.dim_int", "squeeze.dim")),
        *(call(name, one, 0, zero) for name in ("gather", "index_select")),
        *(call(name, none, 1) for name in ("sort", "prod.dim_int")),
        call("scatter_reduce.two", one, 0, zero, one, "prod"),
        call("scatter.src", make(2, 3), 1, indices(3, 2, 0), none),
        call("sum.dim_IntList", none, [1], True),
        call("mm", none, make(0, 3)),
        call("mul.Tensor", none, one),
        call("constant_pad_nd", none, [1, 1], 4.0),
    )


def test_sort_scan_and_indexing(target):
    x, duplicates = make(3, 4, 5), indices(4, 2, 9, 3)
    check(
        target,
        *(call("sort.stable", SPECIAL[indices(9, 19, 2)], stable=True, dim=0, descending=d) for d in (False, True)),
        *(call("sort.stable", y.repeat(2), stable=True) for y in (BYTES, FLAGS)),
        *(call("scatter_reduce.two", x, 1, duplicates, make(3, 9, 3), how) for how in ("sum", "prod", "amin")),
        call("scatter_reduce.two", BYTES, 0, indices(6, 6), BYTES.flip(0), "amax"),
        call("scatter.src", x, 2, torch.tensor([[[4, 0]]]), x + 1),
        call("scatter.src", x, 1, duplicates, torch.ones(2, 9, 3)),
        call("gather", x, 1, duplicates),
        call("index_select", x > 0, 1, indices(4, 7).int()),
        call("embedding", x[0], duplicates),
        call("cumsum", x, 1),
        call("cumsum", make(300, dtype=torch.uint8), 0),
    )


def convolution(x, weight, stride, padding, dilation, groups=1, extra=None):
    bias = make(weight[1] * groups if extra else weight[0], dtype=x.dtype)
    settings = (stride, padding, dilation, bool(extra), extra or [0] * len(stride), groups)
    return call("convolution", x, make(*weight, dtype=x.dtype), bias, *settings)


def test_convolutions(target):
    line, image, volume = make(2, 4, 9), make(1, 4, 7, 6), make(1, 4, 5, 4, 4)
    check(
        target,
        convolution(line, (6, 2, 2), [3], [1], [2], groups=2),
        convolution(line, (4, 3, 3), [2], [4], [1], extra=[1]),
        convolution(image, (3, 4, 2, 3), [2, 2], [0, 1], [1, 1]),
        convolution(image, (8, 1, 3, 2), [2, 1], [1, 0], [1, 2], groups=4),
        convolution(make(1, 18, 4, 3), (27, 2, 2, 2), [1, 1], [1, 0], [1, 1], groups=9),
        convolution(image, (4, 2, 3, 2), [2, 3], [1, 0], [1, 1], extra=[1, 2]),
        convolution(image, (4, 3, 2, 2), [2, 1], [3, 0], [2, 1], groups=2, extra=[1, 0]),
        convolution(image.double(), (6, 2, 2, 3), [2, 1], [1, 1], [1, 2], groups=2),
        convolution(image.long(), (2, 4, 2, 2), [1, 2], [0, 0], [1, 1]),
        convolution(volume, (2, 2, 2, 3, 1), [2, 1, 2], [1, 0, 0], [1, 1, 1], groups=2),
        convolution(volume, (4, 2, 2, 2, 1), [1, 2, 2], [0, 1, 0], [1, 1, 1], extra=[0, 1, 0]),
        tolerance=1e-3,
    )


def test_pooling_and_resizing(target):
    image, calls = make(2, 3, 7, 6), []
    for count, x in enumerate((image[0], image[0], image[None]), 1):
        window = ([3, 2, 3][:count], [2, 3, 2][:count], [1, 1, 0][:count])
        calls += [call(f"max_pool{count}d", x, *window, [1] * count, ceil) for ceil in (False, True)]
        calls += [call(f"avg_pool{count}d", x, *window, True, counts_padding) for counts_padding in (False, True)]
    calls += [call("max_pool2d", image.to(torch.uint8), [2, 2], [1, 1], [0, 0], [d, 1]) for d in (1, 2)]
    calls += [call("upsample_nearest2d", image, sizes) for sizes in ([14, 18], [9, 4])]
    calls += [call("upsample_bilinear2d", image, [10, 4], aligned) for aligned in (False, True)]
    check(target, *calls)


@pytest.mark.parametrize(
    "make_call",
    [
        lambda n: call("sort", make(n)),
        lambda n: call("cumsum", make(n), 0),
        lambda n: call("scatter_reduce.two", make(n), 0, indices(n, n), make(n), "sum"),
        lambda n: call("slice.Tensor", make(n), 0, 0, n, 2),
    ],
    ids=["sort", "cumsum", "scatter", "slice"],
)
def test_the_output_does_not_grow_with_the_tensor(target, make_call):
    lengths = []
    for size in (50000, 60000):
        module = batch_module([make_call(size)])[0]
        run_passes(module, backend(target))
        lengths.append(len(str(module)))
    assert lengths[1] < 1.05 * lengths[0]


def test_no_infinity_unless_allowed(target):
    calls = [call("amin", make(2, 3), [0]), call("relu", make(3)), call("max_pool1d", make(1, 5), [2], [1], [1])]
    steps = f"torch-legalize{{target={target} allow-non-finites=false}}", backend(target)
    assert "F800000" not in str(check_calls(calls, *steps))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_opinfo_samples(target, dtype, thorough):
    if not thorough:
        pytest.skip("needs --thorough")
    failures, count = [], 0
    for name in sorted({name.removeprefix("torch.") for name in lowers}.intersection(aten_samples.sampled_ops())):
        if calls := [(name, *sample) for sample in aten_samples.calls(name, dtype, 8)]:
            count += len(calls)
            try:
                check(target, *calls)
            except (AssertionError, Refused) as error:
                failures.append(f"{name}: {error}")
    assert not failures
    assert count >= 350
