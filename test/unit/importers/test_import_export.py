"""The importer of `torch.export` programs."""

import re

import pytest
import torch
from harness import assert_same
from models_under_test import assert_keeps_state, assert_matches, check, run_calls
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop

import torchopt
from torchopt import TensorPlaceholder
from torchopt._runtime.interpreter.run import run_module

X = torch.tensor([[1.5, -2.0, 3.0], [0.25, 4.0, -1.0]])


def exported(model, *args, **options):
    return check(model, *args, capture="export", **options)


class Holder(nn.Module):
    def __init__(self, forward, **buffers):
        super().__init__()
        self.run = forward
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor, persistent=name != "volatile")

    def forward(self, x):
        return self.run(self, x)


def test_composite_ops_stay_whole():
    text = str(exported(nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.Flatten(0)), X))
    assert all(f"torch.aten.{name}" in text for name in ("linear", "layer_norm", "flatten"))


def test_buffer_whose_shape_changes_is_named():
    model = Holder(lambda self, x: self.table.t_().sum() + x, table=X.clone())
    with pytest.raises(torchopt.CompileError, match=r"shape of `table`, from f32\[2, 3\] to f32\[3, 2\]"):
        torchopt.compile(model, X)


def test_buffer_may_change_its_shape_within_a_call():
    def forward(self, x):
        self.table.t_()[0].add_(x[:, 0])
        return self.table.t_() * x

    model = Holder(forward, table=X.clone())
    assert_keeps_state(torchopt.compile(model, X), model, X)


def test_buffer_that_is_not_persistent():
    exported(Holder(lambda self, x: x * self.volatile, volatile=torch.tensor([1.0, 0.1, 0.01])), X)


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int8", "int64", "float16", "bfloat16", "float32", "float64", "complex64"]
)
def test_literals_of_each_dtype(dtype):
    values = (torch.arange(600).reshape(30, 20) % 7).to(getattr(torch, dtype))
    model = Holder(
        lambda self, x: (self.big, self.small, self.one), big=values.t(), small=values[:2, 1], one=values[0, 3]
    )
    exported(model, X)


def test_later_edits_of_the_weights_do_not_reach_the_module():
    model = nn.Linear(3, 100)
    module, expected = torchopt.compile(model, X, "raw"), model(X)
    nn.init.zeros_(model.weight)
    assert_same(run_module(module, [X]), [expected])


def test_tied_weights_are_one_literal():
    model = nn.Sequential(nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False))
    model[1].weight = nn.Parameter(model[0].weight.data)
    assert str(exported(model, X)).count("literal") == 1


def test_written_buffers_are_state():
    def forward(self, x):
        self.history[1] += x[0]
        self.volatile = self.volatile * 2
        return self.history.sum(0) + self.volatile

    model = Holder(forward, history=torch.zeros(2, 3), volatile=torch.ones(1))
    module = exported(model, X)
    assert "func.func @initial_state() -> (!torch.vtensor<[2,3],f32>, !torch.vtensor<[1],f32>)" in str(module)
    assert_keeps_state(module, model, X)
    assert model.history.count_nonzero() == 0


def test_batch_norm_in_training_updates_its_statistics():
    class Normalize(nn.BatchNorm1d):
        def forward(self, x):
            return super().forward(x) + self.running_mean * self.num_batches_tracked

    assert_keeps_state(exported(Normalize(3), X), Normalize(3), X)


def test_written_buffer_that_overlaps_another_is_refused():
    whole = torch.zeros(3)
    model = Holder(lambda self, x: self.part.add_(1) + self.whole, whole=whole, part=whole[:1])
    with pytest.raises(torchopt.CompileError, match="share memory|cannot make the exported program functional"):
        torchopt.compile(model, X, "raw", capture="export")


def test_write_to_an_argument():
    def scale(x):
        x[0].mul_(2)
        return x + 1

    (call,) = run_calls(exported(scale, X), [X], 1)
    assert_same(call.inputs_after, [X * torch.tensor([[2.0], [1.0]])])


def test_plain_tensor_attribute_that_changes_is_not_frozen():
    class Accumulate(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = torch.zeros(3)

        def forward(self, x):
            self.total = self.total + x[0]
            return self.total

    with pytest.raises(torchopt.CompileError, match="changes `total`, which export would freeze"):
        torchopt.compile(Accumulate(), X, "raw", capture="export")
    assert_keeps_state(torchopt.compile(Accumulate(), X, "raw"), Accumulate(), X)


def test_counter_is_not_frozen_silently():
    class Count(nn.Module):
        def __init__(self):
            super().__init__()
            self.steps = 0

        def forward(self, x):
            self.steps += 1
            return x * self.steps

    with pytest.warns(UserWarning, match="changes `steps`"):
        torchopt.compile(Count(), X, "raw", capture="export")
    assert_keeps_state(torchopt.compile(Count(), X, "raw"), Count(), X)


def test_cond_keeps_both_branches():
    def branch(x):
        return torch.cond(x.sum() > 0, lambda t: (t.sin(), t[:1] * 2), lambda t: (t.cos(), t + 1), (x,))

    module = exported(branch, X)
    assert "torch.prim.If" in str(module)
    assert_matches(module, branch, -X)


def test_loops():
    def loops(x):
        count, grown = while_loop(lambda i, t: t.abs().sum() < 99, lambda i, t: (i + 1, t * 2), (torch.tensor(0), x))
        last, sums = scan(lambda total, row: (total + row, total * row), torch.ones(3), x)
        return count, grown, last, sums, map_rows(lambda row, y: row.exp() + y, x, x[0].clone())

    assert str(exported(loops, X)).count("torch.prim.Loop ") == 3


def test_none_is_dropped_and_numbers_are_kept():
    module = exported(lambda x: (x + 1, None, {"b": x * 2, "a": [None, 3]}), X)
    assert "-> (!torch.vtensor<[2,3],f32>, !torch.vtensor<[2,3],f32>, !torch.int)" in str(module)
    assert """torchopt.results = "(0, None, {'b': 1, 'a': [None, 2]})\"""" in str(module)


def test_mixed_lists():
    def pick(x, index):
        return x[:, index], x.reshape(x.shape[0], 3, 1), nn.functional.interpolate(x[None], scale_factor=2)

    index = torch.tensor([2, 0])
    module = torchopt.compile(pick, (TensorPlaceholder.like(X, [0]), index), "raw", capture="export")
    assert_matches(module, pick, torch.randn(5, 3), index)


@pytest.mark.parametrize("capture", ["export", "trace"])
def test_python_numbers_promote_as_in_eager(capture):
    def mix(wide, small, mask):
        divided = torch.div(small, 2, rounding_mode="floor")
        return wide / 0.1, torch.sub(0.1, wide), torch.div(7, small), small * 2.5, divided, mask + True

    check(mix, X.double(), torch.tensor([3, 200], dtype=torch.uint8), X > 0, capture=capture)


def test_bools_as_scalars_keep_their_dtype():
    def bools(mask):
        chosen = torch.where(mask, False, True)
        return torch.full((2,), True), mask + True, mask & True, mask.masked_fill(mask, False), chosen, mask == True  # noqa: E712

    exported(bools, X > 0, output_type="torch")


def test_complex_dtypes_and_constants():
    exported(lambda x: (x.to(torch.complex128) * 2j, x.to(torch.complex64)), X)


def test_arithmetic_on_sizes():
    def sizes(x):
        n = x.shape[0]
        numbers = [n // 2, (1 - n) % 3, n / 4, n**2, n**0.5, 2.5 - n, torch.sym_max(n, 4), torch.sym_int(n * 1.5)]
        return [x * number for number in numbers], x.new_full((2,), n), n > 7.5

    module = torchopt.compile(sizes, TensorPlaceholder([-1], torch.float32), "raw", capture="export")
    for size in (3, 10):
        assert_matches(module, sizes, torch.randn(size))


def test_branch_on_a_dynamic_size_is_checked_or_scripted():
    def halve_long(x):
        return x / 2 if x.shape[0] > 4 else x

    long = TensorPlaceholder.like(torch.ones(9), [0])
    with pytest.warns(UserWarning, match=r"only the branch for x.size\(0\) > 4"):
        module = torchopt.compile(halve_long, long, "raw", capture="export")
    assert_matches(module, halve_long, torch.ones(5))
    with pytest.raises(Exception, match="was exported for"):
        run_module(module, [torch.ones(3)])
    assert_matches(torchopt.compile(halve_long, long, "raw"), halve_long, torch.ones(3))


def test_only_assertions_that_can_fail_are_kept():
    def checked(x):
        torch._assert_async(x.sum() > 0, "the sum must be positive")
        return x[x > 0]

    text = str(exported(checked, X))
    assert text.count("torch.runtime.assert") == 1 and "the sum must be positive" in text


def test_regions_without_gradients_or_with_autocast():
    def regions(x):
        with torch.no_grad():
            y = x + 1
        with torch.autocast("cpu", dtype=torch.bfloat16):
            return y @ x.t()

    exported(regions, X)


def test_as_strided_sees_the_storage():
    exported(lambda x: x.t()[1:].as_strided((2, 2), (1, 2)) + 0, X)


@torch.library.custom_op("torchopt_test::shift", mutates_args=())
def shift(x: torch.Tensor, amount: float) -> torch.Tensor:
    return x + amount


@torch.library.custom_op("torchopt_test::bump", mutates_args=("x",))
def bump(x: torch.Tensor) -> None:
    x += 1


shift.register_fake(lambda x, amount: torch.empty_like(x))


def test_custom_ops_become_operators():
    def custom(x):
        y = shift(x, 2)
        bump(y)
        return y

    text = str(torchopt.compile(custom, X, "raw", capture="export"))
    assert 'torch.operator "torch.torchopt_test.shift"(' in text
    assert re.search(r'"torch.torchopt_test.bump"\(%\w+\) : \(!torch.vtensor<\[2,3\],f32>\) -> !torch.vtensor', text)


def test_exported_program_is_left_as_it_was():
    program = torch.export.export(nn.BatchNorm1d(3), (X,))
    before = str(program)
    assert_matches(torchopt.compile(program, output_type="raw"), nn.BatchNorm1d(3), X)
    assert str(program) == before


class Keywords(nn.Module):
    def forward(self, x, **more):
        return torch.cat([x, more["past"]]) * more["scale"]


def test_a_shapes_collection_names_the_callers_tensors_also_in_keywords():
    model, past, shapes = Keywords(), torch.ones(4, 2), torch.export.ShapesCollection()
    shapes[past] = {0: torch.export.Dim("length")}
    module = torchopt.compile(model, torch.ones(1, 2), example_kwargs={"past": past, "scale": 3}, dynamic_shapes=shapes)
    program = torchopt.load(module, engine="reference")
    assert torch.equal(program(torch.ones(1, 2), past=torch.ones(7, 2), scale=3), torch.full((8, 2), 3.0))
    assert "forward" not in vars(model)
