"""Checks many calls in one module, since compiling to machine code is most of a check's cost."""

from harness import assert_same, execute, op_module, run_passes

from torchopt._core.ir.graph import Op


def call(name, *args, **kwargs):
    """A call of an aten overload, such as `call("add.Tensor", a, b)`."""
    return "aten." + name.removeprefix("aten."), args, kwargs


def batch_module(calls, hide_sizes=False):
    """(module, inputs, expected) for a `@forward` that makes each call."""
    parts = [op_module(name, *args, hide_sizes=hide_sizes, **kwargs) for name, args, kwargs in calls]
    body, *others = (module.functions()[0].regions[0] for module, _, _ in parts)
    results = []
    for block in (body, *others):
        results += block.terminator.operands
        block.terminator.erase()
    for block in others:
        body.arguments += block.arguments
        for op in block:
            op.detach()
            body.insert(op)
    body.insert(Op("func.return", results, (), None))
    return parts[0][0], [x for _, inputs, _ in parts for x in inputs], [x for _, _, wanted in parts for x in wanted]


def check_calls(calls, *steps, hide_sizes=False, tolerance=None):
    """Runs the steps on the calls' module, compares it with eager, and returns it."""
    module, inputs, expected = batch_module(calls, hide_sizes)
    run_passes(module, *steps)
    assert_same(execute(module, inputs), expected, tolerance)
    return module
