"""Turns the flags of `torchopt` into a job."""

from __future__ import annotations

import os
from typing import Any

from torchopt._cli.flags import Arguments, UsageError
from torchopt._core.passes.syntax import BOOLEANS
from torchopt._driver.request import Dumping, Job, Measuring, NumericCheck, Printing, Reading, Reproducing, Source
from torchopt._driver.run.hooks import Hook

CRASH_REPRODUCER = "mlir-pass-pipeline-crash-reproducer"


def is_upstream(values: dict[str, Any]) -> bool:
    setting = os.environ.get("TORCHOPT_UPSTREAM") or "0"
    if setting.lower() not in BOOLEANS:
        raise UsageError(f"TORCHOPT_UPSTREAM must be 1 or 0, not `{setting}`")
    return values.get("upstream", BOOLEANS[setting.lower()])


def make_job(arguments: Arguments) -> Job:
    """A job that still needs its source."""
    values = arguments.values
    get = values.get

    def on(*names: str) -> list[bool]:
        return [get(name, False) for name in names]

    def listed(name: str) -> tuple[str, ...]:
        return tuple(item.strip() for text in get(name, ()) for item in text.split(","))

    verifying = "verify-diagnostics" in values
    reproducing = Reproducing(get("repro-dir"), get(CRASH_REPRODUCER), *on("mlir-pass-pipeline-local-reproducer"))
    dump_switches = ("before-all", "after-all", "after-change", "after-failure", "module-scope")
    return Job(
        Source("<stdin>", b""),
        get("pass-pipeline", ",".join(map(str, arguments.passes))),
        upstream=is_upstream(values),
        plugins=tuple(get("load-pass-plugin", ())),
        reading=Reading(*on("allow-unregistered-dialect", "no-implicit-module", "verify-roundtrip")),
        printing=Printing._make([
            get("mlir-elide-elementsattrs-if-larger"),
            get("mlir-elide-resource-strings-if-larger"),
            *on("mlir-print-debuginfo", "mlir-pretty-debuginfo", "mlir-print-op-generic", "mlir-print-local-scope"),
            *on("mlir-use-nameloc-as-prefix", "mlir-print-skip-regions", "emit-bytecode"),
            get("emit-bytecode-version"),
        ]),
        dumping=Dumping._make([
            listed("mlir-print-ir-before"),
            listed("mlir-print-ir-after"),
            *on(*(f"mlir-print-ir-{name}" for name in dump_switches)),
            get("mlir-print-ir-tree-dir"),
        ]),
        measuring=Measuring(
            get("mlir-timing-display", "tree") if get("mlir-timing") else None,
            get("mlir-pass-statistics-display", "pipeline") if get("mlir-pass-statistics") else None,
            get("mlir-output-format") == "json",
            bool(get("print-near-misses")),
        ),
        reproducing=None if get("no-repro") else reproducing,
        numerics=NumericCheck(**numeric_settings(values)) if get("check-numerics") else None,
        verify_each=get("verify-each"),
        time_limit=get("time-limit"),
        memory_limit=int(values["memory-limit"]) if "memory-limit" in values else None,
        explain=not verifying,
        cite_lines=not verifying,
        summarize=_unsupported_ops if get("list-unsupported") else None,
    )  # fmt: skip


def numeric_settings(values: dict[str, Any]) -> dict[str, Any]:
    """The fields of `NumericCheck` for which a flag was given."""
    flags = {field: field.replace("_", "-") for field in NumericCheck._fields}
    return {field: values[flag] for field, flag in flags.items() if flag in values}


def hooks_for(job: Job, report: str | None = None) -> list[Hook]:
    hooks: list[Hook] = []
    if job.numerics:
        from torchopt._debug.numerics import NumericsHook

        if job.numerics.inputs:
            os.stat(job.numerics.inputs)
        hooks.append(NumericsHook(job.numerics))
    if report:
        from torchopt._debug.report import ReportHook

        hooks.append(ReportHook(report))
    return hooks


def _unsupported_ops(module: Any) -> str:
    from torchopt._backends.unsupported import list_unsupported
    from torchopt._driver.run.runner import run_in_process

    return list_unsupported(module, run_in_process)
