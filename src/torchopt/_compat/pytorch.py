"""What `import torch` loads anyway: ops, tensors, trees and TorchScript."""

from __future__ import annotations

from typing import Any, BinaryIO

import torch
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch.utils import _pytree as pytree

__all__ = ["HigherOrderOperator", "OpOverload", "OpOverloadPacket", "pytree"]

make_quantized_tensor = torch._make_per_tensor_quantized_tensor
takes_numbers_as_tensors = torch._C._should_allow_numbers_as_tensors

ScriptObject = torch._C.ScriptModule
ScriptNoneType = torch._C.NoneType
inline_script_calls = torch._C._jit_pass_inline
inline_script_forks = torch._C._jit_pass_inline_fork_wait


# torch 2.16 took these three out of `torch.jit`. They are looked up late, so that only their callers need them.
def script(model: Any) -> Any:
    return torch.jit._script.script(model)


def trace_methods(module: torch.nn.Module, examples: dict[str, Any]) -> Any:
    return torch.jit._trace.trace_module(module, examples, check_trace=False, strict=False)


def load_script(file: BinaryIO) -> torch.jit.ScriptModule:
    return torch.jit._serialization.load(file, map_location="cpu")


def schema_of(overload: Any) -> Any:
    return overload._schema


def script_object(module: Any) -> Any:
    """The native object behind a TorchScript module."""
    return module._c


def has_script_method(module: Any, name: str) -> bool:
    """`module` is a TorchScript module, or a native object."""
    return getattr(module, "_c", module)._has_method(name)


def script_method(instance: Any, name: str) -> Any:
    return instance._get_method(name)


def script_class_name(instance: Any) -> str:
    return instance._type().qualified_name()


def has_script_hooks(module: Any) -> bool:
    return bool(module._c._get_forward_hooks() or module._c._get_forward_pre_hooks())


def script_attributes(module: Any) -> Any:
    return torch._C._jit_debug_module_iterators(module._c)["named_attributes"]


def script_builtins() -> dict[int, str]:
    """The op that TorchScript puts in place of a Python function, by the function's id."""
    return torch.jit._builtins._get_builtin_table()


renormalize_embedding = torch.nn.functional._no_grad_embedding_renorm_


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._is_view()


def write_count(tensor: torch.Tensor) -> int:
    """It grows with each write to the tensor or to a view of it."""
    return tensor._version


def own_tensors(module: torch.nn.Module) -> dict[str, torch.Tensor | None]:
    """A module's parameters and buffers. The public iterators skip those that are None."""
    return dict([*module._parameters.items(), *module._buffers.items()])


def share_members(wrapper: torch.nn.Module, model: torch.nn.Module) -> None:
    """Gives `wrapper` the submodules, parameters and buffers of `model`, under the same names."""
    vars(wrapper).update(_modules=model._modules, _parameters=model._parameters, _buffers=model._buffers)
