"""Output runs on its real consumers, the TOSA reference model, XLA and IREE, and gives eager's results."""

import copy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from operands import SPECIAL, make
from torch import nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves
from tosa_reference import run_flatbuffer

import torchopt

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
STRICT = {"profiles": "pro_int,pro_fp", "extensions": "controlflow"}
EDGES = torch.tensor([2**31 - 1, -(2**31), -7, 5], dtype=torch.int32)
torch.manual_seed(0)
LAYERS = nn.Sequential(
    nn.Conv2d(4, 4, 3, 2, 1, groups=2), nn.GELU(), nn.ConvTranspose2d(4, 2, 2, 2), nn.MaxPool2d(2), nn.Linear(4, 3)
)


def looping(x):
    return torch.while_loop(
        lambda n, y: (n < 3) & (y.sum() < 99), lambda n, y: (n + 1, y * x), (torch.tensor(0), x + 1)
    )[1]


def spaced(x):
    y = torch.zeros(2, 2, 9)
    y[..., ::2] = x
    return y


def shifting(x):
    y = x * 2
    y[1:] += y[:-1] * 3
    y[:, 1:] = y[:, :-1].clone()
    return y


PROGRAMS = {
    "overlapping writes": (shifting, make(40, 30)),
    "layers": (LAYERS, make(1, 4, 8, 8)),
    "steps": (lambda x: (F.conv_transpose1d(x, x, stride=3), F.pad(spaced(x), (2, 2))), make(2, 2, 5)),
    "one window": (lambda x: (F.conv2d(x, x[..., :3, :3], None, 4, 1), F.avg_pool2d(x, 3, 2)), make(2, 2, 4, 4)),
    "a NaN among many": (lambda x: (x.amax(), x.amin(0)), make(40, 50).index_fill(0, torch.tensor(7), torch.nan)),
    "power": (lambda x: (x[:, None] ** x, x.sqrt()), SPECIAL),
    "wrapping": (lambda x: (x[:, None] + x, x[:, None] - x, x.abs()), EDGES),
    "repeated indices": (
        lambda x, at: x.index_add(0, at, x[:3]).index_fill(1, at, 2.0),
        make(4, 3),
        torch.tensor([1, 1, 2]),
    ),
    "rank eight": (lambda x: (x.view([2] * 8).permute(7, 0, 6, 1, 5, 2, 4, 3).flip(2) + 1).sum(3).flatten(), make(256)),
    "integers": (
        lambda x: (x.argmax(1), x.prod(0), x @ x.T, x.cumsum(1), x.sort().values),
        make(3, 5, dtype=torch.int64),
    ),
    "bare results": (lambda x: (x, x, torch.ones(2)), make(2)),
    "loop": (looping, make(3)),
    "long window": (lambda x: F.avg_pool1d(x, 9000), make(1, 1, 9000)),
}


def check(run, name, output_type, options):
    function, *inputs = PROGRAMS[name]
    expected = tree_leaves(copy.deepcopy(function)(*inputs))
    module = torchopt.compile(function, inputs, output_type, backend_options=options)
    for got, wanted in zip(run(module, inputs, len(expected)), expected, strict=True):
        torch.testing.assert_close(torch.tensor(got).to(wanted.dtype), wanted, rtol=1e-4, atol=1e-4, equal_nan=True)


def on_the_reference_model(module, inputs, count):
    return run_flatbuffer(module, [(x.int() if x.dtype is torch.int64 else x).numpy() for x in inputs])


@pytest.mark.parametrize("name", PROGRAMS)
def test_tosa_conforms(name):
    check(on_the_reference_model, name, "tosa", STRICT | {"allow_narrowing": name == "integers"})


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name not in ("long window", "rank eight", "power")])
@pytest.mark.parametrize("output_type", ["linalg-on-tensors", "stablehlo"])
def test_iree_runs_it(name, output_type):
    def run(module, inputs, _):
        return [result.numpy() for result in tree_leaves(torchopt.load(module, engine="iree")(*inputs))]

    check(run, name, output_type, {})


def test_iree_scatters_a_number_to_a_dynamic_count_of_places():
    x, at = make(6), torch.tensor([4, 1, 1])
    module = torchopt.compile(
        lambda x, at: x.index_fill(0, at, 0.0),
        (x, at),
        "linalg-on-tensors",
        dynamic_shapes=[None, {0: torch.export.Dim("n")}],
    )
    torch.testing.assert_close(torchopt.load(module, engine="iree")(x, at), x.index_fill(0, at, 0.0))


@pytest.mark.parametrize("output_type", ["linalg-on-tensors", "stablehlo"])
def test_iree_sorts_scans_and_convolves_a_dynamic_length(output_type):
    def function(x):
        positive, line = (x > 0).int(), x.view(1, 1, -1)
        windows = F.conv1d(line, torch.ones(2, 1, 3), stride=2), F.conv_transpose1d(line, torch.ones(1, 2, 3), stride=2)
        marked = [torch.full_like(x, 7).scatter(0, at, x[:2]) for at in x.argsort()[:4].split(2)]
        return *marked, x.round().unique(), x.argsort(), positive.cumsum(0) * positive, *windows

    module = torchopt.compile(function, make(9), output_type, dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    torch.testing.assert_close(torchopt.load(module, engine="iree")(x := make(1100)), function(x))


@pytest.mark.parametrize(("output_type", "is_dynamic"), [("torch", True), ("stablehlo", False)])
def test_iree_gathers_from_a_slice_with_gaps(output_type, is_dynamic):
    def function(x, at):
        return x[:, ::2].gather(1, at), x[:, 1::2].t()[at[0]], x[:, 3][at[1]], x.float()[:, ::3].flip(1)

    inputs = torch.arange(200, 230, dtype=torch.uint8).view(3, 10), torch.tensor([[0, 2], [1, 1], [4, 3]])
    sizes = [{0: torch.export.Dim.DYNAMIC}] * 2 if is_dynamic else None
    module = torchopt.compile(function, inputs, output_type, dynamic_shapes=sizes)
    torch.testing.assert_close(torchopt.load(module, engine="iree")(*inputs), function(*inputs))


def test_iree_takes_a_size_that_is_computed_through_a_float():
    def function(x):
        return F.max_pool1d(F.interpolate(x, scale_factor=1.3), 2)

    module = torchopt.compile(function, torchopt.TensorPlaceholder([1, 1, -1], torch.float32), "stablehlo")
    torch.testing.assert_close(torchopt.load(module, engine="iree")(x := make(1, 1, 23)), function(x))


def test_iree_writes_into_what_a_loop_may_have_handed_on():
    class Shift(torch.nn.Module):
        def forward(self, x, trips):
            doubled, y = x * 2, x
            for _ in range(int(trips + doubled.sum() * 0)):
                y = doubled.clone()
            shifted = torch.slice_scatter(y, doubled[:-1], 0, 1)
            return shifted, shifted.t()

    x, trips = torch.arange(12).view(4, 3), torch.tensor(2)
    module = torchopt.compile(Shift(), (x, trips), "linalg-on-tensors", capture="script")
    torch.testing.assert_close(torchopt.load(module, engine="iree")(x, trips), Shift()(x, trips))


@pytest.mark.parametrize("output_type", ["linalg-on-tensors", "stablehlo"])
def test_iree_keeps_dynamic_tensors_apart_in_loops_and_branches(output_type):
    class Carry(torch.nn.Module):
        def forward(self, x, y, trips):
            a, b = x, y
            for _ in range(int(trips)):
                a, b = a + 1, b * 2
            if trips > 2:
                x, y = x.sin(), y.cos()
            return a, b, x, y

    matrix = torchopt.TensorPlaceholder([-1, -1], torch.float32)
    module = torchopt.compile(Carry(), (matrix, matrix, torch.tensor(3)), output_type, capture="script")
    inputs, before = (make(5, 3), make(4, 2) + 10, torch.tensor(3)), str(module)
    torch.testing.assert_close(torchopt.load(module, engine="iree")(*inputs), Carry()(*inputs))
    assert str(module) == before and not module.context.allow_unregistered_dialects


def test_tosa_sorts_without_control_flow():
    check(on_the_reference_model, "integers", "tosa", {"profiles": ["pro_int"], "allow_narrowing": True})


@pytest.mark.parametrize(
    ("function", "x", "rule"),
    [
        (lambda x: x * 2**40, torch.tensor([1]), "needs 64 bits"),
        (torch.sin, make(2).double(), "no profile has f64"),
        (looping, make(3), "controlflow"),
    ],
)
def test_tosa_names_the_rule_that_a_program_breaks(function, x, rule):
    with pytest.raises(torchopt.CompileError, match=rule):
        torchopt.compile(function, x, "tosa", backend_options={"profiles": "pro_int,pro_fp"})


def test_tosa_shape_ops_resolve_to_a_static_graph():
    def function(x):
        return F.max_pool1d(x.transpose(0, 1).reshape(1, 1, -1) + torch.arange(x.numel()), 3, 2)

    options = {"profiles": "pro_int,pro_fp", "version": "1.1", "extensions": "shape"}
    module = torchopt.compile(
        function, torchopt.TensorPlaceholder([-1, -1], torch.float32), "tosa", backend_options=options
    )
    inference = "tosa-infer-shapes{fold-shape-expressions convert-function-boundaries}"
    steps = f"tosa-experimental-input-shape{{args=arg0:3x100}},{inference},canonicalize"
    torchopt.run_pipeline_with_repro_report(module, f"builtin.module(func.func({steps}))")
    x = make(3, 100)
    torch.testing.assert_close(torch.tensor(on_the_reference_model(module, [x], 1)[0]), function(x))


def test_xla_runs_portable_stablehlo():
    """In a process of its own, since XLA's threads and our forks do not mix."""
    script = """if True:
        import test_consumers as here, xla
        for name in here.PROGRAMS:
            run = lambda module, inputs, _: xla.run_artifact(module, [x.numpy() for x in inputs])
            here.check(run, name, "stablehlo", {"portable": True})
    """
    paths = [str(Path(__file__).parent), *sys.path]
    subprocess.run([sys.executable, "-Wignore", "-c", f"import sys; sys.path[:0] = {paths!r}\n{script}"], check=True)


def test_portable_refuses_a_size_that_depends_on_data():
    with pytest.raises(torchopt.CompileError, match="depends on data"):
        torchopt.compile(torch.nonzero, make(4), "stablehlo", backend_options={"portable": True})
