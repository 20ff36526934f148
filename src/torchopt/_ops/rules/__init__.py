"""The registry of op records, and the shape and dtype rules that the records name."""
