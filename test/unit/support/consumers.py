"""Everything that the operator sweep can hand its output to: MLIR's own lowerings, and the real consumers."""

import importlib

import torch
from operator_sweep import TARGETS, Consumer
from torch.utils._pytree import tree_leaves

import torchopt
from torchopt._core.ir.bindings import ir, new_context

_NARROWED = {torch.int64: torch.int32, torch.float64: torch.float32}


def _native(text):
    return ir.Module.parse(text, new_context())


def _on_iree(text, inputs):
    return tree_leaves(torchopt.load(_native(text), engine="iree")(*inputs))


def _on_the_reference_model(text, inputs):
    from tosa_reference import run_flatbuffer

    arrays = [x.to(_NARROWED.get(x.dtype, x.dtype)).numpy() for x in inputs]
    return list(map(torch.from_numpy, run_flatbuffer(_native(text), arrays)))


def _on_xla(text, inputs):
    from xla import run_artifact

    results = run_artifact(_native(text), [x.numpy() for x in inputs])
    return [torch.tensor(x.astype("f")).bfloat16() if x.dtype.name == "bfloat16" else torch.tensor(x) for x in results]


REAL = [
    Consumer("iree", "linalg on IREE", "linalg", "", _on_iree),
    Consumer(
        "tosa-1.0",
        "TOSA 1.0 on the reference model",
        "tosa",
        "profiles=pro_int,pro_fp extensions=controlflow",
        _on_the_reference_model,
        narrowed=_NARROWED,
    ),
    Consumer("xla", "StableHLO on XLA", "stablehlo", "portable=true", _on_xla, lambda: importlib.import_module("xla")),
]
CONSUMERS = {consumer.name: consumer for consumer in TARGETS + REAL}
