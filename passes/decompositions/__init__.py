"""Decompositions, one module for each op family. After adding one, run `tools/index_decompositions.py`."""
