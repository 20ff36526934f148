"""Runs a pipeline on a file's IR, in a child process."""
