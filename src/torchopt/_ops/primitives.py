"""The primitives: the ops that every target lowers, and that all others decompose to."""

from __future__ import annotations

from torchopt._ops.rules import arranging, creation, elementwise, indexing, products, reductions, views, windows
from torchopt.api import Trait, declare

declare("aten.ScalarImplicit", "aten.item", type_rule=creation.item, traits=Trait.PRIMITIVE)
declare("aten.abs", "aten.imag", "aten.real", type_rule=elementwise.real_valued, traits=Trait.PRIMITIVE)
declare(
    "aten.add.Scalar", "aten.add.Tensor", "aten.bitwise_and.Scalar", "aten.bitwise_and.Tensor",
    "aten.bitwise_or.Tensor", "aten.bitwise_xor.Tensor", "aten.maximum", "aten.minimum", "aten.mul.Scalar",
    "aten.mul.Tensor", type_rule=elementwise.promoting, traits=Trait.PRIMITIVE | Trait.COMMUTES,
)  # fmt: skip
declare(
    "aten.bitwise_left_shift.Tensor", "aten.bitwise_right_shift.Tensor", "aten.fmod.Scalar", "aten.fmod.Tensor",
    "aten.remainder.Scalar", "aten.remainder.Tensor", "aten.sub.Scalar", "aten.sub.Tensor",
    type_rule=elementwise.promoting, traits=Trait.PRIMITIVE,
)  # fmt: skip
declare("aten.amax", "aten.amin", type_rule=reductions.extreme, traits=Trait.PRIMITIVE | Trait.KEEPS_CONTIGUOUS)
declare("aten.arange.start_step", type_rule=creation.arange, traits=Trait.PRIMITIVE | Trait.CONTIGUOUS)
declare("aten.argmax", "aten.argmin", type_rule=reductions.position, traits=Trait.PRIMITIVE | Trait.KEEPS_CONTIGUOUS)
declare(
    "aten.atan2", "aten.div.Scalar", "aten.div.Tensor", type_rule=elementwise.binary_floating, traits=Trait.PRIMITIVE
)
declare(
    "aten.bitwise_not", "aten.ceil", "aten.floor", "aten.neg", "aten.relu", "aten.round",
    type_rule=elementwise.unchanged, traits=Trait.PRIMITIVE,
)  # fmt: skip
declare("aten.bmm", type_rule=products.bmm, traits=Trait.PRIMITIVE | Trait.PRODUCT | Trait.CONTIGUOUS)
declare("aten.broadcast_to", type_rule=views.expand, traits=Trait.PRIMITIVE | Trait.MOVES)
declare("aten.cat", type_rule=arranging.cat, traits=Trait.PRIMITIVE | Trait.MOVES | Trait.KEEPS_CONTIGUOUS)
declare("aten.clamp", "aten.clamp.Tensor", type_rule=elementwise.ternary, traits=Trait.PRIMITIVE)
declare("aten.complex", type_rule=elementwise.make_complex, traits=Trait.PRIMITIVE)
declare("aten.constant_pad_nd", type_rule=arranging.pad, traits=Trait.PRIMITIVE | Trait.MOVES | Trait.KEEPS_CONTIGUOUS)
declare(
    "aten.convolution",
    type_rule=windows.convolution,
    traits=Trait.PRIMITIVE | Trait.PRODUCT | Trait.CHANNELS_FIRST | Trait.KEEPS_FORMAT,
)
declare(
    "aten.cos", "aten.exp", "aten.expm1", "aten.log", "aten.log1p", "aten.reciprocal", "aten.rsqrt", "aten.sin",
    type_rule=elementwise.unary_floating, traits=Trait.PRIMITIVE | Trait.NEEDS_RANGE,
)  # fmt: skip
declare(
    "aten.erf", "aten.sigmoid", "aten.sqrt", "aten.tanh", type_rule=elementwise.unary_floating, traits=Trait.PRIMITIVE
)
declare(
    "aten.pow.Scalar", "aten.pow.Tensor_Scalar", "aten.pow.Tensor_Tensor",
    type_rule=elementwise.promoting, traits=Trait.PRIMITIVE | Trait.NEEDS_RANGE,
)  # fmt: skip
declare("aten.cumsum", type_rule=reductions.scan, traits=Trait.PRIMITIVE | Trait.CONTIGUOUS)
declare("aten.div.Scalar_mode", "aten.div.Tensor_mode", type_rule=elementwise.divide, traits=Trait.PRIMITIVE)
declare(
    "aten.eq.Scalar", "aten.eq.Tensor", "aten.ge.Scalar", "aten.ge.Tensor", "aten.gt.Scalar", "aten.gt.Tensor",
    "aten.le.Scalar", "aten.le.Tensor", "aten.logical_and", "aten.logical_or", "aten.logical_xor", "aten.lt.Scalar",
    "aten.lt.Tensor", "aten.ne.Scalar", "aten.ne.Tensor", type_rule=elementwise.comparison,
    traits=Trait.PRIMITIVE,
)  # fmt: skip
declare("aten.flip", type_rule=arranging.flip, traits=Trait.PRIMITIVE | Trait.MOVES | Trait.KEEPS_CONTIGUOUS)
declare("aten.full", type_rule=creation.full, traits=Trait.PRIMITIVE | Trait.CONTIGUOUS)
declare("aten.gather", type_rule=indexing.gather, traits=Trait.PRIMITIVE | Trait.MOVES | Trait.CONTIGUOUS)
declare("aten.index_select", type_rule=indexing.index_select, traits=Trait.PRIMITIVE | Trait.MOVES | Trait.CONTIGUOUS)
declare("aten.logical_not", "aten.signbit", type_rule=elementwise.predicate, traits=Trait.PRIMITIVE)
declare("aten.mm", type_rule=products.mm, traits=Trait.PRIMITIVE | Trait.PRODUCT | Trait.CONTIGUOUS)
declare("aten.permute", type_rule=views.permute, traits=Trait.PRIMITIVE | Trait.MOVES)
declare(
    "aten.prod.dim_int",
    "aten.sum.dim_IntList",
    type_rule=reductions.sum_over,
    traits=Trait.PRIMITIVE | Trait.KEEPS_CONTIGUOUS,
)
declare("aten.rsub.Scalar", type_rule=elementwise.promoting, traits=Trait.PRIMITIVE | Trait.POINTWISE)
declare("aten.scatter.src", type_rule=indexing.scatter, traits=Trait.PRIMITIVE | Trait.KEEPS_CONTIGUOUS)
declare("aten.slice.Tensor", type_rule=views.slice_, traits=Trait.PRIMITIVE | Trait.MOVES)
declare("aten.slice_scatter", type_rule=views.slice_scatter, traits=Trait.PRIMITIVE | Trait.MOVES)
declare("aten.sort", type_rule=reductions.sort, traits=Trait.PRIMITIVE | Trait.KEEPS_CONTIGUOUS)
declare("aten.squeeze.dim", type_rule=views.squeeze_dim, traits=Trait.PRIMITIVE | Trait.RESHAPE)
declare("aten.to.dtype", type_rule=elementwise.to_dtype, traits=Trait.PRIMITIVE | Trait.LIKE_INPUT)
declare("aten.transpose.int", type_rule=views.transpose, traits=Trait.PRIMITIVE | Trait.MOVES)
declare("aten.uniform", type_rule=creation.random_like, traits=Trait.PRIMITIVE)
declare("aten.unsqueeze", type_rule=views.unsqueeze, traits=Trait.PRIMITIVE | Trait.RESHAPE)
declare("aten.view", type_rule=views.view, traits=Trait.PRIMITIVE | Trait.RESHAPE)
declare("aten.where.self", type_rule=elementwise.where, traits=Trait.PRIMITIVE)
declare("prim.NumToTensor.Scalar", type_rule=creation.number_to_tensor, traits=Trait.PRIMITIVE | Trait.CONTIGUOUS)


declare("aten.view.dtype", type_rule=views.view_dtype, traits=Trait.PRIMITIVE)
declare("aten.size.int", traits=Trait.PRIMITIVE)
