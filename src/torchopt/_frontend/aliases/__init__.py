"""Ops that return a view of an operand, or write one."""
