"""The linalg-on-tensors target."""
