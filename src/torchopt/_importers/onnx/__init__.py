"""From ONNX files to `torch.operator` ops, and from those to Torch ops."""
