"""Finds the layers that a model wrote out in simpler ops."""
