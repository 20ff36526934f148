"""What the decompositions of tensor and layer ops promise beyond their values."""

import pytest
import torch
from decomposing import decomposed
from harness import check_op, eager, execute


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


@pytest.mark.parametrize("shapes", [((4,), (2, 4, 3)), ((2, 3, 4), (4,))])
def test_product_of_a_vector_and_a_batch_reaches_linalg(shapes):
    operands = [torch.arange(float(torch.Size(shape).numel())).view(shape) for shape in shapes]
    check_op("aten.matmul", *operands, passes="", target="linalg")
