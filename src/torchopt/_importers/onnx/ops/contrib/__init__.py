"""The ops that ONNX Runtime adds to those of the standard."""
