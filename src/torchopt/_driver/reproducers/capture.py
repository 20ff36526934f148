"""Saves a failed job as a reproducer, as small as it can be made cheaply while it fails in the same way."""

from __future__ import annotations

import hashlib
import os
import stat
import tempfile
from collections.abc import Callable
from typing import TYPE_CHECKING

from torchopt._driver.files import write_atomically
from torchopt._driver.plan.planner import plan_of
from torchopt._driver.reproducers.reproducer import job_from_reproducer, reproducer_text
from torchopt._driver.request import BYTECODE_MAGIC, Job, Printing, Reproducing, Source

if TYPE_CHECKING:
    from torchopt._driver.job import Result

Rerun = Callable[[Job, Printing | None], "Result"]  # runs a job quietly
_LARGE_BYTES = 1 << 20
_WHOLE = Printing(enable_debug_info=True)
_WITHOUT_DATA = _WHOLE._replace(large_elements_limit=256, large_resource_limit=2048)


def save_failure(job: Job, result: Result, inputs: bytes | None, can_repeat: bool, rerun: Rerun) -> str:
    """Returns the path. `inputs` is the `.npz` file of a numeric mismatch."""
    where = job.reproducing or Reproducing()
    if job.is_reproducer and job.source.data is None and where == Reproducing() and _is_as_recorded(job):
        return job.source.name
    if where.local and result.failed_index is not None:
        plan, index = plan_of(job), result.failed_index
        local = _printed(job._replace(pipeline=plan.part(0, index)), _WHOLE, rerun)
        local = local and local._replace(pipeline=plan.part(index, index + 1))
        if local and (not can_repeat or rerun(local, None).signature == result.signature):
            job = local
    if can_repeat and not where.file and len(job.source.view()) > _LARGE_BYTES:
        smaller = _printed(job, _WITHOUT_DATA, rerun, pipeline="")
        is_smaller = smaller and len(smaller.source.view()) < len(job.source.view()) // 2
        if smaller and is_smaller and rerun(smaller, None).signature == result.signature:
            job = smaller
    return save(job, where, rerun, inputs)


def save(job: Job, where: Reproducing, rerun: Rerun, inputs: bytes | None = None) -> str:
    if job.source.view()[:4] == BYTECODE_MAGIC:
        printed = _printed(job, _WHOLE, rerun, pipeline="")
        if printed is None:
            raise OSError(0, "the bytecode cannot be printed as text", where.file or where.folder or "a file")
        job = printed
    if job.numerics and job.numerics.inputs and inputs is None:
        with open(job.numerics.inputs, "rb") as file:
            inputs = file.read()
    folder = os.path.dirname(where.file) if where.file else _folder(where)
    if job.numerics and inputs is not None:
        inputs_path = os.path.join(folder, _name("inputs", inputs, "npz"))
        write_atomically(inputs_path, inputs)
        job = job._replace(numerics=job.numerics._replace(inputs=inputs_path))
    text = reproducer_text(job)
    path = where.file or os.path.join(folder, _name("repro", text, "mlir"))
    write_atomically(path, text)
    return path


def _is_as_recorded(job: Job) -> bool:
    """False if a flag has overridden a setting of the reproducer that is being run."""
    recorded = job_from_reproducer(job.source)
    settings = ("upstream", "reading", "numerics", "verify_each", "time_limit", "memory_limit")
    return all(getattr(job, name) == getattr(recorded, name) for name in settings)


def _name(stem: str, content: bytes, extension: str) -> str:
    return f"{stem}-{hashlib.sha256(content).hexdigest()[:16]}.{extension}"


def _printed(job: Job, printing: Printing, rerun: Rerun, pipeline: str | None = None) -> Job | None:
    """The same job, on the IR that `pipeline` (by default its own) makes of its source."""
    result = rerun(job._replace(pipeline=job.pipeline if pipeline is None else pipeline), printing)
    return None if result.status else job._replace(source=Source(job.source.name, result.output))


def _folder(where: Reproducing) -> str:
    if named := where.folder or os.environ.get("TORCHOPT_REPRO_DIR"):
        os.makedirs(named, exist_ok=True)
        return named
    if hasattr(os, "getuid"):
        folder = os.path.join(tempfile.gettempdir(), f"torchopt-{os.getuid()}")
        if not os.path.lexists(folder):
            os.makedirs(folder, 0o700, exist_ok=True)
        found = os.lstat(folder)
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077:
            return folder
    return tempfile.mkdtemp(prefix="torchopt-")  # someone else could read or replace what goes into the usual one
