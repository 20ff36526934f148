"""An optimizer for PyTorch programs in MLIR."""
