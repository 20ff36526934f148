"""NumPy versions of the ops that `torch-fold-constants` evaluates. Each gives PyTorch's result or raises `Declined`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from torchopt.api import Declined, DType, TensorType, dtypes

from ._movement import CASTS, COPIES, RESHAPES

Array = np.ndarray
# Takes the result's type, then the op's operands with arrays for tensors.
Evaluator = Callable[..., Any]
EVALUATORS: dict[str, Evaluator] = {}
ELEMENTWISE: set[str] = set()
# Each element of the result is one of the first operand's, so a splat gives a splat.
REARRANGING: set[str] = set()


def _define(names: str, evaluate: Evaluator, family: set[str] | None = None) -> None:
    for name in names.split():
        full_name = name if name.startswith("torch.") else "torch.aten." + name
        EVALUATORS[full_name] = evaluate
        if family is not None:
            family.add(full_name)


def sizes_of(type_: TensorType) -> list[int]:
    return [size or 0 for size in type_.shape]


def _storage(dtype: DType) -> np.dtype:
    if dtype.kind == "quant" or dtype.code < 0 or (dtype.is_float and dtype.bits < 16) or dtype is dtypes.COMPLEX32:
        raise Declined(f"NumPy has no {dtype}")
    return np.dtype("float32" if dtype is dtypes.BFLOAT16 else dtype.torch_name)


def _converted(value: Any, storage: np.dtype) -> Array:
    """A cast, unless its result is undefined or PyTorch would raise."""
    array = np.asarray(value)
    if array.dtype.kind == "c" and storage.kind != "c":
        raise Declined("it drops an imaginary part")
    is_number = not isinstance(value, np.ndarray)
    if storage.kind in "iu" and (array.dtype.kind == "f" or is_number):
        limits = np.iinfo(storage)
        if not (limits.min <= array.min().item() and array.max().item() <= limits.max):
            raise Declined("a value is out of the range of the integer type")
    result = (array.astype(np.float32) if storage == np.float16 else array).astype(storage, copy=False)
    if is_number and math.isfinite(value) and not np.isfinite(result):
        raise Declined("a number is out of the range of the float type")
    return result


def _slice(_result: TensorType, x: Array, dim: int, start: int | None, end: int | None, step: int) -> Array:
    return x[(slice(None),) * (dim % x.ndim) + (slice(start, end, step),)]


def _valid(indices: Array, size: int) -> Array:
    if indices.dtype.kind != "i" or indices.min() < 0 or indices.max() >= size:
        raise Declined("an index is out of range")
    return indices


def _gather(_result: TensorType, x: Array, dim: int, index: Array, _sparse: bool) -> Array:
    if x.ndim != index.ndim or not x.ndim:
        raise Declined("an operand has rank 0")
    covered = tuple(slice(None if at == dim % x.ndim else size) for at, size in enumerate(index.shape))
    return np.take_along_axis(x[covered], _valid(index, x.shape[dim]), dim)


def _index_select(result: TensorType, x: Array, dim: int, index: Array) -> Array:
    x = np.atleast_1d(x)
    return np.take(x, _valid(index, x.shape[dim]), dim).reshape(sizes_of(result))


def _cat(result: TensorType, parts: list[Array], dim: int) -> Array:
    return np.concatenate([_converted(part, _storage(result.dtype)) for part in parts], dim)


_define(" ".join([*RESHAPES, *COPIES]), lambda result, x, *_: x.reshape(sizes_of(result)), REARRANGING)
_define("permute", lambda _, x, dims: x.transpose(dims), REARRANGING)
_define("transpose.int", lambda _, x, a, b: x.swapaxes(a, b) if x.ndim else x, REARRANGING)
_define("t numpy_T", lambda _, x: x.T, REARRANGING)
_define("flip", lambda _, x, dims: np.flip(x, dims) if x.ndim else x, REARRANGING)
_define("broadcast_to expand", lambda result, x, *_: np.broadcast_to(x, sizes_of(result)), REARRANGING)
_define("select.int", lambda _, x, dim, index: np.take(x, index, dim), REARRANGING)
_define("slice.Tensor", _slice, REARRANGING)
_define("gather", _gather)
_define("index_select", _index_select)
_define("embedding", lambda result, weight, indices, *_: _index_select(result, weight, 0, indices))
_define("cat", _cat)


def _filled(result: TensorType, value: Any) -> Array:
    return _converted(value, _storage(result.dtype))


def _arange(result: TensorType, *bounds: Any) -> Array:
    if not all(isinstance(bound, int) for bound in bounds):
        raise Declined("PyTorch's rounding of a range of floats depends on the machine")
    return _converted(np.arange(*bounds), _storage(result.dtype))


_define("full", lambda result, _sizes, value, *_: _filled(result, value))
_define("zeros", lambda result, *_: _filled(result, 0))
_define("ones", lambda result, *_: _filled(result, 1))
_define("torch.prim.NumToTensor.Scalar", _filled)
_define("arange.start_step", lambda result, start, end, step, *_: _arange(result, start, end, step))
_define(" ".join(CASTS), lambda result, x, *_: _filled(result, x), ELEMENTWISE)


def _reduction(function: Callable[..., Array]) -> Evaluator:
    """Of integers only: a sum of floats depends on its order."""

    def evaluate(result: TensorType, x: Array, dims: Any = None, *_: Any) -> Array:
        if result.dtype.kind != "int" or x.dtype.kind not in "biu" or not x.ndim:
            raise Declined("only integers are reduced")
        axes = tuple(dims) or None if isinstance(dims, list) else dims
        return _filled(result, np.asarray(function(_filled(result, x), axes))).reshape(sizes_of(result))

    return evaluate


_define("sum.dim_IntList", _reduction(np.sum))
_define("cumsum", _reduction(np.cumsum))
_define("max amax", _reduction(np.max))
_define("min amin", _reduction(np.min))


def _arithmetic(function: Callable[..., Array], kinds: str = "iuf") -> Evaluator:
    """An op that converts its operands to the result's dtype, and computes in it."""

    def evaluate(result: TensorType, *operands: Any) -> Array:
        storage = _storage(result.dtype)
        if storage.kind not in kinds or (result.dtype.is_float and result.dtype.bits < 32):
            raise Declined(f"it is not evaluated for {result.dtype}")
        return function(*(x if x is None or isinstance(x, str) else _converted(x, storage) for x in operands))

    return evaluate


def _rounded_once(function: Callable[..., Array]) -> Evaluator:
    return _arithmetic(lambda *arrays: function(*(x.astype(np.float64) for x in arrays)), "f")


def _divide(a: Array, b: Array, mode: str | None = None) -> Array:
    if mode is None:
        return a / b
    if a.dtype.kind == "f" or (b <= 0).any():
        raise Declined("only integers are divided with rounding, and only by positive ones")
    return a // b if mode == "floor" else (a - np.fmod(a, b)) // b


def _comparison(function: Callable[..., Array]) -> Evaluator:
    def evaluate(_result: TensorType, a: Array, b: Any) -> Array:
        if isinstance(b, np.ndarray):
            if a.dtype == b.dtype and a.dtype.kind != "c" and (a.dtype.kind != "f" or bool(a.ndim) == bool(b.ndim)):
                return function(a, b)
        elif (a.dtype.kind in "iu" and isinstance(b, int)) or (a.dtype.kind == "f" and b == 0):
            return function(a, _converted(b, a.dtype))
        raise Declined("the operands would have to be promoted")

    return evaluate


def _where(result: TensorType, condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, _filled(result, a), _filled(result, b))


_define("add.Tensor add.Scalar", _arithmetic(lambda a, b, alpha: a + alpha * b), ELEMENTWISE)
_define("sub.Tensor sub.Scalar", _arithmetic(lambda a, b, alpha: a - alpha * b), ELEMENTWISE)
_define("rsub.Scalar", _arithmetic(lambda a, b, alpha: b - alpha * a), ELEMENTWISE)
_define("mul.Tensor mul.Scalar", _arithmetic(np.multiply), ELEMENTWISE)
_define("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode", _arithmetic(_divide), ELEMENTWISE)
_define("remainder.Tensor remainder.Scalar", _arithmetic(lambda a, b: a - _divide(a, b, "floor") * b), ELEMENTWISE)
_define("relu", _arithmetic(lambda x: np.maximum(x, x.dtype.type(0))), ELEMENTWISE)
_define("abs", _arithmetic(np.abs), ELEMENTWISE)
_define("rsqrt", _rounded_once(lambda x: 1 / np.sqrt(x)), ELEMENTWISE)
_define("where.self", _where, ELEMENTWISE)
for _name, _function in {"neg": "negative", "minimum": "minimum", "maximum": "maximum"}.items():
    _define(_name, _arithmetic(getattr(np, _function)), ELEMENTWISE)
for _name in ("sqrt", "reciprocal", "floor", "ceil", "exp", "log", "sin", "cos", "tanh"):
    _define(_name, _rounded_once(getattr(np, _name)), ELEMENTWISE)
for _name in ("and", "or", "xor"):
    _define(f"bitwise_{_name}.Tensor", _arithmetic(getattr(np, f"bitwise_{_name}"), "biu"), ELEMENTWISE)
for _name in ("and", "or", "xor", "not"):
    _define(f"logical_{_name}", _arithmetic(getattr(np, f"logical_{_name}"), "b"), ELEMENTWISE)
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _define(f"{_name}.Tensor {_name}.Scalar", _comparison(getattr(operator, _name)), ELEMENTWISE)
