"""Runs a plan on a module, with the hooks that watch it."""
