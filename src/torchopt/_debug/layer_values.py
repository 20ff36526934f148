"""Runs a model, and gives the values that each layer hands on."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from torchopt._compat.pytorch import pytree
from torchopt._core.diagnostics.records import Frame, is_layer
from torchopt._core.ir.locations import frames_of, layer_of
from torchopt._runtime.interpreter.machine import Settings
from torchopt._runtime.interpreter.outline import op_name
from torchopt._runtime.interpreter.run import execute

Visit = Callable[[str, torch.Tensor, Any], None]  # a layer, a value that it may write to, and the op's location


class NonFinite(NamedTuple):
    """The first infinity or NaN that an op made of operands that had none."""

    kind: str  # "an infinity" or "NaN"
    op: str
    layer: str
    source: str


def source_of(location: Any) -> str:
    """The innermost line that is the model's own."""
    frames: list[Frame] = [frame for frame in frames_of(location) if not is_layer(frame)]
    positions = [position for frame in frames for position in frame]
    own = [position for position in positions if not position.file.startswith(torch.__path__[0])]
    return str((own or positions)[0]) if positions else ""


def run_ir(
    root: Any, entry: str | None, inputs: Sequence[torch.Tensor], visit: Visit
) -> tuple[list[Any], NonFinite | None]:
    """The results, and the first value that is not finite."""
    facts: dict[Any, tuple[str, list[bool]]] = {}
    found: list[NonFinite] = []

    def observe(op: Any, operands: list[Any], results: list[Any]) -> None:
        given = [x for x in pytree.tree_leaves(operands) if isinstance(x, torch.Tensor)]
        if op not in facts:
            layer = layer_of(op.location)
            facts[op] = layer, [any(_leaves(use.owner.operation, layer) for use in x.uses) for x in op.results]
        layer, handed_on = facts[op]
        for result, is_handed_on in zip(results, handed_on):
            if isinstance(result, torch.Tensor) and result.is_floating_point() and given and result.numel():
                if not found and (kind := _new_non_finite(result, operands)):
                    found.append(NonFinite(kind, op_name(op).removeprefix("torch."), layer, source_of(op.location)))
                if is_handed_on and not _is_of_constants(op):
                    visit(layer, result, op.location)

    results = execute(root, list(inputs), entry, Settings(observer=observe)).calls[0].results
    return results, found[0] if found else None


def _leaves(user: Any, layer: str) -> bool:
    return user.name == "func.return" or (layer_of(user.location) != layer and "size" not in user.name)


def _is_of_constants(op: Any) -> bool:
    pending, seen = [op], 0
    while pending and (seen := seen + 1) < 50:
        for operand in pending.pop().operands:
            if not hasattr(owner := operand.owner, "operands"):
                return False
            pending.append(owner.operation)
    return not pending


def _new_non_finite(result: torch.Tensor, operands: list[Any]) -> str:
    """An infinity in an operand is meant, as in a mask, or was found before."""
    if result.float().sum().isfinite() or result.float().isfinite().all():
        return ""
    given = [torch.as_tensor(x) for x in pytree.tree_leaves(operands) if isinstance(x, torch.Tensor | float)]
    floats = [x.double() for x in given if x.is_floating_point()]
    if result.isnan().any() and not any(x.isnan().any() for x in floats):
        return "NaN"
    return "an infinity" if result.isinf().any() and all((x.abs() < 1e38).all() for x in floats) else ""


def run_eagerly(model: torch.nn.Module, inputs: Any, visit: Visit) -> list[Any]:
    """What a layer hands on is its own result, or an argument of a layer that it calls."""
    active = [""]

    def show(layer: str, values: Any) -> None:
        for value in pytree.tree_leaves(values):
            if isinstance(value, torch.Tensor) and value.is_floating_point():
                visit(layer, value, None)

    def watch(path: str, layer: torch.nn.Module, hooks: contextlib.ExitStack) -> None:
        def enter(_layer: Any, args: Any, kwargs: Any) -> None:
            show(active[-1], (args, kwargs))
            active.append(path)

        hooks.enter_context(layer.register_forward_pre_hook(enter, with_kwargs=True))
        hooks.enter_context(layer.register_forward_hook(lambda _layer, _args, result: show(active.pop(), result)))

    with contextlib.ExitStack() as hooks, torch.no_grad():
        for path, layer in model.named_modules():
            watch(path, layer, hooks)
        return [x for x in pytree.tree_leaves(model(*inputs)) if isinstance(x, torch.Tensor)]
