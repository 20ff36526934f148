"""Runs `torch.export` on a model, or traces it with autograd where export cannot."""

from __future__ import annotations

import contextlib
import inspect
import io
import logging
import sys
import traceback
from collections.abc import Iterable, Iterator
from functools import wraps
from typing import Any
from unittest import mock

import torch

from torchopt._compat.export import recording_frames
from torchopt._importers.examples import Call, dynamic_axes
from torchopt._importers.export import gradients
from torchopt._importers.export.advice import advice_on
from torchopt._importers.export.program import Program, from_exported
from torchopt._importers.export.size_guards import Guard, pins_a_size, recording_comparisons
from torchopt._importers.model_state import Change, Snapshot, preserved, without_fused_attention
from torchopt._importers.refusal import CannotImport, refusing
from torchopt._importers.source_lines import frames_inside_call


def capture(model: Any, call: Call, size: int, dynamic_shapes: Any) -> tuple[Program, list[Change], list[Guard]]:
    module = model
    if not isinstance(model, torch.nn.Module):
        module = torch.nn.Module()
        module.forward = (lambda *args, **kwargs: model(*args, **kwargs)) if inspect.isbuiltin(model) else model
    is_dynamic = dynamic_shapes is not None or any(map(dynamic_axes, call.tensors()))
    with _naming_keywords(module, call.kwargs if is_dynamic else ()):
        return _capture(module, call, size, dynamic_shapes)


@contextlib.contextmanager
def _naming_keywords(module: torch.nn.Module, keywords: Iterable[str]) -> Iterator[None]:
    """Export cannot match dynamic shapes with arguments that `**kwargs` takes, so each gets a parameter for a while."""
    forward, Parameter = module.forward, inspect.Parameter
    parameters = list(inspect.signature(forward).parameters.values()) if keywords else []
    unnamed = [name for name in keywords if name not in [each.name for each in parameters]]
    if not (unnamed and parameters and parameters[-1].kind is Parameter.VAR_KEYWORD):
        yield
        return
    named = wraps(forward)(lambda *args, **kwargs: forward(*args, **kwargs))
    parameters[-1:] = [Parameter(name, Parameter.KEYWORD_ONLY) for name in unnamed]
    vars(named)["__signature__"] = inspect.Signature(parameters)
    with mock.patch.object(module, "forward", named):
        yield


def _capture(
    module: torch.nn.Module, call: Call, size: int, dynamic_shapes: Any
) -> tuple[Program, list[Change], list[Guard]]:
    example = call.concrete(size)
    if any(map(dynamic_axes, call.tensors())):
        dynamic_shapes = torch.export.ShapesCollection()
        for given, tensor in zip(call.tensors(), example.tensors()):
            dynamic_shapes[tensor] = dict.fromkeys(dynamic_axes(given), torch.export.Dim.DYNAMIC)
    elif isinstance(dynamic_shapes, torch.export.ShapesCollection):  # it knows the caller's tensors, not their copies
        with refusing("cannot export the model", advice_on):
            dynamic_shapes = dynamic_shapes.dynamic_shapes(module, tuple(call.args), dict(call.kwargs))

    def export(what: torch.nn.Module) -> Program:
        options = {"dynamic_shapes": dynamic_shapes, "strict": False}
        with refusing("cannot export the model", advice_on):
            try:
                return from_exported(torch.export.export(what, *example[:2], **options))
            except Exception as error:
                if "Constraints violated" not in str(error):
                    raise
            # The guards that a `Dim` does not promise then become assertions.
            return from_exported(
                torch.export.export(what, *example[:2], **options, prefer_deferred_runtime_asserts_over_guards=True)
            )

    def export_strictly() -> tuple[Program, list[Guard]] | None:
        """Dynamo keeps `int(size)` symbolic, where plain tracing fixes it."""
        with (
            contextlib.suppress(Exception),
            preserved(module, with_data=False),
            _quiet_export(),
            without_fused_attention(),
            recording_comparisons() as guards,
        ):
            program = from_exported(
                torch.export.export(module, *example[:2], dynamic_shapes=dynamic_shapes, strict=True)
            )
            return None if pins_a_size(program) else (program, guards)
        return None

    program = None
    with _watching(module) as (changes, guards):
        try:
            with gradients.stopping_at_autograd():
                program = export(module)
        except gradients.NeedsAutograd:
            pass
        except CannotImport as refusal:
            frames = traceback.extract_tb((refusal.__cause__ or refusal).__traceback__)
            if not any(
                "_functorch/eager_transforms" in at.filename or "_functorch/vmap" in at.filename for at in frames
            ):
                raise
    if program is not None and not gradients.uses_transforms(program):
        program, guards = (export_strictly() if pins_a_size(program) else None) or (program, guards)
        return program, changes, guards
    stub = torch.nn.Module()
    stub.forward = wraps(module.forward)(lambda *args, **kwargs: None)
    with _watching(module) as (changes, guards), refusing("cannot trace the model with autograd", advice_on):
        needs_gradient = [getattr(tensor, "requires_grad", False) for tensor in call.tensors()]
        return gradients.trace_with_autograd(module, export(stub), needs_gradient), changes, guards


@contextlib.contextmanager
def _watching(module: torch.nn.Module) -> Iterator[tuple[list[Change], list[Guard]]]:
    # Export undoes assignments when it is done, so they show only from inside the call.
    changes: list[Change] = []
    before: list[Snapshot] = []
    with (
        preserved(module, with_data=False),
        module.register_forward_pre_hook(lambda *_: before.append(Snapshot(module, with_data=False))),
        module.register_forward_hook(lambda *_: changes.extend(before.pop().changes())),
        _quiet_export(),
        without_fused_attention(),
        recording_frames(frames_inside_call),
        _pooling_any_length(),
        gradients.refusing_hidden_state(),
        recording_comparisons() as guards,
    ):
        yield changes, guards


@contextlib.contextmanager
def _pooling_any_length() -> Iterator[None]:
    """`max_pool1d` fixes a dynamic length, and the form that also gives the indices does not."""
    original = torch.max_pool1d

    def max_pool1d(input: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        if isinstance(input.shape[-1], torch.SymInt):
            return torch.max_pool1d_with_indices(input, *args, **kwargs)[0]
        return original(input, *args, **kwargs)

    torch.max_pool1d = max_pool1d
    try:
        yield
    finally:
        torch.max_pool1d = original


@contextlib.contextmanager
def _quiet_export() -> Iterator[None]:
    """Export prints its partial graph and logs pages of advice before it raises."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with contextlib.redirect_stderr(io.StringIO()) as written:
            yield
    finally:
        logging.disable(level)
    sys.stderr.write(written.getvalue())
