"""Tensor ops that neither write nor alias: they are emitted on value tensors, with their result types."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

from torchopt._core.analysis.messages import spelling
from torchopt._core.diagnostics import codes
from torchopt._core.facts import dtypes
from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.schemas import REQUIRED, find_schema
from torchopt._core.facts.types import TensorType, Type, tensor_type
from torchopt._core.ir.graph import Op, Operand, Value, type_of
from torchopt._core.rewrite.binding import coerce, is_bool, is_bool_by_its_scalars
from torchopt._core.rewrite.decompositions import Declined, find_decomposition
from torchopt._core.rewrite.handles import Tensor, unwrap
from torchopt._frontend.default_dtype import with_default_dtype
from torchopt._frontend.evaluator import Evaluator, handles, raise_if_lost
from torchopt._frontend.folding.complex_numbers import with_complex_tensors
from torchopt._frontend.folding.queries import all_sizes, conflict, tensor_type_of
from torchopt._frontend.folding.scalars import compute
from torchopt._frontend.memory.aliasing import current, operand_of, write
from torchopt._frontend.memory.objects import literal_value, stored_tensor
from torchopt._frontend.result_types import checked, result_types
from torchopt._frontend.values import Abstract, ListCell, Lost, Ref, Refusal

_MISNUMBERED = (dtypes.COMPLEX32, dtypes.COMPLEX64)


@cache
def _coerced_parameters(name: str) -> tuple[tuple[int, str], ...] | None:
    """The operands whose constants or lists may need another type than Python suggests. None without a schema."""
    schema = find_schema(name)
    if schema is None:
        return None
    plain = ("Tensor", "int", "int[]", "bool", "str")
    return tuple((at, p.type) for at, p in enumerate(schema.parameters) if p.type.removesuffix("?") not in plain)


def with_defaults(ev: Evaluator, name: str, args: list[Abstract]) -> list[Abstract]:
    """A `torch.operator` written for an older PyTorch may lack the newest operands."""
    schema = find_schema(name)
    if schema is None or len(args) == len(schema.parameters):
        return args
    defaults = [parameter.default for parameter in schema.parameters[len(args) :]]
    if not defaults or any(default is REQUIRED for default in defaults):
        raise conflict(ev, f"it takes {len(schema.parameters)} operands, not {len(args)}")
    return args + defaults


def operands_of(ev: Evaluator, name: str, args: list[Abstract]) -> list[Operand]:
    try:
        operands = [x if type(x) is Value or type(x) is int else operand_of(ev, x) for x in args]
    except Lost:
        raise_if_lost([_content(ev, arg) for arg in args])
        raise
    for at, wanted in _coerced_parameters(name) or ():
        if at < len(operands) and type(operands[at]) is not Value and operands[at] is not None:
            operands[at] = coerce(operands[at], wanted)
        elif at < len(operands) and wanted.startswith("Scalar") and is_bool(operands[at]):
            operands[at] = compute(ev, "Int", operands[at])
    return operands


def _content(ev: Evaluator, value: Abstract) -> Abstract:
    try:
        return operand_of(ev, value)
    except Lost as lost:
        return lost


def emit_typed(ev: Evaluator, name: str, operands: list[Operand], declared: Sequence[Type] = ()) -> list[Value]:
    operands = with_default_dtype(ev, name, operands)
    types = result_types(ev, name, operands, declared)
    return ev.heap.region.block.insert(Op(name, operands, types, ev.loc)).results


def emit_call(ev: Evaluator, name: str, args: list[Abstract]) -> list[Value]:
    """Like `emit_typed`, for arguments as PyTorch takes them."""
    if complex in map(type, args):
        name, args = with_complex_tensors(ev, name, args)
    results = emit_typed(ev, name, operands_of(ev, name, args))
    if _is_bool_by_its_scalars(ev, name, args):
        return [Tensor(ev.builder(), results[0]).to(dtypes.BOOL).value]
    return results


def _is_bool_by_its_scalars(ev: Evaluator, name: str, args: list[Abstract]) -> bool:
    schema = find_schema(name) if any(map(is_bool, args)) else None
    return schema is not None and is_bool_by_its_scalars(schema, operand_of(ev, args), {})


def is_mutable(type_: Type) -> bool:
    """Whether a result of this type, or each item of it, is a mutable tensor."""
    return type_.mutable if isinstance(type_, TensorType) else any(map(is_mutable, type_.params))


def as_result(ev: Evaluator, value: Operand, declared: Type, origin: Any) -> Abstract:
    wants_mutable = declared.mutable if type(declared) is TensorType else is_mutable(declared)
    if wants_mutable and type(value) is Value and type(value.type) is TensorType:
        return Ref(value, ev.heap.time, origin)
    return value


def evaluate_functional(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    name = op.name
    if op.operator is not None:
        args = with_defaults(ev, name, args)
    if complex in map(type, args) and len(op.results) == 1:
        value = conform(ev, emit_call(ev, name, args)[0], op.result.type, "")
        return as_result(ev, value, op.result.type, (name, _frozen(args)))
    operands, results = operands_of(ev, name, args), op.results
    declared = [result.type for result in results]
    if (op.operator is not None or ev.has_bool_items) and _is_bool_by_its_scalars(ev, name, args):
        value = conform(ev, emit_call(ev, name, args)[0], declared[0], "")
        return as_result(ev, value, declared[0], (name, _frozen(args)))
    if op.operator is not None:
        _wrap_scalars(ev, name, operands)
    if declared and declared[-1].kind == "list" and declared[-1].params[0].kind == "tensor":
        return _expand_list_op(ev, op, args, operands)
    if declared and type(declared[0]) is TensorType and declared[0].dtype_or_none in _MISNUMBERED:
        _correct_dtype_operand(name, operands, declared[0])
    operands = with_default_dtype(ev, name, operands)
    new = Op(name, operands, result_types(ev, name, operands, declared), ev.loc, op.attributes.copy())
    ev.heap.region.block.insert(new)
    if op.operator is not None and not _is_registered(name):
        new.operator = op.operator
    if ListCell in map(type, args):
        args = _frozen(args)
    if len(declared) == 1:
        return as_result(ev, new.results[0], declared[0], (name, args))
    return [as_result(ev, value, type_, (name, args)) for value, type_ in zip(new.results, declared)]


def _frozen(args: list[Abstract]) -> list[Abstract]:
    """The arguments with their lists as they are now, for a layout that is worked out later."""
    return [list(arg.content) if type(arg) is ListCell else arg for arg in args]


def meant_dtype(code: Abstract, declared: Type) -> Abstract:
    """The library's FX importer numbers two complex dtypes one too high, but annotates their results rightly."""
    dtype = declared.dtype_or_none if isinstance(declared, TensorType) and not declared.mutable else None
    return dtype.code if dtype in _MISNUMBERED and code == dtype.code + 1 else code


def _correct_dtype_operand(name: str, operands: list[Operand], declared: Type) -> None:
    schema = find_schema(name)
    for at, parameter in enumerate(schema.parameters if schema else ()):
        if parameter.name == "dtype":
            operands[at] = meant_dtype(operands[at], declared)


def _is_registered(name: str) -> bool:
    schema = find_schema(name)
    return schema is not None and "registered" in schema.tags


def _wrap_scalars(ev: Evaluator, name: str, operands: list[Operand]) -> None:
    """PyTorch takes a number for a tensor; the dialect's ops do not."""
    schema = find_schema(name)
    tensors = [x for x in operands if type_of(x).kind == "tensor"]
    divides = name.startswith(("torch.aten.div", "torch.aten.true_divide")) and operands[2:] in ([], [None])
    for at, parameter in enumerate(schema.parameters if schema and tensors else ()):
        kind = type_of(operands[at]).kind
        if parameter.type == "Tensor" and kind in ("int", "float", "bool"):
            dtype = tensors[0].type.dtype
            if kind == "float" and dtype.category < dtypes.FLOAT32.category:
                dtype = ev.program.default_dtype
            elif kind == "int" and (dtype is dtypes.BOOL or (dtype.is_integral and (tensors[0].type.rank or divides))):
                dtype = dtypes.INT64  # of rank 0, so it promotes like the number
            operands[at] = ev.builder().op("aten.full", [], operands[at], dtype=dtype).value


def _expand_list_op(ev: Evaluator, op: Op, args: list[Abstract], operands: list[Operand]) -> Abstract:
    """Backends take no lists of tensors, so an op that returns one becomes its decomposition here."""
    from torchopt._core.rewrite.pytorch.decompositions import traced_decomposition

    probe = Op(op.name, operands, [result.type for result in op.results], ev.loc)
    try:
        decomposition = find_decomposition(op.name) or traced_decomposition(probe)
        if decomposition is None:
            raise Declined("it has no decomposition")
        built = decomposition.build(ev.builder(), operands)
    except TypeConflict as error:
        raise conflict(ev, str(error)) from None
    except (Declined, Undecidable) as reason:
        message = f"`{spelling(op)}` returns a list of tensors, which cannot be resolved: {reason}"
        raise Refusal(codes.RUN_TIME_CONTAINER, message, "give static sizes, or a decomposition in a plugin") from None
    finally:
        for value in probe.inputs():
            value._users.pop(probe, None)
    items = unwrap(built)
    singles = len(op.results) - 1
    if singles and isinstance(items[-1], list):
        items = items[:-1] + items[-1]
    wrapped = [as_result(ev, item, op.results[-1].type, (op.name, _frozen(args))) for item in items]
    listed = ListCell(wrapped[singles:], ev.heap.time)
    return [*wrapped[:singles], listed] if singles else listed


@handles("tensor.literal", "vtensor.literal")
def _literal(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    found = as_result(ev, literal_value(ev, op), op.results[0].type, None)
    return stored_tensor(ev, found, op) if type(found) is Ref else found


@handles("prim.NumToTensor.Scalar")
def _number_to_tensor(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    """In exported IR this op also stands for `scalar_tensor`, and then only its annotation has the dtype."""
    declared = op.results[0].tensor_type
    widest = dtypes.FLOAT64 if type_of(args[0]).kind == "float" else dtypes.INT64
    if declared.mutable or declared.dtype_or_none in (None, widest):
        return evaluate_functional(ev, op, args)
    return ev.builder().op("aten.full", [], args[0], dtype=declared.dtype).value


@handles("tensor_static_info_cast")
def _static_cast(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return conform(ev, args[0], op.results[0].type, "this tensor")


def conform(ev: Evaluator, value: Abstract, declared: Type, what: str) -> Abstract:
    """Holds a tensor against an annotation, and takes from it what `checked` does."""
    if type(value) is Ref:
        checked(ev, current(value).type, declared, what)
    elif type(value) is Value and isinstance(value.type, TensorType):
        return ev.cast(value, checked(ev, value.type, declared, what))
    return value


@handles("copy.to_tensor")
def _to_mutable(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return stored_tensor(ev, Ref(operand_of(ev, args[0]), ev.heap.time), op)


@handles("copy.to_vtensor")
def _to_value(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return operand_of(ev, args[0])


@handles("overwrite.tensor.contents")
def _overwrite(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    value, target = operand_of(ev, args[0]), current(args[1])
    checked(ev, value.type, target.type, "the new value")
    write(ev, target, ev.cast(value, target.type))
    return ()


@handles("aten.clone", "aten.lift_fresh_copy", "aten.alias_copy", "aten.detach_copy")
def _clone(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    if op.name in ev.settings.legal:
        return evaluate_functional(ev, op, args)
    declared = op.results[0].type
    return as_result(ev, conform(ev, operand_of(ev, args[0]), declared, ""), declared, ("aten.clone", args))


@handles("aten._shape_as_tensor")
def _shape_as_tensor(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    operands = [all_sizes(ev, args[0]), dtypes.INT64.code, None, False]
    type_ = tensor_type([tensor_type_of(ev, args[0]).rank], dtypes.INT64)
    return as_result(ev, ev.emit("torch.aten.tensor", operands, type_), op.results[0].type, None)


@handles("aten.where.Scalar")
def _where_of_numbers(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    default = ev.program.default_dtype
    if default is dtypes.FLOAT32 or "float" not in [type_of(number).kind for number in args[1:]]:
        return evaluate_functional(ev, op, args)
    numbers = [ev.builder().full([], number, dtype=default).value for number in args[1:]]
    return as_result(ev, emit_call(ev, "torch.aten.where.self", [args[0], *numbers])[0], op.result.type, None)
