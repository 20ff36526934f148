"""Each trait holds in eager PyTorch on OpInfo's samples, and no op aliases its input without one."""

import contextlib
import operator

import aten_samples
import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from torchopt._core.facts import records
from torchopt._core.facts.records import Trait, has_trait
from torchopt._core.facts.schemas import find_schema
from torchopt.api import dtypes, parse_type

pytestmark = pytest.mark.filterwarnings("ignore")


def tensors(values):
    return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor) and x.layout is torch.strided]


def overload_named(name):
    return operator.attrgetter(name if name.count(".") > 1 else name + ".default")(torch.ops)


def runs(names, arrange=lambda x: x):
    """(name, inputs, results) for each sample that PyTorch takes once its tensors are arranged."""
    for name in names:
        for call in aten_samples.calls(name):
            args, kwargs = tree_map_only(torch.Tensor, arrange, call)
            if kwargs.get("memory_format") or torch.channels_last in args or torch.contiguous_format in args:
                continue
            with contextlib.suppress(RuntimeError):
                yield name, tensors((args, kwargs)), tensors(overload_named(name)(*args, **kwargs))


def having(trait):
    return [name for name in records.index() if has_trait(name, trait)]


def pointwise_ops():
    """Those whose layout the frontend derives from their being pointwise, by our trait or by PyTorch's tag."""
    overruled = Trait.CONTIGUOUS | Trait.KEEPS_CONTIGUOUS | Trait.LIKE_INPUT
    names = [name for name in aten_samples.sampled_ops() if records.is_pointwise(name)]
    return [n for n in names if not has_trait(n, overruled) and all(p.alias != "w" for p in find_schema(n).parameters)]


def reversed_in_memory(x):
    return x.permute(list(reversed(range(x.dim())))).contiguous().permute(list(reversed(range(x.dim()))))


def order(x):
    return [dim for dim in sorted(range(x.dim()), key=x.stride) if x.size(dim) > 1]


def shares_memory(a, b):
    return a.numel() and a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()


def test_only_marked_ops_return_their_input():
    def is_marked(name):
        schema = find_schema(name)
        return (
            not schema
            or any(p.alias for p in schema.parameters)
            or has_trait(name, Trait.MAY_RETURN_INPUT | Trait.RESHAPE)
        )

    unmarked = list(runs(name for name in aten_samples.sampled_ops() if not is_marked(name)))
    assert len(unmarked) >= 4500
    assert not {name for name, xs, results in unmarked if any(shares_memory(y, x) for x in xs for y in results)}


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x


def keeps_channels_last(xs, y):
    """None where the trait says nothing."""
    applies = y.dim() == max(x.dim() for x in xs) == 4 and any(not x.is_contiguous() for x in xs)
    return y.is_contiguous(memory_format=torch.channels_last) if applies else None


def follows_its_inputs(xs, y):
    """Each input is reversed in memory. They agree on the order of all dimensions if one of them has them all."""
    return order(y) == sorted(order(y)) if any(x.shape == y.shape and len(order(x)) > 1 for x in xs) else None


@pytest.mark.parametrize(
    ("trait", "arrange", "holds", "least"),
    [
        (Trait.CONTIGUOUS, reversed_in_memory, lambda xs, y: y.is_contiguous(), 220),
        (Trait.KEEPS_CONTIGUOUS, torch.clone, lambda xs, y: y.is_contiguous(), 600),
        (Trait.KEEPS_CHANNELS_LAST, channels_last, keeps_channels_last, 100),
        (Trait.LIKE_INPUT, reversed_in_memory, lambda xs, y: order(y) == order(xs[0]), 70),
        (Trait.POINTWISE, reversed_in_memory, follows_its_inputs, 320),
        (Trait.RESHAPE, torch.clone, lambda xs, y: torch.equal(y.flatten(), xs[0].flatten()), 75),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_trait_holds(trait, arrange, holds, least):
    found = runs(pointwise_ops() if trait is Trait.POINTWISE else having(trait), arrange)
    verdicts = [(name, holds(xs, results[0])) for name, xs, results in found if results and results[0].numel()]
    assert not {name for name, verdict in verdicts if verdict is False}
    assert sum(verdict is True for _, verdict in verdicts) >= least


def test_the_first_input_decides_the_order_of_a_pointwise_result():
    verdicts = []
    for name in pointwise_ops():
        for args, kwargs in aten_samples.calls(name):
            xs = tensors((args, kwargs))
            if len(xs) > 1 and xs[0].numel() and len(order(xs[0])) > 1 and len({x.shape for x in xs}) == 1:
                turned = [reversed_in_memory(x) if x is xs[0] else x for x in args]
                results = tensors(overload_named(name)(*turned, **kwargs))
                verdicts += [(name, order(y) == sorted(order(y))) for y in results]
    assert not {name for name, holds in verdicts if not holds}
    assert len(verdicts) >= 60


def test_a_plugin_replaces_one_field_of_a_record(monkeypatch):
    monkeypatch.setattr(records, "_plugins", {})
    ours, x = records.record_of("aten.silu"), parse_type("!torch.vtensor<[2],f32>")
    records.declare("aten.silu", type_rule=lambda x: x.with_dtype(dtypes.FLOAT64))
    theirs = records.record_of("aten.silu")
    records.record_of.cache_clear()
    assert theirs.type_rule(x).dtype is dtypes.FLOAT64 and theirs.decomposition is ours.decomposition
