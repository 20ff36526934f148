"""The contract of a target's output, with calls allowed."""

from __future__ import annotations

from typing import Any

from torchopt._core.ir.bindings import ir
from torchopt.api import Module, Pass, PassContext, option


class TorchCheckLowered(Pass, name="torch-check-lowered"):
    """Run the library's check of a backend's contract. Unlike that alone, it allows calls between functions."""

    _needs_graph = False
    contract: str = option("linalg-on-tensors", "Which one.", choices=("linalg-on-tensors", "stablehlo"))

    def run(self, module: Module, ctx: PassContext) -> None:
        root = module._to_native().operation
        if len(root.regions[0].blocks[0].operations) > 1:
            module = Module(copy := root.clone(False).operation)
            for function in copy.regions[0].blocks[0]:
                _hide_calls(function.operation)
        ctx.run_pipeline(module, f"torch-verify-{self.contract}-backend-contract")


def _hide_calls(function: Any) -> None:
    """Their results become arguments, whose types are checked all the same."""
    calls = []

    def collect(op: Any) -> Any:
        if op.name == "func.call":
            calls.append(op)
        return ir.WalkResult.ADVANCE

    function.walk(collect)
    for call in calls:
        for result in call.results:
            result.replace_all_uses_with(function.regions[0].blocks[0].add_argument(result.type, call.location))
        call.erase()
    if calls:
        inputs, old = function.regions[0].blocks[0].arguments.types, function.attributes["function_type"].value
        function.attributes["function_type"] = ir.TypeAttr.get(
            ir.FunctionType.get(inputs, old.results, old.context), old.context
        )
        if "arg_attrs" in function.attributes:
            del function.attributes["arg_attrs"]
