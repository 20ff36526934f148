"""The insides of `torch.export`, and of tracing with fake tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from traceback import FrameSummary, StackSummary
from typing import Any

import torch
from torch._export import config as export_config
from torch._functorch.vmap import lazy_load_decompositions
from torch._guards import detect_fake_mode
from torch._higher_order_ops.flex_attention import math_attention as dense_flex_attention
from torch.nn.utils.stateless import _reparametrize_module as reparametrized
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils._sympy.printers import PythonPrinter

__all__ = [
    "PythonPrinter", "dense_flex_attention", "detect_fake_mode", "export_config", "is_traceable_wrapper_subclass",
    "lazy_load_decompositions", "reparametrized",
]  # fmt: skip


@contextmanager
def recording_frames(choose: Callable[[StackSummary], list[FrameSummary]]) -> Iterator[None]:
    """Export records only the lines in functions called `forward`, and has no setting for it."""
    tracer = torch.fx.proxy.TracerBase
    original = tracer._filter_traceback_frames
    tracer._filter_traceback_frames = lambda _, stack: StackSummary.from_list(choose(stack))
    try:
        yield
    finally:
        tracer._filter_traceback_frames = original


def stored_guards(program: Any) -> list[str]:
    """Python expressions, which are all that a saved program keeps of its guards."""
    return program._guards_code


def own_symbol(size: Any) -> Any:
    """What a size was called before export found it equal to something else."""
    return size.node._expr


def python_kernel(overload: Any) -> Callable[..., Any] | None:
    """The body of a custom op, if it is written in Python."""
    if overload.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd):
        return overload.decompose
    prefix = overload.name().replace("::", "/")
    if not any(f"{prefix}/{key}" in torch.library._impls for key in ("CPU", "CompositeExplicitAutograd")):
        return None
    kernel, keys = torch.library.get_kernel(overload, "CPU"), torch.DispatchKeySet(torch.DispatchKey.CPU)
    return lambda *args, **kwargs: kernel.call_boxed(keys, *args, **kwargs)


def sparse_encoding(tensor: Any) -> str:
    from torch_mlir.extras.fx_importer import sparsity_encoding

    return sparsity_encoding(tensor)


def with_autograd(compile_graph: Any) -> Any:
    """A backend for `torch.compile`. `compile_graph` gets aten graphs, and gives functions on a list of inputs."""
    from torch._dynamo.backends.common import aot_autograd

    def boxed(*arguments: Any) -> Any:
        function = compile_graph(*arguments)
        function._boxed_call = True
        return function

    return aot_autograd(fw_compiler=boxed)
