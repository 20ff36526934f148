"""Seeded random inputs that a program accepts."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, TypeVar

import torch

from torchopt._core.facts.types import TensorType, Type
from torchopt._core.ir.bindings import ir
from torchopt._runtime.interpreter.entries import Entry, leaves
from torchopt._runtime.interpreter.errors import BadInputs, ProgramFailed
from torchopt._runtime.interpreter.outline import nested, op_name
from torchopt._runtime.interpreter.tensors import read_type, torch_dtype

_T = TypeVar("_T")
_TAKES_INDICES = re.compile(
    r"embedding|gather|scatter|index(?!_cast)|nll_loss|cross_entropy|one_hot|take|\.put|bincount|unpool|dynamic_slice"
    r"|tensor\.(extract|insert)|repeat_interleave|\.item|\.Int|call|Call"
)
_USUAL_SIZE = 4
_OTHER_SIZES = (2, 3, 8, 16, 32, 1)
_INTEGER_LIMIT = 10
_LIST_LENGTH = 2
_MAX_ELEMENTS = 1 << 28
_SCALAR_DTYPES = {"int": torch.int64, "float": torch.float64, "number": torch.float64, "bool": torch.bool}


def with_random_inputs(
    root: Any, entry: Entry, run: Callable[[list[torch.Tensor]], _T], seed: int = 0
) -> tuple[list[torch.Tensor], _T]:
    """The first inputs on which `run` does not fail, and its answer. Integers and dynamic sizes are varied."""
    first_failure = None
    for inputs in _candidates(root, entry, seed):
        try:
            return inputs, run(inputs)
        except ProgramFailed as failure:
            if not inputs:
                raise
            first_failure = first_failure or failure
    assert first_failure is not None
    message = f"found no random inputs that the program accepts: {first_failure.message}"
    raise BadInputs(message, first_failure.frames, first_failure.op_name)


def _candidates(root: Any, entry: Entry, seed: int) -> Iterator[list[torch.Tensor]]:
    arguments = list(entry.function.regions[0].blocks[0].arguments)[entry.is_method :]
    slots = [(type_, value) for parameter, value in zip(entry.parameters, arguments) for type_ in _expand([parameter])]
    bounds = [_index_bound(value) if _is_integer(type_) else None for type_, value in slots]
    is_dynamic = any(isinstance(type_, TensorType) and not type_.is_static for type_, _ in slots)
    choices = _size_choices(root) if is_dynamic else [(_USUAL_SIZE,)]
    # Each step is tamer than the last: any values, then positive floats, then small integers.
    for tameness in range(4):
        for choice in choices:
            generator = torch.Generator().manual_seed(seed)
            yield [
                _draw(_shape(type_, value, choice), _dtype(type_), bound, tameness, generator)
                for (type_, value), bound in zip(slots, bounds)
            ]
        if tameness and not any(_is_integer(type_) for type_, _ in slots):
            return


def _expand(types: list[Type]) -> list[Type]:
    found = []
    for leaf in leaves(types):
        found += _expand([leaf.params[0]] * _LIST_LENGTH) if leaf.kind == "list" else [leaf]
    return found


def _dtype(type_: Type) -> torch.dtype:
    if isinstance(type_, TensorType):
        return torch.float32 if type_.dtype_or_none is None else torch_dtype(type_.dtype)
    if type_.kind not in _SCALAR_DTYPES:
        raise BadInputs(f"cannot make up an input of type `{type_}`")
    return _SCALAR_DTYPES[type_.kind]


def _is_integer(type_: Type) -> bool:
    dtype = _dtype(type_)
    return not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool)


def _shape(type_: Type, value: Any, choice: tuple[int, ...]) -> list[int]:
    if not isinstance(type_, TensorType):
        return []
    declared = (None, None) if type_.shape_or_none is None else type_.shape
    bound = _symbolic_shape(value, choice[0]) or (choice[:1] * len(declared) + choice)[-len(declared) :]
    return [chosen if size is None else size for size, chosen in zip(declared, bound)]


def _symbolic_shape(value: Any, preferred: int) -> list[int] | None:
    """The shape that `torch.bind_symbolic_shape` gives an argument, with each symbol inside its range."""
    for use in value.uses:
        op = use.owner.operation
        if op.name == "torch.bind_symbolic_shape":
            symbols = [symbol.owner.attributes for symbol in list(op.operands)[1:]]
            sizes = [min(max(preferred, each["min_val"].value), each["max_val"].value) for each in symbols]
            return [_evaluate(size, sizes) for size in op.attributes["shape_expressions"].value.results]
    return None


def _evaluate(expression: Any, symbols: list[int]) -> int:
    if isinstance(expression, ir.AffineConstantExpr):
        return int(expression.value)
    if isinstance(expression, ir.AffineSymbolExpr):
        return symbols[expression.position]
    left, right = _evaluate(expression.lhs, symbols), _evaluate(expression.rhs, symbols)
    if isinstance(expression, ir.AffineAddExpr | ir.AffineMulExpr):
        return left + right if isinstance(expression, ir.AffineAddExpr) else left * right
    if isinstance(expression, ir.AffineModExpr):
        return left % right
    return left // right if isinstance(expression, ir.AffineFloorDivExpr) else -(-left // right)


def _size_choices(root: Any) -> list[tuple[int, ...]]:
    """Ways to fill in dynamic sizes, from the last one back. Often they have to match one of the first weights."""
    constants = (op for op in nested(root) if op.name.endswith((".literal", ".constant", ".const")))
    types = (read_type(op.result.type) for op in constants)
    shapes = (tuple(filter(None, type_.shape_or_none or ())) for type_ in types if isinstance(type_, TensorType))
    weights = list(islice((shape for shape in shapes if shape and max(shape) <= 1024), 2))
    sizes = [_USUAL_SIZE, *(size for shape in weights for size in shape), *_OTHER_SIZES]
    return list(dict.fromkeys([*((size,) for size in sizes), *weights]))


def _index_bound(argument: Any) -> int | None:
    """A bound that keeps an integer argument in range wherever it ends up as an index, or None if it never does."""
    bounds, pending, seen = [], [argument], set()
    while pending:
        for use in pending.pop().uses:
            op = use.owner.operation
            if op in seen:
                continue
            seen.add(op)
            bounds += [_extent(inner) for inner in nested(op) if _TAKES_INDICES.search(op_name(inner))]
            pending += [result for result in op.results if not re.search(r"f\d\d|i1>", str(result.type))]
            pending += [value for region in op.regions for block in region.blocks for value in block.arguments]
    return min(bounds, default=None)


def _extent(op: Any) -> int:
    """Compiled code does not check its indices, so this takes the smallest size that could be the indexed one."""
    type_ = read_type(op.operands[0].type) if len(op.operands) else None
    if not isinstance(type_, TensorType) or not type_.shape_or_none:
        return _USUAL_SIZE
    sizes = type_.shape[:1] if "embedding" in op.name else type_.shape
    return min((size or _USUAL_SIZE for size in sizes if size != 1), default=1)


def _draw(shape: list[int], dtype: torch.dtype, bound: int | None, tameness: int, generator: Any) -> torch.Tensor:
    if torch.Size(shape).numel() not in range(_MAX_ELEMENTS) or max(shape, default=0) >= _MAX_ELEMENTS:
        raise BadInputs(f"an input of shape {shape} is too large to make up")
    if dtype == torch.bool:
        return torch.rand(shape, generator=generator) < (2 if tameness else 0.5)
    if dtype.is_floating_point or dtype.is_complex:
        wide = torch.complex128 if dtype.is_complex else torch.float64
        return (torch.rand if tameness else torch.randn)(shape, generator=generator, dtype=wide).to(dtype)
    if bound is not None:
        limit = min(bound, torch.iinfo(dtype).max, (bound, bound, 2, 1)[tameness])
        return torch.randint(limit, shape, generator=generator).to(dtype)
    # Never zero, since it may be a divisor.
    values = torch.randint(1, (_INTEGER_LIMIT, _INTEGER_LIMIT, 3, 2)[tameness], shape, generator=generator)
    if dtype.is_signed and not tameness:
        values *= torch.randint(2, shape, generator=generator) * 2 - 1
    return values.to(dtype)
