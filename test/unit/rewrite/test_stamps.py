"""Calls that look alike share one rewrite, and calls that only nearly do must not."""

import pytest
import torch
from batches import batch_module, call, check_calls
from harness import assert_same, backend, check_program, execute, op_module, parse, run_passes

from torchopt._core.rewrite.decompositions import Decomposition
from torchopt._core.rewrite.rewriter import Rewriter
from torchopt._core.rewrite.stamps import Decomposer

X, Y = torch.linspace(-2, 3, 12).view(3, 4), torch.linspace(5, 1, 12).view(3, 4)
TARGETS = ["linalg", "tosa", "stablehlo"]
VECTOR = "!torch.vtensor<[4],f32>"


@pytest.mark.parametrize("target", TARGETS)
def test_each_call_gets_its_own_operands(target):
    def program(x: torch.Tensor, y: torch.Tensor):
        products = x * x, x * y, y * x - x, x * torch.full_like(x, 3), x.softmax(1), y.softmax(1), y.softmax(0)
        return products, torch.cat([x, x]), torch.cat([y, x]), x @ y.t(), y @ x.t(), x.flip(0), y.flip(0)

    check_program(program, X, Y, target=target)


def test_constants_that_python_takes_for_equal_are_told_apart():
    module, inputs, expected = batch_module([call("div.Scalar", Y, zero) for zero in (0.0, -0.0, 0.0)])
    run_passes(module, backend("linalg"))
    assert_same(execute(module, inputs), expected)


@pytest.mark.parametrize("target", TARGETS)
def test_a_result_that_the_first_call_leaves_unused_is_still_computed(target):
    def program(x: torch.Tensor, y: torch.Tensor):
        return torch.var_mean(x, 1)[0], torch.var_mean(y, 1), torch.var_mean(x + y, 1)[1]

    check_program(program, X, Y, target=target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("sign", [1, -1])
def test_calls_in_a_branch_share_nothing_with_those_after_it(target, sign):
    def program(x: torch.Tensor, y: torch.Tensor):
        z = x @ y.t() if x.sum() > 0 else y @ x.t() + 1
        return z, y @ y.t() + 1

    check_program(program, sign * X, Y, target=target)


def chain(count):
    lines = (f"%{at + 1} = torch.aten.tanh %{at} : {VECTOR} -> {VECTOR}" for at in range(count))
    return parse(f"func.func @f(%0: {VECTOR}) -> {VECTOR} {{ {' '.join(lines)} return %{count} : {VECTOR} }}")


def decompose_all(module, function):
    decomposer = Decomposer()
    for op in [op for op in module.walk() if op.name == "torch.aten.tanh"]:
        assert decomposer.decompose(op, Rewriter(module, op), Decomposition(function, False, False)) is None
    return [op.name.removeprefix("torch.aten.") for op in module.functions()[0].regions[0]][:-1]


def test_a_decomposition_runs_once_for_equal_calls():
    runs = []
    assert decompose_all(chain(3), lambda aten, x: runs.append(x) or x.sin().cos()) == ["sin", "cos"] * 3
    assert len(runs) == 1


def test_a_decomposition_that_looks_at_a_producer_sees_each_one():
    def alternate(aten, x):
        return x.cos() if x.value.producer and x.value.producer.name == "torch.aten.sin" else x.sin()

    assert decompose_all(chain(3), alternate) == ["sin", "cos", "sin"]


def test_a_later_pass_sees_every_op_whole():
    module = chain(3)
    run_passes(module, "torch-legalize{target=linalg}")
    generics = [op for op in module.walk() if op.name == "linalg.generic"]
    assert [op.regions[0].first.name for op in generics if "indexing_maps" in op.attributes] == ["math.tanh"] * 3


def test_a_weight_with_several_readers_is_one_constant():
    module = op_module("aten.neg", X)[0]
    body = module.functions()[0].regions[0]
    aten = Rewriter(module, body.terminator)
    weight = aten.constant(Y.numpy(), body.arguments[0].type.dtype)
    body.terminator.set_operands([(weight.sin() * weight).value])
    run_passes(module, "torch-legalize{target=linalg}")
    assert str(module).count("arith.constant dense") == 1


@pytest.mark.parametrize("target", ["linalg", "stablehlo"])
def test_each_random_call_draws_for_itself(target):
    module, inputs, _ = batch_module([call("rand_like", X)] * 2)
    run_passes(module, backend(target))
    first, second = execute(module, inputs)
    assert not (first == second).any()


@pytest.mark.parametrize("target", ["linalg", "stablehlo"])
def test_pointwise_calls_of_other_sizes_keep_their_own_broadcasts_and_dtypes(target):
    torch.manual_seed(0)
    shapes = [([3, 4], [3, 4]), ([5, 2], [5, 2]), ([3, 4], [3, 1]), ([2, 6], [2, 1]), ([3, 4], [4]), ([4, 1], [1, 4])]
    pairs = [(torch.randn(a), torch.randn(b)) for a, b in shapes]
    pairs += [(a.double(), b) for a, b in pairs]
    calls = [call("sub.Tensor", a, b, alpha=alpha) for a, b in pairs for alpha in (1, 2)]
    check_calls(calls + [call("mul.Scalar", a, 1) for a, _ in pairs], backend(target))


def test_a_pointwise_call_can_share_the_lowering_of_one_that_folds():
    def program(x: torch.Tensor, y: torch.Tensor):
        return x * torch.full_like(x, 3), y[:2] * y[1:], x * y

    check_program(program, X, Y, target="linalg")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("hide_sizes", [False, True])
def test_a_chain_of_reshapes_gives_the_value_of_each_link(target, hide_sizes):
    def program(x: torch.Tensor):
        middle = x.unsqueeze(0).unsqueeze(-1)
        return middle, middle.reshape(2, -1).unsqueeze(1).flatten(1), middle.squeeze(0).squeeze(-1), (x > 0)[None, None]

    check_program(program, X, target=target, hide_sizes=hide_sizes)
