"""How flat arguments and results were nested, as the frontend records it: a Python literal of their positions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any


def arguments_attribute(spec: Any, is_argument: Iterable[bool]) -> dict[str, str]:
    """`spec` is the pytree spec of `(args, kwargs)`. A leaf that is no argument shows as None."""
    args, kwargs = _nested(spec, is_argument)
    return _unless_plain("torchopt.arguments", (*args, *kwargs.values()))


def results_attribute(spec: Any, is_result: Iterable[bool]) -> dict[str, str]:
    return _unless_plain("torchopt.results", _nested(spec, is_result))


def _nested(spec: Any, is_present: Iterable[bool]) -> Any:
    flags, positions = iter(is_present), count()

    def build(spec: Any) -> Any:
        if spec.is_leaf():
            return next(positions) if next(flags) else None
        items = [build(child) for child in spec.children()]
        keys = spec.context if issubclass(spec.type if isinstance(spec.type, type) else tuple, Mapping) else None
        if isinstance(keys, list) and len(keys) == len(items) and all(type(key) in (str, int) for key in keys):
            return dict(zip(keys, items))
        return items if spec.type is list else tuple(items)

    return build(spec)


def _unless_plain(name: str, structure: Any) -> dict[str, str]:
    is_plain = structure == 0 or (type(structure) is tuple and structure == tuple(range(len(structure))))
    return {} if is_plain else {name: repr(structure)}
