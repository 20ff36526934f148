"""The optimizer, for IR in backend form."""

from __future__ import annotations

from collections.abc import Sequence

from torchopt.api import Pipeline, option


class OptimizePipeline(Pipeline, name="torch-optimize-pipeline"):
    """Make a program in backend form smaller. Folding constants and batch norm may change rounding."""

    max_bytes: int = option(1 << 28, "Fold no constant that is larger than this.")
    fold_batch_norm: bool = option(True, "Fold batch norm and other scales and shifts into weights.")

    def steps(self) -> Sequence[str]:
        return [
            "torch-simplify-movement",  # first, so that a chain of views copies a weight only once
            f"torch-fold-constants{{max-bytes={self.max_bytes}}}",
            *(["torch-fold-batch-norm", "torch-simplify-movement"] if self.fold_batch_norm else []),
            "torch-share-weights",  # last, since a shared weight is not scaled
        ]
