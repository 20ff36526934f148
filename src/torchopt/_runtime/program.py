"""A loaded program: a Python function on tensors that keeps the model's state."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any, Protocol

import numpy as np

from torchopt._core.ir.signature_attributes import INITIAL_STATE, SEED
from torchopt._runtime.signature import Signature
from torchopt._runtime.values import NumpyValues, checked, numpy_dtype, restored


class Engine(Protocol):
    """Runs the functions of one module. It keeps state in a form of its own, such as buffers on a device."""

    def call(
        self, signature: Signature, arguments: Sequence[np.ndarray], state: Sequence[Any]
    ) -> tuple[list[np.ndarray], list[Any]]:
        """The results and the next state. It may write to the state, and to the arguments that are `written`.

        A result shares no memory, unless it is the very array of the argument that it was written into.
        """

    def hold(self, array: np.ndarray) -> Any:
        """A copy, as a piece of state."""

    def read(self, held: Any, dtype: np.dtype) -> np.ndarray:
        """A copy of a piece of state."""

    def save(self, path: str) -> None: ...


class Program:
    """Call it as the model was called. The module's other functions are methods, and all share `state`."""

    __module__ = "torchopt"

    def __init__(self, engine: Engine, signatures: Mapping[str, Signature], prefers_torch: bool) -> None:
        """`prefers_torch` decides the kind of the results where the arguments do not."""
        self._engine, self._signatures, self._prefers_torch = engine, dict(signatures), prefers_torch
        self._slots = next((each.state for each in signatures.values() if each.state), ())
        self._has_seed = bool(self._slots) and self._slots[-1].name == SEED
        self._lock = threading.Lock()
        self._held: list[Any] = []
        self._lent: list[Any] | None = None  # the state as the caller has it, who may edit it until the next call
        self._default = _default_entry(signatures)
        self.reset()
        for name, signature in signatures.items():
            if name == "state" or name in vars(self):
                raise ValueError(f"the module has a function `{name}`, whose name a program needs; rename the method")
            if hasattr(Program, name):  # the model's own `reset` or `save` comes first
                setattr(self, name, partial(self._call, signature))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._default is None:
            raise RuntimeError(f"the module has no `forward`, so call one of its functions: {list(self._signatures)}")
        return self._call(self._default, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_signatures", ()):
            raise AttributeError(f"the module has no function `{name}`")
        return partial(self._call, self._signatures[name])

    def reset(self) -> None:
        """Puts the state back to what it was when the model was compiled."""
        if self._slots:
            start = Signature(INITIAL_STATE, (), (), self._slots, (), 0, (), None, (), ())
            with self._lock:
                self._held, self._lent = self._engine.call(start, (), ())[1], None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the artifact, which `torchopt.load` takes. It starts from the initial state, not the present one."""
        self._engine.save(os.fspath(path))

    @property
    def state(self) -> list[Any]:
        """The tensors that carry over from call to call. Later calls do not change the ones that it has given."""
        with self._lock:
            if self._lent is None:
                kind, slots = self._kind_of(()), self._slots[: len(self._slots) - self._has_seed]
                arrays = [self._engine.read(held, numpy_dtype(slot.held_as)) for held, slot in zip(self._held, slots)]
                self._lent = [kind.from_array(restored(array, slot)) for array, slot in zip(arrays, slots)]
            return self._lent

    @state.setter
    def state(self, tensors: Sequence[Any]) -> None:
        with self._lock:
            self._take_back(tensors)

    def _take_back(self, tensors: Sequence[Any]) -> None:
        if len(tensors) != (count := len(self._slots) - self._has_seed):
            raise ValueError(f"the state has {count} tensors, not {len(tensors)}")
        kind = self._kind_of(tensors)
        self._held[:count] = [self._engine.hold(checked(kind.to_array(x), x, s)) for x, s in zip(tensors, self._slots)]
        self._lent = None

    def _call(self, signature: Signature, /, *args: Any, **kwargs: Any) -> Any:
        return signature.nest(self._run(signature, signature.bind(args, kwargs)))

    def _run(self, signature: Signature, given: Sequence[Any]) -> list[Any]:
        """From flat arguments to flat results."""
        kind = self._kind_of(given)
        arrays = [checked(kind.to_array(x), x, slot) for x, slot in zip(given, signature.arguments)]
        if signature.size_checks:
            signature.check_sizes([array.shape for array in arrays])
        if signature.written:
            _check_written(signature, given, kind)
        with self._lock:
            if signature.state:
                self._prepare_state(kind)
                results, self._held = self._engine.call(signature, arrays, self._held)
            else:
                results = self._engine.call(signature, arrays, ())[0]
        if signature.written:
            _write_back(signature, given, arrays, results, kind)
        return [
            x.item() if slot.shape is None else kind.from_array(restored(x, slot))
            for x, slot in zip(results, signature.results)
        ]

    def _prepare_state(self, kind: NumpyValues) -> None:
        if self._lent is not None:
            self._take_back(self._lent)
        if self._has_seed:
            self._held[-1] = self._engine.hold(np.array(kind.draw_seed(), np.int64))

    def _kind_of(self, values: Sequence[Any]) -> NumpyValues:
        torch, is_torch = sys.modules.get("torch"), self._prefers_torch
        for value in values:
            if torch is not None and isinstance(value, torch.Tensor):
                return _kind(True)
            is_torch = is_torch and not isinstance(value, np.ndarray)
        return _kind(is_torch)


@cache
def _kind(is_torch: bool) -> NumpyValues:
    if not is_torch:
        return NumpyValues()
    from torchopt._runtime.torch_values import TorchValues

    return TorchValues()


def _default_entry(signatures: Mapping[str, Signature]) -> Signature | None:
    only = next(iter(signatures.values())) if len(signatures) == 1 else None
    return signatures.get("forward") or signatures.get("main") or only


def _check_written(signature: Signature, given: Sequence[Any], kind: NumpyValues) -> None:
    """The program was compiled for arguments that share no memory."""
    arrays = [kind.to_array(value) for value in given]
    for at, _ in signature.written:
        array, name = arrays[at], signature.arguments[at].name
        repeats = array.size and any(step == 0 and size > 1 for step, size in zip(array.strides, array.shape))
        if not hasattr(given[at], "__len__") or not array.flags.writeable or repeats:
            raise ValueError(f"the program writes `{name}`, which must be a tensor or an array that can be written")
        for other, slot in enumerate(signature.arguments):
            if other != at and np.shares_memory(array, arrays[other]):
                raise ValueError(f"the program writes `{name}`, which overlaps `{slot.name}`; pass a copy of one")


def _write_back(
    signature: Signature, given: Sequence[Any], arrays: list[np.ndarray], results: list[np.ndarray], kind: NumpyValues
) -> None:
    for at, result in signature.written:
        slot, new = signature.arguments[at], results[result]
        is_in_place = new is arrays[at] and np.may_share_memory(new, kind.to_array(given[at]))
        kind.write(given[at], None if is_in_place else restored(new, slot), slot.name)
    for at, result in signature.written:
        if results[result] is arrays[at] and signature.returns(result):
            results[result] = results[result].copy()
