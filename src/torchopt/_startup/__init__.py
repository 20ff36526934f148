"""Cheaper forms of two things in the standard library that would take a tenth of a model's compilation."""
