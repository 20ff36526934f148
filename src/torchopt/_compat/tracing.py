"""Fake tensors, dispatch modes and PyTorch's own decompositions."""

from __future__ import annotations

from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode

__all__ = [
    "FakeTensorMode", "ShapeEnv", "TorchDispatchMode", "decomposition_table", "enable_python_dispatcher",
    "unset_fake_temporarily",
]  # fmt: skip

assume = torch._check


def has_kernel(overload: Any) -> bool:
    return torch._C._dispatch_has_kernel(overload.name())


def is_composite(overload: Any) -> bool:
    return overload.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)


def register_quantized_ops() -> None:
    import torch.ao.quantization.fx._decomposed  # noqa: F401
