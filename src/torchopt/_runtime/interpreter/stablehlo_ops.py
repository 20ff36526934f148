"""The StableHLO ops that the library cannot compile. The bodies of `sort` and `scatter` run on whole tensors."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torchopt._runtime.interpreter.errors import CannotRun
from torchopt._runtime.interpreter.outline import operations
from torchopt._runtime.interpreter.tensors import element_dtype, read_literal, torch_dtype

Tensors = list[torch.Tensor]

_ELEMENTWISE: dict[str, Callable[..., torch.Tensor]] = {
    "add": torch.add, "subtract": torch.sub, "multiply": torch.mul, "maximum": torch.maximum, "minimum": torch.minimum,
    "and": torch.bitwise_and, "or": torch.bitwise_or, "xor": torch.bitwise_xor, "not": torch.bitwise_not,
    "negate": torch.neg, "abs": torch.abs, "select": torch.where, "is_finite": torch.isfinite,
    "real": torch.real, "imag": torch.imag,
}  # fmt: skip
_COMPARISONS = {"EQ": torch.eq, "NE": torch.ne, "LT": torch.lt, "LE": torch.le, "GT": torch.gt, "GE": torch.ge}
_SAME_WIDTH = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
ON_SHAPES = tuple(
    "stablehlo." + name for name in ("reverse", "get_dimension_size", "dynamic_reshape", "dynamic_broadcast_in_dim")
)


def on_shapes(op: Any, operands: Tensors) -> Tensors:
    x = operands[0]
    if op.name == "stablehlo.reverse":
        return [x.flip(list(op.attributes["dimensions"]))]
    if op.name == "stablehlo.get_dimension_size":
        return [torch.tensor(x.shape[op.attributes["dimension"].value], dtype=torch.int32)]
    shape = operands[1].tolist()
    if op.name == "stablehlo.dynamic_reshape":
        return [x.reshape(shape)]
    padded = x.reshape([*x.shape, *[1] * (len(shape) - x.dim())])
    return [padded.movedim(list(range(x.dim())), list(op.attributes["broadcast_dimensions"])).expand(shape).clone()]


def convolution(op: Any, operands: Tensors) -> Tensors:
    attributes, count = op.attributes, operands[0].dim() - 2
    if attributes["batch_group_count"].value != 1 or "window_reversal" in attributes or not 1 <= count <= 3:
        raise CannotRun("this form of `stablehlo.convolution` cannot be run with groups and dynamic sizes")

    def steps(name: str) -> list[int]:
        return list(attributes[name]) if name in attributes else [1] * count

    layouts = [found.split(", ") for found in re.findall(r"\[([^\]]*)\]", str(attributes["dimension_numbers"]))]
    image, kernel, result = (
        [layout.index(label) for label in (*labels, *map(str, range(count)))]
        for layout, labels in zip(layouts, ("bf", "oi", "bf"))
    )
    dtype = torch_dtype(element_dtype(op.result.type.element_type))
    x, weight = operands[0].permute(image).to(dtype), operands[1].permute(kernel).to(dtype)
    spread = x.new_zeros(*x.shape[:2], *((n - 1) * step + 1 for n, step in zip(x.shape[2:], steps("lhs_dilation"))))
    spread[(..., *(slice(None, None, step) for step in steps("lhs_dilation")))] = x
    if "padding" in attributes:
        spread = torch.nn.functional.pad(spread, read_literal(attributes["padding"]).flip(0).flatten().tolist())
    groups, none = attributes["feature_group_count"].value, [0] * count
    found = torch.convolution(
        spread, weight, None, steps("window_strides"), none, steps("rhs_dilation"), False, none, groups
    )
    return [found.movedim(list(range(count + 2)), result).contiguous()]


def sort(op: Any, operands: Tensors, outer: dict[Any, Any]) -> Tensors:
    """A stable sort, by a network of comparisons, since the comparator can be any function."""
    dim = op.attributes["dimension"].value if "dimension" in op.attributes else -1
    rows = [operand.movedim(dim, -1) for operand in operands]
    comes_before = _body(op, outer)
    order = torch.arange(rows[0].shape[-1]).expand(rows[0].shape).clone()

    def precedes(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        return comes_before([row.gather(-1, side) for row in rows for side in (left, right)])[0]

    for low, high in _sorting_network(order.shape[-1]):
        first, second = order[..., low], order[..., high]
        forward, backward = precedes(first, second), precedes(second, first)
        swap = torch.where(forward == backward, second < first, backward)
        order[..., low], order[..., high] = torch.where(swap, second, first), torch.where(swap, first, second)
    return [row.gather(-1, order).movedim(-1, dim) for row in rows]


def _sorting_network(length: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """The rounds of a bitonic sort. Positions past the end stand for items that are in place already."""
    positions = torch.arange(length)
    for level in range(1, max(length - 1, 0).bit_length() + 1):
        for mask in [(1 << level) - 1, *(1 << step for step in reversed(range(level - 1)))]:
            partners = positions ^ mask
            paired = (positions < partners) & (partners < length)
            yield positions[paired], partners[paired]


def scatter(op: Any, operands: Tensors, outer: dict[Any, Any]) -> Tensors:
    count = len(operands) // 2
    inputs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    results = [tensor.contiguous().clone().view(-1) for tensor in inputs]
    if updates[0].numel():
        targets = _scatter_targets(str(op.attributes["scatter_dimension_numbers"]), inputs[0], indices, updates[0])
        combine = _body(op, outer)
        targets, pending = targets.reshape(-1).sort(stable=True)
        targets, pending = targets[targets >= 0], pending[targets >= 0]
        # Updates of one element take turns, in their order.
        turn = torch.arange(len(targets)) - torch.searchsorted(targets, targets)
        flat_updates = [update.reshape(-1) for update in updates]
        for chosen in turn.argsort(stable=True).split(turn.bincount().tolist()) if len(turn) else ():
            at, source = targets[chosen], pending[chosen]
            combined = combine([result[at] for result in results] + [update[source] for update in flat_updates])
            for result, values in zip(results, combined):
                result[at] = values
    return [result.view(tensor.shape) for result, tensor in zip(results, inputs)]


def _scatter_targets(numbers: str, tensor: torch.Tensor, indices: torch.Tensor, update: torch.Tensor) -> torch.Tensor:
    """For each element of `update`, its flat position in `tensor`, or -1 if that is out of bounds."""

    def field(name: str) -> list[int]:
        found = re.search(rf"\b{name} = (\[[^\]]*\]|\d+)", numbers)
        return [int(number) for number in re.findall(r"\d+", found[1])] if found else []

    window_dims, batching_dims = field("update_window_dims"), field("input_batching_dims")
    vector_dim = (field("index_vector_dim") or [0])[0]
    vectors = (indices.unsqueeze(-1) if vector_dim == indices.dim() else indices.movedim(vector_dim, -1)).long()
    grid = [
        torch.arange(size).view([-1 if other == dim else 1 for other in range(update.dim())])
        for dim, size in enumerate(update.shape)
    ]
    which_vector = [grid[dim] for dim in range(update.dim()) if dim not in window_dims]
    starts = vectors[tuple(which_vector)]
    position = [torch.zeros(update.shape, dtype=torch.int64) for _ in tensor.shape]
    for component, dim in enumerate(field("scatter_dims_to_operand_dims")):
        position[dim] += starts[..., component]
    for dim, source in zip(batching_dims, field("scatter_indices_batching_dims")):
        position[dim] += which_vector[source - (source > vector_dim)]
    windowed = [dim for dim in range(tensor.dim()) if dim not in field("inserted_window_dims") + batching_dims]
    for dim, source in zip(windowed, window_dims):
        position[dim] += grid[source]
    flat, valid = torch.zeros(update.shape, dtype=torch.int64), torch.ones(update.shape, dtype=torch.bool)
    for coordinate, size in zip(position, tensor.shape):
        flat, valid = flat * size + coordinate, valid & (coordinate >= 0) & (coordinate < size)
    return torch.where(valid, flat, -1)


def _body(op: Any, outer: dict[Any, Any]) -> Callable[[Tensors], Tensors]:
    block = op.regions[0].blocks[0]
    *ops, end = operations(block)

    def evaluate(arguments: Tensors) -> Tensors:
        values = dict(zip(block.arguments, arguments))

        def read(user: Any) -> Tensors:
            return [values[value] if value in values else outer[value] for value in user.operands]

        for inner in ops:
            values[inner.result] = _elementwise(inner, read(inner))
        return [result.expand(arguments[0].shape) for result in read(end)]

    return evaluate


def _elementwise(op: Any, operands: Tensors) -> torch.Tensor:
    name = op.name.removeprefix("stablehlo.")
    dtype = torch_dtype(element_dtype(op.result.type.element_type))
    if name in _ELEMENTWISE:
        return _ELEMENTWISE[name](*operands)
    if name in ("constant", "arith.constant"):
        return read_literal(op.attributes["value"])
    if name in ("convert", "bitcast_convert"):
        return operands[0].to(dtype) if name == "convert" else operands[0].view(dtype)
    if name != "compare":
        raise CannotRun(f"`{op.name}` cannot be run in the body of `{op.parent.name}`")
    if "compare_type" in op.attributes and "TOTALORDER" in str(op.attributes["compare_type"]):
        operands = [_total_order(operand) for operand in operands]
    return _COMPARISONS[str(op.attributes["comparison_direction"])[-3:-1]](*operands)


def _total_order(floats: torch.Tensor) -> torch.Tensor:
    bits = floats.view(_SAME_WIDTH[floats.element_size()])
    return torch.where(bits < 0, bits ^ torch.iinfo(bits.dtype).max, bits)
