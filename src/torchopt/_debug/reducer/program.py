"""A module under reduction, with the inputs that go with it. It lives for one edit, in a process of its own."""

from __future__ import annotations

import contextlib
import re
from functools import cached_property
from typing import Any

from torchopt._core.ir.bindings import ir
from torchopt._core.ir.names import name_in

_TERMINATOR = re.compile(r"yield|return|terminator|condition|\.init")


def children(op: Any) -> list[Any]:
    return [child.operation for region in op.regions for block in region.blocks for child in block]


def descendants(op: Any) -> list[Any]:
    """Each op comes before the ops inside it, so erasing in reverse order is safe."""
    found = []

    def visit(inner: Any) -> Any:
        found.append(inner)
        return ir.WalkResult.ADVANCE

    op.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found[1:]


def is_used(value: Any) -> bool:
    return any(True for _ in value.uses)


def is_unused(op: Any) -> bool:
    return not any(map(is_used, op.results))


def is_terminator(op: Any) -> bool:
    return bool(len(op.successors) or (not len(op.results) and _TERMINATOR.search(op.name)))


def text_of(op: Any, attribute: str) -> str:
    return name_in(op.attributes[attribute])


def return_of(function: Any) -> Any:
    return body_of(function).operations[-1].operation


def body_of(function: Any) -> Any:
    return function.regions[0].blocks[0]


class Program:
    def __init__(self, root: Any, inputs: bytes | None, blamed_line: int = 0) -> None:
        self.root = root
        self.blamed_line = blamed_line
        self.inputs = inputs  # an `.npz` file, or None for random inputs
        self.ops = descendants(root)
        self.functions = {text_of(op, "sym_name"): op for op in self.ops if op.name == "func.func"}
        self.root_object = next((op for op in reversed(self.ops) if op.name == "torch.nn_module"), None)

    @cached_property
    def methods(self) -> dict[tuple[str, str], Any]:
        """Each `torch.method`, by the type of its objects and its name."""
        return {
            (object_type(op.parent), text_of(op, "name")): op for op in self.ops if op.name == "torch.method"
        }  # fmt: skip

    def callee(self, op: Any) -> Any:
        """The function that a call runs, or None."""
        if op.name == "torch.prim.CallMethod":
            method = self.methods.get((str(op.operands[0].type), text_of(op, "name")))
            return method and self.functions.get(name_in(method.attributes["function"]))
        return self.functions.get(name_in(op.attributes["callee"])) if op.name == "func.call" else None

    @cached_property
    def entries(self) -> list[Any]:
        """The functions of one block that nothing calls, whose signatures are free to change."""
        called = set(map(self.callee, self.ops))
        return [
            function
            for function in self.functions.values()
            if function not in called
            and len(function.regions[0].blocks) == 1
            and return_of(function).name == "func.return"
        ]

    def entry_around(self, op: Any) -> Any:
        while op is not None and op.name != "func.func":
            op = op.parent
        return op if op is not None and op in self.entries else None

    @cached_property
    def observed(self) -> dict[Any, Any]:
        """The first value that each result takes when the program runs, as far as it can be run."""
        from torchopt._runtime.interpreter.entries import choose_entry, find_entries
        from torchopt._runtime.interpreter.errors import CannotRun
        from torchopt._runtime.interpreter.machine import Settings
        from torchopt._runtime.interpreter.outline import needs_compiler
        from torchopt._runtime.interpreter.random_inputs import with_random_inputs
        from torchopt._runtime.interpreter.run import execute

        values: dict[Any, Any] = {}

        def record(op: Any, _: list[Any], results: list[Any]) -> None:
            for result, value in zip(op.results, results):
                if result not in values:
                    values[result] = value.clone() if hasattr(value, "clone") else value

        def run(inputs: list[Any]) -> None:
            with contextlib.suppress(CannotRun):
                execute(self.root, inputs, None, Settings(observer=record))

        with contextlib.suppress(CannotRun):
            if needs_compiler(self.root):
                return values
            if self.inputs is not None:
                run(self._tensors())
            else:
                entries = find_entries(self.root)
                with_random_inputs(self.root, entries[choose_entry(entries, None)], run)
        return values

    def add_argument(self, function: Any, value: Any) -> Any:
        """A new argument that can stand for `value`, with the type and the data that it had in a run."""
        attributes, known = self.argument_attributes(function), {}
        needs_bound = re.match(r"!torch\.(tensor|vtensor$|vtensor<\*|vtensor<.*unk>)", str(value.type))
        seen = self.observed.get(value) if needs_bound or self.inputs is not None else None
        if needs_bound and hasattr(seen, "shape"):
            from torchopt._runtime.interpreter.tensors import type_of_tensor

            known["torch.type_bound"] = ir.TypeAttr.get(ir.Type.parse(type_of_tensor(seen).text))
        elif needs_bound and "<[" in str(value.type):
            bound = str(value.type).replace("!torch.tensor", "!torch.vtensor")
            known["torch.type_bound"] = ir.TypeAttr.get(ir.Type.parse(bound))
        if self.inputs is not None:
            from torchopt._runtime.interpreter.entries import flatten

            self._set_tensors(None if seen is None else [*self._tensors(), *flatten([seen])])
        argument = body_of(function).add_argument(value.type, ir.Location.unknown())
        self.update_signature(function, [*attributes, ir.DictAttr.get(known)])
        return argument

    def remove_argument(self, function: Any, index: int) -> None:
        attributes, arguments = self.argument_attributes(function), body_of(function).arguments
        is_input = [not str(argument.type).startswith("!torch.nn.Module") for argument in arguments]
        if self.inputs is not None and is_input[index] and len(tensors := self._tensors()) == sum(is_input):
            del tensors[sum(is_input[:index])]
            self._set_tensors(tensors)
        body_of(function).erase_argument(index)
        self.update_signature(function, attributes[:index] + attributes[index + 1 :])

    def set_results(self, function: Any, values: list[Any]) -> None:
        old = return_of(function)
        ir.Operation.create("func.return", [], values, loc=old.location, ip=ir.InsertionPoint(old))
        old.erase()
        if "res_attrs" in function.attributes:
            del function.attributes["res_attrs"]
        self.update_signature(function, self.argument_attributes(function))

    def argument_attributes(self, function: Any) -> list[Any]:
        if "arg_attrs" in function.attributes:
            return list(function.attributes["arg_attrs"])
        return [ir.DictAttr.get({})] * len(body_of(function).arguments)

    def update_signature(self, function: Any, argument_attributes: list[Any]) -> None:
        inputs = [argument.type for argument in body_of(function).arguments]
        results = [value.type for value in return_of(function).operands]
        function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(inputs, results))
        function.attributes["arg_attrs"] = ir.ArrayAttr.get(argument_attributes)

    def _tensors(self) -> list[Any]:
        from torchopt._runtime.interpreter.arrays import unpack_inputs

        return unpack_inputs(self.inputs or b"", "the reproducer")

    def _set_tensors(self, tensors: list[Any] | None) -> None:
        from torchopt._runtime.interpreter.arrays import pack

        self.inputs = None if tensors is None else pack("in", tensors)


def object_type(class_op: Any) -> str:
    return f"!torch.nn.Module<{class_op.attributes['sym_name']}>"
