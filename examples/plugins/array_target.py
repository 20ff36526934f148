"""A target that writes a few kinds of array ops, and gets the lowerings of softmax and much else from them.

torchopt model.mlir --load-pass-plugin=array_target.py -allow-unregistered-dialect \\
    -torch-backend-to-vec-backend-pipeline
"""

from collections.abc import Sequence
from typing import Any

from torchopt.api import Backend, Declined, DType, Target, TensorType, dtypes
from torchopt.api.arrays import Array, Emitter, Lowerings, TensorsOnlyTarget


class VecEmitter(Emitter):
    title = "the vector unit"
    keeps_unsigned = False
    has_empty_tensors = False
    has_dynamic_kernels = False

    def emit_constant(self, attribute: Any, shape: Sequence[int], dtype: DType) -> Array:
        return self.op("arith.constant", [], shape, dtype, {"value": attribute})

    def emit_unary(self, kind: str, x: Array) -> Array:
        return self.op(f"vec.{kind}", [x], x.shape, x.dtype)

    def emit_binary(self, kind: str, a: Array, b: Array, shape: Sequence[Any]) -> Array:
        return self.op(f"vec.{kind}", [a, b], shape, a.dtype)

    def emit_reshape(self, x: Array, shape: Sequence[Any]) -> Array:
        return self.op("vec.reshape", [x], shape, x.dtype)

    def emit_reduce(self, kind: str, x: Array, dims: Sequence[int]) -> Array:
        shape = [1 if dim in dims else size for dim, size in enumerate(x.shape)]
        return self.op(f"vec.reduce_{kind}", [x], shape, x.dtype, {"dims": list(dims)})


class VecTarget(TensorsOnlyTarget):
    def check_dtype(self, type_: TensorType) -> None:
        if type_.dtype is not dtypes.FLOAT32:
            raise Declined("it computes only in f32")


class VecBackend(Backend, name="torch-backend-to-vec-backend-pipeline"):
    target = "vec"

    def make_target(self) -> Target:
        return VecTarget(VecEmitter(self.allow_non_finites), Lowerings())
