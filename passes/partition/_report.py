"""What a partition gives the accelerator, and what keeps the rest on the host."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from torchopt.api import Accelerator, Op, arithmetic_of, dtypes, is_tensor, layer_of

from ._placement import Placement, computes


class Report:
    def __init__(self, chip: Accelerator) -> None:
        counts = ("calls", "device_ops", "host_ops", "device_arithmetic", "host_arithmetic", "bytes_in", "bytes_out")
        self.facts: dict[str, Any] = {"accelerator": chip.name, **dict.fromkeys(counts, 0)}
        # The host's conversions around an op would go away with it.
        self._conversions = {"aten.permute"} if chip.layout == "channels-last" else set()
        if dtypes.FLOAT32 not in chip.dtypes and any(dtype.is_float for dtype in chip.dtypes):
            self._conversions.add("aten.to")
        self._rows: dict[tuple[str, str], dict[str, Any]] = {}

    def add(self, placement: Placement) -> None:
        """Before its block is changed."""
        left: dict[tuple[str, str], list[Op]] = defaultdict(list)
        for op in placement.ops:
            if not any(map(is_tensor, op.results)) or op.regions:
                continue
            side = "device" if op in placement.on_device else "host"
            self.facts[f"{side}_ops"] += 1
            self.facts[f"{side}_arithmetic"] += arithmetic_of(op)
            if side == "host":
                reason = placement.objections[op] or "it only moves data, to or from the host"
                left[op.family, reason].append(op)
        calls = _calls(placement.on_device, placement.levels)
        self.facts["calls"] += calls
        conversions = [op for op in placement.ops if op.family in self._conversions]
        calls_without_conversions = _calls(*placement.with_ops(conversions)) if conversions else calls
        for (family, reason), ops in left.items():
            empty = {"op": family, "reason": reason, "count": 0, "arithmetic": 0, "calls_saved": 0}
            row = self._rows.setdefault((family, reason), empty | {"first_layer": layer_of(ops[0].loc)})
            row["count"] += len(ops)
            row["arithmetic"] += sum(map(arithmetic_of, ops))
            if placement.objections[ops[0]] and (calls or computes(ops[0])):
                before = calls if family in self._conversions else calls_without_conversions
                row["calls_saved"] += max(before - _calls(*placement.with_ops([*ops, *conversions])), 0)

    def result(self) -> dict[str, Any]:
        """An op gains by its share of the arithmetic, and by the share of the calls that taking it would save."""
        arithmetic = self.facts["device_arithmetic"] + self.facts["host_arithmetic"]

        def gain(row: dict[str, Any]) -> float:
            return row["arithmetic"] / (arithmetic or 1) + row["calls_saved"] / (self.facts["calls"] or 1)

        return self.facts | {"on_host": sorted(self._rows.values(), key=gain, reverse=True)}


def _calls(on_device: set[Op], levels: dict[Op, int]) -> int:
    return len({levels[op] for op in on_device})
