"""The HTML of `--report`. Every piece of text from the IR, a diagnostic or a file name goes through `escape`."""

from __future__ import annotations

import base64
import hashlib
import os
import re
import zlib
from collections import Counter
from html import escape
from itertools import groupby
from typing import NamedTuple

from torchopt._core.diagnostics.records import Diagnostic
from torchopt._core.diagnostics.render import Renderer, printable
from torchopt._core.diagnostics.tabular import Table
from torchopt._debug.report_diff import Line
from torchopt._driver.run.hooks import Step

_CONTEXT_LINES = 3
_LONGEST_LINE = 600
_LINES_PER_BLOCK = 200  # the browser lays out only the blocks that are in view
_PACK_ABOVE_BYTES = 100_000  # larger listings are compressed, and unpacked when they are opened
_SHOWN_DIAGNOSTICS = 200
_SHOWN_OP_CHANGES = 12
_POSITION = re.compile(r'"((?:[^"\\]|\\.)*)":(\d+):\d+')
_ORIGINS = {"torchopt": "torchopt", "library": "the library", "plugin": "a plugin"}


class Stage(NamedTuple):
    step: Step
    seconds: float
    inner_seconds: dict[str, float]
    ops: int
    op_changes: Counter[str]
    failed: bool


class Page:
    def __init__(self) -> None:
        self.name = "<input>"
        self.source = ""
        self.input_ops = 0
        self.summary: Table | None = None
        self.diagnostics: list[tuple[Diagnostic, int | None]] = []  # each with the index of its stage
        self.stages: list[
            tuple[Stage, Counter[str], str]
        ] = []  # each with the counts of its diff's marks, and its HTML

    def add_stage(self, stage: Stage, marked: list[tuple[str, Line]]) -> None:
        marks = Counter(mark for mark, _ in marked)
        changed = marks["+"] or marks["-"]
        self.stages.append((stage, marks, self._diff(marked) if changed else "<p>It changed nothing.</p>"))

    def html(self) -> str:
        errors = sum(diagnostic.severity == "error" for diagnostic, _ in self.diagnostics)
        seconds = sum(stage.seconds for stage, _, _ in self.stages)
        verdict = f'<b class="error">{_plural(errors, "error")}</b>' if errors else '<b class="remark">succeeded</b>'
        script = asset("report.js")
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
        sections = [self._input_section(), *(self._stage_section(index) for index in range(len(self.stages)))]
        if self.summary:
            sections.insert(0, f'<section id="layers"><h2>layers</h2>{table_html(self.summary)}</section>\n')
        return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>{_text(self.name)} - torchopt</title>
<style>{asset("report.css")}</style>
</head>
<body>
<nav>
<h1>{_text(self.name)}</h1>
<p>{verdict} · {_plural(len(self.stages), "pass", "es")} · {_duration(seconds)}</p>
<table>
<tr><th>Pass</th><th>Time</th><th>Ops</th><th>Lines</th></tr>
{'<tr><td><a href="#layers">layers</a></td></tr>' if self.summary else ""}
<tr><td><a href="#input">input</a></td><td></td><td>{self.input_ops:,}</td><td></td></tr>
{"".join(map(self._row, range(len(self.stages))))}
</table>
<p class="faint">Press j or k for the next or the previous pass.</p>
</nav>
<main>
{self._diagnostics()}
{"".join(sections)}
</main>
<script>{script}</script>
</body>
</html>
"""

    def _row(self, index: int) -> str:
        stage, marks, _ = self.stages[index]
        share = 100 * stage.seconds / (max(each.seconds for each, _, _ in self.stages) or 1)
        changed = marks["+"] or marks["-"]
        lines = f"<ins>+{marks['+']:,}</ins> <del>−{marks['-']:,}</del>" if changed else ""
        kind = "failed" if stage.failed else "changed" if changed else "idle"
        return (
            f'<tr class="{kind}"><td><a href="#pass{index + 1}">{_text(stage.step.name)}</a></td>'
            f'<td class="time" style="--share:{share:.0f}%">{_duration(stage.seconds)}</td>'
            f"<td>{stage.ops:,}</td><td>{lines}</td></tr>\n"
        )

    def _diagnostics(self) -> str:
        renderer = Renderer(self.name, lambda: self.source.encode(errors="replace"))
        position = re.compile(re.escape(_text(self.name)) + r":([1-9]\d*):\d+")
        items = []
        ordered = sorted(self.diagnostics, key=lambda each: each[0].severity != "error")
        for diagnostic, index in ordered[:_SHOWN_DIAGNOSTICS]:
            lines = [
                f'<span class="{"excerpt" * line[0][1].endswith(" | ")}">'
                + "".join(f'<span class="{style}">{_text(text)}</span>' for style, text in line)
                + "</span>"
                for line in renderer.lines(diagnostic)
            ]
            if index is not None and index < len(self.stages):
                lines.append(f'  in <a href="#pass{index + 1}">{_text(self.stages[index][0].step.name)}</a>')
            linked = position.sub(lambda found: f'<a href="#input-{found[1]}">{found[0]}</a>', "\n".join(lines))
            items.append(f"<pre>{linked}</pre>")
        if len(ordered) > len(items):
            items.append(f"<p>{len(ordered) - len(items)} more are not shown.</p>")
        return f"<aside>{''.join(items)}</aside>" if items else ""

    def _input_section(self) -> str:
        blamed = {
            position.line
            for diagnostic, _ in self.diagnostics
            for position in (diagnostic.frames[0] if diagnostic.frames and diagnostic.severity == "error" else ())
            if position.file == self.name
        }
        rows = [
            f'<div id="input-{number}"{" class=blamed" * (number in blamed)}><i>{number}</i>{_code(text)}</div>'
            for number, text in enumerate(self.source.split("\n"), 1)
        ]
        return f'<section id="input"><h2>input</h2>{_listing(_blocks(rows))}</section>\n'

    def _stage_section(self, index: int) -> str:
        stage, _, listing = self.stages[index]
        facts = [f"from {_ORIGINS[stage.step.origin]}", _duration(stage.seconds), _plural(stage.ops, "op")]
        facts += [f"{_duration(seconds)} in {_text(name)}" for name, seconds in stage.inner_seconds.items()]
        largest = sorted(stage.op_changes.items(), key=lambda item: (-abs(item[1]), item[1]))[:_SHOWN_OP_CHANGES]
        changes = [
            f"<ins>+{count:,} {_text(name)}</ins>" if count > 0 else f"<del>−{-count:,} {_text(name)}</del>"
            for name, count in largest
            if count
        ]
        failed = ' <b class="error">failed</b>' * stage.failed
        return (
            f'<section id="pass{index + 1}"{" data-failed" * stage.failed}><h2>{_text(stage.step.name)}{failed}</h2>'
            f'<p class="faint">{" · ".join(facts)}<br><code>{_text(stage.step.text)}</code></p>'
            f'<p class="ops">{" ".join(changes)}</p>{listing}</section>\n'
        )

    def _diff(self, marked: list[tuple[str, Line]]) -> str:
        rows: list[str] = []
        for is_same, group in groupby(marked, lambda each: each[0] == " "):
            run = [self._diff_row(mark, line) for mark, line in group]
            if is_same and len(run) > 4 * _CONTEXT_LINES:
                hidden = run[_CONTEXT_LINES:-_CONTEXT_LINES]
                fold = f"<details><summary>{len(hidden):,} unchanged lines</summary>{_blocks(hidden)}</details>"
                run = [*run[:_CONTEXT_LINES], fold, *run[-_CONTEXT_LINES:]]
            rows += run
        return _listing(_blocks(rows))

    def _diff_row(self, mark: str, line: Line) -> str:
        """The margin links to the line of the input that the op came from."""
        numbers = (number for file, number in _POSITION.findall(line.location[:2000]) if file == self.name)
        number = next(numbers, "0")
        margin = "<i></i>" if number == "0" else f'<a href="#input-{number}">{number}</a>'
        tag = {"+": "ins", "-": "del", " ": "div"}[mark]
        return f"<{tag}>{margin}{mark} {_code(line.text)}</{tag}>"


def table_html(table: Table) -> str:
    heads = "".join(f"<th>{_text(column.title)}</th>" for column in table.columns)
    rows = ("".join(f"<td>{_text(column.cell(row))}</td>" for column in table.columns) for row in table.rows)
    remarks = "".join(f"<p>{_text(remark)}</p>" for remark in table.remarks)
    return f'{remarks}<table class="layers"><tr>{heads}</tr>{"".join(f"<tr>{row}</tr>" for row in rows)}</table>'


def _text(text: str) -> str:
    return escape(printable(text))


def _code(text: str) -> str:
    return _text(text[:_LONGEST_LINE].rstrip("\r")) + "…" * (len(text) > _LONGEST_LINE)


def _blocks(rows: list[str]) -> str:
    blocks = [rows[at : at + _LINES_PER_BLOCK] for at in range(0, len(rows), _LINES_PER_BLOCK)]
    return "".join(f'<div class="block" style="--rows:{len(block)}">{"".join(block)}</div>' for block in blocks)


def _listing(html: str) -> str:
    if len(html) <= _PACK_ABOVE_BYTES:
        return f'<div class="listing">{html}</div>'
    packed = base64.b64encode(zlib.compress(html.encode(errors="replace"))).decode()
    return f'<div class="listing" data-packed="{packed}"><noscript>This listing needs JavaScript.</noscript></div>'


def asset(name: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), name), encoding="utf-8") as file:
        return file.read()


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.1f} ms"


def _plural(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{ending * (count != 1)}"
