"""Dtypes, types and operator schemas, in plain Python."""
