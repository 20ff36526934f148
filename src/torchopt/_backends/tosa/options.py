"""The options of the TOSA pipeline, and the library's passes in it."""

from __future__ import annotations

from torchopt._backends.backend import DROP_ASSERTIONS, Backend
from torchopt._driver.plan.options import value_text
from torchopt._driver.plan.passes import option


class TosaOptions(Backend):
    drop_assertions: bool = option(False, DROP_ASSERTIONS)
    require_full_tosa_conversion: bool = option(True, "Fail if the library's conversion leaves a Torch op.")
    disabled_patterns: tuple[str, ...] = option((), "Patterns of the library's conversion to switch off.")
    enabled_patterns: tuple[str, ...] = option((), "If given, the only patterns that the library's conversion uses.")

    def library_steps(self) -> list[str]:
        is_full = self.require_full_tosa_conversion and not self.backend_legal_ops
        settings = [f"require-full-tosa-conversion={value_text(is_full)}"]
        for name, patterns in (("disabled", self.disabled_patterns), ("enabled", self.enabled_patterns)):
            if patterns:
                settings.append(f"{name}-patterns={','.join(patterns)}")
        return [
            f"func.func(convert-torch-to-tosa{{{' '.join(settings)}}})",
            "func.func(tosa-layerwise-constant-fold)",
            "func.func(tosa-reduce-transposes)",
            "func.func(tosa-make-broadcastable)",
            "torch-func-backend-type-conversion",
            "func.func(canonicalize)",
            "func.func(cse)",
            "func.func(torch-finalizing-backend-type-conversion)",
            "torch-verify-tosa-backend-contract",
        ]
