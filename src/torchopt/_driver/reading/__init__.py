"""From a user's bytes to a native module."""
