"""Writes to cells, journaled for each region of the output so that they can be undone."""

from __future__ import annotations

from typing import Any

from torchopt._core.ir.graph import Block, Op, values_in
from torchopt._frontend.values import Cell


class Region:
    """A block of the output that is being filled: a function, a branch, a loop's body, or a trial."""

    __slots__ = ("adopted", "before", "block", "outer", "start", "visible")

    def __init__(self, block: Block, start: int, outer: Region | None) -> None:
        self.block = block
        self.start = start  # cells born before this time belong to the code around
        self.outer = outer
        self.before: dict[Cell, Any] = {}  # the contents that those cells had on entry, if they were written
        self.visible = True  # whether new ops may use the values defined here
        self.adopted: list[Region] = []  # regions whose ops were moved into this one

    def set_visible(self, visible: bool) -> None:
        pending = [self]
        while pending:
            region = pending.pop()
            region.visible = visible
            pending += region.adopted


class Heap:
    def __init__(self, entry: Block) -> None:
        self.time = 1
        self.epoch = 1  # moves on whenever the value of some view may have changed or left the scope
        self.region = self.entry = Region(entry, 0, None)

    def set(self, cell: Cell, content: Any) -> None:
        region = self.region
        if cell.born < region.start:
            region.before.setdefault(cell, cell.content)
        cell.content = content
        self.epoch += 1

    def editable(self, cell: Cell) -> Any:
        """The list or dict in the cell, safe to change in place."""
        if cell.born < self.region.start and cell not in self.region.before:
            self.set(cell, cell.content.copy())
        return cell.content

    def enter(self, block: Block | None = None) -> Region:
        self.time += 1
        self.region = Region(block or Block(), self.time, self.region)
        return self.region

    def leave(self) -> dict[Cell, Any]:
        """Closes the region, undoes its writes to outer cells and returns them."""
        region = self.region
        writes = {cell: cell.content for cell in region.before}
        for cell, content in region.before.items():
            cell.content = content
        region.before = {}
        self.epoch += 1
        region.set_visible(False)
        assert region.outer is not None
        self.region = region.outer
        return writes

    def resume(self, region: Region, writes: dict[Cell, Any]) -> None:
        """Opens a closed region again, as it was when `leave` returned `writes`."""
        self.region = region
        region.set_visible(True)
        for cell, content in writes.items():
            self.set(cell, content)

    def adopt(self, region: Region, writes: dict[Cell, Any]) -> None:
        """Makes the ops and the writes of a closed region part of the current one."""
        for op in region.block:
            op.detach()
            self.region.block.insert(op)
        region.set_visible(True)
        self.region.adopted.append(region)
        for cell, content in writes.items():
            self.set(cell, content)


def discard(block: Block) -> None:
    """Forgets that the ops of an abandoned block use anything."""
    for top in block:
        ops: list[Op] = [top, *top.walk()]
        for op in ops:
            for value in values_in(op.operands):
                value._users.pop(op, None)
