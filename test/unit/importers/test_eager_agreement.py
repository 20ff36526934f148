"""Programs on which a capture is easily wrong: aliases, numbers, guards, custom ops and gradients."""

import jit
import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F

import torchopt

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def written_through(alias):
    def program(x):
        y = x * 1
        alias(y).add_(1)
        return y

    return program


@torch.library.custom_op("agreement::bump", mutates_args=["x"])
def bump(x: torch.Tensor, by: float) -> None:
    x.add_(by)


def with_custom_op(x):
    bump(y := x * 2, 3.0)
    return y


def derivative(x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(F.scaled_dot_product_attention(*[x[None, None]] * 3).square().sum(), x)[0]


def derivative_of_a_write(x):
    x = x.detach().requires_grad_()
    y = x.t().sin()
    y[1:3] = y[:2].clone() * x[:2, :3]
    return torch.autograd.grad(F.pad(y, (1, 2), mode="circular").square().sum(), x)[0]


def with_given_strides(x):
    y = torch.empty_strided((3, 4), (1, 3)).copy_(x)
    y.as_strided([2], [5], 1).add_(1)
    y.reshape(-1).zero_()
    y.t().reshape(-1)[:2].neg_()
    return y


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.GRU(1, 2, bidirectional=True)

    def forward(self, x):
        rows = nn.utils.rnn.pack_padded_sequence(x[:, :, None], torch.tensor([4, 2, 3]), True, False)
        outputs, last = self.layer(rows)
        return nn.utils.rnn.pad_packed_sequence(outputs)[0], last


PROGRAMS = {
    "dropout in eval mode": written_through(lambda y: F.dropout(y, training=False)),
    "einsum": written_through(lambda y: torch.einsum("ij->ji", y)),
    "unfold": written_through(lambda y: y.unfold(1, 2, 2)),
    "as_strided": written_through(lambda y: y.as_strided([2], [5], 1)),
    "a reshape that copies": written_through(lambda y: y.T.reshape(-1)),
    "a ravel that copies": written_through(lambda y: y[:, ::2].ravel()),
    "as_strided after transpose_": written_through(lambda y: y.transpose_(0, 1).as_strided([2], [1], 1)),
    "sum_to_size of a number": lambda x: x[0, 0].int().sum_to_size([]),
    "a long sum": lambda x: (x.abs() + 0.1).repeat(300_000, 1).sum() / 1e6,
    "remainder of halves": lambda x: (x * 900).half() % 0.7,
    "a custom op that writes": with_custom_op,
    "autograd.grad": derivative,
    "the gradient of a write to a slice": derivative_of_a_write,
    "the same after make_fx": make_fx(derivative_of_a_write)(torch.ones(3, 4)),
    "empty_strided": with_given_strides,
    "func.hessian": torch.func.hessian(lambda x: x.sin().prod()),
    "foreach": lambda x: torch._foreach_addcmul([x, x[0]], [x, x[1]], [x, x[2]], 0.5),
    "packed sequences": Packed(),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_compiled_program_agrees(name):
    x = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))
    program = torchopt.load(torchopt.compile(PROGRAMS[name], x, "linalg-on-tensors"), engine="reference")
    torch.testing.assert_close(program(x), PROGRAMS[name](x), rtol=1e-4, atol=1e-4)


def test_a_guard_is_checked_or_declared():
    def halves(x):
        return x.view(2, -1).sum(0) if x.size(0) // 2 > 3 else x

    options = {"dynamic_shapes": [{0: torch.export.Dim.AUTO}]}
    program = torchopt.load(torchopt.compile(halves, torch.ones(10), **options), engine="reference")
    assert program(torch.ones(12)).tolist() == [2] * 6
    with pytest.raises(RuntimeError, match="assertion"):
        program(torch.ones(4))
    with pytest.warns(UserWarning, match="the caller must see to this"):
        assert "torchopt.guards" in str(torchopt.compile(halves, torch.ones(10), "stablehlo", **options))


def test_a_check_on_data_is_asserted_or_declared():
    def checked(x):
        torch._check((x > 0).sum().item() >= 2)
        return x + 1

    with pytest.raises(RuntimeError, match="u0 >= 2"):
        torchopt.load(torchopt.compile(checked, torch.ones(3)), engine="reference")(-torch.ones(3))
    with pytest.warns(UserWarning, match="the model's check u0 >= 2"):
        torchopt.compile(checked, torch.ones(3), "tosa")


class Reassigning(nn.Module):
    def __init__(self, start):
        super().__init__()
        self.register_buffer("held", start)

    def forward(self, x):
        old = self.held
        self.held = x * 1
        old.reshape(-1)[:1].fill_(7)
        return old


@pytest.mark.parametrize("start", [torch.ones(3, 2).T, torch.ones(2, 1).expand(2, 3)], ids=["transposed", "expanded"])
def test_a_write_that_depends_on_the_strides_of_a_reassigned_attribute_is_refused(start):
    with pytest.raises(torchopt.CompileError, match="may or may not be an alias|sometimes expanded"):
        torchopt.compile(jit.script(Reassigning(start)), torch.ones(2, 3))


@pytest.mark.parametrize(("output_type", "engine"), [("linalg-on-tensors", "reference"), ("torch", "iree")])
def test_squeeze_asserts_that_a_dynamic_size_is_not_one(output_type, engine):
    sizes, x = [{0: torch.export.Dim("n")}], torch.ones(2, 1, 3)
    module = torchopt.compile(lambda x: x.squeeze(), x, output_type, dynamic_shapes=sizes, optimize=True)
    program = torchopt.load(module, engine=engine)
    assert program(torch.ones(4, 1, 3)).shape == (4, 3)
    with pytest.raises(RuntimeError, match="rank"):
        program(torch.ones(1, 1, 3))
