"""The MLIR bindings, and the Python graph that our passes edit."""
