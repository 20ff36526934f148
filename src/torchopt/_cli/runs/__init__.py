"""The work of `torchopt-run`, for each kind of file."""
