"""What a model holds, so that running it can be undone, and changes that a capture misses can be found."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from torchopt._compat.pytorch import is_view, own_tensors, script_attributes
from torchopt._importers.tensors import identity

_MISSING = object()
_MODULE_FIELDS = frozenset(vars(torch.nn.Module())) | {"_flat_weights", "_flat_weight_refs"}


class Change(NamedTuple):
    name: str
    old: Any
    is_registered: bool  # a buffer or a parameter, as opposed to a plain attribute
    in_place: bool


class _Slot(NamedTuple):
    name: str
    owner: torch.nn.Module
    key: str
    value: Any
    is_registered: bool


class Snapshot:
    """The attributes of a module and its submodules. `with_data` also copies the tensors' contents."""

    def __init__(self, model: Any, with_data: bool) -> None:
        self.slots = list(_slots(model))
        self.contents = {slot.name: slot.value.copy() for slot in self.slots if type(slot.value) in (list, dict)}
        tensors = [slot for slot in self.slots if with_data and isinstance(slot.value, torch.Tensor)]
        self.views = {slot.name: slot.value.detach() for slot in tensors}
        self.data = {slot.name: slot.value.detach().clone() for slot in tensors}

    def changes(self) -> list[Change]:
        found = []
        for name, owner, key, old, is_registered in self.slots:
            if not _same(old, getattr(owner, key, _MISSING)):
                found.append(Change(name, old, is_registered, in_place=False))
            elif not (_same_items(old, self.contents[name]) if name in self.contents else self.has_data(name, old)):
                found.append(Change(name, old, is_registered, in_place=True))
        return found

    def has_data(self, name: str, value: Any) -> bool:
        return name not in self.data or _same_data(value, self.data[name])

    def restore(self) -> None:
        changed = {change.name for change in self.changes()}
        for name, owner, key, old, _ in self.slots:
            if name not in changed:
                continue
            setattr(owner, key, old)
            if name in self.data:
                old.data = self.views[name]
                distinct = tuple(slice(None if stride else 1) for stride in old.stride())
                old.data[distinct].copy_(self.data[name][distinct])
                if not (old.is_leaf or is_view(old)):
                    old.detach_()  # the write has tied it to the parameters' gradients
            elif name in self.contents:
                old.clear()
                (old.update if isinstance(old, dict) else old.extend)(self.contents[name])


@contextmanager
def preserved(model: Any, with_data: bool = True) -> Iterator[Snapshot]:
    """Lets the model run, and leaves it and the random generator as they were."""
    snapshot = Snapshot(model, with_data)
    try:
        with torch.random.fork_rng(devices=[]):
            yield snapshot
    finally:
        snapshot.restore()


def _slots(model: Any) -> Iterator[_Slot]:
    for path, module in model.named_modules() if isinstance(model, torch.nn.Module) else ():
        prefix = f"{path}." if path else ""
        for key, value in own_tensors(module).items():
            yield _Slot(prefix + key, module, key, value, True)
        for key in _attribute_names(module):
            yield _Slot(prefix + key, module, key, getattr(module, key), False)


def _attribute_names(module: torch.nn.Module) -> list[str]:
    if not isinstance(module, torch.jit.ScriptModule):
        return [key for key in vars(module) if key not in _MODULE_FIELDS]
    attributes = script_attributes(module)
    registered = own_tensors(module)
    return [key for key, value in attributes if key not in registered and isinstance(value, int | float | torch.Tensor)]


def _same(old: Any, new: Any) -> bool:
    if isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor):
        return old is new or (type(old) is type(new) is torch.Tensor and identity(old) == identity(new))
    return old is new or (type(old) is type(new) and isinstance(old, int | float | str) and old == new)


def _same_items(now: Any, before: Any) -> bool:
    if isinstance(now, dict):
        now, before = list(now.values()), list(before.values())
    return len(now) == len(before) and all(map(_same, now, before))


def _same_data(now: torch.Tensor, before: torch.Tensor) -> bool:
    if now.is_meta or now.layout is not torch.strided or hasattr(now, "__tensor_flatten__"):
        return True
    return torch.equal(now, before) or (now.shape == before.shape and torch.allclose(now, before, 0, 0, True))


@contextmanager
def without_fused_attention() -> Iterator[None]:
    """Without gradients, a transformer layer would be captured as one opaque kernel."""
    enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(enabled)
