"""Compiles small programs, runs the result and compares it with eager PyTorch."""

import copy
import functools

import jit
import own_samples
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from torchopt._core.facts import dtypes, types
from torchopt._core.facts.schemas import find_schema
from torchopt._core.ir.bindings import ir, new_context
from torchopt._core.ir.graph import Block, Device, Op
from torchopt._core.ir.module import Module
from torchopt._core.rewrite.binding import bind
from torchopt._driver import files

BACKENDS = {"linalg": "linalg-on-tensors", "tosa": "tosa", "stablehlo": "stablehlo"}
DTYPES = {getattr(torch, dtype.torch_name): dtype for dtype in dtypes.BY_CODE.values()}
_ENUMS = {
    torch.strided: 0, torch.contiguous_format: 0, torch.preserve_format: 1, torch.channels_last: 2,
    torch.channels_last_3d: 3,
}  # fmt: skip
_TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 5e-2, torch.float64: 1e-7, torch.complex128: 1e-7}
# Ops that cannot be called here through `torch.ops`, and functions that give the same results.
_STAND_INS = {
    "aten.cuda": torch.clone, "aten.pin_memory": torch.clone, "aten.convolution_overrideable": torch.convolution,
    "aten.tensor": torch.tensor, "aten.as_tensor.list": torch.as_tensor, **own_samples.MEANINGS,
}  # fmt: skip
context = functools.cache(new_context)


class Refused(Exception):
    """The pipeline reported errors."""

    def __init__(self, diagnostics):
        super().__init__("; ".join(d.message for d in diagnostics))
        self.diagnostics = diagnostics


def parse(text):
    return Module(ir.Module.parse(text, context()))


def backend(target, options=""):
    return f"torch-backend-to-{BACKENDS[target]}-backend-pipeline" + (f"{{{options}}}" if options else "")


def run_passes(module, *steps):
    """Runs module-anchored pipeline text in this process, and returns the warnings. Raises `Refused`."""
    from torchopt._driver.run.runner import run_in_process

    with files.transaction():
        diagnostics = run_in_process(module, f"builtin.module({','.join(steps)})")
        if errors := [d for d in diagnostics if d.severity == "error"]:
            raise Refused(errors)
        files.commit_staged()
    return diagnostics


def execute(module, inputs):
    from torchopt._runtime.interpreter.run import run_module

    return run_module(module._snapshot(), [x.clone() for x in inputs])


def type_of_tensor(tensor, hide_sizes=False):
    """With `hide_sizes` every size is dynamic, except 1, since it decides broadcasting and squeezing."""
    return types.tensor_type([None if hide_sizes and n != 1 else n for n in tensor.shape], DTYPES[tensor.dtype])


def eager(name, *args, **kwargs):
    """The flat results of an overload such as `aten.add.Tensor`, on copies of the arguments."""
    namespace, base, *overload = name.split(".")
    op = _STAND_INS.get(name) or getattr(getattr(getattr(torch.ops, namespace), base), "".join(overload) or "default")
    args, kwargs = tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
    return [x for x in tree_leaves(op(*args, **kwargs)) if x is not None]


def as_operands(name, args, kwargs, tensor):
    """All operands of a call, in order. `tensor` maps each torch.Tensor to what stands for it."""

    def convert(value):
        if isinstance(value, torch.Tensor):
            return tensor(value)
        if isinstance(value, list | tuple):
            return [convert(item) for item in value]
        if isinstance(value, torch.dtype):
            return DTYPES[value].code
        if isinstance(value, torch.device):
            return Device(str(value))
        return _ENUMS[value] if isinstance(value, torch.layout | torch.memory_format) else value

    return bind(find_schema(name), convert(args), {key: convert(value) for key, value in kwargs.items()})


def op_module(name, *args, hide_sizes=False, **kwargs):
    """(module, inputs, expected) for a `@forward` that is one op. Its tensors become the arguments."""
    expected = eager(name, *args, **kwargs)
    body, inputs = Block(), []

    def argument(tensor):
        inputs.append(tensor)
        return body.add_argument(type_of_tensor(tensor, hide_sizes))

    operands = as_operands(name, args, kwargs, argument)
    scalars = {int: types.INT, float: types.FLOAT, bool: types.BOOL}
    results = [scalars.get(type(x)) or type_of_tensor(x, hide_sizes) for x in expected]
    if [result.type for result in find_schema(name).results] == ["Tensor[]"]:
        op = body.insert(Op("torch." + name, operands, [types.parse_type("!torch.list<vtensor>")], None))
        op = body.insert(Op("torch.prim.ListUnpack", [op.result], results, None))
    else:
        op = body.insert(Op("torch." + name, operands, results, None))
    body.insert(Op("func.return", list(op.results), (), None))
    module = parse("")
    module.root.regions[0].insert(Op("func.func", [], (), None, {"sym_name": "forward"}, [body]))
    return module, inputs, expected


def assert_same(got, expected, tolerance=None):
    assert len(got) == len(expected), f"{len(got)} results, not {len(expected)}"
    for actual, wanted in zip(got, expected):
        if not isinstance(wanted, torch.Tensor):
            wanted = torch.tensor(wanted, dtype=torch.float64 if isinstance(wanted, float) else None)
        actual = torch.as_tensor(actual)
        if wanted.dtype == torch.uint8 and actual.dtype == torch.int8:
            actual = actual.view(torch.uint8)  # the targets' integers have no sign
        inexact = wanted.is_floating_point() or wanted.is_complex()
        close = (tolerance or _TOLERANCES.get(wanted.dtype, 1e-4)) if inexact else 0
        torch.testing.assert_close(actual, wanted.detach(), rtol=close, atol=close / 5, equal_nan=True)


def check_op(name, *args, target=None, passes=None, hide_sizes=False, tolerance=None, **kwargs):
    """Compiles one op and compares it with eager. Returns the module.

    By default it runs the export frontend, then the backend pipeline of `target` if there is one. `passes` is
    pipeline text that takes the place of the frontend; "" is none.
    """
    module, inputs, expected = op_module(name, *args, hide_sizes=hide_sizes, **kwargs)
    steps = ["torchdynamo-export-to-torch-backend-pipeline" if passes is None else passes, target and backend(target)]
    run_passes(module, *filter(None, steps))
    assert_same(execute(module, inputs), expected, tolerance)
    return module


def script_module(model, inputs, hide_sizes=False):
    """The raw object-graph IR of a scripted module."""
    from torchopt import TensorPlaceholder
    from torchopt._importers.script.torchscript import import_script_module

    shapes = [[-1 if hide_sizes and n != 1 else n for n in x.shape] for x in inputs]
    placeholders = [TensorPlaceholder(shape, x.dtype) for shape, x in zip(shapes, inputs)]
    return Module(import_script_module(jit.script(model), placeholders))


def check_program(model, *inputs, target=None, hide_sizes=False, options="", tolerance=None):
    """Scripts a module or a function, compiles it and compares it with eager. Returns the module."""
    module = script_module(model, inputs, hide_sizes)
    frontend = f"torchscript-module-to-torch-backend-pipeline{{{options}}}"
    run_passes(module, frontend, *([backend(target)] if target else []))
    expected = [x for x in tree_leaves(copy.deepcopy(model)(*(x.clone() for x in inputs))) if x is not None]
    assert_same(execute(module, inputs), expected, tolerance)
    return module
