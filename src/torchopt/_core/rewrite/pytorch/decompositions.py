"""PyTorch's own decompositions, traced into the graph: the last resort, since it imports torch."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from torchopt._core.analysis.inference import infer_types, rule_arguments
from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.promotion import result_type
from torchopt._core.facts.schemas import Schema, find_schema
from torchopt._core.ir.graph import IRError, Op, Operand, exact_key
from torchopt._core.rewrite.binding import bind, choose_overload
from torchopt._core.rewrite.decompositions import Declined, Decomposition, find_decomposition
from torchopt._core.rewrite.handles import Scalar, Tensor, unwrap
from torchopt._core.rewrite.pytorch.expressions import build_number
from torchopt._core.rewrite.pytorch.prims import BUILDERS, aten_name

if TYPE_CHECKING:
    from torchopt._core.rewrite.builder import Builder
    from torchopt._core.rewrite.pytorch.tracing import Call, Trace

_MAX_NESTING = 12
# By op and operand types: a trace, or why there is none ("" if PyTorch has no decomposition).
_traces: dict[tuple[str, object], Trace | str] = {}


def traced_decomposition(op: Op) -> Decomposition | None:
    """A decomposition of `op` taken from PyTorch, or None if PyTorch has none for these operands.

    It builds only ops that the dialect has or that have a decomposition, never `op` itself, and else declines.
    """
    schema = find_schema(op.name)
    if schema is None or len(schema.parameters) != len(op.operands) or _trace(schema, op.operands) == "":
        return None

    def build(builder: Builder, *arguments: Any) -> Any:
        start = len(builder._created)
        results = _expand(builder, schema, unwrap(arguments), ())
        if any(built.name == op.name for built in builder._created[start:]):
            raise Declined("PyTorch has no decomposition of it into other ops")
        return tuple(results) if len(schema.results) > 1 else results

    return Decomposition(build, on_demand=True, widen_halves=False)


def _trace(schema: Schema, operands: list[Operand]) -> Trace | str:
    if any(p.alias == "w" for p in schema.parameters) or not any("Tensor" in r.type for r in schema.results):
        return ""
    try:
        arguments = rule_arguments(schema.name, operands)
    except Undecidable as error:
        return str(error)
    key = (schema.name, exact_key(arguments))
    if key not in _traces:
        _traces[key] = _record_first(schema.name, arguments)
    return _traces[key]


def _record_first(name: str, arguments: list[Any]) -> Trace | str:
    from torchopt._core.rewrite.pytorch.fake_tensors import first_line
    from torchopt._core.rewrite.pytorch.tracing import decompositions_of, record

    reason = ""
    for function in decompositions_of(name):
        try:
            trace = record(name, function, arguments)
        except (Declined, Undecidable) as error:
            reason = str(error)
        except Exception as error:  # PyTorch's decompositions raise errors of any class
            needs_values = "DataDependent" in type(error).__name__ or "symbolic" in str(error).lower()
            problem = "needs sizes or values known only at run time" if needs_values else f"fails: {first_line(error)}"
            reason = f"PyTorch's decomposition of it {problem}"
        else:
            if trace.results is not NotImplemented and all(aten_name(call.name) != name for call in trace.calls):
                return trace
    return reason


def _expand(builder: Builder, schema: Schema, operands: list[Operand], callers: tuple[str, ...]) -> Any:
    trace = "" if schema.name in callers or len(callers) > _MAX_NESTING else _trace(schema, operands)
    if isinstance(trace, str):
        raise Declined(f"PyTorch computes it with {schema.name}, which has no decomposition" if callers else trace)
    try:
        return _Replay(builder, (*callers, schema.name)).run(trace, builder.wrap(operands))
    except (IRError, TypeConflict, Undecidable) as error:
        raise Declined(f"PyTorch's decomposition of it cannot be built: {error}") from None


class _Replay:
    """Builds the calls of one trace."""

    def __init__(self, builder: Builder, callers: tuple[str, ...]) -> None:
        self.builder = builder
        self.callers = callers
        self.tensors: dict[Any, Tensor] = {}
        self.symbols: dict[Any, Callable[[], Any]] = {}

    def run(self, trace: Trace, arguments: list[Any]) -> Any:
        self.define(trace.inputs, arguments)
        for call in trace.calls:
            self.define(call.results, self.build(call))
        for assumption in trace.assumptions:
            self.builder.require(self.value(assumption), f"the sizes of the operands of {self.callers[0]} must agree")
        return self.value(trace.results)

    def define(self, traced: Any, value: Any) -> None:
        if isinstance(traced, list):
            for pair in zip(traced, value):
                self.define(*pair)
        elif isinstance(value, Tensor) and traced is not None:
            self.tensors[traced] = value.to(traced.type.dtype)  # a bool scalar has become an int on the way
            for dim, size in enumerate(traced.sizes):
                if _is_expression(size) and size.is_Symbol:
                    self.symbols.setdefault(size, cache(partial(value.size, dim)))
        elif _is_expression(traced):
            self.symbols.setdefault(traced, lambda: value)

    def value(self, traced: Any) -> Any:
        from torchopt._core.rewrite.pytorch.tracing import Traced

        if isinstance(traced, list):
            return [self.value(item) for item in traced]
        if not isinstance(traced, Traced):
            return build_number(self.builder, traced, self.symbols) if _is_expression(traced) else traced
        if traced.data is not None:
            return self.builder.constant(traced.data, traced.type.dtype, traced.sizes)
        return self.tensors[traced]

    def build(self, call: Call) -> Any:
        builder, arguments = self.builder, self.value(call.arguments)
        keywords = {key: self.value(value) for key, value in call.keywords.items()}
        if call.name in BUILDERS:
            return BUILDERS[call.name](builder, *arguments, **keywords)
        schema = find_schema(aten_name(call.name))
        if schema is None or schema.name in self.callers:
            raise Declined(f"PyTorch computes it with {aten_name(call.name)}, which has no decomposition")
        schema, operands = self.bind(schema, arguments, {key: unwrap(value) for key, value in keywords.items()})
        ours = find_decomposition(schema.name)
        if any(result.type.endswith("[]") for result in schema.results) or not (ours or "registered" in schema.tags):
            return ours.build(builder, operands) if ours else _expand(builder, schema, operands, self.callers)
        types = None
        with suppress(Undecidable):
            types = infer_types(schema.name, operands)
        if types is None:
            results = call.results if len(schema.results) > 1 else [call.results]
            if not all(hasattr(result, "sizes") for result in results):
                raise Declined(f"PyTorch computes it with {schema.name}, which has no type rule")
            types = tuple(result.type for result in results)
        return builder.op(schema.name, *operands, types=types)

    def bind(self, schema: Schema, arguments: list[Any], keywords: dict[str, Operand]) -> tuple[Schema, list[Operand]]:
        """PyTorch passes numbers where the schema has tensors. They need another overload, or become tensors."""
        slots = [index for index, p in enumerate(schema.parameters[: len(arguments)]) if p.type == "Tensor"]
        numbers = [index for index in slots if not isinstance(arguments[index], Tensor)]
        if numbers and numbers != [0]:
            with suppress(IRError):
                other = choose_overload(".".join(schema.name.split(".")[:2]), unwrap(arguments), keywords)
                if "registered" in other.tags and other.results[0].type == "Tensor":
                    return other, bind(other, unwrap(arguments), keywords)
        if numbers:
            values = [arguments[index] for index in slots]
            dtype = result_type(*(x.value.type if isinstance(x, Tensor | Scalar) else x for x in values))
            arguments = [self.builder.full([], x, dtype=dtype) if i in numbers else x for i, x in enumerate(arguments)]
        return schema, bind(schema, unwrap(arguments), keywords)


def _is_expression(value: Any) -> bool:
    return hasattr(value, "free_symbols")
