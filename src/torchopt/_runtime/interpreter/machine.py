"""Steps through functions: control flow, calls, module objects and global slots."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from torchopt._core.facts.types import TensorType, Type
from torchopt._core.ir.bindings import ir
from torchopt._core.ir.import_attributes import MAY_BE_EMPTY
from torchopt._core.ir.locations import frames_of
from torchopt._core.ir.names import name_in, quoted_in
from torchopt._core.ir.onnx_form import PREFIX
from torchopt._runtime.interpreter import stablehlo_ops
from torchopt._runtime.interpreter.containers import BUILT_IN, ON_CONTAINERS
from torchopt._runtime.interpreter.eager import base_name, extreme_of_any_count, find_kernel, has_operator
from torchopt._runtime.interpreter.engine import Engine
from torchopt._runtime.interpreter.errors import CannotRun, ProgramFailed
from torchopt._runtime.interpreter.outline import needs_compiler, op_name, operations, outline, symbol_name
from torchopt._runtime.interpreter.tensors import (
    describe,
    has_shape,
    read_literal,
    read_type,
    torch_dtype,
    widen,
    with_sign_of,
)

Values = dict[Any, Any]


class Settings(NamedTuple):
    observer: Callable[[Any, list[Any], list[Any]], None] | None = None  # gets each op, its operands and its results
    filler: int = 0  # what memory holds that the program leaves unset
    in_float64: bool = False  # widens every float, to show how much of a result is rounding error
    seed: int = 0
    external: Callable[[str, list[Any], list[Type]], list[Any]] | None = None  # runs a function that has no body


class Instance:
    """A `torch.nn_module`."""

    def __init__(self, class_name: str, slots: dict[str, Any]) -> None:
        self.class_name = class_name
        self.slots = slots


class _Instruction:
    """What is needed of a native op each time it runs."""

    def __init__(self, op: Any, type_of: Callable[[Any], Type]) -> None:
        self.op = op
        self.name = op_name(op)
        operands, results = op.operands, op.results
        self.operands = [operands[index] for index in range(len(operands))]
        self.results = [results[index] for index in range(len(results))]
        self.operand_types = [type_of(value) for value in self.operands]
        self.result_types = [type_of(value) for value in self.results]
        self.is_operator = op.name == "torch.operator"

    def attribute(self, name: str) -> Any:
        found = self.op.attributes[name]
        return name_in(found) if isinstance(found, ir.StringAttr | ir.FlatSymbolRefAttr) else found.value

    def block(self, index: int) -> Any:
        blocks = self.op.regions[index].blocks
        return blocks[0] if len(blocks) else None


class Machine:
    """One loaded module, whose state lasts from call to call."""

    def __init__(self, root: Any, settings: Settings) -> None:
        self._settings = settings
        self._types: dict[Any, Type] = {}
        self._code: dict[Any, list[_Instruction]] = {}
        self._slots: dict[str, Any] = {}
        self._methods: dict[tuple[str, str], str] = {}
        self._engine: Engine | None = None
        self.globals: Values = {}
        self.random_op: CannotRun | None = None  # the first op that drew random numbers
        self.uninitialized_op: CannotRun | None = None
        if needs_compiler(root):
            root = root.clone(False).operation
            self._engine = Engine(outline(root, per_location=settings.observer is not None))
            self.random_op = self._engine.random_op
        self.root = root
        top = operations(root.regions[0].blocks[0])
        self._functions = {symbol_name(op): op for op in top if op.name == "func.func"}
        for op in top:
            if op.name not in ("func.func", "builtin.module"):
                self._step(_Instruction(op, self._type_of), self.globals)

    def call(self, name: str, arguments: list[Any]) -> list[Any]:
        function = self._functions.get(name)
        if function is None and self._engine is not None:
            return self._engine.call(name, arguments)
        if function is None or len(function.regions[0].blocks) != 1:
            raise CannotRun(f"`@{name}` has no body, or has one of several blocks that holds Torch ops")
        return self._run_block(function.regions[0].blocks[0], arguments, {})

    def _type_of(self, value: Any) -> Type:
        native = value.type
        if native not in self._types:
            self._types[native] = read_type(native)
        return self._types[native]

    def _run_block(self, block: Any, arguments: list[Any], values: Values) -> list[Any]:
        """Returns the terminator's operands."""
        if block is None:
            return []
        if block not in self._code:
            self._code[block] = [_Instruction(op, self._type_of) for op in operations(block)]
        *body, end = self._code[block]
        values.update(zip(block.arguments, arguments))
        for instruction in body:
            self._step(instruction, values)
        return [values[operand] for operand in end.operands]

    def _step(self, instruction: _Instruction, values: Values) -> None:
        try:
            operands = [values[operand] for operand in instruction.operands]
        except KeyError:
            raise CannotRun(f"`{instruction.name}` uses a value before its definition") from None
        try:
            results = _HANDLERS.get(instruction.name, Machine._operator)(self, instruction, operands, values)
        except CannotRun as error:
            raise (error if error.frames else _located(type(error), error.message, instruction)) from None
        except RecursionError:
            raise CannotRun("the calls are nested too deeply") from None
        except Exception as error:
            reason = str(error).strip().partition("\n")[0][:300]
            # These mean that PyTorch lacks the kernel, and say nothing about the program.
            unsupported = isinstance(error, NotImplementedError) or "not implemented for" in reason
            kind = CannotRun if unsupported else ProgramFailed
            raise _located(kind, f"`{instruction.name}` failed: {reason}", instruction) from None
        values.update(zip(instruction.results, results))
        if self._settings.observer is not None:
            self._settings.observer(instruction.op, operands, results)

    def _operator(self, instruction: _Instruction, operands: list[Any], values: Values) -> list[Any]:
        if instruction.name.startswith(PREFIX):
            from torchopt._runtime.interpreter.onnx_ops import evaluate

            return evaluate(instruction.op, values)
        if instruction.name.startswith("torch_c.") or instruction.name == "builtin.unrealized_conversion_cast":
            return [_cast(value, type_) for value, type_ in zip(operands, instruction.result_types)]
        if not instruction.name.startswith("torch."):
            raise CannotRun(f"`{instruction.name}` cannot be run with Torch ops inside it")
        name = instruction.name.removeprefix("torch.")
        if name in ("aten.amax", "aten.amin") and MAY_BE_EMPTY in instruction.op.attributes:
            result = extreme_of_any_count(name == "aten.amax", *operands)
        elif name in BUILT_IN:
            result = BUILT_IN[name](*operands)
        elif operands and isinstance(operands[0], list | dict) and base_name(name) in ON_CONTAINERS:
            result = ON_CONTAINERS[base_name(name)](*operands)
        else:
            return self._kernel(name, instruction, operands)
        return [result] if instruction.results else []

    def _kernel(self, name: str, instruction: _Instruction, operands: list[Any]) -> list[Any]:
        types = instruction.operand_types
        kernel = find_kernel(name, tuple(type_.kind for type_ in types) if instruction.is_operator else None)
        watched = kernel.may_be_random and self.random_op is None
        state = torch.get_rng_state() if watched else None
        if self._settings.in_float64:
            operands = kernel.with_wide_dtypes(operands)
        result = kernel(list(operands), [isinstance(type_, TensorType) and not type_.mutable for type_ in types])
        if watched and not torch.equal(state, torch.get_rng_state()):
            self.random_op = _located(CannotRun, f"`{instruction.name}` draws random numbers", instruction)
        if kernel.is_uninitialized:
            result.fill_(self._settings.filler)
            message = f"the results depend on memory that `{instruction.name}` leaves unset"
            self.uninitialized_op = self.uninitialized_op or _located(CannotRun, message, instruction)
        count = len(instruction.results)
        is_unpacked = count == 1 and isinstance(result, list) and instruction.result_types[0].kind == "tensor"
        results = [] if count == 0 else list(result) if count > 1 or is_unpacked else [result]
        if self._settings.in_float64:
            return list(map(widen, results))
        return [_conform(*each, instruction) for each in zip(results, instruction.result_types, instruction.results)]

    def _constant(self, instruction: _Instruction, *_: Any) -> list[Any]:
        if instruction.name == "torch.constant.str":
            return [instruction.op.attributes["value"].value_bytes.decode(errors="replace")]
        return ["cpu" if instruction.name == "torch.constant.device" else instruction.attribute("value")]

    def _literal(self, instruction: _Instruction, *_: Any) -> list[Any]:
        tensor = _cast(read_literal(instruction.op.attributes["value"]), instruction.result_types[0])
        return [widen(tensor) if self._settings.in_float64 else tensor]

    def _unpack(self, instruction: _Instruction, operands: list[Any], _: Values) -> list[Any]:
        if len(operands[0]) != len(instruction.results):
            raise ProgramFailed(f"cannot unpack {len(operands[0])} items into {len(instruction.results)} values")
        return list(operands[0])

    def _assert(self, instruction: _Instruction, operands: list[Any], _: Values) -> list[Any]:
        if not operands[0]:
            raise ProgramFailed(f"an assertion failed: {instruction.attribute('message')}")
        return []

    def _call(self, instruction: _Instruction, operands: list[Any], _: Values) -> list[Any]:
        if instruction.name == "func.call":
            function = self._functions.get(callee := instruction.attribute("callee"))
            if self._settings.external and function is not None and not len(function.regions[0].blocks):
                return self._settings.external(callee, operands, instruction.result_types)
            return self.call(callee, operands)
        if instruction.name == "func.call_indirect":
            return self.call(operands[0], operands[1:])
        return self.call(self._methods[operands[0].class_name, instruction.attribute("name")], operands)

    def _class(self, instruction: _Instruction, *_: Any) -> list[Any]:
        for op in operations(instruction.block(0)):
            if op.name == "torch.method":
                key = symbol_name(instruction.op), name_in(op.attributes["name"])
                self._methods[key] = name_in(op.attributes["function"])
        return []

    def _instance(self, instruction: _Instruction, _: list[Any], values: Values) -> list[Any]:
        ops = operations(instruction.block(0)) if len(instruction.op.regions) else []
        slots = {name_in(op.attributes["name"]): values[op.operands[0]] for op in ops if op.name == "torch.slot"}
        return [Instance(class_name(instruction.results[0]), slots)]

    def _attribute(self, instruction: _Instruction, operands: list[Any], _: Values) -> list[Any]:
        if instruction.name.startswith("torch.global_slot."):
            slots, name = self._slots, instruction.attribute("slot")
        else:
            slots, name = operands[0].slots, instruction.attribute("name")
        if instruction.results:
            return [slots[name]]
        slots[name] = operands[-1]
        return []

    def _initialize_slots(self, instruction: _Instruction, *_: Any) -> list[Any]:
        block = instruction.block(0)
        names = [name_in(symbol) for symbol in operations(block)[-1].attributes["slotSymNames"]]
        self._slots.update(zip(names, self._run_block(block, [], {})))
        return []

    def _first_region(self, instruction: _Instruction, _: list[Any], values: Values) -> list[Any]:
        return self._run_block(instruction.block(0), [], values)

    def _branch(self, instruction: _Instruction, operands: list[Any], values: Values) -> list[Any]:
        if instruction.name == "stablehlo.case":
            last = len(instruction.op.regions) - 1
            taken = int(operands[0]) if 0 <= int(operands[0]) < last else last
        else:
            taken = 0 if operands[0] else 1
        return self._run_block(instruction.block(taken), operands[1:], values)

    def _torch_loop(self, instruction: _Instruction, operands: list[Any], values: Values) -> list[Any]:
        trips, again, *carried = operands
        body, trip = instruction.block(0), 0
        while again and trip < trips:
            again, *carried = self._run_block(body, [trip, *carried], values)
            trip += 1
        return carried

    def _counted_loop(self, instruction: _Instruction, operands: list[Any], values: Values) -> list[Any]:
        carried = operands[3:]
        for counter in range(*operands[:3]):
            carried = self._run_block(instruction.block(0), [counter, *carried], values)
        return carried

    def _while_loop(self, instruction: _Instruction, carried: list[Any], values: Values) -> list[Any]:
        while True:
            again, *passed = self._run_block(instruction.block(0), carried, values)
            if instruction.name == "scf.while":
                carried = passed
            if not again:
                return carried
            carried = self._run_block(instruction.block(1), carried, values)


def knows(name: str) -> bool:
    """Whether the interpreter or PyTorch has a Torch op of this name."""
    short = name.removeprefix("torch.")
    return name in _HANDLERS or short in BUILT_IN or has_operator(short)


def class_name(value: Any) -> str:
    return quoted_in(str(value.type))


def _located(kind: type[CannotRun], message: str, instruction: _Instruction) -> CannotRun:
    return kind(message, frames_of(instruction.op.location), instruction.name)


def _cast(value: Any, type_: Type) -> Any:
    if isinstance(type_, TensorType) and type_.dtype_or_none is not None and type_.dtype.kind == "int":
        return with_sign_of(value, torch_dtype(type_.dtype))
    return value


_NUMBERS = {"int": int, "float": float, "bool": bool}


def _conform(result: Any, type_: Type, value: Any, instruction: _Instruction) -> Any:
    """A value tensor has the dtype that the IR declares, as it will have once lowered."""
    if type_.kind in _NUMBERS and isinstance(result, int | float):
        return _NUMBERS[type_.kind](result)
    if not isinstance(result, torch.Tensor) or not isinstance(type_, TensorType) or type_.mutable:
        return result
    if not has_shape(result, type_) and any(True for _ in value.uses):
        raise ProgramFailed(f"`{instruction.name}` gives {describe(result)}, but the IR says {type_.describe()}")
    if type_.dtype_or_none is None or type_.dtype.kind == "quant" or result.is_quantized:
        return result
    return result.to(torch_dtype(type_.dtype)).resolve_conj()


_HANDLERS: dict[str, Callable[[Machine, _Instruction, list[Any], Values], list[Any]]] = {
    **{f"torch.constant.{kind}": Machine._constant for kind in ("int", "float", "bool", "number", "str", "device")},
    "func.constant": Machine._constant,
    "torch.tensor.literal": Machine._literal,
    "torch.vtensor.literal": Machine._literal,
    "torch.prim.ListUnpack": Machine._unpack,
    "torch.prim.TupleUnpack": Machine._unpack,
    "torch.runtime.assert": Machine._assert,
    "func.call": Machine._call,
    "func.call_indirect": Machine._call,
    "torch.prim.CallMethod": Machine._call,
    "torch.class_type": Machine._class,
    "torch.nn_module": Machine._instance,
    "torch.prim.CreateObject": Machine._instance,
    "torch.prim.GetAttr": Machine._attribute,
    "torch.prim.SetAttr": Machine._attribute,
    "torch.global_slot": lambda *_: [],
    "torch.global_slot.get": Machine._attribute,
    "torch.global_slot.set": Machine._attribute,
    "torch.global_slot.module_initializer": Machine._initialize_slots,
    "torch.shape.calculate": Machine._first_region,
    "torch.dtype.calculate": Machine._first_region,
    **dict.fromkeys(("torch.prim.If", "scf.if", "tosa.cond_if", "stablehlo.if", "stablehlo.case"), Machine._branch),
    "torch.prim.Loop": Machine._torch_loop,
    "scf.for": Machine._counted_loop,
    **dict.fromkeys(("scf.while", "tosa.while_loop", "stablehlo.while"), Machine._while_loop),
    **dict.fromkeys(stablehlo_ops.ON_SHAPES, lambda _, step, operands, __: stablehlo_ops.on_shapes(step.op, operands)),
    "stablehlo.convolution": lambda _, step, operands, __: stablehlo_ops.convolution(step.op, operands),
    "stablehlo.sort": lambda _, instruction, operands, values: stablehlo_ops.sort(instruction.op, operands, values),
    "stablehlo.scatter": lambda _, instruction, operands, values: stablehlo_ops.scatter(
        instruction.op, operands, values
    ),
}
