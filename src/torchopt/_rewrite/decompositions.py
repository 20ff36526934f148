"""The table of decompositions: functions that compute an op from other ops."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from torchopt._facts import dtypes
from torchopt._facts.schemas import short_name
from torchopt._ir.graph import Operand
from torchopt._rewrite.handles import RunTimeValue, Tensor

if TYPE_CHECKING:
    from torchopt._rewrite.builder import Builder

_F = TypeVar("_F", bound=Callable[..., Any])
_BUILT_IN = "torchopt_passes.decompositions"


class Declined(Exception):
    """Raised by a decomposition that cannot handle these operands. The message says why, and users see it."""


class Decomposition(NamedTuple):
    function: Callable[..., Any]
    on_demand: bool
    widen_halves: bool

    def build(self, builder: Builder, operands: list[Operand]) -> Any:
        """Builds the op's results: a handle or a constant, or a tuple or list of them. Raises `Declined`."""
        arguments = builder.wrap(operands)
        try:
            if self.widen_halves and (half := _half_dtype(arguments)):
                results = self.function(builder, *_convert(arguments, half, dtypes.FLOAT32))
                return _convert(results, dtypes.FLOAT32, half)
            return self.function(builder, *arguments)
        except RunTimeValue as error:
            raise Declined(str(error)) from None


_TABLE: dict[str, Decomposition] = {}


def decomposition(*op_names: str, on_demand: bool = False, widen_halves: bool = False) -> Callable[[_F], _F]:
    """Registers the decorated function, which takes a `Builder` and then the op's operands.

    `torch-decompose` applies it unless the op is named legal. With `on_demand`, the op stays in backend form and only
    `torch-legalize` applies it, for a target that cannot take the op. With `widen_halves`, an op whose float operands
    are all f16, or all bf16, is computed in f32.
    """

    def register(function: _F) -> _F:
        built_in = function.__module__.startswith(_BUILT_IN)
        for name in map(short_name, op_names):
            if (known := _TABLE.get(name)) and known.function.__module__.startswith(_BUILT_IN) == built_in:
                raise ValueError(f"{name} has a decomposition already, in {known.function.__module__}")
            if not (known and built_in):  # a plugin's takes the place of ours
                _TABLE[name] = Decomposition(function, on_demand, widen_halves)
        return function

    return register


def find_decomposition(op_name: str) -> Decomposition | None:
    name = short_name(op_name)
    if name not in _TABLE and name in _index():
        importlib.import_module(f"{_BUILT_IN}.{_index()[name][0]}")
    return _TABLE.get(name)


def decomposes_eagerly(op_name: str) -> bool:
    """Whether the op has a decomposition that is not `on_demand`. Asking imports nothing."""
    name = short_name(op_name)
    return not _TABLE[name].on_demand if name in _TABLE else _index().get(name, ())[1:] == ["eager"]


def all_decompositions() -> dict[str, Decomposition]:
    for file in sorted(os.listdir(_folder())):
        if file.endswith(".py") and not file.startswith("_"):
            importlib.import_module(f"{_BUILT_IN}.{file[:-3]}")
    return _TABLE


def index_path() -> str:
    return os.path.join(_folder(), "index.tsv")


def _folder() -> str:
    return importlib.import_module(_BUILT_IN).__path__[0]


@cache
def _index() -> dict[str, list[str]]:
    """Each op's module and whether it is `eager`, so that a run imports only the modules that its ops need."""
    with open(index_path(), encoding="ascii") as file:
        file.readline()
        return {row[0]: row[1:] for row in map(str.split, file)}


def _half_dtype(arguments: list[Any]) -> dtypes.DType | None:
    flat = [item for argument in arguments for item in (argument if isinstance(argument, list) else [argument])]
    floats = {item.dtype for item in flat if isinstance(item, Tensor) and item.dtype.is_float}
    return floats.pop() if floats in ({dtypes.FLOAT16}, {dtypes.BFLOAT16}) else None


def _convert(value: Any, source: dtypes.DType, target: dtypes.DType) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_convert(item, source, target) for item in value)
    return value.to(target) if isinstance(value, Tensor) and value.dtype is source else value
