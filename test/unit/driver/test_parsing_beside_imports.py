"""A longer file is parsed through the library's C interface, and must give what a short one does."""

import pytest
from command import FRONTEND, GOOD, REFUSED, torchopt, write

from torchopt._compat.parser import parse_file_silently
from torchopt._ir.bindings import new_context
from torchopt._startup.threads import call_beside, is_worth_a_thread

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
WEIGHT = """func.func @f() -> !torch.vtensor<[1],f32> {
  %w = torch.vtensor.literal(dense_resource<w> : tensor<1xf32>) : !torch.vtensor<[1],f32>
  return %w : !torch.vtensor<[1],f32>
}
{-# dialect_resources: { builtin: { w: "0x040000000000803F" } } #-}
"""
TEXTS = {
    "good": GOOD,
    "refused": REFUSED,
    "syntax error": GOOD.replace("relu", "relu ("),
    "invalid": GOOD.replace("return %v2 :", "return //"),
    "repaired": "\ufeff" + GOOD,
    "nested to the limit": "module {" * 990 + "}" * 990 + "\n" + GOOD,
    "weight": WEIGHT,
    "weight and a warning": WEIGHT.replace("} } #-}", "} }, external_resources: { vendor: { on: true } } #-}"),
}


@pytest.mark.parametrize("name", TEXTS)
def test_padding_changes_nothing(name):
    def run(padding):
        write("modèle.mlir", TEXTS[name].replace("\n}\n", f"\n//{padding}\n}}\n"))
        return torchopt("modèle.mlir", FRONTEND, "--no-repro", "--mlir-print-debuginfo")

    short, long = run(""), run(" " * 200_000)
    assert is_worth_a_thread("modèle.mlir")
    assert long == short
    assert short.status == (name in ("refused", "syntax error", "invalid"))


def test_a_clean_file_needs_no_second_parse():
    done = []
    module = call_beside(lambda: parse_file_silently(write("good.mlir", GOOD), new_context()), lambda: done.append(1))
    assert done and "torch.aten.neg" in str(module)
