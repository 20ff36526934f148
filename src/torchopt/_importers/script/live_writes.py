"""TorchScript deletes a write to the input or result of an op such as `einsum`, not knowing that they may alias."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch.jit import frontend
from torch.overrides import TorchFunctionMode

from torchopt._compat.pytorch import pytree, renormalize_embedding, script_builtins, write_count
from torchopt._core.facts.records import Trait, all_records


@cache
def _hidden_aliases() -> set[str]:
    return {name.split(".")[1] for name, record in all_records().items() if Trait.MAY_RETURN_INPUT in record.traits}


@contextmanager
def keeping_writes() -> Iterator[None]:
    original = frontend.build_def

    def build_def(context: Any, function: ast.FunctionDef, *rest: Any, **options: Any) -> Any:
        return original(context, _Listing(function).visit(function), *rest, **options)

    frontend.build_def = build_def
    script_builtins()[id(renormalize_embedding)] = "aten::embedding_renorm_"  # the usual op does not say that it writes
    try:
        yield
    finally:
        frontend.build_def = original


class _Listing(ast.NodeTransformer):
    """Writes each such call, and its operands, as `[x][0]`. TorchScript takes an item of a list for any alias."""

    def __init__(self, function: ast.FunctionDef) -> None:
        nodes = list(ast.walk(function))
        assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        # A list cannot hold a module. What `self` holds, and what a loop takes from a list, is never taken for dead.
        looped = [ast.walk(node.target) for node in nodes if isinstance(node, ast.For | ast.comprehension)]
        self._variables = assigned - {name.id for names in looped for name in names if isinstance(name, ast.Name)}

    def visit_Call(self, call: ast.Call) -> ast.expr:
        self.generic_visit(call)
        if not isinstance(call.func, ast.Attribute) or call.func.attr not in _hidden_aliases():
            return call
        if hasattr(torch.Tensor, call.func.attr):
            call.func.value = self._operand(call.func.value)
        call.args = list(map(self._operand, call.args))
        for keyword in call.keywords:
            keyword.value = self._operand(keyword.value)
        return _listed(call)

    def _operand(self, operand: ast.expr) -> ast.expr:
        names = {node.id for node in ast.walk(operand) if isinstance(node, ast.Name)}
        is_of_self = ast.unparse(operand).startswith("self.")
        is_listed = isinstance(operand, ast.List | ast.Tuple | ast.Starred)
        return _listed(operand) if names & self._variables and not (is_of_self or is_listed) else operand


def _listed(value: ast.expr) -> ast.expr:
    items, first = ast.copy_location(ast.List([value], ast.Load()), value), ast.copy_location(ast.Constant(0), value)
    return ast.copy_location(ast.Subscript(items, first, ast.Load()), value)


class HiddenAliases(TorchFunctionMode):
    """Watches a trace, which deletes such writes too, unless the tensors that they go through are among its results."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: list[tuple[torch.Tensor, int]] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") not in _hidden_aliases():
            return function(*args, **kwargs or {})
        # Taken first, since the tracer gives an input that is returned the value of the result.
        inputs = [x.detach() for x in pytree.tree_leaves((args, kwargs)) if _counts_writes(x)]
        result = function(*args, **kwargs or {})
        results = list(filter(_counts_writes, pytree.tree_leaves(result)))
        if {x.untyped_storage().data_ptr() for x in inputs} & {x.untyped_storage().data_ptr() for x in results}:
            self._seen += [(x, write_count(x)) for x in inputs + results]
        return result

    def written(self) -> tuple[torch.Tensor, ...]:
        return tuple(tensor for tensor, count in self._seen if write_count(tensor) != count)


def _counts_writes(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.layout is torch.strided and not value.is_inference()


def drop_extra_results(graph: torch.Graph) -> None:
    """For the graph of a method that returns its own result in a pair with `written()`."""
    pair = next(graph.outputs()).node()
    graph.eraseOutput(0)
    graph.registerOutput(pair.inputsAt(0))
    pair.destroy()
