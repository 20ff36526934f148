"""`-mlir-timing` and `-mlir-pass-statistics`, in MLIR's format."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from torchopt._driver.plan.catalog import class_name_of
from torchopt._driver.plan.planner import Scheduled
from torchopt._driver.request import Measuring
from torchopt._driver.run.hooks import Probe


class _Row:
    def __init__(self, name: str) -> None:
        self.name = name
        self.seconds = 0.0
        self.statistics: Counter[str] = Counter()
        self.children: dict[object, _Row] = {}

    def child(self, key: object, name: str) -> _Row:
        return self.children.setdefault(key, _Row(name))

    def walk(self, depth: int = 0) -> Iterator[tuple[int, _Row]]:
        for child in self.children.values():
            yield depth, child
            yield from child.walk(depth + 1)

    def merged(self) -> list[_Row]:
        """The rows below this one, with one for each name."""
        merged = _Row("")
        for _, row in self.walk():
            total = merged.child(row.name, row.name)
            total.seconds += row.seconds
            total.statistics.update(row.statistics)
        return list(merged.children.values())


class Meter(Probe):
    def __init__(self, measuring: Measuring) -> None:
        self._measuring = measuring
        self._root = _Row("root")
        self._start = self._last_lap = perf_counter()
        self._open: list[tuple[list[_Row], float]] = []  # for each running pass: its nests' rows and its own

    def lap(self, name: str | None) -> None:
        """Books the time since the last lap under `name`."""
        now = perf_counter()
        if name:
            self._root.child(name, name).seconds = now - self._last_lap
        self._last_lap = now

    def before(self, item: Scheduled, target: Any, depth: int) -> None:
        rows = [self._open[-1][0][-1] if self._open else self._root]
        for nest in item.nests:
            name, last = f"'{nest.anchor}' Pipeline", next(reversed(rows[-1].children.values()), None)
            rows.append(last if last and last.name == name else rows[-1].child(object(), name))
        name = class_name_of(item) + (f" ({item.name})" if item.instance else "")
        rows.append(rows[-1].child(item.text if depth else id(item), name))
        self._open.append((rows[1:], perf_counter()))

    def after(self, item: Scheduled, target: Any, failed: bool, statistics: dict[str, int]) -> None:
        rows, start = self._open.pop()
        seconds = perf_counter() - start
        for row in rows:
            row.seconds += seconds
        rows[-1].statistics.update(statistics)

    def report(self) -> str:
        self._root.seconds = perf_counter() - self._start
        lines = self._statistics() if self._measuring.statistics else []
        if self._measuring.timing:
            lines += self._timing()
        return "".join(line + "\n" for line in lines)

    def _statistics(self) -> list[str]:
        rows = [(depth, row) for depth, row in self._root.walk() if row.name not in ("Parser", "Output")]
        if self._measuring.statistics == "list":
            rows = [(0, row) for row in sorted(self._root.merged(), key=lambda row: row.name) if row.statistics]
        lines = _heading("Pass statistics report")
        for depth, row in rows:
            lines.append("  " * depth + row.name)
            lines += [f"{'  ' * depth}  (S) {count} {name}" for name, count in sorted(row.statistics.items())]
        return [*lines, ""]

    def _timing(self) -> list[str]:
        root, rest, total = self._root, _Row("Rest"), _Row("Total")
        total.seconds = root.seconds
        rest.seconds = max(0.0, root.seconds - sum(row.seconds for row in root.children.values()))
        as_list = self._measuring.timing == "list"
        top = sorted(root.merged(), key=lambda row: -row.seconds) if as_list else list(root.children.values())
        if self._measuring.json:
            return [json.dumps([self._record(row) for row in [*top, rest, total]], indent=1)]
        rows = [(0, row) for row in top] if as_list else list(root.walk())
        lines = _heading("Execution time report")
        lines += [f"  Total Execution Time: {root.seconds:.4f} seconds", "", "  ----Wall Time----  ----Name----"]
        for depth, row in [*rows, (0, rest), (0, total)]:
            lines.append(f"  {row.seconds:8.4f} ({row.seconds / root.seconds:6.1%})  {'  ' * depth}{row.name}")
        return lines

    def _record(self, row: _Row) -> dict[str, Any]:
        wall = {"duration": round(row.seconds, 4), "percentage": round(100 * row.seconds / self._root.seconds, 1)}
        return {"wall": wall, "name": row.name, "passes": list(map(self._record, row.children.values()))}


def _heading(title: str) -> list[str]:
    rule = f"==={'-' * 73}==="
    return [rule, f"{' ' * 25}... {title} ...", rule]
