"""Compares a program before and after a pipeline, and finds the pass that changed its results."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch

from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic, Note
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.import_attributes import PRECISION, RESULT_STEPS
from torchopt._core.ir.locations import frames_of
from torchopt._core.ir.names import name_in
from torchopt._debug.changes import Change
from torchopt._debug.numerics_trace import first_differing_op
from torchopt._debug.runnable import runnable
from torchopt._runtime.interpreter.compare import Difference, Tolerance, compare, compare_all, preview
from torchopt._runtime.interpreter.entries import Entry, bind_inputs, find_entries, flatten, leaves, top_level
from torchopt._runtime.interpreter.errors import BadInputs, CannotRun, ProgramFailed
from torchopt._runtime.interpreter.isolation import isolated
from torchopt._runtime.interpreter.machine import Settings
from torchopt._runtime.interpreter.outline import needs_compiler, nested
from torchopt._runtime.interpreter.random_inputs import with_random_inputs
from torchopt._runtime.interpreter.run import Call, Outcome, execute

Tensors = list[torch.Tensor]
_BRANCHES = frozenset({"torch.prim.If", "scf.if", "tosa.cond_if", "stablehlo.if"})
_SAMPLES_FOR_BRANCHES = 3
_SHOWN_INPUTS = 8
# A loop may never end, on random inputs or after a faulty pass. Compiled loops are far slower than PyTorch's kernels.
_BASE_SECONDS = 120
_SLOWDOWN = 500
_ERRORS_OF_16_BITS = {"bf16": 0.1, "f16": 0.02}  # of a whole model
_STEPS_OF_INTEGER_KERNELS = 4  # each layer may round the other way, and later layers carry that on


def check(
    original: Any, changes: list[Change], given: Tensors | None, rtol: float | None, atol: float | None
) -> Iterator[tuple[Diagnostic, Tensors]]:
    """A verdict for each public function, with the inputs that it rests on."""
    entries = find_entries(original)
    if not entries:
        message = "could not check the numerics: the module has no public function"
        yield Diagnostic("error", codes.COULD_NOT_CHECK, message, frames_of(original.location)), []
    misfits = {name: error for name in entries if given is not None and (error := _misfit(name, entries[name], given))}
    if misfits and len(misfits) == len(entries):
        name = "forward" if "forward" in misfits else next(iter(misfits))
        frames = frames_of(entries[name].function.location)
        yield Diagnostic("error", codes.CANNOT_RUN, misfits[name].message, frames), given or []
        return
    for name in entries:
        checker = _Checker(original, changes, name, Tolerance(rtol, atol))
        yield checker.verdict(None if name in misfits else given)


def _misfit(name: str, entry: Entry, inputs: Tensors) -> CannotRun | None:
    try:
        bind_inputs(name, entry, inputs)
    except CannotRun as error:
        return error
    return None


class _Reference:
    """What the original program does on one set of inputs."""

    def __init__(self, root: Any, name: str, inputs: Tensors, tolerance: Tolerance) -> None:
        self.root, self.name, self.inputs, self.tolerance = root, name, inputs, tolerance
        self.entry = find_entries(root)[name]
        # A second call shows what the first one left in the state.
        has_slots = any(op.name == "torch.global_slot" for op in top_level(root))
        self.calls = 2 if self.entry.is_method or self.entry.state_count or has_slots else 1
        self.seconds: float = _BASE_SECONDS
        start = time.monotonic()
        self.outcome = self.run(root, Settings(), self.calls)
        self.seconds += _SLOWDOWN * (time.monotonic() - start)
        if self.outcome.uninitialized_op is not None and self.differs(self.run(root, Settings(filler=1), self.calls)):
            raise self.outcome.uninitialized_op

    def name_in(self, root: Any) -> str:
        """A function that is the only one before and after may have been renamed."""
        names = list(find_entries(root))
        return names[0] if len(names) == len(find_entries(self.root)) == 1 else self.name

    def run(self, root: Any, settings: Settings, calls: int) -> Outcome:
        return isolated(lambda: execute(runnable(root), self.inputs, self.name_in(root), settings, calls), self.seconds)

    def differs(self, other: Outcome) -> bool:
        pairs = zip(self.outcome.calls, other.calls)
        return any(compare_all(ours.results, theirs.results, self.tolerance) for ours, theirs in pairs)

    @cached_property
    def exact(self) -> list[Call]:
        """The calls in float64, if they can be had. Tolerances that the user set hold as they are."""
        if self.tolerance != Tolerance() or needs_compiler(self.root):
            return []
        try:
            return self.run(self.root, Settings(in_float64=True), self.calls).calls
        except CannotRun:
            return []

    def judge(self, root: Any) -> Difference | CannotRun | None:
        """None if `root` gives the same results."""
        entry = find_entries(root).get(self.name_in(root))
        first, last = self.outcome.calls[0], self.outcome.calls[-1]
        is_stateful = (entry and entry.state_count) or compare_all(first.results, last.results, Tolerance(0, 0))
        try:
            outcome = self.run(root, Settings(), self.calls if is_stateful else 1)
        except ProgramFailed as failure:
            return Difference(f"the program now fails: {failure.message}")
        except CannotRun as error:
            return error
        assert entry is not None
        for index, (expected, actual) in enumerate(zip(self.outcome.calls, outcome.calls)):
            found = self._compare_call(expected, actual, entry, [])
            if found and self.exact:
                found = self._compare_call(expected, actual, entry, self.exact[index].results)
            if found and self.outcome.random_op:
                return self.outcome.random_op  # a pass may draw other numbers from the same seed, and be right
            if found:
                return found._replace(summary=f"on the second call, {found.summary}") if index else found
        return None

    def _compare_call(self, expected: Call, actual: Call, entry: Entry, exact: Tensors) -> Difference | None:
        count = len(expected.results)
        given = flatten(bind_inputs(self.name, self.entry, self.inputs)[1])
        written = [i for i, pair in enumerate(zip(given, expected.inputs_after)) if compare(*pair, Tolerance(0, 0))]
        mutable = _mutable_inputs(entry)
        for index in written:
            after = expected.inputs_after[index], actual.inputs_after[index]
            if index in mutable and (found := compare(*after, self.tolerance)):
                return found._replace(summary=f"after the call, input {index} {found.summary}")
        if RESULT_STEPS in entry.function.attributes and self.tolerance == Tolerance():
            step = entry.function.attributes[RESULT_STEPS].value
            return compare_all(
                expected.results, actual.results, Tolerance(atol=_STEPS_OF_INTEGER_KERNELS * step * 1.01)
            )
        attributes = entry.function.parent.attributes
        if PRECISION in attributes and self.tolerance == Tolerance():
            limit = Tolerance(overall=_ERRORS_OF_16_BITS[name_in(attributes[PRECISION])])
            return compare_all(expected.results, actual.results[:count], limit)
        extra = actual.results[count:]
        if not extra or len(extra) > len(given):
            return compare_all(expected.results, actual.results, self.tolerance, exact)
        # `return-mutated-inputs` appends each input that the program may write, even if this call did not.
        for index, tensor in enumerate(expected.inputs_after):
            found = compare(tensor, extra[0], self.tolerance) if extra else None
            if extra and found is None:
                extra = extra[1:]
            elif found and index in written:
                return found._replace(summary=f"the returned input {index} {found.summary}")
        return compare_all(expected.results, actual.results[: count + len(extra)], self.tolerance, exact)


def _mutable_inputs(entry: Entry) -> set[int]:
    """The inputs whose changes the caller sees."""
    types = leaves(entry.parameters)
    if any(type_.kind == "list" for type_ in types):
        return set()
    return {index for index, type_ in enumerate(types) if isinstance(type_, TensorType) and type_.mutable}


class _Checker:
    def __init__(self, original: Any, changes: list[Change], name: str, tolerance: Tolerance) -> None:
        self.original, self.changes, self.name, self.tolerance = original, changes, name, tolerance
        self.entry = find_entries(original)[name]
        self.frames = frames_of(self.entry.function.location)

    def verdict(self, given: Tensors | None) -> tuple[Diagnostic, Tensors]:
        has_branches = any(op.name in _BRANCHES for op in nested(self.original))
        samples = _SAMPLES_FOR_BRANCHES if given is None and has_branches and self.entry.parameters else 1
        for seed in range(samples):
            try:
                reference = self.reference(given, seed)
            except CannotRun as error:
                if not seed:
                    return self.unchecked(error, ""), given or []
                samples = seed
                break
            if diagnostic := self.search(reference, given is None and bool(reference.inputs)):
                return diagnostic, reference.inputs
        inputs = "the given inputs" if given is not None else f"{samples} set{'s' * (samples > 1)} of random inputs"
        message = f"the results of `{self.name}` matched" + f" on {inputs}" * bool(reference.inputs)
        return Diagnostic("remark", codes.NUMERICS_MATCHED, message, self.frames), reference.inputs

    def reference(self, given: Tensors | None, seed: int) -> _Reference:
        def run(inputs: Tensors) -> _Reference:
            return _Reference(self.original, self.name, inputs, self.tolerance)

        return run(given) if given is not None else with_random_inputs(self.original, self.entry, run, seed)[1]

    def search(self, reference: _Reference, is_random: bool) -> Diagnostic | None:
        """Bisects the passes, but only if the last one's IR does not match."""
        verdicts: dict[int, Difference | CannotRun | None] = {}
        good, bad = -1, len(self.changes)
        while untried := [index for index in range(good + 1, bad) if index not in verdicts]:
            index = untried[len(untried) // 2] if verdicts else untried[-1]
            verdicts[index] = reference.judge(self.changes[index].after)
            if verdicts[index] is None:
                good = index
            elif isinstance(verdicts[index], Difference):
                bad = index
        difference, obstacle = verdicts.get(bad), verdicts.get(len(self.changes) - 1)
        if isinstance(difference, Difference):
            return self.mismatch(reference, self.changes[good + 1 : bad + 1], difference, is_random)
        if isinstance(obstacle, CannotRun):
            return self.unchecked(obstacle, f" from `{self.changes[good + 1].step.name}` on")
        return None

    def unchecked(self, error: CannotRun, scope: str) -> Diagnostic:
        reason = f"on these inputs, {error.message}" if isinstance(error, ProgramFailed) else error.message
        message = f"could not check the numerics of `{self.name}`{scope}: {reason}"
        hint = "give inputs that the program accepts with `torchopt --inputs FILE.npz`"
        help_ = hint if isinstance(error, BadInputs | ProgramFailed) else ""
        return Diagnostic("error", codes.COULD_NOT_CHECK, message, error.frames or self.frames, (), help_)

    def mismatch(
        self, reference: _Reference, suspects: list[Change], difference: Difference, is_random: bool
    ) -> Diagnostic:
        """There are several suspects only if the IR between them cannot be run."""
        change = suspects[-1]._replace(before=suspects[0].before)
        culprit = " or ".join(f"`{name}`" for name in dict.fromkeys(each.step.name for each in suspects))
        notes = [Note(difference.detail)] if difference.detail else []
        if len(suspects) > 1:
            notes.append(Note("the IR between these passes cannot be run"))
        else:
            while inner := _guilty_part(reference, change):
                change, culprit = inner, f"`{inner.step.name}`, run by {culprit},"
        texts = [each.step.text for each in suspects] if len(suspects) > 1 else [change.step.text]
        found = first_differing_op(
            change.before,
            ",".join(texts),
            reference.name_in(change.before),
            reference.inputs,
            self.tolerance,
            reference.seconds,
        )
        if found:
            notes += map(Note, found.notes)
        kind = "random input" if is_random else "input"
        notes += [Note(f"{kind} {i} is {preview(x)}") for i, x in enumerate(reference.inputs[:_SHOWN_INPUTS])]
        hints = []
        if "rtol" in difference.detail:
            hints.append("if a difference of this size is expected, allow it with `torchopt --rtol X --atol Y`")
        if is_random:
            hints.append("if the program is not meant for these inputs, give real ones with `torchopt --inputs`")
        return Diagnostic(
            "error",
            codes.NUMERIC_MISMATCH,
            f"{culprit} changed the results of `{self.name}`: {difference.summary}",
            found.frames if found and found.frames else self.frames,
            tuple(notes),
            "; ".join(hints),
            found.op_name if found else "",
        )


def _guilty_part(reference: _Reference, change: Change) -> Change | None:
    for inner in change.inner:
        if isinstance(reference.judge(inner.after), Difference):
            return inner if reference.judge(inner.before) is None else None
    return None
