"""The array language as TOSA ops."""
