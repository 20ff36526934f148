"""Numbers and layouts that a capture records loosely, held against eager PyTorch."""

import itertools

import pytest
import torch
from harness import BACKENDS
from models_under_test import CAPTURES, assert_keeps_state, check
from torch import Tensor, nn

import torchopt
from torchopt._runtime.interpreter.run import run_module

pytestmark = pytest.mark.filterwarnings("ignore")
X = torch.tensor([[1.5, -2.0, 3.0], [0.25, 4.0, -1.0]])
NAN = float("nan")


@pytest.mark.parametrize("capture", ["export", "trace"])
def test_a_number_in_front_of_a_narrow_tensor(capture):
    def divide(*tensors):
        functions = (torch.true_divide, torch.div, torch.sub, torch.mul)
        return [f(number, x) for f, number, x in itertools.product(functions, (-300, 2.5), tensors)]

    vectors = [torch.tensor([1, 100], dtype=dtype) for dtype in (torch.uint8, torch.int8, torch.float64)]
    check(divide, *vectors, *(x[1] for x in vectors), capture=capture, output_type="torch")


@pytest.mark.parametrize("target", BACKENDS.values())
def test_constants_that_differ_only_in_their_sign_stay_apart(target):
    def signs(x):
        numbers = (NAN, -NAN, 0.0, -0.0)
        return [torch.full_like(x, n) for n in numbers] + [x.masked_fill(x > 0, n) for n in numbers]

    results = run_module(torchopt.compile(signs, X, target, optimize=True), [X])
    assert [x.signbit().tolist() for x in results] == [x.signbit().tolist() for x in signs(X)]
    if target != "tosa":  # which cannot read the sign of a NaN
        check(lambda x: (x.copysign(NAN), x.copysign(-NAN), x.copysign(-0.0), x.copysign(0.0)), X, output_type=target)


class Turning(nn.Module):
    def __init__(self):
        super().__init__()
        self.phase = 0.6 - 0.8j

    def forward(self, re, im):
        z = torch.complex(re, im)
        z += 2j
        z = (z * self.phase - (3 + 4j)) / (1 - 2j)
        others = [1j - z, re * 1j, re.double() * (0.1 + 0.3j), z.masked_fill(re > 1, 1j), torch.add(z, 1j, alpha=2)]
        return [torch.view_as_real(each) for each in others], z == 1j


@pytest.mark.parametrize("capture", CAPTURES)
def test_complex_constants(capture):
    check(Turning(), X, X.flip(0), capture=capture, output_type="linalg-on-tensors")


def picks_a_complex(x: Tensor):
    return x * (1j if bool(x.sum() > 0) else 2j)


def returns_a_complex(x: Tensor):
    return x, 1j


def builds_a_complex(x: Tensor):
    return x * complex(float(x.sum()), 1.0)


@pytest.mark.parametrize("function", [picks_a_complex, returns_a_complex, builds_a_complex])
def test_a_complex_number_at_run_time_is_refused(function):
    with pytest.raises(torchopt.CompileError, match="complex") as caught:
        torchopt.compile(function, X, capture="script")
    assert "T0003" not in str(caught.value)


class Autocast(nn.Sequential):
    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            return super().forward(x)


@pytest.mark.parametrize("norm", [nn.BatchNorm2d(4).eval(), nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.LayerNorm(4)])
def test_a_norm_with_f32_parameters_under_autocast(norm):
    torch.manual_seed(0)
    model, x = Autocast(nn.Conv2d(3, 4, 3), norm), torch.randn(2, 3, 6, 6)
    (got,) = run_module(torchopt.compile(model, x, capture="export"), [x])
    torch.testing.assert_close(got, model(x), atol=0.05, rtol=0.05)


class Flattening(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.Sequential(*layers).to(memory_format=torch.channels_last).eval()

    def forward(self, image):
        features = self.layers(image)
        features.permute(0, 2, 3, 1).flatten(1).add_(1)  # a view
        return features.flatten(1).relu_(), features  # a copy


@pytest.mark.parametrize("capture", CAPTURES)
def test_channels_last_weights_decide_whether_flatten_copies(capture):
    torch.manual_seed(0)
    layers = nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Upsample(scale_factor=2), nn.ConvTranspose2d(4, 3, 2)
    check(Flattening(nn.Conv2d(2, 4, 2), *layers), torch.randn(2, 2, 5, 5), capture=capture, output_type="torch")


def writes_the_inputs(x):
    a, b, c, d, e = x.exp(), x.sin(), x.cos(), x * 2, x * 3
    seen = [a.to_dense(), b.type_as(x), torch.atleast_2d(c), torch.dropout(d, 0.5, False), torch.einsum("ij->ji", e)]
    a[0] = 0.0
    b[1].neg_()
    c += 1
    d.zero_()
    e[:, 0] = 7.0
    return [each * 1 for each in seen]


def writes_one_input(x):
    a = x.exp()
    dense = a.t().to_dense()
    a[0] = 0.0
    return dense.sum(1)


def writes_the_result(x):
    a = x.exp()
    torch.einsum("ij->ji", a)[0].zero_()
    return a * 2


@pytest.mark.parametrize("capture", CAPTURES)
@pytest.mark.parametrize("function", [writes_the_inputs, writes_one_input, writes_the_result])
def test_a_result_that_is_its_input_sees_a_later_write(function, capture):
    check(function, X, capture=capture, output_type="torch")


def reads_a_size_in_a_branch(x, z):
    y, third = torch.cat([x, z]) if z.sum() > 2 else x, 0
    if z.sum() > 4:
        y = y[:]
        third = y.size(0) // 3
    return y * 1, torch.tensor([third])


@pytest.mark.parametrize("target", ["linalg-on-tensors", "stablehlo"])
def test_a_branch_that_only_reads_a_size(target):
    check(reads_a_size_in_a_branch, X[0], torch.ones(5), capture="script", optimize=True, output_type=target)


class Growing(nn.Module):
    def __init__(self):
        super().__init__()
        self.keys, self.values = torch.empty(0), torch.empty(0)

    def forward(self, x):
        rank = self.keys.dim()
        self.keys, self.values = torch.cat([self.keys, x], 1), torch.cat([self.values, -x], 1)[:, -4:]
        return self.keys.sum(1) + self.values.sum(1) + rank


class Remembering(nn.Module):
    last: Tensor | None

    def __init__(self):
        super().__init__()
        self.last = None

    def forward(self, x):
        last = self.last
        total = x.sum() if last is None else last * 2 + x.sum()
        self.last = total
        return total + 1


class Accumulating(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(0))

    def forward(self, x):
        if self.total.numel() == 0:
            self.total = torch.zeros_like(x).long()
        self.total += x.long()
        return self.total * 1


@pytest.mark.parametrize("model", [Growing, Remembering, Accumulating])
def test_state_that_starts_empty(model):
    assert_keeps_state(torchopt.compile(model(), X, "linalg-on-tensors", capture="script"), model(), X)
