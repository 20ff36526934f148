"""The shape and dtype rules that the records of ops name."""
