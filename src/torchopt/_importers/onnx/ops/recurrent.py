"""RNN, GRU and LSTM, as loops over time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torchopt._importers.onnx.node import Node
from torchopt.api import Scalar, Tensor, onnx_op
from torchopt.api.shapes import (
    filled,
    narrow,
    permute,
    pick,
    select,
    stack,
    swap_axes,
)

Maybe = Tensor | None
Activation = Callable[[Tensor], Tensor]
# The function of each name, and the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (lambda x: x.relu(), ()),
    "tanh": (lambda x: x.tanh(), ()),
    "sigmoid": (lambda x: x.sigmoid(), ()),
    "softsign": (lambda x: x / (x.abs() + 1), ()),
    "softplus": (lambda x: x.softplus(), ()),
    "affine": (lambda alpha, beta, x: x * alpha + beta, (1.0, 0.0)),
    "leakyrelu": (lambda alpha, x: x.leaky_relu(alpha), (0.01,)),
    "thresholdedrelu": (lambda alpha, x: select(x > alpha, x, 0), (1.0,)),
    "scaledtanh": (lambda alpha, beta, x: (x * beta).tanh() * alpha, (1.0, 1.0)),
    "hardsigmoid": (lambda alpha, beta, x: (x * alpha + beta).clamp(0, 1), (0.2, 0.5)),
    "elu": (lambda alpha, x: x.elu(alpha), (1.0,)),
}


def activations_of(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    supplies, found = (iter(alphas), iter(betas)), []
    for name in names:
        function, defaults = _ACTIVATIONS[name.lower()]
        found.append(partial(function, *(next(supply, default) for supply, default in zip(supplies, defaults))))
    return list(found)


def _run(
    node: Node, cell: Callable[..., list[Tensor]], usual: list[str], x: Tensor, weight: Tensor, recurrence: Tensor,
    bias: Maybe, lengths: Maybe, initial: Sequence[Maybe], *, hidden_size: int = 0, direction: str = "forward",
    layout: int = 0, clip: float | None = None, activations: Sequence[str] = (), activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
) -> tuple[Tensor, ...]:  # fmt: skip
    """`cell(side, functions, projected input, recurrence, its bias, *states)` gives the next states."""
    aten, x = node.aten, swap_axes(x, 0, 1) if layout else x
    (steps, batch, _), width = node.sizes(x), recurrence.size(2)
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    functions = activations_of(activations or usual * len(backwards), activation_alpha, activation_beta)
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
            following = cell(side, functions[side * len(usual) :], pick(projected, 0, time), own, biases[1], *states)
            output = following[0]
            if lengths is not None:
                is_live = (lengths > time).unsqueeze(1)
                following, output = (
                    [select(is_live, new, old) for new, old in zip(following, states)],
                    select(is_live, output, 0),
                )
            return [outputs.select_scatter(aten.cast(output, zeros.type), 0, time), *following]

        return aten.loop(steps, [filled(aten, [steps, batch, width], 0, x.dtype), *states], step)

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
    def cell(
        _side: int, functions: list[Activation], given: Tensor, own: Tensor, shift: Maybe, state: Tensor
    ) -> list[Tensor]:
        return [functions[0](given + state.linear(own, shift))]

    return _run(node, cell, ["tanh"], x, weight, recurrence, bias, lengths, [hidden], **settings)


@onnx_op("GRU")
def gru(
    node: Node, x: Tensor, weight: Tensor, recurrence: Tensor, bias: Maybe = None, lengths: Maybe = None,
    hidden: Maybe = None, *, linear_before_reset: int = 0, **settings: Any,
) -> tuple[Tensor, ...]:  # fmt: skip
    def cell(
        _side: int, functions: list[Activation], given: Tensor, own: Tensor, shift: Maybe, state: Tensor
    ) -> list[Tensor]:
        inputs, recurrent = _gates(given, 3), _gates(state.linear(own, shift), 3)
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
    def cell(
        side: int, functions: list[Activation], given: Tensor, own: Tensor, shift: Maybe, state: Tensor, old: Tensor
    ) -> list[Tensor]:
        def gate(at: int, seen: Tensor) -> Tensor:
            return functions[0](
                sums[at] if peepholes is None else sums[at] + _gates(pick(peepholes, 0, side), 3, 0)[at] * seen
            )

        sums = _gates(given + state.linear(own, shift), 4)
        takes = gate(0, old)
        new = (1 - takes if input_forget else gate(2, old)) * old + takes * functions[1](sums[3])
        last = functions[2].args[0] if settings.get("clip") is not None else functions[2]  # type: ignore[attr-defined]
        return [gate(1, new) * last(new), new]

    return _run(
        node, cell, ["sigmoid", "tanh", "tanh"], x, weight, recurrence, bias, lengths, [hidden, memory], **settings
    )
