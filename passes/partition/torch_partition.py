"""Move the ops that an accelerator takes into functions of its own."""

from __future__ import annotations

import json
from collections import defaultdict

from torchopt.api import Block, Functions, Module, Op, PassContext, attributes, bytes_of, codes, erase_dead_ops

from ._options import AcceleratorPass
from ._placement import Placement
from ._report import Report


class TorchPartition(AcceleratorPass, name="torch-partition"):
    """Put the accelerator's ops into private functions with `torchopt.device`, with as few calls as can be."""

    def run(self, module: Module, ctx: PassContext) -> None:
        if not self.accelerator:
            help = "name a description's file or a built-in one, as in accelerator=ethos-u55"
            ctx.error(module.root, "partitioning needs an accelerator", code=codes.BAD_OPTION_VALUE, help=help)
            return
        functions, report = Functions(module), Report(self.chip)
        for function in module.functions():
            if attributes.DEVICE not in function.attributes and attributes.FUSED not in function.attributes:
                for block in [function.regions[0], *(region for op in function.walk() for region in op.regions)]:
                    if block.first is not None:
                        self._partition(block, module, functions, report)
        erase_dead_ops(module.root)
        module.root.attributes[attributes.PARTITION] = json.dumps(report.result())
        ctx.count("calls", report.facts["calls"])

    def _partition(self, block: Block, module: Module, functions: Functions, report: Report) -> None:
        placement, end = Placement(block, self.chip, module), block.terminator
        report.add(placement)
        stages: dict[tuple[int, bool], list[Op]] = defaultdict(list)
        for op in placement.ops[:-1]:
            stages[placement.levels[op], op not in placement.on_device].append(op)
        for _, ops in sorted(stages.items()):
            for op in ops:
                op.detach()
                block.insert(op, end)
        fused: dict[Op, Op | None] = {}
        for name, ops in placement.sequences:
            call = functions.outline(ops, f"{self.chip.name}_{name}", {attributes.FUSED: name})
            fused |= dict.fromkeys(ops[:-1]) | {ops[-1]: call}
        for (_, is_on_host), ops in sorted(stages.items()):
            if not is_on_host:
                members = [each for op in ops if (each := fused.get(op, op)) is not None]
                call = functions.outline(members, self.chip.name, {attributes.DEVICE: self.chip.name})
                report.facts["bytes_in"] += sum(map(bytes_of, call.operands))
                report.facts["bytes_out"] += sum(map(bytes_of, call.results))
