"""Checks the flags of `torchopt` against one another, and turns them into a job."""

from __future__ import annotations

import os
from typing import Any

from torchopt._cli.flags import FLAGS, Arguments, UsageError, spelt
from torchopt._cli.paths import Use, check_paths
from torchopt._driver.plan.planner import Plan, UnknownPass, make_plan, plan_of
from torchopt._driver.plan.syntax import BOOLEANS, nearest_match
from torchopt._driver.request import Dumping, Job, Measuring, NumericCheck, Printing, Reading, Reproducing, Source
from torchopt._driver.run.hooks import Hook

_NEEDS = {
    "inputs": ("check-numerics", "run-reproducer"),
    "rtol": ("check-numerics", "run-reproducer"),
    "atol": ("check-numerics", "run-reproducer"),
    "emit-bytecode-version": ("emit-bytecode",),
}
_CRASH_REPRODUCER = "mlir-pass-pipeline-crash-reproducer"
_ONE_PER_RUN = ("report", _CRASH_REPRODUCER, "mlir-generate-reproducer", "mlir-print-ir-tree-dir")
_CONFLICTS = {
    "output-dir": ("o", *_ONE_PER_RUN),
    "no-repro": ("repro-dir", _CRASH_REPRODUCER, "mlir-pass-pipeline-local-reproducer"),
    "run-reproducer": ("pass-pipeline",),
    "split-input-file": ("report",),
    "list-unsupported": ("emit-bytecode",),
}


_WRITTEN = ("report", "mlir-generate-reproducer", "mlir-pass-pipeline-crash-reproducer")


def check_combinations(arguments: Arguments) -> None:
    given = {name for name, value in arguments.values.items() if value is not False}
    for name in given:
        if name in _NEEDS and given.isdisjoint(_NEEDS[name]):
            raise UsageError(f"`{spelt(name)}` has no effect without `{spelt(_NEEDS[name][0])}`")
        for other in given.intersection(_CONFLICTS.get(name, ())):
            raise UsageError(f"`{spelt(name)}` cannot be used with `{spelt(other)}`")
    for name in given.intersection(("pass-pipeline", "run-reproducer")) if arguments.passes else ():
        raise UsageError(f"`--{name}` cannot be used with passes as flags, such as `--{arguments.passes[0].name}`")
    if len(arguments.inputs) > 1 and "output-dir" not in given:
        names = ", ".join(f"`{name}`" for name in arguments.inputs[:3])
        raise UsageError(f"there are several inputs ({names}), so `--output-dir` is needed")
    if "memory-limit" in given and not os.path.exists("/proc/self/status"):
        raise UsageError("`--memory-limit` is not supported on this system")


def is_upstream(values: dict[str, Any]) -> bool:
    setting = os.environ.get("TORCHOPT_UPSTREAM") or "0"
    if setting.lower() not in BOOLEANS:
        raise UsageError(f"TORCHOPT_UPSTREAM must be 1 or 0, not `{setting}`")
    return values.get("upstream", BOOLEANS[setting.lower()])


def checked_plan(arguments: Arguments, job: Job) -> Plan:
    """Raises `UsageError` or `PipelineError`."""
    try:
        plan = plan_of(job)
        for element in arguments.passes if "pass-pipeline" in arguments.values else ():
            make_plan(element.name)
    except UnknownPass as error:
        if any(element.name == error.name for element in arguments.passes):
            raise _unknown_flag(error.name) from None
        raise
    planned = {item.name for item in plan.passes}
    for name in {*job.dumping.before, *job.dumping.after} - planned:
        if [item.name for item in make_plan(name).passes] != [name]:
            raise UsageError(f"the IR is dumped around passes, and `{name}` is a pipeline; see `--dump-pass-pipeline`")
    return plan


def _unknown_flag(name: str) -> UsageError:
    from torchopt._cli.refused_flags import REFUSED
    from torchopt._driver.plan.catalog import all_names

    if name in REFUSED:
        return UsageError(f"`--{name}` is not supported: {REFUSED[name]}")
    return UsageError(f"there is no flag or pass `{spelt(name)}`{nearest_match(name, [*FLAGS, *all_names()], '--')}")


def make_job(arguments: Arguments) -> Job:
    """A job that still needs its source."""
    values = arguments.values
    get = values.get

    def on(*names: str) -> list[bool]:
        return [get(name, False) for name in names]

    def listed(name: str) -> tuple[str, ...]:
        return tuple(item.strip() for text in get(name, ()) for item in text.split(","))

    verifying = "verify-diagnostics" in values
    reproducing = Reproducing(get("repro-dir"), get(_CRASH_REPRODUCER), *on("mlir-pass-pipeline-local-reproducer"))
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
        ),
        reproducing=None if get("no-repro") else reproducing,
        numerics=NumericCheck(get("inputs"), get("rtol"), get("atol")) if get("check-numerics") else None,
        verify_each=get("verify-each"),
        time_limit=get("time-limit"),
        memory_limit=int(values["memory-limit"]) if "memory-limit" in values else None,
        explain=not verifying,
        cite_lines=not verifying,
        summarize=_unsupported_ops if get("list-unsupported") else None,
    )  # fmt: skip


def with_reproducer(job: Job, values: dict[str, Any]) -> Job:
    """The job's source is a reproducer. Its settings hold unless a flag was given for them."""
    from torchopt._driver.reproducers.reproducer import job_from_reproducer, named_plugins

    recorded = job_from_reproducer(job.source, job.upstream)
    numerics = recorded.numerics or job.numerics
    job = job._replace(
        pipeline=recorded.pipeline,
        upstream=values.get("upstream", recorded.upstream),
        reading=Reading._make(map(max, recorded.reading, job.reading)),
        numerics=numerics and numerics._replace(**{key: values[key] for key in numerics._fields if key in values}),
        verify_each=values.get("verify-each", recorded.verify_each),
        time_limit=job.time_limit or recorded.time_limit,
        memory_limit=job.memory_limit or recorded.memory_limit,
        is_reproducer=True,
    )
    try:
        plan_of(job)
    except UnknownPass as error:
        if plugins := named_plugins(job.source):
            raise UsageError(
                f"there is no pass `{error.name}`; the reproducer was made with the plugins {', '.join(plugins)}, "
                "which are never loaded by themselves: add `--load-pass-plugin` for those that you trust"
            ) from None
        raise
    return job


def hooks_for(job: Job, report: str | None = None) -> list[Hook]:
    hooks: list[Hook] = []
    if job.numerics:
        from torchopt._debug.numerics import NumericsHook

        if job.numerics.inputs:
            os.stat(job.numerics.inputs)
        hooks.append(NumericsHook(*job.numerics))
    if report:
        from torchopt._debug.report import ReportHook

        hooks.append(ReportHook(report))
    return hooks


def _unsupported_ops(module: Any) -> str:
    from torchopt._backends.unsupported import list_unsupported
    from torchopt._driver.run.runner import run_in_process

    return list_unsupported(module, run_in_process)


def pass_files(job: Job) -> dict[str, str]:
    """The files that the passes touch, each with "read", "write" or "append"."""
    pairs = [pair for item in plan_of(job).passes if item.instance for pair in item.instance._files().items()]
    return dict(sorted(pairs, key=lambda pair: ["read", "append", "write"].index(pair[1])))


def check_files(job: Job, arguments: Arguments, outputs: dict[str, str]) -> None:
    """`outputs` has the path for each input."""
    values, touched = arguments.values, pass_files(job)
    if len(outputs) > 1 and "write" in touched.values():
        raise UsageError("each input would replace the weights of the one before: set `append=true` to share the file")
    check_paths(
        [
            *(Use("an input", path) for path in outputs),
            *(Use("a plugin", path) for path in job.plugins if path.endswith(".py")),
            *(Use("a response file", path) for path in arguments.response_files),
            Use("`--inputs`", values.get("inputs")),
            *(Use("the file of a pass", path, how != "read") for path, how in touched.items()),
            *(Use(f"the output of `{source}`", path, True, source) for source, path in outputs.items()),
            *(Use(f"`{spelt(name)}`", values.get(name), True) for name in _WRITTEN),
        ]
    )
