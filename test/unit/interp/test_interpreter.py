"""The interpreter on IR of each stage, and `torchopt-run`."""

from pathlib import Path

import numpy as np
import pytest
import torch
from command import COUNTER, GOOD, function, torchopt, write
from harness import assert_same, context

from torchopt._cli import run
from torchopt._core.ir.bindings import PassManager, ir
from torchopt._runtime.interpreter.errors import BadInputs, CannotRun, ProgramFailed
from torchopt._runtime.interpreter.run import run_isolated, run_module

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def parse(text, passes=""):
    module = ir.Module.parse(text, context())
    PassManager.parse(f"builtin.module({passes})", context()).run(module.operation)
    return module


def test_a_write_through_a_view_reaches_its_base_but_not_the_caller():
    x = torch.tensor([[1.0, 2], [3, 4]])
    assert_same(run_module(parse(COUNTER), [x]), [torch.tensor([[1.0, 2], [12, 24]]), 1])
    assert x[1].tolist() == [3, 4]


def test_the_librarys_global_slots_run():
    module = parse(COUNTER, "torch-prepare-for-globalize-object-graph,torch-globalize-object-graph,symbol-dce")
    assert "torch.global_slot.get" in str(module)
    assert run_module(module, [torch.ones(2, 2)])[0].tolist() == [[1, 1], [2, 3]]


def test_a_loop_appends_to_the_list_itself_and_stops_early():
    text = """func.func @f(%n: !torch.int) -> !torch.list<int> {
      %true = torch.constant.bool true
      %2 = torch.constant.int 2
      %list = torch.prim.ListConstruct : () -> !torch.list<int>
      torch.prim.Loop %n, %true, init() {
      ^bb0(%i: !torch.int):
        %same = torch.aten.append.t %list, %i : !torch.list<int>, !torch.int -> !torch.list<int>
        %go = torch.aten.lt.int %i, %2 : !torch.int, !torch.int -> !torch.bool
        torch.prim.Loop.condition %go, iter()
      } : (!torch.int, !torch.bool) -> ()
      return %list : !torch.list<int>
    }"""
    assert_same(run_module(parse(text), [torch.tensor(9)]), [0, 1, 2])


def test_an_operator_without_an_overload_is_resolved_by_its_operands():
    text = """func.func @f(%x: !torch.tensor, %y: !torch.float) -> !torch.tensor {
      %0 = torch.operator "aten.copysign"(%x, %y) : (!torch.tensor, !torch.float) -> !torch.tensor
      return %0 : !torch.tensor
    }"""
    assert_same(run_module(parse(text), [torch.ones(2), torch.tensor(-2.0)]), [-torch.ones(2)])


@pytest.mark.parametrize("op, reason", [("vendor.fused", "no operator `vendor.fused`"), ("aten.save", "a file")])
def test_an_op_that_cannot_run_is_named_with_its_line(op, reason):
    with pytest.raises(CannotRun, match=reason) as caught:
        run_module(parse(function("relu", op)), [torch.ones(2)])
    assert caught.value.frames[0][0].line == 3 and not isinstance(caught.value, ProgramFailed)


def test_every_dtype_passes_through_compiled_code():
    names = ["i1", "ui8", "i16", "i64", "f16", "bf16", "f64", "complex<f32>"]
    dtypes = [torch.bool, torch.uint8, torch.int16, torch.int64, torch.half, torch.bfloat16, torch.double, torch.cfloat]
    types = [f"tensor<2x?x{name}>" for name in names]
    arguments = ", ".join(f"%a{i}: {type_}" for i, type_ in enumerate(types))
    body = "\n".join(f"%r{i} = stablehlo.multiply %a{i}, %a{i} : {type_}" for i, type_ in enumerate(types))
    results = ", ".join(f"%r{i}" for i in range(len(types)))
    module = parse(
        f"func.func @f({arguments}) -> ({', '.join(types)}) {{ {body}\nreturn {results} : {', '.join(types)} }}"
    )
    inputs = [(torch.arange(6).reshape(3, 2).T * 2.7).to(dtype) for dtype in dtypes]
    text = str(module)
    assert_same(run_module(module, inputs), [x * x for x in inputs], 1e-6)
    assert str(module) == text


def test_state_comes_from_initial_state_and_scalars_come_back():
    text = """func.func @forward(%x: i64, %state: tensor<i64>) -> (i64, i1, f32, tensor<i64>) {
      %old = tensor.extract %state[] : tensor<i64>
      %sum = arith.addi %old, %x : i64
      %less = arith.cmpi slt, %x, %old : i64
      %real = arith.sitofp %sum : i64 to f32
      return %sum, %less, %real, %state : i64, i1, f32, tensor<i64>
    }
    func.func @initial_state() -> tensor<i64> {
      %0 = arith.constant dense<40> : tensor<i64>
      return %0 : tensor<i64>
    }"""
    assert_same(run_module(parse(text), [torch.tensor(2)]), [42, True, 42.0])


def test_a_failed_assertion_and_a_crash_are_errors():
    asserts = 'func.func @f(%ok: i1) {\n  cf.assert %ok, "sizes differ"\n  return\n}'
    with pytest.raises(ProgramFailed, match="an assertion failed: sizes differ") as caught:
        run_module(parse(asserts), [torch.tensor(False)])
    assert caught.value.frames[0][0].line == 2
    reads = """func.func @f(%x: tensor<2xf32>, %i: index) -> f32 {
      %0 = tensor.extract %x[%i] : tensor<2xf32>
      return %0 : f32
    }"""
    with pytest.raises(ProgramFailed, match="died with SIG"):
        run_module(parse(reads), [torch.ones(2), torch.tensor(1 << 58)])


@pytest.mark.parametrize("length", [0, 1, 13])
def test_stablehlo_sort_is_stable(length):
    keys, order = f"tensor<{length}x3xf32>", f"tensor<{length}x3xi64>"
    text = f"""func.func @f(%x: {keys}, %i: {order}) -> ({keys}, {order}) {{
      %0:2 = "stablehlo.sort"(%x, %i) <{{dimension = 0 : i64, is_stable = true}}> ({{
      ^bb0(%a: tensor<f32>, %b: tensor<f32>, %c: tensor<i64>, %d: tensor<i64>):
        %1 = stablehlo.compare GT, %a, %b, TOTALORDER : (tensor<f32>, tensor<f32>) -> tensor<i1>
        stablehlo.return %1 : tensor<i1>
      }}) : ({keys}, {order}) -> ({keys}, {order})
      return %0#0, %0#1 : {keys}, {order}
    }}"""
    x = torch.randint(-3, 3, (length, 3), generator=torch.Generator().manual_seed(0)).float()
    positions = torch.arange(length)[:, None].expand(length, 3)
    assert_same(run_module(parse(text), [x, positions]), x.sort(dim=0, descending=True, stable=True))


def test_stablehlo_scatter_combines_repeats_and_skips_what_is_out_of_bounds():
    text = """func.func @f(%x: tensor<3x2xf32>, %i: tensor<4x1xi64>, %u: tensor<4x2xf32>) -> tensor<3x2xf32> {
      %0 = "stablehlo.scatter"(%x, %i, %u) <{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1],
          inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %1 = stablehlo.add %a, %b : tensor<f32>
        stablehlo.return %1 : tensor<f32>
      }) : (tensor<3x2xf32>, tensor<4x1xi64>, tensor<4x2xf32>) -> tensor<3x2xf32>
      %2 = stablehlo.negate %0 : tensor<3x2xf32>
      return %2 : tensor<3x2xf32>
    }"""
    x, rows, updates = torch.ones(3, 2), torch.tensor([[2], [0], [2], [7]]), torch.arange(8.0).reshape(4, 2)
    assert_same(run_module(parse(text), [x, rows, updates]), [-x.index_add(0, rows[:3, 0], updates[:3])])


@pytest.mark.parametrize("conversion", ["linalg", "tosa{require-full-tosa-conversion=false}", "stablehlo"])
def test_half_converted_ir_runs(conversion):
    module = parse(function("relu", "mish", "reciprocal", "neg"), f"func.func(convert-torch-to-{conversion})")
    assert "torch.aten.mish" in str(module) and "torch.aten.relu" not in str(module)
    x = torch.tensor([0.5, 2.0])
    assert_same(run_module(module, [x]), [-1 / torch.nn.functional.mish(x)])


def test_a_long_function_is_compiled_in_pieces():
    steps = "\n".join(f"%{i + 1} = arith.addi %{i}, %one : i64" for i in range(300))
    text = f"func.func @f(%0: i64) -> i64 {{ %one = arith.constant 1 : i64\n{steps}\nreturn %300 : i64 }}"
    assert_same(run_module(parse(text), [torch.tensor(1)]), [301])


def test_random_inputs_have_valid_indices_and_sizes_that_fit():
    text = """func.func @f(%i: !torch.vtensor<[50],si64>, %x: !torch.vtensor<[?,?],f32>)
        -> (!torch.vtensor, !torch.vtensor) {
      %0 = torch.constant.int 0
      %w = torch.vtensor.literal(dense<[[0.0], [1.0], [2.0], [3.0], [4.0], [5.0], [6.0]]> : tensor<7x1xf32>)
        : !torch.vtensor<[7,1],f32>
      %rows = torch.aten.index_select %w, %0, %i
        : !torch.vtensor<[7,1],f32>, !torch.int, !torch.vtensor<[50],si64> -> !torch.vtensor
      %y = torch.aten.mm %x, %w : !torch.vtensor<[?,?],f32>, !torch.vtensor<[7,1],f32> -> !torch.vtensor
      return %rows, %y : !torch.vtensor, !torch.vtensor
    }"""
    module = parse(text)
    rows, product = run_isolated(module.operation, None, None, 0)
    assert len(rows.unique()) > 4 and product.shape == (7, 1)


@pytest.mark.parametrize(
    "inputs, message",
    [
        ([], "takes 1 input, not 0"),
        ([torch.ones(3)], r"f32\[3\], but must be f32\[2\]"),
        ([torch.ones(2).long()], "si64"),
    ],
)
def test_inputs_must_fit(inputs, message):
    with pytest.raises(BadInputs, match=message):
        run_module(parse(GOOD), inputs)


@pytest.mark.parametrize("is_named", [True, False])
def test_the_command_reads_and_writes_arrays(is_named):
    x = np.array([-1, 2], ">f4")
    np.savez("in.npz", in0=x, other=np.zeros(1)) if is_named else np.savez("in.npz", x)
    assert torchopt(write("f.mlir", GOOD), "--inputs", "in.npz", "-o", "result", main=run.main).status == 0
    with np.load("result") as result:
        assert result.files == ["out0"] and result["out0"].tolist() == [0, -2]


def test_the_command_prints_the_results_of_seeded_inputs():
    first, again, other = (torchopt("--seed", seed, stdin=function("neg"), main=run.main).out for seed in (0, 0, 1))
    assert first.startswith("out0: f32[2] = [") and first == again != other


@pytest.mark.parametrize(
    "text, arguments, message",
    [
        ("func.func @", [], "f.mlir:1:"),
        (function("vendor.fused"), [], "f.mlir:2:9: error: PyTorch has no operator"),
        (GOOD + function("neg", name="g"), [], "one must be named: `f`, `g`"),
        (GOOD, ["--inputs", "f.mlir"], "is not an .npz file"),
        (GOOD, ["--inputs", "pickled.npz"], "cannot read the inputs"),
        (GOOD, ["--inputs", "absent.npz"], "No such file"),
    ],
)
def test_the_command_names_the_cause_and_keeps_the_old_output(text, arguments, message):
    np.savez("pickled.npz", in0=np.array([{}], object))
    ran = torchopt(write("f.mlir", text), *arguments, "-o", write("out.npz", "old"), main=run.main)
    assert ran.status == 1 and message in ran.err and Path("out.npz").read_text() == "old"
