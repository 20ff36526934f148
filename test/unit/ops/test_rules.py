"""Every type rule against eager PyTorch, with static sizes, hidden sizes and operands known only at run time."""

import functools
import random

import aten_samples
import own_samples
import pytest
import rule_samples
import torch
from harness import DTYPES, as_operands, eager

from torchopt._core.facts import records, types
from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.records import find_rule
from torchopt._core.facts.schemas import all_names, find_schema
from torchopt._core.facts.types import BOOL, FLOAT, INT, NUMBER, TensorType, meet, tensor_type

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BUILT_IN = sorted(filter(find_rule, records.index()))
QUICK = (torch.float32, torch.int32)
THOROUGH = (*QUICK, torch.bool, torch.uint8, torch.int64, torch.float16, torch.bfloat16, torch.float64, torch.complex64)
# Some size of a result depends on the elements of an operand.
DATA_DEPENDENT = (
    "nonzero", "argwhere", "masked_select", "unique", "bincount", "one_hot", "repeat_interleave", "embedding_bag",
    "aten.index.Tensor",
)  # fmt: skip
RUN_TIME = {int: INT, float: FLOAT, bool: BOOL}


def static_type(tensor):
    return tensor_type(tensor.shape, DTYPES[tensor.dtype])


@functools.cache
def cases(name, dtypes, limit):
    """(arguments of the rule, types of eager's results) for each sample."""
    found, stand_in = [], rule_samples.STAND_INS.get(name)
    for dtype in dtypes:
        own = [*rule_samples.calls(name, dtype), *own_samples.SAMPLES.get(name, [])]
        for args, kwargs in [*aten_samples.calls(name, dtype, limit), *own]:
            try:
                results = [stand_in(*args, **kwargs)] if stand_in else eager(name, *args, **kwargs)
            except (RuntimeError, NotImplementedError, ValueError, IndexError, AssertionError):
                continue  # PyTorch lacks the op for this dtype
            if len(results) == len(find_schema(name).results):
                expected = [static_type(x) if isinstance(x, torch.Tensor) else x for x in results]
                found.append((as_operands(name, args, kwargs, static_type), expected))
    return found


@pytest.fixture
def samples(thorough):
    dtypes, limit = (THOROUGH, None) if thorough else (QUICK, 8)
    return lambda name: cases(name, dtypes, limit) or cases(name, (torch.int64, torch.complex64), limit)


def apply(name, arguments):
    found = find_rule(name)(*arguments)
    return [found] if isinstance(found, types.Type) else list(found)


def altered(arguments, change):
    return [altered(x, change) if isinstance(x, list) else change(x) for x in arguments]


def is_sound(got, expected):
    if not isinstance(expected, TensorType):
        return got in (NUMBER, INT if isinstance(expected, int) else FLOAT)
    return got.complete and meet(got, expected) is expected


def failures_of(check):
    """One test covers all ops, since a test for each would cost more than the checks do."""
    return [f"{name}: {problem}" for name in BUILT_IN if (problem := check(name))]


def assert_none(failures):
    assert not failures, "\n".join(failures)


def test_every_rule_has_a_sample(samples):
    assert_none([name for name in BUILT_IN if not samples(name)])
    assert len(BUILT_IN) >= 700 and sum(len(samples(name)) for name in BUILT_IN) >= 6000


def test_every_functional_tensor_op_of_the_dialect_has_a_rule():
    def needs_rule(schema):
        functional = all(parameter.alias != "w" for parameter in schema.parameters)
        return "registered" in schema.tags and functional and any(r.type == "Tensor" for r in schema.results)

    assert_none([name for name in all_names() if needs_rule(find_schema(name)) and not find_rule(name)])


def test_static_operands_give_exactly_eager_types(samples):
    def check(name):
        for arguments, expected in samples(name):
            try:
                got = apply(name, arguments)
            except (TypeConflict, Undecidable) as error:
                return f"{arguments} raises {error!r}"
            exact = any(word in name for word in DATA_DEPENDENT) or all(getattr(t, "is_static", True) for t in got)
            if len(got) != len(expected) or not all(map(is_sound, got, expected)) or not exact:
                return f"{arguments} gives {got}, not {expected}"

    assert_none(failures_of(check))


@pytest.mark.parametrize("hidden", ["sizes", "sizes and scalars"])
def test_what_is_hidden_never_makes_a_type_wrong(samples, hidden):
    choices = random.Random(0)

    def hide(value, share):
        if isinstance(value, TensorType):
            return value.with_shape([None if choices.random() < share else size for size in value.shape])
        return RUN_TIME.get(type(value), value) if hidden != "sizes" and choices.random() < share / 2 else value

    def check(name):
        for arguments, expected in samples(name):
            for share in (1, 0.6, 0.3):
                vague = altered(arguments, functools.partial(hide, share=share))
                try:
                    got = apply(name, vague)
                except Undecidable:
                    if hidden == "sizes" and "squeeze" not in name:
                        return f"{vague} is undecidable"
                except TypeConflict as error:
                    return f"{vague} raises {error!r}"
                else:
                    if not all(map(is_sound, got, expected)):
                        return f"{vague} gives {got}, but eager has {expected} for {arguments}"

    assert_none(failures_of(check))


def test_nonsense_operands_raise_only_the_two_errors(samples, thorough):
    choices = random.Random(0)

    def spoil(value):
        if isinstance(value, list):
            items = [spoil(item) for item in value]
            return choices.choice([items, items, items, items[1:], items + items[:1], []])
        if choices.random() < 0.6:
            return value
        if isinstance(value, TensorType):
            shape = [choices.choice([None, 0, 1, 2, 7]) for _ in range(choices.randrange(5))]
            return choices.choice([value.with_shape(shape)] * 8 + [1, FLOAT])
        return choices.choice([0, -1, 1, 9, -9, INT]) if type(value) is int else value

    def check(name):
        for _ in range(600 if thorough else 40):
            arguments = [spoil(value) for value in choices.choice(samples(name))[0]] if samples(name) else None
            try:
                got = apply(name, arguments) if arguments else []
            except (TypeConflict, Undecidable):
                continue
            except Exception as error:
                return f"{arguments} raises {error!r}"
            if not all(t.complete and all(n is None or n >= 0 for n in t.shape) for t in got if t.kind == "tensor"):
                return f"{arguments} gives {got}"

    assert_none(failures_of(check))


def f32(*shape):
    return tensor_type(shape, DTYPES[torch.float32])


def f16(*shape):
    return tensor_type(shape, DTYPES[torch.float16])


def i64(*shape):
    return tensor_type(shape, DTYPES[torch.int64])


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("aten.add.Tensor", [f32(None, 1), f32(4, None), 1], f32(4, None)),
        ("aten.add.Tensor", [f16(3), f32(), 1], f16(3)),
        ("aten.add.Tensor", [i64(3), 1.5, 1], f32(3)),
        ("aten.mul.Tensor", [INT, f16()], f16()),
        ("aten.mul.Scalar", [f16(2), NUMBER], f16(2)),
        ("aten.neg", [3], i64()),
        ("aten.view", [f32(2, 6), [INT, 4]], f32(3, 4)),
        ("aten.view", [f32(2, 6), [INT, -1]], f32(None, None)),
        ("aten.view", [f32(None, 6), [-1, 3]], f32(None, 3)),
        ("aten.expand", [f32(3, 1), [INT, INT], False], f32(3, None)),
        ("aten.cat", [[f32(None, 2), f32(5, 3)], 1], f32(5, 5)),
        ("aten.slice.Tensor", [f32(None, 4), 0, 0, 2, 1], f32(None, 4)),
        ("aten.slice.Tensor", [f32(8, 4), 0, INT, None, 1], f32(None, 4)),
        ("aten.transpose.int", [f32(3, 3, 3), INT, INT], f32(3, 3, 3)),
        ("aten.unsqueeze", [f32(1, 5), INT], f32(1, None, None)),
        ("aten.sum.dim_IntList", [f32(2, 2, 5), [INT], False, None], f32(2, None)),
        ("aten.bmm", [f32(None, 2, 3), f32(7, None, 4)], f32(7, 2, 4)),
        ("aten.conv2d", [f32(None, 3, 8, None), f32(4, 3, 3, 3), None, [2], [1], [1], 1], f32(None, 4, 4, None)),
    ],
)
def test_all_that_can_be_known_is_kept(name, arguments, expected):
    assert apply(name, arguments) == [expected]


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("aten.mm", [f32(2, 3), f32(4, 5)], "cannot multiply [2, 3] by [4, 5]: inner sizes differ"),
        ("aten.mm", [f32(2, 3), f16(3, 5)], "f32 and f16"),
        ("aten.add.Tensor", [f32(None, 3), f32(4), 1], "cannot broadcast [?, 3] with [4]"),
        ("aten.view", [f32(2, 3), [4, -1]], "cannot view [2, 3] as [4, -1]"),
        ("aten.view", [f32(None, 4), [2, 3]], "cannot view [?, 4] as [2, 3]"),
        ("aten.amax", [f32(2, 3), [2], False], "dimension 2 is out of range"),
        ("aten.permute", [f32(2, 3), [1, -1]], "dimension 1 appears twice"),
        ("aten.cat", [[f32(2, 3), f32(2, 4)], 0], "cannot join [2, 3], [2, 4] along dimension 0"),
        ("aten.select.int", [f32(2, 3), 0, 2], "index 2 is out of range"),
        ("aten.conv2d", [f32(1, 5, 8, 8), f32(4, 3, 3, 3), None, [1], [0], [1], 1], "takes 3 channels"),
        ("aten.conv2d", [f16(1, 3, 8, 8), f32(4, 3, 3, 3), None, [1], [0], [1], 1], "f16 and f32"),
    ],
)
def test_conflicts_quote_the_operands(name, arguments, message):
    with pytest.raises(TypeConflict) as caught:
        apply(name, arguments)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("aten.amax", [f32(2, 3), [0], BOOL], "`keepdim` is known only at run time"),
        ("aten.squeeze.dim", [f32(1, 3), INT], "`dim` is known only at run time"),
        ("aten.squeeze", [f32(1, None)], "whether dimension 1 of f32[1, ?] has size 1"),
        ("aten.to.dtype", [f32(2), INT, False, False, None], "`dtype` is known only at run time"),
        ("aten.mul.Scalar", [i64(2), NUMBER], "an int or a float"),
    ],
)
def test_undecidable_names_the_cause(name, arguments, message):
    with pytest.raises(Undecidable) as caught:
        apply(name, arguments)
    assert message in str(caught.value)
