"""A module that is native MLIR or a graph, whichever the last pass needed."""

from __future__ import annotations

from typing import Any

from torchopt._core.ir.bindings import ir, new_context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from torchopt._core.ir.graph import Op
    from torchopt._core.ir.writer import Writer


class Module:
    """The IR that a pass works on. Passes of ours that follow one another share one graph."""

    def __init__(self, native: Any) -> None:
        self._context = native.context
        self._native = native  # out of date while there is a graph, but it owns the ops that the graph copies whole
        self._graph: Op | None = None
        self._hides_locations = False  # if nobody will see them, the writer leaves out their costly details
        self._replaced: Any = None  # the native module before this one; a short run is over before it need be freed

    @classmethod
    def parse(cls, text: str | bytes) -> Module:
        return cls(ir.Module.parse(text, new_context()))

    @property
    def root(self) -> Op:
        """The `builtin.module` op."""
        if self._graph is None:
            # Imported here because a pipeline of library passes never needs a graph.
            from torchopt._core.ir.reader import read_graph

            self._graph = read_graph(self._native)
        return self._graph

    def functions(self) -> list[Op]:
        """The `func.func` ops that have a body."""
        return [op for op in self.root.regions[0] if op.name == "func.func" and op.regions]

    def walk(self) -> list[Op]:
        """Every op in the module, in order, each before the ops in its regions."""
        return self.root.walk()

    def _snapshot(self, writer: Writer | None = None) -> Any:
        """The native module as it is now, for reading only. The graph stays valid."""
        if self._graph is None:
            return self._native
        from torchopt._core.ir.writer import Writer, write_module

        writer = writer or Writer(self._context)
        writer.has_details = not self._hides_locations
        return write_module(self._graph, self._context, writer)

    def _to_native(self, writer: Writer | None = None) -> Any:
        """The native module, for a library pass to edit. Every op of the graph becomes stale."""
        if self._graph is not None:
            self._replaced, self._native = self._native, self._snapshot(writer)
            for op in self._graph.walk():
                op.block = None
            self._graph = None
        return self._native

    def __str__(self) -> str:
        return str(self._snapshot())
