"""Control flow, scalars and dynamic sizes on TOSA and StableHLO."""

import jit
import pytest
import torch
from batches import call, check_calls
from harness import Refused, assert_same, backend, check_op, check_program, execute, op_module, parse, run_passes
from operands import indices, make
from torch.nn import functional
from torch.utils._pytree import tree_leaves

from torchopt import TensorPlaceholder
from torchopt._core.ir.module import Module
from torchopt._importers.script.torchscript import import_script_module

both_targets = pytest.mark.parametrize("target", ["tosa", "stablehlo"])


def check_function(function, target, *inputs, dynamic=(), options=""):
    """Compiles a function of one tensor, whose `dynamic` sizes may differ, and runs it on each input."""
    placeholder = TensorPlaceholder.like(inputs[0], dynamic)
    module = Module(import_script_module(jit.script(function), [placeholder]))
    run_passes(module, "torchscript-module-to-torch-backend-pipeline", backend(target, options))
    for x in inputs:
        assert_same(execute(module, [x]), tree_leaves(function(x.clone())))
    return str(module)


def nested_branches(x):
    if x[0] > 0:
        y = x * 2
        if x[1] > 0:
            x = y + 1
        elif x[2] > 0:
            x = y.cumsum(0)
        x = x - y.sum()
    else:
        x = -x
    return x


def nested_loops(x):
    trips, scale = 0, 1.0
    while float(x.abs().sum()) < 500:
        for i in range(int(x[0].abs()) + 2):
            if i == 3:
                break
            x = x + x.sort()[0] * scale + i
        trips, scale = trips + 1, scale / 2
    return x, trips, scale


def recurrence(x):
    state, outputs = torch.zeros(3), torch.zeros_like(x)
    for i in range(x.size(0)):
        state = torch.tanh(state + x[i])
        outputs[i] = state
    return outputs


@both_targets
def test_nested_branches(target):
    inputs = torch.tensor([[1.0, 2, 3], [1, -2, 3], [-1, 2, 3]])
    check_function(nested_branches, target, *inputs)


@both_targets
def test_nested_loops_that_stop_early(target):
    check_function(nested_loops, target, torch.tensor([0.5, 3, 2]), torch.tensor([600.0, 0, 0]))


@both_targets
def test_a_loop_over_a_dynamic_length(target):
    check_function(recurrence, target, make(4, 3), make(1, 3), dynamic=[0])


def batched_layers(x):
    y = functional.conv2d(x, torch.arange(36.0).view(2, 2, 3, 3) / 36, stride=2, padding=1)
    y = functional.max_pool2d(y, 2).flatten(1)
    y = torch.cat([y, torch.ones(x.size(0), 1)], 1).softmax(1)
    return y @ y.mean(0)[:, None], y.argmax(1), y[:, ::2] + torch.arange(x.size(0))[:, None]


def along_a_dynamic_size(x):
    padded = functional.pad(x, [0, 0, 1, 2]).flip(0)
    return padded[1:] - padded[:-1], x.cumsum(0), x.sort(0), x[-1], x.repeat(2, 1), x[0].expand_as(x), x[:-2]


@both_targets
def test_a_dynamic_batch(target):
    check_function(batched_layers, target, make(3, 2, 8, 8), make(1, 2, 8, 8), dynamic=[0])


@both_targets
def test_ops_along_a_dynamic_size(target):
    check_function(along_a_dynamic_size, target, make(5, 2), make(300, 2), dynamic=[0])


@both_targets
def test_a_dynamic_size_of_1_is_broadcast(target):
    module, _, _ = op_module("aten.mul.Tensor", make(4, 2), make(4, 2), hide_sizes=True)
    run_passes(module, backend(target))
    a, b = make(1, 5), make(3, 1)
    assert_same(execute(module, [a, b]), [a * b])


@pytest.mark.parametrize("options", ["", "use-tensor-ops=false"])
def test_stablehlo_with_every_size_dynamic(options):
    x, where = make(2, 3, 4), indices(3, 2, 5, 2)
    calls = [call("view", x, [4, -1]), call("slice.Tensor", x, 2, -3, 9, 2), call("slice.Tensor", x, 1, 7, 9, 2)]
    calls += [call("gather", x, 1, where), call("scatter_reduce.two", x, 1, where, make(2, 6, 2), "sum")]
    calls += [call("embedding", x[0], where), call("argmin", x, 1, True), call("matmul", x, make(4, 2))]
    calls += [call("sum.dim_IntList", make(0, 2), [0]), call("max_pool2d", x[None], [2, 2])]
    text = str(check_calls(calls, backend("stablehlo", options), hide_sizes=True))
    assert ("tensor." in text or "arith." in text) != bool(options)


@both_targets
def test_scalar_arguments_and_results_are_tensors_of_rank_0(target):
    module = parse("""
    func.func @forward(%a: !torch.int, %b: !torch.int) -> (!torch.int, !torch.int, !torch.float, !torch.bool) {
      %rest = torch.aten.remainder.int %a, %b : !torch.int, !torch.int -> !torch.int
      %whole = torch.aten.floordiv.int %a, %b : !torch.int, !torch.int -> !torch.int
      %ratio = torch.aten.div.int %a, %b : !torch.int, !torch.int -> !torch.float
      %exact = torch.aten.eq.int %rest, %whole : !torch.int, !torch.int -> !torch.bool
      return %rest, %whole, %ratio, %exact : !torch.int, !torch.int, !torch.float, !torch.bool
    }""")
    run_passes(module, backend(target))
    for a, b in ((-9, 4), (9, -4), (49, 48)):
        assert_same(execute(module, [torch.tensor(a), torch.tensor(b)]), [a % b, a // b, a / b, a % b == a // b])


@both_targets
def test_complex_numbers_inside_a_real_program(target):
    def spectrum(x):
        return (torch.fft.fft(x) * torch.complex(x, -x)).abs()

    check_function(spectrum, target, make(2, 6))


def test_stablehlo_proves_the_range_checks_of_a_count():
    def positive_part(x):
        chosen = x[x > 0]
        assert chosen.size(0) <= 6
        return chosen

    check_function(positive_part, "stablehlo", make(2, 3), -torch.ones(2, 3))


def test_stablehlo_takes_and_returns_complex_numbers():
    z = make(3, 2, dtype=torch.complex64)
    calls = [call("mul.Tensor", z, z), call("permute", z, [1, 0]), call("imag", z), call("complex", z.real, make(2))]
    check_calls([*calls, call("view.dtype", make(4), torch.int32)], backend("stablehlo"))


@both_targets
def test_quantize_then_dequantize(target):
    def through_uint8(x):
        return torch.quantize_per_tensor(x, 0.05, 130, torch.quint8).dequantize()

    check_function(through_uint8, target, make(20))


@pytest.mark.parametrize(
    ("made", "reason"),
    [
        (call("uniform", make(2)), "no random numbers"),
        (call("complex", make(2), make(2)), "no complex type"),
        (call("view.dtype", make(2), torch.int32), "cannot reinterpret"),
        (call("nonzero", make(2)), "depends on data"),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
def test_what_tosa_cannot_express_is_refused_with_the_reason(made, reason):
    name, args, _ = made
    with pytest.raises(Refused, match=reason):
        run_passes(op_module(name, *args, hide_sizes=True)[0], backend("tosa"))


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_stablehlo_refuses_complex_halves():
    half = torch.ones(2, dtype=torch.float16)
    with pytest.raises(Refused, match="no complex numbers of half precision"):
        check_op("aten.complex", half, half, target="stablehlo")


@pytest.mark.parametrize("transposed", [False, True])
def test_a_grouped_convolution_with_dynamic_sizes_runs_on_stablehlo(transposed):
    class Grouped(torch.nn.Module):
        def __init__(self):
            super().__init__()
            kind = torch.nn.ConvTranspose2d if transposed else torch.nn.Conv2d
            self.layer = kind(4, 6, (3, 2), stride=(2, 1), padding=(1, 0), dilation=(1, 2), groups=2)

        def forward(self, x):
            return self.layer(x)

    check_program(Grouped(), make(3, 4, 5, 6), target="stablehlo", hide_sizes=True)


@pytest.mark.parametrize("target", ["linalg", "tosa", "stablehlo"])
@pytest.mark.parametrize("choice", [-1, 0, 1])
def test_flags_and_dims_may_come_from_data(target, choice):
    def program(x: torch.Tensor, choice: torch.Tensor):
        dim, flag = int(choice), bool(choice)
        return x.softmax(dim), x.sum(dim), torch.stack([x, -x, x], dim), x.sort(1, flag)[0], x.std(1, flag)

    check_program(program, make(3, 3), torch.tensor(choice), target=target)


@pytest.mark.parametrize("target", ["linalg", "tosa", "stablehlo"])
def test_a_returned_slice_is_copied_to_a_buffer_of_its_own(target):
    module = check_op("aten.narrow", make(3, 4, 5), 1, 0, 2, target=target, hide_sizes=True)
    returned = module.functions()[0].regions[0].terminator.operands[0].producer
    assert returned.name in ("linalg.copy", f"{target}.maximum")


@pytest.mark.parametrize("target", ["linalg", "stablehlo"])
def test_a_nan_has_a_sign(target):
    x = torch.tensor([float("nan"), -float("nan"), 0.0, -0.0])
    check_calls([call("signbit", x), call("copysign.Tensor", torch.ones(4), x)], backend(target))


def test_tosa_refuses_to_guess_the_sign_of_a_nan():
    check_op("aten.copysign.Scalar", make(3), -0.0, target="tosa")
    with pytest.raises(Refused, match="sign of a NaN"):
        check_op("aten.signbit", make(3), target="tosa")


def test_dilated_windows_are_counted_along_a_dynamic_size():
    check_op("aten.max_pool2d", make(2, 2, 9, 8), [3, 2], [1, 1], [0, 0], [2, 3], target="stablehlo", hide_sizes=True)


def test_tosa_pools_doubles():
    check_op("aten.max_pool2d", make(1, 2, 4, 4).double(), [2, 2], target="tosa")
