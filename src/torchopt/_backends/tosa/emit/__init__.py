"""The array language as TOSA ops. Each module's class extends that of the one before; `layout.py` has the last."""
