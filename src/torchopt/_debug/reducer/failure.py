"""What the reducer must preserve: the failure of a job, or the verdict of the user's command."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from typing import NamedTuple

from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic
from torchopt._core.ir.module import Module
from torchopt._driver.files import write_atomically
from torchopt._driver.job import Job, PipelineError, Result, Source, quietly, run_job
from torchopt._driver.reproducers.reproducer import reproducer_text
from torchopt._driver.run.hooks import Hook, Step

# These codes cover many faults, so the message has to stay alike too.
_BROAD_CODES = (codes.LIBRARY_DIAGNOSTIC, codes.INTERNAL_FAILURE, codes.PASS_DIAGNOSTIC)
_DETAILS = re.compile(r"<.*>|\(.*\)|\[.*\]|%[\w.-]+|\d+")
_PATIENCE = 10  # how many times slower than the original a candidate may be
_LEAST_SECONDS = 20


class CannotReduce(Exception):
    def __init__(self, message: str, result: Result | None = None) -> None:
        super().__init__(message)
        self.result = result


class Candidate(NamedTuple):
    text: bytes
    pipeline: str | None  # None for plain IR that a command judges
    inputs: bytes | None = None  # an `.npz` file; a numeric check without one makes random inputs


def job_for(template: Job, candidate: Candidate, inputs_path: str) -> Job:
    """Writes the candidate's inputs, if it has any."""
    numerics = template.numerics and template.numerics._replace(inputs=None)
    if numerics and candidate.inputs is not None:
        write_atomically(inputs_path, candidate.inputs)
        numerics = numerics._replace(inputs=inputs_path)
    source = Source(template.source.name, candidate.text)
    return template._replace(source=source, pipeline=candidate.pipeline or "", numerics=numerics)


def file_text(template: Job, candidate: Candidate, inputs_path: str) -> bytes:
    if candidate.pipeline is None:
        return candidate.text
    return reproducer_text(job_for(template, candidate, inputs_path))


class SameFailure:
    """Holds for a candidate that has the original's first error, and no error that the original lacks."""

    def __init__(self, template: Job, original: Candidate, folder: str) -> None:
        self._template = template
        self._folder = folder
        self.seconds = template.time_limit
        start = time.monotonic()
        self.result = self._run(original)
        self.seconds = template.time_limit or max(_PATIENCE * (time.monotonic() - start), _LEAST_SECONDS)
        if not self.result.status:
            raise CannotReduce("the pipeline does not fail on this input, so there is nothing to reduce", self.result)
        self._errors = _errors(self.result)
        self._preload(original)

    @property
    def blamed_line(self) -> int:
        """Where the error is in the last candidate that held, or 0."""
        errors = [each for each in self.result.diagnostics if each.severity == "error" and each.frames]
        frames = [each.frames[0] for each in errors if _identity(each, self.result) == self._errors[0]]
        return next((at.line for frame in frames for at in frame if at.file == self._template.source.name), 0)

    def suspects(self, passes: list[str]) -> list[int]:
        """The indexes of the passes that may be the last one needed."""
        if self._errors[0][0] != codes.NUMERIC_MISMATCH:
            return [] if self.result.failed_index is None else [self.result.failed_index]
        culprit = re.findall(r"`([^`]*)`", self._errors[0][-1])[-1:]
        return [index for index, text in enumerate(passes) if set(culprit) & set(re.split(r"[(){]", text))]

    def holds(self, candidate: Candidate) -> bool:
        try:
            result = self._run(candidate)
        except PipelineError:
            return False
        errors = _errors(result)
        if self._errors[0] not in errors or not set(errors) <= set(self._errors):
            return False
        self.result = result
        return True

    def _run(self, candidate: Candidate, *hooks: Hook) -> Result:
        job = quietly(job_for(self._template, candidate, os.path.join(self._folder, "inputs.npz")))
        if job.numerics:
            from torchopt._debug.numerics import NumericsHook

            hooks += (NumericsHook(job.numerics),)
        return run_job(job._replace(hooks=hooks, cite_lines=False, time_limit=self.seconds))

    def _preload(self, original: Candidate) -> None:
        """Imports here, once, what each worker would import for itself. PyTorch alone takes seconds."""
        names = (
            ["torchopt._runtime.interpreter.random_inputs", "torchopt._runtime.interpreter.run"]
            if b"!torch.tensor" in original.text
            else []
        )
        if self._template.numerics:
            names += ["torchopt._debug.numerics_check", "torchopt._runtime.interpreter.arrays"]
        elif not self._template.time_limit:
            lister = _ModuleLister(os.path.join(self._folder, "modules.txt"))
            self._run(original, lister)
            with contextlib.suppress(OSError), open(lister.path) as file:
                names += file.read().split()
        for name in names:
            with contextlib.suppress(ImportError):
                importlib.import_module(name)


class _ModuleLister(Hook):
    def __init__(self, path: str) -> None:
        self.path = path

    def after_pass(self, step: Step, module: Module, failed: bool) -> None:
        packages = ("torch", "torchopt", "torchopt_passes", "numpy")
        write_atomically(self.path, "\n".join(n for n in sys.modules if n.partition(".")[0] in packages).encode())


def _errors(result: Result) -> list[tuple[str, ...]]:
    return [_identity(each, result) for each in result.diagnostics if each.severity == "error"]


def _identity(error: Diagnostic, result: Result) -> tuple[str, ...]:
    if result.crashed and error.code == codes.INTERNAL_FAILURE:
        return ("crash", result.failed_pass or error.message)
    if error.code == codes.NUMERIC_MISMATCH:
        return (error.code, error.op_name, error.message.partition(" changed the results")[0])
    if error.code in _BROAD_CODES:
        return (error.code, error.op_name, result.failed_pass or "", _DETAILS.sub("", error.message.partition("\n")[0]))
    return (error.code, error.op_name)


class CommandAccepts:
    """Holds for a candidate on which a shell command exits with status 0."""

    result = None
    blamed_line = 0

    def __init__(self, command: str, template: Job, original: Candidate, folder: str) -> None:
        self._template = template
        self._path = os.path.join(folder, "candidate.mlir")
        quoted = shlex.quote(self._path) if os.name == "posix" else f'"{self._path}"'
        self._command, uses = re.subn(r"(?<![\w}-])\{\}", lambda _: quoted, command)
        self._command += "" if uses else f" {quoted}"
        self.seconds: float | None = None
        start = time.monotonic()
        if status := self._status(original):
            meaning = "could not be run" if status in (126, 127) else "must exit with status 0 on the original input"
            raise CannotReduce(f"the test command {meaning}, but `{command}` gave status {status}")
        self.seconds = max(_PATIENCE * (time.monotonic() - start), _LEAST_SECONDS)

    def suspects(self, passes: list[str]) -> list[int]:
        return []

    def holds(self, candidate: Candidate) -> bool:
        return self._status(candidate) == 0

    def _status(self, candidate: Candidate) -> int | None:
        write_atomically(self._path, file_text(self._template, candidate, self._path + ".npz"))
        quiet = subprocess.DEVNULL
        with subprocess.Popen(
            self._command, shell=True, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True
        ) as process:
            try:
                return process.wait(self.seconds)
            except subprocess.TimeoutExpired:
                return None
            finally:
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()
