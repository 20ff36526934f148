"""Each primitive, lowered once in the array language."""
