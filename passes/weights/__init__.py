"""Passes that move weights between the IR and a file."""
