"""Computes a model in fewer bits."""
