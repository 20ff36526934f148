"""Colour and progress, with rich. Imported only when a terminal needs them."""

from __future__ import annotations

import io
from collections.abc import Sequence

from rich.console import Console
from rich.control import Control, ControlType
from rich.spinner import Spinner
from rich.text import Text

from torchopt._core.diagnostics.render import Line

_STYLES = {
    "error": "bold red", "warning": "bold yellow", "remark": "bold blue", "note": "bold cyan", "help": "bold green",
    "strong": "bold", "faint": "dim", "": "",
}  # fmt: skip
_REDRAW_SECONDS = 0.1


def colored(lines: Sequence[Line]) -> str:
    """Nothing is wrapped, so that a command or a location can still be copied."""
    buffer = io.StringIO()
    console = Console(file=buffer, force_terminal=True, color_system="standard", no_color=False, soft_wrap=True)
    for line in lines:
        console.print(Text.assemble(*((text, _STYLES[style]) for style, text in line)))
    return buffer.getvalue()


class ProgressLine:
    """One line that is redrawn in place. It starts no thread, because the process forks."""

    def __init__(self, color: bool) -> None:
        self._console = Console(stderr=True, color_system="standard" if color else None)
        self._spinner = Spinner("dots" if self._console.encoding.startswith("utf") else "line")
        self._drawn_at: float | None = None

    def show(self, text: str, seconds: float) -> None:
        if self._drawn_at is None or seconds - self._drawn_at >= _REDRAW_SECONDS:
            self.clear()
            self._spinner.update(text=Text.assemble(text, (f" {seconds:.0f} s", "dim")))
            line = self._spinner.render(seconds)
            assert isinstance(line, Text)
            line.truncate(self._console.width - 1, overflow="ellipsis")
            self._console.print(line, end="", soft_wrap=True)
            self._drawn_at = seconds

    def clear(self) -> None:
        if self._drawn_at is not None:
            self._console.control(Control(ControlType.CARRIAGE_RETURN, (ControlType.ERASE_IN_LINE, 2)))
            self._drawn_at = None
