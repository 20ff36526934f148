"""Keep ops recognizable in StableHLO and TOSA, for a consumer that has its own kernels for them."""

from __future__ import annotations

import json
from typing import Any

from torchopt._backends.arrays.registry import lowers
from torchopt._core.rewrite.decompositions import find_decomposition
from torchopt.api import (
    STATIC_CAST,
    Attr,
    Block,
    Builder,
    Functions,
    Module,
    Op,
    Pass,
    PassContext,
    Rewriter,
    Trait,
    Value,
    attributes,
    find_schema,
    has_trait,
    is_tensor,
    legal_names,
    on_values,
    option,
)


class TorchKeepWholeOps(Pass, name="torch-keep-whole-ops"):
    """Mark the ops that become custom calls, and give each composite a function that computes it.

    Besides those that are named, it keeps every op of a device function that is no primitive, and each fused sequence.
    """

    ops: tuple[str, ...] = option((), "Ops to keep: as composites, or as custom calls if they have no decomposition.")
    custom_ops: tuple[str, ...] = option((), "Ops that become custom calls even if they have a decomposition.")
    legal_ops: tuple[str, ...] = option((), "Ops to leave as they are.")
    composites: bool = option(True, "If false, an op with a decomposition is not kept, as TOSA needs it.")

    def run(self, module: Module, ctx: PassContext) -> None:
        named, custom, legal = map(legal_names, (self.ops, self.custom_ops, self.legal_ops))
        functions, bodies = Functions(module), dict[object, str]()
        for function in module.functions():
            is_device = attributes.DEVICE in function.attributes or attributes.FUSED in function.attributes
            if attributes.WHOLE in function.attributes or not (named or custom or is_device):
                continue
            for op in function.walk():
                if op.name == "func.call" and (fused := functions.callee_of(op).attributes.get(attributes.FUSED)):
                    op.attributes[attributes.WHOLE] = f"fused.{fused}"
                elif op.name in legal or op.regions or not on_values(op) or not all(map(is_tensor, op.results)):
                    continue
                elif op.name in named or op.name in custom or (is_device and _is_layer(op)):
                    if op.name in custom or not _can_be_lowered(op):
                        op.attributes |= _description_of(op)
                        ctx.count("custom calls")
                    elif self.composites and _make_composite(op, module, functions, bodies):
                        ctx.count("composites")


def _is_layer(op: Op) -> bool:
    is_on_tensors = op.name.startswith("torch.") and op.name != STATIC_CAST and any(map(is_tensor, op.inputs()))
    return is_on_tensors and not has_trait(op.name, Trait.PRIMITIVE)


def _can_be_lowered(op: Op) -> bool:
    if op.name in lowers or has_trait(op.name, Trait.PRIMITIVE) or find_decomposition(op.name):
        return True
    from torchopt._core.rewrite.pytorch.decompositions import traced_decomposition

    return traced_decomposition(op) is not None


def _description_of(op: Op) -> dict[str, str]:
    """Its constant operands by their names. `operands` names the others, which the call takes in that order."""
    schema = find_schema(op.name)
    names = [each.name for each in schema.parameters] if schema else [f"arg{at}" for at in range(len(op.operands))]
    settings: dict[str, Any] = {"operands": []}
    for name, operand in zip(names, op.operands):
        items = operand if isinstance(operand, list) else [operand]
        if not any(type(item) is Value for item in items):
            settings |= {} if operand is None else {name: operand}
        elif isinstance(operand, list):
            settings["operands"] += [f"{name}_{at}" for at, item in enumerate(items) if type(item) is Value]
            settings |= {f"{name}_{at}": item for at, item in enumerate(items) if not isinstance(item, Value | None)}
        else:
            settings["operands"].append(name)
    settings["operands"] = ",".join(settings["operands"])
    return {attributes.WHOLE: op.name.removeprefix("torch."), attributes.SETTINGS: json.dumps(settings, default=str)}


def _make_composite(op: Op, module: Module, functions: Functions, bodies: dict[object, str]) -> bool:
    """Equal calls share one function. An op that draws random numbers stays: only a public function has a seed."""
    schema, description, inputs = find_schema(op.name), _description_of(op), op.inputs()
    rate = getattr(op, "dropout_p", 1)
    if not op.results or (schema is not None and "random" in schema.tags and rate != 0):
        return False
    key = (*description.values(), *(value.type for value in inputs + op.results))
    if key not in bodies:
        body = Block(value.type for value in inputs)
        arguments, aten = iter(body.arguments), Builder(module._context, body, op.loc)

        def own(operand: Any) -> Any:
            if isinstance(operand, list):
                return list(map(own, operand)) if any(type(item) is Value for item in operand) else operand
            return next(arguments) if type(operand) is Value else operand

        inner = aten.copy_op(op, {})
        inner.set_operands(list(map(own, op.operands)))
        aten.create("func.return", inner.results)
        bodies[key] = functions.add(body, op.family, {attributes.WHOLE: description[attributes.WHOLE]})
    aten = Rewriter(module, op)
    call = aten.create(
        "func.call", inputs, [x.type for x in op.results], {"callee": Attr(f"@{bodies[key]}"), **description}
    )
    aten.replace(op, *call.results)
    return True
