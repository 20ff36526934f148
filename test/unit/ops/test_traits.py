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


def runs(names, arrange=lambda x: x):
    """(name, inputs, results) for each sample that PyTorch takes once its tensors are arranged."""
    for name in names:
        overload = operator.attrgetter(name if name.count(".") > 1 else name + ".default")
        for call in aten_samples.calls(name):
            args, kwargs = tree_map_only(torch.Tensor, arrange, call)
            if kwargs.get("memory_format") or torch.channels_last in args or torch.contiguous_format in args:
                continue
            with contextlib.suppress(RuntimeError):
                yield name, tensors((args, kwargs)), tensors(overload(torch.ops)(*args, **kwargs))


def having(trait):
    return [name for name in records.index() if has_trait(name, trait)]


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

    unmarked = runs(name for name in aten_samples.sampled_ops() if not is_marked(name))
    assert not {name for name, xs, results in unmarked if any(shares_memory(y, x) for x in xs for y in results)}


@pytest.mark.parametrize(
    ("trait", "arrange", "holds"),
    [
        (Trait.CONTIGUOUS, reversed_in_memory, lambda xs, y: y.is_contiguous()),
        (Trait.KEEPS_CONTIGUOUS, torch.clone, lambda xs, y: y.is_contiguous()),
        (Trait.LIKE_INPUT, reversed_in_memory, lambda xs, y: not y.numel() or order(y) == order(xs[0])),
        (
            Trait.POINTWISE,
            reversed_in_memory,
            lambda xs, y: not y.numel() or order(y) == sorted(order(y)) or len(xs) > 1,
        ),
        (Trait.RESHAPE, torch.clone, lambda xs, y: torch.equal(y.flatten(), xs[0].flatten())),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_trait_holds(trait, arrange, holds):
    found = list(runs(having(trait), arrange))
    broken = {name for name, xs, results in found if not holds(xs, results[0])}
    assert len(found) > 0 and not broken


def test_a_plugin_replaces_one_field_of_a_record(monkeypatch):
    monkeypatch.setattr(records, "_plugins", {})
    ours, x = records.record_of("aten.silu"), parse_type("!torch.vtensor<[2],f32>")
    records.declare("aten.silu", type_rule=lambda x: x.with_dtype(dtypes.FLOAT64))
    theirs = records.record_of("aten.silu")
    records.record_of.cache_clear()
    assert theirs.type_rule(x).dtype is dtypes.FLOAT64 and theirs.decomposition is ours.decomposition
