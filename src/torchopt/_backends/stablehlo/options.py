"""The options of the StableHLO pipeline, and the library's passes in it."""

from __future__ import annotations

from torchopt._backends.backend import DROP_ASSERTIONS, INTEGER_KERNELS, NON_FINITES, KeepingBackend
from torchopt._core.passes.declarations import option
from torchopt._core.passes.options import value_text


class StablehloOptions(KeepingBackend):
    allow_non_finites: bool = option(True, NON_FINITES)
    integer_kernels: bool = option(False, INTEGER_KERNELS)
    drop_assertions: bool = option(False, DROP_ASSERTIONS)
    portable: bool = option(False, "Give only StableHLO ops and inline constants, as XLA needs them.")
    use_tensor_ops: bool = option(True, "Use the tensor dialect for dynamic shapes. If false, only StableHLO is used.")
    enable_i32_index: bool = option(False, "Let the library's patterns truncate indices to i32, which is unsafe.")
    enable_static_shape: bool = option(False, "Let the library's patterns assume static shapes.")

    def library_steps(self) -> list[str]:
        passed_on = ("allow_non_finites", "enable_i32_index", "enable_static_shape")
        settings = [f"{name.replace('_', '-')}={value_text(getattr(self, name))}" for name in passed_on]
        # The library's own pipeline also expands CHLO and refines shapes. Our ops need neither.
        for_xla = ["torch-narrow-stablehlo-products", "torch-guard-xla-rewrites"] if self.portable else []
        return [
            *for_xla,
            f"func.func(convert-torch-to-stablehlo{{{' '.join(settings)}}})",
            "func.func(convert-torch-to-arith)",
            "torch-func-backend-type-conversion-for-stablehlo",
            "func.func(canonicalize)",
            "func.func(cse)",
            "func.func(torch-finalizing-backend-type-conversion-for-stablehlo)",
            "torch-check-lowered{contract=stablehlo}",
        ]
