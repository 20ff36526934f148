"""Turns a reproducer into a lit test."""

from __future__ import annotations

import re
import shlex

from torchopt._core.diagnostics import codes
from torchopt._driver.job import Job, Result
from torchopt._driver.reproducers.reproducer import command_for

# lit and FileCheck obey these anywhere in a file, even inside a string of the IR.
_DIRECTIVE = rb"((?:RUN|XFAIL|REQUIRES|UNSUPPORTED|DEFINE|ALLOW_RETRIES|COM|CHECK(?:-[\w-]+)?)):|(END)\."


def lit_test(reproducer: bytes, job: Job, result: Result) -> bytes:
    """The test passes for as long as the failure stays."""
    error = next(each for each in result.diagnostics if each.severity == "error")
    # Up to the first thing that FileCheck would interpret or that is not printed as it is.
    message = re.split(r"\{\{|\[\[|[^ -~]|(?<=[A-Z])[:.]", error.message)[0][:120]
    if error.code == codes.NUMERIC_MISMATCH:
        message = message.partition(":")[0]
    if result.crashed:
        message = message.partition(" with SIG")[0]  # the signal can vary from run to run
    flags = shlex.join(shlex.split(command_for("", job))[2:]).replace("%", "%%").replace("\n", " ")
    header = f"// RUN: not torchopt %s {flags} 2>&1 | FileCheck %s\n// CHECK: error: {message.strip()}\n"
    escaped = re.sub(_DIRECTIVE, lambda found: found[1] + rb"\3A" if found[1] else rb"END\2E", reproducer)
    return header.encode(errors="surrogateescape") + escaped
