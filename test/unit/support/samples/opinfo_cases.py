"""Turns samples of the installed torch's OpInfo database into cases: exported IR, inputs and eager's results."""

import contextlib
import io
import itertools
import warnings
from importlib.metadata import version
from typing import NamedTuple
from unittest import mock

import aten_samples
import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

MAX_ELEMENTS = 4000
# Entries whose result PyTorch leaves open (uninitialized memory), or which need a GPU or sparse tensors.
SKIPPED = ("empty", "jiterator", "sparse", "resize")


class Case(NamedTuple):
    text: str
    inputs: list
    expected: list


def names():
    return [name for name in aten_samples.overloads_by_entry() if not any(word in name for word in SKIPPED)]


def case(name, dtype, number):
    def saved():
        buffer = io.BytesIO()
        torch.save(_make_case(name, dtype, number), buffer)  # which, unlike pickle, takes every dtype
        return buffer.getvalue()

    key = f"case-{version('torch-mlir')}-{name}-{dtype}-{number}"
    return torch.load(io.BytesIO(aten_samples.cached(key, saved)), weights_only=False)


class _Call(torch.nn.Module):
    """One sample as a module whose arguments are the sample's tensors."""

    def __init__(self, entry, sample):
        super().__init__()
        self.function = entry.op
        self.leaves, self.structure = tree_flatten(((sample.input, *sample.args), sample.kwargs))

    def tensors(self):
        found = [leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor)]
        return [x.detach().resolve_conj().clone(memory_format=torch.contiguous_format) for x in found]

    def forward(self, *tensors):
        given = iter(tensors)
        leaves = [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in self.leaves]
        args, kwargs = tree_unflatten(leaves, self.structure)
        return tuple(tree_leaves(self.function(*args, **kwargs)))


def _size(call):
    return sum(tensor.numel() for tensor in call.tensors())


def _eager(call, seed):
    torch.manual_seed(seed)
    with mock.patch("torch.manual_seed"):  # random entries seed themselves, which would hide what they are
        return [result.resolve_conj().resolve_neg().contiguous() for result in call(*call.tensors())]


def _make_case(name, dtype, number):
    """Sample 0 is the entry's largest; the others follow in a fixed shuffled order. None if the sample is unusable.

    A sample is unusable if its result is random or not made of tensors, or if the library's importer rejects it or
    adds results to it, as it does for arguments that are written.
    """
    from torch_mlir import fx

    entry = aten_samples.entries()[name]
    if dtype not in entry.supported_dtypes("cpu"):
        return None
    with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()), contextlib.suppress(Exception):
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        calls = [_Call(entry, sample) for sample in itertools.islice(entry.sample_inputs("cpu", dtype), 60)]
        calls = [call for call in calls if _size(call) <= MAX_ELEMENTS]
        order = torch.randperm(len(calls), generator=torch.Generator().manual_seed(0)).tolist()
        largest = max(calls, key=_size)
        call = [largest, *(calls[at] for at in order if calls[at] is not largest)][number]
        expected = _eager(call, 1)
        torch.testing.assert_close(expected, _eager(call, 2), rtol=0, atol=0, equal_nan=True)
        module = fx.export_and_import(call, *call.tensors(), func_name="forward")
        module.operation.verify()
        results = module.body.operations[0].type.results
        return Case(str(module), call.tensors(), expected) if len(results) == len(expected) > 0 else None
    return None
