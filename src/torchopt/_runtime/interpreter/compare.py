"""Decides whether two results are the same."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from torchopt._runtime.interpreter.tensors import describe, widen, with_sign_of
from torchopt._runtime.npz import number_text

# By the bits of a float's significand: the relative tolerance, and the absolute one for values of size 1.
_DEFAULTS = {53: (1e-7, 1e-8), 24: (1e-3, 1e-4), 11: (1e-2, 1e-2), 8: (5e-2, 5e-2)}
_HUGE = 1e30
_COARSEST = (0.25, 0.25)
# A result may stray this many times as far from the float64 result as the original program does...
_ROUNDING_MARGIN = 16
# ...but a gap of more than this share of the values is not rounding.
_ROUNDING_LIMIT = 0.05


class Tolerance(NamedTuple):
    """None follows the dtype."""

    rtol: float | None = None
    atol: float | None = None
    overall: float | None = None  # in their place, a bound on `relative_error`


class Difference(NamedTuple):
    summary: str  # completes "result 0 ..."
    detail: str = ""
    at: tuple[int, ...] | None = None  # the element that is furthest off


def compare_all(
    expected: Sequence[torch.Tensor],
    actual: Sequence[torch.Tensor],
    tolerance: Tolerance,
    exact: Sequence[torch.Tensor] = (),
) -> Difference | None:
    """The first difference, with a summary that stands alone. `exact` is `expected` as computed in float64."""
    if len(expected) != len(actual):
        return Difference(f"the number of results is {len(actual)}, but was {len(expected)}")
    for index, (wanted, got) in enumerate(zip(expected, actual)):
        if found := compare(wanted, got, tolerance, exact[index] if len(exact) == len(expected) else None):
            return found._replace(summary=f"result {index} {found.summary}")
    return None


def compare(
    expected: torch.Tensor, actual: torch.Tensor, tolerance: Tolerance, exact: torch.Tensor | None = None
) -> Difference | None:
    """NaN equals NaN. Integers must be equal, whatever the tolerance."""
    if expected.is_quantized and not actual.is_quantized:
        expected = expected.int_repr()
    expected, actual = (t.dequantize() if t.is_quantized else t.to_dense() for t in (expected, actual))
    actual = with_sign_of(actual, expected.dtype)
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        return Difference(f"is {describe(actual)}, but was {describe(expected)}")
    if tolerance.overall is not None:
        if (error := relative_error(expected, actual)) <= tolerance.overall:
            return None
        return Difference(f"is off by {error:.2g} of its size, where {tolerance.overall:.2g} is allowed")
    if expected.is_floating_point() or expected.is_complex():
        rtol, atol = _limits(expected, tolerance)
        wanted, got = widen(expected), widen(actual)
        if exact is not None and exact.shape == expected.shape:
            atol += _rounding_allowance(wanted, exact)
        wrong = ~torch.isclose(got, wanted, rtol=rtol, atol=atol, equal_nan=True)
        gaps = torch.where(wrong, (got - wanted).abs().nan_to_num(nan=torch.inf), -1)
        limits = f" by more than rtol={rtol:.2g}, atol={atol:.2g}"
    else:
        wrong = expected != actual
        gaps, limits = wrong.to(torch.uint8), ""
    if not wrong.any():
        return None
    flat = int(gaps.argmax())
    at: list[int] = []
    for size in reversed(expected.shape):
        flat, coordinate = divmod(flat, size)
        at.insert(0, coordinate)
    place = f"at {at} " if at else ""
    return Difference(
        f"{place}is {number(actual[tuple(at)])}, but was {number(expected[tuple(at)])}",
        f"{int(wrong.sum())} of the {expected.numel()} elements of this {describe(expected)} differ{limits}",
        tuple(at),
    )


def relative_error(expected: torch.Tensor, actual: torch.Tensor) -> float:
    """The root mean square of the difference, over that of `expected`. Of integers, the share that differs."""
    if expected.numel() != actual.numel():
        return math.inf
    if not (expected.is_floating_point() or expected.is_complex()):
        return float((expected != actual.reshape(expected.shape)).sum()) / max(expected.numel(), 1)
    wanted, got = widen(expected).reshape(-1), widen(actual).reshape(-1)
    if not (size := float(wanted.norm())) < _HUGE:  # a mask's huge numbers must not hide the errors of the others
        is_plain = wanted.abs() < _HUGE
        if not (wanted.isnan() == got.isnan()).all() or (got[~is_plain].abs() < 6e4).any():
            return math.inf
        wanted, got = wanted[is_plain], got[is_plain]
        size = float(wanted.norm())
    error = float((got - wanted).norm()) / (size or 1)
    return math.inf if math.isnan(error) else error


def number(element: torch.Tensor) -> str:
    return number_text(element.item(), element.dtype in (torch.float64, torch.complex128))


def preview(tensor: torch.Tensor, limit: int = 6) -> str:
    """Such as `f32[2, 8] = [1, 2, 3, 4, 5, 6, ...]`."""
    flat = (tensor.dequantize() if tensor.is_quantized else tensor.to_dense()).reshape(-1)
    items = [number(element) for element in flat[:limit]] + ["..."] * (len(flat) > limit)
    return f"{describe(tensor)} = " + (f"[{', '.join(items)}]" if tensor.dim() else items[0])


def _limits(expected: torch.Tensor, tolerance: Tolerance) -> tuple[float, float]:
    precision = round(1 - torch.tensor(torch.finfo(expected.dtype).eps).log2().item())
    rtol, atol = _DEFAULTS.get(precision, _COARSEST)
    if tolerance.rtol is not None:
        rtol, atol = tolerance.rtol, atol * min(tolerance.rtol / rtol, 1)
    return rtol, atol * _typical_size(widen(expected)) if tolerance.atol is None else tolerance.atol


def _typical_size(values: torch.Tensor) -> float:
    """The median, since one huge element must not hide errors in the rest. Masks are full of huge ones."""
    sizes = values.abs()
    sizes = sizes[(sizes > 0) & (sizes < 1e8)]
    return float(sizes.median()) if len(sizes) else 1.0


def _rounding_allowance(expected: torch.Tensor, exact: torch.Tensor) -> float:
    errors = (expected - exact).abs()
    errors = errors[errors <= _ROUNDING_LIMIT * max(_typical_size(expected), 1)]
    return _ROUNDING_MARGIN * float(errors.square().mean().sqrt()) if len(errors) else 0.0
