"""Compares two forms of one model, layer by layer.

The second form runs twice. The first run shows each layer's error as it has built up. In the second, each value that a
layer hands on is measured and then replaced by the first form's, so each layer's error is its own.
"""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from torchopt._core.diagnostics.tabular import MODEL, Column, Table
from torchopt._debug.layer_values import NonFinite, Visit, source_of
from torchopt._runtime.interpreter.arrays import to_array
from torchopt._runtime.interpreter.compare import describe, relative_error

Run = Callable[[Visit], tuple[list[torch.Tensor], NonFinite | None]]
_UNRELATED = 0.7  # values that are further apart than this may be two different ones
_COLUMNS = [
    Column("layer", "Layer"),
    Column("result", "Result"),
    Column("error", "Error so far", "{:.1e}".format),
    Column("own_error", "Its own", "{:.1e}".format),
    Column("verdict", ""),
]


class Comparison:
    """An error is the root mean square of a difference, over that of the first form's value.

    `layers` has a dict for each layer, in the order in which they run. `first_wrong` is the path of the first whose own
    error is above `tolerance`, and `error` is the largest of the results.
    """

    __module__ = "torchopt"

    def __init__(
        self, layers: list[dict[str, Any]], error: float, tolerance: float, non_finite: NonFinite | None, arrays: Any
    ) -> None:
        self.layers, self.error, self.tolerance = layers, error, tolerance
        wrong = [row for row in layers if row["verdict"]]
        self.first_wrong: str | None = wrong[0]["layer"] if wrong else None
        self.first_non_finite: dict[str, str] | None = non_finite._asdict() if non_finite else None
        self._source = wrong[0]["source"] if wrong else ""
        self._arrays: dict[str, np.ndarray] = arrays

    def _table(self) -> Table:
        remarks = [f"The results differ by {self.error:.1e}."]
        if self.first_wrong is None:
            remarks.append(f"No layer's own error is above {self.tolerance:.1g}.")
        else:
            remarks.append(f"The first layer that goes wrong is `{self.first_wrong}`{_at(self._source)}.")
        if found := self.first_non_finite:
            place = f"`{found['op']}` in `{found['layer'] or MODEL}`{_at(found['source'])}"
            remarks.append(f"The first value that is not finite is {found['kind']}, from {place}.")
        facts = {name: getattr(self, name) for name in ("error", "tolerance", "first_wrong", "first_non_finite")}
        return Table(_COLUMNS, self.layers, facts, remarks)

    def __str__(self) -> str:
        return str(self._table())

    __repr__ = __str__

    def json(self) -> str:
        return self._table().json()

    def html(self) -> str:
        """A page with a plot of the errors by layer, and the table."""
        from torchopt._debug.comparison_page import page_of

        return page_of(self._table())


def _at(source: str) -> str:
    return f", at {source}" if source else ""


class _Pair(NamedTuple):
    layer: str  # the first form's
    wanted: torch.Tensor
    own_error: float
    source: str


def compare_runs(first: Run, second: Run, tolerance: float, keeps_values: bool = False) -> Comparison:
    wanted: dict[str, list[torch.Tensor]] = defaultdict(list)
    order: list[str] = []

    def remember(layer: str, value: torch.Tensor, _location: Any) -> None:
        wanted[layer].append(value.detach().clone())
        order.append(layer)

    expected, _ = first(remember)
    seen: list[tuple[str, torch.Tensor]] = []
    results, non_finite = second(lambda layer, value, _: seen.append((layer, value.clone())))
    if len(results) < len(expected):
        raise ValueError(f"the first form has {len(expected)} results, and the second has {len(results)}")
    error = max(map(relative_error, expected, results), default=0.0)
    pairs = _pairs(second, wanted, order, {layer for layer, _ in seen}, seen)
    rows: dict[str, dict[str, Any]] = {}
    for pair, (_, value) in zip(pairs, seen):
        if pair is None:
            continue
        row: dict[str, Any] = {
            "layer": pair.layer or MODEL,
            "result": describe(value),
            "error": relative_error(pair.wanted, value),
        }
        row |= {"own_error": pair.own_error, "source": pair.source}
        row["verdict"] = "wrong" if pair.own_error > tolerance and row["error"] > tolerance / 2 else ""
        if not rows.get(row["layer"], {}).get("verdict"):
            row["own_error"] = max(row["own_error"], rows.pop(row["layer"], row)["own_error"])
            rows[row["layer"]] = row
    is_reported = non_finite is not None and not all(
        math.isfinite(x) for x in [error, *(r["error"] for r in rows.values())]
    )
    arrays = _arrays(wanted, seen) if keeps_values else {}
    return Comparison(list(rows.values()), error, tolerance, non_finite if is_reported else None, arrays)


def _pairs(
    run: Run, wanted: dict[str, list[torch.Tensor]], order: list[str], present: set[str], seen: Sequence[Any]
) -> list[_Pair | None]:
    """For each value that the second form hands on, the first form's that is nearest to it."""
    # A layer that the second form lacks was folded into the one before it, as a batch norm is.
    covered: dict[str, list[str]] = {layer: [layer] for layer in present}
    host = None
    for layer in order:
        host = layer if layer in present else host
        if host is not None and layer not in covered[host]:
            covered[host].append(layer)
    pairs: list[_Pair | None] = []

    def replace(layer: str, value: torch.Tensor, location: Any) -> None:
        alike = [(name, x) for name in covered.get(layer, ()) for x in wanted.get(name, ()) if x.shape == value.shape]
        errors = [relative_error(x, value) for _, x in alike]
        best = min(range(len(alike)), key=errors.__getitem__, default=None)
        if best is None:
            pairs.append(None)
            return
        pairs.append(_Pair(layer, alike[best][1], errors[best], source_of(location)))
        if errors[best] < _UNRELATED or len(alike) == 1:
            with contextlib.suppress(RuntimeError):  # a broadcast value cannot be written
                value.copy_(alike[best][1])

    run(replace)
    return pairs if len(pairs) == len(seen) else [None] * len(seen)


def _arrays(wanted: dict[str, list[torch.Tensor]], seen: list[tuple[str, torch.Tensor]]) -> dict[str, np.ndarray]:
    """The last value of each layer."""
    last = {f"a/{layer or MODEL}": values[-1] for layer, values in wanted.items()}
    last |= {f"b/{layer or MODEL}": value for layer, value in seen}
    return {name: to_array(value) for name, value in last.items()}
