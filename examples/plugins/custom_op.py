"""A plugin that teaches the compiler a custom operator, `acme.swiglu(x) = silu(left half) * right half`.

The decomposition lets every backend compile it. The type rule lets it stay, under `backend-legal-ops=acme.swiglu`.

torchopt model.mlir --load-pass-plugin=examples/plugins/custom_op.py -torch-function-to-torch-backend-pipeline
"""

from torchopt.api import Builder, Tensor, TensorType, TypeConflict, decomposition, tensor_type, type_rule


@type_rule("acme.swiglu")
def swiglu_type(x: TensorType) -> TensorType:
    if x.rank == 0 or (x.shape[-1] or 0) % 2:
        raise TypeConflict(f"the last size of {x} must be even")
    *leading, last = x.shape
    return tensor_type([*leading, None if last is None else last // 2], x.dtype)


@decomposition("acme.swiglu", widen_halves=True)
def swiglu(aten: Builder, x: Tensor) -> Tensor:
    width = x.size(-1)  # an int, or a run-time value if the size is dynamic
    gate, value = aten.slice(x, -1, 0, width // 2), aten.slice(x, -1, width // 2, width)
    return gate * aten.sigmoid(gate) * value
