"""The library's passes that follow `torch-legalize{target=linalg}`."""

from __future__ import annotations


def library_steps(options: dict[str, object]) -> list[str]:
    """Scalars, control flow and `tm_tensor` are lowered already, so their passes would have nothing to do.

    Nothing canonicalizes while Torch ops remain, because several of their folders crash or miscompute.
    """
    non_finites = str(options.get("allow-non-finites", True)).lower()
    return [
        f"func.func(convert-torch-to-linalg{{allow-non-finites={non_finites}}})",
        "func.func(convert-torch-to-arith)",
        "torch-func-backend-type-conversion",
        "func.func(canonicalize)",
        "func.func(cse)",
        "func.func(torch-finalizing-backend-type-conversion)",
        "torch-verify-linalg-on-tensors-backend-contract",
    ]
