"""Type inference and the backend contract."""
