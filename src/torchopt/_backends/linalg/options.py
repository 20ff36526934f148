"""The options of the linalg pipeline, and the library's passes in it."""

from __future__ import annotations

from torchopt._backends.backend import INTEGER_KERNELS, NON_FINITES, Backend
from torchopt._driver.plan.options import value_text
from torchopt._driver.plan.passes import option


class LinalgOptions(Backend):
    allow_non_finites: bool = option(True, NON_FINITES)
    integer_kernels: bool = option(False, INTEGER_KERNELS)
    use_tm_tensor: bool = option(True, "Use tm_tensor for sort, scan and scatter. If false, they become scf loops.")

    def library_steps(self) -> list[str]:
        """Literals, scalars, control flow and `tm_tensor` are lowered already, so their passes are left out.

        Signatures come first, while there are few ops to sweep over. Nothing canonicalizes while Torch ops remain,
        because several of their folders crash or miscompute. The patterns of `scf` stay out: they turn a branch into
        an `arith.select` of tensors, which the contract forbids.
        """
        patterns = "filter-dialects=arith,cf,linalg,tensor max-iterations=1 region-simplify=disabled"
        return [
            "torch-func-backend-type-conversion",
            f"func.func(convert-torch-to-linalg{{allow-non-finites={value_text(self.allow_non_finites)}}})",
            f"func.func(canonicalize{{{patterns}}})",
            "func.func(cse)",
            "func.func(torch-finalizing-backend-type-conversion)",
            "torch-verify-linalg-on-tensors-backend-contract",
        ]
