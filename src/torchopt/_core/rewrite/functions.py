"""A module's functions, and the calls between them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from torchopt._core.ir.graph import Attr, Block, Op, Value, substituted
from torchopt._core.ir.literals import LITERAL
from torchopt._core.ir.module import Module
from torchopt._core.ir.names import name_in
from torchopt._core.rewrite.builder import Builder
from torchopt._core.rewrite.rewriter import Rewriter


class Functions(dict[str, Op]):
    """The `func.func` ops by their names."""

    def __init__(self, module: Module) -> None:
        super().__init__((op.attributes["sym_name"], op) for op in module.root.regions[0] if op.name == "func.func")
        self._module = module
        self._counts: Counter[str] = Counter()

    def callee_of(self, call: Op) -> Op:
        callee = call.attributes["decomposition" if call.name == "stablehlo.composite" else "callee"]
        return self[callee.removeprefix("@") if isinstance(callee, str) else name_in(callee)]

    def calls(self) -> list[Op]:
        """Those of functions that have a body."""
        ops = self._module.walk() if len(self) > 1 else ()
        return [op for op in ops if op.name == "func.call" and self.callee_of(op).regions]

    def keep_only(self, name: str, new_name: str) -> None:
        """Makes this function public under a new name, and erases all that it does not call."""
        kept = [self[name]]
        for function in kept:
            calls = (op for op in function.walk() if op.name in ("func.call", "stablehlo.composite"))
            kept += [callee for callee in dict.fromkeys(map(self.callee_of, calls)) if callee not in kept]
        for function in set(self.values()) - set(kept):
            self.pop(function.attributes["sym_name"]).erase()
        kept[0].attributes.pop("sym_visibility", None)
        kept[0].attributes["sym_name"] = new_name
        self[new_name] = self.pop(name)

    def outline(self, ops: Sequence[Op], stem: str, attributes: dict[str, Any]) -> Op:
        """Moves ops of one block into a new private function, and returns the call that stands where the last was.

        The function gets a copy of each literal that they read, and a name that is `stem` with a number.
        """
        inside = {each for op in ops for each in (op, *op.walk())}
        blocks = {region for op in inside for region in op.regions}
        own = {x for op in inside for x in op.results} | {x for block in blocks for x in block.arguments}
        read = dict.fromkeys(x for op in ops for each in (op, *op.walk()) for x in each.inputs() if x not in own)
        literals = [x.producer for x in read if x.producer is not None and x.producer.name == LITERAL]
        arguments = [x for x in read if x.producer is None or x.producer.name != LITERAL]
        results = [x for op in ops for x in op.results if not inside.issuperset(x.users)]

        body = Block(x.type for x in arguments)
        values: dict[Value, Any] = dict(zip(arguments, body.arguments))
        builder = Builder(self._module._context, body, ops[-1].loc)
        for op in (*literals, *ops):
            builder.copy_op(op, values)
        builder.create("func.return", [values[x] for x in results])
        name = self.add(body, stem, attributes)

        rewriter = Rewriter(self._module, ops[-1])
        call = rewriter.create("func.call", arguments, [x.type for x in results], {"callee": Attr(f"@{name}")})
        for old, new in zip(results, call.results):
            for user in (each for each in old.users if each not in inside):
                user.set_operands(substituted(user.operands, {old: new}))
        for op in reversed(ops):
            op.erase()
        return call

    def add(self, body: Block, stem: str, attributes: dict[str, Any]) -> str:
        """Makes a private function, and returns its name, which is `stem` with a number."""
        stem = re.sub(r"\W", "_", stem, flags=re.ASCII)
        while (name := f"{stem}_{self._counts[stem]}") in self:
            self._counts[stem] += 1
        own = {"sym_name": name, "sym_visibility": "private", **attributes}
        self[name] = self._module.root.regions[0].insert(Op("func.func", [], (), body.terminator.loc, own, [body]))
        return name
