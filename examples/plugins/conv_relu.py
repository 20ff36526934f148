"""Fuses a convolution, its bias and a ReLU into one op of a chip: `torchopt.compile(..., passes="fuse-conv-relu")`."""

from torchopt.api import Pass, decomposition, rule


@decomposition("acme.conv_relu")
def conv_relu(aten, x, weight, bias, *settings):
    return aten.convolution(x, weight, bias, *settings).relu()


@rule(conv_relu)
def fused(aten, result, x, weight, bias, *settings):
    return aten.op("acme.conv_relu", x, weight, bias, *settings, types=[result.type])


class FuseConvRelu(Pass, name="fuse-conv-relu"):
    """Fold each batch norm into its convolution, then fuse that with its ReLU."""

    def run(self, module, ctx):
        ctx.run_pipeline(module, "torch-fold-batch-norm")
        ctx.rewrite(module, [fused])
