"""Which ops of a block go to the accelerator, and into which of its calls."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from torchopt.api import (
    LITERAL,
    STATIC_CAST,
    Accelerator,
    Block,
    Module,
    Op,
    Value,
    family_of,
    has_effects,
    is_tensor,
    listed_name,
    only_moves,
)


def inputs_of(op: Op) -> list[Value]:
    """Also those that the ops in its regions read."""
    return [x for each in (op, *op.walk()) for x in each.inputs()] if op.regions else op.inputs()


def computes(op: Op) -> bool:
    return not (only_moves(op.name) or op.name == STATIC_CAST or op.family == "aten.to" or _is_on_sizes(op))


def _is_on_sizes(op: Op) -> bool:
    is_int = len(op.results) == 1 and op.result.type.kind == "int"
    return is_int and not has_effects(op) and (op.family == "aten.size" or not any(map(is_tensor, op.inputs())))


class Placement:
    """A call's number is the most calls on any path up to it. No order of the ops needs fewer than the last number."""

    def __init__(self, block: Block, chip: Accelerator, module: Module) -> None:
        self.ops = [op for op in block if op.name != LITERAL]
        self.sequences = _sequences(self.ops, chip, module)
        fused = {op for _, ops in self.sequences for op in ops}
        self.objections = {op: "" if op in fused else chip.objection(op, module) for op in self.ops}
        helpers = {
            op for op in self.ops if op.name == STATIC_CAST or (_is_on_sizes(op) and not chip.limits.static_sizes)
        }
        self._possible = {op for op, objection in self.objections.items() if not objection} | helpers
        self.on_device, self.levels = self.with_ops(())

    def with_ops(self, more: Collection[Op]) -> tuple[set[Op], dict[Op, int]]:
        """The ops on the device and each op's level, if the accelerator could also take these."""
        on_device = self._between_computations(self._possible | set(more))
        while True:
            levels = self._levels(on_device)
            busy = {levels[op] for op in on_device if computes(op)}
            if not (idle := {op for op in on_device if levels[op] not in busy}):
                return on_device, levels
            on_device -= idle

    def _between_computations(self, possible: set[Op]) -> set[Op]:
        """An op that only moves data is worth taking only there."""

        def reached(ops: Iterable[Op], neighbours: Callable[[Op], Iterable[Op | None]]) -> set[Op]:
            found: set[Op] = set()
            for op in ops:
                if op in possible and (computes(op) or not found.isdisjoint(neighbours(op))):
                    found.add(op)
            return found

        after = reached(self.ops, lambda op: (x.producer for x in op.inputs()))
        before = reached(reversed(self.ops), lambda op: (user for x in op.results for user in x.users))
        return after & before

    def _levels(self, on_device: set[Op]) -> dict[Op, int]:
        """A host's op runs after the call with its level. Ops with effects keep their order."""
        levels: dict[Op, int] = {}
        last_effect = 0
        together = {op: ops for _, ops in self.sequences for op in ops}
        for op in self.ops:
            sources = [x.producer for x in inputs_of(op) if x.producer in levels]
            if op in on_device:
                levels[op] = max([1, *(levels[each] + (each not in on_device) for each in sources if each)])
                for earlier in together[op] if op in together and op is together[op][-1] else ():
                    levels[earlier] = levels[op]  # nothing else reads their results
            else:
                levels[op] = max((levels[each] for each in sources if each), default=0)
                if has_effects(op) or "uniform" in op.name:
                    levels[op] = last_effect = max(levels[op], last_effect)
        return levels


def _sequences(ops: list[Op], chip: Accelerator, module: Module) -> list[tuple[str, list[Op]]]:
    """Where the accelerator's fused sequences fit, the longest first. Each op's result feeds only the next."""
    found, used = [], set[Op]()
    for op in ops:
        for name, families in sorted(chip.fused.items(), key=lambda item: -len(item[1])):
            chain = [op]
            while (
                len(chain) < len(families) and len(chain[-1].results) == 1 and len(users := chain[-1].result.users) == 1
            ):
                chain.append(users[0])
            own = [family_of(listed_name(each)) for each in chain]
            is_free = own == list(families) and used.isdisjoint(chain) and all(each.block is op.block for each in chain)
            if is_free and not any(chip.objection(each, module, is_fused=True) for each in chain):
                found.append((name, chain))
                used.update(chain)
    return found
