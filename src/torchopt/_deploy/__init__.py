"""Hands a compiled module to what runs it: IREE, Python, `torch.compile`, and the files that other tools read."""
