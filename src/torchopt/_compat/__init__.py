"""Every use of a private API of torch or of the library, and what differs between releases of torch."""
