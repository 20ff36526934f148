"""The table of lowerings.

A lowering takes a `Site` and then the op's operands: an `Array` for a tensor or a run-time float or bool, a `Size`
for a run-time int, and Python values for constants. It returns the results in the same forms.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.emitter import Emitter
from torchopt._core.facts.dtypes import DType
from torchopt._core.facts.sizes import Dim, Size
from torchopt._core.facts.types import Shape, TensorType, meet
from torchopt._core.ir.graph import Op
from torchopt._core.rewrite.decompositions import Declined

_F = TypeVar("_F", bound=Callable[..., Any])


class Site(NamedTuple):
    """The op that is being lowered, and where its replacement goes."""

    op: Op
    emit: Emitter

    @property
    def dtype(self) -> DType:
        return self.op.results[0].tensor_type.dtype

    @property
    def shape(self) -> Shape:
        """The result's static sizes, with those that a cast right after it adds."""
        result = self.op.results[0]
        users = result.users
        if len(users) == 1 and users[0].name == "torch.tensor_static_info_cast":
            narrower = users[0].result.type
            if isinstance(narrower, TensorType) and (both := meet(result.tensor_type, narrower)):
                return both.shape
        return result.tensor_type.shape

    def refined(self, shape: Sequence[Dim]) -> list[Dim]:
        return [computed if known is None else known for computed, known in zip(shape, self.shape)]

    def uses_result(self, index: int) -> bool:
        return self.op.results[index].has_users


class Pointwise:
    """A lowering whose function sees single elements, and so no size."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, site: Site, *operands: Any) -> Any:
        return site.emit.map(partial(self.function, site), *operands)


class Lowerings(dict[str, Callable[..., Any]]):
    def __call__(self, names: str, *leading: Any) -> Callable[[_F], _F]:
        """Registers a lowering of these ops (`aten.` may be left out). `leading` arguments come before the site."""

        def register(function: _F) -> _F:
            for name in names.split():
                qualified = name if name.startswith(("prim.", "prims.", "torch.")) else "aten." + name
                key = "torch." + qualified.removeprefix("torch.")
                self[key] = (lambda *arguments: function(*leading, *arguments)) if leading else function
            return function

        return register

    def pointwise(self, names: str, *leading: Any) -> Callable[[_F], _F]:
        """Registers a lowering that works on each element alone, so that a target may fuse it into one op."""

        def register(function: _F) -> _F:
            self(names)(Pointwise(partial(function, *leading)))
            return function

        return register


lowers = Lowerings()


def known(value: Any, what: str) -> Any:
    """`value`, which must be a constant or a list of constants."""
    if any(isinstance(item, Array | Size) for item in (value if isinstance(value, list) else [value])):
        raise Declined(f"{what} must be known when compiling")
    return value


def axis(dim: Any, rank: int) -> int:
    return known(dim, "the dimension") % max(rank, 1)


def known_length(items: Any) -> list[Any]:
    if not isinstance(items, list):
        raise Declined("the length of a list operand is known only at run time")
    return items
