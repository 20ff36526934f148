"""The engine of `torch-legalize`: what it refuses and how it says so, and control flow on linalg."""

import pytest
import torch
from harness import Refused, assert_same, backend, execute, parse, run_passes

from torchopt._backends.unsupported import list_unsupported
from torchopt._core.diagnostics import codes
from torchopt._core.facts import records
from torchopt._core.rewrite import decompositions
from torchopt._driver.run.runner import run_in_process
from torchopt._runtime.interpreter.errors import ProgramFailed

VECTOR = "!torch.vtensor<[3],f32>"
CHECKED = f"""
func.func @forward(%x: {VECTOR}, %ok: !torch.vtensor<[],i1>) -> {VECTOR} {{
  %holds = torch.aten.Bool.Tensor %ok : !torch.vtensor<[],i1> -> !torch.bool
  torch.runtime.assert %holds, "must be ok"
  return %x : {VECTOR}
}}"""


def errors_of(text, pipeline):
    with pytest.raises(Refused) as refusal:
        run_passes(parse(text), pipeline)
    return refusal.value.diagnostics


def chain(*ops):
    """A function that applies each op to the result of the one before."""
    lines = [f"%v{at + 1} = {op.format(f'%v{at}')} -> {VECTOR}" for at, op in enumerate(ops)]
    return "\n".join([f"func.func @forward(%v0: {VECTOR}) -> {VECTOR} {{", *lines, f"return %v{len(ops)} : {VECTOR}}}"])


def operator(name):
    return f'torch.operator "{name}"({{}}) : ({VECTOR})'


@pytest.fixture
def decompose(monkeypatch):
    monkeypatch.setattr(records, "_plugins", {})
    yield lambda name, function: records.op(name, on_demand=True)(function)
    records.record_of.cache_clear()


def test_every_blocked_op_is_named_with_its_types_and_the_reason(decompose):
    def refusing(aten, x):
        raise decompositions.Declined("it is too hard")

    decompose("my.inner", refusing)
    decompose("my.outer", lambda aten, x: aten.op("my.inner", -x, types=[x.type]))
    first, second = errors_of(chain(operator("my.outer"), operator("my.inner")), backend("linalg"))
    assert first.code == second.code == codes.CANNOT_LOWER
    assert first.message == "cannot lower `torch.my.outer` (f32[3]) -> f32[3] to linalg: it is too hard"
    assert "torch.my.inner" in first.notes[0].message
    assert (first.frames[0][0].line, second.frames[0][0].line, second.notes) == (2, 3, ())


def test_a_decomposition_that_never_ends_is_refused(decompose):
    decompose("my.twice", lambda aten, x: aten.op("my.twice", aten.op("my.twice", x, types=[x.type]), types=[x.type]))
    (error,) = errors_of(chain(operator("my.twice")), backend("linalg"))
    assert "does not come to an end" in error.message


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        (
            "func.func @f(%x: !torch.tensor) -> !torch.tensor { return %x : !torch.tensor }",
            codes.NOT_BACKEND_FORM,
            "mutable",
        ),
        ("func.func @f(%x: !torch.list<int>) { return }", codes.NOT_BACKEND_FORM, "argument 0 of @f"),
        (
            f"""func.func @f(%x: {VECTOR}, %y: !torch.vtensor<[4],f32>) {{
              %0 = torch.aten.mul.Tensor %x, %y : {VECTOR}, !torch.vtensor<[4],f32> -> {VECTOR}
              return }}""",
            codes.TYPE_CONFLICT,
            "torch.aten.mul.Tensor",
        ),
        (
            f"""func.func @f(%x: {VECTOR}) {{
              %0 = torch.aten.neg %x : {VECTOR} -> !torch.vtensor<[4],f32>
              return }}""",
            codes.STALE_ANNOTATION,
            "gives f32[3]",
        ),
    ],
    ids=["mutable", "list", "conflict", "annotation"],
)
def test_bad_input_is_refused_before_anything_is_lowered(text, code, words):
    (error,) = errors_of(text, backend("linalg"))
    assert error.code == code and words in error.message
    assert code != codes.NOT_BACKEND_FORM or "torch-function-to-torch-backend-pipeline" in error.help


@pytest.mark.parametrize("target", ["tosa", "stablehlo"])
def test_assertions_are_refused_or_dropped_with_a_warning(target):
    (error,) = errors_of(CHECKED, backend(target))
    assert "must be ok" in error.message and "drop-assertions=true" in error.help
    (warning,) = run_passes(parse(CHECKED), backend(target, "drop-assertions=true"))
    assert warning.code == codes.ASSERTION_DROPPED


def test_linalg_keeps_assertions():
    module, x = parse(CHECKED), torch.ones(3)
    run_passes(module, backend("linalg"))
    assert_same(execute(module, [x, torch.tensor(True)]), [x])
    with pytest.raises(ProgramFailed, match="must be ok"):
        execute(module, [x, torch.tensor(False)])


def test_a_loop_ends_by_its_count_or_its_condition():
    module = parse("""
    !t = !torch.vtensor<[],f32>
    func.func @forward(%x: !t, %n: !torch.vtensor<[],si64>) -> !t {
      %one = torch.constant.int 1
      %limit = torch.constant.float 20.0
      %trips = torch.aten.Int.Tensor %n : !torch.vtensor<[],si64> -> !torch.int
      %start = torch.aten.Float.Tensor %x : !t -> !torch.float
      %first = torch.aten.lt.float %start, %limit : !torch.float, !torch.float -> !torch.bool
      %r = torch.prim.Loop %trips, %first, init(%x) {
      ^bb0(%i: !torch.int, %v: !t):
        %odd = torch.aten.eq.int %i, %one : !torch.int, !torch.int -> !torch.bool
        %next = torch.prim.If %odd -> (!t) {
          %square = torch.aten.mul.Tensor %v, %v : !t, !t -> !t
          torch.prim.If.yield %square : !t
        } else {
          %sum = torch.aten.add.Scalar %v, %i, %one : !t, !torch.int, !torch.int -> !t
          torch.prim.If.yield %sum : !t
        }
        %now = torch.aten.Float.Tensor %next : !t -> !torch.float
        %again = torch.aten.lt.float %now, %limit : !torch.float, !torch.float -> !torch.bool
        torch.prim.Loop.condition %again, iter(%next : !t)
      } : (!torch.int, !torch.bool, !t) -> !t
      return %r : !t
    }""")
    run_passes(module, backend("linalg"))
    for start, trips, end in ((3.0, 0, 3.0), (3.0, 3, 11.0), (3.0, 99, 23.0), (30.0, 3, 30.0)):
        assert_same(execute(module, [torch.tensor(start), torch.tensor(trips)]), [torch.tensor(end)])


def test_list_unsupported_counts_by_backend():
    text = CHECKED.replace("return %x", f"%0 = {operator('my.op').format('%x')} -> {VECTOR}\n  return %0")
    lines = [line.split()[:3] for line in list_unsupported(parse(text), run_in_process).splitlines()]
    unknown, assertion = ["1", "torch.my.op", "unknown"], ["1", "torch.runtime.assert", "TOSA"]
    first = lines.index(["linalg:", "1", "op"])  # other tests may have loaded a plugin's target
    assert lines[first:][:5] == [["linalg:", "1", "op"], unknown, ["TOSA:", "2", "ops"], unknown, assertion]
    assert list_unsupported(parse(chain()), run_in_process).count("every op is supported") >= 3
