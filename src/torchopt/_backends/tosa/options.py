"""The options of the TOSA pipeline, what they allow, and the library's passes in it."""

from __future__ import annotations

from typing import Any

from torchopt._backends.backend import DROP_ASSERTIONS, KeepingBackend
from torchopt._core.passes.declarations import option
from torchopt._core.passes.options import value_text
from torchopt._core.passes.syntax import PipelineError, nearest_match

TARGET = "torchopt.tosa_target"  # on a module that conforms: the settings of `tosa-attach-target` for it
_PROFILES = ("pro_int", "pro_fp")
_EXTENSIONS = (
    "int16", "int4", "bf16", "fp8e4m3", "fp8e5m2", "fft", "variable", "controlflow", "doubleround", "inexactround",
    "dynamic",
)  # fmt: skip
_NEW_EXTENSIONS = ("int64", "shape", "mxfp", "mxfp_conv")


class TosaOptions(KeepingBackend):
    has_composites = False
    profiles: tuple[str, ...] = option((), "Conform to these profiles of the specification: pro_int, pro_fp.")
    extensions: tuple[str, ...] = option((), "With profiles, the extensions that may be used, such as controlflow.")
    level: str = option("8k", "With profiles, the level whose limits hold.", choices=("8k", "none"))
    version: str = option("1.0", "With profiles, the version of the specification.", choices=("1.0", "1.1"))
    quantized_io: bool = option(False, "With pro_int, take and return the integers of quantized tensors.")
    allow_narrowing: bool = option(False, "With profiles, use 32 bits also where int64 or f64 may need their 64.")
    drop_assertions: bool = option(False, DROP_ASSERTIONS)
    require_full_tosa_conversion: bool = option(True, "Fail if the library's conversion leaves a Torch op.")
    disabled_patterns: tuple[str, ...] = option((), "Patterns of the library's conversion to switch off.")
    enabled_patterns: tuple[str, ...] = option((), "If given, the only patterns that the library's conversion uses.")

    def __init__(self, **values: Any) -> None:
        super().__init__(**values)
        for kind, given, known in (
            ("profile", self.profiles, _PROFILES),
            ("extension", self.extensions, _EXTENSIONS + _NEW_EXTENSIONS),
        ):
            for name in given:
                if name not in known:
                    hint = nearest_match(name, known)
                    raise PipelineError(f"TOSA has no {kind} `{name}`, only {', '.join(known)}{hint}")
                if name in _NEW_EXTENSIONS and self.version == "1.0":
                    raise PipelineError(f"the extension `{name}` needs version=1.1")
        if not self.profiles and (self.extensions or (self.level, self.version) != ("8k", "1.0")):
            raise PipelineError("`extensions`, `level` and `version` need `profiles`, such as profiles=pro_int,pro_fp")
        if self.quantized_io and "pro_int" not in self.profiles:
            raise PipelineError("`quantized-io` needs the profile pro_int")
        self.integer_kernels, self.has_floats = "pro_int" in self.profiles, self.allows("pro_fp")

    def allows(self, name: str) -> bool:
        """Whether the output may use a profile or an extension."""
        return not self.profiles or name in self.profiles or name in self.extensions

    @property
    def has_limits(self) -> bool:
        return bool(self.profiles) and self.level == "8k"

    def attach_target(self, level: str) -> str:
        """The settings of `tosa-attach-target`."""
        version = self.version.replace("1.1", "1.1.draft")
        extensions = f" extensions={','.join(self.extensions)}" if self.extensions else ""
        return f"profiles={','.join(self.profiles)}{extensions} level={level} specification_version={version}"

    def library_steps(self) -> list[str]:
        if self.profiles:
            return ["torch-propagate-tosa-layout", f"torch-conform-tosa{{level={self.level}}}", *self._validation()]
        return ["torch-propagate-tosa-layout", "func.func(tosa-layerwise-constant-fold,canonicalize,cse)"]

    def conversion_steps(self) -> str:
        """What `torch-legalize` runs inside itself if Torch ops or types are left, as by calls or legal ops."""
        is_full = self.require_full_tosa_conversion and not self.backend_legal_ops
        settings = [f"require-full-tosa-conversion={value_text(is_full)}"]
        for name, patterns in (("disabled", self.disabled_patterns), ("enabled", self.enabled_patterns)):
            if patterns:
                settings.append(f"{name}-patterns={','.join(patterns)}")
        patterns_step = f"func.func(convert-torch-to-tosa{{{' '.join(settings)}}})"
        closing = "" if self.backend_legal_ops else ",torch-finalizing-backend-type-conversion"
        return f"{patterns_step},torch-func-backend-type-conversion,func.func(canonicalize{closing})"

    def _validation(self) -> list[str]:
        """Nothing may fold here: it would pull constants out of the regions that we have isolated."""
        if self.backend_legal_ops:
            return []
        level = "none" if self.allows("shape") else self.level  # its limits can be checked once the sizes are known
        attach = f"tosa-attach-target{{{self.attach_target(level)}}}"
        return [attach, "tosa-validate{strict-op-spec-alignment=true}", "torch-detach-tosa-target"]
