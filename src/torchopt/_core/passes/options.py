"""Typed options of our passes and pipelines, from and to pipeline text."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from torchopt._core.passes.declarations import Option, Pass, Pipeline
from torchopt._core.passes.syntax import (
    BOOLEANS,
    PipelineError,
    nearest_match,
    parse_list,
    parse_options,
    quote,
    unquote,
)

_KINDS = {bool: "true or false", int: "an integer", float: "a number"}


def configure(kind: type[Pass] | type[Pipeline], text: str) -> Pass | Pipeline:
    fields = {field.replace("_", "-"): field for field in kind.options}
    values: dict[str, Any] = {}
    for key, raw in parse_options(text):
        if key not in fields:
            raise unknown_option(kind.name, key, fields)
        field = fields[key]
        value = _convert(kind.options[field], raw or "", f"the option `{key}` of `{kind.name}`")
        values[field] = values.get(field, ()) + value if isinstance(value, tuple) else value
    return kind(**values)


def unknown_option(owner: str, key: str, known: Iterable[str]) -> PipelineError:
    known = list(known)
    listed = f"; it has {', '.join(known)}" if known else ""
    return PipelineError(f"`{owner}` has no option `{key}`{nearest_match(key, known) or listed}")


def _convert(option: Option, raw: str, subject: str) -> Any:
    kind, text = type(option.default), unquote(raw)
    value: Any = parse_list(raw) if kind in (tuple, list) else text
    if kind in _KINDS:
        try:
            value = BOOLEANS[text.lower()] if kind is bool else kind(text)
        except (KeyError, ValueError):
            raise PipelineError(f"{subject} must be {_KINDS[kind]}, not `{text}`") from None
    for item in value if isinstance(value, tuple) else [value]:
        if option.choices and item not in option.choices and item != option.default:
            suggestion = nearest_match(str(item), option.choices)
            raise PipelineError(f"{subject} must be one of {', '.join(option.choices)}, not `{item}`{suggestion}")
    return value


def options_text(configured: Pass | Pipeline) -> str:
    """Every option with its value, as text that `configure` reads back."""
    values = {field.replace("_", "-"): getattr(configured, field) for field in sorted(configured.options)}
    return " ".join(f"{key}={value_text(value)}" for key, value in values.items())


def value_text(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"{{{','.join(map(quote, value))}}}" if value else ""
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else quote(str(value))
