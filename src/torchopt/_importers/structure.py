"""How a call was made, as function attributes: the nesting of its flat tensors, its names and its constants."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any

from torchopt._core.ir.signature_attributes import ARGUMENTS, CONSTANTS, PARAMETERS, RESULTS
from torchopt._runtime.signature import KEYWORDS_FOLLOW, constant_text


def argument_attributes(spec: Any, constants: Mapping[int, object], positional: Sequence[str]) -> dict[str, Any]:
    """`spec` is the pytree spec of `(args, kwargs)`, and `constants` has its leaves that are no arguments.

    `positional` names the parameters that the model takes by position.
    """
    args, kwargs = _nested(spec, [at not in constants for at in range(spec.num_leaves)])
    nesting = (*args, *kwargs.values())
    attributes: dict[str, Any] = {} if nesting == tuple(range(len(nesting))) else {ARGUMENTS: repr(nesting)}
    names = [positional[at] if at < len(positional) else "" for at in range(len(args))] + list(kwargs)
    # By position, a keyword that was given out of order would reach another parameter of the model.
    misplaced = [at for at, (name, own) in enumerate(zip(names, positional)) if name != own]
    if misplaced:
        names.insert(misplaced[0], KEYWORDS_FOLLOW)
    if any(names):
        attributes[PARAMETERS] = names
    if constants:
        attributes[CONSTANTS] = [constant_text(constants[at]) for at in sorted(constants)]
    return attributes


def results_attribute(spec: Any, is_result: Iterable[bool]) -> dict[str, str]:
    nesting = _nested(spec, is_result)
    is_plain = nesting == 0 or (type(nesting) is tuple and len(nesting) > 1 and nesting == tuple(range(len(nesting))))
    return {} if is_plain else {RESULTS: repr(nesting)}


def positional_names(function: Any) -> list[str]:
    """Of a Python function, or of a TorchScript function or method."""
    if hasattr(function, "schema"):
        return [each.name for each in function.schema.arguments if each.name != "self" and not each.kwarg_only]
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # one of torch's built-in functions
        return []
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def _nested(spec: Any, is_present: Iterable[bool]) -> Any:
    """A leaf that is not present shows as None."""
    flags, positions = iter(is_present), count()

    def build(spec: Any) -> Any:
        if spec.is_leaf():
            return next(positions) if next(flags) else None
        items = [build(child) for child in spec.children()]
        keys = spec.context[1] if spec.type is defaultdict else spec.context
        is_mapping = isinstance(spec.type, type) and issubclass(spec.type, Mapping)
        if is_mapping and isinstance(keys, list) and len(keys) == len(items) and all(map(_is_literal, keys)):
            return dict(zip(keys, items))
        return items if spec.type is list else tuple(items)

    return build(spec)


def _is_literal(key: object) -> bool:
    return all(map(_is_literal, key)) if type(key) is tuple else type(key) in (str, int, bool, float, type(None))
