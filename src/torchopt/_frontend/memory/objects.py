"""The symbols and the object graph of the input, and the modules that it describes."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

from torchopt._core.diagnostics import codes
from torchopt._core.facts import dtypes
from torchopt._core.facts.types import TensorType, parse_type, tensor_type
from torchopt._core.ir import literals
from torchopt._core.ir.graph import Op, Operand, Value
from torchopt._core.ir.import_attributes import DEFAULT_DTYPE, EXACT_TYPES, OFFSET, REQUIRES_GRAD, STRIDES
from torchopt._core.ir.module import Module
from torchopt._core.ir.names import name_in, quoted_in
from torchopt._core.ir.reader import read_methods
from torchopt._core.rewrite.builder import Builder
from torchopt._frontend.evaluator import Evaluator
from torchopt._frontend.memory import layouts
from torchopt._frontend.values import Abstract, Cell, DictCell, ListCell, Object, Ref, Refusal, Slot

# What the program may keep from call to call: a literal of the object graph, or a module's op and an attribute's name.
StateKey = Op | tuple[Op, str]
CONSUMED = ("torch.class_type", "torch.nn_module", "torch.global_slot", "torch.tensor.literal", "torch.prim.")


def class_of(module: Op) -> str:
    return quoted_in(module.result.type.text)


class Method(NamedTuple):
    function: Op
    is_public: bool


class Program:
    """Functions, classes and modules by name."""

    def __init__(self, module: Module) -> None:
        self.context = module._context
        self.has_exact_types = EXACT_TYPES in module.root.attributes
        self.default_dtype = dtypes.BY_NAME.get(module.root.attributes.get(DEFAULT_DTYPE, ""), dtypes.FLOAT32)
        self.functions: dict[str, Op] = {}
        self.classes: dict[str, Op] = {}
        self.modules: list[Op] = []
        self.global_slots: Op | None = None  # half-lowered IR keeps its attributes in this op
        self._slots: dict[Op, dict[str, Operand]] = {}
        self._methods: dict[str, dict[str, Method]] = {}
        for op in module.root.regions[0]:
            if op.name == "func.func":
                self.functions[op.attributes["sym_name"]] = op
            elif op.name == "torch.class_type":
                self.classes[op.attributes["sym_name"]] = op
            elif op.name == "torch.nn_module":
                self.modules.append(op)
            elif op.name == "torch.global_slot.module_initializer":
                self.global_slots = op.regions[0].terminator

    def slots(self, module: Op) -> dict[str, Operand]:
        if module not in self._slots:
            self._slots[module] = {op.attributes["name"]: op.operands[0] for op in module.regions[0] if op.operands}
        return self._slots[module]

    def initial_value(self, owner: Op, name: str) -> Operand:
        if owner is self.global_slots:
            return owner.operands[[name_in(each) for each in owner.attributes["slotSymNames"]].index(name)]
        return self.slots(owner)[name]

    def methods(self, class_name: str) -> dict[str, Method]:
        if class_name not in self._methods:
            declared = read_methods(self.classes[class_name]) if class_name in self.classes else []
            self._methods[class_name] = {
                each["name"]: Method(self.functions[name_in(each["function"])], "isPrivate" not in each)
                for each in declared
            }
        return self._methods[class_name]

    def method(self, class_name: str, name: str) -> Op | None:
        found = self.methods(class_name).get(name)
        return found.function if found else None

    @cached_property
    def paths(self) -> dict[Op, str]:
        """The dotted path of each module from its root, ending in a dot. A shared module has its first one."""
        found: dict[Op, str] = {}
        pending = [(module, "") for module in reversed(self.modules) if not module.result.has_users]
        while pending:
            module, path = pending.pop()
            if module not in found:
                found[module] = path
                for name, value in reversed(self.slots(module).items()):
                    child = value.producer if type(value) is Value else None
                    if child is not None and child.name == "torch.nn_module":
                        pending.append((child, f"{path}{name}."))
        return found


def literal_value(ev: Evaluator, op: Op) -> Value:
    """The output's copy of a literal: one for each, at the top level of the function."""
    found: Value | None = ev.memo.get(op)
    if found is None:
        type_ = op.result.tensor_type
        if not type_.is_static or not type_.complete:
            *sizes, element = str(op.attributes["value"].type)[len("tensor<") : -1].replace("complex", "C").split("x")
            dtype = element.replace("C", "complex")
            dtype = "s" + dtype if dtype[0] == "i" and dtype != "i1" else dtype
            type_ = parse_type(f"!torch.vtensor<[{','.join(sizes)}],{dtype}>")  # type: ignore[assignment]
        elif type_.mutable:
            type_ = tensor_type(type_.shape, type_.dtype)
        copy = Op(literals.LITERAL, [], [type_], op.loc, {"value": op.attributes["value"]})
        found = ev.memo[op] = ev.heap.entry.block.insert(copy).result
    return found


def stored_tensor(ev: Evaluator, ref: Ref, op: Op) -> Ref:
    """`ref`, with what the importer has noted on the op about one of the model's tensors."""
    if STRIDES in op.attributes and ref.type.is_static:
        strides, offset = [stride.value for stride in op.attributes[STRIDES]], op.attributes[OFFSET].value
        ref.layout = layouts.strided(ref.type.sizes, strides, offset)
    ev.memo[REQUIRES_GRAD, ref] = REQUIRES_GRAD in op.attributes
    return ref


class Attributes:
    """The abstract values of the object graph, made on first use. They are older than any region."""

    def __init__(self, ev: Evaluator) -> None:
        self.ev = ev
        self.values: dict[Op, Abstract] = {}
        self.initial: dict[Cell, Any] = {}  # what each cell held when the function was entered
        self.keys: dict[Cell, StateKey] = {}
        self.loaded: set[Slot] = set()  # slots whose content from before the call was asked for
        self._slots: dict[tuple[Op, str], Slot] = {}

    def value(self, operand: Operand) -> Abstract:
        op = operand.producer if type(operand) is Value else None
        if op is None:
            return [self.value(item) for item in operand] if isinstance(operand, list) else operand
        if op not in self.values:
            self.values[op] = self._make(op)
        return self.values[op]

    def slot(self, owner: Op, name: str) -> Slot:
        if (owner, name) not in self._slots:
            self.define_slot(owner, name, self.value(self.ev.program.initial_value(owner, name)))
        return self._slots[owner, name]

    def define_slot(self, owner: Op, name: str, content: Abstract) -> None:
        self._slots[owner, name] = self.track(Slot(content, 0), (owner, name))

    def define_tensor(self, literal: Op, value: Value) -> Ref:
        self.values[literal] = self.track(stored_tensor(self.ev, Ref(value, 0), literal), literal)
        return self.values[literal]

    def track(self, cell: Any, key: StateKey) -> Any:
        self.initial[cell] = cell.content
        self.keys[cell] = key
        return cell

    def _make(self, op: Op) -> Abstract:
        if op.name == "torch.nn_module":
            return Object(class_of(op), 0, op)
        if op.name in ("torch.tensor.literal", literals.LITERAL):
            value = literal_value(self.ev, op)
            return self.define_tensor(op, value) if op.result.tensor_type.mutable else value
        if op.name.startswith("torch.aten._make_per_") and all(x.producer for x in op.inputs()):  # a quantized weight
            parts = [literal_value(self.ev, x.producer) if type(x) is Value else x for x in op.operands]  # type: ignore[arg-type]
            aten = Builder(self.ev.program.context, self.ev.heap.entry.block, op.loc)
            return Ref(aten.op(op.name, *parts).value, 0)
        items = [self.value(operand) for operand in op.operands]
        if op.name == "torch.prim.TupleConstruct":
            return tuple(items)
        if op.name == "torch.aten.Complex.float_float":
            return complex(*items)
        if op.name == "torch.prim.ListConstruct":
            return self.track(ListCell(items, 0), op)
        if op.name == "torch.prim.DictConstruct":
            half = len(items) // 2
            return self.track(DictCell(dict(zip(items[:half], items[half:])), 0), op)
        if op.name == "torch.copy.to_tensor" and isinstance(items[0].type, TensorType):
            return self.define_tensor(op, items[0])
        if op.name in ("torch.derefine", "torch.tensor_static_info_cast"):
            return items[0]
        message = f"an attribute is made by `{op.operator or op.name}`, which is not supported in an object graph"
        raise Refusal(codes.UNSUPPORTED_CONSTRUCT, message, "store plain tensors in the module")
