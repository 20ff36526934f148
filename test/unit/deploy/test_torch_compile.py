"""`torch.compile(backend="torchopt")` keeps PyTorch's contract."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint


def compiled(function, **options):
    return torch.compile(function, backend="torchopt", options={"engine": "reference"} | options)


def test_it_gives_results_and_gradients_at_any_length(thorough):
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True) if thorough else nn.Linear(8, 8)
    fast = torch.compile(layer, backend="torchopt", dynamic=True)
    for length in (5, 7):
        x, seed = torch.randn(2, length, 8, requires_grad=True), torch.randn(2, length, 8)
        results = [(y := run(x), torch.autograd.grad(y, [x, *layer.parameters()], seed)) for run in (fast, layer)]
        torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_a_view_shares_memory_and_strides_are_read_as_they_lie():
    def model(x):
        return x[2:], x.as_strided((2, 2), (1, 3)) * 2, (x + 1).as_strided((2,), (2,), 1)

    x = torch.arange(12.0).view(3, 4).t()
    got = compiled(model)(x)
    assert got[0].data_ptr() == x[2:].data_ptr()
    torch.testing.assert_close(got, model(x))


def test_a_write_reaches_an_overlapping_input():
    def model(a, b):
        return a.mul_(2) + b

    x, y = torch.arange(6.0), torch.arange(6.0)
    torch.testing.assert_close((compiled(model)(x[:4], x[2:]), x), (model(y[:4], y[2:]), y))


def test_an_assertion_fails_though_no_result_needs_it():
    def model(x):
        torch._assert_async(x.sum() > 0, "too small")
        return x.t()

    compiled(model)(torch.ones(2, 2))
    with pytest.raises(RuntimeError, match="too small"):
        compiled(model)(-torch.ones(2, 2))


def test_what_we_cannot_compile_runs_eagerly_with_one_warning():
    def model(x):
        return torch.linalg.eigh(x @ x.T)[1].abs() + 1, (x * 2).to("meta")

    with pytest.warns(UserWarning, match="(?s)leaves these ops.*CPU.*eigenvectors") as caught:
        vectors, elsewhere = compiled(model)(x := torch.tensor([[2.0, 0], [1, 3]]))
    assert sum("torchopt" in str(each.message) for each in caught) == 1 and elsewhere.is_meta
    torch.testing.assert_close(vectors, model(x)[0])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_results_have_the_traced_dtypes_where_the_target_narrows():
    options = {"output_type": "tosa", "backend_options": {"profiles": "pro_int,pro_fp"}}
    x, y = torch.randn(3, 2), torch.tensor([5, 6])
    torch.testing.assert_close(compiled(lambda x, y: x.argmax(0) + y, **options)(x, y), x.argmax(0) + y)


@pytest.mark.parametrize("inside", [False, True])
def test_a_checkpoint_replays_its_mask(inside):
    def block(x):
        return F.dropout(x, 0.5) * x

    def checkpointed(x, function=block):
        return checkpoint(function, x, use_reentrant=False)

    x = torch.ones(200, requires_grad=True)
    y = compiled(checkpointed, engine="iree")(x) if inside else checkpointed(x, compiled(block, engine="iree"))
    y.sum().backward()
    assert torch.equal(x.grad, 2 * y) and 0 < y.count_nonzero() < 200
