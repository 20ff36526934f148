"""The text of pipelines, such as `builtin.module(func.func(cse),inline{max-iterations=2})`, and of options."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

MAX_DEPTH = 100
BOOLEANS = {"": True, "1": True, "true": True, "0": False, "false": False}
_QUOTES = "'\""


class PipelineError(ValueError):
    """A pipeline that cannot run on any input: bad syntax, an unknown name or option, or wrong nesting."""


class Element(NamedTuple):
    """A pass or named pipeline with its options, or an op name with the elements that run on such ops."""

    name: str
    options: str = ""
    children: tuple[Element, ...] | None = None

    def __str__(self) -> str:
        if self.children is not None:
            return f"{self.name}({','.join(map(str, self.children))})"
        return f"{self.name}{{{self.options}}}" if self.options else self.name

    def indented(self, indent: str = "") -> str:
        if self.children is None:
            return indent + str(self)
        inside = ",\n".join(child.indented(indent + "  ") for child in self.children)
        return f"{indent}{self.name}(\n{inside}\n{indent})"


@lru_cache  # a run plans its pipeline several times
def parse_pipeline(text: str) -> tuple[Element, ...]:
    if text.lstrip().startswith("Pass Manager with "):  # the heading of `-dump-pass-pipeline`
        text = text.partition(":")[2]
    elements, end = _parse_list(text, 0, 0)
    if end < len(text):
        raise _unexpected(text, end, "`,` or the end")
    return elements


def _parse_list(text: str, at: int, depth: int) -> tuple[tuple[Element, ...], int]:
    if depth > MAX_DEPTH:
        raise PipelineError(f"the pipeline is nested more than {MAX_DEPTH} deep")
    at = _skip_space(text, at)
    if text[at : at + 1] in ("", ")"):
        return (), at
    elements = []
    while True:
        element, at = _parse_element(text, _skip_space(text, at), depth)
        elements.append(element)
        at = _skip_space(text, at)
        if not text.startswith(",", at):
            return tuple(elements), at
        at += 1


def _parse_element(text: str, start: int, depth: int) -> tuple[Element, int]:
    at = start
    while at < len(text) and text[at] not in ",(){}" and not text[at].isspace():
        at += 1
    if at == start:
        raise _unexpected(text, at, "the name of a pass")
    name, at = text[start:at], _skip_space(text, at)
    if text.startswith("{", at):
        end = _skip_group(text, at)
        return Element(name, text[at + 1 : end - 1]), end
    if not text.startswith("(", at):
        return Element(name), at
    children, at = _parse_list(text, at + 1, depth + 1)
    if not text.startswith(")", at):
        raise _unexpected(text, at, "`,` or `)`")
    return Element(name, "", children), at + 1


def _skip_space(text: str, at: int) -> int:
    while at < len(text) and text[at].isspace():
        at += 1
    return at


def _skip_group(text: str, start: int) -> int:
    """The position after the braces that open at `start`. As in MLIR, quotes do not hide a brace."""
    depth = 0
    for at in range(start, len(text)):
        depth += (text[at] == "{") - (text[at] == "}")
        if not depth:
            return at + 1
    raise _unexpected(text, len(text), "`}`")


def _unexpected(text: str, at: int, wanted: str) -> PipelineError:
    found = f"`{text[at]}`" if at < len(text) else "the end"
    before = " ".join(text[max(0, at - 40) : at].split())
    return PipelineError(
        f"expected {wanted} but found {found} in the pipeline" + (f", after `{before}`" * bool(before))
    )


def parse_options(text: str) -> list[tuple[str, str | None]]:
    """The keys and raw values of `a=1 b={x,y} c`. A key by itself has the value None."""
    pairs = [item.partition("=") for item in _split(text, " \t\r\n") if item]
    return [(key, value if equals else None) for key, equals, value in pairs]


def parse_list(value: str) -> tuple[str, ...]:
    items = _split(_unbrace(value), ",")
    return tuple(filter(None, (unquote(item.strip()) for item in items)))


def unquote(value: str) -> str:
    if len(value) > 1 and value[0] in _QUOTES and value[-1] == value[0]:
        return value[1:-1]
    return _unbrace(value)


def _unbrace(value: str) -> str:
    return value[1:-1] if value.startswith("{") and _skip_group(value, 0) == len(value) else value


def quote(value: str) -> str:
    """Text that `unquote` turns back into `value`, if its braces are balanced."""
    return f"{{{value}}}" if any(char.isspace() or char in "{},'\"" for char in value) else value


def _split(text: str, separators: str) -> list[str]:
    """Splits at separators that are outside quotes and braces."""
    items, start, at = [], 0, 0
    while at < len(text):
        char = text[at]
        if char == "{":
            at = _skip_group(text, at)
        elif char in _QUOTES and (end := text.find(char, at + 1)) > 0:
            at = end + 1
        else:
            at += 1
            if char in separators:
                items.append(text[start : at - 1])
                start = at
    return [*items, text[start:]]


def nearest_match(name: str, known: Iterable[str], prefix: str = "") -> str:
    """The end of a sentence about a misspelt name: a suggestion, or nothing."""
    from difflib import SequenceMatcher

    def likeness(a: str, b: str) -> float:
        return SequenceMatcher(None, a, b).ratio()

    typed = name[:200].lower().replace("_", "-")

    def score(candidate: str) -> float:
        """Having each word that was typed counts for more than being of the same length."""
        own, words = candidate.lower().replace("_", "-").split("-"), typed.split("-")
        matches = [max(likeness(word, other) for other in own) for word in words]
        covered = sum(match for match in matches if match >= 0.6) / len(words)
        whole = likeness(typed, candidate)
        return 3 * covered + whole if whole >= 0.6 or covered > 0.9 else 0.0

    best = max(sorted(known, key=len), key=score, default="")
    return f"; did you mean `{prefix}{best}`?" if score(best) else ""
