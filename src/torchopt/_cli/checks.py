"""Checks the flags of `torchopt` against one another, the pipeline and the files. It needs the library."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import Any

from torchopt._cli.flags import FLAGS, REFUSED, Arguments, UsageError, spelt
from torchopt._cli.paths import Use, check_paths
from torchopt._cli.reporter import Reporter
from torchopt._cli.settings import CRASH_REPRODUCER, numeric_settings
from torchopt._core.diagnostics import codes
from torchopt._core.passes.syntax import nearest_match
from torchopt._driver.plan.planner import Plan, UnknownPass, make_plan, plan_of
from torchopt._driver.plan.plugins import file_of
from torchopt._driver.request import Job, Reading

_NEEDS = {
    "inputs": ("check-numerics", "run-reproducer"),
    "allow-unchecked": ("check-numerics", "run-reproducer"),
    "rtol": ("check-numerics", "run-reproducer"),
    "atol": ("check-numerics", "run-reproducer"),
    "json": ("summary",),
    "emit-bytecode-version": ("emit-bytecode",),
}
_ONE_PER_RUN = ("report", CRASH_REPRODUCER, "mlir-generate-reproducer", "mlir-print-ir-tree-dir")
_CONFLICTS = {
    "output-dir": ("o", *_ONE_PER_RUN),
    "no-repro": ("repro-dir", CRASH_REPRODUCER, "mlir-pass-pipeline-local-reproducer"),
    "run-reproducer": ("pass-pipeline",),
    "split-input-file": ("report",),
    "list-unsupported": ("emit-bytecode", "summary"),
}
_WRITTEN = ("report", "mlir-generate-reproducer", CRASH_REPRODUCER)
# With these the output is no new version of the input, so it may not take its place.
_LOSSY = (
    "list-unsupported", "run-reproducer", "mlir-print-skip-regions", "mlir-pretty-debuginfo",
    "mlir-elide-elementsattrs-if-larger", "mlir-elide-resource-strings-if-larger",
)  # fmt: skip


def check_command(job: Job, arguments: Arguments, reporter: Reporter) -> None:
    """Raises `UsageError` or `PipelineError`."""
    if not arguments.values.get("run-reproducer"):
        show_plan(job, arguments, reporter)
    _check_combinations(arguments)


def _check_combinations(arguments: Arguments) -> None:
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


def show_plan(job: Job, arguments: Arguments, reporter: Reporter) -> None:
    plan = _checked_plan(arguments, job)
    for warning in dict.fromkeys(plan.warnings):
        reporter.message("warning", warning, codes.OUTDATED_COMMAND)
    if arguments.values.get("dump-pass-pipeline"):
        heading = f"Pass Manager with {len(plan.expansion.children or ())} passes:"
        reporter.write(os.fsencode(f"{heading}\n{plan.expansion.indented()}\n\n"))


def _checked_plan(arguments: Arguments, job: Job) -> Plan:
    try:
        plan = plan_of(job)
        for element in arguments.passes if "pass-pipeline" in arguments.values else ():
            make_plan(element.name)
    except UnknownPass as error:
        if any(element.name == error.name for element in arguments.passes):
            raise unknown_flag(error.name) from None
        raise
    planned = {item.name for item in plan.passes}
    for name in {*job.dumping.before, *job.dumping.after} - planned:
        if [item.name for item in make_plan(name).passes] != [name]:
            raise UsageError(f"the IR is dumped around passes, and `{name}` is a pipeline; see `--dump-pass-pipeline`")
    return plan


def unknown_flag(name: str) -> UsageError:
    from torchopt._driver.plan.catalog import all_names

    if name in REFUSED:
        return UsageError(f"`--{name}` is not supported: {REFUSED[name]}")
    return UsageError(f"there is no flag or pass `{spelt(name)}`{nearest_match(name, [*FLAGS, *all_names()], '--')}")


def with_reproducer(job: Job, values: dict[str, Any]) -> Job:
    """The job's source is a reproducer. Its settings hold unless a flag was given for them."""
    from torchopt._driver.reproducers.reproducer import job_from_reproducer, named_plugins

    recorded = job_from_reproducer(job.source, job.upstream)
    numerics = recorded.numerics or job.numerics
    job = job._replace(
        pipeline=recorded.pipeline,
        upstream=values.get("upstream", recorded.upstream),
        reading=Reading._make(map(max, recorded.reading, job.reading)),
        numerics=numerics and numerics._replace(**numeric_settings(values)),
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


def pass_files(job: Job) -> dict[str, str]:
    """The files that the passes touch, each with "read", "write" or "append"."""
    pairs = [pair for item in plan_of(job).passes if item.instance for pair in item.instance._files().items()]
    return dict(sorted(pairs, key=lambda pair: ["read", "append", "write"].index(pair[1])))


def uses_of(job: Job) -> list[Use]:
    """The files that a job touches beside its source."""
    touched = pass_files(job)  # which loads the plugins
    return [
        *(Use("a plugin", file_of(name)) for name in job.plugins),
        Use("the inputs of the numeric check", job.numerics.inputs if job.numerics else None),
        *(Use("the file of a pass", path, how != "read") for path, how in touched.items()),
    ]


def check_files(job: Job, arguments: Arguments, outputs: dict[str, str]) -> None:
    """`outputs` has the path for each input."""
    values = arguments.values
    if len(outputs) > 1 and "write" in pass_files(job).values():
        raise UsageError("each input would replace the weights of the one before: set `append=true` to share the file")
    is_whole = all(values.get(name, False) is False for name in _LOSSY)
    check_paths(
        [
            *(Use("an input", path) for path in outputs),
            *(Use("a response file", path) for path in arguments.response_files),
            *uses_of(job),
            *(Use(f"the output of `{name}`", path, True, name if is_whole else None) for name, path in outputs.items()),
            *(Use(f"`{spelt(name)}`", values.get(name), True) for name in _WRITTEN),
            *(Use("a dump of the IR", path, True) for path in _earlier_dumps(job.dumping.tree_dir)),
        ]
    )


def _earlier_dumps(folder: str | None) -> Iterator[str]:
    """The files that a new run may write again: those with a number in front, in the folder of an op."""
    for parent, _, names in os.walk(folder) if folder else ():
        if parent != folder:
            yield from (os.path.join(parent, name) for name in names if re.fullmatch(r"\d+_.*\.mlir", name))
