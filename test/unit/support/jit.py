"""What `torch.jit` offered by these names until torch 2.16."""

from torch.jit._script import script
from torch.jit._serialization import load, save
from torch.jit._trace import trace

__all__ = ["load", "save", "script", "trace"]
