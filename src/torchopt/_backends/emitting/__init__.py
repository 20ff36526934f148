"""Targets that are written in the array language: how an op reaches its lowering, and the result the graph."""
