"""From any Torch IR to a program that is split between an accelerator and the host."""

from __future__ import annotations

from collections.abc import Sequence

from torchopt.api import Pass, Pipeline, dtypes, option

from ..partition._options import ACCELERATOR, chip_named


class PartitionPipeline(Pipeline, name="torch-partition-pipeline"):
    """Give an accelerator the ops that it can take, in its dtype and layout, and leave the rest to the host."""

    accelerator: str = option("", ACCELERATOR)
    frontend: bool = option(True, "Run the frontend first, so that the accelerator's ops stay whole.")

    def __init__(self, **values: object) -> None:
        super().__init__(**values)
        self.chip = chip_named(self.accelerator)

    def steps(self) -> Sequence[Pass | Pipeline | str]:
        from ..partition.torch_fit_accelerator import TorchFitAccelerator
        from ..partition.torch_partition import TorchPartition
        from .frontend import OnnxPipeline

        chip, listed = self.chip, self.chip.listed_ops()
        steps: list[Pass | Pipeline | str] = []
        if self.frontend:
            steps += [OnnxPipeline(backend_legal_ops=tuple(listed), keep_composites=True), "torch-recognize"]
        if chip.integer_kernels:
            steps += ["torch-integer-kernels", "torch-recognize"]
        steps += [TorchFitAccelerator(accelerator=self.accelerator), "torch-simplify{merge-equal-ops=false}"]
        narrow = [dtype for dtype in (dtypes.BFLOAT16, dtypes.FLOAT16) if dtype in chip.dtypes]
        if narrow and dtypes.FLOAT32 not in chip.dtypes:
            steps.append(f"torch-lower-precision{{dtype={narrow[0].name} ops={','.join(listed)}}}")
        if chip.layout == "channels-last":
            steps += [f"torch-channels-last{{ops={','.join(listed)}}}", "torch-move-permutes"]
        # Simplifying and moving permutes build ops in their usual spellings.
        again = TorchFitAccelerator(accelerator=self.accelerator)
        return [*steps, "torch-fold-constants", again, TorchPartition(accelerator=self.accelerator)]
