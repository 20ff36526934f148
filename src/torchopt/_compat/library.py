"""The library's bindings."""

from __future__ import annotations

from functools import cache
from typing import Any

from torch_mlir import ir
from torch_mlir._mlir_libs._mlir import globals as binding_settings
from torch_mlir._mlir_libs._mlir import register_type_caster
from torch_mlir._mlir_libs._torchMlir import register_dialect as register_torch_dialect
from torch_mlir.passmanager import PassManager

__all__ = ["PassManager", "binding_settings", "ir", "register_torch_dialect", "register_type_caster"]


def stablehlo_bindings() -> Any:
    from torch_mlir._mlir_libs import _stablehlo

    return _stablehlo


@cache
def register_stablehlo_passes() -> None:
    """The library's StableHLO pipeline holds passes that it does not register by itself."""
    stablehlo_bindings().register_stablehlo_passes()


def execution_engine(module: Any, **options: Any) -> Any:
    """The Python wrapper of this class would import numpy's helpers and more."""
    from torch_mlir._mlir_libs._mlirExecutionEngine import ExecutionEngine

    return ExecutionEngine(module, **options)


def portable_artifact(module: Any) -> bytes:
    """StableHLO in the serialized form that releases of the last twelve weeks read."""
    bindings = stablehlo_bindings()
    version = bindings.get_version_from_compatibility_requirement(bindings.StablehloCompatibilityRequirement.WEEK_12)
    return bytes(bindings.serialize_portable_artifact(module, version))
