"""Calls PyTorch's ops on tensors that have types and no data. Importing this module imports torch."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from torchopt._compat.pytorch import schema_of
from torchopt._compat.tracing import FakeTensorMode, ShapeEnv, assume, enable_python_dispatcher, register_quantized_ops
from torchopt._core.facts import dtypes
from torchopt._core.facts.errors import Undecidable
from torchopt._core.facts.types import TensorType, Type, tensor_type

TORCH_DTYPES = {dtype: getattr(torch, dtype.torch_name) for dtype in dtypes.BY_CODE.values()}
OUR_DTYPES = {theirs: ours for ours, theirs in TORCH_DTYPES.items()}
# What the numbers in the dialect's operands stand for, by the schema's type.
ENUMS: dict[str, dict[int, Any]] = {
    "ScalarType": {ours.code: theirs for ours, theirs in TORCH_DTYPES.items()},
    "Layout": {0: torch.strided},
    "MemoryFormat": dict(
        enumerate([torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d])
    ),
}


def find_overload(name: str) -> Any:
    """PyTorch's op of a name such as `aten.add.Tensor`, or None."""
    namespace, base, *overload = name.split(".")
    if namespace == "quantized_decomposed":
        register_quantized_ops()
    packet = getattr(getattr(torch.ops, namespace), base, None)
    return getattr(packet, overload[0] if overload else "default", None)


@contextmanager
def fake_mode() -> Iterator[Any]:
    """Yields the environment of symbolic sizes. PyTorch prints nothing meanwhile."""
    threshold = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            sizes = ShapeEnv()
            mode = FakeTensorMode(shape_env=sizes, allow_fallback_kernels=False, allow_non_fake_inputs=True)
            with mode, enable_python_dispatcher(), torch.no_grad():
                yield sizes
    finally:
        logging.disable(threshold)


def symbols_from(sizes: Any) -> Callable[[str], Any]:
    """Makes unknown values. They have no example value, so PyTorch cannot specialize on one."""

    def unknown(kind: str) -> Any:
        if kind == "float":
            return sizes.create_unbacked_symfloat()
        symbol = sizes.create_unbacked_symint()
        if kind == "size":
            assume(symbol >= 0)
        return symbol

    return unknown


def fake_arguments(overload: Any, arguments: list[Any], unknown: Callable[[str], Any]) -> list[Any]:
    """A rule's arguments as PyTorch takes them. `unknown("size")`, `"int"` or `"float"` stands for a run-time value."""

    def convert(value: Any, name: str, wanted: str) -> Any:
        if isinstance(value, list):
            return [convert(item, name, wanted) for item in value]
        if isinstance(value, TensorType):
            if value.dtype not in TORCH_DTYPES:
                raise Undecidable(f"PyTorch has no dtype {value.dtype}")
            shape = [unknown("size") if size is None else size for size in value.shape]
            return torch.empty(shape, dtype=TORCH_DTYPES[value.dtype])
        if value is None or wanted == "Generator":
            return None
        if wanted == "Device":
            return torch.device("cpu")
        if isinstance(value, Type):
            if wanted in ENUMS or value.kind not in ("int", "float"):
                raise Undecidable(f"`{name}` is known only at run time")
            return unknown(value.kind)
        if wanted in ENUMS and value not in ENUMS[wanted]:
            raise Undecidable(f"`{name}` has the unsupported value {value}")
        return ENUMS[wanted][value] if wanted in ENUMS else value

    return [
        convert(value, parameter.name, str(parameter.real_type).removeprefix("Optional[").removesuffix("]"))
        for value, parameter in zip(arguments, schema_of(overload).arguments)
    ]


def call(function: Callable[..., Any], overload: Any, arguments: list[Any]) -> Any:
    """Calls a function that has the overload's signature with all of its operands, given in order."""
    pairs = list(zip(schema_of(overload).arguments, arguments))
    keywords = {parameter.name: value for parameter, value in pairs if parameter.kwarg_only}
    return function(*(value for parameter, value in pairs if not parameter.kwarg_only), **keywords)


def type_of_fake(tensor: Any) -> TensorType:
    """A size that is an expression stays dynamic, even if PyTorch has assumed a value for it."""
    if tensor.dtype not in OUR_DTYPES:
        raise Undecidable(f"the dialect has no dtype {tensor.dtype}")
    return tensor_type([size if isinstance(size, int) else None for size in tensor.shape], OUR_DTYPES[tensor.dtype])


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
