"""No REQUIRE and no limit of the level fails on the reference model, and what needs 64 bits is refused."""

import pytest
import torch
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves
from tosa_reference import run_flatbuffer

import torchopt

pytestmark = pytest.mark.filterwarnings("ignore")
STRICT = {"profiles": "pro_int,pro_fp", "extensions": "controlflow"}
WITH_INT64 = {"profiles": "pro_int,pro_fp", "version": "1.1", "extensions": "int64"}
IDS, FLOATS = torch.tensor([3, 0, 2, 1]), torch.tensor([0.5, -7.25, 3e12, 2.0])


def check(function, *inputs, options=STRICT, **settings):
    module = torchopt.compile(function, inputs, "tosa", backend_options=options, **settings)
    narrows = "int64" not in options.get("extensions", "")
    arrays = [(x.int() if x.dtype is torch.int64 and narrows else x).numpy() for x in inputs]
    expected = tree_leaves(function(*inputs))
    results = run_flatbuffer(module, arrays)
    torch.testing.assert_close([torch.tensor(x).to(y.dtype) for x, y in zip(results, expected)], expected)


def edges(dtype):
    info = torch.iinfo(dtype)
    return torch.tensor([info.max, info.min, info.max - 70, info.min + 1, -1, 1, 5, -7], dtype=dtype)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [(torch.int32, STRICT), (torch.int32, {"profiles": "pro_fp"}), (torch.int64, WITH_INT64)],
    ids=["int32", "pro_fp", "int64"],
)
def test_integers_wrap_around(dtype, options):
    def function(a, b):
        results = [a + b, a - b, a * b, -a, a.abs(), a < b, a.maximum(b), a % b, a.fmod(b), a // b]
        if "pro_int" in options["profiles"]:
            results += [a.sum(0, dtype=dtype), a.cumsum(0, dtype=dtype), a @ b]
        return results

    pairs = torch.meshgrid(edges(dtype), edges(dtype), indexing="ij")
    check(function, *(x.contiguous() for x in pairs), options=options)


@pytest.mark.thorough
def test_a_product_of_narrow_integers_wraps_around():
    check(lambda x: x @ x.T, torch.full((2, 9), -32768, dtype=torch.int16), options={"profiles": "pro_int"})
    check(lambda x: x @ x.T, torch.full((1, 2**17 + 1), -128, dtype=torch.int8))


def test_resizing_by_more_than_the_level_allows():
    def function(x):
        return F.interpolate(x, (2, 600), mode="bilinear", align_corners=True), F.interpolate(x, (600, 2))

    check(function, FLOATS.clamp(max=9).view(1, 1, 2, 2))


def test_long_lists_pass_through_branches_and_loops():
    def function(x):
        parts, flag = [x + step for step in range(70)], x > 0
        if bool(x.sum() > 0):
            parts, flag = [y * y for y in parts], ~flag
        while bool(parts[0].sum() < 99):
            parts, flag = [y + y for y in parts], ~flag
        return torch.stack(parts), flag

    check(function, torch.tensor([2.0, -1.0]), capture="script")


def test_a_quotient_that_is_rounded_later_is_exact():
    def function(x, y):
        return (x / 41).view(7, 7).t().floor(), ((x / y) * 2).int(), (x / 41 + 1).amax(0, keepdim=True) >= 50

    check(function, torch.arange(1.0, 50.0) * 41, torch.full([49], 41.0))


class Ladder(torch.nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.limit, self.rest = depth, Ladder(depth - 1) if depth else torch.nn.Identity()

    def forward(self, x):
        return x * self.limit if bool(x.sum() > self.limit) else self.rest(x) + 1


@pytest.mark.parametrize("depth", [4, 5, 8])
def test_branches_nest_to_any_depth(depth):
    check(Ladder(depth), torch.tensor([1.0, 0.5]), capture="script")


def test_an_empty_tensor_may_have_a_dynamic_size_without_profiles():
    module = torchopt.compile(F.softsign, torchopt.TensorPlaceholder([-1, 0], torch.float32), "tosa")
    assert torchopt.load(module, engine="reference")(torch.ones(3, 0)).shape == (3, 0)


def test_a_quotient_of_sizes_is_no_tensor_division():
    def function(x):
        return x * (1 / x.size(0))

    module = torchopt.compile(function, torchopt.TensorPlaceholder([-1], torch.float32), "tosa", capture="script")
    torch.testing.assert_close(torchopt.load(module, engine="reference")(FLOATS), function(FLOATS))


NEED_64_BITS = {
    "product": lambda ids, x: ids * ids.flip(0),
    "hash": lambda ids, x: x[ids * 1000003 % 4],
    "widened": lambda ids, x: (x.int().long() * 1000).float(),
    "widened sum": lambda ids, x: x.int().sum(),
    "shift": lambda ids, x: 1 << ids,
    "power": lambda ids, x: ids**ids,
    "running product": lambda ids, x: ids.prod(),
    "matrices": lambda ids, x: ids @ ids,
    "numbers": lambda ids, x: x + ids[0].item() * ids[1].item(),
    "cast": lambda ids, x: x.long().float(),
    "f64 product": lambda ids, x: (x.double() * x.double()).sqrt().float(),
    "f64 matrices": lambda ids, x: (x.double() @ x.double()).float(),
    "f64 offset": lambda ids, x: (x.double() + 1e9 - 1e9).float(),
    "f64 of int32": lambda ids, x: x.int().double().int(),
}


@pytest.mark.parametrize("name", NEED_64_BITS)
def test_what_may_need_64_bits_is_refused(name):
    with pytest.raises(torchopt.CompileError, match=r"(?s)may need 64 bits.*allow-narrowing"):
        torchopt.compile(NEED_64_BITS[name], (IDS, FLOATS), "tosa", backend_options=STRICT)


def test_the_option_allows_narrowing():
    check(lambda ids: (ids * ids, 1 << ids), IDS, options=STRICT | {"allow_narrowing": True})


def test_sizes_indices_and_masks_narrow():
    def function(ids, x):
        mask, steps, grid = (ids != 0).long(), torch.arange(4), x.clamp(max=9)[:, None] + x
        return (
            (ids * 64 + 1, mask.cumsum(0) * mask + ids, ids * mask, ids.sum(), ids // 3 * 3, ids % (ids + 1)),
            (steps * steps, mask * 2**steps, mask << steps, x.argmax() * x.argmin(), grid[ids, ids.int()]),
            (x.long().clamp(0, 9), (x.sigmoid() * 9).long(), x.clamp(-9, 9).long(), x.to(torch.int8).long() ** 2),
            (x[x.abs().fmod(4).long()], x.argsort() * ids, x.cummax(0)[1], x.mode()[1]),
            ((ids + 1).float().log() / torch.tensor(1.1).log()).long(),
            ((x.double() * 2 + 1).float(), (steps.double() * steps.double()).float()),
        )

    check(function, IDS, FLOATS.clamp(max=99))
    check(lambda x: x.long().clamp(-5, 9), FLOATS)
