"""One record for each op, by family. After adding or moving one, run `tools/index_ops.py`."""
