"""Our lowerings to linalg against eager PyTorch, on the cases where a lowering is most likely to be wrong."""

import math

import aten_samples
import pytest
import torch
from batches import batch_module, call, check_calls
from harness import Refused, assert_same, backend, execute, op_module, parse, run_passes
from operands import BYTES, FLAGS, LARGE, SPECIAL, indices, make

from torchopt._backends.linalg.options import LinalgOptions
from torchopt._backends.linalg.target import LinalgTarget
from torchopt._runtime.interpreter.errors import ProgramFailed

LINALG = backend("linalg")
UPSTREAM_ONLY = backend("linalg", "use-tm-tensor=false")
both_sizes = pytest.mark.parametrize("hide_sizes", [False, True], ids=["static", "dynamic"])


def test_integers_keep_their_sign_and_all_their_bits():
    check_calls(
        [
            call("mul.Tensor", BYTES, make(6)),
            call("mul.Scalar", BYTES, 0.5),
            call("add.Tensor", BYTES, make(6, dtype=torch.int8), alpha=3),
            call("lt.Tensor", BYTES, BYTES.flip(0)),
            call("gt.Scalar", LARGE, 2**53),
            call("div.Tensor_mode", LARGE, make(6, dtype=torch.int64), rounding_mode="floor"),
            call("div.Scalar_mode", LARGE, -3, rounding_mode="trunc"),
            call("div.Scalar_mode", BYTES, 3, rounding_mode="floor"),
            call("div.Tensor_mode", BYTES.view(torch.int8), torch.full((6,), -1).char(), rounding_mode="floor"),
            call("remainder.Scalar", LARGE, -3),
            call("eq.Scalar", BYTES, -1),
            call("lt.Scalar", BYTES, 300),
            call("fmod.Scalar", LARGE, 3),
            call("clamp", LARGE % 9, 1.5, 4.5),
            call("relu", BYTES),
            call("abs", BYTES),
            call("maximum", FLAGS, FLAGS.flip(0)),
            call("add.Tensor", FLAGS, FLAGS),
            call("bitwise_not", FLAGS),
            call("pow.Tensor_Tensor", torch.tensor([3, -1, -1, 1, 2, 0]), torch.tensor([39, -3, -2, -5, -1, 0])),
            call("bitwise_right_shift.Tensor", BYTES, BYTES % 11),
            call("bitwise_right_shift.Tensor", LARGE, torch.tensor([64, 70, 1, 1, -1, 53])),
            call("bitwise_left_shift.Tensor", LARGE, torch.tensor([64, 70, 1, 1, -1, 3])),
            call("mm", make(2, 5, dtype=torch.int8) * 13, make(5, 3, dtype=torch.int8) * 11),
            call("amax", BYTES, [0]),
            call("argmin", BYTES.flip(0)),
            call("sum.dim_IntList", BYTES, [0]),
            call("max_pool2d", BYTES.view(1, 1, 2, 3), [2, 2], [1, 1]),
        ],
        LINALG,
    )


def test_special_floats():
    column = SPECIAL[:, None]
    check_calls(
        [
            *(call("div.Tensor_mode", column, SPECIAL, rounding_mode=mode) for mode in ("floor", "trunc")),
            *(call(name, column, SPECIAL) for name in ("remainder.Tensor", "maximum", "ne.Tensor", "ge.Tensor")),
            *(call(name, SPECIAL) for name in ("relu", "round", "sigmoid", "signbit", "logical_not")),
            *(call("pow.Tensor_Scalar", SPECIAL, exponent) for exponent in (0, 2, 0.5, -1.5)),
            *(call(name, SPECIAL.roll(4), 0) for name in ("max.dim", "min.dim", "argmax")),
            call("argmax", torch.full((3,), -math.inf)),
            call("clamp", SPECIAL, 1, -1),
            call("max_pool2d_with_indices", SPECIAL.view(1, 3, 3), [1, 2], [1, 1], [0, 1]),
        ],
        LINALG,
    )


def test_every_cast():
    kinds = [torch.bool, torch.uint8, torch.int8, torch.int64, torch.float16, torch.bfloat16, torch.float64]
    values = torch.tensor([0.0, 1.0, 0.5, 100.25, 127.0])
    calls = [call("to.dtype", values.to(source), wanted) for source in kinds for wanted in kinds]
    calls += [call("to.dtype", BYTES, wanted) for wanted in kinds]
    check_calls([*calls, call("to.dtype", SPECIAL, torch.bool), call("view.dtype", make(3), torch.int32)], LINALG)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_accumulate_in_f32(dtype):
    ones = torch.ones(1, 4096, dtype=dtype)
    calls = [call("sum.dim_IntList", ones, [1]), call("mm", ones, ones.T.contiguous()), call("cumsum", ones, 1)]
    check_calls([*calls, call("mul.Scalar", ones / 1024, 1e5), call("tanh", make(3, dtype=dtype))], LINALG)


def test_complex_numbers():
    z = make(2, 3, dtype=torch.complex64)
    calls = [call("mul.Tensor", z, make(3)), call("div.Tensor", z, z.flip(0)), call("abs", z), call("imag", z)]
    calls += [call("sum.dim_IntList", z, [1]), call("cumsum", z, 1), call("mm", z, z.T.contiguous())]
    check_calls([*calls, call("complex", make(3), make(2, 1)), call("constant_pad_nd", z, [1, 0], 2)], LINALG)


@both_sizes
def test_movement(hide_sizes):
    x = make(2, 3, 4, dtype=torch.int32)
    check_calls(
        [
            *(call("view", x, shape) for shape in ([-1], [4, 6], [2, 1, -1, 2], [3, 2, 2, 2])),
            *(call("slice.Tensor", x, -1, *bounds) for bounds in ((1, None, 2), (-9, 9, 3), (3, 1, 1), (-3, -1, 1))),
            *(call("constant_pad_nd", x, amounts, 7) for amounts in ([1, 2], [-1, 2, 1, -2], [-4, 2])),
            call("slice_scatter", x, make(2, 2, 4, dtype=torch.int32), 1, 0, 9, 2),
            call("permute", x, [-1, 0, 1]),
            call("flip", x, [0, -1]),
            call("squeeze.dim", x[:, :1], 1),
            call("broadcast_to", x[:, :1], [2, -1, 5, 4]),
            call("cat", [x, make(2, 1, 4), torch.empty(0)], -2),
        ],
        LINALG,
        hide_sizes=hide_sizes,
    )


@both_sizes
def test_rank_0_and_empty_tensors(hide_sizes):
    one, none, first = make(), make(0, 3), torch.tensor(0)
    check_calls(
        [
            *(call(name, one, 0) for name in ("cumsum", "sort", "argmax", "max.dim", "unsqueeze", "prod.dim_int")),
            *(call(name, none, 0) for name in ("cumsum", "sort", "prod.dim_int")),
            call("view", one, [1, 1]),
            call("view", make(1, 1), []),
            call("view", none, [3, 0, 2]),
            call("gather", one, 0, first),
            call("index_select", one, 0, first),
            call("scatter.src", one, 0, first, one + 1),
            call("scatter.src", make(2, 3), 0, indices(2, 0, 3), none),
            call("mm", none.T.contiguous(), none),
            call("add.Tensor", none, one),
            call("constant_pad_nd", none, [0, 0, 1, 1], 2.0),
        ],
        LINALG,
        hide_sizes=hide_sizes,
    )


@both_sizes
@pytest.mark.parametrize("pipeline", [LINALG, UPSTREAM_ONLY], ids=["tm_tensor", "scf"])
def test_sort_scan_and_scatter(pipeline, hide_sizes):
    x, where, ties = make(3, 5), indices(5, 2, 7), SPECIAL[indices(9, 2, 37)]
    calls = [call("sort.stable", ties, stable=True, dim=1, descending=down) for down in (False, True)]
    calls += [call("sort", BYTES.roll(2)), call("cumsum", x, 0), call("cumsum", FLAGS, 0), call("cumprod", x, -1)]
    calls += [call("scatter_reduce.two", x, 1, where, make(3, 8), how) for how in ("sum", "prod", "amax")]
    module = check_calls([*calls, call("scatter.src", x, 0, indices(3, 1, 4), x)], pipeline, hide_sizes=hide_sizes)
    assert ("tm_tensor" in str(module)) == (pipeline == LINALG)


@both_sizes
def test_indexing(hide_sizes):
    x = make(4, 3, 5, 2)
    check_calls(
        [
            call("gather", x, 2, indices(5, 2, 3, 7, 1)),
            call("index_select", x, -2, indices(5, 6)),
            call("embedding", make(5, 3), indices(5, 2, 2).int()),
            call("index.Tensor", x, [None, indices(3, 2, 1) - 3, indices(5, 4)]),
            call("index.Tensor", x, [None, indices(3, 6), None, indices(2, 1)]),
        ],
        LINALG,
        hide_sizes=hide_sizes,
    )


@both_sizes
@pytest.mark.parametrize("count", [1, 2, 3])
def test_convolution_and_pooling(count, hide_sizes):
    x, kernel = make(2, 4, *[7, 6, 5][:count]), [3, 2, 2][:count]
    stride, padding, dilation = [2, 1, 3][:count], [1, 0, 1][:count], [1, 2, 1][:count]

    def convolution(weight, bias, transposed, groups):
        extra = [int(transposed), 0, 0][:count]
        return call(
            "convolution", x, make(*weight, *kernel), bias, stride, padding, dilation, transposed, extra, groups
        )

    calls = [convolution((6, 4), make(6), False, 1), convolution((4, 1), None, False, 4)]
    calls += [convolution((6, 2), make(6), False, 2), convolution((4, 3), make(6), True, 2)]
    calls += [call(f"max_pool{count}d", x[0], kernel, stride, padding, dilation, True)]
    calls += [call(f"max_pool{count}d_with_indices", x, kernel, stride, padding, dilation, True)]
    calls += [call(f"avg_pool{count}d", x, kernel, stride, padding, True, with_pad) for with_pad in (False, True)]
    text = str(check_calls(calls, LINALG, hide_sizes=hide_sizes, tolerance=1e-3))
    assert f"linalg.conv_{count}d" in text and (hide_sizes or f"linalg.depthwise_conv_{count}d" in text)


def test_corners_of_decompositions():
    cube, bags = make(2, 3, 4), (make(5, 2), indices(5, 4), torch.tensor([0, 3]))
    calls = [call("embedding_bag.padding_idx", *bags, False, 0, False, None, False, None)]
    calls += [call("_trilinear", cube, cube, cube, [0], [0], [0], [2], 0), call("signbit", -SPECIAL)]
    calls += [call("nll_loss_backward", make(1), make(3), torch.tensor([2, 3, 0]), make(3), 1, 1, make())]
    check_calls(calls, "torchdynamo-export-to-torch-backend-pipeline", LINALG)


def test_a_dynamic_size_of_1_broadcasts():
    module, _, _ = op_module("aten.sub.Tensor", make(2, 3), make(2, 3), hide_sizes=True)
    run_passes(module, LINALG)
    for a, b in ((make(1, 3), make(4, 1)), (make(4, 3), make(1, 1)), (make(1, 3), make(0, 3))):
        assert_same(execute(module, [a, b]), [a - b])
    with pytest.raises(ProgramFailed, match="do not broadcast"):
        execute(module, [make(2, 3), make(4, 3)])


@pytest.mark.parametrize(
    ("made", "bad_inputs", "message"),
    [
        (call("index_select", make(3), 0, indices(3, 2)), [make(3), torch.tensor([0, 3])], "out of range"),
        (call("view", make(2, 3), [6]), [make(2, 4)], "another number of elements"),
        (call("mm", make(2, 3), make(3, 2)), [make(2, 3), make(4, 2)], "inner sizes differ"),
        (call("amax", make(2), [0]), [make(0)], "empty dimension"),
        (call("remainder.Tensor", LARGE[:2], LARGE[:2]), [LARGE, LARGE], "divided by zero"),
    ],
    ids=["index", "view", "mm", "amax", "remainder"],
)
def test_what_pytorch_rejects_fails_at_run_time(made, bad_inputs, message):
    module, _, _ = batch_module([made], hide_sizes=True)
    run_passes(module, LINALG)
    with pytest.raises(ProgramFailed, match=message):
        execute(module, bad_inputs)


def test_literals_and_constant_results():
    module = parse("""
    func.func @forward() -> (!torch.vtensor<[2],si32>, !torch.vtensor<[2],ui8>, !torch.vtensor<[2],i1>,
        !torch.int, !torch.float, !torch.bool) {
      %0 = torch.vtensor.literal(dense_resource<data> : tensor<2xsi32>) : !torch.vtensor<[2],si32>
      %1 = torch.vtensor.literal(dense<[200, 1]> : tensor<2xui8>) : !torch.vtensor<[2],ui8>
      %2 = torch.vtensor.literal(dense<[true, false]> : tensor<2xi1>) : !torch.vtensor<[2],i1>
      %3 = torch.constant.int -3
      %4 = torch.constant.float 0.5
      %5 = torch.constant.bool true
      return %0, %1, %2, %3, %4, %5 : !torch.vtensor<[2],si32>, !torch.vtensor<[2],ui8>, !torch.vtensor<[2],i1>,
        !torch.int, !torch.float, !torch.bool
    }
    {-# dialect_resources: { builtin: { data: "0x04000000FFFFFFFF02000000" } } #-}""")
    run_passes(module, LINALG)
    tensors = [torch.tensor([-1, 2]).int(), torch.tensor([200, 1]).byte(), FLAGS[:2]]
    assert_same(execute(module, []), [*tensors, -3, 0.5, True])


def test_scalar_arithmetic_follows_python():
    module = parse("""
    func.func @forward(%x: !torch.vtensor<[],si64>, %y: !torch.vtensor<[],si64>)
        -> (!torch.int, !torch.int, !torch.float, !torch.bool) {
      %a = torch.aten.Int.Tensor %x : !torch.vtensor<[],si64> -> !torch.int
      %b = torch.aten.Int.Tensor %y : !torch.vtensor<[],si64> -> !torch.int
      %0 = torch.aten.remainder.int %a, %b : !torch.int, !torch.int -> !torch.int
      %1 = torch.aten.floordiv.int %a, %b : !torch.int, !torch.int -> !torch.int
      %2 = torch.aten.div.int %a, %b : !torch.int, !torch.int -> !torch.float
      %3 = torch.aten.gt.float_int %2, %1 : !torch.float, !torch.int -> !torch.bool
      return %0, %1, %2, %3 : !torch.int, !torch.int, !torch.float, !torch.bool
    }""")
    run_passes(module, LINALG)
    for a, b in ((-7, 2), (7, -2), (-6, 3)):
        assert_same(execute(module, [torch.tensor(a), torch.tensor(b)]), [a % b, a // b, a / b, a / b > a // b])


def test_uniform_is_uniform_and_differs_between_ops():
    module, inputs, _ = batch_module([call("uniform", make(50, 80), 2.0, 6.0)] * 2)
    run_passes(module, LINALG)
    first, second = execute(module, inputs)
    assert first.min() >= 2 and first.max() < 6
    assert torch.histc(first, 4, 2, 6).sub(1000).abs().max() < 120
    assert torch.corrcoef(torch.stack([first.flatten(), second.flatten()]))[0, 1].abs() < 0.06


def test_no_infinity_unless_allowed():
    calls = [call("amax", make(2, 3), [1]), call("max_pool2d", make(1, 4, 4), [2, 2], [2, 2], [1, 1])]
    assert "0xFF800000" not in str(check_calls(calls, backend("linalg", "allow-non-finites=false")))


def test_opinfo_samples(thorough):
    if not thorough:
        pytest.skip("needs --thorough")
    lowered = LinalgTarget(LinalgOptions()).lowerings
    names = {name.removeprefix("torch.") for name in lowered} - {"aten.uniform", "aten.empty.memory_format"}
    failures, count = [], 0
    for name in sorted(names.intersection(aten_samples.sampled_ops())):
        kinds = (torch.float32, torch.int64, torch.uint8, torch.bool, torch.float16)
        calls = [(name, *sample) for dtype in kinds for sample in aten_samples.calls(name, dtype, 4)]
        count += len(calls)
        for hide_sizes in (False, True) if calls else ():
            try:
                check_calls(calls, LINALG, hide_sizes=hide_sizes)
            except (AssertionError, Refused) as error:
                failures.append(f"{name}: {error}")
    assert not failures
    assert count >= 1700
