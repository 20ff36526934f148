"""How a loaded program binds its arguments, writes to them, keeps state and draws random numbers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import pytest
import torch
from torch import nn

import torchopt

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
on_both_engines = pytest.mark.parametrize("engine", ["iree", "reference"])
A, B, C = torch.tensor([10.0]), torch.tensor([2.0]), torch.tensor([3.0])


def loaded(model, args, engine="reference", **options):
    return torchopt.load(torchopt.compile(model, args, **options), engine=engine)


def affine(x, gain, shift):
    return x * gain - shift


@pytest.mark.parametrize("capture", ["export", "script", "trace"])
def test_arguments_bind_by_name(capture):
    program = loaded(affine, A, example_kwargs={"shift": C, "gain": B}, capture=capture)
    assert program(A, gain=B, shift=C) == program(shift=C, x=A, gain=B) == 17
    for args, kwargs, complaint in [
        ((A, B, C), {}, "by name"),
        ((A,), {"gain": B}, "needs `shift`"),
        ((A,), {"gain": B, "shift": C, "scale": C}, "without an argument `scale`"),
        ((A,), {"x": A, "gain": B, "shift": C}, "`x` twice"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            program(*args, **kwargs)


def test_containers_bind_by_key_and_constants_must_match():
    def model(batch, mode):
        return (batch["a"] - batch["b"][0] * batch["b"][1] if mode == "sub" else batch["a"],)

    program = loaded(model, ({"a": A, "b": [B, 2]}, "sub"))
    assert program({"b": (B, 2), "a": A}, "sub") == program({"a": A, "b": [B, np.int64(2)]}) == (6,)
    for batch, mode, complaint in [
        ({"a": A, "b": [B, 2]}, "add", "'sub' was compiled in"),
        ({"a": A, "b": [B, 3]}, "sub", "`batch.b.1` is 3"),
        ({"a": A, "c": [B, 2]}, "sub", "must be a dict with the keys"),
        ({"a": A, "b": [B]}, "sub", "must be a sequence of 2"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            program(batch, mode)


def test_onnx_inputs_have_their_names_and_arrays_give_arrays():
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[1] a, float[1] b) => (float[1] y) { y = Sub(a, b) }'
    got = loaded(onnx.parser.parse_model(text), ())(b=B.numpy(), a=A.numpy())
    assert type(got) is np.ndarray and got == 8


@pytest.mark.parametrize("output_type", ["torch", "linalg-on-tensors", "stablehlo"])
def test_the_sign_of_bytes_is_checked(output_type):
    for own, other in [(torch.int8, torch.uint8), (torch.uint8, torch.int8)]:
        program = loaded(lambda x: x + 1, torch.ones(2, dtype=own), output_type=output_type)
        assert program(torch.ones(2, dtype=own)).dtype == own
        with pytest.raises(ValueError, match="but must be .i8"):
            program(torch.ones(2, dtype=other))


def test_declared_guards_are_checked():
    size = torch.export.Dim("n", max=8)
    program = loaded(lambda a, b: a + b, [torch.ones(4)] * 2, output_type="stablehlo", dynamic_shapes=[{0: size}] * 2)
    assert program(torch.ones(3), torch.ones(3)).tolist() == [2, 2, 2]
    for sizes in ((6, 3), (9, 9)):
        with pytest.raises(RuntimeError, match=r"compiled for .*a.size\(0\)"):
            program(*map(torch.ones, sizes))


def step(cache, position, value):
    cache.index_copy_(1, position, value)
    return {"sum": cache.sum(), "cache": cache}


@on_both_engines
def test_a_write_reaches_the_caller(engine):
    program = loaded(step, (torch.zeros(2, 4, 3), torch.tensor([0]), torch.ones(2, 1, 3)), engine)
    for cache in (torch.zeros(2, 4, 3), torch.zeros(3, 4, 2).permute(2, 1, 0), np.zeros((2, 4, 3), np.float32)):
        results = [program(cache, torch.tensor([at]), torch.ones(2, 1, 3)) for at in range(3)]
        assert [each["sum"] for each in results] == [6, 12, 18] and cache.sum() == results[-1]["cache"].sum() == 18
    with pytest.raises(ValueError, match="writes `cache`, which overlaps `value`"):
        program(cache := torch.zeros(2, 4, 3), torch.tensor([0]), cache[:, :1])


def swap(a, b):
    old = a.clone()
    a.copy_(b)
    b.copy_(old)


@on_both_engines
def test_new_values_that_are_other_arguments(engine):
    a, b = torch.zeros(3), torch.ones(3)
    assert loaded(swap, (a, b), engine)(a, b) is None
    assert (a.sum(), b.sum()) == (3, 0)


def test_a_new_value_follows_the_results_unless_it_is_one():
    def result_count(function, **options):
        return len(
            torchopt.compile(function, A, **options).body.operations[0].attributes["function_type"].value.results
        )

    assert result_count(lambda x: x.add_(1) * 2) == result_count(lambda x: x.add_(1), return_mutated_inputs=True) == 2
    assert result_count(lambda x: x.add_(1)) == 1
    assert loaded(lambda x: x.add_(1) * 2, A, return_mutated_inputs=True)(A.clone()) == (22, 11)


def edits_copies(x, y):
    first, second = x.clone(), y.sort().values
    first[0] = 7
    return first, second, y.clone(), y.clone()


def test_iree_changes_no_argument_and_results_share_no_memory():
    x, y = torch.zeros(64), -torch.arange(64.0)
    results = loaded(edits_copies, (x, y), "iree")(x, y)
    torch.testing.assert_close(results, edits_copies(torch.zeros(64), -torch.arange(64.0)))
    assert not x.any() and y[1] == -1 and len({each.data_ptr() for each in (x, y, *results)}) == 6


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(5000))
        self.register_buffer("last", torch.zeros(1))

    def forward(self, x):
        previous = self.last.clone()
        self.last.copy_(x)
        return self.total.add_(x).clone(), previous

    @torch.jit.export
    def reset(self):
        self.total.fill_(-1)


@on_both_engines
def test_state_is_the_programs_own(engine):
    program, x = loaded(Counter(), A, engine), torch.ones(1)
    program(x)[0].zero_()
    x.zero_()
    saved = program.state
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(program, [torch.ones(1)] * 100))
    assert program(x)[0][0] == 101 and saved[0][0] == 1
    program.state = saved
    program.state[0][1] = 5
    total, previous = program(x)
    assert total[:2].tolist() == [1, 5] and previous == 1


def test_a_method_called_reset_is_the_models():
    program = loaded(Counter(), A, capture="script", methods={"reset": ()})
    program.reset()
    assert program(A)[0][0] == 9
    torchopt.Program.reset(program)
    assert program(A)[0][0] == 10


def draws(x, trips):
    total = torch.zeros(0)
    for _ in range(int(trips)):
        total = torch.cat([total, torch.rand_like(x)])
    return torch.cat([total, torch.rand_like(x), torch.rand_like(x)])


@pytest.mark.parametrize(
    ("engine", "output_type"), [("iree", "torch"), ("reference", "linalg-on-tensors"), ("reference", "stablehlo")]
)
def test_random_numbers_follow_the_callers_generator(engine, output_type):
    inputs = torch.zeros(50), torch.tensor(3)
    program = loaded(draws, inputs, engine, output_type=output_type, capture="script")
    torch.manual_seed(1)
    first, second = program(*inputs), program(*inputs)
    torch.manual_seed(1)
    assert torch.equal(program(*inputs), first) and not program.state
    assert torch.cat([first, second]).unique().numel() == 500 and abs(first.mean() - 0.5) < 0.1


@pytest.mark.parametrize(
    "model",
    [
        lambda x, at: x[at],
        lambda x, at: x.index_select(0, at),
        lambda x, at: x.gather(0, at),
        lambda x, at: x.index_add(0, at, x[:2]),
        lambda x, at: x + 7 // (at[0] - 9),
    ],
)
def test_iree_keeps_the_checks_on_data(model):
    x = torch.arange(4.0)
    program = loaded(model, (x, torch.tensor([1, 2])), "iree")
    torch.testing.assert_close(program(x, torch.tensor([3, 0])), model(x, torch.tensor([3, 0])))
    with pytest.raises(RuntimeError, match="out of range|divided by zero"):
        program(x, torch.tensor([9, 2**40]))
