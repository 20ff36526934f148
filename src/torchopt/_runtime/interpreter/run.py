"""Runs a module, whatever its stage: Torch ops on eager PyTorch, and all others as compiled code."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import torch

from torchopt._core.ir.locations import frames_of
from torchopt._core.ir.names import name_in
from torchopt._core.ir.signature_attributes import INITIAL_STATE, SEED, STATE
from torchopt._runtime.interpreter.entries import (
    bind_inputs,
    choose_entry,
    find_entries,
    flatten,
    root_instance,
)
from torchopt._runtime.interpreter.errors import CannotRun
from torchopt._runtime.interpreter.isolation import isolated
from torchopt._runtime.interpreter.machine import Machine, Settings
from torchopt._runtime.interpreter.outline import needs_compiler, symbol_name
from torchopt._runtime.interpreter.random_inputs import with_random_inputs


class Call(NamedTuple):
    results: list[torch.Tensor]  # flattened, and without the state
    inputs_after: list[torch.Tensor]  # the inputs as the call left them


class Outcome(NamedTuple):
    calls: list[Call]
    random_op: CannotRun | None
    uninitialized_op: CannotRun | None


def run_module(native_module: Any, inputs: list[torch.Tensor], entry: str | None = None) -> list[torch.Tensor]:
    """The flattened results of one call from the initial state. Neither the module nor the inputs change.

    Numbers come back as tensors of rank 0, and a signless `i8` as `int8`. Raises `CannotRun`.
    """
    root = native_module.operation

    def run() -> list[torch.Tensor]:
        return execute(root, inputs, entry, Settings()).calls[0].results

    return isolated(run) if needs_compiler(root) else run()


def run_isolated(root: Any, inputs: list[torch.Tensor] | None, entry: str | None, seed: int) -> list[torch.Tensor]:
    """Like `run_module`, but safe from any crash, and with random inputs in place of None."""
    entries = find_entries(root)
    name = choose_entry(entries, entry)

    def run(chosen: list[torch.Tensor]) -> list[torch.Tensor]:
        return isolated(lambda: execute(root, chosen, name, Settings(seed=seed)).calls[0].results)

    return run(inputs) if inputs is not None else with_random_inputs(root, entries[name], run, seed)[1]


def execute(
    root: Any, inputs: list[torch.Tensor], entry_name: str | None, settings: Settings, calls: int = 1
) -> Outcome:
    """Calls an entry `calls` times, each with the state that the last left. Use `isolated` for compiled code."""
    entries = find_entries(root)
    name = choose_entry(entries, entry_name)
    entry, done = entries[name], []
    bound = [bind_inputs(name, entry, inputs, settings.in_float64) for _ in range(calls)]
    with torch.no_grad(), torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.default_generator.manual_seed(settings.seed)
        machine = Machine(root, settings)
        receiver = [machine.globals[root_instance(machine.root)]] if entry.is_method else []
        state = machine.call(INITIAL_STATE, []) if entry.state_count else []
        if STATE in entry.function.attributes and name_in([*entry.function.attributes[STATE]][-1]) == SEED:
            state[-1] = torch.tensor(settings.seed)
            machine.random_op = CannotRun(f"`{name}` draws random numbers", frames_of(entry.function.location))
        for arguments, copies in bound:
            results = machine.call(symbol_name(entry.function), [*receiver, *arguments, *state])
            own_count = len(results) - entry.state_count
            state = results[own_count:]
            done.append(Call(flatten(results[:own_count]), flatten(copies)))
    return Outcome(done, machine.random_op, machine.uninitialized_op)
