"""What `torchopt` prints in place of compiling."""
