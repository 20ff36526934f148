"""Spells out what a default dtype other than float32 changes, since rules and backends know only that one."""

from __future__ import annotations

from contextlib import suppress

from torchopt._core.analysis.inference import infer_types
from torchopt._core.facts import dtypes
from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.schemas import find_schema
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.graph import Operand, type_of, values_in
from torchopt._core.rewrite.handles import Tensor
from torchopt._frontend.evaluator import Evaluator


def with_default_dtype(ev: Evaluator, name: str, operands: list[Operand]) -> list[Operand]:
    """The operands, changed so that a float result of integers or of numbers alone has the default dtype."""
    default = ev.program.default_dtype
    if default is dtypes.FLOAT32 or not (schema := find_schema(name)):
        return operands
    tensors = [x for x in values_in(operands) if isinstance(x.type, TensorType)]
    if not all(x.tensor_type.dtype.is_integral for x in tensors):
        return operands
    is_float = "pointwise" in schema.tags and any(type_of(x).kind == "float" for x in operands)
    with suppress(TypeConflict, Undecidable):
        is_float |= any(getattr(t, "dtype", None) is dtypes.FLOAT32 for t in infer_types(name, operands) or ())
    named = dict(zip((parameter.name for parameter in schema.parameters), operands))
    if not is_float or named.get("dtype") is not None:
        return operands
    if "dtype" in named:
        return list((named | {"dtype": default.code}).values())
    if name.startswith("torch.aten.masked_fill"):
        return operands
    aten = ev.builder()
    return [Tensor(aten, x).to(default).value if x in tensors and key != "condition" else x for key, x in named.items()]
