"""Values that are None on only some paths, where the path depends on data."""

import pytest
import torch
from harness import Refused, assert_same, backend, check_program, execute, run_passes, script_module
from torch import Tensor, nn
from torch.nn import functional as F

pytestmark = pytest.mark.filterwarnings("ignore")
FRONTEND = "torchscript-module-to-torch-backend-pipeline"
INPUTS = [torch.tensor([[1.0, -2.0, 3.0], [0.5, 4.0, -1.0]]) * sign for sign in (1, -1)]


def checked_later(x: Tensor):
    extra: Tensor | None = None
    if x.sum() > 0:
        extra = x.sin()
    y = x * 2
    if extra is not None:
        y = y + extra
    return y, extra is None


def passed_to_an_op(x: Tensor):
    bias = x[0, :2] if bool(x.sum() > 0) else None
    low = 0.5 if bool(x[0, 0] < 0) else None
    return F.linear(x, x, bias).clamp(low, 7.0)


def first_trip(x: Tensor):
    previous: Tensor | None = None
    for row in range(int(x[0, 0]) * 2):
        previous = x * row if previous is None else previous.tanh() + x
    return x if previous is None else previous


def best_so_far(x: Tensor):
    best: tuple[int, Tensor] | None = None
    for row in range(x.size(0)):
        if bool(x[row, 1] > 3) and (best is None or bool(x[row, 0] > best[1][0])):
            best = (row, x[row])
    return x[0] if best is None else best[1] * best[0]


def written_through(x: Tensor):
    y = x.clone()
    part = y * 2 if bool(x.sum() > 0) else None
    if part is not None:
        part[0] += 1
        y += part
    return y


@pytest.mark.parametrize("hide_sizes", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("program", [checked_later, passed_to_an_op, first_trip, best_so_far, written_through])
def test_both_paths_match_eager(program, hide_sizes):
    module = script_module(program, INPUTS[:1], hide_sizes)
    for step in (FRONTEND, backend("linalg")):
        run_passes(module, step)
        for x in INPUTS:
            expected = program(x)
            assert_same(execute(module, [x]), list(expected) if isinstance(expected, tuple) else [expected])


def test_it_cannot_be_a_result():
    def program(x: Tensor):
        return x if bool(x.sum() > 0) else None

    with pytest.raises(Refused, match=r"gives f32\[2, 3\] on one side and None on the other"):
        check_program(program, INPUTS[0])


def test_a_write_through_a_possible_alias_is_refused():
    def program(x: Tensor):
        y = x.clone()
        part = y[0] if bool(x.sum() > 0) else None
        if part is not None:
            part.zero_()
        return y

    with pytest.raises(Refused, match="may or may not be an alias"):
        check_program(program, INPUTS[0])


@pytest.mark.parametrize("causal", [False, True])
def test_a_scripted_encoder_finds_out_whether_its_mask_is_causal(causal):
    torch.manual_seed(0)
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8), 2).eval()
    mask = nn.Transformer.generate_square_subsequent_mask(3) if causal else torch.randn(3, 3)
    check_program(encoder, torch.randn(3, 2, 4), mask, target="linalg")


@pytest.mark.parametrize("hide_sizes", [False, True], ids=["static", "dynamic"])
def test_a_weight_is_broadcast_by_inferred_sizes(hide_sizes):
    loss = nn.BCELoss(weight=torch.tensor([1.0, 2.0, 3.0]))
    check_program(loss, INPUTS[0].sigmoid(), INPUTS[1].sigmoid(), hide_sizes=hide_sizes)


def test_an_overloaded_forward_is_the_entry():
    check_program(nn.LSTM(3, 2), INPUTS[0])
