"""Forms that PyTorch would reject or cannot write: those of the library's ONNX frontend, and run-time dimensions."""

import pytest
import torch
import torch.nn.functional as F
from harness import Refused, assert_same, backend, execute, parse, run_passes, type_of_tensor

from torchopt._core.facts import types
from torchopt._core.ir.graph import Block, Op

IMAGE = torch.randn(1, 2, 6, 7, generator=torch.Generator().manual_seed(0))
BYTES = torch.tensor([[127, -128, 100], [-7, 90, 120]], dtype=torch.int8)
FRONTEND = "torchdynamo-export-to-torch-backend-pipeline"


class RunTime(int):
    """An int that is an argument."""


def check(name, operands, *expected, frontend=False):
    body, inputs = Block(), []

    def operand(value):
        if not isinstance(value, torch.Tensor | RunTime):
            return value
        inputs.append(torch.as_tensor(value))
        return body.add_argument(types.INT if isinstance(value, RunTime) else type_of_tensor(value))

    op = body.insert(Op(f"torch.aten.{name}", list(map(operand, operands)), list(map(type_of_tensor, expected)), None))
    body.insert(Op("func.return", list(op.results), (), None))
    module = parse("")
    module.root.regions[0].insert(Op("func.func", [], (), None, {"sym_name": "forward"}, [body]))
    run_passes(module, *([FRONTEND] if frontend else []), backend("linalg"))
    assert_same(execute(module, inputs), expected)


def dilated_mean(x):
    return F.unfold(x, 2, dilation=(2, 3), stride=(1, 2)).view(1, 2, 4, 4, 2).mean(2)


PADDED = F.avg_pool2d(F.pad(IMAGE, [0, 1, 1, 0]), 2, 1)
CASES = {
    "dilation 1": ("avg_pool2d", [IMAGE, [2, 2], [2, 2, 1, 1], [0, 0], False, False, None], F.avg_pool2d(IMAGE, 2)),
    "dilated": ("avg_pool2d", [IMAGE, [2, 2], [1, 2, 2, 3], [0, 0], False, False, None], dilated_mean(IMAGE)),
    "uneven padding": ("avg_pool2d", [IMAGE, [2, 2], [1, 1], [1, 0, 0, 1], False, True, None], PADDED),
    "uneven, not counted": (
        "avg_pool2d",
        [torch.ones(1, 1, 3, 3), [2, 2], [1, 1], [1, 0, 0, 1], False, False, None],
        torch.ones(1, 1, 3, 3),
    ),
    "bytes": ("mm", [BYTES, BYTES.t().view(torch.uint8)], BYTES.int() @ BYTES.t().view(torch.uint8).int()),
    "quotient": ("div.Tensor", [BYTES, BYTES.flip(0)], BYTES.div(BYTES.flip(0), rounding_mode="trunc")),
    "positions": ("max.dim", [IMAGE, 2, False], IMAGE.amax(2), IMAGE.argmax(2).int()),
    "nearest": (
        "__interpolate.size_list_scale_list",
        [IMAGE[..., :4], [6, 2], None, "nearest_half_pixel,round_prefer_floor", False, None, False],
        IMAGE[..., [0, 2]],
    ),
    "bilinear": (
        "__interpolate.size_list_scale_list",
        [IMAGE, [9, 4], None, "bilinear_pytorch_half_pixel", False, None, False],
        F.interpolate(IMAGE, (9, 4), mode="bilinear"),
    ),
}


@pytest.mark.parametrize("frontend", [False, pytest.param(True, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("case", CASES)
def test_a_form_of_the_librarys_onnx_frontend(case, frontend):
    check(*CASES[case], frontend=frontend)


def test_any_other_annotation_is_still_stale():
    with pytest.raises(Refused, match="annotated si64"):
        check("mm", [BYTES, BYTES.t()], torch.zeros(2, 2, dtype=torch.int64))


@pytest.mark.parametrize("dim", [1, -2, 2])
def test_a_run_time_dimension_has_only_the_cases_that_fit_the_result(dim):
    x, index = IMAGE[0, :, :3, :3], torch.tensor([2, 0, 1])
    check("index_select", [x, RunTime(dim), index], x.index_select(dim, index))
