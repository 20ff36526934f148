"""The optimizer's passes against eager PyTorch, on OpInfo's samples and on random programs."""

import random

import aten_samples
import pytest
import torch
from harness import DTYPES, as_operands, assert_same, eager, execute, parse, run_passes, type_of_tensor

from torchopt._core.facts.records import all_records, find_evaluator
from torchopt._core.facts.schemas import find_schema
from torchopt._core.rewrite.builder import Builder
from torchopt.api import Block, Op, TypeConflict, Undecidable, dtypes, tensor_type


def add_function(module, argument_types, build):
    body = Block(argument_types)
    builder = Builder(module._context, body, None)
    builder.create("func.return", build(builder, *builder.wrap(body.arguments)))
    module.root.regions[0].insert(Op("func.func", [], (), None, {"sym_name": "forward"}, [body]))
    return module


def aten_ops(module):
    return [op.name for op in module.walk() if op.name.startswith("torch.aten.")]


def literal(builder, tensor):
    array = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    return builder.constant(array, DTYPES[tensor.dtype]).value


def folded(name, args, kwargs):
    """What the op on literals is folded to, or None."""

    def build(builder):
        operands = as_operands(name, args, kwargs, lambda tensor: literal(builder, tensor))
        return [builder.op(name, *operands, types=[type_of_tensor(expected)])]

    (expected,) = eager(name, *args, **kwargs)
    module = add_function(parse(""), [], build)
    run_passes(module, "torch-fold-constants{small-bytes=100000}")
    return None if aten_ops(module) else execute(module, [])


def is_expressible(name, args, kwargs):
    """The dialect has no complex scalars, and takes no number for a tensor."""
    tensors = [x for x, parameter in zip(args, find_schema(name).parameters) if parameter.type == "Tensor"]
    return all(map(torch.is_tensor, tensors)) and not any(isinstance(x, complex) for x in [*args, *kwargs.values()])


def test_folded_constants_equal_eager(thorough):
    kinds = [torch.float32, torch.int32]
    kinds += [
        torch.bool,
        torch.uint8,
        torch.int64,
        torch.float16,
        torch.bfloat16,
        torch.float64,
        torch.complex64,
    ] * thorough
    names = [name for name in all_records() if find_evaluator(name)]
    names += [f"aten.{name}" for name in ("reshape", "t", "embedding", "select.int", "gelu", "mean.dim", "triu")]
    folds = 0
    for name in names:
        for args, kwargs in [
            call for kind in kinds for call in aten_samples.calls(name, kind, None if thorough else 2)
        ]:
            if is_expressible(name, args, kwargs) and (got := folded(name, args, kwargs)):
                folds += 1
                expected = eager(name, *args, **kwargs)
                torch.testing.assert_close(got, expected, equal_nan=True, msg=f"{name}{args} gives {got}")
    assert folds > 2 * len(names)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("aten.div.Tensor_mode", (torch.tensor([1, 2]), torch.tensor([1, 0]).abs() - 2)),
        ("aten.eq.Scalar", (torch.tensor([1, 2], dtype=torch.uint8), 257)),
        ("aten.to.dtype", (torch.tensor([float("nan"), 1]), torch.int32)),
        ("aten.eq.Tensor", (torch.tensor([0.1, 1]).bfloat16(), torch.tensor(0.1))),
    ],
)
def test_corners_where_numpy_differs_are_not_folded(name, args):
    assert folded(name, args, {"rounding_mode": "floor"} if "mode" in name else {}) is None


def random_movement(choices, x):
    dim, other = (choices.randrange(-x.rank, x.rank) for _ in range(2))
    moves = [
        lambda: x.transpose(dim, other),
        lambda: x.permute(choices.sample(range(x.rank), x.rank)),
        lambda: x.unsqueeze(dim),
        lambda: x.squeeze(dim) if x.rank > 1 else x,
        lambda: x.view(choices.sample(x.sizes(), x.rank)),
        lambda: x.view([-1, x.size(dim)]),
        lambda: x.slice(dim, choices.choice([0, None, -1]), choices.choice([None, 2**63 - 1]), choices.choice([1, 2])),
        lambda: x.broadcast_to(x.sizes()),
        lambda: x.constant_pad_nd(choices.choice([[0, 0], [1, -1]])),
        lambda: x.clone(),
    ]
    try:
        return choices.choice(moves)()
    except (TypeConflict, Undecidable):
        return x


@pytest.mark.parametrize("hidden", [0, 0.5])
def test_simplified_movement_gives_the_same_values(hidden, thorough):
    before = after = 0
    for seed in range(1000 if thorough else 60):
        choices = random.Random(seed)
        shape = [choices.choice([1, 2, 2, 3]) for _ in range(3)]
        declared = tensor_type([None if choices.random() < hidden else size for size in shape], dtypes.FLOAT32)

        def build(_builder, x, choices=choices):
            for _ in range(6):
                x = random_movement(choices, x)
            return [x]

        module, inputs = add_function(parse(""), [declared], build), [torch.rand(shape)]
        expected, before = execute(module, inputs), before + len(aten_ops(module))
        run_passes(module, "torch-simplify-movement")
        assert_same(execute(module, inputs), expected)
        after += len(aten_ops(module))
    assert after < 0.7 * before


@pytest.mark.parametrize("transposed", [False, True])
def test_folded_batch_norm_keeps_nan_and_infinities(transposed):
    torch.manual_seed(0)

    def build(builder, x):
        weight, *parameters = (literal(builder, torch.randn(shape)) for shape in ([4, 2, 2], 4, 4, 4, 4))
        y = builder.convolution(x, weight, parameters[0], [1], [1], [1], transposed, [0], 2)
        variance = literal(builder, torch.rand(4))
        return [builder.batch_norm(y, *parameters[1:], variance, False, 0.1, 1e-5, False)]

    x = torch.randn(2, 4, 9)
    x[0, 0, 1], x[0, 3, 4], x[1, 1, 7] = torch.inf, -torch.inf, torch.nan
    module = add_function(parse(""), [type_of_tensor(x)], build)
    expected = execute(module, [x])
    run_passes(module, "torch-optimize-pipeline")
    assert aten_ops(module) == ["torch.aten.convolution"]
    assert_same(execute(module, [x]), expected)
    assert expected[0].isinf().any() and expected[0].isnan().any()
