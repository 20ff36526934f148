"""Decompositions, one module for each op family."""
