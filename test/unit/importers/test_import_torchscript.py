"""The TorchScript importer, on scripted and traced programs."""

import enum
import io

import jit
import pytest
import torch
from harness import assert_same
from models_under_test import assert_keeps_state, assert_matches, check
from torch import Tensor, nn

import torchopt
from torchopt import TensorPlaceholder
from torchopt._runtime.interpreter.run import run_module

pytestmark = pytest.mark.filterwarnings(r"ignore:.*torch\.jit\.")
X = torch.tensor([[1.5, -2.0, 3.0], [0.25, 4.0, -1.0]])


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0
        self.weight = nn.Parameter(torch.randn(3))

    def forward(self, x):
        self.calls += 1
        return x * self.weight + self.calls


def test_shared_module_is_one_object():
    counter = Counter()
    model = nn.Sequential(counter, nn.Sequential(counter))
    module = check(model, X, capture="script")
    assert str(module).count('torch.slot "calls"') == 1
    assert_keeps_state(module, model, X)


@pytest.mark.parametrize("capture", ["script", "trace"])
def test_tied_weights_are_one_literal(capture):
    model = nn.Sequential(nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False))
    model[1].weight = model[0].weight
    assert str(check(model, X, capture=capture)).count("torch.tensor.literal") == 1


class Views(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("whole", torch.arange(6.0))
        self.register_buffer("part", self.whole[1::2])

    def forward(self, x):
        return x * self.part + self.whole.sum()


class WrittenViews(Views):
    def forward(self, x):
        self.part.add_(x[0])
        return self.whole.sum()


def test_views_of_one_storage_may_be_read_but_not_written():
    check(Views(), X, capture="script")
    with pytest.raises(torchopt.CompileError, match="`whole` and `part` share memory"):
        torchopt.compile(WrittenViews(), X, "raw", capture="script")


def rectify(x):
    return nn.functional.relu(x)


@pytest.mark.parametrize("capture", ["script", "trace", "export"])
def test_ops_are_located_in_the_models_source(capture):
    text = check(rectify, X, capture=capture).operation.get_asm(enable_debug_info=True, use_local_scope=True)
    (line,) = [line for line in text.splitlines() if "torch.aten.relu " in line]
    assert f'"{__file__}":{rectify.__code__.co_firstlineno + 1}:' in line


class Mode(enum.Enum):
    ADD = 1
    SCALE = 2


class Settings(nn.Module):
    limit: float | None

    def __init__(self):
        super().__init__()
        self.mode = Mode.SCALE
        self.table = {"low": torch.ones(3), "high": torch.full((3,), 2.0)}
        self.sizes = (3, [2, 1])
        self.limit = 5.0
        self.dtype = torch.float64

    def forward(self, x):
        with torch.no_grad():
            y = x + self.table["low"] if self.mode == Mode.ADD else x * self.table["high"]
        found: Tensor | None = None
        for row in y:
            if bool(row.sum() > 6):
                found = row
        return y.clamp(max=self.limit).reshape(self.sizes[1] + [self.sizes[0]]).to(self.dtype), found


def test_attributes_of_every_kind():
    check(Settings(), X, capture="script")


def test_loaded_module_calls_its_own_functions():
    file = io.BytesIO()
    model = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.LayerNorm(4))
    jit.save(jit.script(model), file)
    assert_matches(torchopt.compile(jit.load(io.BytesIO(file.getvalue())), X, "raw"), model, X)


def test_op_that_the_dialect_lacks_is_an_operator():
    def differences(x):
        return torch.special.spherical_bessel_j0(x)

    assert 'torch.operator "torch.aten.special_spherical_bessel_j0"' in str(check(differences, X, capture="script"))


class TwoMethods(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 2)

    def forward(self, x):
        return self.encode(x[0]).sum()

    @torch.jit.export
    def encode(self, row):
        return self.linear(row)


@pytest.mark.parametrize("capture", ["script", "trace"])
def test_several_methods(capture):
    model = TwoMethods()
    module = check(model, X, capture=capture, methods={"encode": X}, output_type="torch")
    assert_same(run_module(module, [X], "encode"), [model.encode(X)])


def test_trace_keeps_no_sizes_of_its_example():
    model = nn.Sequential(nn.Linear(3, 4), nn.Flatten(0))
    module = torchopt.compile(model, TensorPlaceholder([-1, 3], torch.float32), "torch", capture="trace")
    assert_matches(module, model, torch.randn(5, 3))


def test_tracing_leaves_the_model_and_the_example_as_they_were():
    class Writes(nn.BatchNorm1d):
        def forward(self, x):
            return super().forward(x.mul_(2)) + self.running_mean

    model, example = Writes(3), X.clone()
    module = torchopt.compile(model, example, "raw", capture="trace")
    assert torch.equal(example, X) and model.num_batches_tracked == 0 and not model.running_mean.any()
    assert_keeps_state(module, model, X)


def test_tracing_refuses_to_freeze_a_buffer():
    class Rebinds(Views):
        def forward(self, x):
            self.whole = self.whole + x.sum()
            return self.whole

    model = Rebinds()
    with pytest.raises(torchopt.CompileError, match="changes `whole`, which tracing would freeze"):
        torchopt.compile(model, X, "raw", capture="trace")
    assert torch.equal(model.whole, torch.arange(6.0))


def doubled(module, inputs: tuple[Tensor], output: Tensor):
    return output * 2


def test_hooks_are_kept_or_refused():
    inner = nn.Linear(3, 2)
    inner.register_forward_hook(doubled)
    check(nn.Sequential(inner), X, capture="script")
    with pytest.raises(torchopt.CompileError, match="forward hooks"):
        torchopt.compile(inner, X, "raw", capture="script")


@pytest.mark.parametrize(
    ("args", "message"),
    [((), "needs an example for `x`"), ((X, X), "cannot take 2 arguments"), (([X],), "TorchScript expects `Tensor`")],
)
def test_examples_that_do_not_fit(args, message):
    with pytest.raises(torchopt.CompileError, match=message):
        torchopt.compile(rectify, args, "raw", capture="script")


@pytest.mark.parametrize("function", [lambda m: m + True, lambda m: m * False, lambda m: m.clone().add_(True)])
def test_a_bool_scalar_keeps_a_mask_bool(function):
    mask = torch.tensor([True, False])
    assert_same(run_module(torchopt.compile(function, mask, capture="trace"), [mask]), [function(mask)])


def test_a_traced_autograd_function_is_its_forward():
    class Scaled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 3

    class Pair(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, shift, y):
            return x.sin() + shift, Scaled.apply(y - x)

    def program(x):
        return torch.cat(Pair.apply(x, 2, x * x)), Scaled.apply(x)

    assert_matches(torchopt.compile(program, X, capture="trace"), program, X + 1)


def test_a_function_left_to_python_is_refused():
    @torch.jit.ignore
    def opaque(x):
        return x + 1

    def program(x):
        return opaque(x)

    with pytest.raises(torchopt.CompileError, match="`opaque` is left to Python"):
        torchopt.compile(program, X, capture="script")
