"""Keep one copy of each weight."""

from __future__ import annotations

import hashlib
from collections import defaultdict

from torchopt.api import Module, Op, Pass, PassContext, Rewriter, Type


class TorchShareWeights(Pass, name="torch-share-weights"):
    """Merge literals that are equal bit for bit, and drop unused ones with their data. No value changes."""

    def run(self, module: Module, ctx: PassContext) -> None:
        by_type: dict[Type, list[tuple[Op, Op]]] = defaultdict(list)
        for function in module.functions():
            literals = [op for op in function.walk() if op.name == "torch.vtensor.literal"]
            for literal in literals:
                by_type[literal.result.type].append((function, literal))
        ctx.rewrite(module, [])  # erases unused ops; the printer writes only the resources that are still used

        for candidates in by_type.values():
            used = [(function, literal) for function, literal in candidates if literal.block is not None]
            ctx.count("dropped", len(candidates) - len(used))
            ctx.count("shared", _share(module, used) if len(used) > 1 else 0)


def _share(module: Module, literals: list[tuple[Op, Op]]) -> int:
    """Takes (function, literal) pairs of one type, and returns how many literals had an equal one before them."""
    in_module: dict[bytes, Op] = {}
    in_function: dict[tuple[Op, bytes], Op] = {}
    shared = 0
    for function, literal in literals:
        rewriter = Rewriter(module, literal)
        data = rewriter.bytes_of(literal.result)
        if data is None:  # elided weights look alike, but are not known to be equal
            continue
        digest = hashlib.sha256(data).digest()
        earliest, nearest = in_module.setdefault(digest, literal), in_function.setdefault((function, digest), literal)
        if nearest is not literal:
            _hoist(nearest, function)
            rewriter.replace(literal, nearest.result)
        else:  # another function cannot use the value, but it can use the data
            literal.attributes["value"] = earliest.attributes["value"]
        shared += earliest is not literal
    return shared


def _hoist(literal: Op, function: Op) -> None:
    """Moves a literal out of any branch or loop, so that all later ops can use it."""
    body = function.regions[0]
    if literal.block is not body:
        literal.detach()
        body.insert(literal, body.first)
