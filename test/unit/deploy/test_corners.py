"""Programs at the edges of what the engines and the size algebra take."""

import itertools

import jit
import numpy as np
import onnx
import pytest
import torch
from torch import nn

import torchopt
from torchopt._core.ir.bindings import ir, new_context

LOWEST, HIGHEST = -(2**63), 2**63 - 1


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y):
        return self.function(x, y)


def test_a_long_chain_of_checks_on_data_compiles_and_each_is_kept():
    def follow(table, at):
        for _ in range(40):
            at = table.index_select(0, at)
        return at

    table, start = torch.arange(1, 61), torch.tensor([0])
    program = torchopt.load(torchopt.compile(Calling(follow), (table, start)))
    assert program(table, start).item() == 40
    for steps_until_the_end in (15, 16, 17, 39):
        with pytest.raises(RuntimeError, match="out of range"):
            program(table, torch.tensor([60 - steps_until_the_end]))


def test_constant_updates_of_a_bounded_dynamic_size_are_scattered():
    model = Calling(lambda x, at: x.scatter_add(1, at, torch.ones(4, 100)[: at.shape[0], : at.shape[1]]))
    x, at = torch.randn(2, 5), torch.tensor([[0, 1, 1], [2, 3, 4]])
    module = torchopt.compile(model, (x, at), dynamic_shapes=[None, {1: torch.export.Dim.AUTO}])
    torch.testing.assert_close(torchopt.load(module)(x, at), model(x, at))


SLICE = """func.func @f(%x: !torch.vtensor<[9],f32>, %a: !torch.int, %b: !torch.int, %c: !torch.int) -> !torch.vtensor {
  %dim = torch.constant.int 0
  %r = torch.aten.slice.Tensor %x, %dim, %a, %b, %c
    : !torch.vtensor<[9],f32>, !torch.int, !torch.int, !torch.int, !torch.int -> !torch.vtensor
  return %r : !torch.vtensor
}"""


def test_a_slice_takes_any_bounds_at_run_time():
    x = torch.arange(9.0)
    program = torchopt.load(ir.Module.parse(SLICE, new_context()))
    for start, end, step in itertools.product((LOWEST, -3, 2, HIGHEST), (LOWEST, -1, 5, HIGHEST), (1, 2, HIGHEST)):
        assert program(x, start, end, step).tolist() == x.tolist()[start:end:step]


class SumOfNothing(nn.Module):
    def forward(self, x):
        nothing = torch.arange(0)
        return x.new_ones(int(nothing.sum()) + 2 * int(nothing.prod())), x + (nothing.sum() + 3).item()


def test_the_sum_and_product_of_nothing_are_folded_rightly():
    x = torch.ones(2)
    program = torchopt.load(torchopt.compile(jit.script(SumOfNothing()), x), engine="reference")
    torch.testing.assert_close(program(x), SumOfNothing()(x))


@pytest.mark.parametrize("engine", ["iree", "reference"])
def test_the_maximum_of_nothing_is_the_lowest_value_in_onnx(engine):
    text = "g (float[2, N] x) => (float[2, 1] y) { y = ReduceMax<axes = [1]>(x) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    found = torchopt.load(torchopt.compile(model), engine=engine)(np.zeros((2, 0), np.float32))
    assert found.tolist() == [[-np.inf]] * 2


def test_a_value_tensor_is_never_a_lazy_conjugate():
    model, x = Calling(lambda x, y: torch.view_as_real(torch.fft.ifft(x + y).resolve_conj())), torch.randn(8)
    torch.testing.assert_close(torchopt.load(torchopt.compile(model, (x, x)), engine="reference")(x, x), model(x, x))


def test_a_loop_that_carries_several_tensors_until_the_data_stops_it():
    model, x, n = Calling(torch.special.shifted_chebyshev_polynomial_u), torch.tensor(0.3), torch.tensor(4.0)
    torch.testing.assert_close(torchopt.load(torchopt.compile(model, (x, n), optimize=True))(x, n), model(x, n))


@pytest.mark.parametrize("output_type", ["torch", "stablehlo", "tosa"])
def test_a_constant_of_dynamic_size_is_reduced_over_its_whole_length(output_type):
    def reduced(x, y):
        twos = torch.ones_like(x) + 1
        return twos.sum(), twos.int().sum(1), torch.full_like(y, 2).prod(0), twos.cumsum(1)

    x, sizes = torch.ones(3, 5), {0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO}
    module = torchopt.compile(Calling(reduced), (x, x + 1), output_type, dynamic_shapes=[sizes, sizes])
    torch.testing.assert_close(torchopt.load(module)(x, x), reduced(x, x))


def test_forms_that_iree_compiles_only_behind_a_barrier():
    def awkward(x, y):
        at, first = torch.tensor([1, 0]), torch.zeros(1, 1, dtype=torch.int64)
        inner = torch.zeros(3, 3).slice_scatter(torch.ones(1, 3), 0, 2, 3)
        return (
            x[1:2, 0, ::2].exp().flatten()[at],
            x[:, 2].scatter(0, at[:, None].expand(2, 4), 1.0),
            y[1:2].view(1, 1).scatter(0, first, 2.0),
            torch.zeros(3, 2, 3).select_scatter(inner, 1, 1),
            torch.arange(5.0, dtype=torch.float64).fmod(3) + y[0],
            y.bfloat16().sort().values,
        )

    x, y = torch.randn(5, 5, 4), torch.randn(5000)
    torch.testing.assert_close(torchopt.load(torchopt.compile(Calling(awkward), (x, y)))(x, y), awkward(x, y))


def test_a_returned_copy_keeps_its_values_when_the_original_is_written():
    def copy_then_write(x, y):
        turned = (x + y).permute(2, 1, 0)
        copy = turned.clone(memory_format=torch.contiguous_format)
        turned[..., ::2] = 2
        return copy, turned

    x = torch.randn(5, 5, 1)
    torch.testing.assert_close(
        torchopt.load(torchopt.compile(Calling(copy_then_write), (x, -x)))(x, x), copy_then_write(x, x)
    )


def test_what_reads_a_tensor_before_a_write_sees_the_old_values():
    def read_then_write(x, y):
        picked = y.index_select(1, torch.tensor([1, 3]))
        old = picked.float().expand(2, 5, 5, 2).clone()
        return old, picked.index_fill_(0, torch.tensor([0, 1]), 3), torch.ones_like(x).sum(-1)

    x, y = torch.ones(5, 2, 2), torch.randn(5, 4).half()
    torch.testing.assert_close(
        torchopt.load(torchopt.compile(Calling(read_then_write), (x, y)))(x, y), read_then_write(x, y)
    )


class FlattensNothing(nn.Module):
    def forward(self, x):
        y = x + 1
        same = y.flatten(-1)
        y.unsqueeze_(0)
        return same


def test_a_flatten_of_one_axis_is_the_tensor_itself():
    module = torchopt.compile(jit.script(FlattensNothing()), torch.ones(3))
    assert torchopt.load(module, engine="reference")(torch.ones(3)).shape == (1, 3)


@pytest.mark.parametrize("output_type", ["torch", "stablehlo", "tosa"])
def test_the_halves_of_a_dynamic_slice_are_rotated(output_type):
    def rotate_the_rest(x, y):
        rest = (x + y)[:, 3:]
        return torch.cat([-rest[..., 4:], rest[..., :4]], -1)

    x, sizes = torch.randn(2, 7, 8), {1: torch.export.Dim("n", min=6)}
    module = torchopt.compile(Calling(rotate_the_rest), (x, -x), output_type, dynamic_shapes=[sizes, sizes])
    torch.testing.assert_close(torchopt.load(module)(x, x), rotate_the_rest(x, x))


def test_a_count_of_what_always_holds():
    model, x = (
        Calling(lambda x, y: ((x == x).sum(1), y.nanmedian(1).values)),
        torch.arange(15, dtype=torch.int32).view(3, 5),
    )
    torch.testing.assert_close(torchopt.load(torchopt.compile(model, (x, -x)))(x, x), model(x, x))


def test_a_loop_starts_from_a_constant_of_dynamic_size():
    model, sizes = Calling(torch.special.chebyshev_polynomial_v), {0: torch.export.Dim("n")}
    x, n = torch.rand(5), torch.arange(5.0)
    module = torchopt.compile(model, (x, n), dynamic_shapes=[sizes, sizes])
    torch.testing.assert_close(torchopt.load(module)(x, n), model(x, n), rtol=1e-4, atol=1e-4)


def test_a_composite_that_the_dialect_lacks_loads():
    def rotate(x, y):
        return x * y.cos() + torch.cat([-x[..., 4:], x[..., :4]], -1) * y.sin()

    x = torch.randn(3, 8)
    module = torchopt.compile(Calling(rotate), (x, -x), backend_legal_ops=["torchopt.rotary_embedding"])
    assert "torchopt.rotary_embedding" in str(module)
    torch.testing.assert_close(torchopt.load(module)(x, x), rotate(x, x))
