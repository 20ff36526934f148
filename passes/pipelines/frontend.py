"""From any Torch IR to backend form. The first three names differ only in what users are used to."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from torchopt.api import Pass, Pipeline, Trait, has_trait, legal_names, option


class _FrontendPipeline(Pipeline):
    backend_legal_ops: tuple[str, ...] = option(
        (), "Ops to keep, custom operators too, with or without torch. in front."
    )
    decompose_complex_ops: bool = option(True, "Decompose complex ops.")
    keep_composites: bool = option(False, "Leave attention, norms, linear layers and their like whole, for passes.")
    shape_dtype_refine: bool = option(True, "If false, keep each complete annotation even where more can be inferred.")
    allow_non_finites: bool = option(True, "Accepted for compatibility. The backend pipelines have the one that acts.")
    extra_library: str = option("", "A file of shape and dtype functions for custom operators.")
    max_iterations: int = option(10, "Accepted for compatibility. Nothing here iterates.")
    return_mutated_inputs: bool = option(False, "Give each written argument a result, even if it is returned anyway.")
    unroll_trips: int = option(64, "Unroll static loops of up to this many trips. Longer ones only if they need it.")
    max_ops: int = option(1_000_000, "Stop after evaluating this many ops more than the input has.")
    _is_onnx = False

    def steps(self) -> Sequence[Pass | str]:
        from ..frontend.torch_check_contract import TorchCheckContract
        from ..frontend.torch_decompose import TorchDecompose
        from ..frontend.torch_specialize import TorchSpecialize

        legal = self.backend_legal_ops
        shared = {name: getattr(self, name) for name in TorchSpecialize.options if name in self.options}
        decompose = partial(TorchDecompose, legal_ops=legal, complex_ops=self.decompose_complex_ops)
        steps: list[Pass | str] = [TorchSpecialize(legal_ops=legal, onnx=self._is_onnx, **shared)]
        if wanted := sorted(name for name in legal_names(legal) if has_trait(name, Trait.COMPOSITE)):
            steps += [decompose(composites="keep"), f"torch-recognize{{ops={','.join(wanted)}}}"]
        last = decompose(composites="keep" if self.keep_composites else "too")
        return [*steps, last, TorchCheckContract(legal_ops=legal, composites=self.keep_composites)]


class TorchscriptPipeline(_FrontendPipeline, name="torchscript-module-to-torch-backend-pipeline"):
    """Lower a TorchScript object graph to backend form."""


class FunctionPipeline(_FrontendPipeline, name="torch-function-to-torch-backend-pipeline"):
    """Lower Torch functions to backend form."""


class ExportPipeline(_FrontendPipeline, name="torchdynamo-export-to-torch-backend-pipeline"):
    """Lower an exported program to backend form."""


class OnnxPipeline(_FrontendPipeline, name="torch-onnx-to-torch-backend-pipeline"):
    """Lower ONNX operators to backend form."""

    _is_onnx = True
