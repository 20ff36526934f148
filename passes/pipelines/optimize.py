"""The optimizer, for IR in backend form."""

from __future__ import annotations

from collections.abc import Sequence

from torchopt.api import Pipeline, option


class OptimizePipeline(Pipeline, name="torch-optimize-pipeline"):
    """Make a program in backend form smaller. Folding constants and batch norm may change rounding."""

    max_bytes: int = option(1 << 28, "Fold no constant that is larger than this.")
    fold_batch_norm: bool = option(True, "Fold batch norm and other scales and shifts into weights.")
    composites: bool = option(False, "Recognize every composite, also those that backend form does not have.")

    def steps(self) -> Sequence[str]:
        return [
            f"torch-recognize{{new-kinds={str(self.composites).lower()}}}",
            *(["torch-fold-batch-norm"] if self.fold_batch_norm else []),
            f"torch-fold-constants{{max-bytes={self.max_bytes}}}",
            "torch-simplify",
            "torch-share-weights",  # last, since a shared weight is not scaled
            "torch-mark-optimized",
        ]
