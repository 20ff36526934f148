"""Recurrent layers and fused transformer layers."""

from __future__ import annotations

from typing import Any

from torchopt._facts.sizes import product
from torchopt._facts.types import TensorType
from torchopt._rules.choices import rule
from torchopt._rules.common import flag, ranked
from torchopt._rules.registry import TypeConflict

Results = tuple[TensorType, ...]


def _run(x: TensorType, states: list[TensorType], bidirectional: Any) -> Results:
    """The output for each step, then the last value of each state."""
    if not states:
        raise TypeConflict("it needs an initial state")
    width = product([ranked(states[0], 3, what="the state")[2], 2 if flag(bidirectional) else 1])
    return x.with_shape((*x.sizes[:-1], width)), *(x.with_shape(state.sizes) for state in states)


@rule("lstm.input gru.input rnn_tanh.input rnn_relu.input")
def padded_sequences(x: TensorType, state: Any, *rest: Any) -> Results:
    return _run(x, state if isinstance(state, list) else [state], rest[-2])


@rule("lstm.data gru.data rnn_tanh.data rnn_relu.data")
def packed_sequences(x: TensorType, _batch_sizes: TensorType, state: Any, *rest: Any) -> Results:
    return _run(x, state if isinstance(state, list) else [state], rest[-1])


@rule("_transformer_encoder_layer_fwd")
def encoder_layer(x: TensorType, *_: Any) -> TensorType:
    return x.with_shape(x.sizes)
