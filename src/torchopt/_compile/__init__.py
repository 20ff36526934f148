"""What stands behind the names in `torchopt`."""
