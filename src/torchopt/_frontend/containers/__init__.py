"""Lists, tuples and dicts, which exist only during evaluation."""
