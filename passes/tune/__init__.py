"""Gives a program the form that IREE runs fastest on a CPU."""
