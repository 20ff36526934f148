"""RNN, GRU and LSTM, as loops over time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torchopt._importers.onnx.node import Maybe, Node, chosen
from torchopt._importers.onnx.ops.activations import Activation, activations_of
from torchopt.api import Scalar, Tensor, onnx_op
from torchopt.api.shapes import (
    filled,
    narrow,
    permute,
    pick,
    select,
    stack,
    swap_axes,
    unhalved,
)


def _run(
    node: Node, cell: Callable[..., list[Tensor]], usual: list[str], x: Tensor, weight: Tensor, recurrence: Tensor,
    bias: Maybe, lengths: Maybe, initial: Sequence[Maybe], *, hidden_size: int = 0, direction: str = "forward",
    layout: int = 0, clip: float | None = None, activations: Sequence[str] = (), activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (), rounded: Activation | None = None,
) -> tuple[Tensor, ...]:  # fmt: skip
    """`cell(side, functions, projected input, projected state, recurrence, its bias, *states)` gives the next states.

    `rounded` is applied to the input and to the state before they are multiplied with the weights.
    """
    aten, dtype, rounded = node.aten, x.dtype, rounded or unhalved
    x = rounded(swap_axes(x, 0, 1) if layout else x)
    weight, recurrence = unhalved(weight), unhalved(recurrence)
    bias, *initial = (None if each is None else unhalved(each) for each in (bias, *initial))
    (steps, batch, _), width = node.sizes(x), recurrence.size(2)
    backwards = chosen("direction", direction, {"forward": [False], "reverse": [True], "bidirectional": [False, True]})
    functions = activations_of(
        node, activations or usual * len(backwards), alpha=activation_alpha, beta=activation_beta
    )
    if clip is not None:
        functions = [partial(lambda function, y: function(y.clamp(-clip, clip)), function) for function in functions]

    def one_way(side: int) -> list[Tensor]:
        gates = weight.size(1)
        biases = [None if bias is None else narrow(pick(bias, 0, side), 0, start, gates) for start in (0, gates)]
        projected, own = x.linear(pick(weight, 0, side), biases[0]), pick(recurrence, 0, side)
        zeros = filled(aten, [batch, width], 0, x.dtype)
        states = [zeros if state is None else aten.cast(pick(state, layout, side), zeros.type) for state in initial]

        def step(trip: Scalar, outputs: Tensor, *states: Tensor) -> list[Tensor]:
            time = steps - 1 - trip if backwards[side] else trip
            recurrent = rounded(states[0]).linear(own, biases[1])
            following = cell(
                side, functions[side * len(usual) :], pick(projected, 0, time), recurrent, own, biases[1], *states
            )
            output = following[0]
            if lengths is not None:
                is_live = (lengths > time).unsqueeze(1)
                following, output = (
                    [select(is_live, new, old) for new, old in zip(following, states)],
                    select(is_live, output, 0),
                )
            return [outputs.select_scatter(aten.cast(output, zeros.type), 0, time), *following]

        outputs, *states = aten.loop(steps, [filled(aten, [steps, batch, width], 0, x.dtype), *states], step)
        if lengths is not None:  # an empty sequence ends in zeros, whatever its first state was
            states = [select((lengths > 0).unsqueeze(1), state, 0) for state in states]
        return [each.to(dtype) for each in (outputs, *states)]

    outputs, *finals = zip(*map(one_way, range(len(backwards))))
    joined = stack(outputs, 1)
    return permute(joined, [2, 0, 1, 3]) if layout else joined, *(stack(sides, layout) for sides in finals)


def _gates(x: Tensor, count: int, dim: int = 1) -> list[Tensor]:
    width = x.size(dim) // count
    return [narrow(x, dim, at * width, width) for at in range(count)]


@onnx_op("RNN")
def rnn(
    node: Node,
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Maybe = None,
    lengths: Maybe = None,
    hidden: Maybe = None,
    **settings: Any,
) -> tuple[Tensor, ...]:
    def cell(_side: int, functions: list[Activation], given: Tensor, recurrent: Tensor, *_: Any) -> list[Tensor]:
        return [functions[0](given + recurrent)]

    return _run(node, cell, ["tanh"], x, weight, recurrence, bias, lengths, [hidden], **settings)


@onnx_op("GRU")
def gru(
    node: Node, x: Tensor, weight: Tensor, recurrence: Tensor, bias: Maybe = None, lengths: Maybe = None,
    hidden: Maybe = None, *, linear_before_reset: int = 0, **settings: Any,
) -> tuple[Tensor, ...]:  # fmt: skip
    def cell(
        _side: int,
        functions: list[Activation],
        given: Tensor,
        own_part: Tensor,
        own: Tensor,
        shift: Maybe,
        state: Tensor,
    ) -> list[Tensor]:
        inputs, recurrent = _gates(given, 3), _gates(own_part, 3)
        update, reset = (functions[0](inputs[at] + recurrent[at]) for at in (0, 1))
        if linear_before_reset:
            memory = reset * recurrent[2]
        else:
            memory = (reset * state).linear(_gates(own, 3, 0)[2], None if shift is None else _gates(shift, 3, 0)[2])
        return [(1 - update) * functions[1](inputs[2] + memory) + update * state]

    return _run(node, cell, ["sigmoid", "tanh"], x, weight, recurrence, bias, lengths, [hidden], **settings)


@onnx_op("LSTM")
def lstm(
    node: Node, x: Tensor, weight: Tensor, recurrence: Tensor, bias: Maybe = None, lengths: Maybe = None,
    hidden: Maybe = None, memory: Maybe = None, peepholes: Maybe = None, *, input_forget: int = 0, **settings: Any,
) -> tuple[Tensor, ...]:  # fmt: skip
    def cell(side: int, functions: list[Activation], given: Tensor, recurrent: Tensor, *rest: Any) -> list[Tensor]:
        def gate(at: int, seen: Tensor) -> Tensor:
            return functions[0](
                sums[at] if peepholes is None else sums[at] + _gates(pick(peepholes, 0, side), 3, 0)[at] * seen
            )

        sums, old = _gates(given + recurrent, 4), rest[-1]
        takes = gate(0, old)
        new = (1 - takes if input_forget else gate(2, old)) * old + takes * functions[1](sums[3])
        last = functions[2].args[0] if settings.get("clip") is not None else functions[2]  # type: ignore[attr-defined]
        return [gate(1, new) * last(new), new]

    return _run(
        node, cell, ["sigmoid", "tanh", "tanh"], x, weight, recurrence, bias, lengths, [hidden, memory], **settings
    )
