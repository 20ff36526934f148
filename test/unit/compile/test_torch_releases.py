"""Where releases of torch differ, the installed one decides."""

import pytest
import torch

import torchopt
from torchopt._compat.releases import torch_is_before

RANGES = [(0.0, 6.0, 1.5), (0.0, 3.5, 1.0), (-2.5, 3.0, 1.0), (5.5, 0.0, -1.5), (0.2, 1.7, 1.0)]


def run(program, arguments, capture):
    module = torchopt.compile(program, arguments, "linalg-on-tensors", capture=capture)
    return torchopt.load(module, engine="reference")


def test_the_release_is_that_of_the_imported_torch():
    major, minor = map(int, torch.__version__.split(".")[:2])
    assert torch_is_before(major, minor + 1) and torch_is_before(major + 1, 0)
    assert not torch_is_before(major, minor) and not torch_is_before(major, 9)


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
def test_a_range_of_integers_with_constant_fractions(dtype):
    def program(x):
        return [torch.arange(*bounds, dtype=dtype) + x for bounds in RANGES]

    x = torch.tensor(1)
    torch.testing.assert_close(run(program, x, "export")(x), program(x))


def test_a_range_of_integers_with_fractions_from_the_run():
    def program(bounds):
        return torch.arange(float(bounds[0]), float(bounds[1]), float(bounds[2]), dtype=torch.int64)

    compiled = run(program, torch.ones(3), "script")
    for bounds in torch.tensor(RANGES):
        torch.testing.assert_close(compiled(bounds), program(bounds))


def test_the_angle_of_a_negative_zero():
    x = torch.tensor([-0.0, 0.0, -2.0, 3.0, -torch.nan])
    torch.testing.assert_close(run(lambda x: x.angle(), x, "export")(x), x.angle(), equal_nan=True)
