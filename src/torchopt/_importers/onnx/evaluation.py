"""Evaluates ONNX ops inside the frontend, which folds their shape arithmetic and follows their control flow."""

from __future__ import annotations

import importlib
import inspect
import re
from collections.abc import Callable
from functools import cache
from typing import Any

from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import ONNX_NODE
from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.bindings import ir
from torchopt._core.ir.graph import IRError, Op, Value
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

NEWEST_OPSET = 29  # the last whose text the converters follow
# The most used first. Each is imported only if those before it lack the op.
_FAMILIES = [
    "elementwise", "movement", "activations", "layers", "indexing", "reductions", "windows", "quantized", "resize",
    "attention", "recurrent", "contrib.packed", "contrib.fused", "contrib.attention", "losses", "signal", "detection",
    "random_numbers",
]  # fmt: skip
REFUSED = {
    **dict.fromkeys(["StringConcat", "StringNormalizer", "StringSplit", "RegexFullMatch"], "works on text"),
    "ImageDecoder": "decodes image files",
    "DequantizePacked": "decodes the blocks of GGUF files",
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


def _domain_of(op: Op, op_type: str, function: Op, args: list[Abstract]) -> str:
    """Other importers leave the domain out, so it is told from the op's type, attributes and inputs."""
    if DOMAIN in op.attributes:
        return op.attributes[DOMAIN]
    if op_type == "Attention":
        return MICROSOFT if PREFIX + "num_heads" in op.attributes else ""
    if op_type == "RotaryEmbedding":  # the standard's has its positions last
        return MICROSOFT if any(type(x) is Value and x.tensor_type.dtype.is_integral for x in args[1:2]) else ""
    if op_type not in control_flow.HANDLERS:
        for domain in ["", *plain(function.attributes.get(OPSETS, ())), MICROSOFT]:
            if domain in PLUGINS.get(op_type, ()) or _ours(op_type, domain):
                return domain
    return ""


def _check_meaning_is_known(op_type: str, opset: int | None) -> None:
    """In an opset that is newer than we are, only the installed `onnx` can tell that an op has stayed as it was."""
    if opset is None or opset <= NEWEST_OPSET:
        return
    from onnx import defs

    is_listed = opset <= defs.onnx_opset_version() and defs.has(op_type, opset)
    if not is_listed or defs.get_schema(op_type, opset).since_version > NEWEST_OPSET:
        raise Declined(f"it may have changed since opset {NEWEST_OPSET}, the newest that we know")


@handles(takes_lost=True)
def _evaluate(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    if op.name in ev.settings.legal:
        raise_if_lost(args)
        return evaluate_functional(ev, op, args)
    op_type, function = op.name[len(PREFIX) :], _function_of(op)
    opset = plain(op.attributes.get(OPSET) or function.attributes.get(OPSET))
    domain, attributes = _domain_of(op, op_type, function, args), node_attributes(op.attributes)
    title, version = f"{domain}.{op_type}" if domain else op_type, f"opset {opset or '?'}"
    _describe(ev, op, f"{title}, {version}")
    structural = None if domain else control_flow.HANDLERS.get(op_type)
    plugin = PLUGINS.get(op_type, {}).get(domain)
    converter = plugin or (None if structural else _ours(op_type, domain))
    try:
        if not (plugin or domain):
            _check_meaning_is_known(op_type, opset)
        if converter:
            raise_if_lost(args)
            results = _convert(ev, op, converter, opset, attributes, args)
        elif structural:
            raise_if_lost([x for x in args if not isinstance(x, MaybeNone)])
            results = _call(structural, (ev, op, *args), attributes | ({"opset": opset} if op_type == "Scan" else {}))
        else:
            reason = "belongs to classical machine learning" if domain == "ai.onnx.ml" else REFUSED.get(title)
            message = f"ONNX's `{title}` ({version}) is not supported" + (f": it {reason}" if reason else "")
            raise Refusal(codes.UNKNOWN_OPERATOR, message, _OWN_FUNCTION)
    except (Declined, Undecidable, IRError, TypeConflict) as error:
        inputs = ", ".join(x.type.describe() for x in args if type(x) is Value and isinstance(x.type, TensorType))
        code = codes.TYPE_CONFLICT if isinstance(error, TypeConflict) else codes.UNSUPPORTED_CONSTRUCT
        raise Refusal(code, f"cannot compile ONNX's `{title}` ({version}) on ({inputs}): {error}", "") from None
    if len(results) < len(op.results) and any(result.has_users for result in op.results[len(results) :]):
        raise Refusal(codes.UNSUPPORTED_CONSTRUCT, f"output {len(results)} of ONNX's `{title}` is not supported", "")
    results = [*results, *[None] * len(op.results)][: len(op.results)]
    return results[0] if len(results) == 1 else results


def _describe(ev: Evaluator, op: Op, kind: str) -> None:
    """Other importers give a node only its name for a location, which becomes the description that ours give."""
    if type(op.loc) is not tuple and op.loc is not None and isinstance(op.loc, ir.NameLoc):
        name = str(op.loc)[5:].partition('"')[0]
        if not name.startswith(ONNX_NODE):
            ev.loc = ir.Location.name(f"{ONNX_NODE}`{name}` ({kind})", context=op.loc.context)


def _convert(
    ev: Evaluator,
    op: Op,
    converter: Callable[..., Any],
    opset: int | None,
    attributes: dict[str, Any],
    args: list[Abstract],
) -> list[Abstract]:
    if not all(x is None or (type(x) is Value and isinstance(x.type, TensorType)) for x in args):
        raise Declined("an input is a sequence, where a tensor is needed")
    while args and args[-1] is None:
        args = args[:-1]
    node = Node(ev, op, opset)
    node.names.refresh(args)
    found = _call(converter, (node, *node.aten.wrap(args)), attributes)
    results = unwrap(found) if isinstance(found, tuple | list) else [unwrap(found)]
    node.names.refresh(results)
    return results


def _call(function: Callable[..., Any], arguments: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
    try:
        return function(*arguments, **attributes)
    except (TypeError, AttributeError, IndexError, KeyError, ValueError, ArithmeticError) as error:
        if unknown := re.search(r"unexpected keyword argument '(.*?)'", str(error)):
            raise Declined(f"its attribute `{unknown[1]}` is not supported") from None
        try:
            inspect.signature(function).bind(*arguments, **attributes)
        except TypeError as mismatch:
            raise Declined(f"its inputs and attributes are not those that we know: {mismatch}") from None
        raise Declined(f"its inputs and attributes do not fit together ({error})") from None
