"""Make one view of each chain of reshapes."""

from __future__ import annotations

from torchopt.api import Module, Pass, PassContext, Trait, has_trait, legal_names, option, pattern, try_pattern

from ._views import merge_views

_joined = pattern()(merge_views)


class TorchJoinReshapes(Pass, name="torch-join-reshapes"):
    """Make one view of each chain of reshapes, which is less to lower. It is a part of torch-simplify-movement."""

    legal_ops: tuple[str, ...] = option((), "Ops to leave as they are.")

    def run(self, module: Module, ctx: PassContext) -> None:
        ops, legal = module.walk(), legal_names(self.legal_ops)
        if "torch.aten.view" in legal:
            return
        reshapes = {name for name in {op.name for op in ops} - legal if has_trait(name, Trait.RESHAPE)}
        found = [op for op in ops if op.name in reshapes]
        for op in found:
            inner = op.operands[0].producer
            if inner is not None and inner.name in reshapes:
                try_pattern(module, op, _joined)
        for op in reversed(found):
            if op.block is not None and not op.result.users:
                op.erase()
