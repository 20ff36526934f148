"""Random numbers as a hash (SplitMix64) of the seed, the op, the trips of the loops around it, and the position."""

from __future__ import annotations

from typing import Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.registry import Lowerings, Site, known
from torchopt._backends.seeds import seed_of
from torchopt._core.facts import dtypes
from torchopt._core.facts.dtypes import INT64, UINT64, widened
from torchopt._core.rewrite.decompositions import Declined

_GOLDEN = 0x9E3779B97F4A7C15
# As many random bits as the dtype holds exactly, so that rounding never reaches the upper limit.
_BITS = {dtypes.FLOAT64: 53, dtypes.FLOAT32: 24, dtypes.FLOAT16: 11}

lowers = Lowerings()  # for the targets that have integers of 64 bits


@lowers("uniform")
def _uniform(site: Site, x: Array, low: Any, high: Any, generator: Any) -> Array:
    if known(generator, "the generator") is not None:
        raise Declined("a torch.Generator has no counterpart at run time")
    emit, dtype, bits = site.emit, widened(x.dtype), _BITS.get(x.dtype, 8)

    def draw(key: Array, position: Array) -> Array:
        unit = emit.binary("shr", _hashed(key, position), 64 - bits).to(dtype) * 2.0**-bits
        return (unit * (emit.array(high, dtype) - low) + low).to(x.dtype)

    return emit.map(draw, _key(site), emit.iota(x.numel, INT64)).reshape(x.shape)


def _key(site: Site) -> Array:
    """A number that differs each time that any random op runs."""
    emit, op, counters = site.emit, site.op, []
    while op.parent is not None and op.name != "func.func":
        block, op = op.require_live(), op.parent
        if op.name.endswith((".for", ".while")):  # a lowered loop has its counter first
            counters.append(emit.loop_counter(block))
    emit.draws += 1
    seed = emit.op("torch_c.to_builtin_tensor", [seed_of(op)], (), INT64)
    key = emit.map(lambda value: _hashed(value.to(UINT64), emit.array(0, INT64)), seed)
    for number in (emit.array(emit.draws, INT64), *counters):
        key = emit.map(_hashed, key, number)
    return key


def _hashed(key: Array, number: Array) -> Array:
    state = key + (number.to(UINT64) + 1) * _GOLDEN
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        state = (state ^ state.emitter.binary("shr", state, shift)) * factor
    return state
