"""Each ONNX op in terms of Torch ops, by family."""
