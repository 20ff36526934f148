"""Accelerators: what each can take. The descriptions in this folder are built in."""
