"""A backend: the pipeline that leads to one target, with the options that the target reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from torchopt._core.passes import registry
from torchopt._core.passes.declarations import Pipeline, option
from torchopt._core.passes.options import value_text

if TYPE_CHECKING:
    from torchopt._backends.target import Target

NON_FINITES = "Let max and min start from an infinity, not from the largest finite value."
DROP_ASSERTIONS = "Drop run-time assertions, which this target cannot express, with a warning."
INTEGER_KERNELS = "Compute quantized ops in integers, which may differ from PyTorch by a step."
# These reject any Torch op that is left.
_CLOSING_STEPS = ("torch-finalizing-backend-type-conversion", "torch-verify-", "torch-check-lowered")
_BY_TARGET: dict[str, type[Backend]] = {}


class Backend(Pipeline):
    """`torch-legalize` for one target, then `library_steps`. A subclass that sets `target` adds that target."""

    target: ClassVar[str]  # as `torch-legalize{target=...}` spells it
    title: ClassVar[str]  # as messages do
    backend_legal_ops: tuple[str, ...] = option((), "Ops to leave for a lowering of your own, as torch.operator.")
    # `torch-legalize` can set these for every target. A backend that annotates one has it as an option too.
    allow_non_finites = True
    drop_assertions = False
    # For `torch-integer-kernels`.
    integer_kernels = False
    quantized_io = False
    has_floats = True

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__(name)
        if "target" in vars(cls):
            cls.title = vars(cls).get("title", cls.target)
            _BY_TARGET[cls.target] = cls

    def make_target(self) -> Target:
        """Called when `torch-legalize` runs, on a backend that has the pipeline's options."""
        raise NotImplementedError(f"{type(self).__name__} does not define make_target()")

    def _kept_ops(self) -> tuple[str, ...]:
        return self.backend_legal_ops

    def _last_torch_steps(self) -> list[str]:
        """The passes right before `torch-legalize`, as pipeline text."""
        return []

    def library_steps(self) -> list[str]:
        """The passes that follow `torch-legalize`, as pipeline text."""
        return []

    def steps(self) -> Sequence[str]:
        changed = [name for name, declared in self.options.items() if getattr(self, name) != declared.default]
        options = " ".join(f"{name.replace('_', '-')}={value_text(getattr(self, name))}" for name in changed)
        steps = self.library_steps()
        if self.backend_legal_ops:
            steps = [step for step in steps if not any(name in step for name in _CLOSING_STEPS)]
        legal = value_text(self._kept_ops())
        preparing = ["torch-assert-guards", f"torch-join-reshapes{{legal-ops={legal}}}"]
        if self.integer_kernels:
            flags = f"quantized-io={value_text(self.quantized_io)} allow-floats={value_text(self.has_floats)}"
            preparing.insert(1, f"torch-integer-kernels{{{flags} legal-ops={legal}}}")
        preparing += self._last_torch_steps()
        return [*preparing, f"torch-legalize{{target={self.target} target-options={{{options}}}}}", *steps]


class KeepingBackend(Backend):
    """One whose target has a form for any op that is kept whole."""

    has_composites = True
    whole_ops: tuple[str, ...] = option((), "Ops that the frontend kept, and that the consumer is to see as one op.")
    custom_ops: tuple[str, ...] = option((), "Ops that become custom calls even if they have a decomposition.")

    def _kept_ops(self) -> tuple[str, ...]:
        return (*self.backend_legal_ops, *self.whole_ops, *self.custom_ops)

    def _last_torch_steps(self) -> list[str]:
        whole, custom, legal = map(value_text, (self.whole_ops, self.custom_ops, self.backend_legal_ops))
        options = f"ops={whole} custom-ops={custom} legal-ops={legal} composites={value_text(self.has_composites)}"
        return [f"torch-keep-whole-ops{{{options}}}"]


def backends(private: bool = False) -> dict[str, type[Backend]]:
    """Ours, and those of the plugins that are loaded, by the names of their targets. A private one starts with `_`."""
    registry.find_pipeline("torch-backend-to-linalg-on-tensors-backend-pipeline")
    return {name: kind for name, kind in _BY_TARGET.items() if private or not name.startswith("_")}


def plugin_backends() -> dict[str, type[Backend]]:
    return {
        name: kind
        for name, kind in _BY_TARGET.items()
        if not kind.__module__.startswith(("torchopt.", "torchopt_passes."))
    }
