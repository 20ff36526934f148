"""How tools watch a pipeline run: dumps, timing, the numeric check and the report."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from torchopt._core.diagnostics.records import Diagnostic

if TYPE_CHECKING:
    from torchopt._core.ir.module import Module
    from torchopt._driver.plan.planner import Scheduled


class Step(NamedTuple):
    """One pass of an expanded pipeline."""

    name: str  # such as `canonicalize`
    text: str  # module-anchored pipeline text that runs this pass alone, such as `func.func(canonicalize{...})`
    origin: str  # "torchopt", "library" or "plugin"
    depth: int = 0  # above 0 for a pass that another pass runs inside itself


class Hook:
    """Hooks run in the worker process. While any is installed, each pass finishes on all functions before the next.

    A hook reads the IR through `module._snapshot()` and never edits it.
    """

    def before_pipeline(self, module: Module, report: Callable[[Diagnostic], None]) -> None:
        """An error given to `report`, now or in a later call, fails the run."""

    def before_pass(self, step: Step, module: Module) -> None:
        pass

    def after_pass(self, step: Step, module: Module, failed: bool) -> None:
        pass

    def after_pipeline(self, module: Module, failed: bool) -> None:
        pass

    def set_source(self, name: str, text: str) -> None:
        """The input as it was parsed. In a job, this comes before `before_pipeline`."""

    def add_diagnostic(self, diagnostic: Diagnostic) -> None:
        """Called in a job for every diagnostic, whoever reported it."""

    def save_inputs(self, path: str) -> None:
        """Called in a job after a numeric mismatch. The hook that found it writes the inputs there, as `.npz`."""


class Probe:
    """Watches each call of a pass, without changing the order of the calls: dumps, timing and progress.

    `target` is the `Module` for a pass of ours, and the native module or function for one of the library's.
    """

    def before(self, item: Scheduled, target: Any, depth: int) -> None:
        pass

    def after(self, item: Scheduled, target: Any, failed: bool, statistics: dict[str, int]) -> None:
        pass

    def after_last(self) -> None:
        """The passes are over, and the hooks have yet to finish."""
