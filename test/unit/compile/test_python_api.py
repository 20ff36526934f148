"""`torchopt.compile` and `run_pipeline_with_repro_report`, as users call them."""

import os
import pickle
import runpy
import signal
import subprocess
import sys
import sysconfig
from collections import namedtuple
from pathlib import Path

import jit
import pytest
import torch
from harness import assert_same
from models_under_test import CAPTURES, assert_keeps_state, assert_matches, check
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch_mlir import ir

import torchopt
from torchopt import CompileError, OutputType, TensorPlaceholder
from torchopt._runtime.interpreter.run import run_module
from torchopt.api import Pass

pytestmark = pytest.mark.filterwarnings(r"ignore:.*torch\.jit\.")
X = torch.tensor([[1.5, -2.0, 3.0], [0.25, 4.0, -1.0]])


@pytest.fixture(autouse=True)
def reproducers_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHOPT_REPRO_DIR", str(tmp_path))


def small_net():
    return nn.Sequential(nn.Linear(3, 100), nn.ReLU(), nn.Linear(100, 2))


def test_import_is_cheap():
    code = "import sys, torchopt; torchopt.compile; print({'torch', 'numpy', 'torch_mlir'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize(
    ("capture", "output_type", "op"),
    [
        ("export", "torch", "torch.aten."),
        ("script", OutputType.LINALG_ON_TENSORS, "linalg."),
        ("trace", "TOSA", "tosa."),
        ("export", "stablehlo", "stablehlo."),
    ],
)
def test_output_types(capture, output_type, op):
    text = str(check(small_net(), X, capture=capture, output_type=output_type))
    assert "func.func @forward(" in text and op in text


@pytest.mark.parametrize("capture", CAPTURES)
def test_dynamic_batch(capture):
    model = small_net()
    module = torchopt.compile(model, TensorPlaceholder.like(X[:1], dynamic_axes=[0]), capture=capture)
    assert "(%arg0: !torch.vtensor<[?,3],f32>) -> !torch.vtensor<[?,2],f32>" in str(module)
    assert_matches(module, model, torch.randn(7, 3))


def test_dynamic_shapes_of_export():
    def add(a, b):
        return a + b

    rows = torch.export.Dim("rows")
    module = torchopt.compile(add, (X, X), dynamic_shapes={"a": {0: rows}, "b": {0: rows}})
    assert_matches(module, add, torch.randn(5, 3), torch.randn(5, 3))


def nested(pair: tuple[Tensor, list[Tensor]], table: dict[str, Tensor], power: int, shift: Tensor | None = None):
    result = pair[0] ** power - pair[1][0] * pair[1][1] + table["z"] / table["a"]
    return {"z": result if shift is None else result + shift, "a": table["a"].neg()}


@pytest.mark.parametrize("capture", CAPTURES)
def test_nested_arguments_are_flattened_in_order(capture):
    tensors = list(torch.rand(6, 2) + 1)
    args = (tensors[0], tensors[1:3]), {"z": tensors[3], "a": tensors[4]}, 2
    module = torchopt.compile(nested, args, capture=capture, example_kwargs={"shift": tensors[5]})
    assert_same(run_module(module, tensors), list(nested(*args, tensors[5]).values()))
    attributes = module.body.operations[0].attributes
    assert attributes["torchopt.arguments"].value == "((0, [1, 2]), {'z': 3, 'a': 4}, None, 5)"
    assert attributes["torchopt.results"].value == "{'z': 0, 'a': 1}"


def test_named_tuple_is_one_argument():
    pair = namedtuple("Pair", "a b")(X, X + 1)
    assert_same(run_module(torchopt.compile(lambda p: p.a * p.b, pair), list(pair)), [X * (X + 1)])


@pytest.mark.parametrize("capture", CAPTURES)
def test_backend_legal_ops(capture):
    assert "torch.aten.linear" in str(
        torchopt.compile(small_net(), X, capture=capture, backend_legal_ops=["aten.linear"])
    )


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))

    def forward(self, x):
        self.total.add_(x[0])
        x[1] = self.total
        return self.total * 2


@pytest.mark.parametrize("capture", CAPTURES)
def test_state_and_written_arguments(capture):
    assert_keeps_state(torchopt.compile(Total(), X, capture=capture), Total(), X)
    module = torchopt.compile(Total(), X, capture=capture, return_mutated_inputs=True, check_numerics=True)
    assert_same(run_module(module, [X]), [(X[0] + 1) * 2, torch.stack([X[0], X[0] + 1])])


class Sign(nn.Module):
    def forward(self, x):
        if x > 0:
            return x + 1
        return x - 1


def test_control_flow_that_export_cannot_capture_is_scripted(capfd):
    module = torchopt.compile(Sign(), torch.ones(1))
    assert_matches(module, Sign(), torch.tensor([2.0]))
    assert_matches(module, Sign(), torch.tensor([-2.0]))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("options", [{"use_tracing": False}, {"capture": "export"}, {"use_tracing": True}])
def test_branch_on_several_elements_is_refused_at_its_line(options):
    with pytest.raises(CompileError) as caught:
        torchopt.compile(Sign(), X, **options)
    positions = [position[:2] for position in caught.value.diagnostics[0].frames[0]]
    assert (__file__, Sign.forward.__code__.co_firstlineno + 1) in positions
    assert "if x > 0:" in str(caught.value)


def scripted_fx(function, *args):
    graph = make_fx(function)(*args)
    for node in graph.graph.nodes:
        node.target = getattr(node.target, "overloadpacket", node.target)
    graph.recompile()
    return graph


def test_fx_graph_that_fills_through_a_view():
    def shift(unused, ids):
        shifted = ids.new_ones(ids.shape)
        shifted[..., 0] = 0
        return shifted

    ids = torch.tensor([[7, 5, 2]])
    module = torchopt.compile(jit.script(scripted_fx(shift, X, ids)), (X, ids), OutputType.RAW, use_tracing=True)
    torchopt.run_pipeline_with_repro_report(module, "builtin.module(torchscript-module-to-torch-backend-pipeline)")
    assert_matches(module, shift, X, ids)


@pytest.mark.filterwarnings("ignore:.*argument")
def test_fx_graph_that_iterates_over_a_tensor():
    def update(weights, steps):
        for at, step in enumerate(steps):
            weights[at] = weights[at] + step
        return weights

    graph = scripted_fx(update, X[0].clone(), X[1])
    assert_matches(torchopt.compile(graph, (X[0], X[1]), "linalg-on-tensors", use_tracing=False), update, X[0], X[1])


def test_traced_module_with_shared_layers_that_returns_lists():
    class Towers(nn.Module):
        def __init__(self):
            super().__init__()
            self.left = nn.ModuleList(nn.Conv1d(2, 2, size) for size in (1, 2))
            self.right = nn.ModuleList(self.left)

        def forward(self, a, b):
            return [conv(a) for conv in self.left], [conv(b) for conv in self.right]

    model, args = Towers(), [X[None], -X[None]]
    assert_matches(torchopt.compile(jit.trace(model, args), args), model, *args)


def test_check_numerics_finds_what_the_capture_lost():
    class Ticks(nn.Module):
        clock = iter(range(99))

        def forward(self, x):
            return x * next(self.clock)

    with pytest.raises(CompileError, match="differs from the model"):
        torchopt.compile(Ticks(), X, check_numerics=True)


def test_check_numerics_says_when_it_could_not_check():
    def noisy(x):
        return x + torch.rand(3)

    assert torchopt.compile(noisy, X, "raw", check_numerics=True)
    with pytest.raises(CompileError, match="could not check the numerics"):
        torchopt.compile(noisy, X, "stablehlo", check_numerics=True)
    with pytest.warns(UserWarning, match="could not check the numerics"):
        torchopt.compile(noisy, X, "stablehlo", check_numerics="allow-unchecked")


def test_verbose_prints_each_stage(capsys):
    torchopt.compile(small_net(), X, "tosa", capture="script", verbose=True)
    banners = [line for line in capsys.readouterr().out.splitlines() if line.startswith("// -----")]
    assert banners == [f"// ----- {stage} -----" for stage in ("raw", "torch", "tosa")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_type": "llvm"}, "output_type must be one of raw, torch"),
        ({"capture": "dynamo"}, "capture must be one of"),
        ({"capture": "export", "use_tracing": True}, "contradicts"),
        ({"capture": "script", "dynamic_shapes": {}}, "is for export"),
        ({"backend_legal_ops": ["aten.linear},cse{"]}, "is not an op name"),
    ],
)
def test_wrong_calls(options, message):
    with pytest.raises(ValueError, match=message):
        torchopt.compile(small_net(), X, **options)


def test_failure_carries_diagnostics_and_a_reproducer(tmp_path):
    model = jit.script(small_net())
    with pytest.raises(CompileError, match="Lowering to torch failed") as caught:
        torchopt.compile(model, torch.ones(2, 5))
    error = pickle.loads(pickle.dumps(caught.value))
    assert Path(error.reproducer).parent == tmp_path
    command = Path(sysconfig.get_path("scripts"), "torchopt")
    again = subprocess.run([command, error.reproducer, "--run-reproducer"], capture_output=True, text=True)
    assert again.returncode == 1 and error.diagnostics[0].message in again.stderr


class Crash(Pass, name="test-api-crash"):
    """Dies as a native pass would."""

    def run(self, module, ctx):
        os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("name", ["test-api-crash", "no-such-pass"])
def test_failed_pipeline_leaves_the_caller_and_the_module(name):
    module = torchopt.compile(small_net(), X, "raw", capture="script")
    before = str(module)
    with pytest.raises(CompileError, match=f"(?s)My step failed.*{name}"):
        torchopt.run_pipeline_with_repro_report(module, f"builtin.module(symbol-dce,{name})", "My step")
    assert str(module) == before


def test_pipeline_on_a_module_in_the_callers_own_context():
    module = ir.Module.parse("module attributes {x.kept} { func.func private @unused() { return } }", ir.Context())
    torchopt.run_pipeline_with_repro_report(module, "builtin.module(symbol-dce)", "Cleaning")
    assert str(module).split() == ["module", "attributes", "{x.kept}", "{", "}"]


def test_example(capsys):
    runpy.run_path(str(Path(__file__).parents[3] / "examples/compile_model.py"), run_name="__main__")
    assert "func.func @forward(%arg0: tensor<?x1x8x8xf32>) -> tensor<?x10xf32>" in capsys.readouterr().out
