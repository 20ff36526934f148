"""The `_foreach` ops, which apply another op to each item of their lists."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from torchopt._core.facts.schemas import Schema, all_names, find_schema
from torchopt.api import Builder, Declined, Tensor, op

_PREFIX = "aten._foreach_"
# Those that are not simply the op of the same name.
_OTHERS: dict[str, Callable[..., Tensor]] = {
    "norm": lambda x, order, dtype: x.linalg_vector_norm(order, dtype=dtype),
    "powsum": lambda x, order, dtype: (x.abs() ** order).sum(dtype=dtype),
    "minimum": lambda x, other: x.clamp_max(other),
    "maximum": lambda x, other: x.clamp_min(other),
    "addcmul": lambda x, a, b, factor: x + a * b * factor,
    "addcdiv": lambda x, a, b, factor: x + a / b * factor,
    "clone": lambda x, memory_format: x,
}


def _for_each(schema: Schema, aten: Builder, *operands: Any) -> list[Tensor]:
    base = schema.name.removeprefix(_PREFIX).partition(".")[0]
    pairs = list(zip(schema.parameters, operands))
    counts = {len(operand) for parameter, operand in pairs if parameter.type.endswith("[]")}
    if len(counts) != 1:
        raise Declined("its lists differ in length")
    results = []
    for at in range(counts.pop()):
        items = [x[at] if p.type.endswith("[]") else x.select(0, at) if p.name == "scalars" else x for p, x in pairs]
        keywords = {p.name: item for p, item in zip(schema.parameters, items) if p.keyword_only}
        function = _OTHERS.get(base) or partial(aten.call, "aten." + base)
        results.append(function(*items[: len(items) - len(keywords)], **keywords))
    return results


for _schema in map(find_schema, (name for name in all_names() if name.startswith(_PREFIX))):
    if _schema and _schema.results and not any(parameter.alias for parameter in _schema.parameters):
        op(_schema.name)(partial(_for_each, _schema))
