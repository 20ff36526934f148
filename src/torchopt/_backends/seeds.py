"""The seed of random ops. It is a piece of the module's state, so whoever calls the program can choose it."""

from __future__ import annotations

from torchopt._core.facts.dtypes import INT64
from torchopt._core.facts.types import tensor_type
from torchopt._core.ir.graph import Block, Op, Value
from torchopt._core.ir.module import Module
from torchopt._core.ir.signature_attributes import INITIAL_STATE, SEED, STATE
from torchopt._core.rewrite.decompositions import Declined
from torchopt._core.rewrite.rewriter import Rewriter


def seed_of(function: Op) -> Value:
    """The function's last argument, which the first call adds."""
    if not _is_public(function):
        raise Declined("it draws random numbers in a private function, which gets no seed; inline that function")
    if not _has_seed(function):
        function.attributes[STATE] = [*function.attributes.get(STATE, ()), SEED]
        function.regions[0].add_argument(tensor_type((), INT64))
        for name in ("arg_attrs", "res_attrs"):
            if name in function.attributes:
                function.attributes[name] = [*function.attributes[name], {}]
    return function.regions[0].arguments[-1]


def make_seed_state(module: Module) -> list[Op]:
    """If one function takes the seed, all do, and each returns the next. Returns the Torch ops that this needs."""
    functions = {function.attributes["sym_name"]: function for function in module.functions() if _is_public(function)}
    if not any(map(_has_seed, functions.values())):
        return []
    if INITIAL_STATE not in functions:
        body, loc = Block(), module.root.loc
        body.insert(Op("func.return", [], (), loc))
        functions[INITIAL_STATE] = Op("func.func", [], (), loc, {"sym_name": INITIAL_STATE}, [body])
        module.root.regions[0].insert(functions[INITIAL_STATE])
    created = []
    for name, function in functions.items():
        end = function.regions[0].terminator
        aten = Rewriter(module, end)
        seed = aten.full([], 0, dtype=INT64) if name == INITIAL_STATE else aten.wrap(seed_of(function)) + 1
        end.set_operands([*end.operands, seed.value])
        created += aten._created
    return created


def _is_public(function: Op) -> bool:
    return function.attributes.get("sym_visibility", "public") == "public"


def _has_seed(function: Op) -> bool:
    return SEED in [*function.attributes.get(STATE, ())]
