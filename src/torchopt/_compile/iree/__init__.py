"""Compiling to an artifact, with IREE."""
