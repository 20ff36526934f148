"""Mutable tensors and objects: who sees which write."""
