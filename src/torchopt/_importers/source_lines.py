"""Python source positions, out of the texts in which PyTorch keeps them."""

from __future__ import annotations

import contextlib
import os
import re
import traceback
from collections.abc import Sequence
from traceback import FrameSummary
from typing import Any

import torch

from torchopt._core.diagnostics.records import Position
from torchopt._core.ir.bindings import ir

_FILE_AND_LINE = re.compile(r'File "(.*)", line (\d+)')
_HIGHLIGHT = re.compile(r"^( *)~+(?: <--- HERE)?$", re.MULTILINE)
_TRACED_FRAME = re.compile(r"^(.*)\((\d+)\): \S+$", re.MULTILINE)
_TORCH = os.path.dirname(torch.__file__) + os.sep
_TRACER = _TORCH + os.path.join("jit", "_trace.py")
_LAYERS = _TORCH + "nn" + os.sep
_MODULE_CALL = _LAYERS + os.path.join("modules", "module.py")
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep


def script_stack(source_range: str) -> list[Position]:
    """The lines behind a TorchScript node or error, innermost first: one if scripted, several if traced."""
    text = source_range.partition("\nSerialized ")[0]
    if found := _FILE_AND_LINE.search(text):
        highlight = _HIGHLIGHT.search(text, found.end())
        return [Position(found[1], int(found[2]), len(highlight[1]) + 1 if highlight else 0)]
    stack = []
    for file, line in _TRACED_FRAME.findall(text):
        if file == _TRACER:
            break
        stack.append(Position(file, int(line), 0))
    return model_frames(stack)


def traceback_stack(text: str) -> list[Position]:
    """The lines in a formatted Python stack, innermost first."""
    return model_frames([Position(file, int(line), 0) for file, line in reversed(_FILE_AND_LINE.findall(text))])


def model_frames(stack: Sequence[Position]) -> list[Position]:
    """Drops the frames of the machinery that calls and captures a model."""
    return [at for at in stack if _is_models(at.file)]


def frames_inside_call(stack: Sequence[FrameSummary]) -> list[FrameSummary]:
    """The model's frames in a stack that starts in the script that called us."""
    start = next((at for at, frame in enumerate(stack) if frame.filename.startswith(_OURS)), 0)
    frames = [frame for frame in stack[start:] if _is_models(frame.filename)]
    return [frame for frame in frames if frame.filename != "<string>"] or frames  # PyTorch generates a wrapper


def _is_models(file: str) -> bool:
    return is_users(file) or (file.startswith(_LAYERS) and file != _MODULE_CALL)


def is_users(file: str) -> bool:
    return not file.startswith((_TORCH, _OURS, contextlib.__file__, "<eval_with_key>"))


def location_of(stack: Sequence[Position]) -> Any:
    """A native location in the current context."""
    frames = [ir.Location.file(at.file.encode(errors="replace").decode(), at.line, at.column) for at in stack]
    if len(frames) > 1:
        return ir.Location.callsite(frames[0], frames[1:])
    return frames[0] if frames else ir.Location.unknown()


def current_stack() -> list[Position]:
    return [Position(at.filename, at.lineno or 0, 0) for at in reversed(frames_inside_call(traceback.extract_stack()))]
