"""Captures a model that takes derivatives, which `torch.export` cannot. Autograd then runs while we trace."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NoReturn

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from torchopt._compat.export import detect_fake_mode, lazy_load_decompositions, reparametrized
from torchopt._compat.pytorch import pytree
from torchopt._compat.tracing import FakeTensorMode
from torchopt._importers.export.program import Program, calls_in
from torchopt._importers.export.retracing import traced
from torchopt._importers.refusal import NoCaptureCanImport
from torchopt._importers.source_lines import current_stack

_FUNCTIONAL_STEP = """do the same functionally:
    gradients = torch.autograd.grad(loss, weights)
    with torch.no_grad():
        torch._foreach_add_(weights, gradients, alpha=-learning_rate)"""


class NeedsAutograd(BaseException):
    """Ends an export early. It is no `Exception`, so that the model cannot catch it."""


@contextlib.contextmanager
def refusing_hidden_state() -> Iterator[None]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        message = (
            "`backward()` and `torch.optim` keep gradients and state outside the program, where capture cannot see"
        )
        raise NoCaptureCanImport(message, current_stack(), help=_FUNCTIONAL_STEP)

    with _replaced(torch.autograd, "backward", refuse), register_optimizer_step_pre_hook(refuse):
        yield


@contextlib.contextmanager
def stopping_at_autograd() -> Iterator[None]:
    def stop(*_: Any, **__: Any) -> NoReturn:
        raise NeedsAutograd

    with _replaced(torch.autograd, "grad", stop):
        yield


@contextlib.contextmanager
def _replaced(owner: Any, name: str, replacement: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, original)


def uses_transforms(program: Program) -> bool:
    """Export records `vmap` and its kin as calls into PyTorch's own machinery."""
    return any("functorch" in (getattr(node.target, "__module__", "") or "") for node in calls_in(program.graph))


def trace_with_autograd(module: torch.nn.Module, signature: Program, needs_gradient: list[bool]) -> Program:
    """`signature` is the export of a function that takes the module's arguments and does nothing."""
    lazy_load_decompositions()
    held = dict([*module.named_parameters(), *module.named_buffers()])
    given = [node for node in signature.arguments if node not in signature.constants]
    examples = [node.meta["val"] for node in given]
    mode = detect_fake_mode(examples) or FakeTensorMode()
    tensors = [example for example in examples if isinstance(example, torch.Tensor)]
    for example, needs in zip(tensors, needs_gradient):
        example.requires_grad_(needs)
    specs = []

    def run(*values: Any) -> Any:
        weights, leaves = dict(zip(held, values)), {**signature.constants, **dict(zip(given, values[len(held) :]))}
        args, kwargs = pytree.tree_unflatten([leaves[node] for node in signature.arguments], signature.in_spec)
        after = dict(weights)  # it comes to show what the model has assigned
        with reparametrized(module, after, tie_weights=True):
            results, spec = pytree.tree_flatten(module(*args, **kwargs))
        with torch.no_grad():
            for name in (name for name in weights if after[name] is not weights[name]):
                weights[name].copy_(after[name])
        specs.append(spec)
        return results

    with torch.enable_grad():
        weights = [mode.from_tensor(tensor, static_shapes=True) for tensor in held.values()]
        graph = traced(run, [*weights, *examples], record_stack_traces=True)
    placeholders = graph.find_nodes(op="placeholder")
    renamed = dict(zip(given, placeholders[len(held) :]))
    for old, new in renamed.items():
        new.name = old.name
    return signature._replace(
        graph=graph,
        arguments=[renamed.get(node, node) for node in signature.arguments],
        held=dict(zip(placeholders, held.items())),
        out_spec=specs[0],
    )
