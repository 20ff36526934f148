"""Each decomposition gives eager PyTorch's results from primitives alone, or its refusal is in the list."""

import aten_samples
import layer_samples
import math_samples
import own_samples
import pytest
import random_samples
import refusals
import torch
from decomposing import partly_decomposed, to_primitives
from harness import as_operands, assert_same, check_program, eager, execute, op_module
from torch.utils._pytree import tree_leaves, tree_map_only

import torchopt
from torchopt._core.facts.errors import Undecidable
from torchopt._core.facts.records import INDEX_PATH, index
from torchopt._core.facts.tables import rows_starting
from torchopt._core.rewrite.decompositions import Declined, find_decomposition

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
HALVES = (torch.float16, torch.bfloat16)
DTYPES = (torch.float32, torch.int64, torch.uint8, torch.bool, *HALVES, torch.float64, torch.complex64)
SIZED_BY_DATA = """
    nonzero argwhere aten.where masked_select repeat_interleave one_hot index narrow.Tensor lstm gru rnn unique bincount
    _sequence
""".split()
ROUNDED_OFTEN = ("grid_sampler", "addbmm", "addr")  # eager rounds halves at each step, and we round once
OVERFLOW_IN_HALVES = ("matrix_exp", "soft_margin", "with_logits")  # eager computes these in 16 bits
INEXACT = ("matrix_exp", "special_bessel", "airy")  # ill-conditioned, or inexact in PyTorch itself
ANY_INDEX_WILL_DO = ("topk", "kthvalue", "aten.mode", "nanmedian")
DROPPED = ("aten.cholesky", "aten.qr")  # by later releases of torch


def quantized_per_tensor(x):
    quantized = torch.quantize_per_tensor(x, 0.02, 100, torch.quint8)
    wide = torch.quantize_per_tensor(x, 1e-3, 0, torch.qint32)
    return quantized.int_repr(), quantized.t().dequantize(), wide.int_repr()


def quantized_per_channel(x):
    scales, zeros = torch.tensor([0.01, 0.2, 0.05]), torch.tensor([0, -3, 7])
    quantized = torch.quantize_per_channel(x, scales, zeros, 0, torch.qint8)
    return quantized.int_repr(), quantized.dequantize()


def quantized_by_tensors(x):
    return (torch.quantize_per_tensor(x, x.max() / 100, torch.tensor(3), torch.qint8).int_repr(),)


# These read or make a quantized tensor, which cannot be an argument or a result, so their sample is a program.
PROGRAMS = {
    "aten.dequantize.self": quantized_per_tensor,
    "aten.dequantize.tensor": quantized_per_channel,
    "aten.int_repr": quantized_per_channel,
    "aten.quantize_per_tensor.tensor_qparams": quantized_by_tensors,
}
# PyTorch cannot call or script these, so the op with the same signature and meaning is renamed to them.
TWINS = {"aten.dequantize.tensor": "aten.dequantize.self", "valsem.aten.bernoulli.float": "aten.bernoulli.p"}
EXPERTS = "transformers.grouped_mm_fallback"
# Their operands are no dense tensors, or PyTorch lacks them. `test_sparse.py` and `test_detection.py` have them.
ELSEWHERE = {name for name, home in rows_starting(INDEX_PATH) if home in ("linear_algebra.sparse", "layers.detection")}
ELSEWHERE |= own_samples.INTEGER_OPS
OPS = sorted(set(filter(find_decomposition, index())) - {*random_samples.SAMPLES, *PROGRAMS, *ELSEWHERE, EXPERTS})


def has(name, words):
    return any(word in name for word in words)


def with_twin_renamed(module, name):
    for op in module.walk():
        if op.name == f"torch.{TWINS.get(name)}":
            op.name = f"torch.{name}"
    return module


def is_random(name, args, kwargs):
    operands = as_operands(name, args, kwargs, lambda tensor: tensor)
    if "dropout" in name and "backward" not in name:
        return operands[2] is not False and 0 < operands[1] < 1
    return "scaled_dot" in name and "backward" not in name and operands[3 if "flash" in name else 4] > 0


def samples(name, thorough):
    """Calls by (dtype, label). A call has the same label with and without `thorough`."""
    own = [
        *math_samples.SAMPLES.get(name, []),
        *layer_samples.SAMPLES.get(name, []),
        *own_samples.SAMPLES.get(name, []),
    ]
    found = {}
    for number, call in enumerate(own):
        dtype = next((x.dtype for x in tree_leaves(call) if isinstance(x, torch.Tensor)), torch.float32)
        found[dtype, f"own-{number}"] = call
    for dtype in DTYPES:
        if (found and dtype != torch.float32 and not thorough) or (dtype in HALVES and has(name, OVERFLOW_IN_HALVES)):
            continue
        usable = [
            (number, call)
            for number, call in enumerate(aten_samples.calls(name, dtype))
            if not any(isinstance(x, complex) for x in tree_leaves(call)) and not is_random(name, *call)
        ]  # the IR has no complex scalars
        found |= {(dtype, f"opinfo-{n}"): call for n, call in aten_samples.spread(usable, None if thorough else 3)}
    return found


def comparable(name, results):
    """The part of the results that PyTorch defines."""
    if "empty" in name:
        return [torch.zeros_like(x) for x in results]
    return results[:1] if has(name, (*ANY_INDEX_WILL_DO, "log_sigmoid_forward")) else results


def check(name, args, kwargs, hide_sizes):
    """Returns why some of the results are refused, if any are."""
    module, inputs, withheld = partly_decomposed(name, args, kwargs, hide_sizes)
    made = [(op.name, x.type) for op in module.walk() for x in op.results if x.type.kind == "tensor"]
    if not hide_sizes and not has(name, SIZED_BY_DATA):
        assert not [maker for maker, type_ in made if not type_.is_static]
    expected = [x for at, x in enumerate(eager(name, *args, **kwargs)) if at not in withheld]
    got, expected = comparable(name, execute(module, inputs)), comparable(name, expected)
    given = {getattr(x, "dtype", None) for x in [*inputs, *expected]}
    resizes_bytes = "upsample" in name and torch.uint8 in given  # eager's weights for that come from doubles
    if not given & {torch.float64, torch.complex128} and not resizes_bytes:
        assert not [maker for maker, type_ in made if type_.dtype.name == "f64"]
    in_halves = expected and getattr(expected[0], "dtype", None) in HALVES
    if in_halves and has(name, ROUNDED_OFTEN):
        args = tree_map_only(torch.Tensor, lambda x: x.float() if x.dtype in HALVES else x, args)
        expected = [x.to(own.dtype) for x, own in zip(eager(name, *args, **kwargs), expected)]
    if in_halves and expected[0].numel():  # errors grow with the largest term
        scale = expected[0].nan_to_num(0, 0, 0).abs().max().clamp(min=1)
        got[0], expected[0] = got[0] / scale, expected[0] / scale
    assert_same(got, expected, 2e-3 if has(name, INEXACT) else None)
    return "; ".join(withheld.values())


@pytest.mark.parametrize("name", OPS)
def test_has_a_sample_and_matches_eager(name, thorough, expect_refusals):
    if name in DROPPED and not hasattr(torch.ops.aten, name.removeprefix("aten.")):
        pytest.skip("this torch no longer has the op")
    outcomes, found = {}, samples(name, thorough)
    assert found, "OpInfo does not call this op: give it a sample in support/samples/"
    for number, ((dtype, label), (args, kwargs)) in enumerate(found.items()):
        # Eager refuses to reduce nothing, which only a static size lets a decomposition avoid.
        is_empty = any(isinstance(x, torch.Tensor) and not x.numel() for x in args)
        hides = (thorough or not number or name not in math_samples.SAMPLES) and not is_empty
        for sizes in ("static", "dynamic")[: 1 + hides]:
            case = (name, str(dtype).removeprefix("torch."), label, sizes)
            try:
                outcomes[case] = check(name, args, kwargs, sizes == "dynamic")
            except (Declined, Undecidable) as refusal:
                outcomes[case] = repr(refusal)
                break
            except Exception as error:
                error.add_note(" ".join(case))
                raise
    expect_refusals("decompositions", outcomes)


def test_the_list_of_refusals_names_only_decompositions():
    assert {case[0] for case in refusals.listed("decompositions")} <= set(OPS)
    assert len(OPS) >= 1000


@pytest.mark.parametrize("name", random_samples.SAMPLES)
def test_a_random_op_has_the_right_distribution(name):
    for args, kwargs in random_samples.SAMPLES[name]:
        torch.manual_seed(0)
        module, inputs, results = op_module(TWINS.get(name, name), *args, **kwargs)
        to_primitives(with_twin_renamed(module, name))
        for got, expected in zip(execute(module, inputs), results, strict=True):
            assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
            ours, theirs = ((x.real if x.is_complex() else x).double().flatten().sort()[0] for x in (got, expected))
            below = [torch.searchsorted(x, torch.cat([ours, theirs])) / len(x) for x in (ours, theirs)]
            assert (below[0] - below[1]).abs().max() < 0.05  # the Kolmogorov-Smirnov distance


@pytest.mark.parametrize("name", PROGRAMS)
def test_quantized_tensors_become_arithmetic(name):
    x = torch.randn(3, 8, generator=torch.Generator().manual_seed(0)) * 2
    module = to_primitives(with_twin_renamed(check_program(PROGRAMS[name], x), name))
    assert_same(execute(module, [x]), PROGRAMS[name](x))


def test_the_experts_op_of_transformers():
    @torch.library.custom_op(EXPERTS.replace(".", "::"), mutates_args=())
    def stand_in(rows: torch.Tensor, experts: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        raise AssertionError("its body is not traced")

    stand_in.register_fake(lambda rows, experts, ends: rows.new_empty(len(rows), experts.size(2)))
    rows, experts, ends = torch.randn(5, 3), torch.randn(3, 3, 2), torch.tensor([1, 1, 4], dtype=torch.int32)
    program = torchopt.load(torchopt.compile(lambda *x: stand_in(*x), (rows, experts, ends)), engine="reference")
    expected = torch.cat([rows[:1] @ experts[0], rows[1:4] @ experts[2], torch.zeros(1, 2)])
    torch.testing.assert_close(program(rows, experts, ends), expected)
