"""Passes that make a program smaller, whatever will run it."""
