"""Random view-and-write programs: the compiled result equals eager's, or the aliasing is refused as undecidable."""

import harness
import pytest
import torch
from random_programs import Generator

from torchopt import TensorPlaceholder
from torchopt._core.diagnostics import codes
from torchopt._core.ir.module import Module
from torchopt._importers.script.torchscript import import_script_module

FLAGS = [torch.tensor(bits) for bits in ([0, 0, 0], [1, 1, 1], [1, 0, 1])]


def compiles_and_matches(seed, control_flow, hide_sizes, target=None):
    generator = Generator(seed, control_flow)
    source, scope = generator.source(), {"torch": torch}
    exec(source, scope)
    try:
        runs = [[*generator.inputs, flags] for flags in (FLAGS if control_flow else FLAGS[:1])]
        expected = [scope["program"](*(x.clone() for x in inputs)) for inputs in runs]
    except RuntimeError:
        return None  # valid only on the path that the generator tried
    placeholders = [TensorPlaceholder([-1] * x.dim() if hide_sizes else list(x.shape), x.dtype) for x in runs[0]]
    module = Module(import_script_module(torch.jit.CompilationUnit(source).program, placeholders))
    try:
        harness.run_passes(
            module, "torch-function-to-torch-backend-pipeline", *([harness.backend(target)] if target else [])
        )
    except harness.Refused as refused:
        assert {d.code for d in refused.diagnostics} == {codes.UNDECIDED_ALIAS}, f"{refused}\n{source}"
        return False
    for inputs, results in zip(runs, expected):
        try:
            own = harness.execute(module, inputs)[: len(results)]  # written arguments follow
            harness.assert_same(own, [x.contiguous() for x in results])
        except Exception as error:
            raise AssertionError(f"seed {seed}, flags {inputs[-1]}:\n{source}") from error
    return True


@pytest.mark.parametrize(
    "control_flow, hide_sizes, least_share",
    [(False, False, 0.97), (True, False, 0.8), (False, True, 0.6), (True, True, 0.5)],
)
def test_random_programs_match_eager(control_flow, hide_sizes, least_share, thorough):
    outcomes = [compiles_and_matches(seed, control_flow, hide_sizes) for seed in range(1500 if thorough else 60)]
    assert outcomes.count(None) <= len(outcomes) // 4
    assert outcomes.count(True) >= least_share * (len(outcomes) - outcomes.count(None))


def test_random_programs_match_eager_on_linalg(thorough):
    outcomes = [compiles_and_matches(seed, True, False, "linalg") for seed in range(100, 300 if thorough else 108)]
    assert outcomes.count(True) > len(outcomes) // 2
