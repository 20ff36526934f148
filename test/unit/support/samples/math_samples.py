"""Operands for the mathematical ops that OpInfo does not sample, and hard cases of those that it does."""

import math

import torch

_random = torch.Generator().manual_seed(0)
NAN, INF = math.nan, math.inf
POLYNOMIALS = ["hermite_polynomial_h", "hermite_polynomial_he", "laguerre_polynomial_l", "legendre_polynomial_p"] + [
    f"{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"
]


def t(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=_random, dtype=dtype)


def ints(high, *shape):
    return torch.randint(high, shape, generator=_random)


def _elementwise():
    x, y, unit, n = t(3, 4) * 3, t(4), t(3, 4).sigmoid(), ints(9, 3, 4)
    yield (
        "special_i0 conj _neg_view _neg_view_copy arcsin arccos arctan arcsinh arccosh arctanh "
        "special_expm1 special_exp2 special_log1p special_logit special_sinc special_erf special_expit absolute "
        "negative fix special_round prims.sqrt special_erfc special_erfinv special_gammaln special_digamma special_psi",
        (x,),
    )
    yield (
        "arctan2 special_xlogy clip.Tensor multiply.Tensor greater.Tensor greater_equal.Tensor less.Tensor "
        "less_equal.Tensor not_equal.Tensor _add_relu.Tensor special_gammainc special_gammaincc",
        (x, y),
    )
    yield (
        "float_power.Tensor_Scalar xlogy.Scalar_Other special_xlogy.other_scalar special_xlog1py.other_scalar "
        "divide.Scalar true_divide.Scalar multiply.Scalar subtract.Scalar greater.Scalar greater_equal.Scalar "
        "less.Scalar less_equal.Scalar not_equal.Scalar clamp_max clamp_min floor_divide.Scalar isin.Tensor_Scalar "
        "special_zeta.other_scalar copysign.Scalar",
        *[(operand, number) for operand in (x, n) for number in (2, 1.5)],
    )
    yield (
        "float_power.Scalar xlogy.Scalar_Self special_xlogy.self_scalar special_xlog1py.self_scalar "
        "remainder.Scalar_Tensor isin.Scalar_Tensor special_zeta.self_scalar",
        (2, n + 1),
        (2.5, x),
    )
    for base in POLYNOMIALS:
        yield f"special_{base}", (unit, torch.tensor([0, 1, 9, -2])), (x, n)
        yield f"special_{base}.x_scalar", (0.3, n)
        yield f"special_{base}.n_scalar", (unit, 4)
    for operator in ("and", "or", "xor", "lshift", "rshift"):
        yield f"__{operator}__.Tensor", (n, ints(3, 4))
        yield f"__{operator}__.Scalar", (n, 3), (n.to(torch.int8) - 4, 2)
    yield (
        "bitwise_or.Scalar bitwise_xor.Scalar bitwise_left_shift.Tensor_Scalar bitwise_right_shift.Tensor_Scalar",
        (n, 2),
    )
    yield (
        " ".join(f"bitwise_{kind}.Scalar_Tensor" for kind in ("and", "or", "xor", "left_shift", "right_shift")),
        (77, n),
    )
    yield "divide.Tensor_mode", (x, y, {"rounding_mode": "floor"})
    yield "divide.Scalar_mode", (x, 2, {"rounding_mode": "trunc"})
    yield "_add_relu.Scalar special_multigammaln", (unit + 1, 2)
    yield "where.Scalar", (x > 0, 1, 2), (x > 0, 1, 2.5)
    yield "where.ScalarOther", (x > 0, n, 0.5), (x > 0, n.to(torch.uint8), 3), (x > 0, x.half(), 0.5)
    yield "hardtanh", (n, 1.5, 4.5)
    yield "view_as_real_copy view_as_real _conj_copy conj", (t(3, dtype=torch.complex64),)
    yield "view_as_complex_copy", (t(3, 2),)
    yield "ldexp.Tensor", (torch.tensor([1e-30, 1e30, 0.0, 3.0]), torch.tensor([200, -200, 9999, -148]))
    yield "special_zeta", (torch.tensor([[2.0], [3.0], [2.5], [40.0]]), torch.tensor([-30.3, -0.5, -2.0, 1e4]))
    shapes = torch.tensor([[0.01], [0.7], [3.0], [40.0], [900.0], [2e4], [3e6]])
    yield "igamma igammac", (shapes, shapes * torch.tensor([0.1, 0.9, 0.999, 1.0, 1.01, 3.0, 90.0]))


def _gradients():
    grad, x, unit = t(3, 4), t(3, 4) * 3, t(3, 4).sigmoid()
    yield (
        "gelu_backward silu_backward mish_backward hardsigmoid_backward hardswish_backward sigmoid_backward "
        "tanh_backward logit_backward",
        (grad, x),
    )
    yield "gelu_backward", (grad, x, {"approximate": "tanh"})
    yield "hardshrink_backward softshrink_backward threshold_backward", (grad, x, 0.7)
    yield "hardtanh_backward softplus_backward", (grad, x, 0.5, 2)
    yield "logit_backward", (grad, unit, 0.2)
    yield "leaky_relu_backward", (grad, x, 0.1, False)
    yield "_prelu_kernel_backward", (grad, x, t(1, 4))
    yield "rrelu_with_noise_backward", *[(grad, x, unit, 0.1, 0.4, training, False) for training in (False, True)]
    yield "elu_backward", *[(grad, 1.5, 2, 0.5, is_result, x) for is_result in (False, True)]
    yield "log_sigmoid_backward", (grad, x, (-x.abs()).exp())
    yield "glu_backward", (t(3, 2), x, 1)
    for reduction in range(3):
        incoming = t() if reduction else grad
        yield "mse_loss_backward soft_margin_loss_backward", (incoming, x, unit, reduction)
        yield "smooth_l1_loss_backward huber_loss_backward", (incoming, x, unit, reduction, 1.5)
        yield "binary_cross_entropy_backward", (incoming, unit, x.sigmoid(), grad, reduction)
        for name, scores in (("nll_loss", t(5, 3)), ("nll_loss2d", t(2, 3, 4, 2))):
            labels = ints(3, *scores[:, 0].shape)
            incoming = t() if reduction else t(*labels.shape)
            yield f"{name}_backward", (incoming, scores, labels, t(3), reduction, 1, torch.tensor(2.5))
        yield "nll_loss_backward", (t(), t(3), torch.tensor(2), None, reduction, -100, torch.tensor(1.0))


def _sequences():
    scores, labels = t(6, 3, 4).log_softmax(2), torch.tensor([[1, 1, 2], [3, 2, 0], [2, 2, 2]])
    yield "ctc_loss.IntList", (scores, labels, [6, 4, 4], [3, 2, 3], 0, 0), (scores[:, 0], labels[0], [6], [3], 0, 0)
    yield "ctc_loss.IntList", (scores, labels, [6, 4, 4], [3, 0, 3], 0, 1, True)
    yield "_ctc_loss", (scores, labels, [6, 4, 4], [3, 2, 3])
    yield "_ctc_loss.Tensor", (scores, labels, torch.tensor([6, 4, 4]), torch.tensor([3, 2, 3]))
    yield "ctc_loss.Tensor", (scores, torch.tensor([0, 1, 1, 2]), torch.tensor([6, 5, 2]), torch.tensor([3, 0, 1]), 3)


def _reductions():
    x, n = t(3, 4), ints(3, 7, 2)
    holes = torch.tensor([[1, NAN, 3, 3, NAN, 0], [-INF, -INF, 2, 2, INF, 1]])
    yield "norm.Scalar", (x, 3), (x, -INF)
    yield "norm.ScalarOpt_dim_dtype", (x, 1, [0], True, {"dtype": torch.float64})
    yield "norm.ScalarOpt_dtype", (x, None, {"dtype": torch.float64})
    yield "frobenius_norm.dim prims.sum prims.prod special_logsumexp", (x, [1])
    yield "prims.var", (x, [1], 1.0)
    yield "linalg__powsum", (x, 3, [1])
    yield "_aminmax", (x,)
    yield "_aminmax.dim _logcumsumexp", (x, 1)
    yield "_is_any_true _is_all_true", (x > 0,)
    yield "_unique", (n, True, True)
    yield "unique_dim_consecutive", (n, 0, True, True)
    yield "cummax cummin logcumsumexp cumprod median.dim nanmedian.dim", (holes, 1)
    yield "logsumexp", (holes[1:].T, [1])
    yield "logcumsumexp", (torch.tensor([-500.0, -400, 0, 300, 200]), 0)
    yield "cumprod", (torch.tensor([[0, 1e30, 1e30, 1e30], [1e-30, 1e-5, 1e30, 1e30]]), 1)
    yield "var", (t(50_000) * 0.1 + 1000,)
    yield (
        "_histogramdd_from_bin_tensors histogramdd.TensorList_bins",
        (x[:, :2], [t(4).sort()[0], t(3).sort()[0]], {"density": True}),
    )


def _transforms():
    yield "fft_fftfreq fft_rfftfreq", (5,), (6, 0.5)
    yield "fft_fft fft_rfft fft_irfft fft_ihfft", (t(2, 1500) / 40,), (t(700) / 30, 1024), (t(521) / 30,)
    spectrum = t(2, 5, 6, dtype=torch.complex64)
    yield "istft", (spectrum, 8), (spectrum, 8, 2, 6, t(6).abs() + 1, True, True, True, 11)


def _matrices():
    a, low_rank = t(2, 4, 4), t(9, 2) @ t(2, 7)
    yield "det slogdet inverse", (a,), (torch.eye(3).flip(0),)
    yield "linalg_det linalg_slogdet linalg_lu_factor_ex linalg_lu geqrf", (torch.ones(3, 3),), (torch.eye(3),)
    yield "linalg_svdvals nuclear_norm linalg_pinv.atol_rtol_float", (low_rank,), (a * 1e25,), (0 * a[0],)
    yield "linalg_eigvalsh", (t(20, 20),), (torch.ones(6, 6),), (torch.eye(4).flip(0),)
    yield "linalg_matrix_exp", (a * 4,), (torch.eye(2) * -30,)
    yield "_cholesky_solve_helper", (a, a.tril() + 4 * torch.eye(4), False)
    indefinite = t(6, 7, 7) * (1 - 0.9 * torch.eye(7))
    yield "linalg_ldl_factor_ex", (indefinite,), (torch.eye(4).flip(0),)
    yield "linalg_ldl_solve", (*torch.linalg.ldl_factor(indefinite.double()), t(6, 7, 2).double())
    waves = t(3, 5, 5, dtype=torch.complex128) * (1 - 0.9 * torch.eye(5))
    yield "linalg_svdvals linalg_pinv.atol_rtol_float", (waves[:, :3],)
    yield "linalg_eigvalsh", (waves,)
    for hermitian in (False, True):
        factors = torch.linalg.ldl_factor(waves + waves.mH * hermitian, hermitian=hermitian)
        yield "linalg_ldl_factor_ex", (waves + waves.mH * hermitian, {"hermitian": hermitian})
        yield "linalg_ldl_solve", (*factors, waves, {"hermitian": hermitian})
    yield "linalg_cond.p_str", (a, "fro"), (a, "nuc")
    yield "matrix_power", (a, 5), (a, -1)
    yield "linalg_pinv.rcond_tensor linalg_matrix_rank.tol_tensor", (a, torch.tensor([0.3, 0.01]))
    yield "linalg_matrix_rank", (low_rank, 1e-3)
    yield "nuclear_norm.dim", (a, [0, 2], True)
    yield "orgqr", torch.geqrf(a)


SAMPLES = {}
for _family in (_elementwise, _gradients, _sequences, _reductions, _transforms, _matrices):
    for _names, *_calls in _family():
        for _name in _names.split():
            SAMPLES.setdefault(_name if _name.startswith("prims.") else f"aten.{_name}", []).extend(
                (call[:-1], call[-1]) if isinstance(call[-1], dict) else (call, {}) for call in _calls
            )
