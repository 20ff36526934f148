"""Each op that we convert gives what onnxruntime gives, over drawn attributes, dtypes, opsets and shapes."""

import importlib
import itertools
import pkgutil

import onnx
import onnx_image_draws  # noqa: F401
import onnx_layer_draws  # noqa: F401
import onnx_quantized_draws  # noqa: F401
import onnx_sequence_draws  # noqa: F401
import onnx_tensor_draws  # noqa: F401
import pytest
from onnx_checking import check
from onnx_draws import GENERATORS, REJECTIONS, Draw

from torchopt._core.rewrite.onnx_table import OURS
from torchopt._importers.onnx import control_flow, ops

QUICK, THOROUGH = 2, 60  # cases for each op


def answered_cases(domain, op_type, seeds):
    for seed in seeds:
        try:
            if case := GENERATORS[domain, op_type](Draw(domain, op_type, seed)):
                yield seed, case, case.answer()
        except REJECTIONS:
            continue


@pytest.mark.parametrize(("domain", "op_type"), sorted(GENERATORS))
def test_an_op_agrees_with_onnxruntime(domain, op_type, thorough):
    wanted, count = THOROUGH if thorough else QUICK, 0
    for count, (seed, case, expected) in enumerate(
        itertools.islice(answered_cases(domain, op_type, range(30 * wanted)), wanted), 1
    ):
        # Eager PyTorch has no maximum of nothing, which a dynamic size may turn out to ask for.
        is_empty = case.hidden and not all(x.size for x in case.inputs.values())
        lowers = (is_empty or (thorough and count % 2 == 0)) and case.runs_on_linalg
        try:
            check(
                case.model(),
                case.arguments().values(),
                expected,
                "linalg" if lowers else None,
                case.steps,
                case.is_random,
            )
        except Exception as error:
            error.add_note(f"seed {seed}: {onnx.printer.to_text(case.model())[:3000]}")
            raise
    assert count == wanted


def test_every_op_that_we_convert_is_drawn():
    for family in pkgutil.walk_packages(ops.__path__, ops.__name__ + "."):
        importlib.import_module(family.name)
    converted = {(domain, name) for name in OURS for domain in OURS[name]} | {("", x) for x in control_flow.HANDLERS}
    assert converted == GENERATORS.keys()
