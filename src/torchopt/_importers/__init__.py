"""From PyTorch programs to raw Torch IR."""
