"""Lists whose length depends on the run."""

import pytest
import torch
from harness import Refused, assert_same, backend, check_program, execute, run_passes, script_module
from torch import Tensor
from torch.utils._pytree import tree_leaves

pytestmark = pytest.mark.filterwarnings("ignore")
X = torch.tensor([[1.0, -2.0, 3.0], [0.5, 4.0, -1.0], [-3.0, 1.5, 0.25]])


def kept_indices(x: Tensor):
    kept: list[int] = []
    order = x[:, 0].argsort()
    while order.numel() > 0:
        kept.append(int(order[0]))
        order = order[1:][x[order[1:], 1] > x[kept[-1], 1]]
    return torch.tensor(kept), 1 in kept, sum(kept)


def chosen_floats(x: Tensor):
    chosen: list[float] = []
    for row in range(x.size(0)):
        if x[row, 0] > 0:
            chosen.append(float(x[row, 1]))
    return torch.tensor(chosen) * len(chosen)


def bits(x: Tensor):
    flags: list[bool] = (x[:, 0] > 0).tolist()
    number = 0
    for flag in flags:
        number = number * 2 + int(flag)
    return number


def recurrent(x: Tensor):
    state = torch.zeros(x.size(1))
    states: list[Tensor] = []
    for step in range(x.size(0)):
        state = torch.tanh(state + x[step])
        states += [state]
    states.reverse()
    return torch.stack(states, 1)


def stack_machine(x: Tensor):
    stack = [x[0], x[1]]
    for row in range(3):
        if x[row, 2] > 0:
            stack.append(stack[-1] + stack[-2])
        else:
            stack[-1] = stack[-1] * 2
    while len(stack) > 1 and bool(stack[-1].sum() > 6):
        stack[0] = stack[0] + stack.pop()
    return torch.cat(stack)


PROGRAMS = [(program, hidden) for program in (kept_indices, chosen_floats, bits, recurrent) for hidden in (False, True)]


@pytest.mark.parametrize("program, hide_sizes", [*PROGRAMS, (stack_machine, False)])
def test_list_matches_eager(program, hide_sizes):
    module = script_module(program, [X], hide_sizes)
    for step in ("torchscript-module-to-torch-backend-pipeline", backend("linalg")):
        run_passes(module, step)
        for x in (X, -X):
            assert_same(execute(module, [x]), tree_leaves(program(x)))


def test_items_that_may_differ_in_size_are_not_concatenated():
    def program(x: Tensor):
        parts: list[Tensor] = []
        for row in range(x.size(0)):
            parts.append(x[row, : row + 1])
        return torch.cat(parts)

    with pytest.raises(Refused, match="whose items may differ in size"):
        check_program(program, X, hide_sizes=True)


def test_an_item_that_is_written_later_is_refused():
    def program(x: Tensor):
        total, seen = x[0].clone(), [x[0]]
        for _ in range(int(x[0, 2])):
            seen.append(total)
            total += 1
        return torch.stack(seen)

    with pytest.raises(Refused, match="may or may not be an alias"):
        check_program(program, X)
