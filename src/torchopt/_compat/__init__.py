"""Every use of a private API of torch or of the library. They are why both versions are pinned."""
