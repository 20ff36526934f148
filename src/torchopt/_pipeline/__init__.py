"""Passes, pipelines and the runner."""
