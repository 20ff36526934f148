"""Lets Hugging Face's key-value caches be arguments and results. Their library registers its output classes itself."""

from __future__ import annotations

import copy
import sys
from typing import Any

import torch

from torchopt._compat.pytorch import pytree


def register_containers() -> None:
    module = sys.modules.get("transformers.cache_utils")
    pending = [getattr(module, name) for name in dir(module) if name.endswith("Cache") or "LayerMixin" in name]
    while pending:
        kind = pending.pop()
        if isinstance(kind, type) and kind not in pytree.SUPPORTED_NODES:
            pytree.register_pytree_node(kind, _flatten, _unflatten, flatten_with_keys_fn=_flatten_with_keys)
        pending += kind.__subclasses__() if isinstance(kind, type) else []


class _Rest:
    """An object without the attributes that hold tensors, and their names."""

    def __init__(self, whole: Any) -> None:
        self.names = [
            name for name, value in vars(whole).items() if any(map(torch.is_tensor, pytree.tree_leaves(value)))
        ]
        self.shell = copy.copy(whole)
        vars(self.shell).update(dict.fromkeys(self.names))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Rest) and (type(self.shell), self.names) == (type(other.shell), other.names)

    def __hash__(self) -> int:
        return hash(tuple(self.names))


def _flatten(whole: Any) -> tuple[list[Any], _Rest]:
    rest = _Rest(whole)
    return [vars(whole)[name] for name in rest.names], rest


def _flatten_with_keys(whole: Any) -> tuple[list[Any], _Rest]:
    values, rest = _flatten(whole)
    return list(zip(map(pytree.GetAttrKey, rest.names), values)), rest


def _unflatten(values: Any, rest: _Rest) -> Any:
    whole = copy.deepcopy(rest.shell)  # an empty cache has layers that the model fills
    vars(whole).update(zip(rest.names, values))
    return whole
