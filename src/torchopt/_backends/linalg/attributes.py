"""The attributes that `linalg` and `tensor` ops share."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any

from torchopt._core.facts.sizes import Dim
from torchopt._core.ir.graph import Attr

_DYNAMIC = -(2**63)


def mixed_array(values: Iterable[Dim], element: str = "i64") -> Attr:
    """A dense array attribute, in which a run-time size is marked as dynamic."""
    items = ", ".join(str(value if type(value) is int else _DYNAMIC) for value in values)
    return Attr(f"array<{element}: {items}>" if items else f"array<{element}>")


def segments(*lengths: int) -> dict[str, Any]:
    return {"operandSegmentSizes": mixed_array(lengths, "i32")}


@cache
def loop_attributes(accesses: tuple[tuple[int | str, ...], ...], inputs: int, reduced: tuple[int, ...]) -> Any:
    loops = range(len(reduced) + len(accesses[-1]))
    names = ", ".join(f"d{loop}" for loop in loops)
    maps = (", ".join(f"d{axis}" if type(axis) is int else str(axis) for axis in access) for access in accesses)
    kinds = (f"#linalg.iterator_type<{'reduction' if loop in reduced else 'parallel'}>" for loop in loops)
    return {
        "indexing_maps": Attr("[" + ", ".join(f"affine_map<({names}) -> ({text})>" for text in maps) + "]"),
        "iterator_types": Attr(f"[{', '.join(kinds)}]"),
    } | segments(inputs, len(accesses) - inputs)
