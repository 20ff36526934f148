"""A comparison as a page: a plot of the errors by layer, and the table."""

from __future__ import annotations

import math
from html import escape

from torchopt._core.diagnostics.tabular import Table
from torchopt._debug.report_page import asset, table_html

_WIDTH, _HEIGHT, _MARGIN = 900, 280, 50
_LOWEST, _HIGHEST = -8, 1  # powers of ten; an error that is not finite is drawn at the top
_SERIES = {"error": ("#3b82c4", "the error so far"), "own_error": ("#d9730d", "the layer's own error")}


def page_of(table: Table) -> str:
    legend = " · ".join(f'<b style="color:{color}">{title}</b>' for color, title in _SERIES.values())
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Errors by layer - torchopt</title>
<style>{asset("report.css")} body {{ display: block; }}</style>
</head>
<body><main><section><h2>Errors by layer</h2><p>{legend}</p>{_plot(table)}{table_html(table)}</section></main></body>
</html>
"""


def _height_of(error: float) -> float:
    power = min(max(math.log10(error) if error else _LOWEST, _LOWEST), _HIGHEST)
    return round(10 + (_HEIGHT - 20) * (_HIGHEST - power) / (_HIGHEST - _LOWEST), 1)


def _plot(table: Table) -> str:
    shapes = []
    for power in range(_LOWEST, _HIGHEST + 1):
        y = _height_of(10.0**power)
        shapes.append(
            f'<path d="M{_MARGIN} {y}H{_WIDTH}" stroke="#8884"/><text y="{y + 4}" fill="#888">1e{power}</text>'
        )
    step = (_WIDTH - _MARGIN - 20) / max(len(table.rows) - 1, 1)
    for key, (color, _) in _SERIES.items():
        points = [(round(_MARGIN + 10 + at * step, 1), _height_of(row[key])) for at, row in enumerate(table.rows)]
        shapes.append(f'<polyline points="{" ".join(f"{x},{y}" for x, y in points)}" fill="none" stroke="{color}"/>')
        for (x, y), row in zip(points, table.rows):
            title = f"<title>{escape(row['layer'])}: {row[key]:.1e}</title>"
            shapes.append(
                f'<circle cx="{x}" cy="{y}" r="{5 if row["verdict"] else 2.5}" fill="{color}">{title}</circle>'
            )
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" width="100%" font-size="12" role="img">{"".join(shapes)}</svg>'
