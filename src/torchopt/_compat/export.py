"""The insides of `torch.export`, and the library's importer of FX graphs."""

from __future__ import annotations

from torch._export import config as export_config
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis
from torch_mlir.extras import fx_importer
from torch_mlir.extras.fx_as_strided import rewrite_as_strided

__all__ = ["PythonReferenceAnalysis", "export_config", "fx_importer", "rewrite_as_strided", "sympy_interp"]
