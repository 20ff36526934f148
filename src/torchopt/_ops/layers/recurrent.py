"""Recurrent cells, and layers of them as loops over time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torchopt._ops.rules import layers as layers_rules
from torchopt.api import Builder, Tensor, declare, op
from torchopt.api.shapes import (
    filled,
    flatten,
    iota,
    join,
    merge_axes,
    narrow,
    pick,
    reshape,
    select,
    split_axis,
    stack,
    swap_axes,
)

Maybe = Tensor | None
State = Sequence[Tensor]
# From the projected input, the projected hidden state and the state, the next state. Its first part is the output.
Cell = Callable[[Tensor, Tensor, State], State]


def _gates(x: Tensor, count: int) -> list[Tensor]:
    width = x.size(-1) // count
    return [narrow(x, x.rank - 1, at * width, width) for at in range(count)]


def _lstm(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    admit, forget, candidate, emit = _gates(from_input + from_hidden, 4)
    memory = forget.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * memory.tanh(), memory


def _gru(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    inputs, hiddens = _gates(from_input, 3), _gates(from_hidden, 3)
    reset, update = (inputs[0] + hiddens[0]).sigmoid(), (inputs[1] + hiddens[1]).sigmoid()
    candidate = (inputs[2] + reset * hiddens[2]).tanh()
    return (candidate + update * (state[0] - candidate),)


_CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda from_input, from_hidden, _state: ((from_input + from_hidden).tanh(),),
    "rnn_relu": lambda from_input, from_hidden, _state: ((from_input + from_hidden).relu(),),
}


def _scan(
    cell: Cell, x: Tensor, state: State, parameters: Sequence[Tensor], has_biases: bool, reverse: bool, present: Maybe
) -> State:
    """One direction of one layer over a time-major `x`: all outputs, and then the last state.

    Where `present` is false, a sequence has no element, and its state stays as it is.
    """
    aten, steps = x.builder, x.size(0)
    input_bias, hidden_bias = parameters[2:4] if has_biases else (None, None)
    projection = swap_axes(parameters[-1], 0, 1) if len(parameters) % 2 else None
    from_inputs, hidden_weight = x.linear(parameters[0], input_bias), swap_axes(parameters[1], 0, 1)

    def step(trip: Any, outputs: Tensor, *state: Tensor) -> State:
        time = steps - 1 - trip if reverse else trip
        from_hidden = state[0].mm(hidden_weight)
        from_hidden = from_hidden if hidden_bias is None else from_hidden + hidden_bias
        output, *rest = cell(pick(from_inputs, 0, time), from_hidden, state)
        output = output if projection is None else output.mm(projection)
        following = [output, *rest]
        if present is not None:
            following = [select(pick(present, 0, time).unsqueeze(1), new, old) for new, old in zip(following, state)]
        return outputs.slice_scatter(output.unsqueeze(0), 0, time, time + 1, 1), *following

    return aten.loop(steps, [filled(aten, [steps, x.size(1), state[0].size(1)], 0, x.dtype), *state], step)


def _packed(x: Tensor, present: Tensor) -> Tensor:
    return merge_axes(x, 0, 2).index_select(0, flatten(present).nonzero().squeeze(1))


def _unpacked(data: Tensor, counts: Tensor, batch: Any) -> tuple[Tensor, Tensor]:
    """Time-major, and which of its places hold an element. `counts` says how many sequences reach each time."""
    places = iota(data.builder, batch).unsqueeze(0)
    present = places < counts.unsqueeze(1)
    rows = select(present, (counts.cumsum(0) - counts).unsqueeze(1) + places, 0)
    return split_axis(data.index_select(0, flatten(rows)), 0, [counts.size(0), batch]), present


@op("aten._pack_padded_sequence")
def pack(aten: Builder, x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    x = swap_axes(x, 0, 1) if batch_first else x
    present = iota(aten, x.size(0)).unsqueeze(1) < lengths.unsqueeze(0)
    counts = present.sum([1])
    return _packed(x, present), counts.index_select(0, counts.nonzero().squeeze(1))


@op("aten._pad_packed_sequence")
def pad(
    aten: Builder, data: Tensor, counts: Tensor, batch_first: bool, fill: Any, length: Any
) -> tuple[Tensor, Tensor]:
    missing = aten.op("prim.max.int", length - counts.size(0), 0)
    x, present = _unpacked(
        data, counts.constant_pad_nd([0, missing], 0), aten.op("aten.Int.Tensor", pick(counts, 0, 0))
    )
    x = select(reshape(present, [x.size(0), x.size(1), *[1] * (x.rank - 2)]), x, fill)
    return swap_axes(x, 0, 1) if batch_first else x, present.sum([0])


def _register(name: str, cell: Cell) -> None:
    @op(f"aten.{name}_cell")
    def one_step(aten: Builder, x: Tensor, hidden: Any, *parameters: Maybe) -> Any:
        state = hidden if isinstance(hidden, list) else [hidden]
        following = cell(x.linear(*parameters[::2]), state[0].linear(*parameters[1::2]), state)
        return tuple(following) if isinstance(hidden, list) else following[0]

    @op(f"aten.{name}.data", type_rule=layers_rules.packed_sequences)
    def packed_layers(aten: Builder, data: Tensor, counts: Tensor, hidden: Any, *operands: Any) -> tuple[Tensor, ...]:
        x, present = _unpacked(data, counts, (hidden[0] if isinstance(hidden, list) else hidden).size(1))
        outputs, *finals = layers(aten, x, hidden, *operands, False, present=present)
        return _packed(outputs, present), *finals

    @op(f"aten.{name}.input")
    def layers(
        aten: Builder, x: Tensor, hidden: Any, parameters: list[Tensor], *settings: Any, present: Maybe = None
    ) -> tuple[Tensor, ...]:
        has_biases, depth, dropout, training, bidirectional, batch_first = settings
        initial, directions = hidden if isinstance(hidden, list) else [hidden], 2 if bidirectional else 1
        each = len(parameters) // (depth * directions)
        x, finals = swap_axes(x, 0, 1) if batch_first else x, []
        for layer in range(depth):
            x = x.dropout(dropout, training) if layer else x
            outputs = []
            for at in range(layer * directions, (layer + 1) * directions):
                state, own = [pick(part, 0, at) for part in initial], parameters[at * each : (at + 1) * each]
                output, *final = _scan(cell, x, state, own, has_biases, bool(at % directions), present)
                outputs.append(output)
                finals.append(final)
            x = join(outputs, 2)
        return swap_axes(x, 0, 1) if batch_first else x, *(stack(parts, 0) for parts in zip(*finals))


for _name, _cell in _CELLS.items():
    _register(_name, _cell)


declare(
    "aten.gru.input", "aten.lstm.input", "aten.rnn_relu.input", "aten.rnn_tanh.input",
    type_rule=layers_rules.padded_sequences,
)  # fmt: skip
