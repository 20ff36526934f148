"""Imports an ONNX model as the function `forward`. It needs no torch."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from torchopt._core.facts.types import tensor_type
from torchopt._core.ir.bindings import ir, new_context
from torchopt._core.ir.graph import Block, Op
from torchopt._core.ir.onnx_form import OPSET, OPSETS
from torchopt._core.ir.signature_attributes import PARAMETERS, RESULT_NAMES
from torchopt._core.ir.writer import write_module
from torchopt._importers.onnx.dimensions import declare_names
from torchopt._importers.onnx.protos import BadModel, GraphReader, Scope, dtype_of, opsets_of, text_of

OLDEST_OPSET = 7
Shape = Sequence[int]  # with -1 for a dynamic size


def import_onnx(source: Any, shapes: Sequence[Shape] = (), dims: Mapping[str, int] | None = None) -> Any:
    """`source` is a `ModelProto` or a path. `shapes` fixes sizes of the first inputs, and `dims` named dimensions."""
    is_file = not isinstance(source, onnx.ModelProto)
    model = _load(os.fspath(source)) if is_file else source
    if not model.HasField("graph") or not model.opset_import:
        raise BadModel("it has no graph or no opset, so it is no ONNX model, or it is cut short")
    opsets = opsets_of(model)
    if opsets.get("", OLDEST_OPSET) < OLDEST_OPSET:
        model = _upgraded(model, opsets[""])
        opsets = opsets_of(model)
    folder = os.path.dirname(os.path.abspath(source)) if is_file else ""
    with new_context() as context, ir.Location.unknown():
        body = Block()
        scope = _add_arguments(model.graph, body, shapes, dict(dims or {}))
        results = GraphReader(opsets, model.functions, folder).read_graph(model.graph, body, scope)
        body.insert(Op("func.return", results, (), None))
        signed = ir.IntegerType.get_signed(64)
        versions = {
            domain: ir.IntegerAttr.get(signed, version) for domain, version in ({"": OLDEST_OPSET} | opsets).items()
        }
        attributes = {"sym_name": "forward", OPSET: versions.pop(""), **({OPSETS: versions} if versions else {})}
        attributes[PARAMETERS] = [name for name, value in scope.items() if value in body.arguments][
            : len(body.arguments)
        ]
        attributes[RESULT_NAMES] = [output.name for output in model.graph.output]
        top = Block()
        top.insert(Op("func.func", [], (), None, attributes, [body]))
        return write_module(Op("builtin.module", [], (), None, None, [top]), context)


def _load(path: str) -> Any:
    try:
        return onnx.load_model(path, format="protobuf", load_external_data=False)
    except DecodeError:
        raise BadModel("it is no ONNX model, or it is cut short") from None
    except OSError as error:
        raise BadModel(error.strerror) from None


def _upgraded(model: Any, opset: int) -> Any:
    try:
        return onnx.version_converter.convert_version(model, OLDEST_OPSET + 2)
    except (RuntimeError, ValueError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError):
        raise BadModel(f"it has opset {opset}, and those from {OLDEST_OPSET} on are supported") from None


def _add_arguments(graph: Any, body: Block, shapes: Sequence[Shape], dims: dict[str, int]) -> Scope:
    stored = {tensor.name for tensor in graph.initializer} | {each.values.name for each in graph.sparse_initializer}
    inputs = [each for each in graph.input if each.name not in stored]
    if len(shapes) > len(inputs):
        raise ValueError(f"the model has {len(inputs)} inputs, not {len(shapes)}")
    declared = [_declared_sizes(each, shapes[at] if at < len(shapes) else None) for at, each in enumerate(inputs)]
    uses = Counter(size for sizes in declared for size in sizes if isinstance(size, str))
    if unknown := dims.keys() - uses.keys():
        raise ValueError(
            f"no input has a dimension called `{min(unknown)}`; the names are: {', '.join(uses) or 'none'}"
        )
    scope: Scope = {}
    implied: dict[str, int] = {}  # by the given shapes, for the inputs after them
    sharing = {}
    for at, (each, own) in enumerate(zip(inputs, declared)):
        name, sizes = text_of(each.name), [dims.get(size, size) for size in own]
        if at < len(shapes):
            sizes = _fixed(name, sizes, shapes[at])
            implied |= {old: new for old, new in zip(own, sizes) if isinstance(old, str) and isinstance(new, int)}
        else:
            sizes = [implied.get(size, size) if isinstance(size, str) else size for size in sizes]
        dtype = dtype_of(each.type.tensor_type.elem_type, f"the input `{name}`")
        scope[each.name] = body.add_argument(tensor_type([n if type(n) is int else None for n in sizes], dtype))
        if any(isinstance(size, str) and uses[size] > 1 for size in sizes):
            sharing[name] = scope[each.name], sizes
    declare_names(body, sharing)
    return scope


def _declared_sizes(value: Any, given: Shape | None) -> list[Any]:
    """Each is an int, a name or None."""
    if not value.type.HasField("tensor_type"):
        raise BadModel(f"the input `{value.name}` is not a tensor; sequences and optionals can only be inner values")
    if value.type.tensor_type.HasField("shape"):
        return [_declared_size(dim) for dim in value.type.tensor_type.shape.dim]
    if given is None:
        raise BadModel(f"the input `{value.name}` has no rank: give its shape, as in --input 1x3x?x?xf32")
    return [None] * len(given)


def _fixed(name: str, sizes: list[Any], given: Shape) -> list[Any]:
    if len(given) != len(sizes):
        raise ValueError(f"the input `{name}` has rank {len(sizes)}, not {len(given)}")
    for dim, (own, size) in enumerate(zip(sizes, given)):
        if isinstance(own, int) and 0 <= size != own:
            raise ValueError(f"dimension {dim} of the input `{name}` is {own}, not {size}")
    return [own if size < 0 else size for own, size in zip(sizes, given)]


def _declared_size(dim: Any) -> int | str | None:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    return None if dim.dim_param in ("", "?") else text_of(dim.dim_param)
