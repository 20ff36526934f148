"""The options of the linalg pipeline, and the library's passes in it."""

from __future__ import annotations

from torchopt._backends.backend import INTEGER_KERNELS, NON_FINITES, Backend
from torchopt._driver.plan.passes import option


class LinalgOptions(Backend):
    allow_non_finites: bool = option(True, NON_FINITES)
    integer_kernels: bool = option(False, INTEGER_KERNELS)
    use_tm_tensor: bool = option(True, "Use tm_tensor for sort, scan and scatter. If false, they become scf loops.")

    def library_steps(self) -> list[str]:
        """Every op is lowered already, so only the signatures are left to convert.

        The patterns of `scf` stay out: they turn a branch into an `arith.select` of tensors, which the contract
        forbids.
        """
        patterns = "filter-dialects=arith,cf,linalg,tensor max-iterations=1 region-simplify=disabled"
        return [
            "torch-func-backend-type-conversion",
            f"func.func(canonicalize{{{patterns}}})",
            "func.func(cse)",
            "func.func(torch-finalizing-backend-type-conversion)",
            "torch-verify-linalg-on-tensors-backend-contract",
        ]
