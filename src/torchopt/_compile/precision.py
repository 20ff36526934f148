"""The options of `torchopt.compile` that narrow a model, as steps of its pipeline."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from torchopt._compile.errors import failure, warn
from torchopt._compile.stages import step_text
from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic

PASS = "torch-lower-precision"
DTYPES = ("bf16", "f16")


class Precision(NamedTuple):
    dtype: str | None
    keep: tuple[str, ...]
    narrow_io: bool
    max_error: float | None

    @classmethod
    def checked(cls, dtype: Any, keep: Iterable[str] | None, narrow_io: bool, max_error: float | None) -> Precision:
        dtype = {"torch.bfloat16": "bf16", "torch.float16": "f16"}.get(str(dtype), dtype)
        if dtype not in (None, *DTYPES):
            raise ValueError(f"precision must be one of {', '.join(DTYPES)}, not {dtype!r}")
        names = (keep,) if isinstance(keep, str) else tuple(keep or ())
        if dtype is None and (names or narrow_io or max_error is not None):
            raise ValueError("`keep_in_f32`, `narrow_io` and `max_error` need `precision`")
        if max_error is not None and not max_error > 0:
            raise ValueError(f"`max_error` must be above zero, not {max_error}")
        return cls(dtype, names, narrow_io, max_error)

    def steps(self) -> list[str]:
        options = {"dtype": self.dtype, "keep": self.keep or None, "narrow-io": self.narrow_io or None}
        return [step_text(PASS, options)] if self.dtype else []

    def within_budget(self, exact: Any, inputs: Any, later_steps: Sequence[str]) -> Precision:
        """With the layers kept that the module `exact` needs on these inputs, after all steps. It says which."""
        from torchopt._compile.comparing import layers_to_keep
        from torchopt._compile.pipelines import run_on_a_copy

        def narrowed(layers: Sequence[str]) -> Any:
            trial = self._replace(keep=(*self.keep, *layers))
            return run_on_a_copy(exact, ",".join([*trial.steps(), *later_steps]), "Narrowing", is_quiet=True)

        assert self.max_error is not None
        layers, error = layers_to_keep(exact, narrowed, inputs, self.max_error)
        if error > self.max_error:
            message = (
                f"the error is {error:.2g} even with {len(layers)} layers in f32, which is above {self.max_error:g}"
            )
            raise failure("Narrowing", [Diagnostic("error", codes.KEPT_IN_F32, message, help="accept a larger error")])
        kept = f"these layers stay in f32: {', '.join(layers)}" if layers else "no layer has to stay in f32"
        warn([Diagnostic("remark", codes.KEPT_IN_F32, f"for an error of {error:.2g} on the sample inputs, {kept}")])
        return self._replace(keep=(*self.keep, *layers))
