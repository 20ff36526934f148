"""Compiles OpInfo's samples for a consumer, runs the result there, and compares it with eager PyTorch."""

import operator
import random
import resource
from collections.abc import Callable
from subprocess import CalledProcessError
from typing import NamedTuple

import harness
import opinfo_cases
import torch

from torchopt._core.diagnostics import codes
from torchopt._driver.run.runner import run_in_process
from torchopt._runtime.interpreter.errors import CannotRun
from torchopt._runtime.interpreter.isolation import isolated

VERDICTS = ("right", "wrong", "crashed", "refused", "unrunnable")
TOLERANCES = {torch.float16: 2e-2, torch.bfloat16: 1e-1}
SLICE_DTYPES = ("float32", "float32", "float32", "int64", "uint8", "bool", "float16")
SECONDS = 60


def _on_the_interpreter(text, inputs):
    return harness.execute(harness.parse(text), inputs)


class Consumer(NamedTuple):
    """What takes the output of a backend pipeline and runs it."""

    name: str  # also that of its list of expected refusals
    title: str
    target: str
    options: str = ""
    run: Callable = _on_the_interpreter  # (the text of the IR, input tensors) -> the result tensors of `@forward`
    load: Callable = lambda: None  # imports what `run` needs, so that each child process need not
    narrowed: dict = {}  # the dtypes that it holds in others

    @property
    def pipeline(self):
        return f"torchdynamo-export-to-torch-backend-pipeline,{harness.backend(self.target, self.options)}"


TARGETS = [
    Consumer("linalg", "linalg", "linalg"),
    Consumer("tosa", "TOSA", "tosa"),
    Consumer("stablehlo", "StableHLO", "stablehlo"),
]


class Job(NamedTuple):
    entry: str
    dtype: str = "float32"
    sample: str = "0"

    def case(self):
        """None if the sample is unusable."""
        return opinfo_cases.case(self.entry, getattr(torch, self.dtype), int(self.sample))


def seeded_slice(count, seed=0, thorough=False):
    """`count` jobs in a mix of dtypes. `thorough` adds the first float32 sample of every entry."""
    choices, names = random.Random(seed), opinfo_cases.names()
    jobs = [Job(name, choices.choice(SLICE_DTYPES)) for name in choices.sample(names, count)]
    return list(dict.fromkeys([*jobs, *map(Job, names if thorough else ())]))


def _compile(case, consumer, upstream):
    """(None, the lowered text), or a verdict and its reason."""
    if upstream:
        resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))  # the library grows without end on some inputs
    module = harness.parse(case.text)
    for found in run_in_process(module, f"builtin.module({consumer.pipeline})", upstream=upstream):
        if found.severity == "error":
            return "crashed" if found.code == codes.INTERNAL_FAILURE else "refused", found.message
    return None, str(module)


def _compare(case, consumer, text, dtype):
    results = consumer.run(text, case.inputs)
    expected = [x.to(consumer.narrowed.get(x.dtype, x.dtype)) if torch.is_tensor(x) else x for x in case.expected]
    try:
        harness.assert_same(results, expected, TOLERANCES.get(dtype, 1e-3))
    except AssertionError as mismatch:
        return "wrong", str(mismatch)
    return "right", ""


def _judge(case, dtype, consumer, upstream, guard):
    """`guard` runs each stage. If it does so in a child process, a crash is a verdict."""
    try:
        verdict, text = guard(lambda: _compile(case, consumer, upstream))
    except CannotRun as death:
        return "crashed", str(death)
    try:
        return (verdict, text) if verdict else guard(lambda: _compare(case, consumer, text, dtype))
    except (CannotRun, RuntimeError, CalledProcessError) as death:
        return "unrunnable", str(death)


def judge(job, consumers, upstream=False):
    """(verdict, reason) by the consumer's name. It is empty if the sample is unusable."""
    return {} if (case := job.case()) is None else judge_case(case, getattr(torch, job.dtype), consumers, upstream)


def judge_case(case, dtype, consumers, upstream=False):
    def in_child(work):
        return isolated(work, SECONDS)

    def on_each(guard):
        return {each.name: _judge(case, dtype, each, upstream, guard) for each in consumers}

    # Forking costs as much as a case, so each stage gets a child of its own only after the shared one has died.
    try:
        return in_child(lambda: on_each(operator.call))
    except CannotRun:
        return on_each(in_child)


def warm_up(consumers):
    """Imports once what each child would otherwise import again."""
    import torchopt._runtime.interpreter.engine  # noqa: F401

    for consumer in consumers:
        consumer.load()
        run_in_process(harness.op_module("aten.cumsum", torch.ones(2, 3), 0)[0], f"builtin.module({consumer.pipeline})")


def check_jobs(jobs, consumers, expect_refusals):
    """The body of a test: each job is right on each consumer, or is in that consumer's list of refusals."""
    warm_up(consumers)
    found = [(job, name, *outcome) for job in jobs for name, outcome in judge(job, consumers).items()]
    ran = {job for job, _, verdict, _ in found if verdict == "right"}
    assert len(ran) >= max(1, len(jobs) * 2 // 3), f"only {len(ran)} of the {len(jobs)} samples ran"
    faults = [" ".join([*job, *rest]) for job, *rest in found if rest[1] not in ("right", "refused")]
    assert not faults, "\n".join(faults)
    for consumer in consumers:
        expect_refusals(consumer.name, {job: reason or None for job, name, _, reason in found if name == consumer.name})
