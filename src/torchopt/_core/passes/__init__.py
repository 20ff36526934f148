"""Passes and pipelines: how they are declared, configured and found, and what a running one can ask for."""
