"""Whether any plugin is installed. Asking `importlib.metadata` would add 40 ms, or a third, to a small compilation."""

from __future__ import annotations

import os
import sys
from contextlib import suppress


def any_entry_point_in(group: str) -> bool:
    for folder in (entry or "." for entry in sys.path):
        for name in os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else ():
            if name.endswith((".dist-info", ".egg-info")):
                with suppress(OSError), open(os.path.join(folder, name, "entry_points.txt"), "rb") as file:
                    if f"[{group}]".encode() in file.read():
                        return True
    return False
