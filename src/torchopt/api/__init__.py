"""The plugin API: all that a pass, pattern, type rule or decomposition needs. See `docs/plugins.md`."""

from torchopt._backends.accelerators.accelerator import CHANNELS_LAST, Accelerator, listed_name
from torchopt._backends.accelerators.descriptions import find_accelerator
from torchopt._backends.backend import Backend
from torchopt._backends.target import Target
from torchopt._core.analysis.contract import legal_names
from torchopt._core.analysis.costs import arithmetic_of, bytes_of
from torchopt._core.analysis.inference import size_of, sized_type
from torchopt._core.diagnostics import codes
from torchopt._core.facts import dtypes
from torchopt._core.facts.dtypes import DType
from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.records import (
    Trait,
    declare,
    decomposition,
    evaluator,
    has_trait,
    is_pointwise,
    only_moves,
    op,
    type_rule,
)
from torchopt._core.facts.schemas import Schema, family_of, find_schema
from torchopt._core.facts.types import TensorType, Type, parse_type, tensor_type
from torchopt._core.ir import import_attributes as attributes
from torchopt._core.ir.graph import Attr, Block, IRError, Op, Value
from torchopt._core.ir.literals import LITERAL
from torchopt._core.ir.locations import layer_of
from torchopt._core.ir.module import Module
from torchopt._core.ir.signature_attributes import STATE
from torchopt._core.passes.context import PassContext
from torchopt._core.passes.declarations import Pass, Pipeline, option
from torchopt._core.rewrite.builder import Builder
from torchopt._core.rewrite.constants import is_constant, is_evaluable, stored_part
from torchopt._core.rewrite.dead_code import erase_dead_ops, has_effects
from torchopt._core.rewrite.decompositions import Declined
from torchopt._core.rewrite.functions import Functions
from torchopt._core.rewrite.handles import Scalar, Tensor
from torchopt._core.rewrite.onnx_table import onnx_op
from torchopt._core.rewrite.rewriter import Decline, Pattern, Rewriter, pattern, try_pattern
from torchopt._core.rewrite.rules import Form, rule
from torchopt._core.rewrite.terms import STATIC_CAST, before_widening, either, is_tensor, named, on_values, reshaped

__all__ = [
    "CHANNELS_LAST", "LITERAL", "STATE", "STATIC_CAST", "Accelerator", "Attr", "Backend", "Block", "Builder", "DType",
    "Decline", "Declined", "Form", "Functions", "IRError", "Module", "Op", "Pass", "PassContext", "Pattern", "Pipeline",
    "Rewriter", "Scalar", "Schema", "Target", "Tensor", "TensorType", "Trait", "Type", "TypeConflict", "Undecidable",
    "Value", "arithmetic_of", "attributes", "before_widening", "bytes_of", "codes", "declare", "decomposition",
    "dtypes", "either", "erase_dead_ops", "evaluator", "family_of", "find_accelerator", "find_schema", "has_effects",
    "has_trait", "is_constant", "is_evaluable", "is_pointwise", "is_tensor", "layer_of", "legal_names", "listed_name",
    "named", "on_values", "only_moves", "onnx_op", "op", "option", "parse_type", "pattern", "reshaped", "rule",
    "size_of", "sized_type", "stored_part", "tensor_type", "try_pattern", "type_rule",
]  # fmt: skip
