"""Splits a program between an accelerator and the host."""
