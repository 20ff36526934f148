"""The mathematical decompositions keep their precision over the whole domain, and take complex numbers."""

import subprocess
import sys
from pathlib import Path

import mpmath
import pytest
import torch
from decomposing import to_primitives
from harness import assert_same, execute, op_module
from math_samples import INF, NAN, t

EXTREMES = [0.0, 1e-40, 1e-20, 1e-4, 0.25, 0.5, 1.0, 1.5, 2.0, 3.0, 10.5, 30.0, 88.0, 1e3, 1e20, 3e38, INF]
EXTREMES = torch.tensor([*EXTREMES, *(-x for x in EXTREMES), NAN])


def run(name, *args):
    """(what the decomposition gives, what eager PyTorch gives)"""
    module, inputs, expected = op_module(name, *args)
    tensors = [x.type for op in to_primitives(module).walk() for x in op.results if x.type.kind == "tensor"]
    if not any(getattr(x, "dtype", None) in (torch.float64, torch.complex128) for x in [*inputs, *expected]):
        assert all(type_.dtype.name != "f64" for type_ in tensors)
    return execute(module, inputs), expected


def words(text):
    return pytest.mark.parametrize("name", text.split())


@words(
    """acos acosh angle asin asinh atan atanh celu cosh digamma elu erfc erfinv exp2 frac frexp.Tensor hardshrink
    hardsigmoid hardswish i0 isfinite isinf lgamma log10 log2 log_sigmoid logit mish nan_to_num selu sign signbit silu
    sinc sinh softplus softshrink special_entr special_erfcx special_i0e special_i1 special_i1e special_log_ndtr
    special_modified_bessel_k0 special_modified_bessel_k1 special_ndtri special_scaled_modified_bessel_k1 tan trunc"""
)
def test_unary_ops_over_the_whole_domain(name):
    for dtype, tolerance in ((torch.float32, 3e-5), (torch.float64, 1e-11)):
        grid = [
            EXTREMES.to(dtype),
            torch.linspace(-12, 12, 201, dtype=dtype),
            1 - torch.logspace(-7, 0, 15, dtype=dtype),
        ]
        torch.testing.assert_close(*run(f"aten.{name}", torch.cat(grid)), rtol=tolerance, atol=1e-37, equal_nan=True)


@words("copysign.Tensor fmax fmin heaviside hypot isclose logaddexp special_xlog1py xlogy.Tensor")
def test_binary_ops_on_extremes(name):
    results = run(f"aten.{name}", EXTREMES[:, None], EXTREMES)
    torch.testing.assert_close(*results, rtol=1e-5, atol=1e-37, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_nextafter_and_frexp_are_exact(dtype):
    powers = 2.0 ** torch.arange(-1074, 1024, dtype=torch.float64)
    x = torch.cat([powers, -powers, powers * 1.37, EXTREMES]).to(dtype)
    x = torch.cat([x, x.nextafter(torch.zeros_like(x))])
    toward = torch.tensor([[-INF], [0.0], [INF], [NAN]], dtype=dtype)
    torch.testing.assert_close(*run("aten.nextafter", x, toward), rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(*run("aten.frexp.Tensor", x), rtol=0, atol=0, equal_nan=True)


def test_logarithms_of_exact_powers_are_whole():
    for name, base, count in (("aten.log2", 2.0, 127), ("aten.log10", 10.0, 10)):
        assert run(name, base ** torch.arange(count))[0][0].tolist() == list(range(count))


# In f64, PyTorch's own versions of these are right to only some 7 digits.
@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("special_bessel_j0", lambda x: mpmath.besselj(0, x)),
        ("special_bessel_j1", lambda x: mpmath.besselj(1, x)),
        ("special_bessel_y0", lambda x: mpmath.bessely(0, abs(x))),
        ("special_bessel_y1", lambda x: mpmath.bessely(1, abs(x))),
        ("special_airy_ai", mpmath.airyai),
    ],
)
def test_oscillating_functions_in_double_precision(name, exact):
    x = torch.linspace(0.01 if "_y" in name else -20, 20, 30, dtype=torch.float64)
    expected = torch.tensor([float(exact(value)) for value in x.tolist()], dtype=torch.float64)
    torch.testing.assert_close(run(f"aten.{name}", x)[0][0], expected, rtol=1e-12, atol=1e-13)


def _complex_calls():
    z, w = t(3, 3, dtype=torch.complex64), t(3, dtype=torch.complex64)
    names = "abs reciprocal exp expm1 log log1p sqrt rsqrt sin cos tanh sigmoid neg logical_not sum prod"
    for name in names.split():
        yield name, (z,)
    names = "add.Tensor sub.Tensor mul.Tensor div.Tensor pow.Tensor_Tensor eq.Tensor ne.Tensor logical_and"
    for name in names.split():
        yield from ((name, operands) for operands in ((z, w), (t(2, 1, 1), z), (w, t(2, 3).double())))
    for name in ["add.Scalar", "rsub.Scalar", "mul.Scalar", "div.Scalar", "pow.Tensor_Scalar", "eq.Scalar"]:
        yield from ((name, (z, number)) for number in (0, 3, -1.5) if number or "div" not in name)
    yield "div.Tensor", (z * 1e30, w * 1e30)
    yield "sqrt", (torch.tensor([-4 + 0j, complex(-4, -0.0), 0j]),)
    yield "tanh", (z * 100,)
    yield "mm", (z, z)
    yield "cumsum", (z, 0)
    yield "cat", ([z, t(1, 3)], 0)
    yield "where.self", (t(3) > 0, z, w)
    yield "constant_pad_nd", (z, [1, 0], 2.0)
    yield "to.dtype", (z, torch.complex128)
    yield "to.dtype", (z, torch.bool)
    yield "conv1d", (z[None], z[:, :, None], w)


@pytest.mark.parametrize(("name", "args"), list(_complex_calls()))
def test_complex_primitives_split_into_real_ones(name, args):
    module, inputs, expected = op_module(f"aten.{name}", *args)
    for op in to_primitives(module).walk():
        if any(x.type.kind == "tensor" and x.type.dtype.is_complex for x in (*op.inputs(), *op.results)):
            assert op.name in ("torch.aten.complex", "torch.aten.real", "torch.aten.imag", "func.return")
    assert_same(execute(module, inputs), expected)


@pytest.mark.parametrize("name", ["linalg_det", "linalg_svdvals", "cumprod", "fft_rfft", "linalg_qr", "median"])
def test_the_output_does_not_grow_with_the_input(name):
    def count(size):
        extra = [0] if name == "cumprod" else []
        return len(to_primitives(op_module(f"aten.{name}", t(size, size), *extra)[0]).walk())

    assert count(4) == count(60)


def test_the_index_of_decompositions_is_up_to_date():
    subprocess.run([sys.executable, Path(__file__).parents[3] / "tools/index_ops.py", "--check"], check=True)
