"""The last resort for an op without a record: PyTorch's own meta kernels and decompositions."""
