"""Cheaper forms of things in the standard library that would take a tenth of a model's compilation."""
