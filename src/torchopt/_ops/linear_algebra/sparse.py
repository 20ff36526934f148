"""Sparse tensors are held densely, so making one is a scatter, and their products are the usual ones."""

from __future__ import annotations

from typing import Any

from torchopt._ops.common.numeric import dtype_or
from torchopt._ops.common.positions import spread
from torchopt.api import Builder, Declined, Tensor, Trait, dtypes, op
from torchopt.api.shapes import Sizes, iota, narrow, pick, product, reshape

_COMPRESSED_ROWS = 2


@op("aten._sparse_mm", "aten._sparse_sparse_matmul", "aten.smm", "aten.hspmm")
def sparse_mm(aten: Builder, a: Tensor, b: Tensor) -> Tensor:
    return a.mm(b)


@op("aten._sparse_addmm", "aten.sspaddmm")
def sparse_addmm(aten: Builder, x: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Tensor:
    return x.addmm(a, b, beta=beta, alpha=alpha)


@op("aten._sparse_sum", "aten._sparse_sum.dim")
def sparse_sum(aten: Builder, x: Tensor, *dims: Sizes) -> Tensor:
    return x.sum(*dims)


@op("aten.coalesce", traits=Trait.MAY_RETURN_INPUT)
@op("aten.to_sparse", "aten.to_sparse.sparse_dim", "aten.to_sparse_csr", "aten.to_sparse_csc")
def stored_otherwise(aten: Builder, x: Tensor, *_: Any) -> Tensor:
    return x


@op("aten.sparse_coo_tensor.indices_size", "aten._sparse_coo_tensor_unsafe")
def from_coordinates(
    aten: Builder, indices: Tensor, values: Tensor, sizes: Sizes, dtype: int | None, *_: Any
) -> Tensor:
    """Values with the same coordinates are added up."""
    count = len(sizes) - values.rank + 1
    places = aten.zeros([indices.size(1)], dtype=dtypes.INT64)
    for dim, size in enumerate(sizes[:count]):
        places = places * size + pick(indices, 0, dim)
    return reshape(spread(values.to(dtype_or(dtype, values.dtype)), 0, places, product(sizes[:count])), sizes)


@op("aten.sparse_csr_tensor.crow_col_value_size", "aten.sparse_compressed_tensor.comp_plain_value_size")
def from_rows(aten: Builder, starts: Tensor, columns: Tensor, values: Tensor, sizes: Sizes, *rest: Any) -> Tensor:
    if starts.rank != 1 or rest[1] not in (None, _COMPRESSED_ROWS):
        raise Declined("of the compressed layouts, only a single matrix in CSR is supported")
    ends = narrow(starts, 0, 1, sizes[0]).to(dtypes.INT64)
    rows = aten.searchsorted(ends, iota(aten, columns.size(0)), right=True)
    return from_coordinates(aten, aten.stack([rows, columns.to(dtypes.INT64)]), values, sizes, *rest)
