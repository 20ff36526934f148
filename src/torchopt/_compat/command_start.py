"""A cheaper start for the `torchopt` command. It changes the whole process, so the Python API does without it."""

import sys


def import_bindings_for_a_command() -> None:
    """Leaves out NumPy and the generated op classes. Without them the bindings start in a third of the time."""
    is_masked = sys.modules.setdefault("numpy", None) is None  # type: ignore[arg-type]
    try:
        from torchopt._compat.library import binding_settings
    finally:
        if is_masked:
            del sys.modules["numpy"]
    binding_settings.dialect_search_modules = []
