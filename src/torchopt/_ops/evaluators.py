"""The primitives in NumPy, for constants. Each gives PyTorch's result or raises `Declined`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from torchopt._core.rewrite.constants import storage_of, stored_part
from torchopt.api import Declined, DType, TensorType, dtypes, evaluator

Array = np.ndarray
Evaluator = Callable[..., Any]


def _define(names: str, evaluate: Evaluator) -> None:
    evaluator(*(f"aten.{name}" for name in names.split()))(evaluate)


def _sizes(type_: TensorType) -> list[int]:
    return [size or 0 for size in type_.shape]


def _converted(value: Any, dtype: DType) -> Array:
    """A cast, unless its result is undefined or PyTorch would raise."""
    array, storage = np.asarray(value), np.dtype(storage_of(dtype))
    if array.dtype.kind == "c" and storage.kind != "c":
        raise Declined("it drops an imaginary part")
    is_number = not isinstance(value, np.ndarray | np.generic)
    if storage.kind in "iu" and (array.dtype.kind == "f" or is_number):
        limits = np.iinfo(storage)
        if not (limits.min <= array.min().item() and array.max().item() <= limits.max):
            raise Declined("a value is out of the range of the integer type")
    if dtype.is_float and dtype.bits == 16:  # PyTorch rounds to f32 first
        array = array.astype(np.float32, copy=False).astype(getattr(ml_dtypes, dtype.torch_name, storage))
    result = array.astype(storage, copy=False)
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
    return np.take(x, _valid(index, x.shape[dim]), dim).reshape(_sizes(result))


def _cat(result: TensorType, parts: list[Array], dim: int) -> Array:
    return np.concatenate([_converted(part, result.dtype) for part in parts if part.size], dim)


def _pad(result: TensorType, x: Array, amounts: list[int], value: Any) -> Array:
    if min(amounts, default=0) < 0:
        raise Declined("it also crops")
    pairs = [*zip(amounts[::2], amounts[1::2]), *[(0, 0)] * (x.ndim - len(amounts) // 2)]
    return np.pad(x, pairs[::-1], constant_values=_converted(value, result.dtype)) if x.ndim else x


def _arange(result: TensorType, *bounds: Any) -> Array:
    if not all(isinstance(bound, int) for bound in bounds):
        raise Declined("PyTorch's rounding of a range of floats depends on the machine")
    return _converted(np.arange(*bounds), result.dtype)


evaluator("tensor_static_info_cast")(lambda _, x: x)
evaluator("prim.NumToTensor.Scalar")(lambda result, value: _converted(value, result.dtype))
_define("view squeeze.dim unsqueeze", lambda result, x, *_: x.reshape(_sizes(result)))
_define("permute", lambda _, x, dims: x.transpose(dims))
_define("transpose.int", lambda _, x, a, b: x.swapaxes(a, b) if x.ndim else x)
_define("flip", lambda _, x, dims: np.flip(x, dims) if x.ndim else x)
_define("broadcast_to", lambda _, x, _sizes: x)
_define("slice.Tensor", _slice)
_define("gather", _gather)
_define("index_select", _index_select)
_define("cat", _cat)
_define("constant_pad_nd", _pad)
_define("full", lambda result, _sizes, value, *_: _converted(value, result.dtype))
_define("arange.start_step", lambda result, start, end, step, *_: _arange(result, start, end, step))
_define("to.dtype", lambda result, x, *_: _converted(stored_part(x), result.dtype))


def _widest(x: Array, result: TensorType) -> Array:
    """Floats are summed in f64, so that the order of the terms hardly matters."""
    if result.dtype.kind not in ("int", "float") or not x.ndim:
        raise Declined("only integers and floats with an axis are reduced")
    x = _converted(x, result.dtype)
    return x.astype(np.float64) if result.dtype.is_float else x


def _reduction(function: Callable[..., Array]) -> Evaluator:
    def evaluate(result: TensorType, x: Array, dims: Any, *_: Any) -> Array:
        axes = dims
        if isinstance(dims, list):
            axes = tuple(dims) or None
        return _converted(function(_widest(x, result), axes), result.dtype).reshape(_sizes(result))

    return evaluate


_define("sum.dim_IntList", _reduction(np.sum))
_define("cumsum", _reduction(np.cumsum))
_define("amax", _reduction(np.max))
_define("amin", _reduction(np.min))
_define("mm bmm", lambda result, a, b: _converted(_widest(a, result) @ _widest(b, result), result.dtype))


def _arithmetic(function: Callable[..., Array], kinds: str = "iuf", in_f64: bool = False) -> Evaluator:
    """An op that converts its operands to the result's dtype, and computes in it."""

    def operand(x: Any, dtype: DType) -> Any:
        if x is None or isinstance(x, str):
            return x
        converted = _converted(x, dtype)
        if dtype.is_float and dtype.bits == 16:
            if not np.array_equal(converted, x, equal_nan=True):
                raise Declined("PyTorch's ops differ in whether they round such an operand to 16 bits")
            converted = converted.astype(np.float32)
        return converted.astype(np.float64) if in_f64 else converted

    def evaluate(result: TensorType, *operands: Any) -> Array:
        if np.dtype(storage_of(result.dtype)).kind not in kinds:
            raise Declined(f"it is not evaluated for {result.dtype}")
        return _converted(np.asarray(function(*(operand(x, result.dtype) for x in operands))), result.dtype)

    return evaluate


def _rounded_once(function: Callable[..., Array]) -> Evaluator:
    return _arithmetic(function, "f", in_f64=True)


def _divide(a: Array, b: Array, mode: str | None = None) -> Array:
    if mode is None:
        return a / b
    if a.dtype.kind == "f" or (b <= 0).any():
        raise Declined("only integers are divided with rounding, and only by positive ones")
    return a // b if mode == "floor" else (a - np.fmod(a, b)) // b


def _clamp(x: Array, low: Array | None, high: Array | None) -> Array:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _power(base: Array, exponent: Array) -> Array:
    if np.isin(exponent, (0.5, -0.5)).any() and (np.signbit(base) & np.isin(base, (0, -np.inf))).any():
        raise Declined("PyTorch takes a root here, which differs from a power at -0 and -inf")
    return base**exponent


def _comparison(function: Callable[..., Array]) -> Evaluator:
    def evaluate(_result: TensorType, a: Array, b: Any) -> Array:
        if isinstance(b, np.ndarray):
            if a.dtype == b.dtype and a.dtype.kind != "c" and (a.dtype.kind != "f" or bool(a.ndim) == bool(b.ndim)):
                return function(a, b)
        elif a.dtype.kind in "biu" and isinstance(b, int):
            return function(a, _converted(b, dtypes.INT64 if a.dtype.kind == "b" else _dtype_of(a)))
        elif a.dtype.kind == "f" and _converted(b, dtypes.BFLOAT16) == b == _converted(b, dtypes.FLOAT16):
            return function(a, b)  # every float type holds this number
        raise Declined("the operands would have to be promoted")

    return evaluate


def _dtype_of(array: Array) -> DType:
    return next(dtype for dtype in dtypes.BY_CODE.values() if dtype.torch_name == array.dtype.name)


def _where(result: TensorType, condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, _converted(a, result.dtype), _converted(b, result.dtype))


_define("add.Tensor add.Scalar", _arithmetic(lambda a, b, alpha: a + alpha * b))
_define("sub.Tensor sub.Scalar", _arithmetic(lambda a, b, alpha: a - alpha * b))
_define("rsub.Scalar", _arithmetic(lambda a, b, alpha: b - alpha * a))
_define("mul.Tensor mul.Scalar", _arithmetic(np.multiply))
_define("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode", _arithmetic(_divide))
_define("remainder.Tensor remainder.Scalar", _arithmetic(lambda a, b: a - _divide(a, b, "floor") * b))
_define("relu", _arithmetic(lambda x: np.maximum(x, x.dtype.type(0))))
_define("abs", _arithmetic(np.abs))
_define("clamp clamp.Tensor", _arithmetic(_clamp))
_define("where.self", _where)
_define("rsqrt", _rounded_once(lambda x: 1 / np.sqrt(x)))
_define("sigmoid", _rounded_once(lambda x: 1 / (1 + np.exp(-x))))
_define("atan2", _rounded_once(np.arctan2))
_define("fmod.Tensor fmod.Scalar", _rounded_once(np.fmod))
_define("signbit", lambda _, x: np.signbit(x))
_define("erf", _rounded_once(np.vectorize(math.erf, [float])))
_define("pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor", _rounded_once(_power))
_define("bitwise_not", _arithmetic(np.invert, "biu"))
for _name, _function in {"neg": "negative", "minimum": "minimum", "maximum": "maximum"}.items():
    _define(_name, _arithmetic(getattr(np, _function)))
for _name in ("sqrt", "reciprocal", "floor", "ceil", "round", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh"):
    _define(_name, _rounded_once(getattr(np, _name)))
for _name in ("and", "or", "xor"):
    _define(f"bitwise_{_name}.Tensor", _arithmetic(getattr(np, f"bitwise_{_name}"), "biu"))
for _name in ("and", "or", "xor", "not"):
    _define(f"logical_{_name}", _arithmetic(getattr(np, f"logical_{_name}"), "b"))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _define(f"{_name}.Tensor {_name}.Scalar", _comparison(getattr(operator, _name)))
