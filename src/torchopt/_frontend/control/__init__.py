"""Branches and loops, and what is known where they join."""
