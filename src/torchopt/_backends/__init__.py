"""Legalization: what each target takes, and our own lowerings to it."""
