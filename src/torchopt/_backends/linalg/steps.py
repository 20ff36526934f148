"""The library's passes that follow `torch-legalize{target=linalg}`."""

from __future__ import annotations


def library_steps(options: dict[str, object]) -> list[str]:
    """Literals, scalars, control flow and `tm_tensor` are lowered already, so their passes would have nothing to do.

    Signatures come first, while there are few ops to sweep over. Nothing canonicalizes while Torch ops remain,
    because several of their folders crash or miscompute. The patterns of `scf` stay out: they turn a branch into an
    `arith.select` of tensors, which the contract forbids.
    """
    non_finites = str(options.get("allow-non-finites", True)).lower()
    return [
        "torch-func-backend-type-conversion",
        f"func.func(convert-torch-to-linalg{{allow-non-finites={non_finites}}})",
        "func.func(canonicalize{filter-dialects=arith,cf,linalg,tensor max-iterations=1 region-simplify=disabled})",
        "func.func(cse)",
        "func.func(torch-finalizing-backend-type-conversion)",
        "torch-verify-linalg-on-tensors-backend-contract",
    ]
