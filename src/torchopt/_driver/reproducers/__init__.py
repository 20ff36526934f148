"""Saves and opens failed jobs."""
