"""Sorting and top-k on integer keys, each of which holds a value and its position."""

from __future__ import annotations

from torchopt.api import Decline, Module, Op, Pass, PassContext, Rewriter, Tensor, dtypes, pattern
from torchopt.api.shapes import along, iota, join, select

_FEW = 16  # so many of the first are picked one after another, and the rest is not sorted
_POSITION = 2**32


class TorchTuneSorts(Pass, name="torch-tune-sorts"):
    """Sort one integer for each float and its position, and pick the first few without sorting at all."""

    per_function = True

    def run(self, module: Module, ctx: PassContext) -> None:
        ctx.rewrite(module, [sorts])


@pattern("torch.aten.sort")
def sorts(op: Op, aten: Rewriter) -> Decline | None:
    x = aten.wrap(op.self)
    if len(op.inputs()) > 1 or not x.rank or 0 in x.shape or not x.dtype.is_float or x.dtype.bits not in (16, 32):
        return Decline("its values do not fit in half a key, or its settings are known only at run time")
    dim = op.dim % x.rank
    keys = _keys(x, dim, op.descending)
    users = [user for result in op.results for user in result.users]
    count = max((_end_of_slice(user, dim, x.rank) for user in users), default=0)
    if not count <= min(_FEW, x.shape[dim] or 0):
        order = keys.sort(dim)[0] & _POSITION - 1
        aten.replace(op, x.gather(dim, order), order)
        return None
    picked = [keys.amin([dim], True)]
    for _ in range(int(count) - 1):
        picked.append(select(keys > picked[-1], keys, 2**63 - 1).amin([dim], True))
    order = join(picked, dim) & _POSITION - 1
    for old, new in zip(op.results, (x.gather(dim, order), order)):
        for user in old.users:
            aten.replace(user, new.slice(*user.operands[1:]))
    aten.erase(op)
    return None


def _keys(x: Tensor, dim: int, descending: bool) -> Tensor:
    """Their order is that of a stable sort, in which NaN is the largest value and the two zeros are equal."""
    wide = x.to(dtypes.FLOAT32)
    size = select(wide.ne(wide), 2**31 - 1, x.builder.op("aten.view.dtype", wide, dtypes.INT32) & 2**31 - 1)
    ranks = select(wide < 0, -size, size).to(dtypes.INT64)
    return ranks * (-_POSITION if descending else _POSITION) + along(iota(x.builder, x.size(dim)), dim, x.rank)


def _end_of_slice(op: Op, dim: int, rank: int) -> float:
    """How many of the first elements along the axis the op reads."""
    is_known = op.family == "aten.slice" and len(op.inputs()) == 1 and op.dim % rank == dim
    return op.end if is_known and (op.start or 0) >= 0 and (op.end or 0) > 0 else float("inf")
