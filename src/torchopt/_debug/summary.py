"""`--summary`: a table by layer, with shapes, parameters, arithmetic and the peak of live memory."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

from torchopt._core.analysis.costs import arithmetic_of, bytes_of, elements_of
from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic
from torchopt._core.diagnostics.tabular import MODEL, Column, Table, bytes_text, count_text
from torchopt._core.facts.records import Trait, has_trait
from torchopt._core.facts.schemas import find_schema
from torchopt._core.ir.graph import Op, Value
from torchopt._core.ir.import_attributes import PARTITION
from torchopt._core.ir.literals import LITERAL
from torchopt._core.ir.locations import layer_of
from torchopt._core.ir.module import Module
from torchopt._core.passes.options import value_text
from torchopt._core.rewrite.constants import is_evaluable
from torchopt._debug.partition_report import partition_report
from torchopt._debug.runnable import as_module, frontend_for
from torchopt._driver.run.hooks import Hook, Step
from torchopt._driver.run.runner import run_in_process
from torchopt._runtime.interpreter.outline import nested, op_name

_COLUMNS = [
    Column("layer", "Layer"),
    Column("result", "Result"),
    Column("parameters", "Parameters", count_text),
    Column("arithmetic", "Arithmetic", count_text),
    Column("live_bytes", "Live memory", bytes_text),
]


class NoSummary(ValueError):
    pass


def summary_of(native: Any) -> Table:
    """Of a native module at any Torch stage. It runs the frontend on a copy, in this process."""
    names = {op_name(op) for op in nested(native.operation) if op.name == "torch.operator"}
    own = sorted(name for name in names if not (find_schema(name) or name.startswith("torch.onnx.")))
    legal = f"backend-legal-ops={value_text(own)}" if own else ""
    if (frontend := frontend_for(native, f"keep-composites=true {legal}")) is None:
        raise NoSummary("a summary needs Torch IR, and this module is lowered already")
    module = Module(as_module(native.operation))
    if errors := [each for each in run_in_process(module, frontend) if each.severity == "error"]:
        raise NoSummary(f"the shapes for a summary cannot be inferred: {errors[0].message}")
    functions = [each for each in module.functions() if each.attributes.get("sym_visibility") != "private"]
    entry = next((each for each in functions if each.attributes["sym_name"] in ("forward", "main")), None)
    if not functions:
        raise NoSummary("the module has no function to summarize")
    table = _table(entry or functions[0])
    if PARTITION not in native.operation.attributes:
        return table
    report = partition_report(native)
    facts = table.facts | {"partition": report.facts | {"on_host": report.rows}}
    return table._replace(facts=facts, remarks=[*table.remarks, "", *str(report).splitlines()])


def _table(function: Op) -> Table:
    rows: dict[str, dict[str, Any]] = {}
    constants: set[Op | None] = set()
    weights: dict[Value, None] = {}
    live = _live_bytes(function)
    for op in function.walk():
        if op.name == LITERAL or (is_evaluable(op) and all(x.producer in constants for x in op.inputs())):
            constants.add(op)
        own = [x for x in op.inputs() if x.producer and x.producer.name == LITERAL and x not in weights]
        if op.name == LITERAL or not any(map(elements_of, op.results)):
            continue
        layer = layer_of(op.loc) or MODEL
        row = rows.setdefault(
            layer, {"layer": layer, "result": None, "parameters": 0, "arithmetic": 0, "live_bytes": 0}
        )
        weights |= dict.fromkeys(x for x in own if x.tensor_type.shape)
        row["parameters"] += sum(elements_of(x) for x in set(own) if x in weights)
        if op not in constants:
            row["result"] = next(x for x in op.results if elements_of(x)).tensor_type.describe()
            row["arithmetic"] += arithmetic_of(op)
            row["live_bytes"] = max(row["live_bytes"], live.get(op, 0))
    is_dynamic = any(None in x.tensor_type.shape for x in function.regions[0].arguments if elements_of(x))
    facts = {
        "parameters": sum(map(elements_of, weights)),
        "parameter_bytes": sum(map(bytes_of, weights)),
        "arithmetic": sum(row["arithmetic"] for row in rows.values()),
        "peak_live_bytes": max(live.values(), default=0),
        "has_dynamic_sizes": is_dynamic,
    }
    remarks = [
        f"In all: {count_text(facts['parameters'])} parameters in {bytes_text(facts['parameter_bytes'])}, "
        f"{count_text(facts['arithmetic'])} operations, and a peak of {bytes_text(facts['peak_live_bytes'])} besides.",
        *(["Each dynamic size counts as 1."] if is_dynamic else []),
    ]
    return Table(_COLUMNS, list(rows.values()), facts, remarks)


def _live_bytes(function: Op) -> dict[Op, int]:
    """While each op runs, if nothing is fused. A view takes no memory, and weights are not counted."""
    ops, owners = function.walk(), {x: x for x in function.regions[0].arguments}
    last: dict[Value, int] = {}
    for at, op in enumerate(ops):
        given = [owners[x] for x in op.inputs() if x in owners]
        last |= dict.fromkeys(given, at)
        if given:
            is_view = has_trait(op.name, Trait.RESHAPE) and op.operands[0] in owners
            owners |= {x: owners[op.operands[0]] if is_view else x for x in op.results}
    freed: Counter[int] = Counter()
    for value, at in last.items():
        freed[at] += bytes_of(value)
    found, total = {}, sum(bytes_of(x) for x in function.regions[0].arguments if x in last)
    for at, op in enumerate(ops):
        found[op] = total = total + sum(bytes_of(x) for x in op.results if x in last)
        total -= freed[at]
    return found


class LastTorchStage(Hook):
    """Keeps the module as it was before a backend lowered it."""

    native: Any = None
    _report: Any = None

    def before_pipeline(self, module: Module, report: Callable[[Diagnostic], None]) -> None:
        self._report = report
        self.native = as_module(module._snapshot().operation)

    def after_pass(self, step: Step, module: Module, failed: bool) -> None:
        if not (step.depth or failed) and frontend_for(native := module._snapshot()):
            self.native = as_module(native.operation)


class SummaryHook(LastTorchStage):
    def __init__(self, as_json: bool, goes_to_standard_error: bool) -> None:
        self._as_json = as_json
        self._goes_to_standard_error = goes_to_standard_error
        self._text = ""

    def after_pipeline(self, module: Module, failed: bool) -> None:
        if failed:
            return
        try:
            table = summary_of(self.native)
        except NoSummary as error:
            self._report(Diagnostic("error", codes.NOT_BACKEND_FORM, str(error)))
            return
        self._text = table.json() if self._as_json else str(table)
        if self._goes_to_standard_error:
            print(self._text, end="", file=sys.stderr, flush=True)

    def text(self, _module: Module) -> str:
        return self._text
