"""Evaluates ONNX ops inside the frontend, which folds their shape arithmetic and follows their control flow."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import ONNX_NODE
from torchopt._core.facts import types
from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.bindings import ir
from torchopt._core.ir.graph import IRError, Op, Value, type_of
from torchopt._core.ir.onnx_form import DOMAIN, MICROSOFT, OPSET, OPSETS, PREFIX, node_attributes, plain
from torchopt._core.rewrite.decompositions import Declined
from torchopt._core.rewrite.handles import unwrap
from torchopt._core.rewrite.onnx_table import OURS, PLUGINS
from torchopt._frontend import dispatch
from torchopt._frontend.evaluator import Evaluator, Handler, handles, raise_if_lost
from torchopt._frontend.tensors import evaluate_functional
from torchopt._frontend.values import Abstract, MaybeNone, Refusal
from torchopt._importers.onnx import control_flow
from torchopt._importers.onnx.node import Node

# The most used first. Each is imported only if those before it lack the op.
_FAMILIES = [
    "elementwise", "movement", "layers", "indexing", "reductions", "windows", "quantized", "resize", "recurrent",
    "signal", "detection", "fused", "attention",
]  # fmt: skip
_NOT_NUMERIC = {
    **dict.fromkeys(
        ["StringConcat", "StringNormalizer", "StringSplit", "RegexFullMatch", "TfIdfVectorizer"], "works on text"
    ),
    "ImageDecoder": "decodes image files",
}
_OWN_FUNCTION = "a plugin can define it with `torchopt.api.onnx_op`"


def classify(op: Op) -> Handler:
    return _evaluate if op.name.startswith(PREFIX) else dispatch.classify(op)


@cache
def _ours(op_type: str, domain: str) -> Callable[..., Any] | None:
    for family in _FAMILIES:
        if domain in OURS.get(op_type, ()):
            break
        importlib.import_module(f"torchopt._importers.onnx.ops.{family}")
    return OURS.get(op_type, {}).get(domain)


def _function_of(op: Op) -> Op:
    while op.parent is not None and op.name != "func.func":
        op = op.parent
    return op


def _domain_of(op: Op, op_type: str, function: Op, opset: int) -> str:
    """Other importers leave the domain out, so then it must be guessed."""
    if DOMAIN in op.attributes or OPSETS not in function.attributes:
        return op.attributes.get(DOMAIN, "")
    imported = plain(function.attributes[OPSETS])
    if op_type in ("Attention", "RotaryEmbedding"):  # both domains have them
        is_fused = opset < 23 or (op_type == "Attention" and PREFIX + "num_heads" in op.attributes)
        return MICROSOFT if is_fused and MICROSOFT in imported else ""
    found = (domain for domain in ["", *imported] if domain in PLUGINS.get(op_type, ()) or _ours(op_type, domain))
    return next(found, "")


@handles(takes_lost=True)
def _evaluate(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    if op.name in ev.settings.legal:
        raise_if_lost(args)
        return evaluate_functional(ev, op, args)
    op_type, function = op.name[len(PREFIX) :], _function_of(op)
    opset = plain(op.attributes.get(OPSET) or function.attributes.get(OPSET) or 0)
    domain, attributes = _domain_of(op, op_type, function, opset), node_attributes(op.attributes)
    title = f"{domain}{'.' * bool(domain)}{op_type}"
    _describe(ev, op, title, opset)
    structural = None if domain else control_flow.HANDLERS.get(op_type)
    converter = PLUGINS.get(op_type, {}).get(domain) or (None if structural else _ours(op_type, domain))
    try:
        if not (structural or converter):
            results = _from_the_standard(ev, op, title, opset, attributes, args)
        elif converter:
            raise_if_lost(args)
            results = _convert(ev, op, converter, opset, attributes, args)
        else:
            assert structural is not None
            raise_if_lost([x for x in args if not isinstance(x, MaybeNone)])
            results = _call(structural, (ev, op, *args), attributes | ({"opset": opset} if op_type == "Scan" else {}))
    except (Declined, Undecidable, IRError, TypeConflict) as error:
        inputs = ", ".join(x.type.describe() for x in args if type(x) is Value and isinstance(x.type, TensorType))
        code = codes.TYPE_CONFLICT if isinstance(error, TypeConflict) else codes.UNSUPPORTED_CONSTRUCT
        raise Refusal(code, f"cannot compile ONNX's `{title}` (opset {opset}) on ({inputs}): {error}", "") from None
    if len(results) < len(op.results) and any(result.has_users for result in op.results[len(results) :]):
        raise Refusal(codes.UNSUPPORTED_CONSTRUCT, f"output {len(results)} of ONNX's `{title}` is not supported", "")
    results = [*results, *[None] * len(op.results)][: len(op.results)]
    return results[0] if len(results) == 1 else results


def _describe(ev: Evaluator, op: Op, title: str, opset: int) -> None:
    """Other importers give a node only its name for a location, which becomes the description that ours give."""
    if type(op.loc) is not tuple and op.loc is not None and isinstance(op.loc, ir.NameLoc):
        name = str(op.loc)[5:].partition('"')[0]
        if not name.startswith(ONNX_NODE):
            ev.loc = ir.Location.name(f"{ONNX_NODE}`{name}` ({title}, opset {opset})", context=op.loc.context)


def _convert(
    ev: Evaluator, op: Op, converter: Any, opset: int, attributes: dict[str, Any], args: list[Abstract]
) -> list[Abstract]:
    if not all(x is None or (type(x) is Value and isinstance(x.type, TensorType)) for x in args):
        raise Declined("an input is a sequence, where a tensor is needed")
    while args and args[-1] is None:
        args = args[:-1]
    node = Node(ev, op, opset)
    found = _call(converter, (node, *node.aten.wrap(args)), attributes)
    return unwrap(found) if isinstance(found, tuple | list) else [unwrap(found)]


def _call(function: Callable[..., Any], arguments: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
    try:
        return function(*arguments, **attributes)
    except (TypeError, AttributeError, IndexError, KeyError, ValueError, ZeroDivisionError) as error:
        try:
            inspect.signature(function).bind(*arguments, **attributes)
        except TypeError as mismatch:
            raise Declined(f"its inputs and attributes are not those that we know: {mismatch}") from None
        raise Declined(f"its inputs and attributes do not fit together ({error})") from None


def _from_the_standard(
    ev: Evaluator, op: Op, title: str, opset: int, attributes: dict[str, Any], args: list[Abstract]
) -> list[Abstract]:
    import onnx

    from torchopt._importers.onnx.protos import function_body

    schema = onnx.defs.get_schema(title, opset) if title.isascii() and onnx.defs.has(title, opset) else None
    if schema is None or not (schema.has_function or schema.has_context_dependent_function):
        reason = _NOT_NUMERIC.get(title) or (
            "belongs to classical machine learning" if title.startswith("ai.onnx.ml") else ""
        )
        message = f"ONNX's `{title}` (opset {opset}) is not supported" + (f": it {reason}" if reason else "")
        raise Refusal(codes.UNKNOWN_OPERATOR, message, _OWN_FUNCTION)
    raise_if_lost(args)
    with ev.program.context, ir.Location.unknown():
        inputs = [type_of(x) if x is None or type(x) is Value else types.UNKNOWN_TENSOR for x in args]
        body = function_body(title, opset, attributes, inputs, len(op.results), op.loc)
    if body is None:
        raise Declined("the standard has no definition of it for these inputs and attributes")
    return control_flow.run_region(ev, body, args)
