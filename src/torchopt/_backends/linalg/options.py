"""The options of the linalg pipeline, and the library's passes in it."""

from __future__ import annotations

from torchopt._backends.backend import INTEGER_KERNELS, NON_FINITES, Backend
from torchopt._core.passes.declarations import option
from torchopt._core.passes.options import value_text

# The patterns of `scf` stay out: they turn a branch into an `arith.select` of tensors, which the contract forbids.
_CLEAN_UP = "func.func(canonicalize{filter-dialects=arith,cf,linalg,tensor max-iterations=1 region-simplify=disabled})"


class LinalgOptions(Backend):
    allow_non_finites: bool = option(True, NON_FINITES)
    integer_kernels: bool = option(False, INTEGER_KERNELS)
    use_tm_tensor: bool = option(True, "Use tm_tensor for sort, scan and scatter. If false, they become scf loops.")

    def library_steps(self) -> list[str]:
        return [_CLEAN_UP, "func.func(cse)", "torch-check-lowered{contract=linalg-on-tensors}"]

    def conversion_steps(self, with_patterns: bool) -> str:
        """What `torch-legalize` runs inside itself if Torch types are left, as by calls or scalar arguments."""
        patterns = f"func.func(convert-torch-to-linalg{{allow-non-finites={value_text(self.allow_non_finites)}}})"
        steps = ["torch-func-backend-type-conversion", *[patterns] * with_patterns, _CLEAN_UP]
        closing = [] if self.backend_legal_ops else ["func.func(torch-finalizing-backend-type-conversion)"]
        return ",".join(steps + closing)
