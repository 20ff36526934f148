"""Locations: from the graph's form to MLIR's, and to the positions that diagnostics cite."""

from __future__ import annotations

from typing import Any

from torchopt._core.diagnostics.records import LAYER, ONNX_NODE, Frame, Position
from torchopt._core.ir.bindings import ir
from torchopt._core.ir.graph import Location
from torchopt._core.ir.names import quoted_in


def native_location(loc: Location, call_sites: dict[int, Any] | None = None) -> Any:
    """`call_sites` remembers pairs already converted, which keeps deep call chains linear."""
    if loc is None:
        return ir.Location.unknown()
    known = {} if call_sites is None else call_sites
    pending = []
    while type(loc) is tuple and id(loc) not in known:
        pending.append(loc)
        loc = loc[1]
    native = known[id(loc)] if type(loc) is tuple else loc
    for pair in reversed(pending):
        callee = native_location(pair[0], known)
        native = known[id(pair)] = ir.Location.callsite(callee, [native], context=callee.context)
    return native


def in_layer(loc: Location, path: str, context: Any) -> Location:
    """The location of an op in the layer with this path. It reads as one more call that led there."""
    if not path:
        return loc
    name = ir.Location.name(LAYER + path.encode(errors="replace").decode(), context=context)
    return name if loc is None else (loc, name)


def layer_of(loc: Location) -> str:
    """The path of the innermost layer, or "" for the model's own code. It is quicker than `frames_of`."""
    pending, seen = [loc], set()
    while pending:
        if type(current := pending.pop()) is tuple:
            pending += reversed(current)
            continue
        if current is None or current.attr in seen:
            continue
        seen.add(current.attr)
        if call := cast(ir.CallSiteLoc, current):
            pending += [call.caller, call.callee]
        elif fused := cast(ir.FusedLoc, current):
            pending += reversed(fused.locations)
        elif (name := cast(ir.NameLoc, current)) and (text := _quoted_text(name)).startswith(LAYER):
            return text.removeprefix(LAYER)
    return ""


def frames_of(loc: Location) -> tuple[Frame, ...]:
    """The op's own positions, then those of each call that led to it."""
    frames: list[Frame] = []
    pending, calls = [loc], set()
    while pending:
        current = pending.pop()
        if type(current) is tuple:
            pending += reversed(current)
        elif current is not None and (call := cast(ir.CallSiteLoc, current)):
            pending += [call.caller, call.callee] * (current.attr not in calls)
            calls.add(current.attr)
        elif current is not None and (positions := _positions(current)):
            frames.append(tuple(dict.fromkeys(positions)))
    return tuple(frames)


def _positions(whole: Any) -> list[Position]:
    """Locations share their parts, so each is visited once."""
    found, pending, seen = [], [whole], set()
    while pending:
        if (loc := pending.pop()).attr in seen:
            continue
        seen.add(loc.attr)
        if file := cast(ir.FileLineColLoc, loc):
            found.append(Position(_quoted_text(file), file.start_line, file.start_col))
        elif name := cast(ir.NameLoc, loc):
            pending.append(name.child_loc)
            if (text := _quoted_text(name)).startswith((ONNX_NODE, LAYER)):
                found.append(Position(text, 0, 0))
        elif call := cast(ir.CallSiteLoc, loc):
            pending.append(call.callee)
        elif fused := cast(ir.FusedLoc, loc):
            pending += reversed(fused.locations)
    return found


def _quoted_text(loc: Any) -> str:
    """A file's name or a location's. It comes from the printed form, since the bindings abort on what is not UTF-8."""
    if (name := cast(ir.NameLoc, loc)) and not cast(ir.UnknownLoc, name.child_loc):
        return ""
    return quoted_in(str(loc))


def cast(kind: Any, loc: Any) -> Any:
    """None for a location of another kind. A failed cast would print all of it."""
    return kind(loc) if loc.attr.typeid == kind.static_typeid else None
