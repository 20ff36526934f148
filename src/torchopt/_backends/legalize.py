"""The engine of `torch-legalize`: one sweep that leaves only ops which the target takes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from torchopt._backends import complex_ops
from torchopt._backends.backend import Backend
from torchopt._backends.by_cases import split_by_cases
from torchopt._backends.guards import assert_guards, declare
from torchopt._backends.input_check import check_input
from torchopt._backends.seeds import make_seed_state
from torchopt._backends.target import Target
from torchopt._core.analysis.bindings import ASSERT, GUARD
from torchopt._core.analysis.contract import legal_names
from torchopt._core.diagnostics import codes
from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.records import Trait, has_trait
from torchopt._core.facts.schemas import find_schema
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.graph import IRError, Op, Operand, Value, type_of
from torchopt._core.ir.module import Module
from torchopt._core.ir.signature_attributes import DTYPES, UNSIGNED_RESULTS
from torchopt._core.passes.context import PassContext
from torchopt._core.rewrite.dead_code import erase_dead_ops, is_dead
from torchopt._core.rewrite.decompositions import Declined, find_decomposition
from torchopt._core.rewrite.rewriter import Decline, Rewriter
from torchopt._core.rewrite.stamps import Decomposer

# Lowered with the op that holds them.
_TERMINATORS = ("torch.prim.If.yield", "torch.prim.Loop.condition")
_MAX_DEPTH = 40


class Failure(NamedTuple):
    op: Op  # what could not be lowered: the user's op, or one that it was rewritten into
    origin: Op
    reason: str


def legalize(module: Module, ctx: PassContext, backend: Backend) -> None:
    target, legal = backend.make_target(), legal_names(backend.backend_legal_ops)
    if not check_input(module, ctx, legal):
        return
    assert_guards(module)  # the pipelines have done this, but a guard must not be lost where this pass runs alone
    erase_dead_ops(module.root)
    target.prepare(module, ctx)
    if ctx._failed:
        return
    for function in module.functions():
        _note_dtypes(function, target)
    sweep = _Sweep(module, target, legal, backend.drop_assertions, ctx)
    for op in module.walk():
        sweep.visit(op, op, 0)
    if sweep.rewrites:
        erase_dead_ops(module.root)
        ctx.count("rewritten", sweep.rewrites)
    # An op that only fed something which was rewritten away blocks nothing.
    failures = {failure.origin: failure for failure in reversed(sweep.failures) if failure.op.block is not None}
    for failure in reversed(failures.values()):
        _report(failure, target, ctx)
    if not failures:
        sweep.pass_on_the_seed()
        declare(target.unchecked, target.title, ctx)
        target.finish(module, ctx)


def _note_dtypes(function: Op, target: Target) -> None:
    """A caller needs PyTorch's dtypes where the target's types have no sign, or fewer bits."""
    body = function.regions[0]
    arguments, results = (
        [getattr(type_of(x), "dtype", None) for x in values] for values in (body.arguments, body.terminator.operands)
    )
    if unsigned := [at for at, dtype in enumerate(results) if dtype and dtype.kind == "int" and not dtype.signed]:
        function.attributes[UNSIGNED_RESULTS] = unsigned
    if any(dtype and target._hides(dtype) for dtype in arguments + results):
        function.attributes[DTYPES] = [[dtype.name if dtype else "" for dtype in side] for side in (arguments, results)]


class _Sweep:
    def __init__(
        self, module: Module, target: Target, legal: set[str], drop_assertions: bool, ctx: PassContext
    ) -> None:
        self.module = module
        self.target = target
        self.legal = legal
        self.drop_assertions = drop_assertions
        self.ctx = ctx
        self.failures: list[Failure] = []
        self.decomposer = Decomposer()
        self.rewrites = 0
        self.endless: Op | None = None

    def pass_on_the_seed(self) -> None:
        for op in make_seed_state(self.module):
            self.visit(op, op, 0)

    def visit(self, op: Op, origin: Op, depth: int) -> None:
        name = op.name
        if op.block is None or not name.startswith("torch.") or name in _TERMINATORS:
            return
        if name in self.legal and op is origin:
            op.operator = op.operator or name  # the library's patterns leave a `torch.operator` alone
            return
        if depth and is_dead(op):
            op.erase()
            return
        if name == ASSERT and self.drop_assertions and GUARD not in op.attributes:
            _drop_assertion(op, self.ctx)
            return
        if self.target._stamps(op) or (not complex_ops.splits(op) and self.target.library_takes(op)):
            return
        if depth > _MAX_DEPTH or origin is self.endless:
            self.endless = origin
            self.failures.append(Failure(op, origin, "rewriting it does not come to an end"))
            return
        rewriter, block, held = Rewriter(self.module, op), op.block, set(op.walk())
        reason = self.rewrite(op, rewriter)
        if reason is not None:
            self.failures.append(Failure(op, origin, reason))
            return
        self.rewrites += 1
        following = rewriter._created
        if held:  # a lowering reuses what earlier ops of its block have computed, so regions go in program order
            following = [inner for new in following if new.block is block for inner in (new, *new.walk())]
        for new in following:
            self.visit(*((new, new, 0) if new in held else (new, origin, depth + 1)))

    def rewrite(self, op: Op, rewriter: Rewriter) -> str | None:
        """Tries each way to replace the op. Returns None, or the most telling reason why none worked."""
        reasons = []
        for attempt in self.attempts(op, rewriter):
            try:
                declined = attempt()
            except (Declined, Undecidable, TypeConflict, IRError) as error:
                declined = Decline(str(error))
            if declined is None:
                return None
            reasons.append(declined.reason)
            rewriter._roll_back(0)
        return next(filter(None, reasons), "it has neither a lowering nor a decomposition")

    def attempts(self, op: Op, rewriter: Rewriter) -> Iterator[Callable[[], Decline | None]]:
        if complex_ops.splits(op):
            yield lambda: complex_ops.split(op, rewriter)
            return
        yield lambda: self.target.lower(op, rewriter)
        if ours := find_decomposition(op.name):
            yield lambda: self.decomposer.decompose(op, rewriter, ours)
        yield lambda: split_by_cases(op, rewriter)
        if op.name.startswith(("torch.aten.", "torch.prims.")) and _is_worth_tracing(op):
            from torchopt._core.rewrite.pytorch.decompositions import traced_decomposition

            if traced := traced_decomposition(op):
                yield lambda: rewriter.decompose(op, traced)


def _is_worth_tracing(op: Op) -> bool:
    """PyTorch's decompositions bottom out in the primitives too, so tracing one only costs the import of torch."""
    tensors = [value.type for value in op.inputs() + op.results if isinstance(value.type, TensorType)]
    return bool(tensors) and not has_trait(op.name, Trait.PRIMITIVE) and all(t.dtype.kind != "quant" for t in tensors)


def _drop_assertion(op: Op, ctx: PassContext) -> None:
    if op.operands[0] is not True:
        ctx.warn(op, f"dropped the run-time assertion {op.attributes['message']!r}", code=codes.ASSERTION_DROPPED)
    op.erase()


def _report(failure: Failure, target: Target, ctx: PassContext) -> None:
    op, origin, reason = failure
    if op.name == ASSERT:
        reason = f"{target.title} has no run-time assertions, and this one checks {op.attributes['message']!r}"
        help = "set drop-assertions=true on the backend pipeline to compile without the check"
    elif find_schema(origin.name) is None and not origin.name.startswith("torch.prim."):
        help = (
            "lower it with a pass of your own before the backend pipeline, or name it in that pipeline's "
            "backend-legal-ops to lower it afterwards"
        )
    else:
        help = "give it a decomposition in a plugin, or name it in backend-legal-ops and lower it yourself"
    notes = [] if op is origin else [f"it is computed with {_describe(op)}, which is what cannot be lowered"]
    message = f"cannot lower {_describe(origin)} to {target.title}: {reason}"
    ctx.error(origin, message, code=codes.CANNOT_LOWER, notes=notes, help=help)


def _describe(op: Op) -> str:
    """Such as: `torch.aten.mm` (f32[2, 3], f32[3, 5]) -> f32[2, 5]."""
    inputs, results = op.inputs(), ", ".join(map(_describe_value, op.results))
    shown = ", ".join([*map(_describe_value, inputs[:6]), *(["..."] if len(inputs) > 6 else [])])
    return f"`{op.name}` ({shown})" + (f" -> {results}" if results else "")


def _describe_value(value: Operand) -> str:
    assert isinstance(value, Value)
    return value.type.describe() if isinstance(value.type, TensorType) else value.type.text.removeprefix("!torch.")
