"""Numbers, sizes and small tensors that are computed when compiling."""
