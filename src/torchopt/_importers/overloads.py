"""PyTorch records `x // 2` under the overload for two tensors, which the dialect does not allow."""

from __future__ import annotations

from torchopt._core.facts.schemas import find_schema, overloads


def overload_for_number(name: str) -> str | None:
    """The overload of an op such as `aten.div.Tensor_mode` that takes a number where this has its second tensor."""
    own = find_schema(name)
    other = find_schema(name.replace(".Tensor", ".Scalar") if name.count(".") > 1 else f"{name}.Scalar")
    if own is None or other is None or [p.name for p in own.parameters] != [p.name for p in other.parameters]:
        return None
    return other.name if [p.type for p in other.parameters[:2]] == ["Tensor", "Scalar"] else None


def overload_for_tensor(name: str) -> str | None:
    """The reverse, for a complex number, which only a tensor can hold."""
    base = ".".join(name.split(".")[:2])
    return next(
        (schema.name for schema in overloads(base) if name != schema.name and overload_for_number(schema.name) == name),
        None,
    )
