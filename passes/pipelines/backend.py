"""From backend form to a target: `torch-legalize`, then the library's steps."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import ClassVar

from torchopt._driver.plan.passes import Pipeline, option

_NON_FINITES = "Let max and min start from an infinity, not from the largest finite value."
_DROP_ASSERTIONS = "Drop run-time assertions, which this target cannot express, with a warning."
_LEGALIZE_FLAGS = ("allow-non-finites", "drop-assertions", "use-tm-tensor", "use-tensor-ops")
# These reject any Torch op that is left.
_CLOSING_STEPS = ("torch-finalizing-backend-type-conversion", "torch-verify-")


class _BackendPipeline(Pipeline):
    target: ClassVar[str]
    backend_legal_ops: tuple[str, ...] = option((), "Ops to leave for a lowering of your own, as torch.operator.")

    def steps(self) -> Sequence[str]:
        options = {name.replace("_", "-"): getattr(self, name) for name in self.options}
        ours = [f"target={self.target}"]
        ours += [f"{name}={str(options[name]).lower()}" for name in _LEGALIZE_FLAGS if name in options]
        if self.backend_legal_ops:
            ours.append("legal-ops=" + ",".join(self.backend_legal_ops))
            options["require-full-tosa-conversion"] = False
        steps = importlib.import_module(f"torchopt._backends.{self.target}.steps").library_steps(options)
        if self.backend_legal_ops:
            steps = [step for step in steps if not any(name in step for name in _CLOSING_STEPS)]
        return [f"torch-legalize{{{' '.join(ours)}}}", *steps]


class LinalgPipeline(_BackendPipeline, name="torch-backend-to-linalg-on-tensors-backend-pipeline"):
    """Lower backend form to linalg on tensors."""

    target: ClassVar[str] = "linalg"
    allow_non_finites: bool = option(True, _NON_FINITES)
    use_tm_tensor: bool = option(True, "Use tm_tensor for sort, scan and scatter. If false, they become scf loops.")


class TosaPipeline(_BackendPipeline, name="torch-backend-to-tosa-backend-pipeline"):
    """Lower backend form to TOSA."""

    target: ClassVar[str] = "tosa"
    drop_assertions: bool = option(False, _DROP_ASSERTIONS)
    require_full_tosa_conversion: bool = option(True, "Fail if the library's conversion leaves a Torch op.")
    disabled_patterns: tuple[str, ...] = option((), "Patterns of the library's conversion to switch off.")
    enabled_patterns: tuple[str, ...] = option((), "If given, the only patterns that the library's conversion uses.")


class StablehloPipeline(_BackendPipeline, name="torch-backend-to-stablehlo-backend-pipeline"):
    """Lower backend form to StableHLO."""

    target: ClassVar[str] = "stablehlo"
    allow_non_finites: bool = option(True, _NON_FINITES)
    drop_assertions: bool = option(False, _DROP_ASSERTIONS)
    use_tensor_ops: bool = option(True, "Use the tensor dialect for dynamic shapes. If false, only StableHLO is used.")
    enable_i32_index: bool = option(False, "Let the library's patterns truncate indices to i32, which is unsafe.")
    enable_static_shape: bool = option(False, "Let the library's patterns assume static shapes.")
