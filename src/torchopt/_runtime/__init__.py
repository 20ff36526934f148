"""Runs programs: on the interpreter, or as artifacts on IREE."""
