"""Diagnostics as plain data."""
