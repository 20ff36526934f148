"""The plugin API: all that a pass, pattern, type rule or decomposition needs. See `docs/plugins.md`."""

from torchopt._backends.backend import Backend
from torchopt._backends.target import Target
from torchopt._driver.plan.context import PassContext
from torchopt._driver.plan.passes import Pass, Pipeline, option
from torchopt._facts import dtypes
from torchopt._facts.dtypes import DType
from torchopt._facts.errors import TypeConflict, Undecidable
from torchopt._facts.types import TensorType, Type, parse_type, tensor_type
from torchopt._ir.graph import Attr, Block, IRError, Op, Value
from torchopt._ir.module import Module
from torchopt._rewrite.builder import Builder
from torchopt._rewrite.decompositions import Declined
from torchopt._rewrite.handles import Scalar, Tensor
from torchopt._rewrite.onnx_table import onnx_op
from torchopt._rewrite.rewriter import Decline, Rewriter, pattern
from torchopt._rules.registry import Trait, declare, decomposition, op, type_rule

__all__ = [
    "Attr", "Backend", "Block", "Builder", "DType", "Decline", "Declined", "IRError", "Module", "Op", "Pass",
    "PassContext", "Pipeline", "Rewriter", "Scalar", "Target", "Tensor", "TensorType", "Trait", "Type",
    "TypeConflict", "Undecidable", "Value", "declare", "decomposition", "dtypes", "onnx_op", "op", "option",
    "parse_type", "pattern", "tensor_type", "type_rule",
]  # fmt: skip
