"""The library's bindings, loaded cheaply."""

from __future__ import annotations

import os
import sys
from functools import cache
from types import SimpleNamespace
from typing import Any

# `ir.py` tolerates a missing numpy, whose import would be most of our start-up time. The bindings import `logging`,
# a tenth of it, only to narrate their own loading.
_logger = SimpleNamespace(debug=lambda *_: None, warning=lambda message, **_: print(message, file=sys.stderr))
_stand_ins: dict[str, Any] = {"numpy": None, "logging": SimpleNamespace(getLogger=lambda _: _logger)}
_masked = {name: stand_in for name, stand_in in _stand_ins.items() if name not in sys.modules}
sys.modules.update(_masked)
if os.name == "posix":  # a run calls few of the library's functions, so each is looked up on its first call
    _flags = sys.getdlopenflags()
    sys.setdlopenflags(_flags & ~os.RTLD_NOW | os.RTLD_LAZY)
try:
    from torch_mlir import ir
finally:
    if os.name == "posix":
        sys.setdlopenflags(_flags)
    for _name in _masked:
        del sys.modules[_name]

from torch_mlir._mlir_libs._mlir import globals as binding_settings  # noqa: E402
from torch_mlir._mlir_libs._mlir import register_type_caster  # noqa: E402
from torch_mlir._mlir_libs._torchMlir import __file__ as BINDINGS_FILE  # noqa: E402
from torch_mlir._mlir_libs._torchMlir import register_dialect as register_torch_dialect  # noqa: E402
from torch_mlir.passmanager import PassManager  # noqa: E402

__all__ = ["BINDINGS_FILE", "PassManager", "binding_settings", "ir", "register_torch_dialect", "register_type_caster"]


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
