"""An optimizer for PyTorch programs in MLIR. See `docs/python-api.md`."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from torchopt._compile.comparing import compare
    from torchopt._compile.devices import DeviceFunction, device_functions
    from torchopt._compile.errors import CompileError
    from torchopt._compile.formats import serialize
    from torchopt._compile.loading import load
    from torchopt._compile.models import compile
    from torchopt._compile.pipelines import run_pipeline_with_repro_report
    from torchopt._compile.stages import OutputType
    from torchopt._debug.comparison import Comparison
    from torchopt._debug.partition_report import partition_report
    from torchopt._importers.placeholders import TensorPlaceholder
    from torchopt._runtime.program import Program
    from torchopt._version import VERSION as __version__

__all__ = [
    "Comparison", "CompileError", "DeviceFunction", "OutputType", "Program", "TensorPlaceholder", "__version__",
    "compare", "compile", "device_functions", "load", "partition_report", "run_pipeline_with_repro_report", "serialize",
]  # fmt: skip

# Every command imports this package, so each name loads on first use.
_HOMES = {
    "CompileError": "_compile.errors",
    "Comparison": "_debug.comparison",
    "DeviceFunction": "_compile.devices",
    "device_functions": "_compile.devices",
    "partition_report": "_debug.partition_report",
    "compare": "_compile.comparing",
    "OutputType": "_compile.stages",
    "Program": "_runtime.program",
    "TensorPlaceholder": "_importers.placeholders",
    "compile": "_compile.models",
    "load": "_compile.loading",
    "run_pipeline_with_repro_report": "_compile.pipelines",
    "serialize": "_compile.formats",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name == "__version__":
            return import_module("torchopt._version").VERSION
        if name not in _HOMES:
            raise AttributeError(f"module 'torchopt' has no attribute {name!r}")
        return getattr(import_module(f"torchopt.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
