"""The built-in passes. A module's name is its pass's name; nothing here is public API."""
