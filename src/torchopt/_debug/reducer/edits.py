"""The ways to make IR smaller. Each lists its sites, and edits any run of them; the result may well be invalid."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from torchopt._core.ir.bindings import ir
from torchopt._core.ir.names import name_in
from torchopt._debug.reducer.program import (
    Program,
    body_of,
    children,
    descendants,
    is_terminator,
    is_unused,
    is_used,
    object_type,
    return_of,
    text_of,
)
from torchopt._driver.reading.loading import file_location
from torchopt._runtime.interpreter.outline import producer

# They cost nothing to keep, and an argument in their place would change what their user means.
_OPERAND_MAKERS = (
    "torch.constant.", "torch.prim.ListConstruct", "torch.symbolic_int", "arith.constant", "tosa.const",
    "stablehlo.constant", "tensor.empty",
)  # fmt: skip
_MEMBERS = ("torch.slot", "torch.attr", "torch.method")
_ACCESSES = ("torch.prim.GetAttr", "torch.prim.SetAttr", "torch.prim.CallMethod")
_NUMBERS = {"!torch.int": int, "!torch.float": float, "!torch.bool": bool}
_NO_ARGUMENTS = ("!torch.nn.Module", "!torch.list", "!torch.dict", "!torch.tuple", "!tosa.")
_MAX_INLINED_OPS = 100_000


class Strategy(NamedTuple):
    sites: Callable[[Program], list[Any]]
    edit: Callable[[Program, list[Any]], None]


def _working_ops(program: Program) -> list[Any]:
    return [
        op
        for op in program.ops
        if op.parent.name not in ("builtin.module", "torch.nn_module", "torch.class_type")
        and not (op.name.startswith(_OPERAND_MAKERS) or is_terminator(op))
    ]


def _cut(program: Program, ops: list[Any]) -> None:
    """What the ops gave becomes arguments, and what only they took is returned."""
    doomed, orphans = set(ops), []
    if program.inputs is not None or any(_is_vague(result) for op in ops for result in op.results):
        program.observed  # noqa: B018 - the run must come before the first edit
    for function in program.entries:
        returned = list(return_of(function).operands)
        program.set_results(function, [value for value in returned if producer(value) not in doomed])
    for op in reversed(ops):
        used = [result for result in op.results if is_used(result)]
        function = program.entry_around(op)
        if used and (function is None or any(str(result.type).startswith(_NO_ARGUMENTS) for result in used)):
            continue
        for result in used:
            result.replace_all_uses_with(_stand_in(program, function, result))
        orphans += _erase(op, doomed)
    for function in program.entries:
        own = [op for op in dict.fromkeys(orphans) if op.parent == function and is_unused(op)]
        kept = [op.results[0] for op in reversed(own) if "tensor" in str(op.results[0].type).partition("<")[0]]
        program.set_results(function, [*return_of(function).operands, *kept])


def _blamed_ops(program: Program) -> list[Any]:
    def line(op: Any) -> int:
        location = file_location(op.location)
        return int(location.start_line) if location else 0

    return [op for op in _working_ops(program) if line(op) == program.blamed_line][:1] if program.blamed_line else []


def _isolate(program: Program, blamed: list[Any]) -> None:
    """A short cut: the op that the error names is often all that it takes."""
    kept, op = set(descendants(blamed[0])), blamed[0]
    while op is not None:
        kept.add(op)
        op = op.parent
    _cut(program, [op for op in _working_ops(program) if op not in kept])


def _is_vague(value: Any) -> bool:
    return str(value.type).startswith("!torch.tensor") or str(value.type) == "!torch.vtensor"


def _stand_in(program: Program, function: Any, value: Any) -> Any:
    kind = _NUMBERS.get(str(value.type))
    seen = vars(program).get("observed", {}).get(value)
    if kind is None or seen is None:
        return program.add_argument(function, value)
    attribute = ir.FloatAttr.get_f64(seen) if kind is float else ir.Attribute.parse(str(kind(seen)).lower())
    point = ir.InsertionPoint.at_block_begin(body_of(function))
    return ir.Operation.create(
        f"torch.constant.{kind.__name__}", [value.type], [], {"value": attribute}, ip=point
    ).result


def _erase(op: Any, doomed: set[Any]) -> list[Any]:
    """Also erases the constants and lists that only `op` used. Returns the other ops that it used."""
    sources = dict.fromkeys(filter(None, map(producer, op.operands)))
    op.erase()
    others = []
    while sources:
        source, _ = sources.popitem()
        if source.name.startswith(_OPERAND_MAKERS) and is_unused(source):
            sources.update(dict.fromkeys(filter(None, map(producer, source.operands))))
            source.erase()
        elif source not in doomed and not source.name.startswith(_OPERAND_MAKERS) and not _is_nested(source):
            others.append(source)
    return others


def _is_nested(op: Any) -> bool:
    """Such an op can vanish with its parent, so no handle to it may be kept."""
    return bool(op.parent.name != "func.func")


def _dead_ops(program: Program) -> list[Any]:
    """Ops whose results only other such ops use, and symbols that nothing names."""
    named = {
        name_in(attribute)
        for op in program.ops
        for index in range(len(op.attributes))
        if isinstance(attribute := op.attributes[index].attr, ir.FlatSymbolRefAttr)
    }
    instances = {str(op.result.type) for op in program.ops if op.name == "torch.nn_module"}
    dead: dict[Any, None] = {}
    for op in reversed(program.ops):
        if op.name in _MEMBERS or is_terminator(op) or (program.methods and op is program.root_object):
            continue
        if op.name == "torch.class_type":
            is_needed = object_type(op) in instances
        elif "sym_name" in op.attributes:
            is_needed = text_of(op, "sym_name") in named
        else:
            is_needed = any(use.owner.operation not in dead for result in op.results for use in result.uses)
        if not is_needed:
            dead[op] = None
    return list(reversed(dead))


def _erase_unused(_: Program, ops: list[Any]) -> None:
    for op in reversed(ops):
        if is_unused(op):
            op.erase()


def _unused_members(program: Program) -> list[list[Any]]:
    """Each attribute or method of a class that nothing touches, with its slots. The root's `forward` is in use."""
    touched = {(str(op.operands[0].type), text_of(op, "name")) for op in program.ops if op.name in _ACCESSES}
    if program.root_object:
        touched.add((str(program.root_object.result.type), "forward"))
    members: dict[tuple[str, str], list[Any]] = {}
    for op in program.ops:
        if op.name in _MEMBERS:
            type_ = str(op.parent.result.type) if op.name == "torch.slot" else object_type(op.parent)
            members.setdefault((type_, text_of(op, "name")), []).append(op)
    return [ops for key, ops in members.items() if key not in touched]


def _erase_members(program: Program, members: list[list[Any]]) -> None:
    for op in (op for ops in members for op in ops):
        op.erase()
    _sweep(program.root, program.root_object)


def _sweep(root: Any, root_object: Any) -> None:
    """Erases the objects, classes and private functions that the root object no longer leads to."""
    for op in reversed(children(root)):
        if len(op.results) and is_unused(op) and (root_object is None or op != root_object):
            op.erase()
    for _ in ("classes", "then their functions"):
        program = Program(root, None)
        symbols = [op for op in _dead_ops(program) if op.parent == root and "sym_name" in op.attributes]
        _erase_unused(program, [op for op in symbols if op.name == "torch.class_type" or _is_private(op)])


def _is_private(op: Any) -> bool:
    return "sym_visibility" in op.attributes and text_of(op, "sym_visibility") == "private"


def _calls(program: Program) -> list[Any]:
    return [op for op in program.ops if _can_inline(program.callee(op)) and program.entry_around(op)]


def _can_inline(function: Any) -> bool:
    return function is not None and len(function.regions[0].blocks) == 1


def _inline(program: Program, calls: list[Any]) -> None:
    """Inlines all the way down, except for recursion."""
    pending: list[tuple[Any, tuple[Any, ...]]] = [(call, ()) for call in calls]
    budget = _MAX_INLINED_OPS
    while pending and budget > 0:
        call, callers = pending.pop()
        function = program.callee(call)
        if function in callers:
            raise ValueError("a recursive function cannot be inlined away")
        if _can_inline(function):
            copy = function.clone(ir.InsertionPoint(function)).operation
            ops = descendants(copy)
            pending += [(op, (*callers, function)) for op in ops if program.callee(op) is not None]
            budget -= len(ops)
            _replace_by_block(call, body_of(copy), list(call.operands))
            copy.erase()


def _replace_by_block(op: Any, block: Any, arguments: list[Any]) -> None:
    for argument, value in zip(block.arguments, arguments):
        argument.replace_all_uses_with(value)
    *body, end = [child.operation for child in block]
    for result, value in zip(reversed(list(op.results)), reversed(list(end.operands))):
        result.replace_all_uses_with(value)
    for child in body:
        child.move_before(op)
    op.erase()


def _inner_blocks(program: Program) -> list[tuple[Any, int]]:
    """The blocks that could run in place of their op, such as a branch or one trip of a loop."""
    return [
        (op, index)
        for op in _working_ops(program)
        for index, region in enumerate(op.regions)
        if len(region.blocks) == 1 and _block_fits(op, region.blocks[0])
    ]


def _block_fits(op: Any, block: Any) -> bool:
    if not len(block.operations) or not is_terminator(end := block.operations[-1].operation):
        return False
    gives, needed = [value.type for value in end.operands], [result.type for result in op.results]
    takes = {argument.type for argument in block.arguments}
    return gives[len(gives) - len(needed) :] == needed and takes <= {operand.type for operand in op.operands}


def _unwrap(_: Program, sites: list[tuple[Any, int]]) -> None:
    for op, index in reversed(dict(sites).items()):
        block, operands = op.regions[index].blocks[0], list(op.operands)
        aligned = [None] * len(block.arguments) + operands
        arguments = [
            next(value for value in [paired, *operands] if value is not None and value.type == argument.type)
            for argument, paired in zip(block.arguments, aligned[len(operands) :])
        ]
        _replace_by_block(op, block, arguments)


def _passable_ops(program: Program) -> list[Any]:
    return [op for op in _working_ops(program) if len(op.results) == 1 and _same_typed_operand(op) is not None]


def _same_typed_operand(op: Any) -> Any:
    return next((operand for operand in op.operands if operand.type == op.result.type), None)


def _bypass(_: Program, ops: list[Any]) -> None:
    for op in reversed(ops):
        op.result.replace_all_uses_with(_same_typed_operand(op))
        op.erase()


def _results(program: Program) -> list[tuple[Any, int]]:
    return [(entry, index) for entry in program.entries for index in range(len(return_of(entry).operands))]


def _drop_results(program: Program, sites: list[tuple[Any, int]]) -> None:
    for entry in program.entries:
        returned = enumerate(return_of(entry).operands)
        program.set_results(entry, [value for index, value in returned if (entry, index) not in sites])


def _unused_arguments(program: Program) -> list[tuple[Any, int]]:
    return [
        (entry, index)
        for entry in program.entries
        for index, argument in enumerate(body_of(entry).arguments)
        if not is_used(argument) and not str(argument.type).startswith("!torch.nn.Module")
    ]


def _drop_arguments(program: Program, sites: list[tuple[Any, int]]) -> None:
    for entry, index in reversed(sites):
        program.remove_argument(entry, index)


def _selfless_methods(program: Program) -> list[Any]:
    functions = {op: program.functions.get(name_in(op.attributes["function"])) for op in program.methods.values()}
    return [
        op for op, each in functions.items() if each in set(program.entries) and not is_used(body_of(each).arguments[0])
    ]


def _free_methods(program: Program, methods: list[Any]) -> None:
    """Makes plain functions of them, so that the object graph can go."""
    for method in methods:
        function = program.functions[name_in(method.attributes["function"])]
        function.attributes["sym_name"] = method.attributes["name"]
        if "sym_visibility" in function.attributes:
            del function.attributes["sym_visibility"]
        program.remove_argument(function, 0)
        method.erase()


def _data(program: Program) -> list[tuple[Any, str]]:
    return [
        (op, named.name)
        for op in program.ops
        for named in (op.attributes[index] for index in range(len(op.attributes)))
        if isinstance(type_ := getattr(named.attr, "type", None), ir.RankedTensorType)
        and math.prod(type_.shape) > 1
        and not getattr(named.attr, "is_splat", False)
    ]


def _fill_data(_: Program, sites: list[tuple[Any, str]]) -> None:
    for op, name in sites:
        type_ = op.attributes[name].type
        element = type_.element_type
        one = (
            "(1.0, 0.0)" if isinstance(element, ir.ComplexType) else "1.0" if isinstance(element, ir.FloatType) else "1"
        )
        op.attributes[name] = ir.Attribute.parse(f"dense<{one}> : {type_}")


def _annotations(program: Program) -> list[tuple[Any, str]]:
    names = [
        (op, op.attributes[index].name) for op in [program.root, *program.ops] for index in range(len(op.attributes))
    ]
    return [(op, name) for op, name in names if "." in name]


def _drop_annotations(_: Program, sites: list[tuple[Any, str]]) -> None:
    for op, name in sites:
        del op.attributes[name]


# Coarse to fine. The keys are shown as progress.
STRATEGIES = {
    "inlining calls": Strategy(_calls, _inline),
    "isolating the op": Strategy(_blamed_ops, _isolate),
    "dropping unused attributes of modules": Strategy(_unused_members, _erase_members),
    "cutting ops": Strategy(_working_ops, _cut),
    "dropping results": Strategy(_results, _drop_results),
    "dropping dead code": Strategy(_dead_ops, _erase_unused),
    "unwrapping regions": Strategy(_inner_blocks, _unwrap),
    "bypassing ops": Strategy(_passable_ops, _bypass),
    "dropping arguments": Strategy(_unused_arguments, _drop_arguments),
    "turning methods into functions": Strategy(_selfless_methods, _free_methods),
    "simplifying constants": Strategy(_data, _fill_data),
    "dropping annotations": Strategy(_annotations, _drop_annotations),
}
