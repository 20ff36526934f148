"""Imports what `torch.export` captured."""
