"""Writes src/torchopt/_ops/common/fits.py: polynomials for the smooth factors of the special functions.

Each is a Chebyshev interpolant, computed in 50 digits with mpmath (which PyTorch installs) and cut off where the
rest is below the rounding error of f32, or of f64.
"""

import argparse
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path

import mpmath as mp

OUTPUT = Path(__file__).parents[1] / "src" / "torchopt" / "_ops" / "common" / "fits.py"
NODES = 48
TOLERANCES = (2.0**-25, 2.0**-53)
Function = Callable[[mp.mpf], mp.mpf]
mp.mp.dps = 50


def scaled_erfcx(u: mp.mpf) -> mp.mpf:
    x = 1 / u - 3
    return mp.erfc(x) * mp.exp(x * x) * (x + 0.5)


def erfinv_ratio(w: mp.mpf) -> mp.mpf:
    """erfinv(x) / x, where w = -log(1 - x^2)."""
    x = mp.sqrt(-mp.expm1(-w))
    return mp.findroot(lambda y: mp.log(mp.erfc(y)) + w + mp.log1p(x), mp.sqrt(w)) / x


def stirling_rest(x: mp.mpf) -> mp.mpf:
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def hankel_envelope(order: mp.mpf, x: mp.mpf) -> mp.mpc:
    """P + iQ of the Bessel functions' form for large arguments."""
    return mp.hankel1(order, x) * mp.sqrt(mp.pi * x / 2) * mp.expj(mp.pi * (2 * order + 1) / 4 - x)


def of_reciprocal(function: Function) -> Function:
    return lambda u: function(1 / u)


def fits() -> dict[str, tuple[Function, float, float]]:
    root = mp.findroot(mp.digamma, 1.5)
    table = {
        "erfcx": (scaled_erfcx, 0, 1 / 3),
        "erfinv_center": (erfinv_ratio, 0, 6.25),
        "erfinv_tail": (lambda u: erfinv_ratio(1 / u**2) * u, 0.035, 0.4),
        "lgamma_small": (lambda x: mp.loggamma(x) / ((x - 1) * (x - 2)), 1, 3),
        "lgamma_large": (of_reciprocal(lambda x: stirling_rest(x) * x), 0, 1 / 3),
        "digamma_small": (lambda x: mp.digamma(x) * x / (x - root), 1, 3),
        "digamma_large": (of_reciprocal(lambda x: (mp.digamma(x) - mp.log(x)) * x), 0, 1 / 3),
    }
    for name, n in (("0", 0), ("1", 1), ("_third", mp.mpf(1) / 3)):
        reach = 0.25 if name != "_third" else 0.5625
        table[f"p{name}"] = (of_reciprocal(lambda x, n=n: hankel_envelope(n, x).real), 0, reach)
        table[f"q{name}"] = (of_reciprocal(lambda x, n=n: hankel_envelope(n, x).imag * x), 0, reach)
        table[f"k{name}"] = (of_reciprocal(lambda x, n=n: mp.besselk(n, x) * mp.exp(x) * mp.sqrt(x)), 0, 0.5625)
        if name != "_third":
            table[f"i{name}"] = (of_reciprocal(lambda x, n=n: mp.besseli(n, x) * mp.exp(-x) * mp.sqrt(x)), 0, 0.1)
    return table


def chebyshev_series(function: Function, low: float, high: float) -> list[mp.mpf]:
    angles = [mp.pi * (node + 0.5) / NODES for node in range(NODES)]
    values = [function(low + (mp.cos(angle) + 1) * (mp.mpf(high) - low) / 2) for angle in angles]
    series = [2 * mp.fsum(v * mp.cos(k * angle) for v, angle in zip(values, angles)) / NODES for k in range(NODES)]
    return [series[0] / 2, *series[1:]]


def monomials(series: list[mp.mpf], tolerance: float) -> list[float]:
    count = next(n for n in range(2, NODES) if mp.fsum(series[n:], absolute=True) < tolerance * abs(series[0]))
    total, previous, current = [mp.mpf(0)] * count, [0, 1], [1]
    for weight in series[:count]:
        for power, coefficient in enumerate(current):
            total[power] += weight * coefficient
        previous, current = current, [2 * a - b for a, b in zip([0, *current], [*previous, 0, 0])]
    return [float(coefficient) for coefficient in total]


def entry_text(name: str, function: Function, low: float, high: float) -> str:
    series, lines = chebyshev_series(function, low, high), [f'    "{name}": (\n        {low}, {high},']
    for tolerance, style in zip(TOLERANCES, (".9g", "")):
        text = ", ".join(format(value, style) for value in monomials(series, tolerance))
        lines += textwrap.wrap(f"({text}),", 120, initial_indent=" " * 8, subsequent_indent=" " * 9)
    return "\n".join([*lines, "    ),"])


def main() -> None:
    parser, table = argparse.ArgumentParser(description=__doc__), fits()
    parser.add_argument("--check", nargs="*", choices=table, help="only fail if these fits, or any, are out of date")
    if (names := parser.parse_args().check) is not None:
        text = OUTPUT.read_text()
        stale = [name for name, (_, low, high) in table.items() if f'"{name}": (\n        {low}, {high},' not in text]
        if stale := stale or [name for name in names or table if entry_text(name, *table[name]) not in text]:
            sys.exit(f"out of date: {', '.join(stale)}; run tools/fit_special_functions.py")
        return
    lines = [
        f'"""Written by tools/fit_special_functions.py with mpmath {mp.__version__}.',
        "",
        'Each fit is an interval, and polynomials on [-1, 1] for f32 and f64.\n"""',
        "",
        "FITS: dict[str, tuple[float, float, tuple[float, ...], tuple[float, ...]]] = {",
        *(entry_text(name, *fit) for name, fit in table.items()),
    ]
    OUTPUT.write_text("\n".join([*lines, "}  # fmt: skip", ""]))


if __name__ == "__main__":
    main()
