"""Finds what in a saved program would run as code while PyTorch loads it.

The loader of a `.pt2` unpickles members, gives sizes to sympy, which evaluates them, and pastes names and guards into
Python source. So every string of the program must have the harmless form that is usual in its place.
"""

from __future__ import annotations

import ast
import json
import operator
import re
from collections.abc import Callable, Iterator

import sympy
import torch

from torchopt._compat.archives import SYMBOLIC_OPS, PT2ArchiveReader, sympy_functions
from torchopt._compat.pytorch import HigherOrderOperator, OpOverload

_Keys = tuple[str, ...]
# With no quote, bracket or line break, text can neither leave a string in generated source nor call anything.
_PLAIN = re.compile(r"[\w .:/@+#-]*")
_SYMBOL_OR_NUMBER = re.compile(r"[a-z]{1,3}[0-9]+|[-+]?[0-9.]+(e[-+]?[0-9]+)?")
_GUARD_FUNCTIONS = re.compile(
    r"size|stride|storage_offset|min|max|abs|round|int|float|floor|ceil|trunc|sqrt|isnan|_?sym_(?!_)[a-z0-9_]+"
)
_OPERATIONS = (
    ast.Expression | ast.BinOp | ast.UnaryOp | ast.BoolOp | ast.Compare | ast.IfExp | ast.Tuple | ast.keyword
    | ast.operator | ast.unaryop | ast.boolop | ast.cmpop | ast.Load
)  # fmt: skip
_FILE_OPS = re.compile(r"(?<!self\.)\b(save|from_file)\b(?! :)")
_HIDDEN_NAME = re.compile(r'\bgetattr\b(?!\([\w.]+, "[^"\\]*"\))')


def code_in_exported(archive: PT2ArchiveReader, name: str) -> Iterator[str]:
    """Describes each finding. It leaves the pickles of tensors to `torch.load`, which can be told to run none."""
    for keys, text in _strings(json.loads(archive.read_bytes(f"models/{name}.json")), ()):
        if not _is_harmless(keys, text):
            yield f"its `{keys[-1]}` is {text!r:.80}"
    if (config := f"data/constants/{name}_constants_config.json") in archive.get_file_names():
        for constant, payload in json.loads(archive.read_bytes(config))["config"].items():
            if not payload["path_name"].startswith("tensor_"):
                yield f"its constant `{constant}` is a pickled object"


def code_in_script(records: dict[str, bytes]) -> Iterator[str]:
    """TorchScript's loader calls `__setstate__` methods, and computes the default values of arguments."""
    for name, data in records.items():
        source = data.decode(errors="replace")
        if not name.lower().endswith(".py"):
            yield f"`{name}` belongs to an old format"
        elif "__setstate__" in source:
            yield f"`{name}` has a `__setstate__` method"
        elif found := _FILE_OPS.search(source) or _HIDDEN_NAME.search(source):
            yield f"`{name}` uses `{found[0]}`, which can reach files"


def _strings(value: object, keys: _Keys) -> Iterator[tuple[_Keys, str]]:
    """Each string in a JSON value, with the keys that lead to it."""
    if isinstance(value, str):
        yield keys, value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item, keys)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield (*keys, "key"), key
            yield from _strings(item, (*keys, key))


def _is_harmless(keys: _Keys, text: str) -> bool:
    match keys:
        case (*_, "nodes", "metadata", _) | ("graph_module", "metadata", _) | ("torch_version",):
            return True  # never pasted into source
        case (*_, "nodes", "inputs", "arg", "as_string" | "as_strings"):
            return True  # pasted only through `repr`
    match keys[-1]:
        case "target" | "as_operator":
            return _is_operator(text)
        case "expr_str":
            return _is_made_of(text, _is_part_of_a_size)
        case "guards_code":
            return _is_made_of(text, _is_part_of_a_guard)
        case "in_spec" | "out_spec":
            return _is_plain_structure(json.loads(text))
        case "key" if keys[0] == "range_constraints":  # only compared with the text of a size
            return True
        case "name" | "as_name":
            return not text or text.isidentifier()
    return bool(_PLAIN.fullmatch(text))


def _is_operator(name: str) -> bool:
    first, _, rest = name.partition(".")
    if first in ("_operator", "math", "torch") and name.count(".") == 1:
        return any(rest == function.__name__ for function in (operator.getitem, *SYMBOLIC_OPS))
    if not re.fullmatch(r"torch\.ops(\.\w+){2,3}", name) or _FILE_OPS.search(name):
        return False
    try:
        return isinstance(operator.attrgetter(rest)(torch), OpOverload | HigherOrderOperator)
    except AttributeError:
        return True  # a custom op that is not registered, as the loader will say


def _is_made_of(expression: str, is_part: Callable[[ast.AST], bool]) -> bool:
    try:
        nodes = ast.walk(ast.parse(expression, mode="eval"))
    except (SyntaxError, ValueError):
        return False
    return expression.isprintable() and all(isinstance(node, _OPERATIONS) or is_part(node) for node in nodes)


def _is_part_of_a_size(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name()):
            return True
        case ast.Constant(value):
            return not isinstance(value, str) or bool(_SYMBOL_OR_NUMBER.fullmatch(value))  # sympy evaluates strings
        case ast.Name(name):
            meant = vars(sympy).get(name, vars(sympy_functions).get(name))
            if meant is None:
                return bool(_SYMBOL_OR_NUMBER.fullmatch(name)) or name == "ExprCondPair"
            return issubclass(meant if isinstance(meant, type) else type(meant), sympy.Basic)
    return False


def _is_part_of_a_guard(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(_, name)):
            return bool(_GUARD_FUNCTIONS.fullmatch(name))
        case ast.Constant(value):
            return bool(_PLAIN.fullmatch(str(value)))
        case ast.Attribute(_, name):
            return not name.startswith("__")
    return isinstance(node, ast.Name | ast.Subscript)


def _is_plain_structure(spec: object) -> bool:
    """For an enum or a `defaultdict` among the arguments, the loader imports the module that the file names."""
    for keys, text in _strings(spec, ()):
        if keys[-1:] == ("context",) and text.startswith(("[", "{", '"')):
            if not _is_plain_structure(json.loads(text)):
                return False
        elif text in ("__enum__", "default_factory_module") or not _PLAIN.fullmatch(text):
            return False
    return True
