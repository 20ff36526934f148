"""Gives ops that carry their own `loc(...)` their line in the `.mlir` file as well."""

from __future__ import annotations

import re
from typing import Any

from torchopt._core.ir.bindings import ir
from torchopt._core.ir.locations import cast
from torchopt._driver.reading.loading import located_things, parse, set_location
from torchopt._driver.reading.nesting import STRING_OR_COMMENT
from torchopt._driver.request import Source

_TOKEN = re.compile(STRING_OR_COMMENT + rb"|(=\s*loc\()|((?<![\w.%@#!$])loc\()|(\()|(\))")
_TO_SPACES = bytes(byte if byte == ord("\n") else ord(" ") for byte in range(256))


def add_source_lines(native: Any, source: Source) -> None:
    """The parser keeps only the written location, so this parses a copy without them and pairs the two."""
    context = native.context
    bare, _ = parse(Source(source.name, _without_locations(source.view())), context)
    things, twins = located_things(native), [] if bare is None else located_things(bare)
    if len(things) != len(twins):
        return
    for thing, twin in zip(things, twins):
        if thing.location != twin.location:
            set_location(thing, _with_line(thing.location, twin.location, context))


def _with_line(written: Any, line: Any, context: Any) -> Any:
    if (call := cast(ir.CallSiteLoc, written)) is None:
        return ir.Location.fused([line, written], context=context)
    return ir.Location.callsite(_with_line(call.callee, line, context), [call.caller], context=context)


def _without_locations(text: Any) -> bytes:
    """Blanks each trailing `loc(...)`. One that follows `=` defines an alias or an attribute, and stays."""
    pieces, copied, start, depth = [], 0, 0, 0
    for token in _TOKEN.finditer(text):
        kind = token.lastindex
        if kind == 2 and not depth:
            start, depth = token.start(), 1
        elif kind and depth:
            depth += -1 if kind == 4 else 1
            if not depth:
                pieces += [text[copied:start], text[start : token.end()].translate(_TO_SPACES)]
                copied = token.end()
    return b"".join([*pieces, text[copied:]])
