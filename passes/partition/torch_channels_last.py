"""Put the channels last in each convolution and pooling."""

from __future__ import annotations

from typing import Any

from torchopt.api import (
    CHANNELS_LAST,
    Decline,
    Module,
    Op,
    Pass,
    PassContext,
    Rewriter,
    Tensor,
    Trait,
    has_trait,
    legal_names,
    option,
    pattern,
)


class TorchChannelsLast(Pass, name="torch-channels-last"):
    """Make each convolution and pooling an op with its channels last, between permutes for torch-move-permutes."""

    per_function = True
    ops: tuple[str, ...] = option((), "The ops to change. By default, all.")

    def run(self, module: Module, ctx: PassContext) -> None:
        @pattern(*legal_names(self.ops))
        def layers(op: Op, aten: Rewriter) -> Decline | None:
            if not has_trait(op.name, Trait.CHANNELS_FIRST):
                return Decline("it works in any layout")
            rank = op.self.type.rank if "pool" in op.name else op.weight.type.rank
            if op.operands[0].type.rank != rank or ("pool" in op.name and rank != int(op.name[-2]) + 2):
                return Decline("it has no batch")
            name = CHANNELS_LAST + op.name.split(".", 2)[2]
            result = aten.op(name, *map(_with_channels_last, aten.wrap(op.operands)))
            aten.replace(op, result.permute([0, rank - 1, *range(1, rank - 1)]))
            return None

        ctx.rewrite(module, [layers])


def _with_channels_last(x: Any) -> Any:
    is_image = isinstance(x, Tensor) and x.rank > 2
    return x.builder.folded(x.permute([0, *range(2, x.rank), 1])) if is_image else x
