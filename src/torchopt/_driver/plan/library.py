"""Asks the library about its own passes: whether a name exists, what it expands to, and what it runs on."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from torchopt._compat.library import register_stablehlo_passes
from torchopt._core.ir.bindings import PassManager, new_context
from torchopt._core.passes.syntax import Element, PipelineError, parse_options, parse_pipeline
from torchopt._driver.process import child as process
from torchopt._driver.process.launch import run_to_end


class OptionEntry(NamedTuple):
    name: str
    default: str = ""
    help: str = ""


class Entry(NamedTuple):
    name: str
    origin: str
    class_name: str  # empty for a pipeline
    options: tuple[OptionEntry, ...]
    summary: str
    details: str = ""


@cache
def library_entries() -> dict[str, Entry]:
    with open(os.path.join(os.path.dirname(__file__), "library_passes.tsv"), encoding="utf-8") as table:
        rows = [line.rstrip("\n").split("\t") for line in table if not line.startswith("#")]
    return {
        name: Entry(name, "library", class_name, tuple(map(OptionEntry, options.split())), summary)
        for name, class_name, options, summary in rows
    }


@cache
def shared_context() -> Any:
    """Nothing is ever parsed into it in this process, so every forked worker inherits it fresh."""
    return new_context(with_backends=False)


def _parse(element: Element) -> tuple[Element, ...]:
    if "hlo" in str(element):
        register_stablehlo_passes()
    # Under any other anchor, a wrongly nested pipeline aborts the process.
    return parse_pipeline(str(PassManager.parse(f"any({element})", shared_context())))[0].children or ()


@cache
def knows(name: str) -> bool:
    if not name.isascii() or not name.replace("-", "").replace("_", "").isalnum():
        return False
    try:
        _parse(Element(name))
    except ValueError:
        return False
    return True


def is_op(name: str) -> bool:
    context = new_context()
    try:
        context.get_dialect_descriptor(name.partition(".")[0])
        return context.is_registered_operation(name)
    except (ValueError, TypeError):
        return False


@cache
def expand(element: Element) -> tuple[Element, ...]:
    """The passes that a name stands for, each with the value of every option."""
    if not element.options:
        return _parse(element)
    if "(" in element.options and (last_words := _abort_message(element)) is not None:
        raise _bad_options(element, last_words)
    complaint = _StderrCapture()
    try:
        with complaint:
            return _parse(element)
    except (ValueError, TypeError) as error:
        raise _bad_options(element, complaint.text + str(error)) from None


def _abort_message(element: Element) -> str | None:
    """An option can hold a pipeline of its own, and the library aborts if that one is wrongly nested."""
    ending = run_to_end(_try_parse, element)
    if ("survived",) in ending.events:
        return None
    return ending.joined("log").decode(errors="replace").removeprefix("LLVM ERROR")


def _try_parse(element: Element, send: process.Send) -> None:
    with suppress(ValueError, TypeError):
        _parse(element)
    send("survived")


def _bad_options(element: Element, complaint: str) -> PipelineError:
    from torchopt._core.passes.options import unknown_option

    if "no such option " in complaint:
        entry = library_entries().get(element.name)
        printed = parse_options(_parse(Element(element.name))[0].options)
        known = [option.name for option in entry.options] if entry else [key for key, _ in printed]
        return unknown_option(element.name, complaint.partition("no such option ")[2].partition("\n")[0], known)
    reason = complaint.strip(": \n").partition("\n")[0].replace("for the --", "for the ")
    return PipelineError(f"`{element.name}` refuses the options `{element.options}`: {reason}")


@cache
def restriction(name: str) -> str | None:
    """The op that a single pass must run on, if it cannot run on every op."""
    try:
        PassManager.parse(f"torchopt.nothing({name})", shared_context())
    except ValueError as error:
        return str(error).partition("restricted to '")[2].partition("'")[0] or None
    return None


class _StderrCapture:
    """The library prints what is wrong with an option's value, and does not raise it."""

    text = ""

    def __enter__(self) -> None:
        self._saved = os.dup(2)
        self._reader, writer = os.pipe()
        if os.name == "posix":
            os.set_blocking(writer, False)
        os.dup2(writer, 2)
        os.close(writer)

    def __exit__(self, *exception: object) -> None:
        os.dup2(self._saved, 2)
        os.close(self._saved)
        with open(self._reader, "rb", buffering=0) as reader:
            self.text = reader.readall().decode(errors="replace")
