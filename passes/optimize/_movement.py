"""Families of ops that only move data, and the test for value semantics that the optimizer's passes share."""

from __future__ import annotations

from torchopt.api import Op, TensorType

# The result has the elements of the first operand, in the same order.
RESHAPES = tuple(
    "torch.aten." + name
    for name in (
        "view", "reshape", "_unsafe_view", "flatten.using_ints", "unflatten.int", "squeeze", "squeeze.dim", "unsqueeze"
    )
)  # fmt: skip
STATIC_CAST = "torch.tensor_static_info_cast"
COPIES = (STATIC_CAST, *("torch.aten." + name for name in ("clone", "contiguous", "alias", "detach")))
CASTS = ("torch.aten.to.dtype", "torch.prims.convert_element_type")


def on_values(op: Op) -> bool:
    """True if each tensor that the op takes or gives has a known rank and dtype, and nothing can write to it."""
    types = [value.type for value in op.inputs() + op.results]
    return all(type_.complete and not type_.mutable for type_ in types if isinstance(type_, TensorType))
