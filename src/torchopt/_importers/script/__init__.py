"""Imports TorchScript."""
