"""Powers and exponentials of matrices, and what follows from their singular values and eigenvalues."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torchopt._core.facts.dtypes import widened
from torchopt._ops.common.matrices import (
    column,
    column_numbers,
    diagonal,
    identity,
    row,
    row_numbers,
    symmetric,
    transposed,
)
from torchopt._ops.common.numeric import (
    INF,
    NAN,
    Number,
    any_holds,
    axis_of,
    dtype_or,
    filled,
    float_format,
    float_op,
    holds,
    part,
    sum_over,
    without_axes,
)
from torchopt._ops.pointwise.elementary import LN2, times_power_of_two
from torchopt._ops.reducing.norms import norm_over
from torchopt.api import Builder, Declined, Tensor, dtypes, op
from torchopt.api.shapes import as_tensor, larger, select, smaller

_MAX_SWEEPS = 40


@op("aten.linalg_matrix_power", "aten.matrix_power")
def matrix_power(aten: Builder, a: Tensor, exponent: int) -> Tensor:
    if int(exponent) == 0:
        return identity(a)
    result = base = a if exponent > 0 else a.linalg_inv()
    for bit in f"{abs(exponent):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


@float_op("aten.linalg_matrix_exp", "aten.matrix_exp", takes_complex=True)
def matrix_exp(aten: Builder, a: Tensor) -> Tensor:
    """Halves each matrix until its norm is at most 1, sums Taylor's series, and squares as often."""
    if 0 in a.shape or a.shape[-1] == 1:
        return a.exp()
    norm = sum_over(a.abs(), [a.rank - 2], True).amax([a.rank - 1], True)
    finite = norm < INF
    halvings = select(finite, (norm.log() / LN2).ceil().clamp(0), 0.0)
    small, one = a * times_power_of_two(select(finite, 1.0, NAN, norm.dtype), -halvings), identity(a)
    degree = 18 if norm.dtype is dtypes.FLOAT64 else 10

    def next_term(_: Any, divisor: Tensor, total: Tensor) -> list[Tensor]:
        return [divisor - 1, small @ total / divisor + one]

    def square(left: Tensor, power: Tensor) -> list[Tensor]:
        return [left - 1, select(left > 0, power @ power, power)]

    series = aten.loop(degree, [aten.constant(degree, norm.dtype), aten.cast(one, a.type)], next_term)[1]
    return aten.loop_while(lambda left, _: any_holds(left > 0), [halvings, series], square)[1]


# From the matrices and each column's partner: the pair's own entries, the entry that couples them, and how small
# that one must be. All are rows.
Measure = Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]


def _jacobi(matrices: Sequence[Tensor], measure: Measure, two_sided: bool) -> Sequence[Tensor]:
    """Rotates disjoint pairs of columns, all at once, until a whole sweep finds every pair uncoupled."""
    first = matrices[0]
    aten, numbers = first.builder, column_numbers(first)
    count = as_tensor(aten, first.size(-1), dtypes.INT64)

    def step(number: Tensor, quiet: Tensor, *current: Tensor) -> list[Tensor]:
        partner = (number + count - numbers) % count
        own, coupling, negligible = measure(current[0], partner)
        turns = (coupling.abs() > negligible) & partner.ne(numbers)
        gap = column(own, partner) - own
        ahead = (gap > 0) | (gap.eq(0) & (numbers < partner))
        tangent = select(ahead, coupling, -coupling) * 2 / (gap.abs() + (gap * gap + coupling * coupling * 4).sqrt())
        tangent = select(turns, tangent, 0.0)
        cosine = (tangent * tangent + 1).rsqrt()
        # As a correction to each column, so that a cosine which rounds to 1 does not lengthen it.
        sine, half_tangent = tangent * cosine, tangent * cosine / (cosine + 1)
        rotated = [x - sine * (column(x, partner) + half_tangent * x) for x in current]
        if two_sided:
            x = rotated[0]
            rotated[0] = x - transposed(sine) * (row(x, partner) + transposed(half_tangent) * x)
        return [number + 1, select(turns.any(), 0, quiet + 1), *rotated]

    def unfinished(number: Tensor, quiet: Tensor, *_: Tensor) -> Any:
        return holds((quiet < count) & (number < count * _MAX_SWEEPS))

    zero = aten.constant(0, dtypes.INT64)
    return aten.loop_while(unfinished, [zero, zero, *matrices], step)[2:]


def _as_real(a: Tensor) -> Tensor:
    """A real matrix that acts as a complex one does. It has each singular value, or Hermitian eigenvalue, twice."""
    if not a.dtype.is_complex:
        return a
    aten, real, imaginary = a.builder, a.real(), a.imag()
    return aten.cat([aten.cat(half, a.rank - 1) for half in ([real, -imaginary], [imaginary, real])], a.rank - 2)


def _sorted_once(a: Tensor, values: Tensor, count: Number, descending: bool) -> Tensor:
    """The first `count` of the values of `a`, given those of `_as_real(a)`."""
    step, last = 2 if a.dtype.is_complex else 1, values.rank - 1
    ordered = a.builder.op("aten.sort", values, last, descending)[0]
    return a.builder.op("aten.slice.Tensor", ordered, last, 0, count * step, step)


def _normalized(a: Tensor) -> tuple[Tensor, Tensor]:
    """The matrices divided by their largest entries, so that no square overflows, and those entries."""
    scale = a.abs().amax([a.rank - 2, a.rank - 1], True)
    scale = select(scale.eq(0), 1.0, scale)
    return a / scale, scale


def _orthogonalized(tall: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """U, the singular values as a row in no order, and V, where tall = U diag(values) V^T."""
    down, limits = [tall.rank - 2], float_format(tall.dtype)

    def measure(x: Tensor, partner: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        square = sum_over(x * x, down, True)
        negligible = (square * column(square, partner)).sqrt() * limits.epsilon + limits.smallest_normal**0.5
        return square, sum_over(x * column(x, partner), down, True), negligible

    unit, scale = _normalized(tall)
    columns, basis = _jacobi([unit, identity(transposed(unit))], measure, two_sided=False)
    lengths = norm_over(columns, 2, down, True)
    return columns / lengths, lengths * scale, basis


def _is_wide(a: Tensor) -> bool:
    rows, columns = a.shape[-2:]
    return rows is not None and columns is not None and rows < columns


@op("aten.linalg_svdvals")
def svdvals(aten: Builder, a: Tensor, driver: str | None = None) -> Tensor:
    count = smaller(a.size(-2), a.size(-1))
    if 0 in a.shape:
        return aten.full([*a.sizes()[:-2], count], 0, dtype=dtypes.real_of(a.dtype))
    values = _orthogonalized(_as_real(transposed(a) if _is_wide(a) else a))[1].squeeze(a.rank - 2)
    return _sorted_once(a, values, count, descending=True)


def _vectors(a: Tensor, shape: Sequence[int | None], what: str, wanted: bool) -> Tensor:
    reason = f"{what} are defined only up to sign, and PyTorch's signs depend on the LAPACK that it was built with"
    return a.builder.refused(a.type.with_shape(shape), reason) if wanted else a.builder.full([0], 0, dtype=a.dtype)


@op("aten._linalg_svd")
def svd(aten: Builder, a: Tensor, full: bool, compute_vectors: bool, driver: str | None) -> tuple[Tensor, ...]:
    values = svdvals(aten, a)
    *batch, rows, columns = a.shape
    shapes = [(rows, rows), (columns, columns)] if full else [(rows, values.shape[-1]), (values.shape[-1], columns)]
    left, right = (_vectors(a, (*batch, *shape), "singular vectors", compute_vectors) for shape in shapes)
    return left, values, right


@op("aten.linalg_svd")
def svd_with_vectors(aten: Builder, a: Tensor, full: bool, driver: str | None) -> tuple[Tensor, ...]:
    return svd(aten, a, full, True, driver)


@op("aten.svd")
def old_svd(aten: Builder, a: Tensor, reduced: bool, compute_vectors: bool) -> tuple[Tensor, ...]:
    if not compute_vectors:
        return filled(identity(a), 0), svdvals(aten, a), filled(identity(transposed(a)), 0)
    left, values, _ = svd(aten, a, not reduced, True, None)
    return left, values, svd(aten, transposed(a), not reduced, True, None)[0]


@op("aten.linalg_eigvalsh")
def eigvalsh(aten: Builder, a: Tensor, triangle: str) -> Tensor:
    if 0 in a.shape:
        return aten.full(a.sizes()[:-1], 0, dtype=dtypes.real_of(a.dtype))
    epsilon = float_format(dtypes.real_of(a.dtype)).epsilon

    def measure(x: Tensor, partner: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rows = row_numbers(x)
        own, coupling = (
            sum_over(select(rows.eq(at), x, 0.0), [x.rank - 2], True) for at in (column_numbers(x), partner)
        )
        negligible = (own.abs() + column(own, partner).abs() + epsilon) * epsilon
        return own, (coupling + column(coupling, partner)) * 0.5, negligible

    unit, scale = _normalized(_as_real(symmetric(a, triangle)))
    values = diagonal(_jacobi([unit], measure, two_sided=True)[0] * scale)
    return _sorted_once(a, values, a.size(-1), descending=False)


@op("aten._linalg_eigh", "aten.linalg_eigh")
def eigh(aten: Builder, a: Tensor, triangle: str, compute_vectors: bool = True) -> tuple[Tensor, ...]:
    return eigvalsh(aten, a, triangle), _vectors(a, a.shape, "eigenvectors", compute_vectors)


@op("aten.linalg_eig", "aten.linalg_eigvals", "aten._linalg_eigvals")
def eig(aten: Builder, a: Tensor) -> Tensor:
    raise Declined("a general matrix's eigenvalues come in an order that depends on the LAPACK of PyTorch's build")


def _significant(a: Tensor, values: Tensor, absolute: Any, relative: Any) -> Tensor:
    """Which singular values, given as rows, exceed the tolerances."""
    aten = a.builder

    def per_matrix(tolerance: Any) -> Tensor:
        tolerance = as_tensor(aten, tolerance, values.dtype)
        return tolerance.view([*tolerance.sizes(), 1, 1])

    floor = per_matrix(0.0 if absolute is None else absolute)
    if relative is None:
        default = larger(a.size(-2), a.size(-1)) * float_format(values.dtype).epsilon
        relative = select(floor > 0, 0.0, default, values.dtype)
    else:
        relative = per_matrix(relative)
    return values > floor.maximum(relative * values.amax([values.rank - 1], True))


@op("aten.linalg_pinv.atol_rtol_tensor", "aten.linalg_pinv.atol_rtol_float")
def pinv(aten: Builder, a: Tensor, absolute: Any, relative: Any, hermitian: bool) -> Tensor:
    if 0 in a.shape:
        return transposed(a)
    if _is_wide(a):
        return transposed(pinv(aten, transposed(a), absolute, relative, hermitian))
    left, values, right = _orthogonalized(_as_real(symmetric(a) if hermitian else a))
    inverse = right @ transposed(select(_significant(a, values, absolute, relative), left / values, 0.0))
    if not a.dtype.is_complex:
        return inverse
    parts, count = part(inverse, -1, 0, a.size(-2)), a.size(-1)
    return aten.complex(part(parts, -2, 0, count), part(parts, -2, count, 2 * count))


@op("aten.linalg_pinv", "aten.linalg_pinv.rcond_tensor", "aten.pinverse")
def pinv_by_ratio(aten: Builder, a: Tensor, relative: Any, hermitian: bool = False) -> Tensor:
    return pinv(aten, a, None, relative, hermitian)


@op("aten.linalg_matrix_rank.atol_rtol_tensor", "aten.linalg_matrix_rank.atol_rtol_float")
def matrix_rank(aten: Builder, a: Tensor, absolute: Any, relative: Any, hermitian: bool) -> Tensor:
    if 0 in a.shape:
        return aten.full(a.sizes()[:-2], 0, dtype=dtypes.INT64)
    values = svdvals(aten, symmetric(a) if hermitian else a).unsqueeze(a.rank - 2)
    counted = _significant(a, values, absolute, relative).to(dtypes.INT64)
    return sum_over(counted, [counted.rank - 2, counted.rank - 1])


@op("aten.linalg_matrix_rank", "aten.linalg_matrix_rank.tol_tensor")
def matrix_rank_by_floor(aten: Builder, a: Tensor, absolute: Any, hermitian: bool) -> Tensor:
    return matrix_rank(aten, a, absolute, 0.0, hermitian)


@op("aten.linalg_matrix_norm", "aten.linalg_matrix_norm.str_ord")
def matrix_norm(aten: Builder, a: Tensor, order: Number, dim: list[int], keepdim: bool, dtype: int | None) -> Tensor:
    result, axes = dtype_or(dtype, a.dtype), [axis_of(item, a.rank) for item in dim]
    a = a.to(widened(result))
    if order == "fro":
        norm = norm_over(a, 2, sorted(axes), True)
    elif order == "nuc" or abs(float(order)) == 2:
        values = svdvals(aten, a.permute([*(axis for axis in range(a.rank) if axis not in axes), *axes]))
        norm = norm_over(values, 1 if order == "nuc" else order * INF, [values.rank - 1])
        norm = norm.view([1 if axis in axes else a.size(axis) for axis in range(a.rank)])
    else:
        summed, compared = axes if abs(order) == 1 else axes[::-1]
        norm = norm_over(norm_over(a, 1, [summed], True), order * INF, [compared], True)
    return without_axes(norm, [] if keepdim else axes).to(dtypes.real_of(result))


@op("aten.linalg_cond", "aten.linalg_cond.p_str")
def cond(aten: Builder, a: Tensor, order: Number) -> Tensor:
    if 0 in a.shape:
        return aten.full(a.sizes()[:-2], 0, dtype=dtypes.real_of(a.dtype))
    if order in (None, 2, -2):
        values = svdvals(aten, a)
        largest, smallest = values.amax([values.rank - 1]), values.amin([values.rank - 1])
        return smallest / largest if order == -2 else largest / smallest
    forward, backward = (matrix_norm(aten, x, order, [-2, -1], False, None) for x in (a, a.linalg_inv()))
    return (forward * backward).nan_to_num(INF, INF, -INF)


@op("aten.nuclear_norm.dim")
def nuclear_norm_along(aten: Builder, a: Tensor, dim: list[int], keepdim: bool) -> Tensor:
    return matrix_norm(aten, a, "nuc", dim, keepdim, None)


@op("aten.nuclear_norm")
def nuclear_norm(aten: Builder, a: Tensor, keepdim: bool) -> Tensor:
    return nuclear_norm_along(aten, a, [-2, -1], keepdim)
