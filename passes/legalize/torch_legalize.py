"""Rewrite or lower every op that the library's patterns for a target cannot take."""

from __future__ import annotations

from torchopt._backends.backend import Backend, backends
from torchopt._core.passes.options import configure
from torchopt._core.passes.syntax import PipelineError, nearest_match
from torchopt.api import Module, Pass, PassContext, option


class TorchLegalize(Pass, name="torch-legalize"):
    """Rewrite or lower every op that the library's patterns for a target lack, refuse or get wrong."""

    target: str = option("linalg", "The backend: linalg, tosa, stablehlo, or one that a plugin adds.")
    target_options: str = option("", "Options of the target's pipeline, in braces.")
    legal_ops: tuple[str, ...] = option((), "Ops to leave for a lowering of your own, as torch.operator.")
    allow_non_finites: bool = option(True, "Let max and min start from an infinity, not the largest finite value.")
    drop_assertions: bool = option(False, "Drop run-time assertions, which TOSA and StableHLO lack, with a warning.")
    use_tm_tensor: bool = option(True, "On linalg, use tm_tensor for sort, scan and scatter, not scf loops.")
    use_tensor_ops: bool = option(True, "On StableHLO, read and change dynamic shapes with ops of the tensor dialect.")

    def __init__(self, **values: object) -> None:
        """Finds the backend now, so that a wrong name or option is reported before any pass runs."""
        super().__init__(**values)
        if (kind := backends(private=True).get(self.target)) is None:
            known = backends()
            problem = f"must be one of {', '.join(known)}, not `{self.target}`{nearest_match(self.target, known)}"
            raise PipelineError(f"the option `target` of `{self.name}` {problem}")
        backend = configure(kind, self.target_options)
        assert isinstance(backend, Backend)
        backend.backend_legal_ops += self.legal_ops
        for name, declared in self.options.items():
            if type(declared.default) is bool and getattr(self, name) != declared.default:
                setattr(backend, name, getattr(self, name))
        self._backend = backend

    def run(self, module: Module, ctx: PassContext) -> None:
        from torchopt._backends.legalize import legalize

        legalize(module, ctx, self._backend)
