"""The library's passes that follow `torch-legalize{target=tosa}`."""

from __future__ import annotations

from typing import Any


def library_steps(options: dict[str, Any]) -> list[str]:
    settings = [f"require-full-tosa-conversion={str(options.get('require-full-tosa-conversion', True)).lower()}"]
    for name in ("disabled-patterns", "enabled-patterns"):
        if names := options.get(name):
            settings.append(f"{name}={','.join(names)}")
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
