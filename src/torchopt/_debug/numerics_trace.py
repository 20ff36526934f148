"""Finds the first op whose value a pass changed.

The pass runs again on a copy in which each op has a location of its own. New ops take the location of the op that they
replace, so the locations pair the values before the pass with those after it.
"""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import torch

from torchopt._core.diagnostics.records import Frame
from torchopt._core.ir.bindings import ir
from torchopt._core.ir.locations import frames_of
from torchopt._core.ir.module import Module
from torchopt._debug.runnable import as_module, runnable
from torchopt._driver.run.runner import run_in_process
from torchopt._runtime.interpreter.compare import Tolerance, compare, number, preview
from torchopt._runtime.interpreter.entries import flatten
from torchopt._runtime.interpreter.errors import CannotRun
from torchopt._runtime.interpreter.isolation import isolated
from torchopt._runtime.interpreter.machine import Settings
from torchopt._runtime.interpreter.outline import nested, op_name
from torchopt._runtime.interpreter.run import execute

_LABEL = "torchopt.op"
_MAX_EVENTS = 200_000
_SHOWN_OPERANDS = 6
# They pass on what other ops computed.
_CARRIERS = ("torch_c.", "torch.constant.", "torch.copy.", "torch.tensor_static_info_cast", "torch.prim.GetAttr")


class Finding(NamedTuple):
    op_name: str
    frames: tuple[Frame, ...]
    notes: list[str]


class _Event(NamedTuple):
    """One run of one op."""

    labels: list[int]
    operands: list[Any]
    results: list[torch.Tensor]
    ends_regions: bool


def first_differing_op(
    root: Any, pipeline: str, entry: str, inputs: list[torch.Tensor], tolerance: Tolerance, seconds: float
) -> Finding | None:
    """None if no value that both programs compute differs, or if the pass cannot be run again."""
    try:
        return isolated(lambda: _search(root, pipeline, entry, inputs, tolerance), seconds)
    except CannotRun:
        return None


def _search(root: Any, pipeline: str, entry: str, inputs: list[torch.Tensor], tolerance: Tolerance) -> Finding | None:
    before = root.clone(False).operation
    sources = []
    for op in nested(before):
        sources.append((op_name(op), op.location))
        op.location = ir.Location.file(_LABEL, len(sources) - 1, 0, op.context)
    module = Module(as_module(before))
    if any(diagnostic.severity == "error" for diagnostic in run_in_process(module, f"builtin.module({pipeline})")):
        return None
    old, new = _trace(before, entry, inputs), _trace(module._to_native().operation, entry, inputs)
    runs: dict[int, list[_Event]] = {}
    for event in old:
        runs.setdefault(event.labels[0], []).append(event)
    counterparts: dict[int, list[torch.Tensor]] = {}
    for event in new:
        for label in event.labels:
            if event.ends_regions and len(runs.get(label, ())) == 1:
                counterparts[label] = []  # what a loop carried on the way is not its result
            counterparts.setdefault(label, []).extend(event.results)
    for event in old:
        label = event.labels[0]
        name, location = sources[label]
        if not name.startswith(_CARRIERS) and (pair := _changed(event, runs[label], counterparts, tolerance)):
            return Finding(name, frames_of(location), _explain(name, event, *pair, tolerance))
    return None


def _trace(root: Any, entry: str, inputs: list[torch.Tensor]) -> list[_Event]:
    events: list[_Event] = []

    def record(op: Any, operands: list[Any], results: list[Any]) -> None:
        frames = frames_of(op.location)
        labels = [position.line for position in (frames[0] if frames else ()) if position.file == _LABEL]
        values = flatten(result for result in results if isinstance(result, torch.Tensor | int | float))
        if labels and values and len(events) < _MAX_EVENTS and not op.name.startswith("torch.constant."):
            # Operands are shown only if nothing can have overwritten them since.
            is_stable = op.name.startswith("torch.") and not any("torch.tensor" in str(x.type) for x in op.operands)
            events.append(_Event(labels, operands if is_stable else [], values, len(op.regions) > 0))

    with contextlib.suppress(CannotRun):  # what ran before a failure may still show its cause
        execute(runnable(root), inputs, entry, Settings(observer=record))
    return events


def _changed(
    event: _Event, runs: list[_Event], counterparts: dict[int, list[torch.Tensor]], tolerance: Tolerance
) -> tuple[torch.Tensor, torch.Tensor] | None:
    """A result of the op that none of its replacements gives, and the value that took its place."""
    candidates = counterparts.get(event.labels[0], [])
    for result in event.results:
        sized = [each.reshape(result.shape) for each in candidates if each.numel() == result.numel()]
        if any(compare(result, each, tolerance) is None for each in sized):
            continue
        alike = [each for each in candidates if (each.shape, each.dtype) == (result.shape, result.dtype)]
        if alike:
            turn = next(index for index, run in enumerate(runs) if run is event)
            return result, alike[max((turn + 1) * len(alike) // len(runs) - 1, 0)]
    return None


def _explain(name: str, event: _Event, was: torch.Tensor, now: torch.Tensor, tolerance: Tolerance) -> list[str]:
    difference = compare(was, now, tolerance)
    assert difference is not None
    notes = [f"the first op that differs is `{name}`: its result {difference.summary}"]
    shown = [_operand_at(operand, was.shape, difference.at) for operand in event.operands[:_SHOWN_OPERANDS]]
    if shown:
        notes.append(f"its operands{' there' * bool(difference.at)} are {', '.join(shown)}")
    return notes


def _operand_at(operand: Any, shape: torch.Size, at: tuple[int, ...] | None) -> str:
    if isinstance(operand, list | tuple):
        return "[" + ", ".join(_operand_at(item, shape, at) for item in operand[:_SHOWN_OPERANDS]) + "]"
    if not isinstance(operand, torch.Tensor):
        return str(operand)[:40]
    return number(operand[at]) if at is not None and operand.shape == shape else preview(operand, 3)
