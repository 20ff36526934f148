"""Ops on ints, floats, bools and strings: folded on constants, and else emitted in a form that backends take."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable
from typing import Any

from torchopt._core.analysis.messages import spelling
from torchopt._core.diagnostics import codes
from torchopt._core.facts import dtypes, types
from torchopt._core.facts.conditions import COMPARISONS, compare
from torchopt._core.facts.schemas import find_schema
from torchopt._core.facts.sizes import ARITHMETIC
from torchopt._core.ir.graph import Device, Op, Operand, Value, type_of
from torchopt._frontend.evaluator import Evaluator, handles
from torchopt._frontend.folding.sizes import number_for, symbolic
from torchopt._frontend.values import Abstract, ListCell, Raises, Refusal, VagueText

_MATH = (
    "sqrt exp expm1 log log1p log10 sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc "
    "lgamma gamma fabs copysign fmod degrees radians isnan isinf isfinite floor ceil gcd ldexp".split()
)
_TEXT_METHODS = (
    "lower upper strip lstrip rstrip startswith endswith replace find isdigit isalpha capitalize title".split()
)
_FOLDS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in (*COMPARISONS, "add", "sub", "mul", "neg", "floordiv", "abs")},
    **{name: getattr(math, name) for name in _MATH},
    **{name: getattr(str, name) for name in _TEXT_METHODS},
    "factorial": lambda n: math.factorial(min(n, 66)),  # from there on, the lowest 64 bits are 0
    "div": lambda a, b: a / b if b else a * math.copysign(math.inf, b),
    "remainder": operator.mod,
    "pow": math.pow,
    "round": round,
    "min": min,
    "max": max,
    "divmod": divmod,
    "Int": int,
    "Float": float,
    "Bool": bool,
    "__and__": operator.and_,
    "__or__": operator.or_,
    "__xor__": operator.xor,
    "__not__": operator.not_,
    "__lshift__": lambda a, b: a << min(b, 64),
    "__rshift__": operator.rshift,
    "__round_to_zero_floordiv": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "__range_length": lambda low, high, step: max(0, -((low - high) // step)),
    "__derive_index": lambda index, start, step: start + index * step,
    "ord": ord,
    "chr": chr,
}  # fmt: skip
_BITWISE = {
    "__and__": "bitwise_and", "__or__": "bitwise_or", "__xor__": "bitwise_xor", "__lshift__": "bitwise_left_shift",
    "__rshift__": "bitwise_right_shift",
}  # fmt: skip
_RESULT_KINDS: dict[str, Callable[[Any], Any]] = {"int": int, "float": float, "bool": bool}


def is_scalar_op(name: str) -> bool:
    schema = find_schema(name)
    if schema is None or name.split(".")[2] not in _FOLDS:
        return False
    return all("Tensor" not in p.type and "[]" not in p.type for p in (*schema.parameters, *schema.results))


def evaluate_scalar_op(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    name = op.name.split(".")[2]
    if any(type(arg) is VagueText for arg in args):
        if name != "add":
            raise _at_run_time(ev)
        return VagueText(args[0] + args[1])
    found = compute(ev, name, *args)
    if len(op.results) != 1:
        return found
    kind = op.results[0].type.kind
    if type(found) is Value:
        return compute(ev, kind.capitalize(), found) if kind in _RESULT_KINDS else found
    return _RESULT_KINDS[kind](found) if kind in _RESULT_KINDS else found


def compute(ev: Evaluator, name: str, *args: Operand) -> Operand:
    """The scalar operation `name`, such as `add` or `lt`, with Python's meaning and 64-bit ints."""
    if not any(type(arg) is Value for arg in args):
        try:
            found = _FOLDS[name](*args)
        except (ArithmeticError, ValueError) as error:
            if name not in _MATH and name != "pow":
                raise Raises(f"{type(error).__name__}: {error}") from None
            found = (
                math.inf
                if isinstance(error, OverflowError)
                else -math.inf
                if name == "log" and not args[0]
                else math.nan
            )
        if type(found) is str:
            ev.spend(len(found) // 64)
        return (found + 2**63) % 2**64 - 2**63 if type(found) is int else found
    kinds = {type_of(arg).kind for arg in args}
    if not kinds <= {"int", "float", "bool", "number"}:
        raise _at_run_time(ev)
    if name in ("Int", "Float", "Bool"):
        return _convert(ev, args[0], name.lower())
    if kinds == {"bool"}:
        return _logic(ev, name, args)
    if kinds <= {"int", "bool"} and (found := _int_op(ev, name, [_convert(ev, x, "int") for x in args])) is not None:
        return found
    return _float_op(ev, name, [_convert(ev, arg, "float") for arg in args])


def select(ev: Evaluator, condition: Operand, a: Operand, b: Operand) -> Operand:
    """`a if condition else b` for ints."""
    if type(condition) is not Value:
        return a if condition else b
    return compute(ev, "add", b, compute(ev, "mul", _convert(ev, condition, "int"), compute(ev, "sub", a, b)))


def _at_run_time(ev: Evaluator) -> Refusal:
    message = f"`{spelling(ev.op)}` is supported only on constants, and an operand is known only at run time"
    return Refusal(codes.UNSUPPORTED_CONSTRUCT, message, "compute it with tensor ops instead", deferred=True)


def _convert(ev: Evaluator, value: Operand, kind: str) -> Operand:
    if type(value) is not Value:
        return _RESULT_KINDS[kind](value)
    source = value.type.kind
    if source == kind:
        return value
    if kind == "bool" and value.producer is not None and value.producer.name == "torch.aten.Int.bool":
        return value.producer.operands[0]
    if kind == "float":
        return ev.emit_once(
            "torch.aten.Float.Scalar", [_convert(ev, value, "int") if source == "bool" else value], types.FLOAT
        )
    if kind == "bool":
        return compute(ev, "ne", value, 0)
    return ev.emit_once("torch.aten.Int." + ("Scalar" if source == "number" else source), [value], types.INT)


def _logic(ev: Evaluator, name: str, args: tuple[Operand, ...]) -> Operand:
    if name == "__not__":
        producer = args[0].producer
        if producer is not None and producer.name == "torch.aten.__not__":
            return producer.operands[0]
        return ev.emit_once("torch.aten.__not__", list(args), types.BOOL)
    if name not in ("__and__", "__or__"):
        return compute(ev, "ne" if name == "__xor__" else name, *(_convert(ev, arg, "int") for arg in args))
    for constant, other in (args, args[::-1]):
        if type(constant) is bool:
            return other if constant == (name == "__and__") else constant
    return ev.emit_once(f"torch.aten.{name}.bool", list(args), types.BOOL)


def _int_op(ev: Evaluator, name: str, args: list[Operand]) -> Operand:
    """None for an operation that works in floats."""
    if name == "__derive_index":
        return compute(ev, "add", args[1], compute(ev, "mul", args[0], args[2]))
    if name == "__range_length":
        return compute(
            ev, "max", 0, compute(ev, "neg", compute(ev, "floordiv", compute(ev, "sub", *args[:2]), args[2]))
        )
    if name in ("floor", "ceil", "neg", "abs"):
        negated = args[0] if name in ("floor", "ceil") else compute(ev, "sub", 0, args[0])
        return compute(ev, "max", args[0], negated) if name == "abs" else negated
    if len(args) != 2:
        return None
    a, b = args
    if name in COMPARISONS:
        answer = ev.facts.holds(compare(name, symbolic(ev, a), symbolic(ev, b)))
        return ev.emit_once(f"torch.aten.{name}.int", args, types.BOOL) if answer is None else answer
    if name == "remainder":
        return compute(ev, "sub", a, compute(ev, "mul", compute(ev, "floordiv", a, b), b))
    if name == "divmod":
        return compute(ev, "floordiv", a, b), compute(ev, "remainder", a, b)
    if name in ("__lshift__", "__rshift__") and type(b) is int and 0 <= b < 63:
        return compute(ev, "mul" if name == "__lshift__" else "floordiv", a, 1 << b)
    if name in _BITWISE:
        return _through_tensors(ev, _BITWISE[name], args, dtypes.INT64)
    if name not in ARITHMETIC:
        return None
    if name == "floordiv" and b == 0:
        raise Raises("ZeroDivisionError: integer division by zero")
    full_name = f"torch.{'prim' if name in ('min', 'max') else 'aten'}.{name}.int"
    size = ARITHMETIC[name](symbolic(ev, a), symbolic(ev, b))
    same = next((x for x in args if type(x) is Value and symbolic(ev, x) == size), None)
    return number_for(ev, size, lambda: same or ev.emit_once(full_name, args, types.INT))


def _float_op(ev: Evaluator, name: str, args: list[Operand]) -> Operand:
    if name in ("add", "sub", "mul", "div"):
        return ev.emit_once(f"torch.aten.{name}.float", args, types.FLOAT)
    if name in ("eq", "lt", "gt", "ge"):
        return ev.emit_once(f"torch.aten.{name}.float", args, types.BOOL)
    if name == "le":
        return compute(ev, "ge", args[1], args[0])
    if name == "ne":
        return compute(ev, "__not__", compute(ev, "eq", *args))
    if name == "neg":
        return compute(ev, "mul", args[0], -1.0)
    if name == "log" and len(args) == 2:
        return compute(ev, "div", *(compute(ev, "log", arg) for arg in args))
    if name.startswith("__") or name in ("divmod", "gcd", "gamma", "factorial", "ldexp", "degrees", "radians"):
        raise _at_run_time(ev)
    tensor_op = {"min": "minimum", "max": "maximum", "fabs": "abs", "floordiv": "floor_divide"}.get(name, name)
    return _through_tensors(ev, tensor_op, args, dtypes.FLOAT64)


def _through_tensors(ev: Evaluator, tensor_op: str, args: list[Operand], dtype: dtypes.DType) -> Value:
    """The dialect has few ops on numbers, so the others go through tensors of rank 0."""
    tensors = [ev.emit("torch.prim.NumToTensor.Scalar", [arg], types.tensor_type((), dtype)) for arg in args]
    result = ev.builder().call("aten." + tensor_op, *tensors).value
    kind = result.type.dtype.kind
    return ev.emit(f"torch.aten.{kind.capitalize()}.Tensor", [result], types.parse_type("!torch." + kind))


@handles("constant.number")
def _constant_number(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return op.attributes["value"].value


def text_of(value: Abstract) -> str:
    """What `str` gives in the program, with `?` for each part known only at run time."""
    items = value.content if type(value) is ListCell else value
    if isinstance(items, list | tuple):
        parts = [text_of(item) for item in items]
        text = ("[%s]" if isinstance(items, list) else "(%s)") % ", ".join(parts)
        return VagueText(text) if any(type(part) is VagueText for part in parts) else text
    if type(value) is VagueText:
        return value
    return str(value) if value is None or isinstance(value, str | int | float) else VagueText("?")


@handles("aten.format", "aten.percentFormat", takes_lost=True)
def _format(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    parts = [text_of(arg) for arg in args]
    fillers = iter(parts[1:])
    text = re.sub(r"\{\}" if op.name.endswith(".format") else r"%[\d.]*\w", lambda _: next(fillers, ""), parts[0])
    return VagueText(text) if any(type(part) is VagueText for part in parts) or "percent" in op.name else text


@handles("aten.str", takes_lost=True)
def _str(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return text_of(args[0])


@handles("aten.device", "aten.device.with_index")
def _device(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return Device(":".join(map(text_of, args)))


@handles("prim.type")
def _device_type(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return text_of(args[0]).partition(":")[0]


@handles(
    "aten.is_grad_enabled", "aten.is_autocast_enabled", "aten.is_autocast_cpu_enabled", "aten.has_torch_function",
    "aten._get_tracing_state",
)  # fmt: skip
def _switched_off(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    """The compiled program is the one that runs for inference, with no modes on."""
    return False


@handles("aten.is_scripting")
def _is_scripting(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return True


@handles(
    "aten.warn",
    "aten.set_grad_enabled",
    "aten.sym_constrain_range.*",
    "aten.sym_constrain_range_for_size",
    takes_lost=True,
)
def _no_effect(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return ()


@handles("prim.Print", takes_lost=True)
def _print(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    ev.warn(codes.UNSUPPORTED_CONSTRUCT, "`print` is dropped, because no backend can print", "return the value instead")
    return ()
