"""The library's passes that follow `torch-legalize{target=linalg}`."""

from __future__ import annotations


def library_steps(options: dict[str, object]) -> list[str]:
    non_finites = f"{{allow-non-finites={str(options['allow_non_finites']).lower()}}}"
    return [
        "func.func(torch-fuse-quantized-ops)",
        f"func.func(convert-torch-to-tmtensor{non_finites})",
        "func.func(canonicalize)",
        f"func.func(convert-torch-to-linalg{non_finites})",
        "func.func(canonicalize)",
        "func.func(convert-torch-to-scf)",
        "func.func(convert-torch-to-arith)",
        "func.func(convert-torch-to-tensor)",
        "convert-torch-conversion-to-mlprogram",
        "func.func(canonicalize)",
        "func.func(resolve-shaped-type-result-dims)",
        "func.func(cse)",
        "torch-func-backend-type-conversion",
        "func.func(canonicalize)",
        "func.func(torch-finalizing-backend-type-conversion)",
        "torch-verify-linalg-on-tensors-backend-contract",
    ]
