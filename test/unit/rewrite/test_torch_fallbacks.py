"""The two tiers that ask PyTorch: result types from fake tensors, and traced decompositions."""

import subprocess
import sys

import aten_samples
import pytest
import torch
from harness import assert_same, execute, op_module

from torchopt._core.facts import dtypes
from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.schemas import find_schema
from torchopt._core.facts.types import BOOL, INT, tensor_type
from torchopt._core.rewrite.decompositions import find_decomposition
from torchopt._core.rewrite.pytorch.decompositions import traced_decomposition
from torchopt._core.rewrite.pytorch.meta import infer_with_torch
from torchopt._core.rewrite.rewriter import Rewriter


def f32(*shape):
    return tensor_type(shape, dtypes.FLOAT32)


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("aten.kron", [f32(2, 3), f32(4, 5)], [f32(8, 15)]),
        ("aten.kron", [f32(None, 3), f32(4, 5)], [f32(None, None)]),  # its kernel takes no symbols
        ("aten.addr", [f32(1), f32(None), f32(5), 1, 1], [f32(None, 5)]),
        ("aten.linalg_eigvals", [f32(3, 3)], [tensor_type([3], dtypes.COMPLEX64)]),
        ("aten.linalg_vander", [f32(4), 3], [f32(4, 3)]),
        ("aten.isin.Tensor_Tensor", [f32(None, 2), f32(5), False, False], [tensor_type([None, 2], dtypes.BOOL)]),
        ("aten._unique", [f32(6), True, True], [f32(None), tensor_type([6], dtypes.INT64)]),
    ],
)
def test_types_from_meta_kernels(name, arguments, expected):
    assert list(infer_with_torch(name, arguments)) == expected


def test_a_size_that_depends_on_a_dynamic_one_stays_dynamic():
    _u, values, _vh = infer_with_torch("aten.linalg_svd", [f32(None, 3), False, None])
    assert values is f32(None)
    assert infer_with_torch("aten.linalg_vander", [f32(4), INT])[0].shape[1] is None


def test_meta_kernels_report_conflicts_and_unknowns(capfd):
    with pytest.raises(TypeConflict, match="square"):
        infer_with_torch("aten.linalg_inv", [f32(2, 3)])
    with pytest.raises(Undecidable, match="`full_matrices` is known only at run time"):
        infer_with_torch("aten.linalg_svd", [f32(2, 3), BOOL, None])
    with pytest.raises(Undecidable, match="rank"):
        infer_with_torch("aten.squeeze", [f32(None, 3)])
    assert capfd.readouterr() == ("", "")


def test_an_unknown_op_does_not_import_torch():
    program = """
import sys
from torchopt._core.ir.graph import Op
from torchopt._core.rewrite.pytorch.decompositions import traced_decomposition
from torchopt._core.rewrite.pytorch.meta import infer_with_torch
assert infer_with_torch("custom.op", []) is None and traced_decomposition(Op("torch.custom.op", [], [], None)) is None
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def expand(name, *args, hide_sizes=False, **kwargs):
    """Replaces the op by its trace and compares with eager. Returns None, or why there is no replacement."""
    module, inputs, expected = op_module(name, *args, hide_sizes=hide_sizes, **kwargs)
    op = next(op for op in module.walk() if op.name == "torch." + name)
    traced = traced_decomposition(op)
    if traced is None:
        return "none"
    replaced = op.next if op.next.name == "torch.prim.ListUnpack" else op
    stand_in = traced._replace(function=lambda builder, *_: traced.build(builder, op.operands))
    rewriter = Rewriter(module, replaced)
    if len(expected) == 1 and replaced is not op:
        return "a list of one"
    if declined := rewriter.decompose(replaced, stand_in):
        return declined.reason
    if replaced is not op:
        op.erase()
    for built in module.walk():
        schema = find_schema(built.name)
        assert built.name != op.name
        assert schema is None or "registered" in schema.tags or find_decomposition(built.name), built.name
    assert module._snapshot().operation.verify()
    assert_same(execute(module, inputs), expected)
    return None


def numbers(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize("hide_sizes", [False, True])
@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("aten.linalg_vecdot", (numbers(2, 3), numbers(2, 3))),  # a composite kernel
        ("aten.addr", (numbers(2, 3), numbers(2), numbers(3))),  # a reference, which ends in primitives
        ("aten.soft_margin_loss", (numbers(4, 3), numbers(4, 3))),
        ("aten.hinge_embedding_loss", (numbers(4, 3), numbers(4, 3).sign())),  # writes in place
        ("aten.std_mean.correction", (numbers(4, 3), [1])),  # two results
        ("aten.mse_loss_backward", (numbers(), numbers(4, 2), numbers(4, 2), 1)),  # computes with sizes
    ],
)
def test_traces_equal_eager(name, args, hide_sizes):
    assert expand(name, *args, hide_sizes=hide_sizes) is None


def test_an_op_that_returns_a_list():
    assert expand("aten.tensor_split.sections", numbers(7, 2), 3) is None
    assert expand("aten.meshgrid", [numbers(2), numbers(3)]) is None


def test_a_list_whose_length_is_dynamic_is_declined():
    assert "run time" in expand("aten.unbind.int", numbers(7, 2), hide_sizes=True)


def test_an_op_never_decomposes_into_itself():
    assert expand("aten.sin", numbers(3)) == "none"


def test_every_sampled_op_is_right_or_declined(thorough, capfd):
    if not thorough:
        pytest.skip("needs --thorough")
    failures, expanded = [], 0
    for name in aten_samples.sampled_ops():
        schema = find_schema(name)
        if schema is None or "random" in schema.tags or "empty" in name:
            continue
        for args, kwargs in aten_samples.calls(name, limit=2):
            for hide_sizes in (False, True):
                try:
                    op_module(name, *args, **kwargs)
                except Exception:
                    continue  # the dialect cannot express this call
                try:
                    expanded += expand(name, *args, hide_sizes=hide_sizes, **kwargs) is None
                except Exception as error:
                    failures.append(f"{name}, hide_sizes={hide_sizes}: {error!r:.200}")
    assert not failures, "\n".join(failures)
    assert expanded > 1000
    assert capfd.readouterr() == ("", "")
