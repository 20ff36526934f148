"""The decompositions of tensor and layer ops give eager PyTorch's results, from primitives alone."""

import aten_samples
import pytest
import torch
from harness import as_operands, assert_same, check_op, check_program, eager, execute, parse, type_of_tensor
from layer_samples import SAMPLES
from torch.utils._pytree import tree_leaves, tree_map_only

from torchopt._analysis.inference import infer_types
from torchopt._facts.types import TensorType, meet
from torchopt._ir.graph import Block, Op
from torchopt._rewrite.builder import Builder
from torchopt._rewrite.decompositions import Declined, all_decompositions, find_decomposition
from torchopt._rewrite.handles import unwrap
from torchopt._rewrite.rewriter import Decline, apply_patterns, pattern
from torchopt._rules.registry import Undecidable

FAMILIES = [
    "attention", "convolution", "creation", "diagonals", "embedding", "indexing", "interpolation", "movement",
    "normalization", "padding", "pooling", "products", "quantization", "recurrent", "scattering", "searching",
]  # fmt: skip
PRIMITIVES = [
    "add", "sub", "rsub", "mul", "div", "remainder", "fmod", "pow", "neg", "abs", "reciprocal", "sqrt", "rsqrt", "exp",
    "expm1", "log", "log1p", "sin", "cos", "tanh", "erf", "sigmoid", "atan2", "floor", "ceil", "round", "minimum",
    "maximum", "relu", "clamp", "eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or", "logical_xor",
    "logical_not", "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "where", "to", "full", "arange", "Bool",
    "Int", "Float", "size", "floordiv", "view", "permute", "transpose", "unsqueeze", "squeeze", "broadcast_to", "slice",
    "cat", "flip", "constant_pad_nd", "slice_scatter", "sum", "prod", "amax", "amin", "argmax", "argmin", "cumsum",
    "sort", "gather", "index_select", "scatter", "scatter_reduce", "mm", "bmm", "convolution", "complex", "real",
    "imag", "uniform", "signbit",
]  # fmt: skip
OPS = sorted(
    name for name, found in all_decompositions().items() if found.function.__module__.split(".")[-1] in FAMILIES
)
SIZED_BY_DATA = (
    "nonzero",
    "argwhere",
    "aten.where",
    "masked_select",
    "repeat_interleave",
    "one_hot",
    "index",
    "narrow.Tensor",
    "lstm",
    "gru",
    "rnn",
)
HALVES = (torch.float16, torch.bfloat16)
ROUNDED_OFTEN = ("grid_sampler", "addbmm", "addr")  # eager rounds halves at each step, and we round once
OTHER_DTYPES = (torch.int64, torch.uint8, torch.bool, torch.float16, torch.bfloat16, torch.float64, torch.complex64)


@pattern()
def decompose_everything(op, rewriter):
    found = find_decomposition(op.name)
    return rewriter.decompose(op, found) if found else Decline("")


def decomposed(name, *args, hide_sizes=False, **kwargs):
    """(module, inputs) for a function that is the op's decomposition, taken as far as it goes."""
    body, inputs, module = Block(), [], parse("")

    def argument(tensor):
        inputs.append(tensor)
        return body.add_argument(type_of_tensor(tensor, hide_sizes))

    operands = as_operands(name, args, kwargs, argument)
    builder = Builder(module._context, body, None)
    results = [unwrap(x) for x in tree_leaves(find_decomposition(name).build(builder, operands))]
    for result, inferred in zip(results, _inferred(name, operands)):
        if result is not None and isinstance(inferred, TensorType):
            assert meet(result.type, inferred), f"the op's rule gives {inferred}, not {result.type}"
    builder.create("func.return", [result for result in results if result is not None])
    module.root.regions[0].insert(Op("func.func", [], (), None, {"sym_name": "forward"}, [body]))
    apply_patterns(module, [decompose_everything])
    return module, inputs


def _inferred(name, operands):
    try:
        return infer_types(name, operands) or ()
    except Undecidable:
        return ()


def comparable(name, results):
    """The part of the results that PyTorch defines."""
    if "empty" in name:
        return [torch.zeros_like(x) for x in results]
    return results[:1] if any(word in name for word in ("topk", "kthvalue")) else results


def check(name, *args, hide_sizes=False, **kwargs):
    module, inputs = decomposed(name, *args, hide_sizes=hide_sizes, **kwargs)
    for op in module.walk():
        if op.name.startswith(("torch.aten.", "torch.prims.")):
            assert op.name.split(".")[2] in PRIMITIVES, f"{op.name} is left"
        if not hide_sizes and not any(word in name for word in SIZED_BY_DATA):
            assert all(x.type.is_static for x in op.results if x.type.kind == "tensor"), f"{op.name} is dynamic"
    got, expected = comparable(name, execute(module, inputs)), comparable(name, eager(name, *args, **kwargs))
    if expected and expected[0].dtype in HALVES and any(word in name for word in ROUNDED_OFTEN):
        args = tree_map_only(torch.Tensor, lambda x: x.float() if x.dtype in HALVES else x, args)
        expected = [x.to(own.dtype) for x, own in zip(eager(name, *args, **kwargs), expected)]
    if expected and expected[0].dtype in HALVES and expected[0].numel():  # errors grow with the largest term
        scale = expected[0].nan_to_num(0, 0, 0).abs().max().clamp(min=1)
        got[0], expected[0] = got[0] / scale, expected[0] / scale
    assert_same(got, expected)


def is_random(name, args, kwargs):
    operands = as_operands(name, args, kwargs, lambda tensor: tensor)
    if "dropout" in name and "backward" not in name:
        return operands[2] is not False and 0 < operands[1] < 1
    return "scaled_dot" in name and operands[3 if "flash" in name else 4] > 0


def calls(name, dtypes, limit):
    found = [call for dtype in dtypes for call in aten_samples.calls(name, dtype, limit)]
    found = [call for call in found if not any(isinstance(x, complex) for x in tree_leaves(call))]  # IR has none
    return [(args, {}) for args in SAMPLES.get(name, [])] + [call for call in found if not is_random(name, *call)]


def is_expected_refusal(error):
    reasons = ("is a primitive", "dynamic size is 1", "has size 1", "not supported", "summed", "of the storage")
    return any(reason in str(error) for reason in reasons)


@pytest.mark.parametrize("name", OPS)
def test_matches_eager(name, thorough):
    samples = calls(name, (torch.float32, *OTHER_DTYPES), None) if thorough else calls(name, [torch.float32], 3)
    if not (samples := samples or calls(name, [torch.int64], 3)):
        pytest.skip("no samples: it is checked under another of its names, or by a test below")
    for args, kwargs in samples:
        # Eager refuses the maximum of nothing, which only a static size lets a softmax avoid.
        for hide_sizes in (False,) if "softmax" in name and not args[0].numel() else (False, True):
            try:
                check(name, *args, hide_sizes=hide_sizes, **kwargs)
            except (Declined, Undecidable) as error:
                assert is_expected_refusal(error)
                break


def op_count(name, *args):
    return len(list(decomposed(name, *args)[0].walk()))


@pytest.mark.parametrize(
    ("name", "operands"),
    [
        ("aten.max_pool2d_with_indices", lambda n: (torch.ones(1, 4 * n, 4 * n), [n + 1], [2])),
        ("aten.adaptive_avg_pool2d", lambda n: (torch.ones(1, 4 * n + 1, 4 * n + 1), [n, n])),
        ("aten.upsample_bicubic2d", lambda n: (torch.ones(1, 1, n, n), [3 * n, 3 * n], False)),
        ("aten.im2col", lambda n: (torch.ones(1, 2, 4 * n, 4 * n), [n, n], [1, 1], [1, 1], [1, 1])),
        ("aten.repeat", lambda n: (torch.ones(n, n), [n, n])),
        ("aten.tril_indices", lambda n: (n, n)),
        (
            "aten.rnn_tanh.input",
            lambda n: (torch.ones(n, 1, 2), torch.ones(1, 1, 2), [torch.ones(2, 2)] * 2, False, 1, 0.0, *[False] * 3),
        ),
    ],
)
def test_size_does_not_grow_with_the_tensors(name, operands):
    assert op_count(name, *operands(3)) == op_count(name, *operands(30))


def test_writes_under_a_mask_keep_sizes_static():
    x, mask = torch.ones(2, 3), torch.tensor([[True, False, True], [False, False, True]])
    module, _ = decomposed("aten.index_put", x, [mask], torch.arange(3.0))
    assert all(result.type.is_static for op in module.walk() for result in op.results)


@pytest.mark.parametrize("name", ["aten.dropout", "aten.feature_dropout", "aten.alpha_dropout"])
def test_dropout_in_training_drops_at_its_rate_and_keeps_the_moments(name):
    x = torch.linspace(-1.7, 1.7, 20000).view(100, 100, 2)
    (result,) = execute(*decomposed(name, x, 0.25, True))
    dropped = result == result.flatten().mode().values
    assert dropped.float().mean().item() == pytest.approx(0.25, abs=0.02)
    assert result.std().item() == pytest.approx(eager(name, x, 0.25, True)[0].std().item(), abs=0.04)
    assert torch.equal(dropped[..., 0], dropped[..., 1]) == ("feature" in name)


@pytest.mark.parametrize("data", [[[1, 2], [3, 2**40]], [0.1, -1.5], [[True], [False]], [[], []]])
def test_tensor_from_nested_lists(data):
    assert_same(execute(*decomposed("aten.tensor", data)), [torch.tensor(data)])


def per_tensor(x):
    quantized = torch.quantize_per_tensor(x, 0.02, 100, torch.quint8)
    return (
        quantized.int_repr(),
        quantized.t().dequantize(),
        torch.quantize_per_tensor(x, 1e-3, 0, torch.qint32).int_repr(),
    )


def per_channel(x):
    scales, zeros = torch.tensor([0.01, 0.2, 0.05]), torch.tensor([0, -3, 7])
    quantized = torch.quantize_per_channel(x, scales, zeros, 0, torch.qint8)
    return quantized.int_repr(), quantized.dequantize()


@pytest.mark.parametrize("program", [per_tensor, per_channel])
def test_quantized_tensors_become_arithmetic(program):
    x = torch.randn(3, 8, generator=torch.Generator().manual_seed(0)) * 2
    module = check_program(program, x)
    apply_patterns(module, [decompose_everything])
    assert not any("quant" in op.name for op in module.walk())
    assert_same(execute(module, [x]), program(x))


@pytest.mark.parametrize("shapes", [((4,), (2, 4, 3)), ((2, 3, 4), (4,))])
def test_product_of_a_vector_and_a_batch_reaches_linalg(shapes):
    operands = [torch.arange(float(torch.Size(shape).numel())).view(shape) for shape in shapes]
    check_op("aten.matmul", *operands, passes="", target="linalg")
