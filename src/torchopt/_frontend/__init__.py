"""The partial evaluator behind torch-specialize."""
