"""The report of a partition, which the module carries, as a table."""

from __future__ import annotations

import json
from typing import Any

from torchopt._core.diagnostics.tabular import Column, Table, bytes_text, count_text, share_text
from torchopt._core.ir.import_attributes import PARTITION
from torchopt._core.ir.names import name_in

_COLUMNS = [
    Column("op", "On the host"),
    Column("count", "Ops", str),
    Column("arithmetic", "Arithmetic", count_text),
    Column("calls_saved", "Calls saved", str),
    Column("reason", "Why"),
    Column("first_layer", "First in"),
]


def partition_report(module: Any) -> Table:
    """What the accelerator got, and why each op stayed on the host, ordered by what taking it would gain."""
    attributes = module.operation.attributes
    if PARTITION not in attributes:
        raise ValueError("the module is not partitioned; compile it with `accelerator=`")
    facts = json.loads(name_in(attributes[PARTITION]))
    rows = facts.pop("on_host")
    for what in ("ops", "arithmetic"):
        facts[f"share_of_{what}"] = facts[f"device_{what}"] / (facts[f"device_{what}"] + facts[f"host_{what}"] or 1)
    remark = (
        f"`{facts['accelerator']}` has {share_text(facts['share_of_arithmetic'])} of the arithmetic and "
        f"{share_text(facts['share_of_ops'])} of the ops, in {facts['calls']} call{'s' * (facts['calls'] != 1)}. "
        f"{bytes_text(facts['bytes_in'])} go in, and {bytes_text(facts['bytes_out'])} come out."
    )
    return Table(_COLUMNS, rows, facts, [remark], "on_host")
