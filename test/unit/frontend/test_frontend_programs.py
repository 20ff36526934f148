"""Scripted programs through the frontend, against eager PyTorch."""

import harness
import jit
import pytest
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from torchopt import TensorPlaceholder
from torchopt._core.diagnostics import codes
from torchopt._importers.script.torchscript import import_script_module
from torchopt._runtime.interpreter.machine import Settings
from torchopt._runtime.interpreter.run import execute

FRONTEND = "torchscript-module-to-torch-backend-pipeline"
X = torch.linspace(-2, 3, 12).reshape(4, 3)


def op_names(module):
    return [op.name.removeprefix("torch.") for op in module.walk()]


def append_and_insert(x: Tensor):
    parts = [x]
    parts.append(x + 1)
    parts.insert(0, x * 2)
    parts[1] = parts.pop() - parts[-1]
    parts += [x.neg()]
    return torch.cat(parts[::-1]), len(parts)


def dicts(x: Tensor):
    table = {"a": x, "b": x * 2}
    table["c"] = table["a"] + table.get("z", x.exp())
    del table["a"]
    total = torch.zeros_like(x)
    for key, value in table.items():
        if key != "b" and "c" in table:
            total += value
    return table, (total, [x, None])


def iterate_rows(x: Tensor):
    total = torch.zeros_like(x[0])
    for index, row in enumerate(x.unbind(0)):
        total = total + row * index
    return total


def split_by_size(x: Tensor):
    first, second = x.chunk(2)
    total = first.sum() - second.sum()
    for piece in x.split(3):
        total = total * 2 + piece.sum()
    return total


def stack_in_a_loop(x: Tensor):
    state, outputs = torch.zeros(3), []
    for step in range(x.size(0)):
        state = (state + x[step, :3].reshape(3)).tanh()
        outputs.append(state)
    return torch.stack(outputs, 1), torch.cat(outputs), outputs[-1], len(outputs)


def early_return(x: Tensor):
    for step in range(x.size(0)):
        if x[step].sum() > 0:
            return x[step] * step
    return x[0]


def break_and_continue(x: Tensor):
    count = 0
    while x.abs().sum() > 1:
        x = x / 2
        count += 1
        if count % 2 == 0:
            continue
        x = x * 0.9
        if count > 6:
            break
    return x, count


def break_while_indexing_a_list(x: Tensor):
    for scale in [0.5, 4.0, 3.0]:
        x = x * scale
        if x.max() > 5:
            break
    return x


def grows_each_trip(x: Tensor):
    for _ in range(70):
        x = torch.cat([x, x[:1]])
    return x


def list_index_from_data(x: Tensor):
    return [x, x * 2, x * 3][int(x[0].argmax()) - 4]


def nested_loops_write(x: Tensor):
    out = torch.zeros_like(x)
    for row in range(x.size(0)):
        for column in range(x.size(1) - 1, -1, -2):
            if x[row, column] > 0:
                out[row, column] = x[row, column] * (row - column)
    return out


def swap_in_a_loop(x: Tensor):
    a, b = x + 1, x * 2
    for _ in range(int(x.max())):
        a, b = b, a + b
    return a, b


def scalar_arithmetic(x: Tensor):
    n = int(x.min()) - 5
    f = float(x.max())
    return n // 2, n % 3, -n % -4, abs(n), max(n, 1), f**0.5, n / 2, int(f // 2), f <= 3.0, float(n) != f


def reshape_in_place(x: Tensor):
    y = x.clone()
    flat = y.view(-1)
    y.unsqueeze_(0).transpose_(1, 2)
    y[0, 1].add_(1)
    return y, flat


def out_is_resized(x: Tensor):
    out = torch.empty(0)
    torch.mul(x, x, out=out)
    sums = torch.empty(0, dtype=torch.float64)
    torch.sum(x, [1], out=sums)
    return out, sums


def in_place_keeps_the_dtype(x: Tensor):
    half = x.half()
    half.mul_(x)
    counts = (x > 0).to(torch.int16)
    counts += 300
    counts[0] = x[3]
    return half, counts


def dropout_returns_its_input(x: Tensor):
    y = x + 1
    F.dropout(y, 0.5, training=False).mul_(2)
    return y


def complex_views(x: Tensor):
    z = torch.complex(x, x + 1)
    z.real.mul_(2)
    torch.view_as_real(z)[0].zero_()
    return z.real, z.imag


def tolist_and_no_grad(x: Tensor):
    with torch.no_grad():
        sizes: list[int] = torch.tensor([2, -1]).tolist()
    return x.reshape(sizes), torch.equal(x, x + 0), torch.allclose(x, x + 1)


PROGRAMS = [
    append_and_insert, dicts, iterate_rows, split_by_size, stack_in_a_loop, early_return, break_and_continue,
    break_while_indexing_a_list, grows_each_trip, list_index_from_data, nested_loops_write, swap_in_a_loop,
    scalar_arithmetic, reshape_in_place, out_is_resized, in_place_keeps_the_dtype, dropout_returns_its_input,
    complex_views, tolist_and_no_grad,
]  # fmt: skip


@pytest.mark.parametrize("hide_sizes", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_program_matches_eager(program, hide_sizes):
    harness.check_program(program, X, hide_sizes=hide_sizes)


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_program_matches_eager_on_linalg(program):
    harness.check_program(program, X, hide_sizes=True, target="linalg")


def test_a_loop_that_changes_a_size_is_unrolled_to_keep_it_static():
    module = harness.check_program(grows_each_trip, X)
    assert module.functions()[0].regions[0].terminator.operands[0].type.shape == (74, 3)


def test_a_million_trips_stay_a_loop():
    def program(x: Tensor):
        for _ in range(1_000_000):
            x = x.sin()
        return x

    module = harness.script_module(program, [X])
    harness.run_passes(module, FRONTEND)
    assert op_names(module).count("prim.Loop") == op_names(module).count("aten.sin") == 1


def test_a_layout_may_depend_on_a_long_chain():
    def program(x: Tensor):
        parts = [x]
        for _ in range(20_000):
            parts.append(parts[-1].neg())
        parts.append(torch.cat(parts[-2:]))
        parts[-1].reshape(-1).zero_()
        return parts[-1]

    module = harness.script_module(program, [X])
    harness.run_passes(module, "torch-specialize")
    assert op_names(module)[-3:] == ["aten.zero", "aten.view", "func.return"]


def test_a_wildcard_size_is_static_when_dynamic_sizes_cancel():
    def program(x: Tensor):
        y = F.linear(x, torch.ones(5, 3)).relu().transpose(0, 1).transpose(0, 1)
        return y.reshape(x.size(0), -1)

    native = import_script_module(jit.script(program), [TensorPlaceholder([-1, 3], torch.float32)])
    module = harness.Module(native)
    harness.run_passes(module, "torch-specialize")
    assert module.functions()[0].regions[0].terminator.operands[0].type.shape == (None, 5)


def test_equal_dynamic_sizes_need_no_assertion():
    def program(x: Tensor):
        y = (x.tanh() + x).softmax(0).t()
        assert y.size(1) == x.size(0) and x.size(0) >= 0
        return y

    assert "runtime.assert" not in op_names(harness.check_program(program, X, hide_sizes=True))


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0
        self.started = False
        self.register_buffer("history", torch.zeros(1, 3))
        self.hidden = (torch.zeros(3), torch.ones(3))
        self.norm = nn.BatchNorm1d(3)

    def forward(self, x):
        self.calls += 1
        if self.started:
            x = x * self.calls
        self.started = True
        self.history = torch.cat([self.history, x[:1]])
        self.hidden = (self.hidden[1], self.hidden[0] + x[0])
        return self.norm(x), self.history.sum(0) + self.hidden[1], self.norm.running_var + self.norm.running_mean


def test_state_carries_over_from_call_to_call():
    model = Counter()
    module = harness.script_module(model, [X])
    harness.run_passes(module, FRONTEND)
    assert len(module.functions()[0].regions[0].arguments) == 1 + 8
    for call in execute(module._snapshot().operation, [X], None, Settings(), calls=3).calls:
        harness.assert_same(call.results, list(model(X)))


def test_written_arguments_can_be_returned():
    def program(x: Tensor, y: Tensor):
        y[1:].add_(x[1:])
        return x * 2

    module = harness.script_module(program, [X, X])
    assert not harness.run_passes(module, FRONTEND + "{return-mutated-inputs=true}")
    changed = X.clone()
    harness.assert_same(harness.execute(module, [X, X]), [program(X, changed), changed])


def alias_depends_on_data(x: Tensor):
    y = x.clone()
    z = y if x.sum() > 0 else y * 2
    z.add_(1)
    return y


def copy_depends_on_strides(x: Tensor):
    y = x.clone()
    y.t().contiguous().zero_()
    return y


def writes_overlap(x: Tensor):
    y = x.flatten().clone()
    y.unfold(0, 3, 1).add_(1)
    return y


def rank_grows(x: Tensor):
    for _ in range(x.size(0)):
        x = x.unsqueeze(0)
    return x


def list_length_depends_on_data(x: Tensor):
    parts = [x]
    if x.sum() > 0:
        parts.append(x[0])
    return parts


def branches_on_many_elements(x: Tensor):
    return x if torch.ones(2) else -x


def always_raises(x: Tensor):
    assert x.dim() == 3, "needs three dimensions"
    return x


def explodes(x: Tensor):
    for _ in range(5_000_000):
        x = x.unsqueeze(0)
    return x


@pytest.mark.parametrize(
    "program, code, words",
    [
        (alias_depends_on_data, codes.UNDECIDED_ALIAS, "add_"),
        (copy_depends_on_strides, codes.UNDECIDED_ALIAS, "zero_"),
        (writes_overlap, codes.UNDECIDED_ALIAS, "overlap"),
        (rank_grows, codes.LOOP_CHANGES_TYPE, "f32[1, ?, ?]"),
        (list_length_depends_on_data, codes.RUN_TIME_CONTAINER, "length 2"),
        (branches_on_many_elements, codes.TYPE_CONFLICT, "[2]"),
        (always_raises, codes.ALWAYS_RAISES, "needs three dimensions"),
        (explodes, codes.BUDGET_EXCEEDED, "5000000"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_refusal_names_one_cause(program, code, words):
    with pytest.raises(harness.Refused) as refused:
        harness.check_program(program, X, hide_sizes=True)
    (error,) = refused.value.diagnostics
    assert error.code == code and words in error.message
    assert error.frames[0][0].file == __file__


@pytest.mark.parametrize("target", ["linalg", "stablehlo"])
def test_a_counted_loop_may_grow_a_tensor_that_starts_static(target):
    def program(x: Tensor, trips: Tensor):
        for _ in range(int(trips)):
            x = torch.cat([x, x[:1] + 1])
        return x

    harness.check_program(program, X, torch.tensor(3), target=target)


@pytest.mark.parametrize("shape", [(4, 3), (2, 2, 2)])
def test_fill_diagonal_is_seen_by_the_base(shape):
    def program(x: Tensor):
        y = x + 1
        y.transpose(0, 1).fill_diagonal_(7.0)
        return y

    harness.check_program(program, torch.randn(shape))
