"""The library's passes that follow `torch-legalize{target=stablehlo}`."""

from __future__ import annotations

from typing import Any

_DEFAULTS = {"allow-non-finites": True, "enable-i32-index": False, "enable-static-shape": False}


def library_steps(options: dict[str, Any]) -> list[str]:
    settings = [f"{name}={str(options.get(name, on)).lower()}" for name, on in _DEFAULTS.items()]
    # The library's own pipeline also expands CHLO and refines shapes. Our ops need neither.
    return [
        f"func.func(convert-torch-to-stablehlo{{{' '.join(settings)}}})",
        "func.func(convert-torch-to-arith)",
        "torch-func-backend-type-conversion-for-stablehlo",
        "func.func(canonicalize)",
        "func.func(cse)",
        "func.func(torch-finalizing-backend-type-conversion-for-stablehlo)",
        "torch-verify-stablehlo-backend-contract",
    ]
