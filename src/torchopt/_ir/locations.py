"""Locations: from the graph's form to MLIR's, and to the positions that diagnostics cite."""

from __future__ import annotations

from typing import Any

from torchopt._diagnostics.records import Frame, Position
from torchopt._ir.bindings import ir
from torchopt._ir.graph import Location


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


def frames_of(loc: Location) -> tuple[Frame, ...]:
    """The op's own positions, then those of each call that led to it."""
    frames, pending = [], [loc]
    while pending:
        current = pending.pop()
        if type(current) is tuple:
            pending += reversed(current)
        elif current is not None and (call := _cast(ir.CallSiteLoc, current)):
            pending += [call.caller, call.callee]
        elif current is not None and (positions := _positions(current)):
            frames.append(tuple(dict.fromkeys(positions)))
    return tuple(frames)


def _positions(loc: Any) -> list[Position]:
    if file := _cast(ir.FileLineColLoc, loc):
        return [Position(file.filename, file.start_line, file.start_col)]
    if name := _cast(ir.NameLoc, loc):
        return _positions(name.child_loc)
    if call := _cast(ir.CallSiteLoc, loc):
        return _positions(call.callee)
    if fused := _cast(ir.FusedLoc, loc):
        return [position for part in fused.locations for position in _positions(part)]
    return []


def _cast(kind: Any, loc: Any) -> Any:
    try:
        return kind(loc)
    except ValueError:
        return None
