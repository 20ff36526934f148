"""The partial evaluator: from raw Torch IR to value tensors of known types."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchopt._core.analysis.contract import legal_names
from torchopt._core.analysis.messages import nearest_op_name
from torchopt._core.diagnostics import codes
from torchopt._core.facts.schemas import find_schema, short_name
from torchopt._core.ir.bindings import ir
from torchopt._core.rewrite.library_forms import respell_library_forms
from torchopt.api import Module, Pass, PassContext, option

if TYPE_CHECKING:
    from torchopt._frontend.memory.objects import Program


class TorchSpecialize(Pass, name="torch-specialize"):
    """Flatten modules, inline, fold, resolve containers and aliases, and infer every shape and dtype, in one walk."""

    legal_ops: tuple[str, ...] = option((), "Ops to keep, custom operators too, with or without the torch. prefix.")
    extra_library: str = option("", "A file of shape and dtype functions for custom operators.")
    shape_dtype_refine: bool = option(True, "If false, keep each complete annotation even where more can be inferred.")
    return_mutated_inputs: bool = option(False, "Give each written argument a result, even if it is returned anyway.")
    unroll_trips: int = option(64, "Unroll static loops of up to this many trips. Longer ones only if they need it.")
    max_ops: int = option(1_000_000, "Stop after evaluating this many ops more than the input has.")
    onnx: bool = option(False, "Turn ONNX operators into Torch ops on the way.")

    def _files(self) -> dict[str, str]:
        return {self.extra_library: "read"}

    def run(self, module: Module, ctx: PassContext) -> None:
        # Imported by the worker, which would otherwise have to copy each page of them that it touches.
        from torchopt._frontend.dispatch import classify
        from torchopt._frontend.evaluator import Settings
        from torchopt._frontend.specialize import specialize

        if self.onnx:
            from torchopt._importers.onnx.evaluation import classify
        self._check_legal_ops(module, ctx)
        library = None
        if self.extra_library and (library := self._load_library(module, ctx)) is None:
            return
        respell_library_forms(module)
        budget = self.max_ops + len(module.walk())
        legal = legal_names(self.legal_ops)
        settings = Settings(
            legal, self.shape_dtype_refine, self.return_mutated_inputs, self.unroll_trips, budget, library, classify
        )
        for diagnostic in specialize(module, settings):
            ctx._emit(diagnostic)

    def _check_legal_ops(self, module: Module, ctx: PassContext) -> None:
        for name in self.legal_ops:
            is_builtin = short_name(name).startswith(("aten.", "prim.", "prims."))
            is_known = any(find_schema(x) or module._context.is_registered_operation(x) for x in legal_names([name]))
            if is_builtin and not is_known:
                nearest = nearest_op_name(name)
                message = f"the legal op `{name}` does not exist" + (f"; did you mean `{nearest}`?" if nearest else "")
                ctx.warn(module.root, message, code=codes.UNKNOWN_LEGAL_OP, help="name an op such as aten.linear")

    def _load_library(self, module: Module, ctx: PassContext) -> Program | None:
        from torchopt._frontend.memory.objects import Program

        try:
            with open(self.extra_library, "rb"):
                return Program(Module(ir.Module.parseFile(self.extra_library, module._context)))
        except (OSError, ValueError, ir.MLIRError) as error:
            reason = error.strerror if isinstance(error, OSError) else "it is not valid MLIR"
            message = f"cannot read the extra library `{self.extra_library}`: {reason}"
            ctx.error(module.root, message, code=codes.BAD_OPTION_VALUE, help="name a file of Torch IR functions")
            return None
