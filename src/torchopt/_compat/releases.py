"""Where releases of torch disagree on what an op means. We follow the installed one, without importing it."""

from __future__ import annotations

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path


@cache
def torch_is_before(major: int, minor: int) -> bool:
    """Without torch, ops mean what they do in the newest release."""
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        return False
    found = re.search(r"__version__ = .(\d+)\.(\d+)", Path(spec.origin).with_name("version.py").read_text())
    return found is not None and (int(found[1]), int(found[2])) < (major, minor)


def arange_truncates_bounds() -> bool:
    """Whether a range of int64 cuts its bounds and step to whole numbers before it counts. No other dtype does."""
    return torch_is_before(2, 14)


def angle_sees_negative_zero() -> bool:
    """Whether the angle of a real -0.0 is pi, and not 0."""
    return not torch_is_before(2, 16)
