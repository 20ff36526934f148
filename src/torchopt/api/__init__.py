"""The plugin API: all that a pass, pattern, type rule or decomposition needs. See `docs/plugins.md`."""

from torchopt._backends.backend import Backend
from torchopt._backends.target import Target
from torchopt._core.diagnostics import codes
from torchopt._core.facts import dtypes
from torchopt._core.facts.dtypes import DType
from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.records import Trait, declare, decomposition, op, type_rule
from torchopt._core.facts.types import TensorType, Type, parse_type, tensor_type
from torchopt._core.ir.graph import Attr, Block, IRError, Op, Value
from torchopt._core.ir.module import Module
from torchopt._core.passes.context import PassContext
from torchopt._core.passes.declarations import Pass, Pipeline, option
from torchopt._core.rewrite.builder import Builder
from torchopt._core.rewrite.decompositions import Declined
from torchopt._core.rewrite.handles import Scalar, Tensor
from torchopt._core.rewrite.onnx_table import onnx_op
from torchopt._core.rewrite.rewriter import Decline, Rewriter, pattern

__all__ = [
    "Attr", "Backend", "Block", "Builder", "DType", "Decline", "Declined", "IRError", "Module", "Op", "Pass",
    "PassContext", "Pipeline", "Rewriter", "Scalar", "Target", "Tensor", "TensorType", "Trait", "Type",
    "TypeConflict", "Undecidable", "Value", "codes", "declare", "decomposition", "dtypes", "onnx_op", "op", "option",
    "parse_type", "pattern", "tensor_type", "type_rule",
]  # fmt: skip
