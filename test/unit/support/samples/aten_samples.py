"""PyTorch's OpInfo samples, recorded as calls of single aten overloads and cached under `build/`."""

import contextlib
import functools
import itertools
import os
import pickle
import warnings
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

CACHE = Path(__file__).parents[4] / "build" / f"aten-samples-{torch.__version__}"
SAMPLES_PER_ENTRY = 12
MAX_ELEMENTS = 5000
INDEX = Path(__file__).with_name("opinfo_index.tsv")


def calls(name, dtype=torch.float32, limit=None):
    """A list of (args, kwargs) that eager PyTorch accepts for an overload such as `aten.add.Tensor`.

    `dtype` is that of the samples. The list is empty if OpInfo has none. `limit` takes an evenly spread subset.
    """
    found = []
    for entry in _index().get(name, []):
        found += recorded(entry, dtype).get(name, [])
    return [pickle.loads(call) for call in spread(found, limit)]


def sampled_ops():
    return sorted(_index())


def spread(items, limit):
    return items if limit is None or len(items) <= limit else [items[i * len(items) // limit] for i in range(limit)]


def cached(key, compute):
    path = CACHE / key
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{key}.{os.getpid()}")
        partial.write_bytes(pickle.dumps(compute()))
        partial.replace(path)
    return pickle.loads(path.read_bytes())


@functools.cache
def entries():
    from torch.testing._internal.common_methods_invocations import op_db

    return {entry.full_name: entry for entry in op_db}


@functools.cache
def overloads_by_entry():
    rows = [line.split("\t") for line in INDEX.read_text().splitlines()[1:]]
    return {entry: names for entry, *names in rows}


@functools.cache
def _index():
    """The OpInfo entries that test each overload."""
    index = {}
    for entry, names in sorted(overloads_by_entry().items(), key=lambda row: len(row[0])):
        for name in names:
            index.setdefault(name, []).append(entry)
    return index


@functools.cache
def recorded(entry_name, dtype):
    """Empty for an entry that a later torch than the index's has dropped."""
    return cached(f"{entry_name}-{dtype}", lambda: _record(entries().get(entry_name), dtype))


def _record(entry, dtype):
    if entry is None or dtype not in entry.supported_dtypes("cpu") or "sparse" in entry.name:
        return {}
    recorder = _Recorder()
    with warnings.catch_warnings(), torch.random.fork_rng(), contextlib.suppress(Exception):
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        for sample in spread(list(itertools.islice(entry.sample_inputs("cpu", dtype), 150)), SAMPLES_PER_ENTRY):
            # Inference mode lets composite ops reach the recorder whole.
            with contextlib.suppress(Exception), torch.inference_mode(), recorder:
                entry(sample.input, *sample.args, **sample.kwargs)
    return {name: spread(list(found.values()), SAMPLES_PER_ENTRY) for name, found in recorder.calls.items()}


class _Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        known = self.calls.get(name := str(op).removesuffix(".default"), {})
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        key = repr(tree_map_only(torch.Tensor, lambda x: (x.shape, x.dtype), (args, kwargs)))
        call = None
        if key not in known and all(x.layout == torch.strided and x.numel() <= MAX_ELEMENTS for x in tensors):
            with contextlib.suppress(Exception):
                call = pickle.dumps(tree_map_only(torch.Tensor, _plain_copy, (args, kwargs)))
        result = NotImplemented
        if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd"):
            with self:
                result = op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if result is NotImplemented:
            result = op(*args, **kwargs)
        if call:
            self.calls.setdefault(name, {})[key] = call
        return result


def _plain_copy(tensor):
    return tensor.resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)
