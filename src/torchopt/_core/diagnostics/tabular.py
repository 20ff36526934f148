"""Tables of figures, as text or as JSON."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torchopt._core.diagnostics.render import printable

MODEL = "(model)"  # stands for the model's own code, which is in no layer


class Column(NamedTuple):
    key: str
    title: str
    show: Callable[[Any], str] | None = None  # None for text, which is aligned on the left

    def cell(self, row: Mapping[str, Any]) -> str:
        value = row.get(self.key)
        return "" if value is None else (self.show or str)(value)


class Table(NamedTuple):
    """`rows` and `facts` are what its JSON form has. `remarks` say the facts in words."""

    columns: Sequence[Column]
    rows: list[dict[str, Any]]
    facts: dict[str, Any]
    remarks: Sequence[str] = ()
    rows_key: str = "layers"

    def __str__(self) -> str:
        cells = [[column.title for column in self.columns]]
        cells += [[printable(column.cell(row)).replace("\n", " ") for column in self.columns] for row in self.rows]
        widths = [max(map(len, texts)) for texts in zip(*cells)]
        lines = [
            "  ".join(
                text.rjust(width) if column.show else text.ljust(width)
                for text, width, column in zip(row, widths, self.columns)
            )
            for row in (cells if self.rows else [])
        ]
        return "".join(line.rstrip() + "\n" for line in [*lines, *map(printable, self.remarks)])

    def json(self) -> str:
        rows = {self.rows_key: self.rows} if self.columns else {}
        return json.dumps(_finite(self.facts | rows), indent=1) + "\n"


def _finite(value: Any) -> Any:
    """JSON has no infinity and no NaN."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _scaled(value: float, step: int, units: Sequence[str]) -> str:
    power = min(int(math.log(value, step)), len(units) - 1) if value >= 1 else 0
    return f"{value / step**power:.{1 if power else 0}f}{units[power]}"


def count_text(value: float) -> str:
    return _scaled(value, 1000, ["", " k", " M", " G", " T"])


def bytes_text(value: float) -> str:
    return _scaled(value, 1024, [" B", " KiB", " MiB", " GiB"])


def milliseconds_text(value: float) -> str:
    return f"{value:.3f} ms"


def share_text(value: float) -> str:
    return f"{value:.1%}"
