"""Parses a `Source` into a native module whose locations name that source."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable
from typing import Any

from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic, Frame, Note, Position
from torchopt._core.ir.bindings import ir, load_backend_dialects, mentions_backend_dialect, new_context
from torchopt._core.ir.names import quoted_in
from torchopt._driver.reading import nesting
from torchopt._driver.reading.model_files import model_kind
from torchopt._driver.request import BYTECODE_MAGIC, Reading, Source
from torchopt._driver.run.native_diagnostics import capture

_UNNAMED = "-"  # what the library calls a buffer that is not a file
Report = Callable[[Diagnostic], None]


def load(source: Source, context: Any, reading: Reading, report: Report, repair: bool) -> tuple[Any, Source]:
    """The module, or None after an error, and the source as it was parsed."""
    context.allow_unregistered_dialects = reading.allow_unregistered_dialect
    found: list[Diagnostic] = []
    native = _parse_large(source, context)
    if native is None:
        native, found = parse(source, context)
    if native is None and (kind := model_kind(source.name, source.view()[:2])):
        name = "FILE" if source.name == "<stdin>" else shlex.quote(source.name)
        advice = f"`torchopt-import {name} -o model.mlir` imports it; `--output-type` there compiles it as well"
        found = [error_at(source, f"this is a file of {kind}, and not MLIR")._replace(help=advice)]
    elif native is None and repair and source.view()[:4] != BYTECODE_MAGIC:
        try:
            native, found, source = _parse_repaired(source, context, found)
        except UnicodeDecodeError as error:
            found = [error_at(source, f"the input is neither MLIR bytecode nor text: {error}", 0)]
    for diagnostic in found:
        report(diagnostic)
    if native is not None and reading.allow_unregistered_dialect and (op := _unreadable_op_name(native)):
        report(error_at(source, f"the name of the op {op} is not UTF-8"))
        native = None
    if native is not None and reading.no_implicit_module:
        native = _top_level_op(native, source, report)
    if native is not None and reading.verify_roundtrip and (complaint := _round_trip_complaint(native, context)):
        report(error_at(source, complaint))
        native = None
    return native, source


def _unreadable_op_name(native: Any) -> str | None:
    """The bindings abort when they are asked for such a name, which only an op of an unknown dialect can have."""
    text = native.operation.get_asm(print_generic_op_form=True, large_elements_limit=0, large_resource_limit=0)
    names = re.findall(r'(?m)^ *(?:%.*? = )?("[^"]*\\[^"]*")\(', text)
    return next((name for name in names if not quoted_in(name).isprintable()), None)


def error_at(source: Source, message: str, offset: int | None = None, code: str = codes.PARSE_ERROR) -> Diagnostic:
    position = Position(source.name, *source.start)
    if offset is not None:
        before = source.view()[:offset]
        position = Position(source.name, before.count(b"\n") + 1, offset - before.rfind(b"\n"))
    return Diagnostic("error", code, message, ((position,),))


def nesting_error(source: Source) -> Diagnostic | None:
    text = source.view()
    if text[:4] == BYTECODE_MAGIC or (offset := nesting.too_deep_at(text)) is None:
        return None
    return error_at(source, f"brackets are nested more than {nesting.LIMIT} deep", offset, codes.NESTED_TOO_DEEP)


def cause_of_crash(source: Source) -> Diagnostic | None:
    """What is wrong with an input that has crashed the parser, if it is one of the known faults."""
    text = source.view()
    if text[:4] != BYTECODE_MAGIC and text.rfind(b"#-}") < text.rfind(b"{-#") < text.rfind(b'"'):
        return error_at(source, "the input is cut short: it ends inside this resource", text.rfind(b'"'))
    return nesting_error(source)


def parse(source: Source, context: Any) -> tuple[Any, list[Diagnostic]]:
    """The module or None, and what the parser said."""
    text = source.view()
    is_bytecode = text[:4] == BYTECODE_MAGIC
    if not is_bytecode and nesting.might_be_too_deep(text) and (error := nesting_error(source)):
        return None, [error]
    if source.is_large or mentions_backend_dialect(text):
        load_backend_dialects(context)
    if source.data is None and source.name.isprintable() and source.name != "-":
        del text  # a large file would be resident twice
        return _call_parser(lambda: ir.Module.parseFile(source.name, context), context, source.name, source)
    if is_bytecode or text.find(b'"-"') < 0:
        name, (native, found) = _UNNAMED, _call_parser(lambda: ir.Module.parse(text[:], context), context, "-", source)
    else:
        name, (native, found) = _parse_through_file(text, context, source)
    if native is not None and not is_bytecode:
        _rename_locations(native, name, source)
    return native, found


def _context_like(context: Any) -> Any:
    """For parsing the same IR again. In the same context, its resources would be renamed."""
    fresh = new_context()
    fresh.allow_unregistered_dialects = context.allow_unregistered_dialects
    return fresh


def _parse_large(source: Source, context: Any) -> Any:
    if not source.is_large or (text := source.view())[:4] == BYTECODE_MAGIC:
        return None
    from torchopt._driver.reading.large_text import parse_in_parts

    def parse_quietly(skeleton: bytes) -> Any:
        native, found = parse(Source(source.name, skeleton), context)
        return None if found else native

    return None if source.start[0] else parse_in_parts(text, parse_quietly)


def _parse_through_file(text: Any, context: Any, source: Source) -> tuple[str, tuple[Any, list[Diagnostic]]]:
    """For text whose own locations could be mistaken for those of an unnamed buffer."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="torchopt-") as folder:
        with open(path := os.path.join(folder, "input.mlir"), "wb") as file:
            file.write(text)
        return path, _call_parser(lambda: ir.Module.parseFile(path, context), context, path, source)


def _call_parser(call: Callable[[], Any], context: Any, name: str, source: Source) -> tuple[Any, list[Diagnostic]]:
    found: list[Diagnostic] = []
    try:
        with capture(context, found.append, codes.PARSE_ERROR):
            native = call()
    except (ir.MLIRError, UnicodeDecodeError):  # the second is the first, with a message that is not UTF-8
        native = None
        if not any(diagnostic.severity == "error" for diagnostic in found):
            found.append(error_at(source, "the input is not valid MLIR text or bytecode"))

    def renamed(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
        return tuple(tuple(p._replace(file=source.name) if p.file == name else p for p in frame) for frame in frames)

    return native, [
        each._replace(frames=renamed(each.frames), notes=tuple(Note(n.message, renamed(n.frames)) for n in each.notes))
        for each in found
        if not each.message.startswith("ignoring unknown external resources")  # `resources.py` reads them
    ]


def _parse_repaired(source: Source, context: Any, found: list[Diagnostic]) -> tuple[Any, list[Diagnostic], Source]:
    from torchopt._driver.reading.repairs import candidates

    native, done = None, []
    for text, description in candidates(source.view()[:] if source.data is None else source.data):
        source = source._replace(data=text)
        done.append(description)
        native, found = parse(source, context)
        if native is not None:
            break
    if native is None and _is_binary(source.view()[:4096]):
        return None, [error_at(source, "the input is binary data, but not MLIR bytecode", 0)], source
    if done:
        warning = error_at(source, f"the input was repaired: {'; '.join(done)}", code=codes.INPUT_REPAIRED)
        found = [warning._replace(severity="warning"), *found]
    return native, found, source


def _is_binary(start: bytes) -> bool:
    control = len(start) - len(start.translate(None, bytes([*range(9), *range(14, 27)])))
    return control > len(start) // 50


def located_things(native: Any) -> list[Any]:
    """Every op and block argument, in a fixed order."""
    found = []

    def visit(op: Any) -> Any:
        found.append(op)
        regions = op.regions
        for index in range(len(regions)):
            for block in regions[index].blocks:
                found.extend(block.arguments)
        return ir.WalkResult.ADVANCE

    native.operation.walk(visit)
    return found


def set_location(thing: Any, location: Any) -> None:
    if isinstance(thing, ir.Value):
        ir.BlockArgument(thing).set_location(location)
    else:
        thing.location = location


def file_location(location: Any) -> Any:
    try:
        return ir.FileLineColLoc(location)
    except ValueError:
        return None


def _rename_locations(native: Any, old_name: str, source: Source) -> None:
    """The bindings can name a buffer only after a real file."""
    context, name = native.context, source.name.encode(errors="replace").decode()
    for thing in located_things(native):
        if (location := file_location(thing.location)) and location.filename == old_name:
            line, column = (location.start_line, location.start_col) if location.start_line else source.start
            set_location(thing, ir.Location.file(name, line, column, context=context))


def _top_level_op(native: Any, source: Source, report: Report) -> Any:
    location = file_location(native.operation.location)
    is_implicit = location and (location.filename, location.start_line, location.start_col) == (
        source.name,
        *source.start,
    )
    if not is_implicit:
        return native
    ops = list(native.body)
    if len(ops) == 1:
        return ops[0].operation.clone(ip=False).operation
    report(error_at(source, f"source must contain a single top-level operation, found: {len(ops)}"))
    return None


def _round_trip_complaint(native: Any, context: Any) -> str | None:
    import io

    def generic(op: Any) -> bytes:
        return op.get_asm(binary=True, print_generic_op_form=True, enable_debug_info=True)

    op, bytecode = native.operation, io.BytesIO()
    op.write_bytecode(bytecode)
    for form, data in (("textual", generic(op)), ("bytecode", bytecode.getvalue())):
        try:
            again = ir.Module.parse(data, _context_like(context))
        except ir.MLIRError as error:
            return f"failed to parse the {form} form back: {error.error_diagnostics[0].message}"
        twin = again.operation if op.name == "builtin.module" else again.body.operations[0].clone(ip=False).operation
        if generic(twin) != generic(op):
            return f"the IR differs after a round trip through the {form} form"
    return None
