"""Tuning for a consumer, which is the only stage that knows its habits."""

from __future__ import annotations

from collections.abc import Sequence

from torchopt.api import Pipeline, option

from ..tune._cpu import BF16_PRODUCTS, REGISTERS, VECTOR_BITS

_KERNELS = "torchopt.contract,torchopt.slide"
_ATTENTION = "aten.scaled_dot_product_attention"


class IreeCpuPipeline(Pipeline, name="torch-tune-for-iree-cpu-pipeline"):
    """Give backend form the layouts, algorithms and tiles that IREE runs fastest on a CPU."""

    vector_bits: int = option(256, VECTOR_BITS)
    registers: int = option(16, REGISTERS)
    bf16_products: bool = option(False, BF16_PRODUCTS)
    optimize: bool = option(False, "Also make the rewrites that change the arithmetic.")

    def steps(self) -> Sequence[str]:
        cpu = (
            f"vector-bits={self.vector_bits} registers={self.registers} bf16-products={str(self.bf16_products).lower()}"
        )
        return [
            f"torch-recognize{{ops={_ATTENTION},aten.group_norm}}",
            *(
                [f"torch-decompose{{composites=only legal-ops={_ATTENTION},aten.group_norm}}", "torch-tune-quantized"]
                if self.optimize
                else []
            ),
            f"torch-tune-convolutions{{{cpu} winograd={str(self.optimize).lower()}}}",
            "torch-tune-images",
            "torch-tune-sorts",
            f"torch-decompose{{legal-ops={_KERNELS},{_ATTENTION}}}",
            "torch-move-permutes",
            f"torch-tune-attention{{{cpu}}}",
            f"torch-decompose{{legal-ops={_KERNELS}}}",
            "torch-simplify",
            f"torch-tune-products{{{cpu}}}",
            "torch-tune-reductions",
            "torch-tune-functions",
            "torch-gather-epilogues",
            "torch-simplify",
            "torch-fold-constants",
            "torch-unroll-loops",
        ]
