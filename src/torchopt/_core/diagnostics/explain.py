"""The long form of each diagnostic code, which `explanations.md` holds."""

from __future__ import annotations

import re
from difflib import get_close_matches
from pathlib import Path


def explanations() -> dict[str, str]:
    text = Path(__file__).with_name("explanations.md").read_text(encoding="utf-8")
    return {section.partition(":")[0]: section.rstrip() + "\n" for section in text.split("\n## ")[1:]}


def explanation(code: str) -> str:
    """Takes `T0101`, `t0101` or `101`. Raises `LookupError`."""
    known = explanations()
    number = re.fullmatch(r"[Tt]?([0-9]{1,4})", code.strip())
    name = f"T{number[1]:0>4}" if number else code
    if name not in known:
        nearest = "".join(f"; the nearest is {match}" for match in get_close_matches(name[:20], known, n=1))
        raise LookupError(f"there is no diagnostic code `{code}`{nearest}")
    return known[name]
