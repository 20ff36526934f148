"""Complex constants. The dialect's scalars are real, so an op takes one as a tensor of rank 0."""

from __future__ import annotations

from torchopt._core.diagnostics import codes
from torchopt._core.facts import dtypes
from torchopt._core.facts.schemas import find_schema, overloads
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.graph import Op, Value, type_of
from torchopt._frontend.evaluator import Evaluator, handles
from torchopt._frontend.memory.aliasing import operand_of
from torchopt._frontend.values import Abstract, Ref, Refusal


@handles("aten.Complex.*")
def _complex(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    if not all(isinstance(arg, int | float | complex) for arg in args):
        message = "a complex number is supported only as a constant, and a part of this one is known only at run time"
        raise Refusal(codes.UNSUPPORTED_CONSTRUCT, message, "use `torch.complex` on tensors", deferred=True)
    return complex(*args)


def with_complex_tensors(ev: Evaluator, name: str, args: list[Abstract]) -> tuple[str, list[Abstract]]:
    """The overload that takes tensors where `args` has complex numbers, and its arguments. Or else these as given."""
    schema = find_schema(name)
    if schema is None:
        return name, args
    wanted = ["Tensor" if type(arg) is complex else p.type for p, arg in zip(schema.parameters, args)]
    siblings = overloads(".".join(schema.name.split(".")[:2]))
    other = next((each for each in siblings if [p.type for p in each.parameters] == wanted), None)
    if other is None:
        return name, args
    partners = [type_of(operand_of(ev, arg)) for arg in args if type(arg) in (Ref, Value)]
    floats = [dtypes.real_of(t.dtype) for t in partners if isinstance(t, TensorType) and t.dtype.category >= 2]
    dtype = dtypes.FLOAT64 if dtypes.FLOAT64 in (floats or [ev.program.default_dtype]) else dtypes.FLOAT32
    aten = ev.builder()

    def as_tensor(number: complex) -> Value:
        return aten.complex(aten.constant(number.real, dtype), aten.constant(number.imag, dtype)).value

    return "torch." + other.name, [as_tensor(arg) if type(arg) is complex else arg for arg in args]
