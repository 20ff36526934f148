"""An algorithm for each convolution, by its shape. All of them have the channels last."""

from __future__ import annotations

from torchopt.api import (
    Builder,
    Decline,
    Declined,
    Module,
    Op,
    PassContext,
    Rewriter,
    Tensor,
    option,
    pattern,
)
from torchopt.api.shapes import per_axis, permute

from ._convolutions import Convolver, Window
from ._cpu import CpuPass
from ._shapes import computed_in, narrowest
from ._transposed import convolve_transposed


class TorchTuneConvolutions(CpuPass, name="torch-tune-convolutions"):
    """Compute each convolution with its channels last, between two permutes: directly, or as matrix products."""

    per_function = True
    winograd: bool = option(False, "Use Winograd's algorithm where it is faster. It rounds more, and spreads NaN.")

    def run(self, module: Module, ctx: PassContext) -> None:
        @pattern("torch.aten.convolution")
        def convolutions(op: Op, aten: Rewriter) -> Decline | None:
            convolver = Convolver(self.cpu, computed_in(op.result.tensor_type.dtype), self.winograd)
            aten.replace(op, _tuned(op, aten, convolver))
            return None

        ctx.rewrite(module, [convolutions])


def _tuned(op: Op, aten: Builder, convolver: Convolver) -> Tensor:
    x, weight, bias, *settings = aten.wrap(op.operands)
    dtype, count = convolver.dtype, weight.rank - 2
    if len(op.inputs()) > 2 + (bias is not None) or not weight.type.is_static or x.shape[1] is None:
        raise Declined("its settings or its channels are known only at run time")
    if x.rank != weight.rank or 0 in x.shape + weight.shape + op.result.tensor_type.shape:
        raise Declined("it has no batch, or is empty")
    stride, padding, dilation, extra = (per_axis(items or [0], count) for items in (*settings[:3], op.output_padding))
    window = Window(stride, dilation, [(amount, amount) for amount in padding])
    spatial = list(range(2, x.rank))
    x, weight = permute(narrowest(x), [0, *spatial, 1]), narrowest(weight)
    if op.transposed:
        result = convolve_transposed(convolver, x, permute(weight, [*spatial, 0, 1]), window, extra, op.groups)
    else:
        result = convolver.convolve(x, permute(weight, [*spatial, 1, 0]), window, op.groups)
    result = result if bias is None else result + bias.to(dtype)
    return permute(result.to(op.result.tensor_type.dtype), [0, x.rank - 1, *range(1, x.rank - 1)])
