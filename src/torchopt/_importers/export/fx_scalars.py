"""Python's arithmetic on sizes and other run-time numbers, as it stands in an exported graph."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import Node

from torchopt._compat.pytorch import pytree
from torchopt._core.facts.schemas import find_schema
from torchopt._core.ir.graph import Block, Op, Value, type_of
from torchopt._importers.refusal import CannotImport

if TYPE_CHECKING:
    from torchopt._importers.export.fx_nodes import NodeImporter

_ARITHMETIC = {"add": "add", "sub": "sub", "mul": "mul", "floordiv": "floordiv", "mod": "remainder", "neg": "neg"}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_BITWISE = {"and_": "__and__", "or_": "__or__", "xor": "__xor__", "lshift": "__lshift__", "rshift": "__rshift__"}
_CONVERSIONS = {"sym_float": "float", "float": "float", "sym_int": "int", "int": "int", "trunc": "int"}
# Ops whose result has a size between 0 and the number of elements of an input.
_SELECTIONS = ("nonzero", "masked_select", "index", "argwhere")


def _kind(value: Any) -> str:
    return type_of(value).kind


def converted(nodes: NodeImporter, value: Any, kind: str) -> Any:
    """`value` as an `int`, `float` or `bool`."""
    source = "Tensor" if "tensor" in _kind(value) else _kind(value)
    if source == kind:
        return value
    if type(value) is not Value:
        return {"int": int, "float": float, "bool": bool}[kind](value)
    if kind == "float" and source == "bool":
        value = converted(nodes, value, "int")
    overload = "Scalar" if source == "number" or (kind == "float" and source != "Tensor") else source
    return nodes.emit(f"aten.{kind.title()}.{overload}", [value], kind)


def import_python_call(nodes: NodeImporter, target: Any, arguments: Sequence[Any]) -> Any:
    """The value of a call such as `operator.add` or `torch.sym_max`."""
    name = getattr(target, "__name__", str(target))
    if name == "sym_sum":
        terms = map(nodes.operand, pytree.tree_leaves(arguments))
        return reduce(lambda a, b: import_python_call(nodes, operator.add, [a, b]), terms)
    values = [nodes.operand(argument) for argument in arguments]
    kinds = set(map(_kind, values))
    common = "float" if "float" in kinds else "int"

    def apply(op: str, kind: str, result: str) -> Any:
        full_name = f"{op}.{kind}" if find_schema(f"{op}.{kind}") else op
        return nodes.emit(full_name, [converted(nodes, value, kind) for value in values], result)

    if not kinds <= {"int", "float", "bool"}:
        raise CannotImport(f"cannot import a call of the Python function `{name}`")
    if name in _ARITHMETIC:
        return apply(f"aten.{_ARITHMETIC[name]}", common, common)
    if name in _COMPARISONS:
        return apply(f"aten.{name}", common, "bool")
    if name in _BITWISE:
        kind = "bool" if kinds == {"bool"} and "shift" not in name else "int"
        return apply(f"aten.{_BITWISE[name]}", kind, kind)
    if name in ("sym_max", "sym_min", "max", "min", "abs"):
        return apply(f"prim.{name.removeprefix('sym_')}", common, common)
    if name in _CONVERSIONS:
        return converted(nodes, values[0], _CONVERSIONS[name])
    if name == "pos" or (name in ("floor", "ceil", "round") and common == "int" and len(values) == 1):
        return values[0]
    if name in ("floor", "ceil"):
        return apply(f"aten.{name}", "float", "int")
    if name == "round" and len(values) == 1:
        return converted(nodes, apply("aten.round", "float", "float"), "int")
    if name in ("sym_not", "not_"):
        return nodes.emit("aten.__not__", [converted(nodes, values[0], "bool")], "bool")
    if name == "truediv":
        return apply("aten.div", "float", "float")
    if name == "pow":
        exponent = arguments[1]
        if type(exponent) is int and 0 < exponent <= 8:
            return reduce(lambda a, b: import_python_call(nodes, operator.mul, [a, b]), exponent * values[:1])
        return (
            apply("aten.pow", "float", "float")
            if common == "float"
            else nodes.emit("aten.pow.int_to_int", values, "int")
        )
    if name == "sym_ite":
        blocks = [Block(), Block()]
        for block, value in zip(blocks, values[1:]):
            block.insert(Op("torch.prim.If.yield", [value], (), nodes.loc))
        return nodes.create("torch.prim.If", values[:1], [type_of(values[1])], None, blocks).result
    function = name.removeprefix("_").removeprefix("sym_")
    if len(values) == 1 and find_schema(f"aten.{function}.float"):
        return apply(f"aten.{function}", "float", "float")
    raise CannotImport(f"cannot import a call of the Python function `{name}`")


def bounds_a_count(condition: Any) -> bool:
    """True for the checks that export puts after an op such as `nonzero`, which cannot fail."""
    if not isinstance(condition, Node) or condition.target not in (operator.ge, operator.le):
        return False
    size, bound = condition.args
    if not isinstance(size, Node) or size.target is not torch.ops.aten.sym_size.int or type(bound) is not int:
        return False
    if condition.target is operator.ge:
        return bound <= 0
    selection = size.args[0]
    if getattr(selection.target, "__name__", "").partition(".")[0] not in _SELECTIONS:
        return False
    counts = [node.meta["val"].numel() for node in selection.all_input_nodes]
    masks = [n for n, node in zip(counts, selection.all_input_nodes) if node.meta["val"].dtype is torch.bool]
    limits = masks if selection.target is torch.ops.aten.index.Tensor else counts
    return bool(limits) and all(type(limit) is int and limit <= bound for limit in limits)
